"""A large table is read once, under a guess at its schema. The result never shows whether it was."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.build import early
from pipeline.build.receipts import read_receipts
from pipeline.recipes.tabular.rows import BLOCK_ROWS
from pipeline.store.chunks import stored_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.folders import Folder
from tests.support.workspace import Workspace, assert_same

ROWS = 2 * BLOCK_ROWS
USUAL = {"size": ("1.5", "2.25"), "kind": ("a", " b"), "day": ("13/01/2020", "02/01/2020"), "label": ("0", "1")}
SURPRISES = {
    "a number turns to text": {"size": (USUAL["size"], ("small", "large"))},
    "an empty column fills": {"kind": (("", ""), USUAL["kind"])},
    "a label too large for a class": {"label": (("0", "2"), ("1e30", "1", "0"))},
    "a third class": {"label": (USUAL["label"], ("1", "2"))},
    "a value that float32 can't hold": {"size": (USUAL["size"], ("123456789.125", "1"))},
    "the decimal mark shows late": {"size": (("1.234", "2.345"), ("1,5", "2.345"))},
    "the order of dates shows late": {"day": (("01/02/2020", "03/04/2020"), ("13/01/2020", "02/01/2020"))},
}


@pytest.fixture(autouse=True)
def _all_are_large(monkeypatch):
    monkeypatch.setattr(early, "LEAST_BYTES", 0)


def write(space, name="a.parquet", rows=ROWS, **changes):
    """Each change has the values of the first block, and those of the second."""
    halves = {name: (values, values) for name, values in USUAL.items()} | changes
    columns = {name: np.concatenate([np.resize(each, rows // 2) for each in both]) for name, both in halves.items()}
    pq.write_table(pa.table({"n": np.arange(rows), **columns}), space.source / name)
    return space.configure(split={"val": 0.1})


def read_once(space):
    """How many units `catalog` encoded, once the build is known to equal one that reads twice, and to leave no more."""
    result = space.build()
    twice = Workspace(space.root / f"twice-{result.version}", **space.dataset | {"source": space.source})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(early, "LEAST_BYTES", 1 << 40)
        assert (expected := twice.build()).facts["catalog"]["_encoded"] == []
    assert (result.version, result.checks["failure_count"]) == (expected.version, expected.checks["failure_count"])
    assert_same(space.everything(), twice.everything())
    assert space.manifest.records(list(USUAL)).equals(twice.manifest.records(list(USUAL)))
    assert len(list(space.store.glob("shards/*.parquet"))) == len(stored_files(chunks_of(space)))
    assert sum(len(rows) for _, rows in read_receipts(folder_of(space))) == len(chunks_of(space))
    return len(result.facts["catalog"]["_encoded"]), result.encoded


def folder_of(space):
    return DatasetFolder(Folder(str(space.store)))


def chunks_of(space):
    return (folder := folder_of(space)).table(folder.open().chunks)


def test_a_right_guess_leaves_shards_nothing_to_encode(table):
    assert read_once(write(table)) == (1, 1)
    assert table.build().encoded == 0
    assert read_once(write(table, "b.parquet", 1000)) == (1, 1)


@pytest.mark.parametrize("surprise", SURPRISES)
def test_a_wrong_guess_leaves_no_trace(table, surprise):
    assert read_once(write(table, **SURPRISES[surprise])) == (0, 1)


def test_a_wrong_guess_prints_no_warning(table):
    write(table, **SURPRISES["a label too large for a class"])
    result = table.python(
        "-c", "from pipeline.build import early; early.LEAST_BYTES = 0; import pipeline.__main__", "build"
    )
    assert (result.returncode, "Warning" in result.stderr) == (0, False)


def test_a_file_that_is_read_otherwise_than_its_start_is_not_kept_under_a_right_schema(table):
    write(table, "b.parquet", 1000, size=(("1,5", "2,5"),) * 2)
    assert read_once(write(table, **SURPRISES["the decimal mark shows late"])) == (1, 2)


def test_a_few_bad_cells_fail_their_rows(table):
    assert read_once(write(table, size=(USUAL["size"], ("1.5",) * 99 + ("oops",)))) == (1, 1)
    assert table.outcomes()[f"a.parquet:{BLOCK_ROWS + 100}"] == "failed: not a number: 'size' is 'oops'"


def test_a_file_that_is_damaged_late_is_reported_and_leaves_no_shard(table):
    path = write(table).source / "a.parquet"
    pq.write_table(pq.read_table(path), path, row_group_size=BLOCK_ROWS, write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset + 1000] ^= 1
    path.write_bytes(data)
    assert "a.parquet: damaged file" in table.blocked("failure_count")
    assert not list(table.store.glob("shards/*.parquet"))


def test_a_csv_file_of_several_blocks(table):
    lines = (f"{n},{n % 7}.5,{'ab'[n % 2] * 300},13/01/2020,{n % 2}" for n in range(30_000))
    (table.source / "a.csv").write_text("\n".join([",".join(["n", *USUAL]), *lines, "Total,1,,,"]))
    assert (read_once(table.configure(split={"val": 0.1})), len(chunks_of(table))) == ((1, 1), 2)


def test_what_a_killed_build_encoded_is_not_encoded_again(table):
    write(table).attempt("catalog")
    (table.store / "work/probes.parquet").unlink()  # It is written last.
    assert read_once(table) == (0, 0)


def test_shards_alone_counts_what_the_catalog_encoded_only_once(table):
    write(table).attempt("catalog")
    assert [table.attempt("shards").encoded for _ in range(2)] == [1, 0]

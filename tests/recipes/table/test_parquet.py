import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import prepare
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted

DAYS = [datetime(9999, 12, 31, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=UTC)]
WAITS = [timedelta(seconds=5), timedelta(seconds=0.5)]


@pytest.mark.parametrize(
    ("column", "options", "expected"),
    [
        (pa.array([Decimal("1.234"), Decimal("12.500")]), {"decimal": ","}, [1.234, 12.5]),
        (pa.array(DAYS, pa.timestamp("us")), {}, [day.timestamp() for day in DAYS]),
        (pa.array(WAITS, pa.duration("ns")), {}, [5, 0.5]),
        (pa.array(WAITS, pa.duration("ms")), {}, [5, 0.5]),
        (pa.array([-999.9, 2], pa.float32()), {"missing_values": ["-999.9"]}, [2, 2]),
    ],
)
def test_a_typed_column_keeps_its_meaning(table, column, options, expected):
    rows = pa.table({"a": column, "label": ["x", "y"]})
    pq.write_table(
        rows,
        table.source / "a.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema="time" not in str(column.type),
    )
    table.configure(options={"label": "label", "scale": "none", **options}).build()
    np.testing.assert_allclose(table.read("train")["features"][:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("place", [5, 4000])
def test_a_flipped_bit_in_a_page_or_its_header_blocks(table, place):
    rows, path = pa.table({"a": np.ones(1000), "label": np.arange(1000) % 2}), table.source / "a.parquet"
    pq.write_table(rows, path, write_page_checksum=True, use_dictionary=False, compression="none")
    pq.write_table(rows, table.source / "b.parquet")
    data = bytearray(path.read_bytes())
    data[place] ^= 0x84
    path.write_bytes(data)
    assert "a.parquet: damaged file" in table.blocked("failure_count")


def test_a_large_file_is_not_held_whole(tmp_path):
    values = np.random.default_rng(0).random(3_000_000)
    pq.write_table(pa.table({"label": values}), tmp_path / "a.parquet", row_group_size=200_000)
    before, blocks = pa.total_allocated_bytes(), read_rows(str(tmp_path / "a.parquet"), "a.parquet", Wanted(["label"]))
    assert max(pa.total_allocated_bytes() for _ in blocks) - before < values.nbytes / 3


def test_decimals_as_ids_and_classes_stay_as_written(table):
    values = pa.array([Decimal("0.125"), Decimal("0.250")])
    pq.write_table(pa.table({"id": values, "a": [1, 2], "label": values}), table.source / "a.parquet")
    table.configure(options={"label": "label", "id": "id", "task": "multiclass"}).build()
    assert table.manifest.vocab("labels") == table.manifest.records()["sample_id"].to_pylist() == ["0.125", "0.250"]


@pytest.mark.parametrize("copy", ["b.parquet", "b.csv"])
@pytest.mark.parametrize("options", [{"id": "id"}, {"drop": ["id"]}])
def test_a_row_shares_its_group_with_a_copy_that_lost_its_leading_zeros(table, copy, options):
    rows = "".join(f"{n:03},{'00501' if n % 2 else '02134'},{n},x\n" for n in range(10))
    (table.source / "a.csv").write_text("id,zip,age,label\n" + rows)
    table.configure(options={"label": "label", **options}).build()
    frame, before = pd.read_csv(table.source / "a.csv"), {name: row["group"] for name, row in table.ledger().items()}
    frame.to_csv(table.source / copy, index=False) if copy == "b.csv" else frame.to_parquet(table.source / copy)
    table.build()
    groups = [row["group"] for row in table.ledger().values()]
    assert (groups[:10], len(set(groups)), list(table.ledger())[:10]) == (groups[10:], 10, list(before))
    assert table.manifest.vocab("zip")[2:] == ["00501", "02134", "2134", "501"]


def test_a_new_file_without_leading_zeros_moves_no_other_row(table):
    (table.source / "a.csv").write_text("zip,age,label\n" + "".join(f"00501,{n},x\n" for n in range(10)))
    table.build()
    before = table.ledger()
    pq.write_table(pa.table({"zip": [501], "age": [99], "label": ["x"]}), table.source / "b.parquet")
    table.build()
    assert [table.ledger()[name]["group"] for name in before] == [row["group"] for row in before.values()]


def test_a_named_index_that_pandas_keeps_only_as_a_range_is_a_column(table, monkeypatch):
    frame = pd.DataFrame({"a": 1.0, "label": ["x", "y", "x"]}, pd.RangeIndex(2000, 2030, 10, name="year"))
    frame.to_parquet(path := table.source / "a.parquet")
    monkeypatch.setattr("pipeline.recipes.tabular.parquet.BLOCK_ROWS", 2)
    assert "year" not in pq.read_schema(path).names
    years = [rows.columns["year"].to_pylist() for rows in read_rows(str(path), path.name, Wanted(["label"]))]
    assert years == [[2000, 2010], [2020]]
    pq.write_table(pq.read_table(path)[:2], path)
    assert list(next(read_rows(str(path), path.name, Wanted(["label"]))).columns) == ["a", "label"]


def test_an_index_without_a_name_and_a_duration_are_known_as_fastparquet_writes_them(table):
    rows = pa.table({"index": [4, 2], "wait": pa.array([10**11, 5 * 10**5], pa.time64("us")), "label": ["x", "y"]})
    noted = {"index_columns": ["index"], "columns": [{"name": "wait", "numpy_type": "timedelta64[us]"}]}
    noted["creator"] = {"library": "fastparquet"}
    pq.write_table(rows.replace_schema_metadata({"pandas": json.dumps(noted)}), table.source / "a.parquet")
    table.configure(options={"label": "label", "scale": "none"}).build()
    assert table.read()["features"].tolist() == [[100_000], [0.5]]


@pytest.mark.parametrize("name", ["index", "year"])
def test_a_named_index_is_a_feature_in_a_file_and_in_prepare(table, name):
    frame = pd.DataFrame({name: [1, 2, 3], "a": 1.0, "label": "x"}).set_index(name)
    frame.to_parquet(table.source / "a.parquet")
    table.build()
    assert name in table.manifest.fields["features"].columns
    assert next(iter(prepare(table.manifest, frame)))["features"].tolist() == table.read()["features"].tolist()


def test_times_of_day_keep_the_ids_that_they_had_with_a_fraction_of_zeros(table):
    (table.source / "a.csv").write_text("at,label\n08:00:00.000000,x\n09:00:00.000000,y\n")
    table.build()
    assert next(iter(prepare(table.manifest, pd.DataFrame({"at": [time(9)]}))))["categories"].tolist() == [[3]]


def test_a_binary_file_of_an_unknown_ending_is_called_so(table):
    pd.DataFrame({"a": [1], "y": [0]}).to_parquet(table.source / "a.bin")
    assert "not a table: it holds binary data" in table.configure(source="source/a.bin").blocked("failure_count")

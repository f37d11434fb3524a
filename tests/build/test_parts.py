"""Tables with a row for each record are written, and read, in parts."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.build import stamps
from pipeline.store.tables import Selector, read_table
from tests.support.workspace import Workspace, assert_same

SETTINGS = {
    "hash": {"split": {"val": 0.2, "test": 0.2, "group_by": ["shop"]}, "filter": [["n", ">", 9]]},
    "balanced": {"split": {"method": "balanced", "val": 0.3, "stratify": "label"}},
    "column": {"split": {"method": "column", "column": "part"}},
    "files": {"split": {"method": "files", "train_path": "train.csv", "val_path": "val.csv"}},
}


def built(root, settings):
    space = Workspace(root, recipe="table", options={"label": "label"}, checks={"max_failed_fraction": 0.5}, **settings)
    for name, start in (("a", 0), ("b", 50)):
        rows = [
            f"{n},shop {n % 17},{('train', 'val')[n % 5 == 0]},{n % 2 if n % 13 else ''}"
            for n in range(start, start + 50)
        ]
        (space.source / f"{name}.csv").write_text("\n".join(["n,shop,part,label", *rows, "too,short"]))
    (root / "train.csv").write_text("\n".join(["sample_id", "gone", *(f"a.csv:{n}" for n in range(40, 2, -1))]))
    (root / "val.csv").write_text("\n".join(["sample_id", *(f"b.csv:{n}" for n in range(1, 50, 2)), "lost"]))
    return space, space.build()


@pytest.mark.parametrize("method", SETTINGS)
def test_the_size_of_parts_changes_nothing(tmp_path, monkeypatch, method):
    whole, expected = built(tmp_path / "whole", SETTINGS[method])
    monkeypatch.setattr(stamps, "GROUP_ROWS", 7)
    space, result = built(tmp_path / "parts", SETTINGS[method])
    assert pq.read_metadata(space.store / "work/samples.parquet").num_row_groups >= 15
    assert (result.version, result.checks, space.ledger()) == (expected.version, expected.checks, whole.ledger())
    for name in ("failed", "excluded"):
        assert result.facts["samples"][name] == expected.facts["samples"][name] != []
    assert_same(space.everything(), whole.everything())


def test_a_selector_takes_what_the_whole_table_would(tmp_path):
    pq.write_table(pa.table({"n": np.arange(5000)}), path := tmp_path / "a.parquet", row_group_size=1200)
    random, selector, whole = np.random.default_rng(0), Selector(path), read_table(path)
    scattered = (random.integers(-1, 5000, size) for size in range(20))
    for rows in (np.array([-1]), np.array([4999, -1, 4800]), np.arange(1100, 3700), np.arange(1200, 2400), *scattered):
        assert selector.read(["n"], rows).equals(whole.take(pa.array(rows, mask=rows < 0)))


def test_a_group_in_all_three_splits_counts_once(table):
    rows = [
        f"{n},{shop},{part},{n % 2}"
        for n, (shop, part) in enumerate(
            zip("aaabbcd", ("train", "val", "test", "train", "test", "val", "train"), strict=True)
        )
    ]
    (table.source / "a.csv").write_text("\n".join(["n,shop,part,label", *rows]))
    facts = (
        table.configure(split={"method": "column", "column": "part", "group_by": ["shop"]}).attempt().facts["splits"]
    )
    assert (facts["groups"], facts["leaks"]) == (4, 2)

import pandas as pd
import pytest

from tests.support.workspace import Workspace

BY_ID = {"label": "label", "id": "id"}


def listing(space, **splits):
    for name, ids in splits.items():
        (space.root / f"{name}.csv").write_text("\n".join(["sample_id", *map(str, ids)]))
    return space.configure(split={"method": "files", "train_path": "train.csv", "val_path": "val.csv"})


def rows(ids):
    return pd.DataFrame({"id": ids, "a": ids, "label": "x"})


def ready_made(table, train, test, **options):
    for name, ids in (("train", train), ("test", test)):
        rows(ids).to_csv(table.source / f"{name}.csv", index=False)
    source = {name: f"source/{name}.csv" for name in ("train", "test")}
    return table.configure(source=source, options=BY_ID | options)


def test_a_damaged_file_blocks_although_no_split_file_names_it(table):
    rows(range(100)).to_parquet(table.source / "a.parquet")
    (table.source / "b.parquet").write_bytes(b"PAR1 and no more")
    listing(table, train=range(90), val=range(90, 101)).configure(options=BY_ID)
    assert "A whole file failed: b.parquet" in table.blocked("failure_count")


def test_split_files_may_write_whole_ids_as_floats(table):
    rows([1.0, 2.0]).to_csv(table.source / "a.csv")
    listing(table, train=[1.0], val=[2.0]).configure(options=BY_ID).build()
    assert {name: row["split"] for name, row in table.ledger().items()} == {"1": "train", "2": "val"}


def test_a_long_text_is_listed_by_the_name_of_its_file(tmp_path):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes"})
    (space.source / "long.txt").write_text("\n\n".join(f"paragraph {n}" for n in range(5000)))
    (space.source / "short.txt").write_text("short")
    listing(space, train=["long.txt", "long.txt:1"], val=["short.txt"]).build()
    splits = [(row["split"], row["status"]) for row in space.ledger().values()]
    assert splits == [("train", "kept")] * max(len(splits) - 1, 2) + [("val", "kept")]


def test_a_split_that_loses_most_of_its_records_blocks_however_small_it_is(table):
    ready_made(table, range(1000), range(990, 1005))
    assert "10 of the 15 records of test failed" in table.blocked("failure_count")


@pytest.mark.parametrize(("policy", "split"), [("first", "train"), ("last", "test")])
def test_duplicates_go_by_the_order_of_the_splits(table, policy, split):
    ready_made(table, [1, 2], [2, 3], duplicates=policy).build()
    assert table.ledger()["2"]["split"] == split

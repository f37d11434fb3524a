"""One table, saved by two programs."""

from datetime import time

import duckdb
import numpy as np
import pandas as pd
import pytest

RANDOM = np.random.default_rng(0).random(40)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "15.csv": lambda frame, path: frame.to_csv(path, index=False, float_format="%.15g"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "exact.jsonl": lambda frame, path: duckdb.from_df(frame).query("t", f"copy t to '{path}' (format json)"),
    "table.json": lambda frame, path: frame.to_json(path, orient="table"),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "parquet.gzip": lambda frame, path: frame.to_parquet(path, compression="gzip"),
    "duck.parq": lambda frame, path: duckdb.from_df(frame).to_parquet(str(path)),
}
COLUMNS = {
    "latitude": 40.7 + RANDOM / 5,
    "small": (RANDOM / 1000).astype("float32"),
    "moment": pd.Timestamp("2024") + pd.to_timedelta((RANDOM * 3e13).astype(int), "us"),
    "clock": [time(number % 24, number) for number in range(40)],
    "wait": pd.to_timedelta(np.arange(40) * 1e4 + 0.5, "s"),
}


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("latitude", "csv", "jsonl"),
        ("latitude", "csv", "xlsx"),
        ("latitude", "csv", "table.json"),
        ("latitude", "parquet.gzip", "15.csv"),
        ("latitude", "exact.jsonl", "jsonl"),
        ("small", "parquet", "jsonl"),
        ("moment", "csv", "xlsx"),
        ("moment", "parquet", "jsonl"),
        ("clock", "csv", "parquet"),
        ("wait", "csv", "parquet"),
        ("wait", "parquet", "duck.parq"),
    ],
)
def test_a_row_shares_its_group_with_its_copy_and_no_other(table, column, first, second):
    frame = pd.DataFrame({column: COLUMNS[column], "label": [0, 1] * 20})
    for name, kind in (("a", first), ("b", second)):
        WRITERS[kind](frame, table.source / f"{name}.{kind}")
    table.build()
    groups = [row["group"] for row in table.ledger().values()]
    assert (groups[:40], len(set(groups))) == (groups[40:], 40)


def test_a_column_of_dates_in_one_file_and_numbers_in_another_stops_the_build_unless_it_is_dropped(table):
    (table.source / "a.csv").write_text("day,a,label\n2024-01-01,1,x\n")
    (table.source / "b.jsonl").write_text('{"day": 1704067200000, "a": 1, "label": "x"}\n')
    assert "'day' holds dates in a.csv and numbers in b.jsonl" in table.pipeline("build").output
    table.configure(options={"label": "label", "drop": ["day"]}).build()
    assert len({row["group"] for row in table.ledger().values()}) == 1


def test_a_column_that_some_file_shows_to_be_text_may_hold_a_date_and_a_number(table):
    for name, cell in enumerate(["2024-03-01", "47110", "call back"]):
        (table.source / f"{name}.csv").write_text(f"note,label\n{cell},x\n")
    table.build()
    assert table.manifest.vocab("note")[2:] == ["2024-03-01", "47110", "call back"]


def test_other_rows_in_json_part_no_row_from_its_copy_in_float32(table):
    frame = pd.DataFrame({"a": RANDOM / 100, "label": 0})
    frame.to_csv(table.source / "a.csv")
    frame.astype({"a": "float32"}).to_parquet(table.source / "b.parquet")
    WRITERS["jsonl"](frame[:1] + 1, table.source / "c.jsonl")
    table.build()
    assert len({row["group"] for row in table.ledger().values()}) == 41


def test_a_file_that_opens_with_whole_numbers_has_no_other_encoded_again(table):
    for name, values in (("a", RANDOM), ("b", np.append(np.zeros(20), RANDOM / 3))):
        pd.DataFrame({"a": values, "label": 0}).to_csv(table.source / f"{name}.csv")
        assert table.build().encoded == 1


def snapshots(table, columns, lacked):
    frame = pd.DataFrame({**columns, "label": [0, 1] * 20})
    frame[:30].drop(columns=lacked).to_csv(table.source / "a.csv", index=False)
    frame.to_csv(table.source / "b.csv", index=False)
    table.build()
    return [row["group"] for row in table.ledger().values()]


@pytest.mark.parametrize("lacked", [["b"], ["c"], ["a", "d"]])
def test_a_row_shares_its_group_with_its_copy_in_an_export_that_lacks_columns(table, lacked):
    groups = snapshots(table, {"a": RANDOM, "b": range(40), "c": [f"x{n}" for n in range(40)], "d": 1}, lacked)
    assert (groups[:30], len(set(groups))) == (groups[30:60], 40)


@pytest.mark.parametrize(
    "columns", [{"kept": ["f", "m"] * 20, "a": RANDOM}, {"kept": [*range(20)] * 2, "a": RANDOM, "b": 1}]
)
def test_columns_that_say_too_little_relate_no_rows(table, columns):
    assert len(set(snapshots(table, columns, list(columns)[1:])[30:])) == 40


@pytest.mark.parametrize(("first", "second", "stays"), [("ab", "abc", True), ("abc", "ab", False)])
def test_rows_stay_when_their_copies_bring_a_column_and_stable_sees_them_move_otherwise(table, first, second, stays):
    frame = pd.DataFrame({"a": RANDOM, "b": range(40), "c": 1, "label": 0})
    for name in (first, second):
        frame[[*name, "label"]].to_csv(table.source / f"{name}.csv", index=False)
        verdict = table.configure(split={"val": 0.5}).build().checks["stable"]
    assert ("changed split" not in verdict.message) == stays


@pytest.mark.parametrize("narrow", ["", "99,1,x\n", "0,1,x\n"])
def test_rows_that_differ_in_a_column_are_not_joined_because_another_file_lacks_it(table, narrow):
    for day in range(12):
        (table.source / f"{day}.csv").write_text(f"a,b,c,label\n0,1,{day},x\n" + f"1,1,{day},x\n" * (day < 2))
    (table.source / "narrow.csv").write_text(f"a,b,label\n{narrow}")
    table.build()
    groups = [row["group"] for row in table.ledger().values() if row["status"] == "kept"]
    assert len(set(groups)) == len(groups) == 14 + bool(narrow)

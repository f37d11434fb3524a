import zipfile
from datetime import timedelta

import openpyxl
import pandas as pd
import pytest

from pipeline import prepare

ROWS = [["a", "b", "label"], [1, 2, "x"], [3, 4, "y"]]


def write(table, rows, merged=(), edits=()):
    """`edits` change the XML, to what other programs write."""
    book, path = openpyxl.Workbook(), table.source / "a.xlsx"
    book.create_sheet("notes", 0)["A1"] = "=1+1"
    for row in rows:
        book["Sheet"].append(row)
    for cells in merged:
        book["Sheet"].merge_cells(cells)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode().replace("<v />", "<v></v>") for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            for old, new in edits:
                text = text.replace(old, new)
            archive.writestr(name, text)
    return table.configure(options={"label": "label", "scale": "none"})


@pytest.mark.parametrize("edits", [[], [("<v></v>", "<v>0</v>")], [("<v></v>", ""), (' fullCalcOnLoad="1"', "")]])
def test_a_formula_that_was_never_calculated_stops_the_build_where_it_is_used(table, edits):
    write(table, [*ROWS, [5, "=A4*2", "x"]], edits=edits)
    assert "formulas without results: the program that wrote B4" in table.refused()
    table.configure(options={"label": "label", "drop": ["b"]}).build()
    assert table.manifest.records(["b"])["b"].to_pylist() == [2, 4, None]
    assert "wrote B4" in table.configure(split={"val": 0, "group_by": ["b"]}).refused()


def test_text_needs_the_results_of_its_own_column_alone(table):
    write(table, [*ROWS, [5, "=A4*2", "z"]])
    assert table.configure(recipe="text", options={"tokenizer": "bytes", "column": "label"}).build().encoded == 1
    assert "wrote B4" in table.configure(options={"tokenizer": "bytes", "column": "b"}).blocked("failure_count")


@pytest.mark.parametrize("code", ["=SUM(B2:B3)", "=AVERAGE(B2:B3)"])
def test_a_total_above_a_note_needs_no_result(table, code):
    write(table, [*ROWS, ["Total", code], ["Source: a survey"]]).build()
    assert table.read()["features"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("edits", "value"),
    [
        ([("<v></v>", "<v>10</v>")], 10),
        ([("<v></v>", "<v>0</v>"), (' fullCalcOnLoad="1"', "")], 0),
        ([('r="B4"', 'r="B4" t="str"'), (' fullCalcOnLoad="1"', "")], 3),
    ],
)
def test_a_formula_gives_its_stored_result(table, edits, value):
    write(table, [*ROWS, [5, "=A4*2", "x"]], edits=edits).build()
    assert table.read()["features"][:, 1].tolist() == [2, 4, value]


@pytest.mark.parametrize("code", ["=SUM(A2:A3)", "=SUBTOTAL(9,A$2:A$3)", "=SUBTOTAL(109,[a])", "=SUM(Sales[a])"])
@pytest.mark.parametrize("result", ["0", "4"])
def test_a_row_that_adds_up_its_columns_is_excluded_wherever_it_is(table, code, result):
    rows = [*ROWS, [code, "=AVERAGE(B2:B3)", "Summe"], [5, 6, "x", None, "=SUM(E1:E4)"]]
    write(table, rows, edits=[("<v></v>", f"<v>{result}</v>")]).build()
    assert table.outcomes()["a.xlsx:3"].startswith("excluded: totals")
    assert (table.read()["features"].tolist(), table.manifest.vocab("labels")) == ([[1, 2], [3, 4], [5, 6]], ["x", "y"])


@pytest.mark.parametrize("code", ["=SUM(A2:A4)", "=SUM(B2:B3)"])
def test_a_running_total_is_a_value(table, code):
    write(table, [*ROWS, [5, code, "x"]], edits=[("<v></v>", "<v>9</v>")]).build()
    assert table.read()["features"].tolist() == [[1, 2], [3, 4], [5, 9]]


def test_a_tables_sum_in_every_row_is_a_value(table):
    rows = [["a", "label"], *[["=SUM(Sales[b])", "x"]] * 2]
    write(table, rows, edits=[("<v></v>", "<v>9</v>")]).build()
    assert table.read()["features"].tolist() == [[9], [9]]


def test_merged_cells_give_each_of_their_rows_the_value(table):
    frame = pd.DataFrame({"patient": [7, 7, 7, 8, 8], "visit": range(5), "a": range(5), "label": "x"})
    frame.set_index(["patient", "visit"]).to_excel(table.source / "a.xlsx", startrow=2, startcol=1)
    table.configure(split={"val": 0, "group_by": ["patient"]}).build()
    assert table.manifest.records(["patient"])["patient"].to_pylist() == [7, 7, 7, 8, 8]
    assert len({row["group"] for row in table.ledger().values()}) == 2


def test_a_heading_across_columns_is_no_label_and_adds_no_rows(table):
    write(table, [*ROWS, [9], [], [5, 6, "x"]], merged=["A4:C5"]).build()
    assert [each[:18] for each in table.outcomes().values()][2:] == ["excluded: no label", "kept: None"]


def test_a_duration_is_seconds(table):
    write(table, [["a", "label"], [timedelta(hours=27), "x"], [timedelta(seconds=90), "y"]]).build()
    assert table.read()["features"].tolist() == [[27 * 3600], [90]]


@pytest.mark.parametrize("after", [[], [[7, 8, "y"]]])
def test_a_row_of_nothing_but_formulas_without_results_is_not_taken_for_an_empty_one(table, after):
    write(table, [*ROWS, ["=A3+1", "=B3+1", "=C3"], *after])
    assert "the program that wrote A4" in table.refused()


def test_a_formula_that_is_not_needed_may_be_filled_down_over_empty_rows(table):
    write(table, [*ROWS, [None, "=A4*2"]]).configure(options={"label": "label", "drop": ["b"]}).build()
    assert len(table.ledger()) == len(prepare(table.store, table.source).sample_ids) == 2

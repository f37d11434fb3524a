"""Tables as people save them give the batches of the clean file, or an error that says what to set."""

import csv
import gzip
import io
import json
from datetime import date

import openpyxl
import pandas as pd
import pytest

from tests.support.workspace import Workspace, assert_same

HEADER = ["price", "day", "city", "zip", "label"]
ROWS = [
    [1234.5, date(2024, 1, 2), "Málaga, ES", "00501", "no"],
    [0.25, date(2023, 12, 31), 'The "Hague"\nNL', "10115", "yes"],
    [None, date(2024, 2, 29), "None", "00501", "no"],
    [-1500000.0, date(2024, 3, 4), None, "75001", "yes"],
]


def text(rows=ROWS, header=HEADER, number=repr, day="%Y-%m-%d", **dialect):
    out = io.StringIO()
    spelt = {float: number, date: lambda value: value.strftime(day)}
    cells = [[spelt.get(type(cell), lambda cell: cell)(cell) for cell in row] for row in rows]
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *cells])
    return out.getvalue()


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def frame():
    return pd.DataFrame(ROWS, columns=HEADER)


def workbook():
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes about the data"])
    sheet = book.create_sheet("Data")
    for row in (["Sales"], [], HEADER, *ROWS):
        sheet.append(row)
    book.save(out)
    return out.getvalue()


def objects():
    return [dict(zip(HEADER, row, strict=True)) for row in ROWS]


SAVED = {
    "semicolons": {"a.csv": text(number=german, day="%d.%m.%Y", delimiter=";")},
    "tabs": {"a.tsv": text(delimiter="\t")},
    "bom": {"a.csv": text().encode("utf-8-sig")},
    "utf-16": {"a.csv": text(delimiter="\t").encode("utf-16")},
    "windows-1252": {"a.csv": text().encode("cp1252")},
    "crlf": {"a.csv": text().replace("\n", "\r\n")},
    "titles": {"a.csv": "label,,,,\nExported on 2 May; by label\n,,,,\n" + text()},
    "titles of two cells": {"a.csv": "Target,label\n" + text()},
    "totals": {"a.csv": text([*ROWS, ["Total", None, None, None, 4]])},
    "totals above a note": {"a.csv": text([*ROWS, ["Total", None, None, None, 4], [], ["Source: sales", *[None] * 4]])},
    "totals in the index": {"a.csv": frame().to_csv() + "Total,9,,,,4\n"},
    "json of lists": {"a.json": json.dumps(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)), default=str)},
    "month first with dots": {"a.csv": text(day="%m.%d.%Y")},
    "empty rows": {"a.csv": text([[], ROWS[0], [None] * 5, *ROWS[1:], [" "]])},
    "trailing separators": {"a.csv": text(lineterminator=",\n")},
    "trailing separators on rows": {"a.csv": text([[*row, None] for row in ROWS])},
    "one trailing separator": {"a.csv": text([*ROWS[:3], [*ROWS[3], None]])},
    "spaces": {"a.csv": text(delimiter="~", quoting=csv.QUOTE_ALL).replace("~", " , ")},
    "all quoted": {"a.csv": text(quoting=csv.QUOTE_ALL)},
    "backslashes": {"a.csv": text(doublequote=False, escapechar="\\")},
    "upper case": {"a.csv": text(header=[name.upper() for name in HEADER])},
    "thousands": {"a.csv": text(number="{:,}".format)},
    "currency": {"a.csv": text(number=lambda value: f"${value:,.2f}" if value > 0 else f"(${-value:,.2f})")},
    "trailing minus": {"a.csv": text(number=lambda value: f"{abs(value)}{'-' * (value < 0)}")},
    "no-break spaces": {"a.csv": text(number=lambda value: f"{value:,}".replace(",", " ")).replace(" ", "\u00a0")},
    "month first": {"a.csv": text(day="%m/%d/%Y")},
    "day first": {"a.csv": text(day="%d/%m/%y")},
    "month names": {"a.csv": text(day="%B %d, %Y 12:00 AM")},
    "zones": {"a.csv": text(day="%Y-%m-%dT02:00:00+02:00")},
    "index column": {"a.csv": frame().to_csv()},
    "gzip": {"a.csv.gz": gzip.compress(text().encode())},
    "joined files": {"a.csv": text(ROWS[:2]) + text(ROWS[2:])},
    "several files": {
        "a.csv": text(ROWS[:1], day="%d/%m/%Y"),
        "b.csv": text([row[::-1] for row in ROWS[1:]], HEADER[::-1], german, "%d/%m/%Y", delimiter=";"),
    },
    "json": {"a.json": json.dumps({"rows": objects()}, default=str, indent=1)},
    "json lines": {"a.jsonl": "\n".join(json.dumps(row, default=str) for row in objects())},
    "json by column": {"a.json": frame().to_json(date_format="iso")},
    "parquet": {"a.parquet": frame().to_parquet()},
    "xlsx": {"a.xlsx": workbook(), "~$a.xlsx": "lock"},
}


def save(space, files):
    for name, content in files.items():
        (space.source / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return space


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("clean"), recipe="table", options={"label": "label"}, split={"val": 0})
    save(space, {"a.csv": text()}).build()
    assert space.manifest.fields["features"].columns == ("price", "day")
    assert space.manifest.ranges["day"]["min"] == 1703980800
    return space


@pytest.mark.parametrize("way", SAVED)
def test_each_way_gives_the_clean_batches_and_groups(table, clean, way):
    save(table, SAVED[way]).build()
    assert_same(table.read(), clean.read())
    assert list(table.manifest.stored.vocabularies.values()) == list(clean.manifest.stored.vocabularies.values())
    assert [row["group"] for row in table.ledger().values()][:4] == [row["group"] for row in clean.ledger().values()]


@pytest.mark.parametrize(
    ("content", "setting", "values"),
    [
        ("a;label\n1.234;x\n12.500;y\n", {"decimal": ","}, (1234, 12500)),
        ("a\tlabel\n1,234\tx\n12,500\ty\n", {"decimal": ","}, (1.234, 12.5)),
        ("a,label\n01/02/1970,x\n01/03/1970,y\n", {"date_order": "mdy"}, (86400, 172800)),
    ],
)
def test_what_is_truly_ambiguous_names_the_option_that_settles_it(table, content, setting, values):
    assert f"options.{next(iter(setting))}: in a.csv, 'a' holds" in save(table, {"a.csv": content}).refused()
    table.configure(options={"label": "label", **setting}).build()
    assert (table.manifest.ranges["a"]["min"], table.manifest.ranges["a"]["max"]) == pytest.approx(values)


def dated(days, layout):
    return {"a.csv": "a,label\n" + "".join(f"{day:{layout}},{at % 2}\n" for at, day in enumerate(days))}


@pytest.mark.parametrize("layout", ["%y/%m/%d", "%y.%m.%d", "%y-%m-%d %H:%M"])
@pytest.mark.parametrize(("periods", "freq"), [(4, "D"), (3000, "D"), (880, "W"), (72, "MS"), (72, "ME")])
def test_short_years_that_come_first_are_not_taken_for_days(table, layout, periods, freq):
    days = pd.date_range("2008-03-02", periods=periods, freq=freq)
    assert "Set it to ymd" in save(table, dated(days, layout)).refused()
    table.configure(options={"label": "label", "date_order": "ymd"}).build()
    assert [table.manifest.ranges["a"][end] for end in ("min", "max")] == [days[0].timestamp(), days[-1].timestamp()]


@pytest.mark.parametrize(
    ("periods", "freq", "layout"),
    [
        *((*each, "%d/%m/%y") for each in [(30, "D"), (3000, "D"), (60, "W"), (180, "ME"), (12, "YE")]),
        (72, "MS", "%d.%m.%y"),
        (5000, "B", "%m/%d/%y"),
    ],
)
def test_short_years_that_come_last_need_no_option(table, periods, freq, layout):
    days = pd.date_range("2010-03-02", periods=periods, freq=freq)
    save(table, dated(days, layout)).build()
    assert [table.manifest.ranges["a"][end] for end in ("min", "max")] == [days[0].timestamp(), days[-1].timestamp()]


def test_another_column_settles_the_decimal_mark(table):
    save(table, {"a.csv": "a;b;label\n1.234;0,5;x\n12.500;1,5;y\n"}).build()
    assert table.manifest.ranges["a"]["max"] == 12500


def test_a_column_written_in_two_ways_is_refused(table):
    assert "written in two ways" in save(table, {"a.csv": "a,label\n13/01/2020,x\n01/14/2020,y\n"}).refused()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("b.csv", 'a,label\n1,"x\n2,y\n3,"z"\n', "stray quote: one is opened on line 2"),
        ("b.csv", 'a,label\n1,x\n2,"y', "stray quote"),
        ("b.csv", "a,a,label\n1,2,x\n", "repeated column"),
        ("b.csv", "a,lable\n1,x\n", "no column 'label'. Did you mean 'lable'?"),
        ("b.csv", "", "empty file"),
        ("b.csv.gz", gzip.compress(b"a,label\n" * 99)[:30], "damaged file"),
        ("b.parquet", "a,label", "damaged file"),
        ("b.xlsx", "a,label", "damaged file"),
        ("b.json", '[{"a": 1, "label"', "not JSON"),
    ],
)
def test_one_unreadable_file_blocks_among_many_good_rows(table, name, content, reason):
    save(table, {"a.csv": "a,label\n" + "1,x\n2,y\n" * 100, name: content})
    message = table.blocked("failure_count")
    assert message.startswith(f"A whole file failed: {name}: ")
    assert reason in message


def test_the_summary_names_data_that_no_recipe_reads(table):
    save(table, {"a.csv": text(), "b.csv.zip": "", "c.xls": "", "notes.docx": ""})
    assert "not read     2 files: b.csv.zip, c.xls\n" in table.pipeline("build").stdout

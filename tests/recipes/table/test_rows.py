"""A file's rows and cells come as they were written."""

import csv
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular import delimited, formats
from pipeline.recipes.tabular.rows import Wanted


def written(rows, **dialect):
    csv.writer(out := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def read(text):
    """With the header."""
    blocks = list(delimited.read_delimited(io.StringIO(text), Wanted(["label"])))
    columns = ([column.to_pylist() for column in each.columns.values()] for each in blocks)
    return [list(blocks[0].columns), *(list(row) for each in columns for row in zip(*each, strict=True))]


def labels(path):
    (rows,) = formats.read_rows(path, path.name, Wanted(["label"]))
    return rows.text("label").to_pylist()


@pytest.mark.parametrize("size", [1, 7, 50])
def test_rows_are_the_same_wherever_blocks_end(monkeypatch, size):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", size)
    rows = [["n", "label"], *([str(at), "one\ntwo\n" * (at % 3) + "x"] for at in range(400))]
    assert read(written(rows)) == rows


@pytest.mark.parametrize(
    ("name", "content", "cells"),
    [
        ("a.csv", 'n,label\n1,"a \\, b"\n2,C:\\new\n', ["a \\, b", "C:\\new"]),
        ("a.csv", 'n,label\n1,  indented\n2,"two\nlines"\n', ["  indented", "two\nlines"]),
        ("a.csv", 'n,a,b,label\n1,a,b,"Great\n2,a,b,a "b" c\n', ['"Great', 'a "b" c']),
        ("a.tsv", 'label\ttag\n"\tO\n5\tN\n\nhe\tO\n"\tO\n', ['"', "5", "he", '"']),
        ("a.csv", 'n,a,label,b\n1,x,"b, c",x\n2,x,",x\n3,x,",x\n', ["b, c", '"', '"']),
        ("a.tsv", '"n"\t"label"\n"a"\t"b\nc\td"\n', ["b\nc\td"]),
        ("a.csv", "Label\nn,a,label,\n1,2,x\n3,4,y\n", ["x", "y"]),
        ("a.json", '{"label": {"p": "a", "q": "b"}, "n": {"p": 1, "q": 2}}', ["a", "b"]),
        ("a.json", '{"label": ["a", "b"], "meta": [{"n": 1}, {"n": 2}]}', ["a", "b"]),
        ("a.csv", "n,label\n1,it's\n2,a\0b\n", ["it's", "a\0b"]),
        ("a.tsv", 'n\tlabel\n1\t"Hello" she said\n', ['"Hello" she said']),
        ("a.json", '{"label": {"0": "a", "1": "b"}}', ["a", "b"]),
        ("a.json", '{"label": "whole", "comments": [{"label": "part"}]}', ["whole"]),
        ("a.json", json.dumps([{"label": each} for each in ("a", float("nan"))]), ["a", None]),
        (
            "a.json",
            json.dumps([{"label": each} for each in (12345678901, 2.5, float("nan"))]),
            ["12345678901", "2.5", None],
        ),
    ],
)
def test_cells_come_as_they_were_written(tmp_path, name, content, cells):
    (tmp_path / name).write_text(content)
    assert labels(tmp_path / name) == cells


def test_parquets_floats_are_text_as_people_write_them(tmp_path):
    pq.write_table(pa.table({"label": pa.array([0.126, 1e10, float("nan"), None], "float32")}), tmp_path / "a.parquet")
    assert labels(tmp_path / "a.parquet") == ["0.126", "10000000000", None, None]


@pytest.mark.parametrize(
    ("separator", "header", "cell"),
    [
        (",", "n a b label", "Shopping list:\neggs, milk, bread, and tea"),
        ("\t", "n label", "def f():\n\treturn 1"),
        (",", "label", "Inputs:\nimage, label, audio\nand more"),
        (",", "n label", "Schema:\n| id | label | text |\n|---|---|---|" + "\n| 1 | 2 | 3 |" * 99),
        (",", "n label", "Home | Label | About | Contact"),
    ],
)
def test_one_cell_that_looks_like_rows_or_a_header_stays_a_cell(separator, header, cell):
    names = header.split()
    rows = [names, *([*[str(at), "x", "y"][: len(names) - 1], cell if at == 6 else "plain"] for at in range(20))]
    assert read(written(rows, delimiter=separator)) == rows


def test_lines_that_may_be_one_row_or_several_are_refused_unless_other_cells_span_lines():
    text = 'n\tlabel\n1\t"Great\n2\tfine\n3\t5"\n'
    with pytest.raises(Failed, match="lines 2 to 4 may be one row or 3"):
        read(text)
    with pytest.raises(Failed, match="lines 2 to 5 may be one row or 4"):
        read(text.replace("2\tfine", "\tfine\n") + '4\t"a\tb"\n')
    assert read(text + '4\t"a\nb"\n')[1:] == [["1", "Great\n2\tfine\n3\t5"], ["4", "a\nb"]]


def test_whatever_pythons_writer_saved_is_read_back():
    chance = random.Random(0)
    words = ["label", "a", "7", ", ", ";", "\t", " | ", "\n", "\n", '"', "it's", " "]
    for _ in range(300):
        width, separator = chance.randint(1, 5), chance.choice(",;\t|")
        rows = [[*"abcd"[: width - 1], "label"]]
        for at in range(30):
            rows.append([str(at)] * (width - 1))
            rows[-1].insert(chance.randrange(width), f"x{''.join(chance.choices(words, k=chance.randrange(8)))}x")
        assert read(written(rows, delimiter=separator if width > 1 else ",")) == rows

"""Input past a limit is refused by name, in a process that has little memory and time."""

import gzip
import json
import struct
import zipfile
import zlib

import numpy as np
import openpyxl
import pytest
import soundfile

from pipeline import PipelineError
from pipeline.build import limits
from tests.support.recipes import write_scripts
from tests.support.songs import chart, write_set
from tests.support.workspace import Workspace

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from pathlib import Path
from tests.support.workspace import Workspace
space = Workspace(Path.cwd(), **json.loads(sys.argv[1]))
space.attempt()
print(json.dumps(space.outcomes()))
"""


def outcomes(space):
    result = space.python("-c", CAPPED, json.dumps(space.dataset), ARROW_DEFAULT_MEMORY_POOL="system")
    assert result.returncode == 0, result.stderr
    return {name: ": ".join(each.split(": ")[:2]) for name, each in json.loads(result.stdout).items()}


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def expanding(path, member):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(member, "w") as stream:
        for _ in range(260):
            stream.write(bytes(1 << 20))


def test_beatmaps(space):
    charts = {
        "notes.osu": chart(["64,192,1000,1,0"] * 500_001),
        "timing.osu": chart(timing=["0,500"] * 500_001),
        "sections.osu": chart() + "[a]\n" * 5_000_000,
    }
    sparse(write_set(space.source / "a", charts=charts) / "size.osu", b"osu", 65 << 20)
    soundfile.write(write_set(space.source / "long") / "audio.wav", np.zeros(10_801_000, "int16"), 1000)
    soundfile.write(write_set(space.source / "slow") / "audio.wav", np.zeros(100_000, "int16"), 10)
    expanding(space.source / "set.osz", "a.osu")
    assert outcomes(space) == {
        "a/notes.osu": "failed: too many notes",
        "a/timing.osu": "failed: too many lines",
        "a/sections.osu": "failed: too many sections",
        "a/size.osu": "failed: file too large",
        **dict.fromkeys(("long/Easy.osu", "long/Hard.osu"), "failed: audio too long"),
        **dict.fromkeys(("slow/Easy.osu", "slow/Hard.osu"), "failed: audio can't be used"),
        "set.osz": "failed: expands too far",
    }


def test_tables(table):
    (table.source / "good.csv").write_text("a,label\n1,0\n")
    (table.source / "columns.csv").write_text("label" + "," * 30_000_000)
    (table.source / "keys.jsonl").write_text("\n".join(f'{{"label": 1, "c{n}": 1}}' for n in range(20_000)))
    sparse(table.source / "row.csv", b"a,label\n1,0\n", 1 << 30)
    expanding(table.source / "packed.xlsx", "xl/worksheets/sheet1.xml")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ1000000"] = "label", 1
    book.save(table.source / "far.xlsx")
    book.active["B1"], book.active["A2"], book.active["B2"], book.active["ZZ1000000"] = "a", 1, 2, None
    book.active["ZZ1000000"].number_format = "0.00"
    book.save(table.source / "formatted.xlsx")
    (table.source / "packed.json.gz").write_bytes(gzip.compress(b" " * (1 << 20)) * 5000)
    assert outcomes(table) == {
        **dict.fromkeys(("good.csv:1", "formatted.xlsx:1"), "kept: None"),
        "columns.csv": "failed: too many columns",
        "row.csv": "failed: row too long",
        **dict.fromkeys(("keys.jsonl", "far.xlsx"), "failed: too many cells"),
        **dict.fromkeys(("packed.xlsx", "packed.json.gz"), "failed: expands too far"),
    }


def test_captions(tmp_path):
    def part(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    space = Workspace(tmp_path, recipe="captions")
    header = part(b"IHDR", struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0))
    for name in ("pixels", "words"):
        (space.source / f"{name}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + part(b"IDAT", b""))
    (space.source / "pixels.txt").write_text("A picture")
    sparse(space.source / "words.txt", b"A picture", 17 << 20)
    assert outcomes(space) == {"pixels.png": "failed: image too large", "words.png": "failed: file too large"}


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a: " + "[" * 100_000, "64 levels"),
        ("a: &a [*a]", "64 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "64 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)), "200,000 values"),
        ("#" * 5_000_000, "too large"),
    ],
    ids=["nested", "circular", "aliased", "multiplied", "large"],
)
def test_yaml(space, text, limit):
    space.config.write_text(text)
    assert limit in space.refused()


def test_an_archives_names_lead_nowhere_else(space, tmp_path):
    whole = write_set(tmp_path / "outside")
    with zipfile.ZipFile(space.source / "set.osz", "w") as archive:
        archive.writestr("../../written.osu", chart(AudioFilename="audio.wav"))
        archive.write(whole / "audio.wav", "../../audio.wav")
        archive.writestr("reads.osu", chart(AudioFilename=whole / "audio.wav"))
    assert set(outcomes(space).values()) == {"failed: audio outside the set"}
    assert not list(tmp_path.parent.glob("written.osu")) + list(tmp_path.rglob("written.osu"))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("MOST_RECORDS", 2, "3 records, and the limit"),
        ("MOST_ID_BYTES", 9, "ids take"),
        ("memory", lambda: 9, "of memory"),
    ],
)
def test_a_dataset_that_is_too_large(table, monkeypatch, name, value, message):
    (table.source / "rows.csv").write_text("a,label\n1,0\n2,1\n3,0\n")
    monkeypatch.setattr(limits, name, value)
    with pytest.raises(PipelineError, match=f"{message}.*Divide the source"):
        table.build()


def test_an_array_too_large_for_a_page_fails_its_own_unit(tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    write_scripts(space, small={}, large={"arrays": {"a": ["uint8", 2 * 10**9 + 1]}})
    assert "bad array: 'a' takes over 2.0 GB" in space.blocked("failure_count")

import json

import numpy as np
import pytest

from pipeline.recipes.beatmaps.chart import Chart
from pipeline.recipes.beatmaps.events import Events, ticks
from pipeline.recipes.protocol import Failed
from tests.support.songs import chart, taps


def notes_of(content, keys=4):
    parsed = Chart(content.encode() if isinstance(content, str) else content)
    notes = parsed.notes(keys, parsed.timing())
    return list(zip(notes.start.tolist(), notes.lane.tolist(), notes.end.tolist(), strict=True))


def ticks_of(times, *timing):
    return ticks(np.array(times, float), Chart(chart(timing=timing).encode()).timing(), 48).tolist()


def test_notes_match_the_games_own_expected_conversions(corpus):
    files = sorted((corpus / "beatmaps/official").glob("*-expected-conversion.json"))
    assert len(files) == 22
    for file in files:
        data = file.with_name(file.name.replace("-expected-conversion.json", ".osu")).read_bytes()
        cells = [line.split(",") for line in data.decode().partition("[HitObjects]")[2].split()]
        spinners = [int(each[3]) & 8 for each in sorted(cells, key=lambda each: float(each[2]))]
        mappings = json.loads(file.read_bytes())["Mappings"]
        expected = [
            (note["StartTime"], note["Column"], note["EndTime"])
            for mapping, spinner in zip(mappings, spinners, strict=True)
            for note in mapping["Objects"]
            if not spinner
        ]
        actual = notes_of(data, round(Chart(data).number("CircleSize", 5)))
        np.testing.assert_allclose(sorted(actual), sorted(expected), atol=1, rtol=0, err_msg=file.name)
        assert [note[:2] for note in sorted(actual)] == [note[:2] for note in sorted(expected)]


def test_a_chart_with_thousands_of_tempos_has_its_known_counts(corpus):
    parsed = Chart((corpus / "beatmaps/charts/BackBeat.osu").read_bytes())
    keys, timing = round(parsed.number("CircleSize", 5)), parsed.timing()
    notes = parsed.notes(keys, timing)
    assert (len(notes.start), len(Events.of(notes, timing, keys, 48))) == (2311, 1383)


@pytest.mark.parametrize("keys", range(1, 19))
def test_lanes_divide_the_playfield_evenly_and_are_clamped(keys):
    places = [-5, 0, 100, 255, 256, 511, 512, 900]
    notes = notes_of(chart([f"{x},192,{at},1,0" for at, x in enumerate(places)], keys), keys)
    assert [lane for _, lane, _ in notes] == [min(max(x * keys // 512, 0), keys - 1) for x in places]


def test_holds_and_sliders_have_ends_and_spinners_are_left_out():
    lines = ["64,192,900.5,128,0,1400:0:0:0:0:", "192,192,100,2,0,L|9:9,2,140", "256,192,500,12,0,3000"]
    assert notes_of(chart(lines)) == [(100, 1, 1100), (900.5, 0, 1400)]


def test_formats_below_five_are_shifted():
    assert notes_of(chart([(100, 0, 300)], version=4)) == [(124, 0, 324)]
    assert notes_of(chart([(100, 0, 300)], version=5)) == [(100, 0, 300)]


@pytest.mark.parametrize(
    ("timing", "times", "expected"),
    [
        (["1000,500"], [500, 1000, 1250], [-48, 0, 24]),
        (["0,500,4,1,0,100,1,0", "500,-50,4,1,0,100,0,0"], [1000], [96]),
        (["0,500", "1000,250"], [1000, 1250], [96, 144]),
        (["1000,250", "0,500"], [1250], [144]),
        (["0,500", "0,250"], [500], [48]),
        (["0,NaN", "0,500", "100,NaN"], [500], [48]),
        (["0,1E+300"], [60_000], [48]),
        (["0,0.001"], [6], [48]),
        (["0,96"], [1, 3, 5], [0, 2, 2]),
    ],
)
def test_ticks_follow_uninherited_points(timing, times, expected):
    assert ticks_of(times, *timing) == expected


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "one stray byte": lambda text: text.encode().replace(b"Normal", b"Norm\xe1l"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no space": lambda text: text.replace(": ", ":").encode(),
    "many spaces": lambda text: text.replace(": ", " :   ").encode(),
    "comments": lambda text: text.replace("]\n", "]\n// a, b\n").replace("0:\n", "0: // note\n").encode(),
    "storyboard": lambda text: text.replace("[Tim", "[Events]\n" + " F,0,1,2,0,1\n" * 200_000 + "[Tim").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_chart_reads_the_same_however_it_was_saved(way):
    text = chart(Title="Café: déjà // vu")
    assert notes_of(SAVED[way](text)) == [(time, lane, time) for time, lane in taps()]
    assert Chart(SAVED[way](text)).number("Mode", 0) == 3
    assert Chart(SAVED[way](text)).settings["Title"].endswith("déjà // vu")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "not a chart: the file is empty"),
        ("<!DOCTYPE html><h1>404</h1>", "not a chart: it starts with '<!DOCTYPE"),
        (chart([(0, 0), "64,192,50"]), "bad note: line 24 is '64,192,50'"),
        (chart(["64,192,41658,128,0,419"]), "bad note"),
        (chart(["64,192,NaN,1,0"]), "bad note"),
        (chart(timing=["soon,500"]), "bad timing point"),
        (chart(timing=[]), "no tempo"),
    ],
)
def test_a_broken_chart_says_what_is_wrong(content, reason):
    with pytest.raises(Failed, match=reason):
        notes_of(content)

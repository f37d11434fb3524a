from itertools import combinations

import pytest

from pipeline.recipes.beatmaps.chart import MANIA, Chart
from pipeline.recipes.beatmaps.phrases import phrase_keys
from tests.support.songs import chart, sound, taps, write_set

SONG = taps(1, 400)
END = SONG[-1][0]


def keys(text):
    parsed = Chart(text if isinstance(text, bytes) else text.encode())
    return set(phrase_keys(parsed.notes(round(parsed.number("CircleSize", 4)), parsed.timing())).items())


def course(*songs):
    return [(time + at * 2 * END, lane) for at, song in enumerate(songs) for time, lane in song]


@pytest.mark.parametrize(
    "copy",
    [
        [(int(time / 1.3) + 7, lane) for time, lane in SONG],
        SONG[:300],
        SONG[:200] + SONG[201:],
        course(taps(2, 400), SONG, taps(3, 400), taps(4, 400)),
    ],
    ids=["faster", "cut", "edited", "in a course"],
)
def test_a_copy_shares_a_key(copy):
    assert keys(chart(SONG)) & keys(chart(copy))


@pytest.mark.parametrize("lanes", [4, 14, 18])
def test_charts_that_share_only_a_staircase_share_none(lanes):
    stairs = [(1000 + 100 * at, abs(at % (2 * lanes - 2) - lanes + 1)) for at in range(300)]
    assert not keys(chart(stairs, lanes))
    first, second = (keys(chart(course(taps(seed, 200, lanes), stairs), lanes)) for seed in (5, 6))
    assert first and not first & second


def test_a_chart_that_repeats_each_bar_still_finds_its_copy():
    bars = course(*(bar for seed in range(40) for bar in [taps(seed, 4)] * 8))
    assert keys(chart(bars)) & keys(chart([(time // 2, lane) for time, lane in bars]))


def test_real_charts_share_none(corpus):
    files = {path.read_bytes() for folder in ("songs", "charts") for path in corpus.glob(f"beatmaps/{folder}/**/*.osu")}
    found = [keys(data) for data in files if Chart(data).number("Mode", 0) == MANIA]
    assert sum(map(bool, found)) > 20
    assert not any(first & second for first, second in combinations(found, 2))


def test_a_course_in_val_leaks_its_songs_and_a_large_group_is_named(space):
    notes = {"song": SONG, "course": course(taps(2, 400), SONG)}
    for seed, (name, own) in enumerate(notes.items()):
        charts = {"a.osu": chart(own, Title=name)}
        write_set(space.source / name, charts=charts, wave=sound(seed, own[-1][0] / 1000 + 2, 8000), rate=8000)
    assert "song/a.osu" in space.configure(source={"train": "source/song", "val": "source/course"}).blocked(
        "no_leakage"
    )
    message = space.configure(source="source").attempt().checks["split_balance"].message
    assert "The largest has 100% of the samples, in course/a.osu, song/a.osu." in message

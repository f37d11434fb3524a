"""What real Songs folders hold."""

import shutil
import zipfile
import zlib
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.support.songs import chart, sound, taps, write_archive, write_set
from tests.support.workspace import Workspace, assert_same


@pytest.fixture
def lenient(space):
    return space.configure(split={"val": 0}, checks={"failure_count": "warn", "splits_not_empty": "warn"})


def outcomes(space):
    space.build()
    return space.outcomes()


@pytest.mark.parametrize("ending", [".osz", ".olz"])
def test_an_archive_gives_the_same_batches_as_its_folder(lenient, ending):
    folder = write_set(lenient.source / "deep/er/set")
    lenient.build()
    expected = lenient.read()
    write_archive(folder.with_suffix(ending), folder)
    shutil.rmtree(folder)
    assert list(outcomes(lenient)) == [f"deep/er/set{ending}/{name}.osu" for name in ("Easy", "Hard")]
    assert_same(lenient.read(), expected)


CHARTS = {
    "kept: None": chart(AudioFilename="AUDIO.Wav"),
    "kept: ": chart(AudioFilename=".\\audio.wav"),
    "excluded: other mode: osu!taiko": chart(Mode=1),
    "excluded: other key count: 7K": chart(keys=7, AudioFilename="gone.mp3"),
    "excluded: virtual audio": chart(AudioFilename="virtual"),
    "excluded: too short: 0 events": chart([]),
    "excluded: too short: 32 events": chart(taps(count=32)),
    "failed: audio missing: 'gone.mp3'": chart(AudioFilename="gone.mp3"),
    "failed: audio outside the set": chart(AudioFilename="../other/audio.wav"),
    "failed: notes past the audio's end": chart(taps(count=80)),
    "failed: cut off": chart().partition("[Timing")[0],
    "failed: not a chart": "<html>Too many requests</html>",
}


def test_each_chart_of_a_set_gets_its_own_verdict(lenient):
    write_set(lenient.source / "set", charts={f"{at:02}.osu": text for at, text in enumerate(CHARTS.values())})
    write_set(lenient.source / "other", charts={})
    for actual, expected in zip(outcomes(lenient).values(), CHARTS, strict=True):
        assert actual.startswith(expected)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda path: path.write_bytes(b"<html>"), "failed: audio can't be decoded: 'audio.wav'"),
        (lambda path: path.write_bytes(path.read_bytes()[:100_000]), "failed: notes past the audio's end"),
        (lambda path: soundfile.write(path, np.zeros(200_000), 22050), "excluded: silent audio"),
    ],
)
def test_a_bad_song_gives_a_row_to_each_of_its_charts(lenient, spoil, expected):
    spoil(write_set(lenient.source / "set") / "audio.wav")
    assert [text[: len(expected)] for text in outcomes(lenient).values()] == [expected] * 2


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("kind", "junk"), [("OGG", b""), ("WAV", b""), ("MP3", b"\0junk" * 50)])
def test_audio_named_mp3_is_read_whatever_it_holds(lenient, packed, kind, junk):
    folder = write_set(lenient.root / "set", charts={"a.osu": chart(AudioFilename="music\\a.mp3")})
    (folder / "music").mkdir()
    soundfile.write(folder / "music/a.mp3", sound(), 22050, format=kind)
    (folder / "music/a.mp3").write_bytes(junk + (folder / "music/a.mp3").read_bytes())
    if packed:
        write_archive(lenient.source / "set.osz", folder)
    else:
        folder.rename(lenient.source / "set")
    assert list(outcomes(lenient).values()) == ["kept: None"]


def test_litter_is_no_record_and_a_damaged_archive_is_one(lenient):
    folder = write_set(lenient.source / "set", charts={"a.osu": chart(), "._a.osu": "\0\5"})
    write_set(lenient.source / "__MACOSX/set", charts={"a.osu": "\0\5"})
    write_archive(lenient.source / "whole.osz", folder)
    (lenient.source / "cut.osz").write_bytes((lenient.source / "whole.osz").read_bytes()[:5000])
    with zipfile.ZipFile(lenient.source / "empty.osz", "w") as archive:
        archive.writestr("readme.txt", "")
    assert {name: text.split(": ")[1] for name, text in outcomes(lenient).items()} == {
        "cut.osz": "damaged archive",
        "empty.osz": "no charts",
        "set/a.osu": "None",
        "whole.osz/a.osu": "None",
    }


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_every_chart_of_an_archive_has_a_row_however_its_name_is_saved(lenient):
    named = zipfile.ZipInfo("???.osu")
    real = b"\x01" + zlib.crc32(b"???.osu").to_bytes(4, "little") + "쉬움.osu".encode()
    named.extra = b"up" + len(real).to_bytes(2, "little") + real
    with zipfile.ZipFile(path := lenient.source / "set.osz", "w") as archive:
        archive.write(write_set(lenient.root / "set") / "audio.wav", "audio.wav")
        for name, seed in ((named, 0), ("??.osu", 1), ("??.osu", 2), ("??.osu", 2), ("Beyonc@ - Halo.osu", 3)):
            archive.writestr(name, chart(taps(seed)))
    path.write_bytes(path.read_bytes().replace(b"Beyonc@", "Beyoncé".encode("cp437")))
    names = ("쉬움", "??", "?? (2)", "Beyoncé - Halo")
    assert outcomes(lenient) == {f"set.osz/{name}.osu": "kept: None" for name in names}


def test_audio_is_found_where_windows_zipped_its_accents_in_a_western_code_page(lenient):
    with zipfile.ZipFile(path := lenient.source / "set.osz", "w") as archive:
        archive.write(write_set(lenient.root / "set") / "audio.wav", "Pok@mon.wav")
        archive.writestr("a.osu", chart(taps(0), AudioFilename="Pokémon.wav"))
    path.write_bytes(path.read_bytes().replace(b"Pok@mon", "Pokémon".encode("cp850")))
    assert outcomes(lenient) == {"set.osz/a.osu": "kept: None"}


def test_related_charts_are_joined_through_any_key(lenient):
    sets = {
        "a": (1, {"Title": "Blue  Zenith", "Artist": "xi"}),
        "a in another case": (2, {"Title": "blue zenith", "Artist": "XI", "BeatmapSetID": 7}),
        "a by its set id": (3, {"Title": "Blue Zenith 1.2x", "BeatmapSetID": 7}),
        "a by its audio": (3, {"Title": "Untitled"}),
        "b": (4, {"Title": "", "BeatmapSetID": 0}),
        "c": (5, {"Title": "", "BeatmapSetID": 0}),
    }
    for name, (seed, settings) in sets.items():
        write_set(lenient.source / name, seed, {"x.osu": chart(**settings)})
    write_set(lenient.source / "c", 6, {"y.osu": chart(Title="Edit", AudioFilename="fast.wav")}, audio="fast.wav")
    lenient.build()
    groups = {(name[0], row["group"]) for name, row in lenient.ledger().items()}
    assert len(groups) == len({group for _, group in groups}) == 3


def test_real_archives_and_other_modes_are_all_accounted_for(corpus, tmp_path):
    source = [corpus / "beatmaps/archives", corpus / "beatmaps/other-modes"]
    space = Workspace(tmp_path, recipe="beatmaps", source=source)
    space.blocked("splits_not_empty")
    kinds = Counter(row["reason"].partition(":")[0] for row in space.ledger().values())
    assert kinds == {"other mode": 12, "virtual audio": 3, "cut off": 2}


def test_copies_under_other_names_share_a_group_and_plain_patterns_do_not(space):
    notes = taps(count=200, steps=(30,))
    stairs = [(1000 + 30 * at, at % 4) for at in range(200)]
    charts = [
        chart(notes, Title="Kyou"),
        chart([(round(time / 1.1), lane) for time, lane in notes], timing=["0,454.5"], Title="Kyou (1.1x)"),
        chart(taps(1), Title="Toukyou", TitleUnicode="東京"),
        chart(taps(2), Title="Tokyo", TitleUnicode="東京"),
        chart(stairs, Title="One"),
        chart(stairs, Title="Another"),
    ]
    for number, content in enumerate(charts):
        write_set(space.source / str(number), number, {"a.osu": content})
    space.configure(split={"val": 0}).build()
    groups = [row["group"] for row in space.ledger().values()]
    assert list(map(groups.index, groups)) == [0, 0, 2, 2, 4, 5]


def test_a_filter_can_leave_out_charts_whose_tempo_is_a_scroll_effect(space):
    charts = {"plain.osu": chart(), "stop.osu": chart(timing=["0,500", "2000,6", "2006,500"])}
    write_set(space.source / "set", charts=charts)
    space.configure(split={"val": 0}, filter=[["max_bpm", "<", 1000], ["min_bpm", "==", 120]]).build()
    assert [row["status"] for row in space.ledger().values()] == ["kept", "excluded"]

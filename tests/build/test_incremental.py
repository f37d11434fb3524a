import os
import shutil
from random import Random

import pytest

from pipeline import load_bundle
from pipeline.build import fingerprints
from pipeline.recipes.beatmaps.recipe import Beatmaps
from tests.support.songs import chart, taps, write_archive, write_set
from tests.support.workspace import Workspace, assert_same, joined


def test_a_second_build_reads_no_source_file_and_keeps_the_version(songs, monkeypatch):
    first = songs.build()
    songs.build()  # Files that were only milliseconds old have been hashed once more.
    monkeypatch.setattr(fingerprints, "file_digest", lambda path: pytest.fail(f"{path} was read"))
    second = songs.build()
    assert (first.encoded, second.encoded, second.version) == (6, 0, first.version)


def test_an_edit_that_keeps_size_and_mtime_encodes_one_unit(songs):
    first, path = songs.build(), songs.source / "set 2/Hard.osu"
    before = path.stat()
    path.write_text(path.read_text().replace("OverallDifficulty: 8", "OverallDifficulty: 9"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = songs.build()
    assert (path.stat().st_size, second.encoded) == (before.st_size, 1)
    assert second.version != first.version


def test_a_touch_a_copy_or_a_move_encodes_nothing(songs):
    first = songs.build()
    (songs.source / "set 0/audio.wav").touch()
    shutil.copytree(songs.source, songs.root / "elsewhere")
    moved = songs.configure(source="elsewhere").build()
    assert (moved.encoded, moved.version) == (0, first.version)
    shutil.copytree(songs.root / "elsewhere/set 1", songs.root / "elsewhere/copy")
    (songs.root / "elsewhere/set 2").rename(songs.root / "elsewhere/renamed")
    assert songs.build().encoded == 0
    assert {"copy/Easy.osu", "set 1/Easy.osu", "renamed/Easy.osu"} <= set(songs.ledger())


@pytest.mark.parametrize("change", [{"split": {"val": 0.4, "test": 0.2}}, {"filter": [["overall_difficulty", ">", 6]]}])
def test_a_new_split_or_filter_encodes_nothing(songs, change):
    first, second = songs.build(), songs.configure(**change).build()
    assert second.encoded == 0
    assert second.version != first.version


def test_a_new_option_or_revision_encodes_everything(songs, monkeypatch):
    songs.build()
    assert songs.configure(options={"keys": 4, "n_mels": 20}).build().encoded == 6
    monkeypatch.setattr(Beatmaps, "revision", Beatmaps.revision + 1)
    assert songs.build().encoded == 6


def test_loader_settings_are_refreshed_outside_the_version(songs):
    assert songs.build().version == songs.configure(loader={"batch_size": 5}).build().version
    assert load_bundle(songs.store).train_loader.batch_size == 5


def change_something(source, random, name):
    folder = random.choice(sorted(path for path in source.iterdir() if path.is_dir()))
    match random.choice(["add", "edit", "break", "rename", "copy", "pack", "delete"]):
        case "add":
            write_set(source / name, random.randrange(10))
        case "edit":
            notes = taps(random.randrange(99), steps=(125, random.choice((62, 83, 166))))
            (folder / random.choice(["Easy.osu", "New.osu"])).write_text(chart(notes, Title=random.randrange(4)))
        case "break":
            (folder / "Hard.osu").write_text("gone")
        case "rename":
            folder.rename(source / name)
        case "copy":
            shutil.copytree(folder, source / name)
        case "pack":
            write_archive(source / f"{name}.osz", folder)
        case "delete":
            shutil.rmtree(folder)


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_changes_ends_as_a_clean_build_does(songs, tmp_path, seed):
    random = Random(seed)
    songs.configure(checks={"failure_count": "off"}).build()
    for step in range(6):
        for number in range(2):
            change_something(songs.source, random, f"new {step}.{number}")
        clean = Workspace(tmp_path / f"clean {step}", **songs.dataset)
        shutil.copytree(songs.source, clean.source, dirs_exist_ok=True)
        assert songs.build().version == clean.build().version
        assert songs.manifest.records().equals(clean.manifest.records())
        assert_same(songs.everything(), clean.everything())


def test_an_open_loader_outlives_a_rebuild_and_even_its_files(songs):
    songs.build()
    expected = joined(load_bundle(songs.store).train_loader)
    batches = iter(load_bundle(songs.store).train_loader)
    first = next(batches)
    for number in range(6):
        write_set(songs.source / f"set {number}", number + 10)
    songs.build()
    shutil.rmtree(songs.store)
    assert_same(joined([first, *batches]), expected)


def test_a_file_that_could_not_be_read_is_tried_again(songs):
    audio, drive = songs.source / "set 1/audio.wav", songs.root / "drive.wav"
    content = audio.read_bytes()
    audio.unlink()
    audio.symlink_to(drive)
    assert "can't be read: 'audio.wav'" in songs.blocked("failure_count")
    drive.write_bytes(content)
    assert songs.build().encoded == 1

import os
import shutil

import pytest
import soundfile

from tests.support.songs import sound
from tests.support.workspace import REPOSITORY, Workspace


@pytest.fixture
def clips(tmp_path):
    space = Workspace(tmp_path, recipe="clips:Clips", options={"frames": 100}, split={"val": 0})
    shutil.copy(REPOSITORY / "examples/clips.py", tmp_path)
    for seed, label in enumerate(("dog", "cat", "dog")):
        (space.source / label).mkdir(exist_ok=True)
        soundfile.write(space.source / label / f"{seed}.wav", sound(seed, 0.01), 16_000, "FLOAT")
    return space


def edit(path, old, new):
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_example_is_short_and_gives_clips_with_their_folders(clips):
    assert len((clips.root / "clips.py").read_text().splitlines()) < 40
    assert clips.dagster().returncode == 0
    batch = clips.read()
    assert (clips.manifest.vocab("labels"), batch["label"].tolist()) == (["cat", "dog"], [0, 1, 1])
    assert batch["wave"][0] == pytest.approx(sound(1, 0.01)[:100], abs=1e-6)


def test_editing_the_recipe_or_what_it_imports_rebuilds_its_data(clips):
    (clips.root / "gains.py").write_text("GAIN = 1\n")
    edit(
        clips.root / "clips.py",
        "        yield Chunk",
        "        from gains import GAIN\n        wave *= GAIN * 1\n        yield Chunk",
    )
    clips.build()
    before = clips.read()["wave"]
    for name, old, new, gain in (("gains.py", "1", "2", 2), ("clips.py", "GAIN * 1", "GAIN * 4", 8)):
        edit(clips.root / name, old, new)
        assert clips.build().encoded == 3
        assert (clips.read()["wave"] == before * gain).all()
    assert clips.build().encoded == 0


def test_an_exception_fails_one_unit_with_the_recipes_line(clips):
    (clips.source / "cat/bad.wav").write_text("junk")
    clips.blocked("failure_count")
    assert [text for text in clips.outcomes().values() if "kept" not in text] == [clips.outcomes()["cat/bad.wav"]]
    assert "(at clips.py, line 28: wave, rate = soundfile.read(" in clips.outcomes()["cat/bad.wav"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Record()", "Record(keys={'speaker': 'a'})", "`keys` does not declare 'speaker'"),
        ("Record()", "Record('same')", "repeated id: 3 records"),
        ("[unit.data]}", "[None]}", "holds None, which is no class"),
        ("[unit.data]}", "exit(3)}", "SystemExit: 3"),
        ("text=True, ", "", "Text needs Lookup(text=True)"),
    ],
)
def test_a_recipe_that_breaks_the_protocol_is_told_how(clips, old, new, message):
    edit(clips.root / "clips.py", old, new)
    assert message in clips.blocked("failure_count")


@pytest.mark.parametrize(
    ("name", "addition", "message"),
    [
        ("clip:Clips", "", "there is no module 'clip'"),
        ("clips:Clip", "", "Did you mean 'Clips'?"),
        ("clips:Clips", "1 / 0", "ZeroDivisionError: division by zero (at clips.py, line 32"),
        ("clips:Half", "class Half(Recipe): pass", "Half must define encode and fields and units"),
    ],
)
def test_a_recipe_that_cannot_be_loaded_is_a_config_error(clips, name, addition, message):
    with (clips.root / "clips.py").open("a") as file:
        file.write(addition)
    assert message in clips.configure(recipe=name).refused()

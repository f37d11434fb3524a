import os
import shutil

import pytest
import soundfile

from pipeline import PipelineError, prepare
from pipeline.build import shards
from pipeline.build.context import Build
from pipeline.config.load import load_project
from tests.support.own import written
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
    assert "(at clips.py, line 30: wave, rate = soundfile.read(" in clips.outcomes()["cat/bad.wav"]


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
        ("clips:Clips", "1 / 0", "ZeroDivisionError: division by zero (at clips.py, line 34"),
        ("clips:Half", "class Half(Recipe): pass", "Half must define encode and fields and units"),
    ],
)
def test_a_recipe_that_cannot_be_loaded_is_a_config_error(clips, name, addition, message):
    with (clips.root / "clips.py").open("a") as file:
        file.write(addition)
    assert message in clips.configure(recipe=name).refused()


def test_the_example_gives_ready_made_splits_the_same_classes(clips):
    shutil.copytree(clips.source / "dog", clips.source / "val/dog")
    shutil.move(clips.source / "cat", clips.source / "train/cat")
    shutil.move(clips.source / "dog", clips.source / "train/dog")
    clips.configure(source={"train": "source/train", "val": "source/val"}, split={}, checks={"no_leakage": "off"})
    clips.build()
    assert clips.manifest.vocab("labels") == ["cat", "dog"]


def test_an_array_may_be_filled_again_for_each_chunk(tmp_path):
    encode = "a = np.zeros(1, 'int64')\nfor n in range(3):\n    a[:] = n\n    yield Chunk([Record(str(n))], {'a': a})"
    (space := written(tmp_path, "{'a': Field('a', 'int64')}", encode)).build()
    assert space.read()["a"].tolist() == [0, 1, 2]


def test_options_without_a_type_get_numbers_and_booleans_and_typed_ones_keep_their_text(tmp_path):
    head = "class Some(Options):\n    loose: dict\n    names: list[str]\n    name: str"
    options = {"loose": {"flip": False, "skip": [0, 1.5, "2"], "3.10": 1}, "names": [7, True], "name": 1.5}
    space = written(tmp_path, "{}", "yield", head, "Options = Some", options=options)
    edit(space.config, '"3.10"', "3.10")
    found = load_project(space.config).config.datasets["data"].options
    assert found.model_dump() == {**options, "names": ["7", "true"], "name": "1.5"}


@pytest.mark.parametrize("seen", ["self.options.classes", "self.schema"])
def test_the_order_of_a_dict_counts_since_a_recipe_may_number_by_it(tmp_path, seen):
    head, encode = (
        "class Some(Options):\n    classes: dict",
        f"yield Chunk([Record()], {{'a': [[*{seen}].index('cat')]}})",
    )
    body = "Options = Some" + "; unkeyed = ['classes']; merge = lambda self, _: self.options.classes" * (
        "schema" in seen
    )
    space = written(
        tmp_path, "{'a': Field('a', 'int64')}", encode, head, body, options={"classes": {"cat": 1, "dog": 2}}
    )
    space.build()
    space.configure(options={"classes": {"dog": 2, "cat": 1}}).build()
    assert space.read()["a"].tolist() == [1]


def test_sets_among_the_options_give_one_version_in_every_process(tmp_path):
    head = "class Some(Options):\n    skip: set[str]\n    by_kind: dict[str, list[frozenset[str]]]"
    head = f"class Band(Options):\n    low: int\n{head}\n    bands: frozenset[Band]"
    options = {"bands": [{"low": 1}], "skip": list("abcdefgh"), "by_kind": {"x": [list("abcdefgh")]}}
    encode = "yield Chunk([Record()], {'a': [1]})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, head, "Options = Some", options=options)
    version = space.build().version
    assert space.python("-m", "pipeline", "build", PYTHONHASHSEED="7").returncode == 0
    assert space.latest == version


@pytest.mark.parametrize("within_encode", [False, True])
def test_a_helper_in_a_folder_that_the_recipe_puts_on_the_path_counts_as_its_code(tmp_path, within_encode):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/levels.py").write_text("LEVEL = 1\n")
    head = f"import sys\nsys.path.append({str(tmp_path / 'src')!r})\nfrom levels import LEVEL"
    encode = f"{head * within_encode}\nyield Chunk([Record()], {{'a': [LEVEL]}})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, "" if within_encode else head)
    space.build()
    edit(tmp_path / "src/levels.py", "1", "2")
    space.build()
    assert space.read()["a"].tolist() == [2]


def test_a_fraction_is_not_cut_to_fit_int_metadata(tmp_path):
    encode = "yield Chunk([Record(metadata={'score': 0.9})], {'a': [1]})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, body="metadata = {'score': int}")
    assert "declares 'score' an int, and it is 0.9" in space.blocked("failure_count")


def test_nan_is_no_time(tmp_path):
    records = "[Record(str(n), metadata={'t': t}) for n, t in enumerate([1.0, 2.0, np.nan])]"
    encode, split = f"yield Chunk({records}, {{'a': [0, 1, 2]}})", {"method": "time", "column": "t"}
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, body="metadata = {'t': float}", split=split)
    space.build()
    assert space.read("val")["a"].tolist() == [1]


def test_workers_run_the_code_that_was_keyed_even_if_its_file_is_edited_meanwhile(tmp_path):
    (helper := tmp_path / "late_level.py").write_text("LEVEL = 1\n")
    encode = "from late_level import LEVEL\nyield Chunk([Record()], {'a': [LEVEL]})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode)
    space.attempt("catalog")
    shards.STEP.run(Build(load_project(space.config), "data", say=lambda line: helper.write_text("LEVEL = 1000\n")))
    edit(helper, "1000", "1")
    assert (space.build().encoded, space.read()["a"].tolist()) == (0, [1])


def test_a_secret_is_in_the_key_and_not_in_the_store(tmp_path, monkeypatch):
    head = "import pydantic\nclass Some(Options):\n    salt: dict[str, list[pydantic.SecretStr]]"
    encode = "yield Chunk([Record()], {'a': [len(self.options.salt['k'][0].get_secret_value())]})"
    space = written(
        tmp_path, "{'a': Field('a', 'int64')}", encode, head, "Options = Some", options={"salt": {"k": ["one"]}}
    )
    space.build()
    space.configure(options={"salt": {"k": ["pepper"]}}).build()
    assert space.read()["a"].tolist() == [6]
    assert not [path for path in space.store.rglob("*.*") if b"pepper" in path.read_bytes()]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PipelineError, match="in `options` again: salt"):
        prepare(space.store, "source/a")
    assert [x["a"].tolist() for x in prepare(space.store, "source/a", options={"salt": {"k": ["four"]}})] == [[4]]


def test_a_file_late_on_the_path_does_not_replace_a_module_of_its_name(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/statistics.py").write_text("")
    head = f"import statistics, sys\nsys.path.append({str(tmp_path / 'tools')!r})"
    encode = "yield Chunk([Record()], {'a': [statistics.median([4])]})"
    (space := written(tmp_path, "{'a': Field('a', 'int64')}", encode, head)).build()
    assert space.read()["a"].tolist() == [4]


def test_a_recipe_may_spawn_a_pool(tmp_path):
    encode = "with get_context('spawn').Pool(1) as pool:\n    yield Chunk([Record()], {'a': pool.map(abs, [-3])})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, "from multiprocessing import get_context")
    space.configure({"unit_seconds": 60}).build()
    assert space.read()["a"].tolist() == [3]


def test_an_init_that_takes_only_the_options_is_a_config_error(tmp_path):
    assert (
        "Mine.__init__ should take *args" in written(tmp_path, "{}", "yield", body="def __init__(self, o): 1").refused()
    )


def test_an_option_may_be_infinite_by_default(tmp_path, monkeypatch):
    head, encode = (
        "class Some(Options):\n    most: float = np.inf",
        "yield Chunk([Record()], {'a': [self.options.most]})",
    )
    (space := written(tmp_path, "{'a': Field('a', 'float64')}", encode, head, "Options = Some")).build()
    monkeypatch.setenv("PIPELINE_CONFIG", str(space.config))
    assert [x["a"].item() for x in prepare(space.manifest, space.source)] == [float("inf")]


def test_a_picture_of_the_wrong_shape_costs_only_the_preview(tmp_path):
    body = "def preview(self, sample, version): return {'picture': np.zeros((3, 9, 9)), 'number': 1}"
    (space := written(tmp_path, "{'a': Field('a', 'int64')}", "yield Chunk([Record()], {'a': [1]})", body=body)).build()
    assert space.pipeline("show", "data", "--html", str(tmp_path / "a.html")).exit_code == 0
    assert "a picture has the shape [H, W] or [H, W, 3], not [3, 9, 9]" in (tmp_path / "a.html").read_text()


def test_prepare_keeps_the_order_of_files_and_of_their_records_whatever_their_ids(tmp_path, monkeypatch):
    encode = """first = int(unit.files['a'].read_bytes())
yield Chunk([Record(first + n, int(n != 3)) for n in range(12)], {'a': first + np.delete(np.arange(12), 3)})"""
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode)
    for name, first in (("a", 0), ("b", 100)):
        (space.source / name).write_text(str(first))
    space.build()
    monkeypatch.setenv("PIPELINE_CONFIG", str(space.config))
    with pytest.warns(UserWarning, match="gives no samples: 103, 3"):
        batches = prepare(space.manifest, [space.source / "b", space.source / "a"], batch_size=99)
    assert next(iter(batches))["a"].tolist() == [first + n for first in (100, 0) for n in range(12) if n != 3]


def test_prepare_keeps_the_order_of_files_whose_units_share_another(tmp_path, monkeypatch):
    body = "def units(self, s): return [Unit(f.name * 2, {'a': f, 'b': s.files[0]}) for f in s.files[1:]]"
    encode = "yield Chunk([Record()], {'a': [int(unit.files['a'].read_bytes())]})"
    space = written(tmp_path, "{'a': Field('a', 'int64')}", encode, body=body)
    for number, name in enumerate("bc"):
        (space.source / name).write_text(str(number))
    space.build()
    monkeypatch.setenv("PIPELINE_CONFIG", str(space.config))
    assert next(iter(prepare(space.manifest, [space.source / name for name in "acb"])))["a"].tolist() == [1, 0]

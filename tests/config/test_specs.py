import pandas as pd
import pytest
import yaml

from pipeline import load_bundle
from pipeline.build.context import Build
from pipeline.build.runs import run_step
from pipeline.config.load import load_project
from pipeline.errors import BuildError
from tests.support.workspace import Workspace

SPEC = {
    "model": {"path": "org/name"},
    "data": {"train": "pipeline.yaml", "batch_size": 4},
    "optimizer": {"name": "adamw", "lr": 1e-4},
    "lora": {"rank": 8, "alpha": 16, "target_modules": ["q_proj"]},
    "publish": {"repo": "me/model"},
    "wandb": {"project": "unknown keys pass"},
}
NAN = float("nan")
RULES = {
    "model.path": (["source", "a-b/c.1"], ["name", "org/model.gguf", "./gone", "a/b/c", None]),
    "data.train": (["source"], ["gone", None]),
    "data.val": (["source", None], ["gone"]),
    "data.batch_size": ([1, "16"], [0, 1.5, True, None]),
    "data.seq_len": ([1, None], [0]),
    "optimizer.name": (["adam", "AdamW", "sgd", "rmsprop", "adagrad", "lamb"], ["lion", None]),
    "optimizer.lr": ([1, "1e-9"], [0, 1.0001, NAN, "nan"]),
    "training.epochs": ([0.5, None], [0, NAN]),
    "training.save_interval": ([1], [0]),
    "training.grad_clip": ([0.01], [0, NAN]),
    "training.lr_scheduler": (["cosine", "linear", "constant", "step", "exponential", "one_cycle", "plateau"], ["cos"]),
    "lora.rank": ([1, 1024], [0, 1025]),
    "lora.alpha": ([0.1], [0]),
    "lora.dropout": ([0, 0.99], [-0.01, 1, NAN]),
    "lora.target_modules": (["all-linear"], [[], "", None]),
    "quantize.bits": ([4, 8], [3, 5, 16]),
    "merge.method": (["ties", "dare", "slerp"], ["mean"]),
    "publish.repo": (["a/b"], ["ab", "a/b/c", "/b"]),
    "publish.format": (["safetensors", "gguf"], ["onnx"]),
}


def write_spec(space, changes):
    spec = {section: dict(keys) for section, keys in SPEC.items()}
    for path, value in changes.items():
        section, key = path.split(".")
        spec.setdefault(section, {})[key] = value
    (space.root / "spec.yaml").write_text(yaml.safe_dump(spec))


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, recipe="text", source="builtin:demo", options={"tokenizer": "bytes", "seq_len": 64})


def with_run(space, **settings):
    config = {
        "datasets": {"data": space.dataset},
        "runs": {"my-run": {"dataset": "data", "spec": "spec.yaml", **settings}},
    }
    space.config.write_text(yaml.safe_dump(config))
    return space


@pytest.mark.parametrize("key", RULES)
def test_each_rule_on_both_sides_of_its_boundary(space, key):
    for values, code in zip(RULES[key], (0, 2), strict=True):
        for value in values:
            write_spec(space, {key: value})
            result = space.pipeline("validate", "--spec", "spec.yaml")
            assert (result.exit_code, f"1 error:\n  {key}: got" in result.stderr) == (code, bool(code)), value


def test_all_violations_come_at_once(space):
    (space.root / "spec.yaml").write_text("optimizer: {name: lion, lr: 2}\n")
    assert space.pipeline("validate", "--spec", "spec.yaml").stderr.splitlines()[1:] == [
        "  model.path: is required",
        "  data.train: is required",
        "  data.batch_size: is required",
        "  optimizer.name: got 'lion'; should be 'adam', 'adamw', 'sgd', 'rmsprop', 'adagrad' or 'lamb'",
        "  optimizer.lr: got '2'; should be less than or equal to 1",
    ]


def test_validate_checks_sources_and_runs_and_builds_nothing(space):
    write_spec(space, {"data.train": None})
    assert with_run(space).pipeline("validate").exit_code == 0
    write_spec(space, {"data.seq_len": 65})
    result = with_run(space.configure(source="nowhere")).pipeline("validate")
    assert (result.exit_code, "source: nothing is at" in result.stderr, "should be 64" in result.stderr) == (
        2,
        True,
        True,
    )
    assert "Did you mean 'data'" in with_run(space, dataset="dta").pipeline("validate").stderr
    assert not (space.root / "store").exists()


def test_a_run_is_held_against_its_data_and_then_points_at_an_export(space):
    write_spec(space, {"data.seq_len": 128, "data.batch_size": 10**6})
    result = with_run(space.configure()).pipeline("build")
    assert (result.exit_code, bool(space.latest), (space.root / "store/runs").exists()) == (1, True, False)
    for key in ("data.seq_len: got 128", "data.batch_size: got 1000000", "the dataset's tokenizer is bytes"):
        assert key in result.stdout
    assert "the run my-run is BLOCKED" in space.pipeline("status").stdout
    write_spec(space, {"data.seq_len": 64, "data.train": "not/yet.parquet"})
    assert with_run(space, same_tokenizer=False).pipeline("build").exit_code == 0
    assert "BLOCKED" not in space.pipeline("status").stdout
    spec = yaml.safe_load((space.root / "store/runs/my-run.yaml").read_text())
    assert (spec["wandb"], spec["optimizer"], spec["shardwright"]["version"]) == (
        SPEC["wandb"],
        SPEC["optimizer"],
        space.latest,
    )
    assert len(pd.read_parquet(spec["data"]["val"])) == load_bundle(space.store).val_sample_count
    assert space.pipeline("validate", "--spec", "store/runs/my-run.yaml").exit_code == 0


def test_status_tells_of_a_run_whose_export_was_refused(space, monkeypatch):
    write_spec(space, {})
    with_run(space, same_tokenizer=False).build()
    monkeypatch.setattr("pipeline.build.export.free_bytes", lambda path: 0)
    with pytest.raises(BuildError, match="Nothing was written"):
        run_step(Build(load_project(space.config), "data"), "my-run")
    assert "the run my-run is BLOCKED" in space.pipeline("status").stdout


@pytest.mark.parametrize("is_its_spec", [False, True])
def test_a_run_replaces_no_file_of_the_users(space, is_its_spec):
    write_spec(space, {"shardwright.version": "copied"} if is_its_spec else {})
    (own := space.root / "store/runs/my-run.yaml").parent.mkdir(parents=True)
    own.write_text(text := (space.root / "spec.yaml").read_text())
    result = with_run(space, same_tokenizer=False, spec=str(own) if is_its_spec else "spec.yaml").pipeline("build")
    assert (result.exit_code, "not ours to replace" in result.output, own.read_text()) == (2, True, text)


def test_a_run_on_other_data_points_at_the_manifest(space):
    write_spec(space, {})
    odd = "extra: {save: no, id: 0123}\n"
    (space.root / "spec.yaml").write_text((space.root / "spec.yaml").read_text() + odd)
    assert with_run(space.configure(recipe="captions", options={"size": 4})).pipeline("build").exit_code == 0
    path = yaml.safe_load((space.root / "store/runs/my-run.yaml").read_text())["data"]["train"]
    assert odd in (space.root / "store/runs/my-run.yaml").read_text()
    assert load_bundle(path).manifest.version == space.latest


def test_a_run_follows_a_latest_that_was_set_to_a_pin(space):
    write_spec(space, {})
    version = with_run(space.configure(), same_tokenizer=False).build().version
    space.pipeline("pin", "data", "good")
    (space.store / "latest").write_text("good")
    run_step(Build(load_project(space.config), "data"), "my-run")
    assert yaml.safe_load((space.root / "store/runs/my-run.yaml").read_text())["shardwright"]["version"] == version


def test_paths_that_a_merge_key_brings_in_are_replaced_too(space):
    (space.root / "spec.yaml").write_text(
        "paths: &paths {train: source, val: source}\n"
        "base: &base {model: {path: a/b}, data: {<<: *paths, batch_size: 1}, optimizer: {name: adam, lr: 1}}\n"
        "<<: *base\noptimizer: {name: sgd, lr: 1}\n"
    )
    with_run(space.configure(split={"val": 0}), same_tokenizer=False).build()
    run_step(Build(load_project(space.config), "data"), "my-run")
    spec = yaml.safe_load((space.root / "store/runs/my-run.yaml").read_text())
    assert spec["data"] == {"batch_size": 1, "train": f"{space.store}/exports/{space.latest}/train.parquet"}
    assert spec["optimizer"]["name"] == "sgd"


def test_a_runs_damaged_export_is_written_again(space):
    write_spec(space, {})
    with_run(space, same_tokenizer=False).build()
    run_step(build := Build(load_project(space.config), "data"), "my-run")
    whole = (path := space.store / f"exports/{space.latest}/train.parquet").read_bytes()
    path.write_bytes(whole[:100])
    run_step(build, "my-run")
    assert path.read_bytes() == whole


def test_a_run_is_held_against_the_published_seq_len_and_not_the_configs(space):
    space.build()
    write_spec(space, {"data.seq_len": 128})
    with_run(space.configure(options={"tokenizer": "bytes", "seq_len": 128}), same_tokenizer=False)
    outcome = run_step(Build(load_project(space.config), "data"), "my-run")
    assert "got 128; should be 64" in outcome.verdicts["spec_valid"].message

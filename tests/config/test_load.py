import pytest

from pipeline.config.load import load_project
from pipeline.errors import ConfigError

MINIMAL = "datasets:\n  d:\n    recipe: beatmaps\n    source: songs\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "pipeline.yaml").write_bytes(text.encode(encoding))
        return load_project(tmp_path / "pipeline.yaml").config

    return load


def test_only_recipe_and_source_are_required(load, tmp_path):
    config = load(MINIMAL)
    dataset = config.datasets["d"]
    assert (config.store, dataset.options.keys, dataset.split.val) == (str(tmp_path / "store"), 7, 0.1)


def test_values_mean_what_they_say(load):
    dataset = load(
        MINIMAL + '    loader: {batch_size: "16", pin_memory: "off", persistent_workers: yes}\n'
        "    checks: {stable: off, max_failed_fraction: 1e-4}\n    split: {seed: 010}\n"
    ).datasets["d"]
    assert (dataset.loader.batch_size, dataset.loader.pin_memory, dataset.loader.persistent_workers) == (
        16,
        False,
        True,
    )
    assert (dataset.checks.stable, dataset.checks.max_failed_fraction, dataset.split.seed) == ("off", 1e-4, 10)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_reads_the_same(load, encoding):
    text = MINIMAL.replace("songs", "Músicas").replace("\n", "\r\n")
    assert load(text, encoding).datasets["d"].patterns == ["Músicas"]


def test_home_and_variables_expand(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("WHERE", "fast")
    assert load("store: ~/${WHERE}/$tore\n" + MINIMAL).store == f"{tmp_path}/me/fast/$tore"


def test_all_errors_come_at_once_with_key_value_and_what_is_allowed(load):
    with pytest.raises(ConfigError) as caught:
        load(
            "workers: many\nschedule: nightly\n" + MINIMAL + "    options: {keys: 19, n_mel: 3}\n"
            "    loader: {batch_size: 0, num_workers: -1, prefetch_factor: 0, pin_memory: maybe}\n"
            "    checks: {loads: warn}\n    splt: {}\n    filter: [[note, '>', 1]]\n  e: {recipe: beatmap}\n"
        )
    for line in (
        "has 13 errors",
        "workers: got 'many'; should be a valid integer",
        "schedule: got 'nightly'; should be a cron line",
        "datasets.d.options.keys: got '19'; should be less than or equal to 18",
        "datasets.d.options.n_mel: unknown key. Did you mean 'n_mels'?",
        "datasets.d.loader.batch_size: got '0'; should be greater than or equal to 1",
        "datasets.d.loader.pin_memory: got 'maybe'; should be true or false",
        "datasets.d.checks.loads: got 'warn'; should be 'block'",
        "datasets.d.splt: unknown key. Did you mean 'split'?",
        "there is no column 'note'. Did you mean 'notes'?",
        "Did you mean 'beatmaps'?",
        "datasets.e.source: is required",
    ):
        assert line in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "datasets: is required"),
        ("- a list", "should be a mapping"),
        (MINIMAL + "    source: other\n", "line 5: 'source' is set twice"),
        (MINIMAL + "\tsplit: {}\n", "spaces, not tabs"),
        (MINIMAL + "    split: {val: 0.6, test: 0.4}\n", "less than 1"),
        (MINIMAL + "    split: {val: .nan}\n", "split.val"),
        (MINIMAL + "    split: {method: files}\n", "needs train_path"),
        (MINIMAL + "    filter: [[notes, '>', lots]]\n", "type of the column"),
        (MINIMAL.replace("songs", "${UNSET_ON_PURPOSE}/songs"), "UNSET_ON_PURPOSE is not set"),
        (MINIMAL.replace(" d:", " ../d:"), "a name has"),
    ],
)
def test_junk_is_an_error_and_never_a_default(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("    split: {train: 0.8}", "train gets what val and test leave"),
        ("    split: {column: title, stratify: title}", "column needs method.*; stratify needs method"),
        ("    split: {group_by: [artis, titel]}", "'artist'.*'title'"),
        ("    filter: [[notes, >=, 6]]", "needs quotes"),
        ("    filter: [[notes, !=, 6]]", "needs quotes"),
        ("    schedule: */5 * * * *", "needs quotes"),
    ],
)
def test_a_usual_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(MINIMAL + text)


@pytest.mark.parametrize("source", ["data/d", "./data/d/*", "data/d/work/train.parquet"])
def test_a_dataset_is_not_stored_in_its_own_source(load, source):
    with pytest.raises(ConfigError, match="stored among its source"):
        load("store: data\n" + MINIMAL.replace("songs", source))
    assert load("store: data\n" + MINIMAL.replace("songs", "data/raw")).datasets["d"].patterns == ["data/raw"]

import shutil

import dagster as dg
import pytest

from pipeline import build_definitions, load_bundle
from tests.support.workspace import REPOSITORY

ASSETS = ["catalog", "shards", "cache_index", "splits", "samples", "fitted", "manifest"]


def test_a_dataset_is_a_chain_of_seven_assets_with_checks_at_their_levels(space):
    space.configure(checks={"no_leakage": "warn", "stable": "off"})
    space.config.write_text(space.config.read_text().replace("{", '{"schedule": "0 3 * * *", ', 1))
    definitions = build_definitions(space.config)
    dg.Definitions.validate_loadable(definitions)
    parents = {
        spec.key.path[1]: [dep.asset_key.path[1] for dep in spec.deps] for spec in definitions.resolve_all_asset_specs()
    }
    assert parents == {name: ASSETS[:at][-1:] for at, name in enumerate(ASSETS)}
    blocking = {check.name: check.blocking for asset in definitions.assets for check in asset.check_specs}
    assert (blocking["failure_count"], blocking["no_leakage"], "stable" in blocking) == (True, False, False)
    assert definitions.schedules[0].cron_schedule == "0 3 * * *"


def test_the_checked_in_project_builds_and_trains(space):
    shutil.copy(REPOSITORY / "pipeline.yaml", space.root)
    result = space.dagster()
    assert result.returncode == 0, result.stderr
    assert (space.root / "store/mania7k/latest").read_text().strip() in result.stderr
    for recipe, dataset in {
        "beatmaps": "mania7k",
        "table": "customers",
        "captions": "shapes",
        "text": "stories",
    }.items():
        first, last = space.train(recipe, 2, f"store/{dataset}")["val loss"]
        assert last < first


def test_a_blocked_run_fails_and_so_does_manifest_alone(songs):
    version = songs.build().version
    (songs.source / "set 0/audio.wav").write_bytes(b"junk")
    blocked = songs.dagster()
    assert blocked.returncode == 1
    assert "set 0/Easy.osu: audio can't be decoded" in blocked.stderr
    songs.attempt("fitted")
    alone = songs.dagster("data/manifest")
    assert (alone.returncode, "failure_count does not hold" in alone.stderr, songs.latest) == (1, True, version)


@pytest.mark.parametrize(("keys", "charts", "samples"), [(4, 10, 9622), (7, 2, 1194)])
def test_real_songs_build_and_train(corpus, space, keys, charts, samples):
    result = space.configure(source=corpus / "beatmaps/songs", options={"keys": keys}).dagster()
    assert result.returncode == 0, result.stderr
    bundle = load_bundle(space.store)
    assert bundle.train_sample_count + bundle.val_sample_count == samples
    assert bundle.manifest.records()["status"].to_pylist().count("kept") == charts
    first, last = space.train("beatmaps", 2)["train loss"]
    assert last < first

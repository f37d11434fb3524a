import json
import os
import zipfile
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline import load_bundle
from pipeline.recipes.protocol import Failed
from pipeline.recipes.script_cache.pickles import read_records
from tests.support.scripts import (
    VALUES,
    pair,
    read_plainly,
    record,
    write_cache,
    write_csv,
    write_project,
    write_shard,
)
from tests.support.workspace import Workspace, assert_same, joined


@pytest.fixture
def cache(tmp_path):
    write_cache(tmp_path / "source")
    return Workspace(
        tmp_path, recipe="script_cache", source="source/configs/train.yaml", checks={"failure_count": "warn"}
    )


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("strict", [False, True])
def test_after_init_and_one_build_the_bundle_equals_the_scripts(tmp_path, monkeypatch, strict):
    script, space = write_cache(tmp_path / "old", fail_on_unknown=strict), Workspace(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "old").rglob("*")}
    space.config.unlink()
    monkeypatch.chdir(tmp_path)
    assert space.pipeline("init", script).exit_code == space.pipeline("build").exit_code == 0
    assert "failure_count: warn" in space.config.read_text()
    bundle = load_bundle("store/train")
    (train, train_failed), (val, val_failed) = (read_plainly(tmp_path / "old", split) for split in ("train", "val"))
    assert (bundle.train_sample_count, bundle.train_failed_sample_count) == (len(train), train_failed) == (16, 5)
    assert (
        (bundle.val_sample_count, bundle.val_failed_sample_count) == (len(val), val_failed) == (12 - strict, 4 + strict)
    )
    for ours, theirs in zip(bundle.val_loader, torch.utils.data.DataLoader(val, 4), strict=True):
        assert_same(joined([ours]), joined([theirs]))
    assert (bundle.grid_stats_dim, bundle.manifest.vocab("delta_tick")[2:]) == (10, VALUES)
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "old").rglob("*")}


def test_the_ledger_says_what_the_scripts_only_counted(cache):
    cache.build()
    reasons = {row["sample_id"]: row["reason"] for row in cache.manifest.records().to_pylist()}
    for name, start in {
        "absent": "not in the source",
        "corrupt": "corrupt shard",
        "gone": "missing shard: there is no shards/d.pt",
        "invalid": "invalid in the index: bad timing",
        "lost": "missing from its shard",
        "spoilt": "invalid in its shard: no audio",
        "t1#2": "repeated id",
        "v1": "malformed pair: pair 6: it has no grid_stats; pair 7: it is not two dicts, x and y; pair 8: lane_mask",
    }.items():
        assert reasons[name].startswith(start)


def test_shards_may_lie_behind_a_link_that_the_index_has_resolved(cache):
    cache.build()
    expected, index = cache.everything(), next(cache.source.rglob("cache_index.csv"))
    edit(index, ".\\shards\\", f"{cache.root}/disk/shards/")
    cache.source.rename(cache.root / "disk")
    cache.source.symlink_to(cache.root / "disk")
    cache.build()
    assert_same(cache.everything(), expected)


def test_only_a_changed_shard_is_read_again(cache):
    cache.build()
    random = np.random.default_rng(1)
    write_shard(cache.source / "shards/d.pt", [record("gone", [pair(random), pair(random, (4, 4))])], pickle_protocol=5)
    assert cache.build().encoded == 1
    assert "audio_window has shape [4, 4], and most have [4, 3]" in cache.ledger()["gone"]["sample_reason"]


def test_without_its_vocabulary_ids_are_fitted_unless_some_come_ready(cache):
    (cache.source / "vocab.json").unlink()
    assert "vocab.path: shards/a.pt holds ready ids" in cache.refused()
    (cache.source / "shards/a.pt").unlink()
    cache.build()
    assert cache.manifest.vocab("delta_tick")[2:] == VALUES


def test_its_ids_can_be_frozen_for_a_rebuild_from_the_songs(cache):
    cache.build()
    cache.pipeline("freeze", "data", cache.root / "ids.json")
    cache.configure(recipe="beatmaps", source="builtin:demo", fitted_from="ids.json").build()
    assert cache.manifest.vocab("delta_tick")[2:] == VALUES


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("configs/train.yaml", "train_path", "trainpath", "split.train_path: is required"),
        ("configs/train.yaml", "size: 4", "size: 0", "train.batch_size: got '0'; should be greater than or equal to 1"),
        ("configs/train.yaml", "lr: 1e-4", "num_workers: -1", "train.num_workers: got '-1'"),
        (
            "configs/train.yaml",
            "lr: 1e-4",
            "dataloader: {prefetch_factor: 0}",
            "train.dataloader.prefetch_factor: got '0'",
        ),
        ("configs/train.yaml", "val.csv", "none.csv", "split.val_path: "),
        ("data/splits/train.csv", "sample_id", "name", "split.train_path: "),
        ("data/cache/train_cache/cache_index.csv", "valid,", "ok,", "cache.cache_index_path: "),
    ],
)
def test_errors_name_the_users_own_keys(cache, file, old, new, message):
    edit(cache.source / file, old, new)
    result = cache.pipeline("build")
    assert (result.exit_code, message in result.output) == (2, True)


def test_an_empty_split_comes_with_its_reasons(cache):
    (cache.source / "data/splits/val.csv").write_text("sample_id\nspoilt\n")
    assert cache.blocked("splits_not_empty").startswith("No valid validation samples.\n")
    (cache.source / "data/splits/train.csv").write_text("sample_id\ninvalid\n")
    message = cache.blocked("splits_not_empty")
    assert message.startswith("No valid training samples.")
    assert "invalid: invalid in the index: bad timing" in message


@pytest.mark.parametrize(
    ("file", "old", "new", "pairing"),
    [
        ("data/splits/val.csv", "v2", "t2", "train: t2 | val: t2"),
        ("data/cache/train_cache/cache_index.csv", "Songs\\v2", "songs/t1", "train: t1 | val: v2"),
    ],
)
def test_an_id_or_a_song_in_both_splits_blocks_until_it_is_accepted(cache, file, old, new, pairing):
    edit(cache.source / file, old, new)
    message = cache.blocked("no_leakage")
    assert (pairing in message, "`checks: {no_leakage: warn}`" in message) == (True, True)
    cache.configure(checks={"failure_count": "warn", "no_leakage": "warn"}).build()


@pytest.mark.parametrize("other", ["Cafe\u0301", "/home/a/Caf\u00e9", "D:\\osu\\Caf\u00e9", "x/../Caf\u00e9/"])
def test_a_song_is_the_same_however_its_path_is_written(cache, other):
    for old, new in (("Songs\\t1", "Caf\u00e9"), ("Songs\\v2", other)):
        edit(cache.source / "data/cache/train_cache/cache_index.csv", old, new)
    assert "train: t1 | val: v2" in cache.blocked("no_leakage")


@pytest.mark.parametrize("name", ["d.pt", "d.npz"])
def test_a_pickle_that_would_run_code_runs_none(cache, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(cache.root / "ran"),)

    write_shard(cache.source / "shards" / name, [record("gone", [MakesAFolder()])])
    edit(cache.source / "data/cache/train_cache/cache_index.csv", "d.pt", name)
    cache.build()
    assert cache.outcomes()["gone"].startswith("failed: unsafe shard: it asks for posix.mkdir")
    assert not (cache.root / "ran").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.npz"])
def test_both_kinds_of_shard_may_hold_tensors_and_what_scripts_keep_beside_them(tmp_path, name):
    values = torch.arange(24.0).reshape(2, 3, 4)[1].T
    write_shard(tmp_path / name, [{"a": [values, values.long(), values.shape, Counter("aa"), Path("a/b")]}])
    floats, whole, *rest = read_records(tmp_path / name)[0]["a"]
    assert floats.tolist() == whole.tolist() == values.tolist()
    assert (floats.dtype, whole.dtype, rest) == ("float32", "int64", [(4, 3), {"a": 2}, "a/b"])


def test_an_npz_may_have_other_keys(tmp_path):
    np.savez(tmp_path / "a.npz", num_records=1, records=np.array([[{"sample_id": "a"}]], object))
    assert read_records(tmp_path / "a.npz") == [{"sample_id": "a"}]


@pytest.mark.parametrize(("zipped", "message"), [(True, "a dict with `records`"), (False, "Save it again")])
def test_a_shard_of_another_form_is_not_called_corrupt(tmp_path, zipped, message):
    torch.save([record("a", [])], tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(Failed, match=f"unknown shard: .*{message}"):
        read_records(tmp_path / "a.pt")


def test_shards_from_numpy_1_read_the_same(tmp_path):
    write_shard(tmp_path / "new.pt", [record("a", [pair(np.random.default_rng(0))])])
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "old.pt", "w") as old:
        assert b"numpy._core" in new.read("new/data.pkl")
        old.writestr("old/data.pkl", new.read("new/data.pkl").replace(b"numpy._core", b"numpy.core"))
    first, second = (
        json.dumps(read_records(tmp_path / name), default=lambda each: each.tolist()) for name in ("new.pt", "old.pt")
    )
    assert first == second


@pytest.mark.parametrize(("file", "old", "new"), [("vocab.json", "{", "{ "), ("data/splits/val.csv", "v2", "t2")])
def test_status_sees_the_vocabulary_and_the_split_files_change(cache, file, old, new):
    cache.build()
    assert cache.report("status")[0]["source_changed"] is False
    edit(cache.source / file, old, new)
    assert cache.report("status")[0]["source_changed"] is True


def many(cache, count, shards=1, invalid=0):
    names, random = [f"r{n}" for n in range(count)], np.random.default_rng(0)
    for at in range(shards):
        write_shard(cache.source / f"{at}.pt", [record(name, [pair(random)]) for name in names[at::shards]])
    index = [[name, f"{at % shards}.pt", at >= invalid, "", name] for at, name in enumerate(names)]
    write_project(cache.source, index, names[::2], names[1::2])
    return names


def test_source_present_blocks_where_most_shards_have_gone(cache):
    many(cache, 8, shards=4)
    cache.build()
    for at in range(1, 4):
        (cache.source / f"{at}.pt").unlink()
    assert "holds 1 unit, and held 4" in cache.blocked("source_present")


def test_rows_that_the_index_calls_invalid_count_towards_the_whole_alone(cache):
    many(cache, 100, invalid=4)
    assert cache.configure(checks={"min_unit_records": 4}).build().checks["failure_count"].passed


@pytest.mark.parametrize(
    "path", ["Songs\\{song}\\{chart}.osu", "raw/A - {song} (me) [{chart} [7K]].osu", "A - {song} [{chart}].osu"]
)
def test_without_an_audio_path_a_sets_charts_share_a_group(cache, path):
    rows = [[name, "0.pt", True, path.format(song=at // 3, chart=at)] for at, name in enumerate(many(cache, 9))]
    write_csv(
        cache.source / "data/cache/train_cache/cache_index.csv", ["sample_id", "shard_path", "valid", "osu_path"], rows
    )
    assert "in 3 groups" in cache.blocked("no_leakage")


@pytest.mark.parametrize("name", ["a.pt", "a.npz"])
def test_narrow_tensors_and_usual_containers_are_read(tmp_path, name):
    values = [torch.tensor([-2, 3], dtype=kind) for kind in (torch.int8, torch.bfloat16)]
    beside = [datetime.now(UTC), range(3)]
    write_shard(tmp_path / name, [{"values": deque(values, 5), "counts": defaultdict(list, a=[1]), "beside": beside}])
    (found,) = read_records(str(tmp_path / name))
    assert ([each.tolist() for each in found["values"]], found["counts"]) == ([[-2, 3]] * 2, {"a": [1]})


def test_another_programs_tag_matters_only_on_a_key_that_is_read(cache):
    edit(script := cache.source / "configs/train.yaml", "lr: 1e-4", "kind: !!python/name:torch.optim.Adam ''")
    cache.build()
    edit(script, "./vocab.json", "!ENV VOCAB")
    assert "vocab.path: got {'!ENV'}" in cache.refused()


def test_init_knows_a_scripts_project_by_its_folder(cache, monkeypatch):
    cache.config.unlink()
    monkeypatch.chdir(cache.root)
    assert "source: source/configs/train.yaml" in cache.pipeline("init", "source").output

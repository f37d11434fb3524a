import json
import os
import time
from unittest import mock

import pandas as pd
import pytest
import yaml

from pipeline import load_bundle, prepare
from pipeline.build import collecting, manifest, runs
from pipeline.build.context import Build
from pipeline.config.load import load_project
from pipeline.errors import BuildError
from pipeline.recipes.source import Source
from pipeline.store import bucket, cache, claims
from pipeline.store.dataset import DatasetFolder
from pipeline.store.exports import is_export
from pipeline.store.folders import open_folder
from tests.support.kinds import Project
from tests.support.recipes import write_scripts
from tests.support.services import KEY, SECRET
from tests.support.workspace import Workspace, assert_same, wait_until


@pytest.fixture
def rows(s3, prefix, tmp_path):
    """Tables in a bucket, whose store lies within their source."""
    space = Project(tmp_path / "project", "table").stored_at(f"s3://bucket/{prefix}/store")
    for seed in range(8):
        space.write(f"unit{seed}", seed)
    return space.configure(source=s3.upload(space.source, prefix))


def change(s3, prefix, space, seed):
    s3.put(f"{prefix}/unit0/rows.csv", space.write("unit0", seed).read_bytes())
    return space.build().version


@pytest.fixture
def aged(monkeypatch):
    """`gc` finds everything old."""
    monkeypatch.setattr(collecting, "GRACE", -60)
    monkeypatch.setattr(collecting, "FRESH", -60)


def test_globs_match_as_on_a_disk_over_several_pages(s3, prefix, tmp_path):
    odd = ["a/x.txt", "a/[7K] é.txt", "a/.hidden.txt", "a b/deep/y.csv", "a b/._y.csv", "a.csv", ".h/z.csv"]
    for name in [*odd, *(f"many/{n}.txt" for n in range(1100))]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    url = s3.upload(tmp_path, prefix)
    s3.put(f"{prefix}/a/empty/", b"")
    globs = ["", "a", "a/[7K] é.txt", "*/*.txt", "**/*.csv", "a*", "b*", "**", "*/**"]
    for patterns in (["a/x*", "a b/deep"], *([each] for each in globs)):
        ours, theirs = (Source([f"{top}/{each}" for each in patterns], tmp_path) for top in (url, tmp_path))
        assert [file.name for file in ours.files] == [file.name for file in theirs.files], patterns
        assert (len(ours.named), len(ours.missing)) == (len(theirs.named), len(theirs.missing)), patterns


def test_another_host_downloads_only_the_objects_that_changed(s3, prefix, rows, new_host, downloads):
    version = rows.build().version
    new_host()
    downloads.clear()
    assert (rows.build().version, [url for url, _ in downloads if url.endswith(".csv")]) == (version, [])
    assert change(s3, prefix, rows, 50) != version
    assert [url for url, _ in downloads if url.endswith(".csv")] == [f"s3://bucket/{prefix}/unit0/rows.csv"]


def test_an_object_that_changes_after_it_was_listed_fails_alone(s3, prefix, rows):
    rows.configure(checks={"failure_count": "off"}).attempt("catalog")
    for path in (cache.home() / "files").iterdir():
        path.unlink()
    s3.put(f"{prefix}/unit0/rows.csv", rows.write("unit0", 50).read_bytes())
    rows.attempt("shards", "cache_index", "splits", "samples")
    assert [name for name, each in rows.outcomes().items() if "changed during" in each] == ["unit0/rows.csv"]
    assert rows.build().encoded == 1


def test_every_command_works_and_none_shows_a_key(s3, prefix, rows, new_host, aged, monkeypatch, tmp_path):
    spec = {"model": {"path": "org/name"}, "data": {"batch_size": 1}, "optimizer": {"name": "sgd", "lr": 0.1}}
    (rows.root / "spec.yaml").write_text(yaml.safe_dump(spec))
    first, second = rows.build().version, change(s3, prefix, rows, 50)
    s3.put(f"{prefix}/unit0/rows.csv", rows.write("unit0", 51).read_bytes())
    rows.configure({"runs": {"tune": {"dataset": "data", "spec": "spec.yaml"}}})
    monkeypatch.setattr(claims, "_CLAIM_SECONDS", 0)
    home = new_host()
    for words, expected in {
        "validate": "is valid",
        "status": "source CHANGED",
        "failures data": "Nothing failed",
        "build": f"published at s3://bucket/{prefix}/store/data",
        f"pin data@{first} old": first,
        f"show data@old --html {tmp_path}/page.html": "labels",
        "diff data": "2 records added",
        "verify data": "all match",
        f"freeze data {tmp_path}/ids.json": "Wrote",
        f"export data --to {tmp_path}/flat": "train.parquet",
        "gc --keep 0": f"removed {second}",
        "verify data@old": "all match",
        "unpin data old": first,
    }.items():
        result = rows.pipeline(*words.split())
        assert (result.exit_code, expected in result.output) == (0, True), result.output
        assert KEY not in result.output and SECRET not in result.output
    pointed = yaml.safe_load(s3.get(f"{prefix}/store/runs/tune.yaml"))["data"]["train"]
    assert s3.get(pointed.removeprefix("s3://bucket/")) == (tmp_path / "flat/train.parquet").read_bytes()
    assert len(pd.read_parquet(tmp_path / "flat/train.parquet")) == load_bundle(rows.store).train_sample_count
    assert len(prepare(rows.store, f"s3://bucket/{prefix}/unit1/rows.csv").sample_ids) == 2
    written = [*map(s3.get, s3.keys(prefix)), *(path.read_bytes() for path in home.rglob("*") if path.is_file())]
    assert not any(key.encode() in content for content in written for key in (KEY, SECRET))
    monkeypatch.chdir(tmp_path)
    assert "recipe: table" in rows.pipeline("init", f"s3://bucket/{prefix}/unit1").output


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("store", "s3://nowhere/store", "there is no such bucket"),
        ("store", f"s3://{KEY}:{SECRET}@bucket/store", "Keys belong in the usual AWS settings"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "the secret key is wrong"),
        ("AWS_ACCESS_KEY_ID", "wrong", "doesn't know the access key"),
        ("AWS_ENDPOINT_URL", f"http://{KEY}:{SECRET}@bad_host_:x", "can't be used"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9", "can't be reached"),
    ],
)
def test_a_wrong_bucket_or_key_is_one_line(rows, monkeypatch, setting, value, cause):
    if setting.isupper():
        monkeypatch.setenv(setting, value)
    else:
        rows.stored_at(value)
    result = rows.pipeline("build")
    lines = [line for line in result.output.splitlines() if not line.endswith("1 error:")]
    assert (result.exit_code > 0, len(lines), cause in lines[0], SECRET in lines[0]) == (True, 1, True, False), lines


def test_a_profile_gives_the_keys_and_the_endpoint(s3, rows, monkeypatch, tmp_path):
    version = rows.build().version
    settings = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "endpoint_url": s3.client.meta.endpoint_url}
    (tmp_path / "config").write_text("\n".join(["[profile ours]", *map("=".join, settings.items())]))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "ours")
    assert rows.manifest.version == version


def test_a_source_larger_than_the_cache_builds(s3, prefix, tmp_path, new_host, monkeypatch):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    write_scripts(space, **{f"unit{n}": {"records": n + 1, "padding": "x" * 100_000} for n in range(30)})
    version = space.build().version
    new_host()
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", "500kB")
    assert (
        space.stored_at(f"{tmp_path}/other").configure(source=s3.upload(space.source, prefix)).build().version
        == version
    )


def test_a_damaged_shard_is_named_and_mended(s3, prefix, rows, new_host):
    version, expected = rows.build().version, rows.everything()
    key = next(key for key in s3.keys(f"{prefix}/store/data/shards") if "rec" not in key)
    s3.put(key, bytes(byte ^ 1 for byte in s3.get(key)))
    new_host()
    with pytest.raises(Exception, match=f"{key} does not match its checksum"):
        rows.everything()
    assert key in rows.pipeline("verify", "data").output
    assert rows.build().version == version
    assert_same(rows.everything(), expected)


def test_builders_on_several_hosts_each_leave_a_whole_version(s3, prefix, rows, tmp_path):
    builds = []
    for number, seed in enumerate((1, 1, 2, 3)):
        (config := tmp_path / f"{number}.yaml").write_text(
            rows.configure(split={"val": 0.4, "seed": seed}).config.read_text()
        )
        settings = {"PIPELINE_CONFIG": str(config), "PIPELINE_CACHE": f"{tmp_path}/cache{number}"}
        builds.append(rows.start("-c", "from pipeline.cli.main import main; main(['build'])", **settings))
    outputs = [build.communicate(timeout=200)[0] for build in builds]
    assert [build.returncode for build in builds] == [0] * 4, outputs
    versions = [output.split("data: version ")[1][:16] for output in outputs]
    assert (versions[0] == versions[1], len(set(versions))) == (True, 3)
    assert all(rows.pipeline("verify", f"data@{version}").exit_code == 0 for version in versions)
    assert rows.latest == json.loads(s3.get(f"{prefix}/store/data/history.json"))[-1]["version"]


def meanwhile(monkeypatch, module, name, action):
    """Runs `action` once, when that function is next called."""
    original = getattr(module, name)

    def first(*arguments):
        monkeypatch.setattr(module, name, original)
        with monkeypatch.context() as elsewhere:
            action(elsewhere)
        return original(*arguments)

    monkeypatch.setattr(module, name, first)


def test_of_two_that_write_one_version_the_first_has_made_it(s3, prefix, rows, monkeypatch, tmp_path):
    seen = []

    def rival(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        seen.append(s3.get(f"{prefix}/store/data/versions/{rows.build().version}/manifest.json"))

    meanwhile(monkeypatch, manifest, "_write_tables", rival)
    assert [s3.get(f"{prefix}/store/data/versions/{rows.build().version}/manifest.json")] == seen
    assert rows.pipeline("verify", "data").exit_code == 0


@pytest.mark.parametrize("reverts", [False, True])
def test_a_slow_builder_does_not_replace_a_later_sources_version(s3, prefix, rows, monkeypatch, tmp_path, reverts):
    later = []
    if reverts:
        change(s3, prefix, rows, 50)
        s3.put(f"{prefix}/unit0/rows.csv", rows.write("unit0", 0).read_bytes())

    def rival(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        later.append(change(s3, prefix, rows, 50))

    meanwhile(monkeypatch, manifest, "_write_tables", rival)
    result = rows.build()
    assert [rows.latest] == [result.facts["manifest"]["overtaken by"]] == later != [result.version]
    assert rows.pipeline("verify", f"data@{result.version}").exit_code == 0


def test_a_slow_builder_of_the_same_version_leaves_the_later_loader_settings(rows, monkeypatch, tmp_path):
    def rival(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        rows.configure(loader={"batch_size": 7}).build()

    meanwhile(monkeypatch, manifest, "_write_tables", rival)
    assert rows.build().facts["manifest"]["published"]
    assert load_bundle(rows.store).train_loader.batch_size == 7


@pytest.mark.parametrize(("moment", "survives"), [("claim", False), ("last_verdicts", True)])
def test_gc_elsewhere_never_leaves_latest_broken(s3, prefix, rows, aged, monkeypatch, tmp_path, moment, survives):
    old, new = rows.build().version, change(s3, prefix, rows, 50)
    s3.put(f"{prefix}/store/data/claims.json", b"{}")

    def collect(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        assert rows.report("gc", "--keep", "0")[0]["removed"] == [old] * (not survives)

    meanwhile(monkeypatch, manifest, moment, collect)
    if not survives:
        with pytest.raises(BuildError, match="removed meanwhile"):
            change(s3, prefix, rows, 0)
        assert (rows.latest, rows.pipeline("pin", f"data@{old}", "saved").exit_code > 0) == (new, True)
    assert change(s3, prefix, rows, 0) == old
    assert rows.pipeline("verify", "data").exit_code == 0


@pytest.mark.parametrize("is_old", [False, True])
def test_gc_spares_what_a_build_elsewhere_has_written(s3, prefix, rows, new_host, request, is_old):
    rows.attempt("catalog", "shards")
    request.getfixturevalue("aged") if is_old else s3.put(f"{prefix}/store/data/work/keys.parquet", b"")
    new_host()
    assert (rows.report("gc", "--keep", "0")[0]["bytes"], rows.build().encoded) == (0, 0)


def test_a_build_outlasts_a_restart_of_the_server(s3, prefix, tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    gated = {"waits_for": str(tmp_path / "go"), "padding": "x" * (3 << 20)}
    write_scripts(space, **{f"unit{n}": {"records": n + 1, **gated} for n in range(6)})
    space.stored_at(f"s3://bucket/{prefix}/store").configure(source=s3.upload(space.source, f"{prefix}/source"))
    with space.start("-m", "pipeline", "build") as build:
        try:
            wait_until((tmp_path / "go.waiting").exists)
            s3.kill()
        finally:
            (tmp_path / "go").touch()
        time.sleep(2)
        s3.start()
        output = build.communicate(timeout=200)[0]
    assert build.returncode == 0, output
    assert len((tmp_path / "go.waiting").read_text().splitlines()) == 6
    assert space.read()["b"].tolist() == [at for n in range(6) for at in range(n + 1)]
    assert space.latest == space.stored_at(f"{tmp_path}/clean").configure(source="source").build().version


def test_gc_lists_as_kept_what_is_too_fresh_to_remove(s3, prefix, rows, monkeypatch):
    old, _ = rows.build().version, change(s3, prefix, rows, 50)
    s3.put(f"{prefix}/store/data/claims.json", b"{}")
    monkeypatch.setattr(collecting, "GRACE", -60)
    (report,) = rows.report("gc", "--keep", "0")
    assert (report["removed"], report["kept"][old]) == ([], "written in the last day")


def test_a_build_that_published_elsewhere_outdates_this_hosts_blocked_one(s3, prefix, rows, monkeypatch, tmp_path):
    rows.configure(filter=[["kind", "==", "none"]]).blocked("splits_not_empty")
    assert rows.report("status")[0]["blocked_by"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        rows.configure(filter=[]).build()
    assert rows.report("status")[0]["blocked_by"] == rows.report("failures", "data")["excluded"] == []


def test_a_source_in_no_bucket_stops_no_other_dataset(rows):
    rows.configure({"datasets": {"lost": {**rows.dataset, "source": "s3://nobucket/a"}, "data": rows.dataset}})
    lost, built = rows.report("build")
    assert (lost["error"], built["succeeded"]) == ("s3://nobucket/a: there is no such bucket.", True)
    assert "datasets.lost: s3://nobucket/a: there is no such bucket" in rows.pipeline("validate").stderr


@pytest.mark.parametrize("seconds", [0, 300])
def test_a_version_that_an_interrupted_gc_doomed_stays_whole_where_the_next_keeps_it(
    s3, prefix, rows, aged, monkeypatch, seconds
):
    old, _ = rows.build().version, change(s3, prefix, rows, 50)
    s3.put(f"{prefix}/store/data/claims.json", b"{}")
    with monkeypatch.context() as patch:
        patch.setattr(bucket, "delete", mock.Mock(side_effect=KeyboardInterrupt))
        assert rows.pipeline("gc", "--keep", "0").exit_code
    monkeypatch.setattr(claims, "DOOM_SECONDS", seconds)
    assert old in rows.report("gc")[0]["kept"]
    assert rows.pipeline("verify", f"data@{old}").exit_code == 0
    if not seconds:
        assert rows.pipeline("pin", f"data@{old}", "saved").exit_code == 0


def test_a_builder_waits_for_a_slow_gc_though_another_has_finished(s3, prefix, rows, aged, monkeypatch, tmp_path):
    old, _ = rows.build().version, change(s3, prefix, rows, 50)
    s3.put(f"{prefix}/store/data/claims.json", b"{}")
    waited = []

    def rival(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        assert rows.report("gc", "--keep", "0")[0]["removed"] == [old]
        folder = DatasetFolder(open_folder(rows.store))
        claims.claim(folder, old, lambda line: waited.append(elsewhere.setattr(claims, "DOOM_SECONDS", 0)))

    meanwhile(monkeypatch, bucket, "delete", rival)
    assert (rows.pipeline("gc", "--keep", "0").exit_code, len(waited)) == (0, 1)


@pytest.fixture
def point(rows):
    """Materializes a run."""
    spec = {"model": {"path": "org/name"}, "data": {"batch_size": 1}, "optimizer": {"name": "sgd", "lr": 0.1}}
    (rows.root / "spec.yaml").write_text(yaml.safe_dump(spec))
    rows.top["runs"] = {"tune": {"dataset": "data", "spec": "spec.yaml"}}
    rows.configure()
    return lambda: runs.run_step(Build(load_project(rows.config), "data"), "tune")


@pytest.mark.parametrize("seed", [0, 51])
def test_builds_between_an_interrupted_gc_and_the_next_lose_nothing(s3, prefix, rows, point, monkeypatch, seed):
    old, _, _ = rows.build().version, point(), change(s3, prefix, rows, 50)
    point()
    s3.put(f"{prefix}/store/data/claims.json", b"{}")
    with monkeypatch.context() as patch:
        patch.setattr(collecting, "GRACE", -60)
        patch.setattr(collecting, "FRESH", -60)
        patch.setattr(bucket, "delete", mock.Mock(side_effect=KeyboardInterrupt))
        assert rows.pipeline("gc", "--keep", "0").exit_code
    monkeypatch.setattr(claims, "DOOM_SECONDS", 0)
    change(s3, prefix, rows, seed)
    point()
    assert old in rows.report("gc")[0]["kept"]
    assert rows.pipeline("verify", f"data@{old}").exit_code == 0
    assert s3.get(f"{prefix}/store/data/exports/{old}/train.parquet")
    assert json.loads(s3.get(f"{prefix}/store/data/claims.json"))["doomed"] == {}


@pytest.mark.parametrize("rival_points", [False, True])
def test_a_slow_export_points_its_run_at_the_newer_version(
    s3, prefix, rows, point, monkeypatch, tmp_path, rival_points
):
    old = rows.build().version

    def rival(elsewhere):
        elsewhere.setenv("PIPELINE_CACHE", f"{tmp_path}/rival")
        change(s3, prefix, rows, 50)
        if rival_points:
            point()

    meanwhile(monkeypatch, runs, "_data_paths", rival)
    point()
    assert yaml.safe_load(s3.get(f"{prefix}/store/runs/tune.yaml"))["shardwright"]["version"] == rows.latest != old


def test_exports_and_stores_within_a_source_are_no_data(rows, s3, prefix):
    version = rows.build().version
    rows.pipeline("export", "data", "--to", rows.root / "flat")
    s3.upload(rows.root / "flat", f"{prefix}/flat")
    for _ in range(2):  # The first store is now another project's.
        assert rows.stored_at(f"s3://bucket/{prefix}").build().version == version


@pytest.mark.parametrize("data", [b"", b"PAR1", b"\xff" * 4 + b"PAR1", b"x" * 100])
def test_a_damaged_object_is_no_export(s3, prefix, data):
    s3.put(f"{prefix}/train.parquet", data)
    assert not is_export(f"s3://bucket/{prefix}/train.parquet")
    assert not is_export(f"s3://bucket/{prefix}/val.parquet")


def test_a_shard_whose_upload_was_killed_leaves_the_host(rows):
    staged = open_folder(rows.store).local / "shards"
    staged.mkdir(parents=True)
    for name, age in (("old", 86_400), ("new", 60)):
        (staged / name).touch()
        os.utime(staged / name, (time.time() - age,) * 2)
    rows.build()
    assert [path.name for path in staged.iterdir() if path.is_file()] == ["new"]


def test_an_object_that_was_damaged_in_the_cache_is_downloaded_again(rows):
    rows.build()
    expected = rows.everything()
    for path in (cache.home() / "files").glob("*.csv"):
        path.write_bytes(path.read_bytes().replace(b"1", b"9"))
    assert rows.configure(options=rows.dataset["options"] | {"missing_values": "none at all"}).build().encoded
    assert_same(rows.everything(), expected)

import json
import os
import signal
from unittest import mock

import psutil
import pytest

from tests.support.kinds import KINDS, UNITS, Project
from tests.support.recipes import write_scripts
from tests.support.scripts import write_cache
from tests.support.services import KEY, add_node, ray_cluster
from tests.support.workspace import Workspace, assert_same, wait_until

RAY = {"engine": "ray"}
OWN_RECIPE = """
import numpy as np
from pipeline import Chunk, Field, Recipe, Record, Unit

class Own(Recipe):
    metadata = {"module": str}

    def units(self, source):
        return [Unit(file.name, {"file": file}) for file in source.files]

    def fields(self):
        return {"a": Field("a", "int64")}

    def encode(self, unit):
        from helpers import values
        yield Chunk([Record(metadata={"module": values.__loader__.__module__})], {"a": np.array([values.VALUE])})
"""


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    home = tmp_path_factory.mktemp("ray")
    with mock.patch.dict(os.environ), ray_cluster(home, {"PIPELINE_CACHE": str(home / "cache")}) as started:
        os.environ["RAY_ADDRESS"] = started.address
        yield started


@pytest.fixture
def scripted(cluster, tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    space.top |= RAY
    return space.configure()


def waiting(tmp_path):
    """The process and the node of each worker that came to the gate."""
    path = tmp_path / "go.waiting"
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.parametrize("recipe", [*KINDS, "script_cache"])
def test_every_engine_and_store_gives_the_same_version(cluster, s3, prefix, tmp_path, recipe):
    if recipe in KINDS:
        space, within = Project(tmp_path, recipe), ""
        for seed in range(UNITS):
            space.write(f"unit{seed} [é]#", seed)
    else:
        space = Workspace(tmp_path, recipe=recipe, checks={"failure_count": "off"})
        within = f"/{write_cache(space.source).relative_to(space.source)}"
    source = s3.upload(space.source, f"{prefix}/source") + within
    version, expected = space.configure(source="source" + within).build().version, space.everything()
    places = [(RAY, f"{tmp_path}/other", "source" + within), ({}, f"s3://bucket/{prefix}/a", source)]
    for engine, store, place in [*places, (RAY, f"s3://bucket/{prefix}/b", source)]:
        result = space.stored_at(store).configure(engine, source=place).build()
        assert (result.version, result.facts["shards"]["reused"]) == (version, 0)
        assert_same(space.everything(), expected)


def test_real_songs_give_the_same_version_on_ray_and_s3(cluster, corpus, s3, prefix, tmp_path):
    space = Workspace(tmp_path, recipe="beatmaps", options={"keys": 4}, source=corpus / "beatmaps/songs")
    version, expected = space.build().version, space.everything()
    source = s3.upload(corpus / "beatmaps/songs", f"{prefix}/source")
    assert space.stored_at(f"s3://bucket/{prefix}/store").configure(RAY, source=source).build().version == version
    assert_same(space.everything(), expected)


def test_a_users_recipe_travels_to_the_workers_and_so_does_an_edit(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS")
    space = Workspace(tmp_path, recipe="travelling:Own", split={"val": 0})
    space.configure({"engine": {"ray": {"address": cluster.address}}})
    (tmp_path / "travelling.py").write_text(OWN_RECIPE)
    (tmp_path / "helpers").mkdir()
    (space.source / "one").write_text("1")
    for value in (3, 4):
        (tmp_path / "helpers/values.py").write_text(f"VALUE = {value}")
        space.build()
        assert space.read()["a"].tolist() == [value]
        assert space.manifest.records("module")["module"][0].as_py() == "pipeline.build.engines.modules"


def test_a_unit_that_kills_its_worker_costs_no_other(scripted):
    write_scripts(scripted, a={"records": 2}, b={"crashes": True}, c={"records": 3})
    scripted.configure(checks={"failure_count": "off"}).build()
    assert [name for name, outcome in scripted.outcomes().items() if outcome.startswith("failed: crashed")] == ["b"]
    assert len(scripted.read()["b"]) == 5


def test_a_killed_node_loses_nothing_and_repeats_nothing(cluster, scripted, s3, prefix, tmp_path):
    gated = {"waits_for": str(tmp_path / "go"), "padding": "x" * (3 << 20)}
    write_scripts(scripted, **{f"unit{n}": {"records": n + 1, **gated} for n in range(6)})
    with scripted.stored_at(f"s3://bucket/{prefix}").start("-m", "pipeline", "build") as build:
        try:
            wait_until(lambda: len({node for _, node in waiting(tmp_path)}) == 2 or build.poll() is not None)
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        finally:
            (tmp_path / "go").touch()
        output = build.communicate(timeout=200)[0]
    add_node(cluster)
    assert build.returncode == 0, output
    assert len(waiting(tmp_path)) == 7  # Only the unit that the node held is begun again.
    assert scripted.read()["b"].tolist() == [at for n in range(6) for at in range(n + 1)]
    version, scripted.top = scripted.latest, {}
    assert scripted.stored_at(f"{tmp_path}/clean").build().version == version


def test_dagster_shows_progress_and_cancels_the_tasks(scripted, tmp_path):
    padding = {"padding": "x" * (3 << 20)}
    write_scripts(scripted, a={"waits_for": str(tmp_path / "first"), **padding}, b={"waits_for": str(tmp_path / "go")})
    with scripted.start("-m", "dagster", "asset", "materialize", "-m", "pipeline.definitions", "--select", "*") as run:
        try:
            ((worker, _),) = wait_until(lambda: waiting(tmp_path))
            with pytest.raises(psutil.TimeoutExpired):  # Progress speaks every two seconds.
                psutil.Process(worker).wait(2.5)
            (tmp_path / "first").touch()
            assert any("encoded 1 of 2 units" in line for line in run.stdout)
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=60)
            wait_until(lambda: not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie", 30)
        finally:
            (tmp_path / "go").touch()
    assert (run.returncode != 0, scripted.latest, scripted.build().encoded) == (True, None, 1)


def test_without_an_address_ray_starts_here_and_a_node_without_keys_is_named(scripted, s3, prefix, monkeypatch):
    write_scripts(scripted, a={})
    monkeypatch.delenv("RAY_ADDRESS")
    scripted.configure(source=s3.upload(scripted.source, prefix))
    started = (
        "import ray; ray.init('local', include_dashboard=False); import os, sys; os.environ.update([sys.argv[1:]])"
    )
    command = [f"{started}; from pipeline.cli.main import main; main(['build'])", "AWS_ACCESS_KEY_ID", KEY]
    refused = scripted.python("-c", *command, AWS_ACCESS_KEY_ID="wrong")
    assert (refused.returncode, "On the Ray node" in refused.stdout, "Traceback" in refused.stdout) == (1, True, False)
    assert scripted.python("-m", "pipeline", "build").returncode == 0


def test_a_cluster_that_is_not_there_is_named_in_one_line(scripted):
    write_scripts(scripted, a={})
    result = scripted.python("-m", "pipeline", "build", "--json", RAY_ADDRESS="127.0.0.1:9")
    error = json.loads(result.stdout)[0]["error"]
    assert (result.returncode, error) == (1, "Ray at 127.0.0.1:9 can't be reached: [Errno 111] Connection refused")


def test_a_task_goes_on_where_only_a_smaller_node_is_left(tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0}).configure(RAY)
    write_scripts(space, a={"records": 3, "waits_for": str(tmp_path / "go")})
    with (
        mock.patch.dict(os.environ),
        ray_cluster(tmp_path, {}, cores=(0, 2)) as small,
        space.start("-m", "pipeline", "build", RAY_ADDRESS=small.address) as build,
    ):
        try:
            wait_until(lambda: waiting(tmp_path) or build.poll() is not None)
            small.remove_node(next(iter(small.worker_nodes)), allow_graceful=False)
            add_node(small, 1)
            (tmp_path / "go").touch()
            output = build.communicate(timeout=100)[0]
        finally:
            build.kill()
    assert build.returncode == 0, output

"""SIGKILL at seeded points of a build, its publishing, and the `gc` after it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from random import Random

import pytest

from pipeline import open_manifest
from pipeline.build.receipts import read_receipts
from pipeline.store.dataset import DatasetFolder
from pipeline.store.folders import Folder
from tests.support.damage import EFFORT
from tests.support.recipes import write_scripts
from tests.support.workspace import Workspace, assert_same, joined

POINTS = 10 * EFFORT
PROGRAM = """
import tests.support.killing
from pipeline.build import collecting
from pipeline.cli.main import main
collecting.GRACE = -60
for words in (["build"], ["gc", "--keep", "2"]):
    main(words, standalone_mode=False)
"""


def write(space, edition):
    write_scripts(
        space, **{f"unit{n}": {"records": n + 1 + edition * (n > 0), "padding": "x" * (1 << 20)} for n in range(6)}
    )


def batches(ref):
    return joined(open_manifest(ref).split("train").batch(7).loader())


def run(space, point, delay=0):
    """Returns the operations that it got through."""
    tally = space.root / "tally"
    tally.unlink(missing_ok=True)
    plan = {"KILL_PLAN": "\n".join(map(str, (space.store.parent, tally, point, delay)))}
    command, environment = [sys.executable, "-c", PROGRAM], space.environment() | plan
    result = subprocess.run(command, env=environment, start_new_session=True, capture_output=True, timeout=200)
    assert result.returncode in (0, -signal.SIGKILL), result.stderr
    return tally.stat().st_size


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A store of three versions, whose source has changed again; and what a clean run makes of it."""
    space, expected = (
        Workspace(tmp_path_factory.mktemp("kills"), recipe="tests.support.killing:Killed", split={"val": 0}),
        {},
    )
    for edition in range(3):
        write(space, edition)
        version = space.build().version
        expected[version] = batches(space.store)
    write(space, 3)
    clean = Workspace(shutil.copytree(space.root, space.root.with_name("clean")), **space.dataset)
    operations = run(clean, 10**9)
    assert len(list(clean.store.glob("versions/*"))) == 2
    return space, expected | {clean.latest: batches(clean.store)}, clean.latest, operations


@pytest.mark.parametrize("seed", range(POINTS))
def test_a_kill_loses_nothing(history, tmp_path, seed):
    (original, expected, clean, operations), random = history, Random(seed)
    space = Workspace(shutil.copytree(original.root, tmp_path / "project"), **original.dataset)
    point = 1 + int((seed + random.random()) / POINTS * operations)
    run(space, point, random.choice([0, 0, random.uniform(0, 0.003), random.uniform(0, 0.3)]))
    folder = DatasetFolder(Folder(str(space.store)))
    assert {original.latest, space.latest} <= set(folder.versions())
    for version in folder.versions():
        assert_same(batches(f"{space.store}@{version}"), expected[version])
    finished = {key for _, receipt in read_receipts(folder) for key in receipt["key"].to_pylist()}
    result = space.pipeline("build", "--json")
    assert result.exit_code == 0, result.output
    report, keys = json.loads(result.stdout)[0], {row["key"] for row in folder.table(folder.open().chunks).to_pylist()}
    assert (report["version"], report["encoded"]) == (clean, len(keys - finished))
    assert_same(batches(space.store), expected[clean])
    assert (space.pipeline("gc").exit_code, space.pipeline("verify", "data").exit_code) == (0, 0)
    assert not list(space.store.rglob("*.tmp"))


def test_files_are_flushed_before_anything_points_to_them(tmp_path, monkeypatch):
    """Workers write through the same function as this process does."""
    space, events = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0}), []
    write(space, 0)
    fsync, rename = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.readlink(f"/proc/self/fd/{fd}")) or fsync(fd))
    monkeypatch.setattr(os, "replace", lambda old, new: events.append((str(old), str(new))) or rename(old, new))
    version = space.build().version
    renames = {event[1]: at for at, event in enumerate(events) if isinstance(event, tuple)}
    for new, at in renames.items():
        assert (events[at - 1], events[at + 1]) == (events[at][0], os.path.dirname(new))
    *tables, manifest = sorted(space.store.glob("versions/*/*"), key=lambda path: renames[str(path)])
    assert (len(tables), manifest) == (3, space.store / f"versions/{version}/manifest.json")
    assert events.index(str(space.store / "versions")) < renames[str(manifest)] < renames[str(space.store / "latest")]

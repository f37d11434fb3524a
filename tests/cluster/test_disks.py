"""These mount file systems, which only the namespace of `make test-cluster` allows."""

import os
import subprocess

import pytest

from pipeline import PipelineError, load_bundle
from tests.support.services import is_isolated
from tests.support.workspace import Workspace, assert_same


@pytest.fixture
def disk(tmp_path):
    """Calling it changes the mount's options."""
    assert is_isolated()
    (tmp_path / "store").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", tmp_path / "store"], check=True)
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", tmp_path / "store"], check=True)
    subprocess.run(["umount", "--lazy", tmp_path / "store"], check=True)


def grown(tmp_path):
    """A project with a version, whose source has grown since."""
    space = Workspace(tmp_path, recipe="tests.support.recipes:Wide", split={"val": 0})
    for unit in range(4):
        if unit == 1:
            assert space.pipeline("build").exit_code == 0
        (space.source / str(unit)).write_text(f"{unit * 10} 10" + " " * (3 << 20))
    return space


def test_a_disk_that_fills_at_any_point_of_a_build(tmp_path, disk):
    space = grown(tmp_path)
    old, expected, refusals = space.latest, space.everything(), 0
    for free in range(0, 4 << 20, 12 << 12):
        status = os.statvfs(space.store)
        disk(f"size={(status.f_blocks - status.f_bfree) * status.f_frsize + free}")
        result = space.python("-m", "pipeline", "build")
        output = result.stdout + result.stderr
        if not result.returncode:
            break
        refusals += 1
        assert ("Traceback" in output, "No space left" in output or "is full" in output) == (False, True), output
        if space.latest == old:
            assert_same(space.everything(), expected)
    assert (refusals > 2, result.returncode) == (True, 0)
    actual, version = space.everything(), space.latest
    assert space.stored_at(f"{tmp_path}/clean").build().version == version
    assert_same(actual, space.everything())


def test_a_read_only_store_can_be_read_and_refuses_changes_in_one_line(tmp_path, disk):
    space = grown(tmp_path)
    expected = space.everything()
    disk("ro")
    assert_same(space.everything(), expected)
    for words in ("status", "show data", "verify data", "failures data", f"export data --to {tmp_path}/flat"):
        assert space.pipeline(*words.split()).exit_code == 0, words
    for words in ("build", "gc", "pin data name"):
        result = space.pipeline(*words.split())
        assert (result.exit_code, result.output.count("\n"), "Read-only" in result.output) == (1, 1, True), words
    disk("rw")
    assert space.build().encoded == 3


def test_a_full_cache_disk_is_named_and_spoils_nothing(tmp_path, disk, s3, prefix, monkeypatch):
    space = grown(tmp_path / "project")
    url = s3.upload(space.store, prefix)
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "store"))
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", "1GB")
    disk("size=100k")
    with pytest.raises(PipelineError, match=r"No space left on device\. PIPELINE_CACHE moves it"):
        list(load_bundle(url).train_loader)
    disk("size=10m")
    expected, space.store = space.everything(), url
    assert_same(space.everything(), expected)

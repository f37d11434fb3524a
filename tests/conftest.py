import os
from pathlib import Path

import pytest

from tests.support.songs import write_library
from tests.support.workspace import Workspace


def pytest_make_parametrize_id(val, argname):
    """Keep files' bytes out of tests' names: archives hold the time, and parallel workers must agree on the names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    for name in ("PIPELINE_CONFIG", "PIPELINE_PUBLISH", "DAGSTER_HOME", "PIPELINE_CACHE_SIZE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("PIPELINE_CORPUS"):
        pytest.skip("PIPELINE_CORPUS does not name a folder of real files")
    return Path(os.environ["PIPELINE_CORPUS"])


@pytest.fixture
def space(tmp_path):
    """An empty project for 4K charts."""
    return Workspace(tmp_path, recipe="beatmaps", options={"keys": 4})


@pytest.fixture
def songs(space):
    """That project with six sets of two charts, not yet built."""
    write_library(space.source, 6)
    return space.configure(split={"val": 0.3})


@pytest.fixture
def table(tmp_path):
    """An empty project for tables with a `label` column, all of which is train."""
    return Workspace(tmp_path, recipe="table", options={"label": "label"}, split={"val": 0})

import os
import uuid
from unittest import mock

import pytest

from pipeline.store import bucket
from tests.support.services import s3_server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, mock.patch.dict(os.environ, server.environment):
        yield server


@pytest.fixture
def prefix(s3):
    return uuid.uuid4().hex[:8]


@pytest.fixture
def new_host(monkeypatch, tmp_path_factory):
    """Calling it gives this process an empty cache, which it returns."""

    def move():
        monkeypatch.setenv("PIPELINE_CACHE", str(home := tmp_path_factory.mktemp("cache")))
        return home

    return move


@pytest.fixture
def downloads(monkeypatch):
    """The URL and the cuts of each download of this process."""
    seen, download = [], bucket.download

    def noted(url, to=(), tag="", cuts=()):
        seen.append((url, cuts))
        return download(url, to, tag, cuts)

    monkeypatch.setattr(bucket, "download", noted)
    return seen

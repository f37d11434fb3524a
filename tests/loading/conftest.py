import pytest

from tests.support.rows import numbered_rows


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    """200 train rows, whose one feature is their number."""
    return numbered_rows(tmp_path_factory.mktemp("rows"), 200)


@pytest.fixture
def train(rows):
    return rows.manifest.split("train")

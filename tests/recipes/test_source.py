import pytest

from pipeline.recipes.source import Source


@pytest.fixture
def names(tmp_path):
    for name in ("a/x.txt", "a/[7K] é.txt", "b/deep/y.csv", "b/._y.csv", "store/z.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path / "b")
    return lambda *patterns: [file.name for file in Source(patterns, tmp_path, tmp_path / "store").files]


def test_a_folder_is_listed_without_litter_loops_or_the_store(names):
    assert names(".") == ["a/[7K] é.txt", "a/x.txt", "b/deep/y.csv"]


def test_names_start_at_the_folder_that_holds_every_pattern(names):
    assert names("a/x.txt") == ["x.txt"]
    assert names("a/x*", "b/deep") == ["a/x.txt", "b/deep/y.csv"]


def test_brackets_in_a_real_name_are_no_glob(names):
    assert names("a/[7K] é.txt") == ["[7K] é.txt"]

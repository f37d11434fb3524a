import pytest

from pipeline.errors import ConfigError
from pipeline.recipes.source import Source
from pipeline.store.locations import parent


@pytest.fixture
def names(tmp_path):
    for name in ("a/x.txt", "a/[7K] é.txt", "b/deep/y.csv", "b/._y.csv", "store/z.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path / "b")
    return lambda *patterns: [file.name for file in Source(patterns, tmp_path, tmp_path / "store").files]


def test_a_folder_is_listed_without_litter_loops_or_the_store(names):
    assert names(".") == ["a/[7K] é.txt", "a/x.txt", "b/deep/y.csv"]


def test_a_part_that_starts_within_the_store_is_read_and_no_datasets_folder_is(tmp_path, names):
    for name in ("store/d/work/hashes.parquet", "store/d/loader.json", "b/old/d/shards/receipts/1.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern in ("store/z.txt", "store", "store/*", "store/**/*.*"):
        assert names(pattern, "b") == ["b/deep/y.csv", "store/z.txt"]
    (tmp_path / "store/d/mine.txt").touch()
    assert names("store") == names("store/**/*.*") == ["d/mine.txt", "z.txt"]
    assert names("**/*.*") == names("*") == ["a/[7K] é.txt", "a/x.txt", "b/deep/y.csv"]


@pytest.mark.parametrize("pattern", ["b/**/*.csv", "b/**", "b/*", "b/**/**/y*", "[b]/**/deep"])
def test_a_glob_goes_round_no_loop(tmp_path, names, pattern):
    (tmp_path / "b/.hidden.csv").touch()
    (tmp_path / "b/deep/up").symlink_to("." if "deep" in pattern else "..")
    assert [name.removeprefix("b/") for name in names(pattern)] == ["deep/y.csv"]


def test_names_start_at_the_folder_that_holds_every_pattern(names):
    assert names("a/x.txt") == ["x.txt"]
    assert names("a/x*", "b/deep") == ["a/x.txt", "b/deep/y.csv"]


def test_brackets_in_a_real_name_are_no_glob(names):
    assert names("a/[7K] é.txt") == ["[7K] é.txt"]


def test_an_editors_copies_are_litter_and_a_source_may_lie_in_a_cache(tmp_path, names):
    for name in ("a/.history/x_1.txt", "a/.trash/old.txt", "a/.#x.txt", "a/_temporary/0", ".cache/hub/z.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert names("a", ".cache/hub") == [".cache/hub/z.txt", "a/[7K] é.txt", "a/x.txt"]


def test_side_files_are_data_only_by_their_own_name(tmp_path):
    for name in ("sample_submission.csv", "submissions.csv", "dataset_info.json", "state.json"):
        (tmp_path / name).touch()
    for pattern, expected in ((".", "submissions.csv"), ("*.csv", "submissions.csv"), ("sample_submission.csv",) * 2):
        assert [file.name for file in Source([pattern], tmp_path).named_or_ending(".csv", ".json")] == [expected]
    (tmp_path / "real_estate.json").touch()
    assert [file.name for file in Source(["*.json"], tmp_path).named_or_ending()] == ["real_estate.json"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("data/_delta_log/0.json", "Delta Lake"), ("data/.hoodie/1", "Hudi"), ("metadata/1.metadata.json", "Iceberg")],
)
def test_a_table_that_keeps_deleted_rows_is_read_only_by_its_files_names(tmp_path, log, kind):
    for name in (log, "data/day=1/a.parquet"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for pattern in (".", "data/*/*.parquet", "data/day=1"):
        with pytest.raises(ConfigError, match=f"is a table of {kind}"):
            Source([pattern], tmp_path).named_or_ending(".parquet")
    (tmp_path / "data/day=1").rename(tmp_path / "data/Ab")
    with pytest.raises(ConfigError, match=f"is a table of {kind}"):
        Source(["data/*/*.parquet"], tmp_path).named_or_ending(".parquet")
    assert len(Source(["data/Ab/a.parquet"], tmp_path).named_or_ending(".parquet")) == 1


def test_nothing_lies_above_a_bucket():
    assert [parent(each) for each in ("s3://photos/a", "s3://photos", "/")] == ["s3://photos", "s3://photos", "/"]

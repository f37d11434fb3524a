import numpy as np
import pyarrow as pa
import pytest

from pipeline import PipelineError, load_bundle
from pipeline.build.groups import join
from pipeline.build.placing import by_hash
from pipeline.build.split_files import read_ids
from pipeline.store.hashing import hash_keys
from tests.support.songs import write_set


def splits_of(space):
    return {name: row["split"] for name, row in space.ledger().items()}


def list_splits(space, **lists):
    for name, ids in lists.items():
        (space.root / f"{name}.csv").write_text("\n".join(["sample_id", *ids]))
    return space.configure(split={"method": "files", **{f"{name}_path": f"{name}.csv" for name in lists}})


def test_shares_hold_for_groups_with_many_keys():
    names = [str(number) for number in range(60_000)]
    first, second = hash_keys("a", pa.array(np.arange(60_000) // 3)), hash_keys("b", pa.array(names))
    group = join([pa.chunked_array([first]), pa.chunked_array([second])], pa.chunked_array([names]).take)
    places = by_hash(group, {"val": 0.1, "test": 0.2}, 42)
    np.testing.assert_allclose(np.bincount(places) / len(names), [0.7, 0.1, 0.2], atol=0.01)
    assert (places.reshape(-1, 3) == places[::3, None]).all()


def test_new_songs_move_no_old_one_and_no_song_is_divided(songs):
    assert songs.configure(split={"val": 0.5}).build().facts["splits"]["provisional"] == []
    before = splits_of(songs)
    for number in range(6, 12):
        write_set(songs.source / f"new {number}", number)
    write_set(songs.source / "again 0", 0)
    songs.build()
    after = splits_of(songs)
    assert before.items() <= after.items()
    assert len({(name.split("/")[0].split()[1], split) for name, split in after.items()}) == 12


def test_a_split_that_would_be_empty_borrows_the_smallest_group(songs):
    assert songs.configure(split={"val": 1e-6}).build().facts["splits"]["provisional"] == ["val"]
    sizes = {}
    for row in songs.ledger().values():
        sizes[row["group"]] = sizes.get(row["group"], 0) + row["samples"]
    assert load_bundle(songs.store).val_sample_count == min(sizes.values())


def test_listed_ids_that_are_absent_fail_and_unlisted_records_are_excluded(songs):
    list_splits(songs, train=["set 0/Easy.osu", "set 0/Hard.osu", "gone.osu"], val=["set 1/Easy.osu"])
    assert "gone.osu: not in the source" in songs.blocked("failure_count")
    songs.configure(checks={"failure_count": "warn"}).build()
    ledger, bundle = songs.ledger(), load_bundle(songs.store)
    assert [row["status"] for row in ledger.values()].count("excluded") == 9
    assert (bundle.train_failed_sample_count, bundle.val_failed_sample_count) == (1, 0)
    assert bundle.val_sample_count == ledger["set 1/Easy.osu"]["samples"] > 0


@pytest.mark.parametrize("leak", ["set 0/Hard.osu", "set 0/Easy.osu"])
def test_no_leakage_audits_supplied_splits(songs, leak):
    message = list_splits(songs, train=["set 0/Easy.osu"], val=[leak]).blocked("no_leakage")
    assert "train: set 0/Easy.osu" in message
    assert f"val: {leak}" in message


@pytest.mark.parametrize(
    "content",
    [
        "sample_id\né, 1.osu\nb.osu\n".encode("utf-8-sig"),
        'n,Sample_ID \r\n1,"é, 1.osu"\r\n\r\n2, b.osu \r\n'.encode("cp1252"),
        "My split;;\nsample_id;n;\né, 1.osu;1;\nb.osu;2;\n".encode("utf-16"),
    ],
)
def test_split_files_read_the_same_however_they_were_saved(tmp_path, content):
    (tmp_path / "ids.csv").write_bytes(content)
    assert read_ids(f"{tmp_path}/ids.csv", "train_path").to_pylist() == ["é, 1.osu", "b.osu"]


def test_a_split_file_without_the_column_says_so(tmp_path):
    (tmp_path / "ids.csv").write_text("name\na.osu\n")
    with pytest.raises(PipelineError, match=r"train_path: .* has no column 'sample_id'"):
        read_ids(tmp_path / "ids.csv", "train_path")


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ([["overall_difficulty", ">=", 6]], 6),
        ([["overall_difficulty", "<", 6], ["title", "in", ["Song 1", "Song 2"]]], 2),
        ([[["overall_difficulty", ">", 6]], [["title", "==", "Song 1"]]], 7),
        ([["title", "not in", ["Song 1"]], ["notes", ">", 0.5]], 10),
    ],
)
def test_filters_take_the_form_that_pandas_does_and_move_nothing(songs, conditions, kept):
    songs.configure(checks={"splits_not_empty": "off"}).build()
    before = splits_of(songs)
    songs.configure(filter=conditions).build()
    assert [row["status"] for row in songs.ledger().values()].count("kept") == kept
    assert splits_of(songs) == before

import errno
import shutil
from unittest.mock import Mock

import pytest

from pipeline import open_manifest
from pipeline.build.fingerprints import _stamp
from tests.support.kinds import KINDS, Project
from tests.support.workspace import assert_same, joined


@pytest.fixture(autouse=True)
def _every_byte_counts(monkeypatch):
    monkeypatch.setattr("pipeline.build.reusing._LEAST_FREED", 1)
    monkeypatch.setattr("pipeline.build.collecting.GRACE", -60)


def shards(space):
    return {path.name: path.stat().st_size for path in space.store.glob("shards/*.parquet")}


@pytest.mark.parametrize("recipe", KINDS)
def test_what_is_left_of_a_shard_is_copied_once_and_gc_then_frees_it(tmp_path, recipe):
    space = Project(tmp_path / "a", recipe).configure({"workers": 1}, checks={"max_shrink": 1})
    for number in range(20):
        space.write(f"unit {number}", number)
    first, whole, old = space.build().version, space.read(), shards(space)
    for number in range(3, 20):
        shutil.rmtree(space.source / f"unit {number}")
    assert space.build().encoded == 0
    assert_same(joined(open_manifest(f"{space.store}@{first}").split("train").batch(1000).loader()), whole)
    new = shards(space)
    space.build()
    assert shards(space) == new
    space.pipeline("gc", "--keep", 0)
    assert new.keys() - old.keys() <= shards(space).keys() < new.keys()
    clean = Project(tmp_path / "b", recipe)
    shutil.copytree(space.source, clean.source, dirs_exist_ok=True)
    assert clean.build().version == space.latest
    assert_same(space.everything(), clean.everything())
    assert space.manifest.records(space.manifest.stored.metadata) == clean.manifest.records(
        clean.manifest.stored.metadata
    )
    assert (space.pipeline("verify", "data").exit_code, space.build().encoded) == (0, 0)


def test_small_files_that_stay_keep_no_old_copies_of_one_that_grows(table):
    sizes = []
    for day in range(8):
        (table.source / "main.csv").write_text("a,label\n" + "".join(f"{n},x\n" for n in range(20_000 + day)))
        (table.source / f"{day}.csv").write_text(f"a,label\n{day},y\n")
        table.build()
        table.pipeline("gc", "--keep", 0)
        sizes.append(sum(shards(table).values()))
    assert sizes[-1] < 1.2 * sizes[0]


def test_a_build_publishes_where_there_is_no_room_to_repack(tmp_path, monkeypatch):
    space = Project(tmp_path, "text").configure({"workers": 1}, checks={"max_shrink": 1})
    for number in range(20):
        space.write(f"unit {number}", number)
    space.build()
    old = shards(space)
    for number in range(3, 20):
        shutil.rmtree(space.source / f"unit {number}")
    monkeypatch.setattr("pipeline.build.reusing.Packer.add", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert (space.build().encoded, shards(space)) == (0, old)


def test_a_flipped_bit_is_not_copied_under_a_new_checksum(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.build.fingerprints._stamp", stamp_of_stored_files_never_changes)
    space = Project(tmp_path, "text").configure({"workers": 1}, checks={"max_shrink": 1})
    for number in range(20):
        space.write(f"unit {number}", number)
    space.build()
    (shard,) = (path for path in space.store.glob("shards/*.parquet") if "records" not in path.name)
    shard.write_bytes(bytes(byte ^ 1 for byte in shard.read_bytes()))
    for number in range(3, 20):
        shutil.rmtree(space.source / f"unit {number}")
    assert space.build().encoded == 3
    clean = Project(tmp_path / "clean", "text")
    shutil.copytree(space.source, clean.source, dirs_exist_ok=True)
    clean.build()
    assert_same(space.everything(), clean.everything())


def stamp_of_stored_files_never_changes(file):
    """As under rot."""
    return (file.size, "same") if "/shards/" in file.location else _stamp(file)

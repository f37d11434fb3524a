import json
import shutil
import time
from random import Random

import pyarrow.parquet as pq
import pytest

from pipeline import PipelineError, load_bundle, open_manifest
from pipeline.build import collecting, samples, shards, splits
from tests.support.damage import flipped
from tests.support.kinds import KINDS, Project
from tests.support.recipes import write_scripts
from tests.support.workspace import Workspace, assert_same, joined, wait_until


@pytest.fixture
def scripted(tmp_path):
    return Workspace(
        tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0}, checks={"failure_count": "off"}
    )


def clean_version(space):
    clean = Workspace(space.root / "clean", **space.dataset)
    shutil.copytree(space.source, clean.source, dirs_exist_ok=True)
    return clean.build().version


@pytest.mark.parametrize(
    ("script", "reason"),
    [({"crashes": True}, "crashed"), ({"hangs": "in Python"}, "hung"), ({"hangs": "in a decoder"}, "crashed")],
)
def test_a_decoder_that_crashes_or_hangs_costs_its_own_unit(scripted, script, reason):
    write_scripts(scripted, a={"records": 2}, b=script, c={"records": 3})
    scripted.configure({"unit_seconds": 1}).build()
    lost = {name: each.split(": ")[:2] for name, each in scripted.outcomes().items() if each != "kept: None"}
    assert (lost, len(scripted.read()["b"])) == ({"b": ["failed", reason]}, 5)


@pytest.mark.parametrize("vanishes", [False, True])
@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_file_that_changes_or_vanishes_mid_build_is_never_cached_as_it_was(scripted, tmp_path, vanishes, moment):
    def meddle():
        (scripted.source / "b").unlink() if vanishes else write_scripts(scripted, b={"records": 9})

    write_scripts(scripted, a={"records": 2}, b=(original := {"waits_for": str(tmp_path / "go")}))
    scripted.attempt("catalog")
    if moment == "before":
        meddle()
        scripted.attempt("shards")
    else:
        program = "import sys; from tests.support.workspace import *; STEPS[1].run(Build(load_project(), 'data'))"
        with scripted.start("-c", program):
            try:
                wait_until((tmp_path / "go.waiting").exists)
                meddle()
            finally:
                (tmp_path / "go").touch()
    (tmp_path / "go").touch()
    scripted.attempt("cache_index", "splits", "samples")
    assert scripted.outcomes()["b"].startswith("failed: changed during the build")
    write_scripts(scripted, b=original)
    result = scripted.build()
    assert (result.encoded, result.version, len(scripted.read()["b"])) == (1, clean_version(scripted), 3)


HARMS = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: path.write_bytes(flipped(path.read_bytes(), Random(0))),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", ["shard", "records", "receipt", "manifest", "index"])
def test_damage_is_found_and_mended_in_every_version(tmp_path, harm, kind):
    space, expected = Project(tmp_path, "table"), {}
    for seed in range(6):
        space.write(f"unit{seed}", seed)
    for seed in (1, 2):
        version = space.configure(split={"val": 0.4, "seed": seed}).build().version
        expected[version] = joined(load_bundle(space.store).train_loader)
    patterns = {"shard": "shards/*[!s].parquet", "records": "shards/*.records.parquet", "receipt": "shards/receipts/*"}
    patterns |= {"manifest": f"versions/{version}/manifest.json", "index": f"versions/{version}/train.parquet"}
    HARMS[harm](path := next(space.store.glob(patterns[kind])))
    if kind in ("shard", "index") and harm != "flipped":
        with pytest.raises(PipelineError, match=path.name):
            load_bundle(space.store)
    if kind != "receipt":
        result = space.pipeline("verify", "data")
        assert (result.exit_code, path.name in result.output or "has no version" in result.output) == (1, True)
    assert space.build().version == version
    for name, batches in expected.items():
        assert space.pipeline("verify", f"data@{name}").exit_code == 0
        assert_same(joined(load_bundle(f"{space.store}@{name}").train_loader), batches)


def test_two_builds_and_a_gc_at_once(scripted):
    write_scripts(scripted, **{f"unit{n}": {"records": n + 1} for n in range(5)})
    runs = [scripted.start("-m", "pipeline", *words) for words in (["build", "--json"], ["gc"], ["build", "--json"])]
    first, _, second = (run.communicate(timeout=200)[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0, 0]
    reports = [json.loads(output[output.index("[\n") :])[0] for output in (first, second)]
    assert sorted((each["version"], each["encoded"]) for each in reports) == [
        (clean_version(scripted), n) for n in (0, 5)
    ]


def test_gc_during_an_epoch(scripted, monkeypatch):
    write_scripts(scripted, a={"records": 200})
    old, expected = scripted.build().version, joined(load_bundle(scripted.store).train_loader)
    first = next(batches := iter(load_bundle(scripted.store).train_loader))
    write_scripts(scripted, a={"records": 3})
    scripted.build()
    monkeypatch.setattr(collecting, "GRACE", -60)
    assert scripted.report("gc", "--keep", "0")[0]["removed"] == [old]
    assert len(list(scripted.store.glob("shards/*.parquet"))) == 2
    assert_same(joined([first, *batches]), expected)


@pytest.mark.parametrize("recipe", KINDS)
def test_a_store_within_its_source_with_loops_and_odd_names(tmp_path, recipe):
    plain, odd = (Project(tmp_path / name, recipe) for name in ("plain", "[4K] mý 曲 (1) 100% #?"))
    for space in (plain, odd):
        for seed in range(6):
            space.write(f"unit [{seed}] é", seed)
    (odd.source / "loop").symlink_to(odd.source)
    (odd.source / "unit [0] é/up").symlink_to("..")
    (odd.source / "itself").symlink_to("itself")
    odd.store = odd.source / "[my] store/data"
    odd.configure({"store": "source/[my] store"})
    assert odd.pipeline("build").exit_code == 0
    again = odd.build()
    assert (again.encoded, again.version) == (0, plain.build().version)
    assert_same(odd.everything(), plain.everything())


def test_a_file_that_is_edited_and_restored_while_it_is_read_is_not_cached(scripted, tmp_path):
    write_scripts(scripted, a={}, b=(original := {"waits_for": str(tmp_path / "go")}))
    scripted.attempt("catalog")
    with scripted.start("-c", "from tests.support.workspace import *; STEPS[1].run(Build(load_project(), 'data'))"):
        try:
            wait_until((tmp_path / "go.waiting").exists)
            write_scripts(scripted, b={"records": 9})
            write_scripts(scripted, b=original)
        finally:
            (tmp_path / "go").touch()
    assert scripted.build().encoded == 1


def test_a_file_that_is_only_touched_before_it_is_read_is_kept(scripted):
    write_scripts(scripted, a={})
    scripted.attempt("catalog")
    (scripted.source / "a").touch()
    scripted.attempt("shards")
    assert scripted.build().encoded == 0


@pytest.fixture
def halves(table):
    (table.source / "a.csv").write_text("n,label\n" + "".join(f"{n},{n % 2}\n" for n in range(40)))
    return table.configure(split={"method": "balanced", "val": 0.5, "seed": 1})


def assert_builds_as_a_clean_store(space):
    clean = Workspace(space.root / "clean", **{**space.dataset, "source": space.source})
    assert space.build().version == clean.build().version
    assert_same(space.everything(), clean.everything())


def test_the_indices_of_an_interrupted_build_are_not_taken_for_those_of_earlier_settings(halves, monkeypatch):
    halves.attempt("catalog", "shards", "cache_index", "splits", "samples")
    split = halves.dataset["split"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(samples, "_write_ledger", lambda *_: 1 / 0)
        halves.configure(split={**split, "seed": 2}).attempt()
    assert_builds_as_a_clean_store(halves.configure(split=split))


@pytest.mark.parametrize("name", ["cache_index", "splits"])
def test_what_later_assets_made_of_a_damaged_table_is_not_published(halves, name):
    halves.attempt("catalog", "shards", "cache_index", "splits")
    path = halves.store / f"work/{name}.parquet"
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-bpp"))  # It still reads.
    with pytest.raises(PipelineError, match=f"{name} may be damaged"):
        halves.attempt("samples", "fitted", "manifest")
    assert_builds_as_a_clean_store(halves)


def test_a_table_that_an_interrupted_step_left_alone_can_be_published(halves, monkeypatch):
    halves.attempt("catalog", "shards", "cache_index", "splits", "samples", "fitted")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shards, "_encode", lambda *_: 1 / 0)
        halves.attempt("shards")
    assert halves.attempt("manifest").version == halves.latest


def test_what_was_fitted_on_a_damaged_index_is_not_published(halves):
    halves.attempt("catalog", "shards", "cache_index", "splits", "samples")
    shutil.copy(halves.store / "work/val.parquet", halves.store / "work/train.parquet")
    with pytest.raises(PipelineError, match="samples may be damaged"):
        halves.attempt("fitted", "manifest")
    assert_builds_as_a_clean_store(halves)


@pytest.mark.parametrize("name", ["hashes", "probes", "cache_index", "splits", "samples", "val", "fitted"])
def test_a_flipped_bit_in_the_work_folder_reaches_no_version(halves, name):
    time.sleep(0.03)  # Only then is the source's hash remembered.
    halves.attempt("catalog", "shards", "cache_index", "splits", "samples", "fitted")
    path = halves.store / f"work/{name}.parquet"
    footer, data = pq.read_metadata(path), bytearray(path.read_bytes())
    data[len(data) - footer.serialized_size - 12] ^= 1  # In the last column's values.
    path.write_bytes(data)
    assert_builds_as_a_clean_store(halves)
    assert path.read_bytes() != data


def test_an_older_version_is_mended_where_the_receipts_were_lost_with_the_shards(halves):
    old, expected = halves.build().version, halves.read()
    halves.configure(split={"val": 0.2}).build()
    shutil.rmtree(halves.store / "shards")
    halves.build()
    assert_same(joined(open_manifest(f"{halves.store}@{old}").split("train").loader()), expected)


def test_gc_outlasts_a_damaged_date_in_the_history(halves):
    halves.build()
    halves.configure(split={"val": 0.2}).build()
    (path := halves.store / "history.json").write_text(path.read_text().replace("+00:00", "+0x:00"))
    assert halves.report("gc")[0]["removed"] == []


def test_a_split_file_that_is_edited_during_its_step_and_then_restored_counts_as_restored(halves, monkeypatch):
    (halves.root / "train.csv").write_text("sample_id\na.csv:1\na.csv:2\n")
    (val := halves.root / "val.csv").write_text("sample_id\na.csv:3\n")
    halves.configure(split={"method": "files", "train_path": halves.root / "train.csv", "val_path": val})
    with monkeypatch.context() as patch, pytest.raises(PipelineError, match="changed meanwhile"):
        patch.setattr(splits, "packing", lambda _: val.write_text("sample_id\na.csv:4\n") and None)
        halves.attempt()
    val.write_text("sample_id\na.csv:3\n")
    assert_builds_as_a_clean_store(halves)

import dataclasses
import json
import os
import re
import shutil
from contextlib import suppress
from importlib import metadata

import numpy as np
import pytest
import torch

from pipeline import PipelineError, load_bundle, open_manifest
from pipeline.loading import shards
from tests.support.recipes import write_scripts
from tests.support.songs import write_library
from tests.support.workspace import REPOSITORY, Workspace, assert_same, joined


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("built"), recipe="beatmaps", options={"keys": 4, "context_events": 3})
    write_library(space.source, 12)
    space.configure(split={"val": 0.3}).build()
    return space


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built.store, tmp_path / "moved [1] é", ignore=shutil.ignore_patterns("work"))


def test_a_bundle_has_the_documented_parts(built):
    bundle = load_bundle(built.store, batch_size=50)
    loader, size = bundle.train_loader, bundle.train_sample_count
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (len(loader.dataset), len(loader)) == (size, -(-size // 50))
    assert [len(y["lane_mask"]) for _, y in loader] == [50] * (size // 50) + [size % 50]
    assert size + bundle.val_sample_count == sum(bundle.manifest.records()["samples"].to_pylist())
    assert (bundle.test_loader, bundle.grid_stats_dim) == (None, 7)
    x, y = next(iter(loader))
    assert list(y) == ["delta_tick", "lane_mask"]
    for name, tensor in {**x, **y}.items():
        field = bundle.manifest.fields[name]
        assert (tensor.dtype, tensor.shape[1:], tensor.is_contiguous()) == (
            getattr(torch, field.dtype),
            field.shape,
            True,
        )
    with pytest.raises(dataclasses.FrozenInstanceError):
        bundle.val_loader = None


def test_a_shuffled_epoch_holds_the_samples_that_its_sampler_names(built):
    loader, in_order = load_bundle(built.store, seed=3).train_loader, built.read()
    order = list(loader.sampler)
    loader.set_epoch(0)
    assert sorted(order) == list(range(len(order))) != order
    assert_same(joined(loader), {name: values[order] for name, values in in_order.items()})


def test_seed_and_epoch_fix_the_batches_whatever_the_other_settings(built):
    loader = load_bundle(built.store).train_loader
    first, second = joined(loader), joined(loader)
    other = load_bundle(built.store, batch_size=7, num_workers=2, prefetch_factor=3).train_loader
    assert_same(joined(other), first)
    assert_same(joined(other), second)
    for different in (second, joined(load_bundle(built.store, seed=1).train_loader)):
        assert not np.array_equal(different["grid_stats"], first["grid_stats"])


def test_val_is_in_order_and_whole_even_with_drop_last(built):
    bundle = load_bundle(built.store, batch_size=100, drop_last=True)
    assert_same(joined(bundle.val_loader), built.read("val"))
    assert len(list(bundle.train_loader)) == len(bundle.train_loader) == bundle.train_sample_count // 100


def test_the_dataset_can_be_indexed(built):
    dataset, expected = load_bundle(built.store).train_loader.dataset, built.read()
    for index in (0, 17, -1):
        x, y = dataset[index]
        assert_same({n: each.numpy() for n, each in {**x, **y}.items()}, {n: v[index] for n, v in expected.items()})
    with pytest.raises(IndexError):
        dataset[len(dataset)]


def test_another_dataloader_can_read_the_dataset(built):
    dataset = load_bundle(built.store).train_loader.dataset
    assert_same(joined(torch.utils.data.DataLoader(dataset, 50)), built.read())


def test_more_shards_than_can_be_mapped_are_read_by_windows_or_refused(tmp_path, monkeypatch):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})
    for number in range(5):  # Each build adds a shard.
        write_scripts(space, **{f"unit{number}": {"records": 9 + number}})
        space.build()
    expected = joined(load_bundle(space.store, batch_size=2, shuffle_buffer=2).train_loader)
    monkeypatch.setattr(shards, "most_mappings", lambda: 2)
    assert_same(joined(load_bundle(space.store, batch_size=2, shuffle_buffer=2).train_loader), expected)
    with pytest.raises(PipelineError, match=r"a process gets 2\. Set `shuffle_buffer`"):
        list(load_bundle(space.store, batch_size=2).train_loader)


def test_tensors_are_the_callers_to_keep_and_change(built):
    loader, expected = built.manifest.split("train").batch(64).loader(), built.read()
    kept = [x["audio_window"][1:] for x, _ in loader]
    for x, y in loader:
        for tensor in (*x.values(), *y.values()):
            tensor.zero_()
    assert_same(joined(loader), expected)
    for number, view in enumerate(kept):
        np.testing.assert_array_equal(view, expected["audio_window"][number * 64 + 1 : number * 64 + 64])


def test_a_moved_folder_opens_by_every_kind_of_reference(built, copy):
    version = built.latest
    for ref in (copy, f"{copy}@{version}", copy / "versions" / version / "manifest.json"):
        assert open_manifest(ref).version == version
        assert_same(joined(load_bundle(ref).val_loader), built.read("val"))


@pytest.mark.parametrize(
    ("harm", "message"),
    [(lambda path: path.unlink(), "is missing"), (lambda path: path.write_bytes(b"PAR1"), "has 4 bytes")],
)
def test_a_missing_or_short_shard_is_refused_by_name(copy, harm, message):
    shard = max(copy.glob("shards/*.parquet"), key=lambda path: path.stat().st_size)
    harm(shard)
    with pytest.raises(PipelineError, match=f"{shard.name} {message}"):
        load_bundle(copy)


@pytest.mark.parametrize("junk", [b"\xff", b"\x7f", b"\x01"])
def test_a_damaged_index_is_an_error_and_no_crash(copy, junk):
    (path,) = copy.glob("versions/*/train.parquet")
    path.write_bytes(junk * path.stat().st_size)
    with pytest.raises(PipelineError, match="damaged"):
        list(load_bundle(copy).train_loader)
    with pytest.raises(PipelineError, match="damaged"):
        load_bundle(copy).train_loader.dataset[5]


def test_a_later_format_is_refused(copy):
    (path,) = copy.glob("versions/*/manifest.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(PipelineError, match="format 99"):
        open_manifest(copy)


def test_mistakes_are_named(built):
    with pytest.raises(TypeError, match="Did you mean 'batch_size'"):
        load_bundle(built.store, batchsize=3)
    with pytest.raises(ValueError, match="batch_size must be"):
        load_bundle(built.store, batch_size=0)
    with pytest.raises(PipelineError, match=f"no version 'abc'. Its versions: {built.latest}"):
        load_bundle(f"{built.store}@abc")


def test_reading_works_with_only_numpy_pyarrow_and_torch(built, tmp_path):
    needed = {"numpy", "pyarrow", "torch"}
    for name in ("torch", "jinja2", "sympy"):
        needed |= {re.match(r"[\w-]+", each)[0] for each in metadata.requires(name) if "extra" not in each}
    for name in needed:
        with suppress(metadata.PackageNotFoundError):
            for top in {file.parts[0] for file in metadata.files(name)} - {"..", "__pycache__", *os.listdir(tmp_path)}:
                (tmp_path / top).symlink_to(metadata.distribution(name).locate_file(top))
    (tmp_path / "pipeline").symlink_to(REPOSITORY / "pipeline")
    program = (
        "import importlib.util, pipeline; assert not importlib.util.find_spec('pandas');"
        "bundle = pipeline.load_bundle('store/data'); train = bundle.manifest.split('train');"
        "list(bundle.train_loader); bundle.manifest.records(); train.records();"
        "print(len(list(train.balance('title').shuffle(0, 64).map(lambda x, y: x).batch(10**6).loader())))"
    )
    result = built.python("-S", "-c", program, PYTHONPATH=str(tmp_path))
    assert result.stdout == "1\n", result.stderr


def test_a_whole_store_and_a_flag_in_quotes_are_refused(table):
    (table.source / "a.csv").write_text("a,label\n1,x\n")
    table.build()
    with pytest.raises(PipelineError, match=f"such as {table.store}"):
        load_bundle(table.store.parent)
    with pytest.raises(ValueError, match="drop_last must be True or False"):
        load_bundle(table.store, drop_last="false")

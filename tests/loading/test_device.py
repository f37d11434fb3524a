from itertools import islice

import pytest
import torch

from pipeline import load_bundle, open_manifest
from pipeline.loading import device as device_module
from pipeline.loading import loader as loader_module
from pipeline.loading import prefetch
from tests.support.gpu import needs_gpu
from tests.support.rows import flat
from tests.support.workspace import Workspace, assert_same, joined

RECIPES = {"beatmaps": {}, "captions": {"size": 24}, "table": {"label": "churned"}, "text": {"tokenizer": "bytes"}}
PAUSE = 5_000_000  # Cycles of a GPU: about 3 ms.


def tensors(batches):
    return [each for batch in batches for side in batch for each in side.values()]


@pytest.fixture(scope="module", params=RECIPES)
def store(request, tmp_path_factory):
    space = Workspace(
        tmp_path_factory.mktemp("demo"), recipe=request.param, source="builtin:demo", options=RECIPES[request.param]
    )
    space.build()
    return space.store


def test_fields_that_are_finished_by_torch_have_the_hosts_values(store, monkeypatch):
    expected = load_bundle(store, batch_size=50).train_loader
    monkeypatch.setattr(loader_module, "find_device", torch.device)  # The host then counts as a device.
    loader = load_bundle(store, batch_size=50, device="cpu").train_loader
    assert_same(joined(loader), joined(expected))
    next(iter(loader))
    assert loader.state_dict()["position"] == min(50, len(loader.dataset)) % len(loader.dataset)


@needs_gpu
@pytest.mark.parametrize("size", [3, 50, 100_000])
@pytest.mark.parametrize("device", ["cuda", None])
def test_tensors_for_a_gpu_have_the_hosts_values_and_layout_and_a_storage_of_their_own(store, device, size):
    ours = tensors(load_bundle(store, batch_size=size, device=device).train_loader)
    expected = tensors(load_bundle(store, batch_size=size, pin_memory=False).train_loader)
    for tensor, on_host in zip(ours, expected, strict=True):
        assert tensor.is_cuda if device else tensor.is_pinned()
        assert (tensor.dtype, tensor.is_contiguous()) == (on_host.dtype, on_host.is_contiguous())
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        assert torch.equal(tensor.cpu(), on_host)


@needs_gpu
@pytest.mark.parametrize("way", ["device", "mapped", "pinned"])
@pytest.mark.parametrize("slow", ["consumer", "copy"])
def test_no_batch_is_overwritten_or_read_early_where_one_stream_lags(store, monkeypatch, way, slow):
    monkeypatch.setattr(prefetch, "_BLOCK_SAMPLES", 32)  # So that memory is used again within an epoch.
    train = open_manifest(store).split("train").shuffle(0).batch(16)
    chain, seen = train.map(lambda x, y: (x, y)) if way == "mapped" else train, []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in chain.loader(device=None if way == "pinned" else "cuda"):
            with torch.cuda.stream(device_module._side_stream(0) if slow == "copy" else None):
                torch.cuda._sleep(PAUSE)
            seen += [each.to("cuda", non_blocking=True).clone() for each in tensors([batch])]
    torch.cuda.synchronize()
    for tensor, expected in zip(seen, tensors(train.loader(pin_memory=False)), strict=True):
        assert torch.equal(tensor.cpu(), expected)


@needs_gpu
def test_a_loop_that_never_waits_for_the_gpu_holds_only_a_few_batches(train):
    loader = train.batch(1).map(lambda x, y: torch.zeros(16 << 20, dtype=torch.uint8)).loader(device="cuda")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in loader:
        torch.cuda._sleep(5 * PAUSE)
    assert 0 < torch.cuda.memory_reserved() - before <= 8 * (16 << 20)


@needs_gpu
def test_workers_that_start_after_the_gpu_feed_it_and_a_run_resumes(train):
    torch.zeros(1, device="cuda")
    chain = train.shuffle(0).batch(8).map(lambda x, y: (x, y))
    first, second = (chain.loader(device="cuda", num_workers=2) for _ in range(2))
    start = flat(islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert start + flat(second) == flat(chain.loader())


@pytest.mark.filterwarnings("error")
def test_memory_is_pinned_where_there_is_a_gpu_and_nothing_is_said_elsewhere(rows):
    x, _ = next(iter(load_bundle(rows.store, pin_memory=True).train_loader))
    assert x["features"].is_pinned() == torch.cuda.is_available()


def test_mapped_batches_reach_the_device_too(train):
    assert next(iter(train.batch(2).map(lambda x, y: [x["features"], "a"]).loader(device="meta")))[0].is_meta

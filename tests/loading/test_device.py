import pytest
import torch

from pipeline import load_bundle
from pipeline.loading import loader as loader_module
from tests.support.workspace import Workspace, assert_same, joined

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
RECIPES = {"beatmaps": {}, "captions": {"size": 24}, "table": {"label": "churned"}, "text": {"tokenizer": "bytes"}}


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
def test_a_gpu_gets_the_hosts_values(store):
    batches = list(load_bundle(store, batch_size=50, device="cuda").train_loader)
    assert all(each.is_cuda for batch in batches for side in batch for each in side.values())
    on_host = [[{name: each.cpu() for name, each in side.items()} for side in batch] for batch in batches]
    assert_same(joined(on_host), joined(load_bundle(store, batch_size=50).train_loader))


@pytest.mark.filterwarnings("error")
def test_memory_is_pinned_where_there_is_a_gpu_and_nothing_is_said_elsewhere(rows):
    x, _ = next(iter(load_bundle(rows.store, pin_memory=True).train_loader))
    assert x["features"].is_pinned() == torch.cuda.is_available()


def test_mapped_batches_reach_the_device_too(train):
    assert next(iter(train.batch(2).map(lambda x, y: [x["features"], "a"]).loader(device="meta")))[0].is_meta

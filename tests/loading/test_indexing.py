"""`dataset[i]`, which reads a sample by itself, or ahead of a walk in order."""

import pickle
import random

import numpy as np
import pytest
import torch

from pipeline import mix, open_manifest
from pipeline.loading.samples import Samples
from tests.support.workspace import Workspace

TEXT = {"tokenizer": "bytes", "seq_len": 512}
DEMOS = {
    "beatmaps": ("beatmaps", {}),
    "captions": ("captions", {"size": 24}),
    "table": ("table", {"label": "churned"}),
    "packed text": ("text", TEXT),
    "text in many pieces": ("text", {**TEXT, "seq_len": 4096}),
    "text of a fixed length": ("text", {**TEXT, "packing": False, "pad": "fixed"}),
    "padded text": ("text", {**TEXT, "packing": False}),
}


def tensors(sample):
    return [*sample[0].values(), *sample[1].values()]


@pytest.mark.parametrize(("recipe", "options"), DEMOS.values(), ids=DEMOS)
def test_a_sample_is_the_same_however_it_is_reached_and_whatever_was_done_to_others(tmp_path, recipe, options):
    space = Workspace(tmp_path, recipe=recipe, source="builtin:demo", options=options)
    space.build()
    assert_as_in_batches(open_manifest(space.store).split("val"))


def test_so_is_one_of_any_layout(tmp_path):
    space = Workspace(tmp_path, recipe="tests.support.recipes:Odd", split={"val": 0.5})
    for seed in range(8):
        (space.source / str(seed)).write_text(str(seed))
    space.build()
    train, val = map(open_manifest(space.store).split, ("train", "val"))
    assert_as_in_batches(val)
    assert_as_in_batches(mix([train, val]))


def assert_as_in_batches(split):
    loader = split.batch(1).loader(pin_memory=False)
    dataset, expected = loader.dataset, list(loader)
    walk = np.arange(len(dataset))
    for index in [*walk.repeat(2), *walk[::-1], *np.random.default_rng(0).permutation(walk), *(walk - len(walk))]:
        for tensor, batch in zip(tensors(dataset[index]), tensors(expected[index]), strict=True):
            assert torch.equal(tensor, batch[0])
            assert (tensor.stride(), tensor.untyped_storage().nbytes()) == (batch[0].stride(), batch.nbytes)
            tensor.fill_(-7)
    for tensor, batch in zip(tensors(pickle.loads(pickle.dumps(dataset))[-1]), tensors(expected[-1]), strict=True):
        assert torch.equal(tensor, batch[0])


def test_a_walk_in_order_takes_few_reads_and_a_jump_reads_no_block(train, monkeypatch):
    sizes, block = [], Samples.block
    monkeypatch.setattr(Samples, "block", lambda self, numbers: sizes.append(len(numbers)) or block(self, numbers))
    mapped = []
    dataset = train.map(lambda x, y: mapped.append(0) or int(x["features"])).batch(1).loader().dataset
    assert [dataset[0], dataset[1], len(mapped)] == [0, 1, 2]
    assert [*dataset, dataset[5], dataset[90]] == [*range(200), 5, 90]
    assert sizes == [16, 32, 64, 73]


def test_a_maps_rng_varies_between_reads_and_follows_the_global_seed(train):
    dataset, draws = train.map(lambda x, y, rng: rng.random()).batch(1).loader().dataset, []
    for _ in range(2):
        random.seed(0)
        draws += [dataset[0], dataset[0]]
    assert draws[0] == draws[2] != draws[1] == draws[3]

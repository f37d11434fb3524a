import gc
import multiprocessing
import os
import signal
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from pipeline import PipelineError, load_bundle, mix, open_manifest
from pipeline.loading import capacity
from tests.support.maps import Laborious, noisy, slow
from tests.support.rows import flat, numbered_rows
from tests.support.workspace import Workspace, assert_same, joined


def test_a_chain_in_the_wrong_order_is_refused_as_it_is_written(train):
    with pytest.raises(ValueError, match="shuffle\\(\\) must come before batch"):
        train.batch(2).shuffle(0)
    with pytest.raises(ValueError, match="already has batch\\(2\\)"):
        train.batch(2).batch(3)
    with pytest.raises(ValueError, match="batch_size must be"):
        train.batch(0)


def test_map_sees_samples_before_batch_and_batches_after(train):
    chain = (
        train.map(lambda x, y: {"n": x["features"][0], "name": "a"})
        .batch(150)
        .map(lambda batch: (batch["n"].sum(), len(batch["name"])))
    )
    assert list(chain.loader()) == [(sum(range(150)), 150), (sum(range(150, 200)), 50)]
    assert chain.loader().dataset[7] == {"n": 7, "name": "a"}


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"a": torch.zeros(3), "b": 1}, "sample 21 has float32 [3] in x['a']; expected float32 [2], as sample 16 has"),
        ({"a": torch.zeros(2).double(), "b": 1}, "has float64 [2] in x['a']; expected float32 [2]"),
        ({"a": torch.zeros(2), "b": 1.5}, "has float in x['b']; expected int"),
        ({"a": torch.zeros(2)}, "has the fields ['a'] in x; expected the fields ['a', 'b']"),
        ({"b": 1, "a": torch.zeros(2), "c": 1}, "has the fields ['a', 'b', 'c']"),
    ],
)
def test_mapped_samples_that_differ_are_named_whatever_their_fields_order(train, odd, message):
    def change(x, y):
        usual = {"a": torch.zeros(2), "b": 1}
        return odd if x["features"] == 21 else dict(reversed(usual.items())) if x["features"] % 2 else usual, y

    with pytest.raises(PipelineError) as caught:
        list(train.map(change).batch(16).loader())
    assert message in str(caught.value)


def test_augmentation_differs_by_sample_and_epoch_and_leaves_the_models_generator_alone(train):
    loader, before = train.shuffle(0).map(noisy).batch(32).loader(), torch.get_rng_state()
    draws = np.concatenate([joined(loader)["noise"] for _ in range(2)])
    assert len(np.unique(draws)) == draws.size == 1600
    assert torch.equal(torch.get_rng_state(), before)
    other = joined(train.shuffle(0).map(noisy).batch(7).loader(rank=1, world_size=2))["noise"]
    assert (other[:, 0] == draws[1:200:2, 0]).all()


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_batches_are_the_same_with_workers_and_resume_counts_only_those_delivered(train, context, persistent):
    chain = train.shuffle(0).map(noisy).batch(5)
    plain, loader = (
        chain.loader(),
        chain.loader(num_workers=2, multiprocessing_context=context, persistent_workers=persistent),
    )
    first = list(islice(loader, 3))
    loader.load_state_dict(loader.state_dict())
    assert_same(joined([*first, *loader]), joined(plain))
    assert_same(joined(loader), joined(plain))
    del loader
    gc.collect()
    assert not multiprocessing.active_children() or all(
        "Loky" in each.name for each in multiprocessing.active_children()
    )


def test_a_slow_map_is_shared_among_workers_that_end_with_the_pass(train):
    processes = list(train.batch(4).map(slow).loader(num_workers=3))
    assert len(set(processes) - {os.getpid()}) == 3
    assert not set(processes) & {each.pid for each in multiprocessing.active_children()}


def test_a_dead_worker_raises(train):
    loader = train.batch(4).map(lambda batch: os.kill(os.getpid(), signal.SIGKILL)).loader(num_workers=1)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(loader)


def test_spawned_workers_end_cleanly_with_batches_under_way(train):
    others = set(multiprocessing.active_children())
    batches = iter(train.batch(4).map(Laborious).loader(num_workers=2, multiprocessing_context="spawn"))
    next(batches)
    workers = set(multiprocessing.active_children()) - others
    del batches
    assert len(workers) == 2
    assert {None, -signal.SIGABRT}.isdisjoint(each.exitcode for each in workers)


def test_a_result_that_cannot_leave_its_worker_raises(train):
    with pytest.raises(TypeError, match="cannot pickle 'generator'"):
        list(train.batch(4).map(lambda batch: (each for each in batch)).loader(num_workers=1))


def test_a_full_shuffle_beyond_memory_warns_and_stays_full(rows, monkeypatch):
    expected = flat(load_bundle(rows.store).train_loader)
    monkeypatch.setattr(capacity, "memory", lambda: 1000)
    with pytest.warns(UserWarning, match="Set `shuffle_buffer` to about"):
        assert flat(load_bundle(rows.store).train_loader) == expected


def test_balance_and_weight_give_each_its_due_and_resume_exactly(train):
    assert Counter(n % 10 == 0 for n in flat(train.balance("labels").shuffle(0).loader())) == {True: 100, False: 100}
    loader = train.shuffle(0).weight("worth").batch(9).loader()
    epochs = [flat(loader) for _ in range(50)]
    shares = np.bincount(np.ravel(epochs) % 4) / 10_000
    assert shares == pytest.approx([0, 1 / 6, 2 / 6, 3 / 6], abs=0.05)
    loader.set_epoch(1)
    head = flat(islice(loader, 4))
    again = train.shuffle(0).weight("worth").batch(50).loader()
    again.load_state_dict(loader.state_dict())
    assert head + flat(again) == epochs[1] != epochs[0]
    with pytest.raises(PipelineError, match="for weights weight\\(worth\\)"):
        train.shuffle(0).loader().load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="Did you mean 'kind'"):
        train.balance("knid")


def test_a_mix_has_its_shares_resumes_and_needs_one_fitted_state(rows, train, tmp_path):
    with pytest.raises(ValueError, match="they differ in the range of 'n'"):
        mix([train, numbered_rows(tmp_path, 40, 1000).manifest.split("train")])
    rows.pipeline("freeze", "data", tmp_path / "state.json")
    other = numbered_rows(tmp_path, 40, 1000, fitted_from="state.json").manifest.split("train")
    assert flat(mix([train, other]).loader()) == [*range(200), *range(1000, 1040)]
    chain = mix([train.balance("labels"), other], [2, 1]).shuffle(0).batch(16)
    expected, loader, again = flat(chain.loader()), chain.loader(), chain.loader()
    assert Counter("other" if n >= 1000 else n % 10 == 0 for n in expected) == {"other": 80, True: 80, False: 80}
    head = flat(islice(loader, 3))
    again.load_state_dict(loader.state_dict())
    assert head + flat(again) == expected


def test_mixed_texts_are_padded_to_the_longest_of_the_batch(tmp_path):
    splits = []
    for text in ("a", "bcd"):
        space = Workspace(
            tmp_path / text, recipe="text", options={"tokenizer": "bytes", "packing": False}, split={"val": 0}
        )
        (space.source / "a.txt").write_text(text)
        space.build()
        splits.append(space.manifest.split("train"))
    ((_, y),) = mix(splits).loader()
    assert y["labels"].tolist() == [[97, 256, -100, -100], [98, 99, 100, 256]]


def test_each_sample_can_be_traced_to_its_record(rows, train):
    loader = train.shuffle(0).batch(7).loader(rank=1, world_size=2)
    for batch in islice(loader, 3):
        records = train.records(loader.last_samples).to_pydict()
        assert (records["n"], records["sample_id"]) == (flat([batch]), [f"a.csv:{n + 1}" for n in flat([batch])])
    assert rows.manifest.records(["Kind"])["kind"].to_pylist() == ["a", "b"] * 100
    assert (rows.manifest.columns, rows.manifest.vocabularies) == ({"features": ["n"]}, {"labels": [0, 1]})


def test_an_images_raw_captions_come_with_each_of_its_samples(tmp_path):
    space = Workspace(tmp_path, recipe="captions", source="builtin:demo", options={"size": 2})
    space.build()
    words, records = space.manifest.vocab("words"), space.manifest.split("val").records().to_pylist()
    for ids, record in zip(space.read("val")["token_ids"], records, strict=True):
        assert {words[each] for each in ids} & {"red", "green", "blue", "yellow"} <= set(record["captions"].split())


def test_later_epochs_of_a_tiny_split_equal_a_fresh_loaders_whatever_was_done_to_earlier_batches(rows):
    used = rows.manifest.split("train").shuffle(3).batch(16).loader()
    for epoch in range(4):
        fresh = open_manifest(rows.store).split("train").shuffle(3).batch(16).loader()
        fresh.set_epoch(epoch)
        for ours, theirs in zip(used, fresh, strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
            ours[0]["features"].fill_(-1)
        used.dataset[0][0]["features"].fill_(-1)

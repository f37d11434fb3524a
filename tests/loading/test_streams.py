"""What the loader asks of CUDA, and in which order. The host stands in for the GPU, so these run anywhere."""

from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from pipeline.loading import device, prefetch
from tests.support.workspace import assert_same, joined


class Stream:
    device = torch.device("cuda", 0)

    def __init__(self, name, calls):
        self.name, self._calls, self._numbers = name, calls, count()

    def record_event(self):
        name = f"{self.name} {next(self._numbers)}"
        self._calls.append(name)
        return SimpleNamespace(name=name, synchronize=lambda: self._calls.append(f"host waits for {name}"))

    def wait_event(self, event):
        self._calls.append(f"waits for {event.name}")


@pytest.fixture
def calls(monkeypatch):
    calls, empty_like, to = [], torch.empty_like, torch.Tensor.to
    side, consumer = Stream("copy", calls), Stream("step", calls)
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "current_stream": consumer}
    for name, answer in (answers | {"device": nullcontext(), "stream": nullcontext()}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(device, "_side_stream", lambda index: side)
    monkeypatch.setattr(torch, "empty_like", lambda like, **_: empty_like(like))
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(torch.Tensor, "to", lambda self, where, **_: self if where is side.device else to(self, where))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: calls.append(f"held for {stream.name}"))
    return calls


def test_copies_run_one_ahead_and_the_host_at_most_two_steps_ahead(calls):
    for _ in device.on_device([torch.zeros(1)] * 4, torch.device("cuda")):
        calls.append("delivered")
    assert "; ".join(calls).split("; held for step; delivered; ") == [
        "copy 0; copy 1; waits for copy 0",
        "step 0; copy 2; waits for copy 1",
        "step 1; copy 3; waits for copy 2",
        "step 2; host waits for step 0; waits for copy 3",
        "step 3; host waits for step 1",
    ]


def test_a_stream_that_takes_over_within_a_load_waits_for_it_too(calls, monkeypatch):
    def cut(item):
        return (calls.append("cut") for _ in range(3))

    batches, other = device.on_device([torch.zeros(1)], torch.device("cuda"), cut=cut), Stream("other", calls)
    next(batches)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: other)
    list(batches)
    assert "; ".join(calls) == (
        "copy 0; waits for copy 0; held for step; cut; waits for copy 0; held for other; cut; cut; other 0"
    )


def test_the_side_stream_is_left_while_its_own_gpu_is_current(calls, monkeypatch):
    @contextmanager
    def noted(name, _):
        yield
        calls.append(f"left {name}")

    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, partial(noted, name))
    next(device.on_device([torch.zeros(1)], torch.device("cuda")))
    assert calls[:3] == ["copy 0", "left stream", "left device"]


def test_a_look_in_inference_mode_leaves_later_batches_fit_for_training(train, calls, monkeypatch):
    monkeypatch.setattr(prefetch, "_BLOCK_SAMPLES", 8)
    monkeypatch.setattr(prefetch, "in_order", lambda pool, jobs, *_, **__: [job() for job in jobs])  # All by helping.
    on_host = train.batch(8).loader(pin_memory=False)
    sent = device.on_device([torch.zeros(1)] * 4, torch.device("cuda"), torch.clone)
    for batches in ((x["features"] for x, _ in on_host), sent):
        with torch.inference_mode():
            next(batches), next(batches)
        assert {each.is_inference() for each in batches} == {False}


@pytest.mark.parametrize("where", ["cuda", None])
@pytest.mark.parametrize("mapped", [False, True])
def test_loads_are_cut_into_the_hosts_batches_each_with_its_own_storage(train, calls, monkeypatch, where, mapped):
    monkeypatch.setattr(prefetch, "_BLOCK_SAMPLES", 32)
    chain = train.shuffle(0).batch(7)
    batches = list((chain.map(lambda x, y: (x, y)) if mapped else chain).loader(device=where))
    assert ("copy 0" in calls) == bool(where)
    assert [len(x["features"]) for x, _ in batches] == [7] * 28 + [4]
    assert_same(joined(batches), joined(chain.loader(pin_memory=False)))
    assert all(each.untyped_storage().nbytes() == each.nbytes for x, y in batches for each in (x | y).values())

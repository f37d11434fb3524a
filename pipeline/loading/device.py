"""Sends batches to a device, ahead of the consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import torch

from pipeline.loading.maps import each_leaf
from pipeline.loading.pinning import has_gpu, index_of
from pipeline.store.fields import Affine, Field, Fields

T = TypeVar("T")

_MOST_QUEUED = 2  # A loop that never waits for the GPU would otherwise fill its memory with batches.


def compact(fields: Fields) -> dict[str, Field]:
    """The fields that are stored in a smaller type, as they are stored."""
    plain = {name: field for name, field in fields.items() if field.step is None or isinstance(field.step, Affine)}
    return {name: replace(field, dtype=field.stored, step=None) for name, field in plain.items() if field.stored}


def finished(load: dict[str, torch.Tensor], unfinished: Fields) -> dict[str, torch.Tensor]:
    """The same roundings, in the same order, as on the host."""
    for name, field in unfinished.items():
        load[name] = values = load[name].to(getattr(torch, field.dtype))
        if isinstance(step := field.step, Affine):
            values.mul_(step.scale)
            if step.shift:
                values.add_(step.shift)
    return load


@cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """One for good, since memory that is freed is used again only on its own stream."""
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


def find_device(device: str | int | torch.device | None) -> torch.device | None:
    """None for the host."""
    if device is None or (found := torch.device(device)).type == "cpu":
        return None
    if found.type == "cuda" and not has_gpu():
        raise ValueError(f"device is {device!r}, and torch finds no GPU here.")
    return found


def on_device(
    items: Iterable[T],
    device: torch.device,
    finish: Callable[[T], T] = lambda item: item,
    cut: Callable[[T], Iterable[Any]] = lambda item: [item],
) -> Iterator[Any]:
    """Copies and finishes each item on a side stream, while the consumer works on the batches of the one before."""

    def move(values: Any) -> Any:
        return values.to(device, non_blocking=device.type == "cuda") if isinstance(values, torch.Tensor) else values

    if device.type != "cuda":
        yield from chain.from_iterable(cut(finish(each_leaf(move, item))) for item in items)
        return
    side = _side_stream(index_of(device))
    device, used = side.device, deque[torch.cuda.Event]()

    def send(item: T) -> tuple[T, torch.cuda.Event]:
        # Without its device, leaving the stream would open the first GPU, in every rank.
        with torch.cuda.device(device), torch.cuda.stream(side), torch.inference_mode(False):
            return finish(each_leaf(move, item)), side.record_event()

    sent: Iterator[Any] = chain(map(send, items), [None])  # In pairs, so that the next is always on its way.
    for (item, ready), _ in pairwise(sent):
        batches = chain.from_iterable(map(cut, [item]))  # None is cut before its stream has been told to wait.
        yield from (batch for _, batch in zip(_handing_over(item, ready, device), batches, strict=False))
        used.append(torch.cuda.current_stream(device).record_event())
        if len(used) > _MOST_QUEUED:
            used.popleft().synchronize()


def _handing_over(item: Any, ready: torch.cuda.Event, device: torch.device) -> Iterator[None]:
    """At each step, makes the item safe to read on the consumer's stream, which may have changed."""
    known = set()
    while True:
        if (consumer := torch.cuda.current_stream(device)) not in known:
            known.add(consumer)
            consumer.wait_event(ready)
            each_leaf(partial(_used_on, consumer), item)
        yield


def _used_on(stream: torch.cuda.Stream, values: Any) -> None:
    """Otherwise its memory could be given out again on the side stream while the consumer still reads it."""
    if isinstance(values, torch.Tensor):
        values.record_stream(stream)

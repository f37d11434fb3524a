"""Sends batches to a device, ahead of the consumer."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from pipeline.loading.maps import each_leaf
from pipeline.store.fields import Affine, Field, Fields
from pipeline.threads import threaded


def compact(fields: Fields) -> dict[str, Field]:
    """The fields that are stored in a smaller type, as they are stored."""
    plain = {name: field for name, field in fields.items() if field.step is None or isinstance(field.step, Affine)}
    return {name: replace(field, dtype=field.stored, step=None) for name, field in plain.items() if field.stored}


def _finish(field: Field, stored: torch.Tensor) -> torch.Tensor:
    """The same roundings, in the same order, as on the host."""
    values = stored.to(getattr(torch, field.dtype))
    if isinstance(step := field.step, Affine):
        values = values.mul_(step.scale).add_(step.shift) if step.shift else values.mul_(step.scale)
    return values


def has_gpu() -> bool:
    """`torch.cuda.is_available` would start the driver, and processes that are forked later could then not."""
    return torch.cuda.device_count() > 0


def _pin(values: Any) -> Any:
    """A map may return anything. Pinning keeps strides, and can't copy into those of `expand`."""
    if not (isinstance(values, torch.Tensor) and values.is_cpu and values.layout == torch.strided):
        return values
    return (values.contiguous() if 0 in values.stride() else values).pin_memory()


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


def pinned(batches: Iterable[Any]) -> Iterator[Any]:
    index = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        with torch.cuda.device(index):  # A new thread would otherwise open the first GPU, in every rank.
            return each_leaf(_pin, batch)

    return threaded(pin, batches, 2)


def on_device(batches: Iterable[Any], device: torch.device, unfinished: Fields) -> Iterator[Any]:
    """A thread pins each batch, copies it on a side stream, and finishes the `unfinished` fields there."""
    stream = None
    if device.type == "cuda":
        stream = _side_stream(torch.cuda.current_device() if device.index is None else device.index)
    target = stream.device if stream else device

    def move(values: Any) -> Any:
        if not isinstance(values, torch.Tensor):
            return values
        return _pin(values).to(target, non_blocking=True) if stream and values.is_cpu else values.to(target)

    def send(batch: Any) -> tuple[Any, Any]:
        with (
            torch.cuda.device(target) if stream else nullcontext(),
            torch.cuda.stream(stream) if stream else nullcontext(),
        ):
            batch = each_leaf(move, batch)
            for side in batch if unfinished else ():
                side.update({name: _finish(unfinished[name], side[name]) for name in side.keys() & unfinished.keys()})
            return batch, stream and stream.record_event()

    for batch, ready in threaded(send, batches, 2):
        if stream:
            consumer = torch.cuda.current_stream(target)
            consumer.wait_event(ready)
            each_leaf(partial(_used_on, consumer), batch)
        yield batch


def _used_on(stream: torch.cuda.Stream, values: Any) -> None:
    """Otherwise its memory could be given out again on the side stream while the consumer still reads it."""
    if isinstance(values, torch.Tensor):
        values.record_stream(stream)

"""Batches in pinned memory, from which a GPU copies while the host goes on."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.loading.maps import each_leaf
from pipeline.threads import threaded

T = TypeVar("T")


def has_gpu() -> bool:
    """`torch.cuda.is_available` would start the driver, and processes that are forked later could then not."""
    return torch.cuda.device_count() > 0


def index_of(gpu: torch.device) -> int:
    return torch.cuda.current_device() if gpu.index is None else gpu.index


def pinning_for(device: torch.device | None, pin_memory: bool) -> int | None:
    """The GPU that batches are pinned for, if any."""
    if device is None:  # A GPU that was counted may still not start.
        return torch.cuda.current_device() if pin_memory and torch.cuda.is_available() else None
    return index_of(device) if device.type == "cuda" else None


def beside(gpu: int | None, work: Callable[..., T]) -> Callable[..., T]:
    """For another thread, which would otherwise open the first GPU, in every rank."""

    def there(*arguments: Any) -> T:
        with torch.cuda.device(gpu):
            return work(*arguments)

    return work if gpu is None else there


def pinned(values: NDArray[Any]) -> torch.Tensor:
    """torch's own copy would start a team of threads for each reading thread."""
    tensor = torch.empty_like(torch.from_numpy(values), device="cpu", pin_memory=True)
    np.copyto(tensor.numpy(), values)
    return tensor


def _pin(values: Any) -> Any:
    """A map may return anything. Pinning keeps strides, and can't copy into those of `expand`."""
    if not (isinstance(values, torch.Tensor) and values.is_cpu and values.layout == torch.strided):
        return values
    return (values.contiguous() if 0 in values.stride() else values).pin_memory()


def pinned_batches(batches: Iterable[Any], gpu: int) -> Iterator[Any]:
    """Those that maps have made."""
    return threaded(beside(gpu, partial(each_leaf, _pin)), batches, 2)

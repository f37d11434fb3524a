"""Memory for large batches, used again once the caller has let go of it."""

import weakref
from collections import deque
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_WORTH_KEEPING = 1 << 20


class Buffers:
    """The allocator returns large blocks to the system, and faulting them in again costs more than a gather."""

    def __init__(self, most: int = 8) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=most)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array that is the caller's alone, for as long as it or any view or tensor of it lives."""
        size = prod(shape) * np.dtype(dtype).itemsize
        if size < _WORTH_KEEPING:
            return np.empty(shape, dtype)
        try:
            block = self._free.pop()  # The last one returned is the likeliest to be in the CPU's cache.
        except IndexError:
            block = None
        if block is None or len(block) < size:
            block = np.empty(size, np.uint8)
        # Through a memoryview, `owner` rather than `block` becomes the base of every later view.
        owner = np.frombuffer(block.data[:size], dtype)
        weakref.finalize(owner, self._free.append, block).atexit = False
        return owner.reshape(shape)

"""A split as PyTorch's `Dataset`, and arrays as its tensors."""

import operator
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from pipeline.loading.chain import Chain
from pipeline.loading.maps import Maps
from pipeline.loading.sampler import Ticket
from pipeline.loading.sequences import Batch
from pipeline.loading.single import Pair, Single, Tensors, singly

Own = Callable[[Any], torch.Tensor]
"""Makes a tensor with a storage of its own, so that saving or changing one batch leaves the rest."""
Row = tuple[Batch, int]

_AHEAD_SAMPLES, _AHEAD_BYTES = 256, 1 << 20
_LEAST_AHEAD = 16  # Fewer are quicker one by one.


def _copied(values: Any) -> torch.Tensor:
    return torch.from_numpy(values.copy("K"))


class SplitDataset(Dataset[Any]):
    """A split's samples, in order, after the chain's maps of samples."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.maps, self._size = chain, Maps(chain), len(chain.samples)
        fields = chain.samples.fields
        self._sides = [[name for name in fields if fields[name].target == target] for target in (False, True)]
        size = chain.samples.reader.small_bytes + chain.samples.reader.large_bytes
        self._most_ahead = max(min(_AHEAD_SAMPLES, _AHEAD_BYTES // max(size, 1)), 1)
        self._ahead: tuple[int, Sequence[Row]] = -2, ()  # One value, so that threads may share it.
        self._walked = 0
        self._is_ragged = bool(chain.samples.packing and chain.samples.packing[0].join != "fill")
        self._single: Single | None = None

    def __len__(self) -> int:
        return self._size

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_single": None}  # Addresses mean nothing in another process.

    def __getitem__(self, index: int) -> Any:
        """Samples cost less in numbers, so a walk in order reads further and further ahead."""
        number, (start, rows) = self._number(index), self._ahead
        if not 0 <= number - start < len(rows):
            last = len(rows) or 1
            count = self._walked = min(self._walked + last, self._most_ahead) if number == start + last else 1
            if (single := self._single or self._singly()) and (count < _LEAST_AHEAD or self._is_ragged):
                self._ahead = number, ()
                return self._mapped(number, single(number)) if self.chain.sample_maps else single(number)
            self._ahead = start, rows = number, self._rows(range(number, min(number + count, self._size)))
        return self._sample(number, *rows[number - start], own=_copied)

    def _singly(self) -> Single | None:
        self._single = self._single or singly(self.chain.samples)
        return self._single

    def _number(self, index: int) -> int:
        if not -(size := self._size) <= (number := operator.index(index)) < size:
            raise IndexError(f"Sample {number} is out of range: {self.chain.samples.name} has {size:,} samples.")
        return number % size

    def _rows(self, numbers: Sequence[int]) -> list[Row]:
        block = self.chain.samples.block(np.array(numbers, np.int64))
        if len(numbers) > 1 and block.are_alike(0, len(numbers)):
            return list(zip(repeat(block.read()), range(len(numbers))))
        return [(block.read(at, at + 1), 0) for at in range(len(numbers))]  # A sequence by itself has no padding.

    def _sample(self, number: int, batch: Batch, row: int, own: Own = torch.from_numpy) -> Any:
        return self._mapped(number, self.pair(batch, lambda values: own(values[row, ...])))

    def _mapped(self, number: int, sample: Pair) -> Any:
        epoch = random.getrandbits(63) if self.maps.take_rng else 0  # It is unknown, and augmentations must vary.
        return self.maps.sample(sample, epoch, number)

    def __getitems__(self, indices: Any) -> Any:
        """A finished batch for a ticket. Any other `DataLoader` asks with a list, and gets samples."""
        if isinstance(indices, Ticket):
            return self.read(indices)()
        if self._is_ragged and self._singly():
            return list(map(self.__getitem__, indices))
        numbers = list(map(self._number, indices))
        return [self._sample(number, *row) for number, row in zip(numbers, self._rows(numbers), strict=True)]

    def read(self, ticket: Ticket) -> Callable[[], Any]:
        """Reads a batch now, and returns what applies the maps to it."""
        epoch, positions = ticket
        if empty := not len(positions) and self.chain.has_maps:  # Maps get a sample, whose result is then emptied.
            positions = np.zeros(1, np.int64)
        batch = self.pair(self.chain.samples.block(self.chain.numbers(epoch, positions)).read())
        return partial(self.maps.batch, batch, epoch, positions, empty) if self.chain.has_maps else lambda: batch

    def pair(self, batch: Mapping[str, Any], own: Own = torch.from_numpy) -> Pair:
        x, y = self._sides
        return {name: own(batch[name]) for name in x}, {name: own(batch[name]) for name in y}

    def pairs(self, load: Mapping[str, Any], size: int, own: Own = torch.from_numpy) -> Iterator[Pair]:
        """Cuts a load into batches: a single one now, and several as they are asked for."""
        count = len(next(iter(load.values()))) // size
        if count <= 1:
            return iter([self.pair(load, own)])

        def side(names: list[str]) -> Iterator[Tensors]:  # No Python code runs for each batch.
            columns = [map(own, load[name].reshape(count, size, *load[name].shape[1:])) for name in names]
            return map(dict, map(zip, repeat(names), zip(*columns, strict=True) if names else repeat((), count)))

        return zip(side(self._sides[0]), side(self._sides[1]), strict=True)

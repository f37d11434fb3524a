"""A split as PyTorch's `Dataset`, and arrays as its tensors."""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from pipeline.loading.chain import Chain
from pipeline.loading.maps import Maps
from pipeline.loading.sampler import Ticket

Tensors = dict[str, torch.Tensor]
Pair = tuple[Tensors, Tensors]
Own = Callable[[Any], torch.Tensor]
"""Makes a tensor with a storage of its own, so that saving or changing one batch leaves the rest."""


class SplitDataset(Dataset[Any]):
    """A split's samples, in order, after the chain's maps of samples."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.maps = chain, Maps(chain)
        fields = chain.samples.fields
        self._sides = [[name for name in fields if fields[name].target == target] for target in (False, True)]

    def __len__(self) -> int:
        return len(self.chain.samples)

    def __getitem__(self, index: int) -> Any:
        return self._some([index])[0]

    def _some(self, indices: Any) -> list[Any]:
        samples, size, numbers = self.chain.samples, len(self), list(map(operator.index, indices))
        for number in (number for number in numbers if not -size <= number < size):
            raise IndexError(f"Sample {number} is out of range: {samples.name} has {size:,} samples.")
        block, found = samples.block(np.array(numbers, np.int64) % max(size, 1)), []
        whole = None if samples.packing else block.read()  # A sequence by itself has no padding.
        for at, number in enumerate(numbers):
            batch, row = (whole, at) if whole else (block.read(at, at + 1), 0)
            pair = tuple({name: torch.from_numpy(batch[name][row, ...]) for name in names} for names in self._sides)
            found.append(self.maps.sample(pair, 0, number % size))
        return found

    def __getitems__(self, indices: Any) -> Any:
        """A finished batch for a ticket. Any other `DataLoader` asks with a list, and gets samples."""
        if not isinstance(indices, Ticket):
            return self._some(indices)
        return self.read(indices)()

    def read(self, ticket: Ticket) -> Callable[[], Any]:
        """Reads a batch now, and returns what applies the maps to it."""
        epoch, positions = ticket
        if empty := not len(positions) and self.chain.has_maps:  # Maps get a sample, whose result is then emptied.
            positions = np.zeros(1, np.int64)
        batch = self.pair(self.chain.samples.block(self.chain.numbers(epoch, positions)).read())
        return partial(self.maps.batch, batch, epoch, positions, empty) if self.chain.has_maps else lambda: batch

    def pair(self, batch: Mapping[str, Any], own: Own = torch.from_numpy) -> Pair:
        x, y = ({name: own(batch[name]) for name in names} for names in self._sides)
        return x, y

    def pairs(self, load: Mapping[str, Any], size: int, own: Own = torch.from_numpy) -> Iterator[Pair]:
        """Cuts a load into batches: a single one now, and several as they are asked for."""
        count = len(next(iter(load.values()))) // size
        if count <= 1:
            return iter([self.pair(load, own)])

        def side(names: list[str]) -> Iterator[Tensors]:  # No Python code runs for each batch.
            columns = [map(own, load[name].reshape(count, size, *load[name].shape[1:])) for name in names]
            return map(dict, map(zip, repeat(names), zip(*columns, strict=True) if names else repeat((), count)))

        return zip(side(self._sides[0]), side(self._sides[1]), strict=True)

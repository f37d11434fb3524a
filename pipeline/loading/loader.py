"""The reader, as PyTorch's `Dataset` and `DataLoader`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, Sampler

from pipeline.loading.order import Order, Positions
from pipeline.loading.prefetch import read_ahead
from pipeline.loading.samples import Samples
from pipeline.store.settings import LoaderSettings

Tensors = dict[str, torch.Tensor]
Pair = tuple[Tensors, Tensors]


def _pinned(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).pin_memory()


class SplitDataset(Dataset[Pair]):
    """A split's samples, in order."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        fields = samples.version.fields
        self.inputs = [name for name, field in fields.items() if not field.target]
        self.targets = [name for name, field in fields.items() if field.target]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Pair:
        number, size = operator.index(index), len(self)
        if not -size <= number < size:
            raise IndexError(f"Sample {number} is out of range: {self.samples.split} has {size:,} samples.")
        batch = self.samples.block(np.array([number % size])).read()
        x, y = (
            {name: torch.from_numpy(batch[name][0, ...]) for name in names} for names in (self.inputs, self.targets)
        )
        return x, y


class EpochSampler(Sampler[int]):
    """Each pass is a new epoch."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self._epoch = 0

    def __len__(self) -> int:
        return self.order.size

    def __iter__(self) -> Iterator[int]:
        epoch = self.start_epoch()
        for start in range(0, len(self), 4096):
            yield from self.order.at(epoch, np.arange(start, min(start + 4096, len(self)))).tolist()

    def set_epoch(self, epoch: int) -> None:
        self._epoch = operator.index(epoch)

    def start_epoch(self) -> int:
        self._epoch += 1
        return self._epoch - 1


class Loader(DataLoader[Pair]):
    """Yields `(x, y)`, dicts of tensors that are the caller's to keep and change.

    Version, seed and epoch fix the batches. They are gathered whole, on threads: worker processes would
    cost more than the gather, so `num_workers` is a ceiling that reading never needs to reach.
    """

    dataset: SplitDataset
    sampler: EpochSampler
    batch_size: int

    def __init__(self, samples: Samples, seed: int | None, settings: LoaderSettings, drop_last: bool) -> None:
        workers = settings.num_workers
        super().__init__(
            SplitDataset(samples),
            batch_size=settings.batch_size,
            sampler=EpochSampler(Order(len(samples), seed)),
            drop_last=drop_last,
            num_workers=workers,
            pin_memory=settings.pin_memory and torch.cuda.is_available(),
            persistent_workers=settings.persistent_workers and workers > 0,
            prefetch_factor=settings.prefetch_factor if workers else None,
        )

    def check_worker_number_rationality(self) -> None:
        """DataLoader warns of more workers than cores. A ceiling may be as high as it likes."""

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Later passes count on from it."""
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Pair]:  # type: ignore[override]
        return self._batches(self.sampler.start_epoch())

    def _batches(self, epoch: int) -> Iterator[Pair]:
        dataset, size = self.dataset, self.batch_size
        total = len(dataset) - (len(dataset) % size if self.drop_last else 0)
        tensor = _pinned if self.pin_memory else torch.from_numpy

        def numbers(start: int, stop: int) -> Positions:
            return self.sampler.order.at(epoch, np.arange(start, stop))

        for load in read_ahead(dataset.samples, numbers, total, size):
            inputs = [(name, load[name]) for name in dataset.inputs]
            targets = [(name, load[name]) for name in dataset.targets]
            for start in range(0, len(next(iter(load.values()))), size):
                rows = slice(start, start + size)
                yield (
                    {name: tensor(values[rows]) for name, values in inputs},
                    {name: tensor(values[rows]) for name, values in targets},
                )

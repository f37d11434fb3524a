"""Other ways to deliver the same samples."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch.utils.data import Dataset

from pipeline import open_manifest


def as_tensordict(store: Path, folder: Path) -> TensorDict:
    """The train split's finished samples, memory-mapped."""
    split = open_manifest(store).split("train")
    loader = split.batch(256).loader()
    x, y = loader.dataset[0]
    shutil.rmtree(folder, ignore_errors=True)
    mapped = TensorDict({**x, **y}).expand(len(split)).memmap_like(str(folder))
    for number, (x, y) in enumerate(loader):
        mapped[number * 256 : number * 256 + 256] = TensorDict({**x, **y}, [len(next(iter(y.values())))])
    return mapped


def indexed_by_batch(mapped: TensorDict, size: int) -> Iterator[tuple[Any, Any]]:
    order = torch.randperm(len(mapped))
    for start in range(0, len(order), size):
        yield mapped[order[start : start + size]], None


class PerSample(Dataset[Any]):
    """A list of ready tensors in RAM, which is the best that a per-sample `Dataset` can do."""

    def __init__(self, store: Path) -> None:
        self.samples = []
        for x, y in open_manifest(store).split("train").batch(256).loader():
            rows = (zip(*(values.clone().unbind() for values in side.values()), strict=True) for side in (x, y))
            for inputs, targets in zip(*rows, strict=True):
                self.samples.append((dict(zip(x, inputs, strict=True)), dict(zip(y, targets, strict=True))))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        return self.samples[index]

"""Other ways to deliver the same samples."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch.utils.data import Dataset

from benchmarks.measure import HOME, MANY_ROUNDS, race
from pipeline import load_bundle, open_manifest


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


def gathered(arrays: dict[str, Any], size: int) -> Iterator[tuple[Any, Any]]:
    """No files, no checks and no scaling, on one thread."""
    order = torch.randperm(len(arrays["labels"])).numpy()
    for rows in (order[start : start + size] for start in range(0, len(order), size)):
        yield {name: torch.from_numpy(values.take(rows, axis=0)) for name, values in arrays.items()}, None


def race_table(work: str, store: Path, size: int) -> tuple[TensorDict, dict[str, Any]]:
    """Against the fastest peer, and against the ceiling. Returns what those two read."""
    mapped, ours = as_tensordict(store, HOME / "tensordict"), load_bundle(store, batch_size=size).train_loader
    arrays = {name: values.numpy().copy() for name, values in mapped.items()}
    os.sync()
    race(work, ours, "TensorDict memmap", partial(indexed_by_batch, mapped, size), 2, 0.5, MANY_ROUNDS)
    race(work, ours, "gathering ready values in RAM", partial(gathered, arrays, size), None, 0.5, MANY_ROUNDS)
    return mapped, arrays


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

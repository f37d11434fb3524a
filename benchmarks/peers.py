"""Other ways to deliver the same samples."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch.utils.data import Dataset

from benchmarks.measure import HOME, MANY_ROUNDS, consume, race, rate, report_rates, side_by_side
from pipeline import load_bundle, open_manifest
from pipeline.machine import cores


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


def _bare_loop(loader: Any, name: str) -> Callable[[], float]:
    """What gathering and finishing one field allow: each core reads its own batches, with no order or queue."""
    samples, size = loader.dataset.chain.samples, loader.batch_size
    readers = [samples.with_fields({name: samples.fields[name]}) for _ in range(cores())]
    random, count = np.random.default_rng(), min(len(samples), 400_000) // cores()
    step = min(count, 32768)

    def read(own: Any) -> int:
        blocks = (own.block(random.integers(len(samples), size=step)) for _ in range(-(-count // step)))
        batches = (block.read(at, at + size)[name] for block in blocks for at in range(0, block.size, size))
        return sum(consume(({name: torch.from_numpy(batch)}, None)) for batch in batches)

    def run() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(cores()) as pool:
            return sum(pool.map(read, readers)) / (time.perf_counter() - start)

    return run


def race_bare_loop(work: str, loader: Any, name: str, mapped: TensorDict) -> None:
    peer = partial(indexed_by_batch, mapped, loader.batch_size)
    rates = side_by_side({"ours": _bare_loop(loader, name), "peer": lambda: rate(peer(), 2)}, MANY_ROUNDS)
    report_rates(work, "TensorDict memmap", rates, None)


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

"""Starting, resuming, workers, memory and a cold disk."""

import gc
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.captions import images, singly_captioned
from benchmarks.measure import MANY_ROUNDS, private_memory, race, report, side_by_side
from benchmarks.tables import built_table
from pipeline import load_bundle, open_manifest
from pipeline.loading.plan import Stretch
from pipeline.loading.prefetch import read_ahead


def _first_batch(store: Path, resume: Any) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        batches = iter(load_bundle(store, batch_size=256, resume=resume).train_loader)
        next(batches)
        times.append(time.perf_counter() - start)
        del batches
        gc.collect()
    return sorted(times)[10]


def start_and_resume() -> None:
    stores = {"few": built_table(100_000, 4), "many": built_table(10_000_000, 4)}
    bundles = {name: load_bundle(store) for name, store in stores.items()}
    states = {
        n: {**b.train_loader.state_dict(), "position": b.train_sample_count * 9 // 10} for n, b in bundles.items()
    }
    for work, resumes in (("open to first batch", dict.fromkeys(stores)), ("resume at 90%", states)):
        few, many = side_by_side({name: partial(_first_batch, stores[name], resumes[name]) for name in stores}).values()
        report(
            f"{work}, 10M rows", f"{many * 1e3:.1f} ms", f"100k rows: {few * 1e3:.1f} ms", many / few, 2, at_most=True
        )


def memory() -> None:
    loader, sizes = load_bundle(built_table(10_000_000, 4), batch_size=256).train_loader, []
    for _ in range(10):
        for _ in loader:
            pass
        sizes.append(private_memory(psutil.Process()))
    report(
        "private memory after epoch 10",
        f"{sizes[-1] / 1e6:,.0f} MB",
        f"after epoch 1: {sizes[0] / 1e6:,.0f} MB",
        sizes[-1] / sizes[0],
        1.05,
        True,
    )


def _unchanged(x: Any, y: Any) -> Any:
    return x, y


def _slow(x: Any, y: Any) -> Any:
    sum(range(300_000))
    return x, y


def workers() -> None:
    train = open_manifest(built_table(500_000, 64)).split("train").shuffle(0).batch(256)
    for work, chain, goal in (
        ("no map", train, 0.5),
        ("a quick map", train.map(_unchanged), 0.5),
        ("a slow map", train.map(_slow), None),
    ):
        race(f"two workers, {work}", chain.loader(num_workers=2), "none", chain.loader, goal)


def bookkeeping() -> None:
    loader = load_bundle(built_table(500_000, 64), batch_size=256).train_loader
    dataset, whole = loader.dataset, Stretch(0, len(loader.dataset) // 256 * 256, 256)

    def bare() -> Iterator[Any]:
        def numbers(start: int, stop: int) -> Any:
            return dataset.chain.numbers(0, torch.arange(start, stop).numpy())

        for batches in read_ahead(dataset.chain.samples, numbers, whole, None, dataset.pairs):
            yield from batches

    race("the loader, with state and ranks", loader, "its bare reader", bare, 0.95, turns=MANY_ROUNDS)


def cold_disk() -> None:
    _cold_epochs("images with five captions", images()[1])
    _cold_epochs("images with one caption", singly_captioned())


def _cold_epochs(work: str, store: Path) -> None:
    shards = sorted(store.glob("shards/*.parquet"))

    def from_cold(read: Any) -> float:
        gc.collect()  # Mapped pages can't be dropped.
        for path in shards:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(read)

    def timed(read: Any) -> float:
        start = time.perf_counter()
        return read() / (time.perf_counter() - start) / 1e6

    def in_sequence() -> int:
        buffer = bytearray(8 << 20)
        for path in shards:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return sum(path.stat().st_size for path in shards)

    def epoch(buffer: int | None) -> int:
        bundle = load_bundle(store, batch_size=64, shuffle_buffer=buffer)
        for _ in bundle.train_loader:
            pass
        return bundle.manifest.stored.splits["train"].records * 3 * 299 * 299

    train, outputs = open_manifest(store).stored.splits["train"], [torch.ones(64, 3, 299, 299) for _ in range(2)]

    def filling() -> int:
        for step in range(train.samples // 64):
            outputs[step % 2].fill_(step)
        return train.records * 3 * 299 * 299

    readers = {"disk": in_sequence, "buffered": partial(epoch, 1024), "fully": partial(epoch, None)}
    cold = {name: partial(from_cold, read) for name, read in readers.items()}
    rates = side_by_side({**cold, "warm": partial(timed, readers["buffered"]), "fill": partial(timed, filling)}, 7)
    for name, how, goal in (
        ("buffered", "cold, shuffled in a buffer", 0.5),
        ("fully", "cold, shuffled fully", None),
        ("warm", "from memory", None),
        ("fill", "only filling as many batches with a constant", None),
    ):
        disk = f"the disk, in sequence: {rates['disk']:,.0f}"
        report(f"{work}, {how}", f"{rates[name]:,.0f} MB/s", disk, rates[name] / rates["disk"], goal)


BENCHMARKS = (start_and_resume, memory, workers, bookkeeping, cold_disk)

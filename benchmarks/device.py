"""Batches that end on a GPU. Without one, these do nothing."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import torch

from benchmarks import captions, text
from benchmarks.beatmaps import built_songs
from benchmarks.measure import HOME, built, keep_memory, rate, report_rates, side_by_side
from benchmarks.peers import as_tensordict, indexed_by_batch
from benchmarks.tables import built_table
from pipeline import load_bundle

Move = Callable[[Any], Any]
Peer = Callable[[Move], Iterable[Any]]

SECONDS, TURNS = 0.3, 7


def _sent(values: Any) -> Any:
    return values.to("cuda", non_blocking=True)


def _pinned_and_sent(values: Any) -> Any:
    return _sent(values.pin_memory())


def _read(batch: Any) -> int:
    """Reads every value once, on the GPU."""
    x, y = batch
    for values in (*x.values(), *(y or {}).values()):
        (values if values.is_cuda else _sent(values)).max()
    return len(values)


def _rate(batches: Callable[[], Iterable[Any]], step: Callable[[Any], int] = _read) -> float:
    torch.cuda.synchronize()
    start, found, queued = time.perf_counter(), rate(batches(), SECONDS, step), time.perf_counter()
    torch.cuda.synchronize()  # What is still queued counts too.
    return found * (queued - start) / (time.perf_counter() - start)


def _race(work: str, store: Path, size: int, peer: Peer, goal: float | None) -> None:
    """The peer gets the best of: pinning or not, and one thread or all."""
    keep_memory()
    ways = {"ours": {"device": "cuda"}, "pinned": {}, "pageable": {"pin_memory": False}}
    loaders = {name: load_bundle(store, batch_size=size, **way).train_loader for name, way in ways.items()}
    cores = torch.get_num_threads()

    def theirs(move: Move, threads: int) -> float:
        torch.set_num_threads(threads)
        found = _rate(partial(peer, move))
        torch.set_num_threads(cores)
        return found

    peers = {f"{m.__name__}, {n}": partial(theirs, m, n) for m in (_sent, _pinned_and_sent) for n in {1, cores}}
    rates = side_by_side({name: partial(_rate, each.__iter__) for name, each in loaders.items()} | peers, TURNS)
    best = max(rates[name] for name in peers)
    report_rates(f"{work}, to a GPU", "TensorDict memmap", {"ours": rates["ours"], "peer": best}, goal)
    unaided = {"ours": rates["pinned"], "peer": rates["pageable"]}
    report_rates("the same, pinned and sent by the caller", "`pin_memory=False`", unaided, None)
    _fed(loaders["ours"])


def _fed(loader: Any) -> None:
    """A step of some milliseconds that waits for its result, as one that logs its loss does."""
    matrix, first = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16), next(iter(loader))

    def step(batch: Any) -> int:
        size = _read(batch)
        (matrix @ matrix @ matrix)[0, 0].item()
        return size

    resident = partial(repeat, first)
    rates = side_by_side({"ours": partial(_rate, loader.__iter__, step), "peer": partial(_rate, resident, step)}, TURNS)
    report_rates("the same, into a training step", "one batch that stays on the GPU", rates, None)


def _ready_values(work: str, store: Path, goals: dict[int, float | None]) -> None:
    mapped = as_tensordict(store, HOME / "tensordict")

    def batches(size: int, move: Move) -> Iterator[Any]:
        return ((move(x), None) for x, _ in indexed_by_batch(mapped, size))

    for size, goal in goals.items():
        _race(f"{work}, batch {size:,}", store, size, partial(batches, size), goal)


def to_a_gpu() -> None:
    if not torch.cuda.is_available():
        return
    _ready_values("500k x 64 table", built_table(500_000, 64), {256: 2, 4096: 2})
    _ready_values("beatmaps", built_songs(), {16: 2, 256: 2})
    _ready_values("packed text", built(*text.documents()), {text.BATCH: None})
    store = captions.images()[1]
    _race("COCO, batch 64", store, captions.BATCH, partial(captions.scaled, *captions.as_pixels(store)), 1)


BENCHMARKS = (to_a_gpu,)

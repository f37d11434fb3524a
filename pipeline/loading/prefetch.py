"""Reads an epoch's batches ahead of the consumer, on threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from pipeline.loading.order import Positions
from pipeline.loading.reader import Batch, Block
from pipeline.loading.samples import Samples

T = TypeVar("T")

_BLOCK_SAMPLES = 16384  # Enough that the fixed cost of each numpy call no longer counts.
_BLOCK_BYTES = 8 << 20
_LOAD_BYTES = 12 << 20  # Enough that handing work to a thread no longer counts.
_MOST_THREADS = 4  # More than these only queue for memory.


def read_ahead(
    samples: Samples, numbers: Callable[[int, int], Positions], total: int, batch_size: int
) -> Iterator[Batch]:
    """Yields positions 0 .. total-1 in loads of whole batches. `numbers(start, stop)` says which samples."""
    reader = samples.reader

    def whole_batches(count: int) -> int:
        return max(1, count // batch_size) * batch_size

    block_size = whole_batches(min(_BLOCK_SAMPLES, _BLOCK_BYTES // max(reader.small_bytes, 1)))
    load_size = whole_batches(_LOAD_BYTES // reader.large_bytes) if reader.large_bytes else block_size

    def block(start: int) -> Block:
        return samples.block(numbers(start, min(start + block_size, total)))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="shardwright")
    try:
        jobs = (partial(block, start) for start in range(0, total, block_size))
        if reader.large_bytes:
            loads = (
                partial(each.read, start, start + load_size)
                for each in _in_order(pool, jobs, 1)
                for start in range(0, each.size, load_size)
            )
            yield from _in_order(pool, loads, threads + 1)
        else:
            yield from (each.read() for each in _in_order(pool, jobs, threads + 1))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _in_order(pool: Executor, jobs: Iterable[Callable[[], T]], ahead: int) -> Iterator[T]:
    running: deque[Future[T]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()

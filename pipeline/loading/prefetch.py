"""Reads an epoch's batches ahead of the consumer, on threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from pipeline.loading.order import Positions
from pipeline.loading.reader import Block
from pipeline.loading.samples import Samples
from pipeline.loading.sequences import Batch, Sequences
from pipeline.threads import in_order, thread_count

_BLOCK_SAMPLES = 32768  # Enough that the fixed cost of each numpy call no longer counts.
_BLOCK_BYTES = 9 << 20
_LOAD_BYTES = 12 << 20  # Enough that handing work to a thread no longer counts.


def read_ahead(
    samples: Samples, numbers: Callable[[int, int], Positions], total: int, batch_size: int
) -> Iterator[Batch]:
    """Yields positions 0 .. total-1 in loads of whole batches. `numbers(start, stop)` says which samples."""
    reader = samples.reader

    def whole_batches(count: int) -> int:
        return max(1, count // batch_size) * batch_size

    block_size = whole_batches(min(_BLOCK_SAMPLES, _BLOCK_BYTES // max(reader.small_bytes, 1)))
    load_size = whole_batches(_LOAD_BYTES // reader.large_bytes) if reader.large_bytes else block_size

    def block(start: int) -> Block | Sequences:
        return samples.block(numbers(start, min(start + block_size, total)))

    def load(block: Block | Sequences, start: int) -> list[Batch]:
        uneven = isinstance(block, Sequences) and not block.are_alike(start, start + load_size)
        step = batch_size if uneven else load_size  # Each batch is padded to its own longest.
        return [block.read(at, at + step) for at in range(start, min(start + load_size, block.size), step)]

    threads = thread_count()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="shardwright")
    try:
        jobs = (partial(block, start) for start in range(0, total, block_size))
        if reader.large_bytes:
            blocks = in_order(pool, jobs, 1)
            loads = (partial(load, each, start) for each in blocks for start in range(0, each.size, load_size))
            yield from chain.from_iterable(in_order(pool, loads, threads + 1))
        else:
            yield from chain.from_iterable(load(each, 0) for each in in_order(pool, jobs, threads + 1))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

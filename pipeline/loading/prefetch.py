"""Reads an epoch's batches ahead of the consumer, on threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from pipeline.loading.mixing import Mixture
from pipeline.loading.order import Positions
from pipeline.loading.plan import Stretch
from pipeline.loading.samples import Samples
from pipeline.loading.sequences import Batch
from pipeline.threads import in_order, thread_count

T = TypeVar("T")

_BLOCK_SAMPLES = 32768  # Enough that the fixed cost of each numpy call no longer counts.
_BLOCK_BYTES = 9 << 20  # Half as much is a tenth slower on a busy machine.
_LOAD_BYTES = 3 << 20  # Enough that handing work to a thread no longer counts, and still in cache when it is used.


def read_ahead(
    samples: Samples | Mixture,
    numbers: Callable[[int, int], Positions],
    stretch: Stretch,
    window: int | None,
    then: Callable[[Batch, int], T],
) -> Iterator[T]:
    """Reads loads of whole batches. `numbers(start, stop)` says which samples.

    The thread that read a load gives it to `then`, with the size of its batches. Those results are yielded.

    With a `window`, the disk is asked for each window of that many samples while the one before is read.
    """
    reader, (first, total, batch_size) = samples.reader, stretch
    if window:
        samples.expect(numbers(first, min(first + batch_size, total)))
    if total - first <= batch_size:
        yield then(samples.block(numbers(first, total)).read(), batch_size or 1)
        return

    def whole_batches(count: int) -> int:
        return max(1, count // batch_size) * batch_size

    block_size = whole_batches(min(_BLOCK_SAMPLES, _BLOCK_BYTES // max(reader.small_bytes, 1)))
    if window:
        block_size = min(block_size, whole_batches(max(window // 4, 256)))
    load_bytes = _LOAD_BYTES * (2 if samples.packing else 1)  # Sequences take more calls for each load.
    load_size = whole_batches(load_bytes // reader.large_bytes) if reader.large_bytes else block_size

    def block(start: int) -> Any:
        return samples.block(numbers(start, min(start + block_size, total)))

    def load(block: Any, start: int) -> list[T]:
        step = load_size if block.are_alike(start, start + load_size) else batch_size  # Each to its own longest.
        stop = min(start + load_size, block.size)
        return [then(block.read(at, at + step), batch_size) for at in range(start, stop, step)]

    def whole(start: int) -> list[T]:
        return load(block(start), 0)

    def starts() -> Iterator[int]:
        expected = stretch.start + (window or 0)
        for start in range(first, total, block_size):
            if window and expected < min(start + window + block_size, total):
                coming = partial(numbers, expected, expected := min(expected + max(window, block_size), total))
                disk.submit(lambda coming=coming: samples.expect(coming()))  # type: ignore[misc]
            yield start

    if total - first <= min(block_size, load_size):  # Starting threads would take longer.
        yield from whole(first)
        return
    # The consumer has a core to itself, and reads too whenever it would wait. More threads would wait for each other.
    threads = thread_count(spare=1)
    ahead = threads + 2
    pool, disk = (ThreadPoolExecutor(count, thread_name_prefix="shardwright") for count in (threads, 1))
    try:
        if window:
            disk.submit(lambda: samples.expect(numbers(stretch.start, min(stretch.start + window, total))))
        # At once, however large the dataset is.
        yield then(samples.block(numbers(first, first + batch_size)).read(), batch_size)
        first += batch_size
        if reader.large_bytes:
            blocks = in_order(pool, (partial(block, start) for start in starts()), 1, helping=True)
            loads = (partial(load, each, start) for each in blocks for start in range(0, each.size, load_size))
        else:
            loads = (partial(whole, start) for start in starts())
        yield from chain.from_iterable(in_order(pool, loads, ahead, helping=True))
    finally:
        for each in (pool, disk):
            each.shutdown(wait=False, cancel_futures=True)

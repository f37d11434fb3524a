"""An epoch whose files are not all here, as windows: each is downloaded while the one before is read."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from pipeline.errors import NoRoom
from pipeline.loading.capacity import check_cache
from pipeline.loading.chain import Chain
from pipeline.loading.mixing import Mixture
from pipeline.loading.order import Positions, window_size
from pipeline.loading.plan import Plan, Stretch
from pipeline.loading.samples import GLANCE, Samples, counting

Readable = Samples | Mixture
Numbers = Callable[[int, int], Positions]


def windows(
    chain: Chain, samples: Readable, numbers: Numbers, plan: Plan, step: int
) -> Iterator[tuple[Callable[[], Readable], Stretch]]:
    """The rest of the epoch in stretches, each with what reads it. That is valid until the next is asked for."""
    if _all_here(samples):
        yield from ((lambda: samples, stretch) for stretch in plan.stretches(step))
        return
    is_full = chain.seed is not None and (chain.buffer or plan.size) >= plan.size
    width = plan.size if is_full else _width(chain, samples)
    if chain.seed is not None:
        check_cache(chain, samples, plan.batch_size * plan.world, is_full)

    def fetch(stretch: Stretch, is_first: bool, wait: bool) -> Readable:
        if is_full and not is_first:
            for part in samples.parts:
                part.map_all()
        if not is_first and _all_here(samples):
            return samples
        return samples.window(lambda: (numbers(b[0], b[-1] + 1) for b in counting(*stretch[:2])), wait)

    stretches, current = _cut(plan, step, width), list[Readable]()
    pool, ahead = ThreadPoolExecutor(1, "shardwright-ahead"), list[Future[Readable]]()
    try:
        stretch, is_first = next(stretches, None), True
        while stretch:
            current.clear()
            with suppress(NoRoom, IndexError):  # There may be room, now that the last window has gone.
                current.append(ahead.pop().result())
            current[:] = current or [fetch(stretch, is_first, True)]
            if following := next(stretches, None):
                ahead.append(pool.submit(fetch, following, False, False))
            yield partial(current.__getitem__, 0), stretch
            stretch, is_first = following, False
    finally:
        current.clear()
        pool.shutdown(wait=False, cancel_futures=True)


def _all_here(samples: Readable) -> bool:
    return all(part.is_mapped() for part in samples.parts)


def _width(chain: Chain, samples: Readable) -> int:
    """The positions of a window."""
    if chain.buffer:
        return window_size(chain.buffer)
    size = min(GLANCE, samples.parts[0].shards.room[0] / 8)
    return max(int(size * len(samples) / max(samples.nbytes, 1)), 1)


def _cut(plan: Plan, step: int, width: int) -> Iterator[Stretch]:
    """A batch that spans two windows stands alone, so that no more than two are ever needed. So does the first."""
    for number, (start, stop, size) in enumerate(plan.stretches(step)):
        if not size:
            yield Stretch(start, stop, size)
        is_first = not number
        while start < stop:
            position = int(plan.positions(start, start + 1)[0])
            left = len(range(position, position - position % width + width, plan.world))
            end = min(start + size * (1 if is_first else max(left // size, 1)), stop)
            yield Stretch(start, end, size)
            start, is_first = end, False

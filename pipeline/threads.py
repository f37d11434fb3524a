"""Work that numpy and Arrow do without the GIL, spread over a few threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from itertools import islice, repeat
from typing import Any, Generic, TypeVar

import pyarrow as pa

from pipeline import machine

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = 4  # More than these only queue for memory.


class once(Generic[T]):
    """`functools.cached_property`, which before Python 3.12 makes all instances wait for one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: object = None) -> T:
        vars(instance)[self._compute.__name__] = value = self._compute(instance)
        return value


def thread_count() -> int:
    return min(machine.cores(), _MOST_THREADS)


def with_cores(cores: int, job: Callable[[], T]) -> T:
    """In a worker. Where units are fewer than cores, a recipe may use the rest."""
    pa.set_cpu_count(cores)
    try:
        return job()
    finally:
        pa.default_memory_pool().release_unused()  # The worker may now idle while later steps need the room.


def in_order(pool: Executor, jobs: Iterable[Callable[[], T]], ahead: int) -> Iterator[T]:
    """`Executor.map` would take all its jobs at once, and hold all their results."""
    running: deque[Future[T]] = deque()
    for job in jobs:
        running.append(pool.submit(job))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def threaded(work: Callable[[T], U], items: Iterable[T], threads: int | None = None) -> Iterator[U]:
    """`map`, a few items ahead."""
    threads = threads or thread_count()
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, (partial(work, item) for item in items), threads)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        for taken in in_order(pool, repeat(lambda: list(islice(items, 1))), 1):
            if not taken:
                return
            yield taken[0]

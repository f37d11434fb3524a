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


def thread_count(spare: int = 0) -> int:
    return max(min(machine.cores() - spare, _MOST_THREADS), 1)


def with_cores(cores: int, job: Callable[[], T]) -> T:
    """In a worker. Where units are fewer than cores, a recipe may use the rest."""
    pa.set_cpu_count(cores)
    try:
        with machine.keeping_memory():
            return job()
    finally:
        pa.default_memory_pool().release_unused()  # The worker may now idle while later steps need the room.


def in_order(pool: Executor, jobs: Iterable[Callable[[], T]], ahead: int, helping: bool = False) -> Iterator[T]:
    """`Executor.map` would take all its jobs at once, and hold all their results.

    A caller that is `helping` does jobs that have not started, whenever it would otherwise wait.
    """
    queue: deque[tuple[Future[T], Callable[[], T]]] = deque()

    def first() -> T:
        for at in range(len(queue)) if helping else ():
            if queue[0][0].done():
                break
            if queue[at][0].cancel():
                queue[at] = _done_here(job := queue[at][1]), job
        return queue.popleft()[0].result()

    for job in jobs:
        queue.append((pool.submit(job), job))
        if len(queue) > ahead:
            yield first()
    while queue:
        yield first()


def _done_here(job: Callable[[], T]) -> Future[T]:
    future = Future[T]()
    try:
        future.set_result(job())
    except Exception as error:  # It is raised in its turn.
        future.set_exception(error)
    return future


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

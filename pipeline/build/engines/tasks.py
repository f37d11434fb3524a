"""Shares work out as tasks for the config's engine, and finds the item that kills its worker."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Protocol, TypeVar

from pipeline.build.context import Build
from pipeline.build.engines.local import Processes, Threads
from pipeline.build.engines.protocol import Engine, T
from pipeline.build.progress import Progress

_MOST_WEIGHT = 128 << 20
_LEAST_WEIGHT = 2 << 20
_ITEM_WEIGHT = 16 << 10
_PARTS = 16  # Of a task that died. With a hang, each round takes long.


class Sized(Protocol):
    @property
    def size(self) -> int: ...


Item = TypeVar("Item", bound=Sized)


def weight(task: Sequence[Sized]) -> int:
    return sum(item.size + _ITEM_WEIGHT for item in task)


def _engine(build: Build, jobs: int, light: bool) -> Engine:
    config = build.project.config
    if config.engine is None:
        return Threads() if light else Processes(config.workers, jobs, build.found.modules)
    from pipeline.build.engines.cluster import Cluster

    return Cluster(config.engine.address, config.workers, jobs, build.found.modules, build.local_folders())


def run_all(
    build: Build, work: Callable[[Sequence[Item]], T], items: Sequence[Item], verb: str, files: bool = False
) -> Iterator[tuple[Sequence[Item], T | None]]:
    """Yields tasks with their results as they finish. An item that kills its worker comes alone, with None.

    Work on `files` runs no recipe's code.
    """
    if not items:
        return
    engine = _engine(build, len(items), light=files)
    progress = Progress(build.say, verb, "files" if files else "units", len(items), weight(items))
    # A user's recipe may take long over a tiny file, so no worker goes without.
    least = min(weight(items) // engine.workers, _LEAST_WEIGHT) if build.found.code and not files else _LEAST_WEIGHT
    for task, result in _run(engine, work, _share_out(items, engine.workers, least)):
        yield task, result
        progress.advance(len(task), weight(task))


def _run(
    engine: Engine, work: Callable[[Sequence[Item]], T], waiting: deque[Sequence[Item]]
) -> Iterator[tuple[Sequence[Item], T | None]]:
    """A task that dies is divided until the cause is found. Where a death takes others along, each runs alone."""
    suspects, running = deque[Sequence[Item]](), dict[Future[T], Sequence[Item]]()
    alone: Future[T] | None = None
    try:
        while waiting or suspects or running:
            if suspects and not running:
                task = suspects.popleft()
                running[alone := engine.submit(partial(work, task))] = task
            while waiting and not suspects and alone not in running and len(running) < engine.room:
                task = waiting.popleft()
                running[engine.submit(partial(work, task))] = task
            for future in wait(running, 1, FIRST_COMPLETED).done:
                task = running.pop(future)
                if not isinstance(future.exception(), engine.deaths):
                    yield task, future.result()
                elif engine.dies_together and future is not alone:
                    suspects.append(task)
                elif len(task) > 1:
                    size = -(-len(task) // _PARTS)
                    parts = (task[at : at + size] for at in range(0, len(task), size))
                    (suspects if engine.dies_together else waiting).extend(parts)
                else:
                    yield task, None
    finally:
        if running:  # Cancelled, or failed. Finished tasks have left their receipts.
            engine.cancel(running)


def _share_out(items: Sequence[Item], workers: int, least: int) -> deque[Sequence[Item]]:
    """Large tasks first, for few shards, and ever smaller ones, so that the workers finish together."""
    tasks: deque[Sequence[Item]] = deque()
    left, task, size = weight(items), [], 0
    # Others stay in order, so that samples which follow each other also do so on disk.
    for item in sorted(items, key=lambda item: -item.size * (item.size > min(left // (8 * workers), _MOST_WEIGHT))):
        task.append(item)
        size += weight([item])
        if size >= min(max(left // (3 * workers), least), _MOST_WEIGHT):
            tasks.append(task)
            left, task, size = left - size, [], 0
    return tasks + deque([task] if task else [])

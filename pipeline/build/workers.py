"""Runs work in other processes, so that it uses every core and a crash costs only its own unit."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, TypeVar

import loky
import pyarrow as pa
from loky.process_executor import TerminatedWorkerError

from pipeline.build.context import Build
from pipeline.build.entries import Entry
from pipeline.build.progress import Progress

T = TypeVar("T")
Task = Sequence[Entry]
Pool = Callable[[], Any]

_MOST_WEIGHT = 128 << 20
_LEAST_WEIGHT = 2 << 20
_UNIT_WEIGHT = 16 << 10
# The processes already use every core. Threads within each would only compete.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def weight(task: Task) -> int:
    return sum(entry.size + _UNIT_WEIGHT for entry in task)


def run_all(build: Build, work: Callable[[Task], T], entries: Task, verb: str) -> Iterator[tuple[Task, T | None]]:
    """Yields tasks with their results as they finish. A unit that kills its worker comes alone, with None."""
    cores = loky.cpu_count()  # Honours CPU affinity and container quotas.
    cores = min(cores, build.project.config.workers or cores)
    workers = max(min(cores, len(entries)), 1)
    # Workers are used again only while the environment is the same, and so never hold an older recipe.
    environment = {**_ONE_THREAD, "SHARDWRIGHT_RECIPE": build.found.code}
    pool = partial(loky.get_reusable_executor, workers, env=environment, initializer=_follow_parent)
    progress = Progress(build.say, verb, "units", len(entries), weight(entries))
    for task, result in _run(pool, partial(_with_threads, cores // workers, work), entries, workers):
        yield task, result
        progress.advance(len(task), weight(task))


def _with_threads(threads: int, work: Callable[[Task], T], task: Task) -> T:
    pa.set_cpu_count(threads)  # Where units are fewer than cores, a recipe may use the rest.
    try:
        return work(task)
    finally:
        pa.default_memory_pool().release_unused()  # The worker may now idle while later steps need the room.


def _follow_parent() -> None:
    """A worker whose build was killed would otherwise go on writing, and then idle."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()


def _run(pool: Pool, work: Callable[[Task], T], entries: Task, workers: int) -> Iterator[tuple[Task, T | None]]:
    waiting = _share_out(entries, workers)
    while waiting:
        suspects: deque[Task] = deque()
        yield from _until_a_death(pool, work, waiting, workers, suspects)
        # One death breaks every running task. So each is run alone, and halved until the cause is found.
        while suspects:
            task, died = suspects.popleft(), deque[Task]()
            yield from _until_a_death(pool, work, deque([task]), workers, died)
            if died and len(task) > 1:
                suspects += [task[: len(task) // 2], task[len(task) // 2 :]]
            elif died:
                yield task, None


def _until_a_death(
    open_pool: Pool, work: Callable[[Task], T], waiting: deque[Task], workers: int, died: deque[Task]
) -> Iterator[tuple[Task, T]]:
    pool = open_pool()
    running: dict[Future[T], Task] = {}
    try:
        while running or (waiting and not died):
            while waiting and not died and len(running) < workers:
                task = waiting.popleft()
                try:
                    running[pool.submit(work, task)] = task
                except TerminatedWorkerError:
                    died.append(task)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                task = running.pop(future)
                try:
                    yield task, future.result()
                except TerminatedWorkerError:
                    died.append(task)
    finally:
        if running:  # Cancelled, or failed. Finished tasks have left their receipts.
            pool.shutdown(kill_workers=True)


def _share_out(entries: Task, workers: int) -> deque[Task]:
    """Large tasks first, for few shards, and ever smaller ones, so that the workers finish together."""
    tasks: deque[Task] = deque()
    left, task, size = weight(entries), [], 0
    # Others stay in order, so that samples which follow each other also do so on disk.
    for entry in sorted(entries, key=lambda entry: -entry.size * (entry.size > left // (8 * workers))):
        task.append(entry)
        size += weight([entry])
        if size >= min(max(left // (3 * workers), _LEAST_WEIGHT), _MOST_WEIGHT):
            tasks.append(task)
            left, task, size = left - size, [], 0
    return tasks + deque([task] if task else [])

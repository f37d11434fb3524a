"""The engines of this machine."""

import os
import signal
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing import resource_tracker, set_start_method
from typing import Any, ClassVar

import loky
from loky.process_executor import TerminatedWorkerError

from pipeline.build.engines.modules import install
from pipeline.build.engines.protocol import T
from pipeline.machine import deaf_children
from pipeline.recipes.registry import Modules
from pipeline.threads import with_cores

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""The workers already use every core. Threads within each would only compete."""


class Processes:
    """For recipes' code, so that it uses every core and a crash costs only its own unit."""

    deaths: tuple[type[BaseException], ...] = (TerminatedWorkerError,)
    dies_together = True
    _starting: ClassVar[list[Future[int]]] = []

    def __init__(self, most: int | None, jobs: int, modules: Modules) -> None:
        cores = loky.cpu_count()  # Honours CPU affinity and container quotas.
        cores = min(cores, most or cores)
        self.workers = self.room = max(min(cores, jobs), 1)
        self._cores = cores // self.workers
        # Workers are used again only while these are the same, and so never hold an older recipe or key.
        settings = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "PIPELINE_CACHE"))}
        self._modules = modules
        self._environment = {**_ONE_THREAD, **settings}
        self._pool: Any = None

    def start(self, *imported: object) -> None:
        """Has a worker import these, for a later job's sake."""
        self._starting.append(self.submit(partial(len, imported)))

    def submit(self, job: Callable[[], T]) -> Future[T]:
        while self._starting:  # loky warns where a pool grows while it has work.
            wait([self._starting.pop()])
        self._pool = loky.get_reusable_executor(
            self.workers, env=self._environment, initializer=_begin, initargs=(os.getpid(), self._modules)
        )
        resource_tracker.ensure_running()  # Starting it would undo `deaf_children`.
        try:
            with deaf_children():  # For a new worker, until `_follow`.
                future: Future[T] = self._pool.submit(partial(with_cores, self._cores, job))
        except TerminatedWorkerError as error:
            (future := Future[T]()).set_exception(error)
        return future

    def cancel(self, futures: Collection[Future[T]]) -> None:
        self._pool.shutdown(kill_workers=True)


def _begin(parent: int, modules: Modules) -> None:
    _follow(parent)
    install(modules)
    set_start_method(None, force=True)  # A recipe's own pools don't know loky's, and would hang.


def _follow(parent: int) -> None:
    """A worker whose build was killed would otherwise go on writing, and then idle. That may be before it starts."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: None)  # The build ends its workers. Each would print a traceback.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


class Threads:
    """For hashing, which holds no GIL and would not repay starting processes."""

    workers = room = 8
    deaths: tuple[type[BaseException], ...] = ()
    dies_together = False

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(self.workers)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        return self._pool.submit(job)

    def cancel(self, futures: Collection[Future[T]]) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

"""The engine of a Ray cluster. Ray schedules the jobs, and runs them again when their node dies."""

import os
import pickle
import re
import socket
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pipeline
from pipeline.build.engines.modules import install
from pipeline.build.engines.protocol import T
from pipeline.errors import BucketError, BuildError, ConfigError
from pipeline.recipes.registry import Modules
from pipeline.store.digests import digest, file_digest
from pipeline.threads import with_cores

_RETRIES = 3
_MOST_QUEUED = 10_000  # Enough for an autoscaler to see the demand.


class Cluster:
    dies_together = False

    def __init__(
        self, address: str | None, most: int | None, jobs: int, modules: Modules, shared: Sequence[str]
    ) -> None:
        """`shared` are local folders that every node must see."""
        self._ray = ray = _connect(address)
        self.deaths: tuple[type[BaseException], ...] = (
            ray.exceptions.WorkerCrashedError,
            ray.exceptions.OutOfMemoryError,
            ray.exceptions.NodeDiedError,
        )
        nodes = [int(cores) for node in ray.nodes() if node["Alive"] and (cores := node["Resources"].get("CPU", 0))]
        cores = max(min(sum(nodes), most or sum(nodes)), 1)
        self.workers, self.room = max(min(cores, jobs), 1), most or _MOST_QUEUED
        self._cores = max(min(cores // self.workers, min(nodes, default=1)), 1)
        # By default Ray queues short tasks on the driver's node, while others idle. And a task that asked for all of
        # its cores would wait for ever, once only smaller nodes are left.
        options = {"num_cpus": 1, "max_retries": _RETRIES, "scheduling_strategy": "SPREAD"}
        self._remote = ray.remote(_run).options(name="shardwright", **options)
        self._common = (_release(), ray.put(modules), list(shared), self._cores)
        self._tasks = WeakKeyDictionary[Future[Any], Any]()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        # As bytes, since a user's classes can be unpickled only once their modules are there.
        task, future = self._remote.remote(*self._common, self._ray.cloudpickle.dumps(job)), Future[T]()

        def finish(done: Future[Any]) -> None:
            if (error := done.exception()) is None:
                return future.set_result(done.result())
            error = getattr(error, "cause", error)
            if isinstance(error, self._ray.exceptions.RayError | ImportError) and not isinstance(error, self.deaths):
                cause = next(filter(None, reversed(str(error).splitlines())), type(error).__name__)
                advice = ". Each node needs shardwright, and what the recipe imports" * ("module" in cause.lower())
                error = BuildError(f"Ray can't run a task: {cause}{advice}.")
            future.set_exception(error)

        self._tasks[future] = task
        task.future().add_done_callback(finish)
        return future

    def cancel(self, futures: Collection[Future[T]]) -> None:
        for future in futures:
            self._ray.cancel(self._tasks[future], force=True)


def _connect(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError("engine: ray needs `pip install '.[ray]'`.") from None
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS")
        try:
            if head := re.fullmatch(r"(?:ray://)?\[?([^/]+?)\]?:(\d+)", address or ""):  # Ray would try for minutes.
                socket.create_connection((head[1], int(head[2])), 10).close()
            own = {} if address else {"include_dashboard": False}
            ray.init(address or "local", logging_level="error", log_to_driver=False, **own)
        except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise BuildError(f"Ray at {address or 'this machine'} can't be reached: {cause}") from None
    return ray


@cache
def _release() -> str:
    """The code that decides what a shard holds."""
    home = Path(pipeline.__file__).parent
    return digest(
        [file_digest(path) for part in ("build", "recipes", "store") for path in sorted((home / part).rglob("*.py"))]
    )


def _run(release: str, modules: Modules, shared: list[str], cores: int, job: bytes) -> Any:
    if release != _release():
        raise BuildError(f"The Ray node {socket.gethostname()} has another release of shardwright. Install this one.")
    for folder in (folder for folder in shared if not os.path.exists(folder)):
        raise BuildError(f"The Ray node {socket.gethostname()} doesn't see {folder}. Mount it there, or use S3.")
    install(modules)
    try:
        work = pickle.loads(job)
    except (OSError, ImportError) as error:
        advice = "Each node needs what the recipe imports and reads"
        raise BuildError(f"On the Ray node {socket.gethostname()}: {error}. {advice}.") from None
    try:
        return with_cores(cores, work)
    except (BucketError, ImportError) as error:
        raise BuildError(f"On the Ray node {socket.gethostname()}: {error}") from None

"""File locks, which the system releases when their holder is killed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import BucketError, BuildError
from pipeline.store.folders import Folder


@contextmanager
def holding(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(path, thread_local=False)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say("waiting for another build")
            lock.acquire()
        yield
    except BucketError:
        raise
    except OSError as error:
        raise BuildError(f"The store can't be used: {error}") from error
    finally:
        lock.release()


def store_lock(store: Folder) -> Path:
    """A run holds it from its first step to its last. With one for each dataset, two runs could wait on each other."""
    return store.local / ".lock"

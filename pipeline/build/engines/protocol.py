"""What an engine is."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Protocol, TypeVar

T = TypeVar("T")


class Engine(Protocol):
    workers: int
    room: int
    """How many jobs to hand it at once."""
    deaths: tuple[type[BaseException], ...]
    """What a job's future raises when a worker has died."""
    dies_together: bool
    """Whether one death ends every running job."""

    def submit(self, job: Callable[[], T]) -> Future[T]: ...

    def cancel(self, futures: Collection[Future[T]]) -> None:
        """Stops them, running or not."""

"""Ends a recipe's work on a unit that takes too long."""

import faulthandler
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

from pipeline.errors import BuildError

_BYTES_PER_TURN = 10 << 20


class _Late(BaseException):
    """No recipe's `except Exception` may swallow it."""


def _ring(number: int, frame: object) -> None:
    raise _Late


@cache
def _nowhere() -> IO[str]:
    return open(os.devnull, "w")


@contextmanager
def time_limit(seconds: float, size: int) -> Iterator[None]:
    """In a worker's main thread. Code that never returns to Python is given as long again, and ends the worker."""
    seconds *= 1 + size / _BYTES_PER_TURN
    before = signal.signal(signal.SIGALRM, _ring)
    faulthandler.dump_traceback_later(2 * seconds, exit=True, file=_nowhere())
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Late:
        raise BuildError(
            f"hung: it gave nothing for {seconds:,.0f} s. If it is only slow, raise `unit_seconds`"
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, before)

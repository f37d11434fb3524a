"""Ends a recipe's work on a unit that takes too long."""

import faulthandler
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from pipeline.errors import BuildError

_BYTES_PER_TURN = 10 << 20


class _Late(BaseException):
    """No recipe's `except Exception` may swallow it."""


def _ring(number: int, frame: object) -> None:
    raise _Late


class _Watchdog:
    """Ends the worker, even where a decoder holds the GIL. Setting its timer for each unit would cost too much."""

    def __init__(self) -> None:
        self._seconds, self.end, self._nowhere = 600.0, 0.0, os.open(os.devnull, os.O_WRONLY)
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds
        if not 0.75 < seconds / self._seconds < 1.5:  # The thread may never get its turn.
            self._seconds = seconds
            self._set()

    def _set(self) -> float:
        left = end - time.monotonic() if (end := self.end) else self._seconds
        faulthandler.dump_traceback_later(max(left, 0) + 2, exit=True, file=self._nowhere)
        return left

    def _watch(self) -> None:
        while True:
            time.sleep(0.25 if self._set() > 0 else 3)


_watchdog = cache(_Watchdog)


@contextmanager
def time_limit(seconds: float, size: int) -> Iterator[None]:
    """In a worker's main thread. Code that never returns to Python is given as long again, and ends the worker."""
    seconds, watchdog = seconds * (1 + size / _BYTES_PER_TURN), _watchdog()
    watchdog.start(2 * seconds)
    signal.signal(signal.SIGALRM, _ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Late:
        reason = f"hung: it gave nothing for {seconds:,.0f} s. If it is only slow, raise `unit_seconds`"
        raise BuildError(reason) from None
    finally:
        watchdog.end = 0

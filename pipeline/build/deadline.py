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
        self.seconds, self.end = 600.0, 0.0
        signal.signal(signal.SIGALRM, _ring)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        with open(os.devnull, "w") as nowhere:
            while True:
                left = end - time.monotonic() if (end := self.end) else self.seconds
                faulthandler.dump_traceback_later(max(left, 0) + 1, exit=True, file=nowhere)
                time.sleep(0.25 if left > 0 else 2)


_watchdog = cache(_Watchdog)


@contextmanager
def time_limit(seconds: float, size: int) -> Iterator[None]:
    """In a worker's main thread. Code that never returns to Python is given as long again, and ends the worker."""
    seconds, watchdog = seconds * (1 + size / _BYTES_PER_TURN), _watchdog()
    watchdog.seconds, watchdog.end = max(watchdog.seconds, 2 * seconds), time.monotonic() + 2 * seconds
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

"""Progress of a long step, with an estimate."""

import time
from collections.abc import Callable

_INTERVAL = 2.0


class Progress:
    """Speaks at most every two seconds. `work` weighs the items for the estimate, where they differ."""

    def __init__(self, say: Callable[[str], None], verb: str, noun: str, total: int, work: int = 0) -> None:
        self._say, self._verb, self._noun = say, verb, noun
        self._total, self._work = total, work or total
        self._done = self._worked = 0
        self._start = self._spoke = time.monotonic()

    @property
    def finished(self) -> bool:
        return self._done >= self._total

    def advance(self, items: int, work: int = 0) -> None:
        self._done += items
        self._worked += work or items
        now = time.monotonic()
        if now - self._spoke >= _INTERVAL and not self.finished:
            self._spoke = now
            left = (now - self._start) * (self._work - self._worked) / self._worked
            estimate = f"{left / 60:.0f} min" if left > 120 else f"{max(left, 1):.0f} s"
            self._say(f"{self._verb} {self._done:,} of {self._total:,} {self._noun}, about {estimate} left")

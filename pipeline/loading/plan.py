"""How the rest of an epoch is shared out among ranks and cut into batches."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.loading.order import Positions


class Stretch(NamedTuple):
    """Some of a rank's samples, counted among its own, in batches of one size."""

    start: int
    stop: int
    batch_size: int


@dataclass(frozen=True)
class Plan:
    """Rank r takes every `world`-th position from `start + r`. All ranks take the same number of steps, and after
    each step they have together had all positions up to some point. That point is all that a state needs."""

    size: int
    start: int
    batch_size: int
    rank: int
    world: int
    drop_last: bool
    may_drop: bool
    """Where some ranks would have nothing for the last step: whether to leave it out, or give them empty batches."""

    @cached_property
    def _tail(self) -> tuple[int, list[int]]:
        """The number of full steps, and the samples of each further one, over all ranks."""
        full, rest = divmod(self.size - self.start, self.batch_size * self.world)
        if self.drop_last or not rest:
            return full, []
        if rest < self.world and full and self.batch_size > 1:  # Each rank holds one sample back for the last step.
            return full - 1, [(self.batch_size - 1) * self.world, self.world + rest]
        return full, [] if rest < self.world and self.may_drop else [rest]

    @property
    def steps(self) -> int:
        return self._tail[0] + len(self._tail[1])

    @property
    def left_out(self) -> int:
        return self.size - self.position(self.steps)

    def position(self, step: int) -> int:
        """The first that no rank has had after this many steps."""
        full, tail = self._tail
        return self.start + min(step, full) * self.batch_size * self.world + sum(tail[: max(step - full, 0)])

    def _own(self, step: int) -> int:
        return len(range(self.start + self.rank, self.position(step), self.world))

    def stretches(self, step: int = 0) -> list[Stretch]:
        """From this step on."""
        full = self._tail[0]
        bulk = [Stretch(self._own(step), self._own(full), self.batch_size)] if step < full else []
        ends = [(self._own(at), self._own(at + 1)) for at in range(max(step, full), self.steps)]
        return bulk + [Stretch(start, stop, stop - start) for start, stop in ends]

    def positions(self, start: int, stop: int) -> Positions:
        """Of a rank's own samples."""
        first = self.start + self.rank
        return np.arange(first + start * self.world, first + stop * self.world, self.world)

    def batch(self, step: int) -> Positions:
        return self.positions(self._own(step), self._own(step + 1))

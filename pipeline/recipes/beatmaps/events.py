"""Notes on the beat grid: the events that a model predicts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.recipes.beatmaps.chart import Notes, Times, Timing

Whole = NDArray[np.int64]


def ticks(time: Times, timing: Timing, per_beat: int) -> Whole:
    """Counts from the first timing point. Halves round to even."""
    lengths = np.rint(np.diff(timing.times) / timing.beat_lengths[:-1] * per_beat)
    firsts = np.concatenate([[0], np.cumsum(lengths)])
    segment = timing.segment(time)
    within = np.rint((time - timing.times[segment]) / timing.beat_lengths[segment] * per_beat)
    result: Whole = (firsts[segment] + within).astype(np.int64)
    return result


@dataclass(frozen=True)
class Events:
    """The notes of one tick form an event."""

    seconds: Times
    """Of its earliest note."""
    delta: Whole
    lanes: NDArray[np.bool_]
    """Events by lanes."""
    hold_ticks: Whole

    @classmethod
    def of(cls, notes: Notes, timing: Timing, keys: int, per_beat: int) -> "Events":
        start = ticks(notes.start, timing, per_beat)
        tick, earliest, event = np.unique(start, return_index=True, return_inverse=True)
        lanes = np.zeros((len(tick), keys), bool)
        lanes[event, notes.lane] = True
        hold_ticks = np.zeros(lanes.shape, np.int64)
        np.maximum.at(hold_ticks, (event, notes.lane), ticks(notes.end, timing, per_beat) - start)
        return cls(notes.start[earliest] / 1000, np.diff(tick, prepend=tick[:1]), lanes, hold_ticks)

    def __len__(self) -> int:
        return len(self.delta)

    @property
    def lane_mask(self) -> Whole:
        mask: Whole = self.lanes @ (1 << np.arange(self.lanes.shape[1], dtype=np.int64))
        return mask

    def grid_stats(self, audio_seconds: float, per_beat: int) -> NDArray[np.float32]:
        """Row j describes events 0 .. j, and so belongs to the sample whose target is event j + 1."""
        counts = np.cumsum(self.lanes, axis=0)
        columns = [
            counts / counts.sum(axis=1, keepdims=True),
            self.seconds / audio_seconds,
            np.cumsum(self.delta) / np.maximum(np.arange(len(self)), 1) / (4 * per_beat),
            self.lanes.mean(axis=1),
        ]
        return np.column_stack(columns).astype(np.float32)

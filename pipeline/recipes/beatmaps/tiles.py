"""How a spectrogram is laid out, so that its windows are quick to gather.

Gathering is bound by memory, not by arithmetic. In a plain band-major spectrogram a window's bands lie
tens of kilobytes apart, and each one stalls the CPU. Here the spectrogram is cut into overlapping tiles,
half a window apart, so that any window lies within one tile: a single short stretch of memory. Values are
int16, in 1/256 dB. Tiles then take half again the room of plain float32, and are read 1.4 times as fast.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pipeline.store.fields import Affine, Field, Span

_STEPS_PER_DB = 256


@dataclass(frozen=True)
class Tiles:
    bands: int
    window: int

    @property
    def _hop(self) -> int:
        return max(1, self.window // 2)

    @property
    def _width(self) -> int:
        return self.window + self._hop

    def field(self, array: str, start: str) -> Field:
        span = Span(start, length=self.window, runs=self.bands, step=self._width)
        shape = (self.bands, self.window)
        return Field(array, "float32", shape, span=span, step=Affine(1 / _STEPS_PER_DB), stored="int16")

    def cut(
        self, decibels: NDArray[np.float32], frames: NDArray[np.int64]
    ) -> tuple[NDArray[np.int16], NDArray[np.int64]]:
        """The tiles that windows starting at these frames need, flattened, and where each window starts."""
        steps = np.pad(np.rint(decibels * _STEPS_PER_DB).astype(np.int16), ((0, 0), (0, self._hop)))
        tiles = sliding_window_view(steps, self._width, axis=1)[:, :: self._hop].transpose(1, 0, 2)
        used, tile = np.unique(frames // self._hop, return_inverse=True)
        return tiles[used].reshape(-1), tile * self.bands * self._width + frames % self._hop

"""Reads a `.osu` file as the game does, except that a broken line fails the chart and is not skipped."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pipeline.decoding import decode
from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed

MANIA = 3

_SECTION = re.compile(r"\n[ \t]*\[(\w+)\][ \t]*(?://.*)?(?=\n|\Z)")
_VERSION = re.compile(r"osu file format v(\d{1,9})")
_CIRCLE, _SLIDER, _SPINNER, _HOLD = 1, 2, 8, 128
_EARLY_SHIFT = 24.0  # Milliseconds that the game adds to every time in formats below 5.
_LARGEST = 2.0**31  # The game refuses numbers beyond this.

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Timing:
    """Stretches of one tempo, and of one slider speed. Both are sorted by time, in milliseconds."""

    times: Times
    beat_lengths: Times
    speed_times: Times
    speeds: Times

    def segment(self, time: Times) -> NDArray[np.intp]:
        """The tempo at each time. The first one also extends backwards."""
        return np.maximum(np.searchsorted(self.times, time, side="right") - 1, 0)

    def slider_beat(self, time: float) -> float:
        """The milliseconds in which a slider that starts now covers one beat's distance."""
        at = np.searchsorted(self.speed_times, time, side="right") - 1
        return float(self.beat_lengths[self.segment(np.array(time))] / (self.speeds[at] if at >= 0 else 1))


@dataclass(frozen=True)
class Notes:
    """Sorted by start, in milliseconds. A tap ends where it starts."""

    start: Times
    end: Times
    lane: NDArray[np.int64]


class Chart:
    """Sections are parsed on demand, so a chart of another mode, or a storyboard, costs almost nothing."""

    def __init__(self, data: bytes) -> None:
        text = "\n" + decode(data)
        marks = list(islice(_SECTION.finditer(text), limits.CHART_SECTIONS + 1))
        limits.at_most(limits.CHART_SECTIONS, len(marks), "too many sections", "or more")
        if not marks:
            found = f"it starts with {text.strip()[:40]!r}" if text.strip() else "the file is empty"
            raise Failed(f"not a chart: {found}. Download it again")
        version = _VERSION.search(text, 0, marks[0].start())
        self._shift = _EARLY_SHIFT if version and int(version[1]) < 5 else 0.0
        self._sections: dict[str, list[tuple[int, str]]] = {}
        line, counted = 0, 0
        for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=True):
            line, counted = line + text.count("\n", counted, mark.end()), mark.end()
            self._sections.setdefault(mark[1], []).append((line, text[mark.end() : end]))
        self.settings = {
            key.strip(): value.strip()
            for section in ("General", "Metadata", "Difficulty")
            for _, line in self._lines(section)
            for key, _, value in [line.partition(":")]
        }

    @property
    def is_whole(self) -> bool:
        """Notes come last, so a file that has none of their section was cut off."""
        return "HitObjects" in self._sections

    def number(self, key: str, default: float) -> float:
        try:
            return _number(self.settings[key]) if key in self.settings else default
        except ValueError:
            raise Failed(f"bad setting: {key} is {self.settings[key][:40]!r}, expected a number") from None

    def timing(self) -> Timing:
        tempos: dict[float, float] = {}
        speeds: dict[float, float] = {}
        for number, line in self._lines("TimingPoints"):
            cells = line.split(",")
            try:
                time, beat_length = _number(cells[0]) + self._shift, float(cells[1])
            except (ValueError, IndexError):
                raise Failed(f"bad timing point: line {number} is {line[:60]!r}") from None
            speed = min(max(-100 / beat_length, 0.1), 10) if beat_length < 0 else 1.0
            if len(cells) > 6 and not (cells[6].strip() or "1").startswith("1"):
                speeds[time] = speed
            elif not math.isnan(beat_length):
                tempos.setdefault(time, min(max(beat_length, 6), 60_000))
                speeds.setdefault(time, speed)
        return Timing(*_columns(tempos), *_columns(speeds))

    def notes(self, keys: int, timing: Timing) -> Notes:
        rows = []
        for number, line in self._lines("HitObjects"):
            if not len(timing.times):
                raise Failed("no tempo: the chart has notes but no uninherited timing point")
            try:
                if note := self._note(line.split(","), timing):
                    rows.append(note)
            except (ValueError, IndexError):
                raise Failed(f"bad note: line {number} is {line[:60]!r}. The file may be cut off") from None
        x, start, end = np.array(rows, np.float64).reshape(-1, 3).T
        lane = np.clip(x.astype(np.int64) * keys // 512, 0, keys - 1)
        order = np.argsort(start, kind="stable")
        return Notes(start[order], end[order], lane[order])

    def _note(self, cells: list[str], timing: Timing) -> tuple[float, float, float] | None:
        x, start, kind = _number(cells[0]), _number(cells[2]) + self._shift, int(cells[3])
        int(cells[4])  # The hit sound. Without it the line was cut, perhaps within its type.
        if kind & _CIRCLE:
            return x, start, start
        if kind & _SLIDER:
            distance = max(int(cells[6]), 1) * max(_number(cells[7]), 0)
            beats = distance / (100 * min(max(self.number("SliderMultiplier", 1.4), 0.4), 3.6))
            return x, start, _number(start + beats * timing.slider_beat(start))
        if kind & _SPINNER:
            return None
        if kind & _HOLD:
            end, colon, _ = "".join(cells[5:6]).partition(":")
            if not colon and len(cells) < 7 and _number(end) + self._shift < start:
                raise ValueError(end)  # Cut within the number.
            return x, start, max(start, _number(end) + self._shift) if end else start
        raise ValueError(kind)

    def _lines(self, section: str) -> Iterator[tuple[int, str]]:
        parts = self._sections.get(section, [])
        size, kind = sum(body.count("\n") for _, body in parts), "notes" if section == "HitObjects" else "lines"
        limits.at_most(limits.CHART_LINES, size, f"too many {kind}", f"lines in [{section}]")
        for first, body in parts:
            for number, line in enumerate(body.split("\n"), first):
                # A title may hold "//", so in the metadata only a whole line is a comment.
                if "//" in line and (section != "Metadata" or line.lstrip().startswith("//")):
                    line = line.partition("//")[0]
                if line := line.strip():
                    yield number, line


def _number(text: str | float) -> float:
    value = float(text)
    if not -_LARGEST < value < _LARGEST:  # NaN too.
        raise ValueError(text)
    return value


def _columns(points: dict[float, float]) -> tuple[Times, Times]:
    times, values = np.array(sorted(points.items()), np.float64).reshape(-1, 2).T
    return times, values

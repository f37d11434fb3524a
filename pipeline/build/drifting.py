"""How far a version's values and sizes lie from those of the one before."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.build.context import Build
from pipeline.build.filtering import FILTERED
from pipeline.build.observing import Observed
from pipeline.errors import listing
from pipeline.store.tables import codes_in
from pipeline.store.version import Version

_CHANCE = 1.95  # Kolmogorov's: two samples of one distribution differ by more in one case of a thousand.
_RARELY = 0.001
_WIDER = 10


def _distance(old: Observed, new: Observed) -> float:
    """The largest difference in the share of values up to some value, or for texts also at one. 0 if it is chance."""
    if not len(old.values) or not len(new.values) or (old.values.dtype.kind == "U") != (new.values.dtype.kind == "U"):
        return float(len(old.values) + len(new.values) > 0)
    values, places = np.unique(np.concatenate([old.values, new.values]), return_inverse=True)
    before, after = (
        np.bincount(part, minlength=len(values)) / len(part) for part in np.split(places, [len(old.values)])
    )
    distance = float(max(np.abs(np.cumsum(after - before)).max(), np.abs(after - before).max()))
    return distance if distance > _CHANCE * (1 / old.samples + 1 / new.samples) ** 0.5 else 0


def _medians(*sides: Observed) -> str:
    if all(side.values.dtype.kind in "iuf" and np.isfinite(side.values).any() for side in sides):
        return f" (median {' to '.join(f'{np.nanmedian(side.values):.6g}' for side in sides)})"
    return ""


def _lacking(own: Counter[Any], other: Counter[Any]) -> list[str]:
    """The classes whose samples would hardly all be on one side by chance."""
    share = own.total() / (own.total() + other.total() or 1)
    return [repr(value) for value, times in own.items() if not other[value] and len(own) * share**times < _RARELY]


def _classes(old: Observed, new: Observed) -> str:
    """Those that have come or gone, however small their share."""
    counts = [Counter(side.values.tolist()) for side in (old, new)]
    gone, come = _lacking(*counts), _lacking(*counts[::-1])
    return "; ".join(f"{word}: {listing(found, 3)}" for word, found in (("gone", gone), ("new", come)) if found)


def moved_columns(old: dict[str, Observed], new: dict[str, Observed], limit: float) -> list[str]:
    distances = {name: _distance(old[name], new[name]) for name in new if name in old}
    moved = sorted((name for name in distances if distances[name] > limit), key=lambda name: -distances[name])
    classes = (name for name in distances if new[name].are_classes and old[name].are_classes and name not in moved)
    return [
        *(f"{name} ({'new' if name in new else 'gone'})" for name in sorted(old.keys() ^ new.keys())),
        *(f"{name} by {distances[name]:.2f}{_medians(old[name], new[name])}" for name in moved),
        *(f"{name} ({found})" for name in classes if (found := _classes(old[name], new[name]))),
    ]


def stretched_ranges(previous: Version, version: Version) -> Iterator[str]:
    """A few rows in another unit hardly move a column, and squeeze all the others when it is scaled."""
    for name in filter(previous.ranges.__contains__, version.ranges):
        old, new = (each.ranges[name]["max"] - each.ranges[name]["min"] for each in (previous, version))
        if old and max(old, new) > _WIDER * min(old, new):
            yield f"the range of {name} (from {old:.6g} wide to {new:.6g})"


def shrunken_splits(build: Build, previous: Version, version: Version) -> Iterator[str]:
    """Rows that lose their label leave the source as large as it was. What `filter` leaves out is meant."""
    least = 1 - build.config.checks.max_shrink
    for name in filter(previous.splits.__contains__, version.splits):
        old, new = previous.splits[name].records, version.splits[name].records
        if new < least * old:
            split, reason = build.folder.table(version.records, ("split", "reason")).columns
            filtered = np.count_nonzero((codes_in(split, [name]) == 0) & (codes_in(reason, [FILTERED]) == 0))
            if new + filtered < least * old:
                yield f"{name} has shrunk from {old:,} records to {new:,}."

"""Sampling by weight."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import suggest
from pipeline.loading.order import Positions, keyed_fraction, permute
from pipeline.loading.origins import Origins
from pipeline.loading.samples import Samples, counting
from pipeline.store.fields import Field, Lookup
from pipeline.store.records import Columns
from pipeline.store.runs import Whole, offsets
from pipeline.store.tables import as_arrow, codes_in, distinct, or_else

_GOLDEN = (5**0.5 - 1) / 2  # No number is further from all fractions.


class Weights:
    """Shares out an epoch's slots: first among runs of samples, and then within each run.

    An epoch keeps its length, and holds each sample its due number of times, rounded up or down by chance.
    Neighbouring slots give neighbouring samples, so a buffered shuffle still reads in long runs.
    """

    def __init__(self, name: str, counts: Whole, weights: NDArray[np.float64]) -> None:
        """Takes runs of samples, and the weight of each sample of a run."""
        if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0 and (weights * counts).any()):
            raise ValueError(f"Weights must be finite, not negative and not all zero, unlike those of {name}.")
        used = (weights > 0) & (counts > 0)
        self.name, self._size = name, int(counts.sum())
        self._firsts, self._counts, self._weights = offsets(counts)[used], counts[used], weights[used]
        self._order = _mingled(self._weights)
        self._edges = np.cumsum((self._weights * self._counts).take(self._order))
        self._has_long_runs = bool(self._counts.max() > 1)
        self._drawn: tuple[str, Whole] | None = None  # One value, so that threads may share it.

    def samples(self, slots: Positions, key: str) -> Positions:
        if not (drawn := self._drawn) or drawn[0] != key:
            shares = self._shares(keyed_fraction(key))
            # A search takes several times as long as reading a row, so single samples are listed by slot.
            self._drawn = drawn = key, np.cumsum(shares) if self._has_long_runs else self._firsts.repeat(shares[1:])
        if not self._has_long_runs:
            return drawn[1].take(slots)
        run = np.searchsorted(bounds := drawn[1], slots, side="right") - 1
        start, chance = bounds[run], keyed_fraction(f"{key}/within")
        return self._firsts[run] + _within(slots - start, bounds[run + 1] - start, self._counts[run], chance)

    def _shares(self, chance: float) -> Whole:
        """0, and then each run's number of slots: the runs lie end to end, under evenly spaced points."""
        ends = np.ceil(self._edges / self._edges[-1] * self._size - chance).astype(np.int64)
        ends[-1], shares = self._size, np.zeros(len(ends) + 1, np.int64)
        shares[1:][self._order] = np.diff(ends, prepend=0)
        return shares

    def runs(self) -> tuple[Whole, NDArray[np.float64]]:
        """As they were given, but adding up to 1."""
        bounds = np.append(np.stack([self._firsts, self._firsts + self._counts], axis=1), self._size)
        weights = np.stack([np.zeros_like(self._weights), self._weights / self._edges[-1]], axis=1)
        return np.diff(bounds, prepend=0), np.append(weights, 0)


def _mingled(weights: NDArray[np.float64]) -> Whole:
    """Shuffled, so that even spacing keeps step with no pattern in the rows. Equal weights lie together, so that each
    class gets its share to within one."""
    shuffled = np.concatenate([permute(part, len(weights), "weights") for part in counting(0, len(weights))])
    keys = (weights / weights.max()).astype(np.float32).view(np.int32).take(shuffled).astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()  # Several times as fast as a stable argsort.
    order: Whole = shuffled.take(keys & 0xFFFFFFFF)
    return order


def _within(slot: Whole, slots: Whole, samples: Whole, chance: float) -> Whole:
    """Spreads a run's slots over its samples. The points sway about even spacing, so that they keep step with no
    pattern, and by so little that each sample's number of them is still its due, rounded."""
    due = slots / samples
    pace = _GOLDEN * np.abs(due - np.rint(due)) / np.ceil(due)
    sway = np.abs((slot * pace + 2 * chance) % 2 - 1)
    return np.minimum(((slot + sway) / due).astype(np.int64), samples - 1)


def weigh(samples: Samples, by: str, balance: bool) -> Weights:
    counts, values = _values(samples, by)
    if balance:
        classes = distinct(values)[1]
        return Weights(f"balance({by})", counts, 1 / np.maximum(np.bincount(classes, counts), 1)[classes])
    if (field := _single(samples).get(by)) and isinstance(step := field.step, Lookup):
        if not step.classes:
            raise ValueError(f"weight() needs numbers, and {by!r} holds ids. balance() takes those.")
        known = pa.array(samples.version.vocabularies[step.names[0]])
        with suppress(pa.ArrowInvalid):  # Classes with fractions are kept as text.
            known = known.cast(pa.float64(), safe=False)
        values = known.take(values)
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        raise ValueError(f"weight() needs numbers, and {by!r} holds {values.type}. balance() takes classes.")
    weights = or_else(values, 0).astype(np.float64)
    return Weights(f"weight({by})", counts, np.where(np.isnan(weights), 0, weights))


def _single(samples: Samples) -> dict[str, Field]:
    return {name: field for name, field in samples.fields.items() if field.shape in ((), (1,))}


def _values(samples: Samples, name: str) -> tuple[Whole, Any]:
    """Of a field with one value a sample, or else of a metadata column; and how many samples have each in turn."""
    version, single = samples.version, _single(samples)
    if name in single:
        alone = samples.with_fields({name: version.fields[name]})
        values = np.concatenate([alone.read(block)[name].ravel() for block in counting(0, len(samples))])
        return np.ones(len(values), np.int64), as_arrow(values)
    if (column := Columns(version.metadata).find(name)) is None:
        known = suggest(name, [*single, *version.metadata])
        raise ValueError(f"{name!r} is neither a field of one value nor a metadata column. {known}")
    origins = Origins(samples.folder, version)
    if samples.packing and samples.packing[0].join != "none":
        _refuse_if_interleaved(origins.ledger([column]), samples, name)
    counts, records = origins.of_split(samples.split, [column])
    return counts, records[1]


def _refuse_if_interleaved(ledger: pa.Table, samples: Samples, name: str) -> None:
    """A packed sample has the weight of the record that starts it, which must then be typical of it."""
    kept = (codes_in(ledger["split"], [samples.split]) == 0) & (codes_in(ledger["status"], ["kept"]) == 0)
    if np.count_nonzero(np.diff(distinct(ledger.columns[-1].filter(kept))[1])) > len(samples) / 2:
        raise ValueError(
            f"The samples of {samples.name} pack records that differ in {name!r}, so weights can't tell those apart. "
            "Build with `packing: false`, or build a dataset for each kind and mix() them."
        )

"""The whole-batch steps that turn stored values into delivered ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.loading.memory import Integers
from pipeline.store.fields import PAD_VALUE, UNK_ID, UNK_VALUE, Affine, Field, Lookup, Scale
from pipeline.store.tables import numbers
from pipeline.store.version import Ranges, Vocabularies

Values = NDArray[Any]
Chunks = Integers | int
Kernel = Callable[[Values, Chunks, Values], None]
"""From stored values, and the chunk of each sample, fills its last argument.

A sample is one flat row. One that comes by itself has its own shape instead.
"""

_TABLE = 1 << 16
_FEW = 8192  # Values, below which a call that starts quickly beats one that runs quickly.
_BITS = np.dtype(np.uint32)
_ONE = np.float32(1).view(_BITS).item()
_TILE = 8192  # Values. numpy copies shorter rows into a buffer to broadcast over them, so several are taken as one.


@dataclass(frozen=True)
class Fitted:
    """A step whose state is absent delivers the values themselves, which is how that state is fitted."""

    vocabularies: Vocabularies = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    ids: pa.Table | None = None
    """A row per text `vocabulary`: the `ids` of all chunks' dictionaries, and where each chunk's `starts`."""


def kernel(field: Field, fitted: Fitted) -> Kernel | None:
    """None where the stored values are delivered as they are."""
    match field.step:
        case Lookup(text=True):
            return _TextIds(field, fitted.ids)
        case Lookup() as step if fitted.vocabularies:
            columns = [_Ids(step, fitted.vocabularies[name]) for name in field.kept or step.names]
            if not step.columns:
                return columns[0]
            return partial(_each_column, len(step.columns), _places(field.columns, step.columns), columns)
        case Scale() as step:
            scaling = _Scaling(field, step, fitted.ranges)
            return partial(_in_float32, scaling) if field.dtype == "float16" else scaling
        case Affine() as step:
            return _affine(step, np.dtype(field.dtype))
    return None if field.layout.dtype == field.dtype else _cast


def _cast(values: Values, chunk: Chunks, out: Values) -> None:
    out[...] = values


def _in_float32(kernel: Kernel, values: Values, chunk: Chunks, out: Values) -> None:
    kernel(values, chunk, exact := np.empty(out.shape, np.float32))
    _cast(exact, chunk, out)


def _affine(step: Affine, dtype: np.dtype[Any]) -> Kernel:
    def exactly(values: Values, chunk: Chunks, out: Values) -> None:
        exact = values * np.float64(step.scale) + step.shift
        _cast(exact if dtype.kind == "f" else np.rint(exact), chunk, out)

    if dtype not in (np.float32, np.float64):  # Such a type may hold the result, but not the value or the scale.
        return exactly
    scale, shift = np.array(step.scale, dtype), np.array(step.shift, dtype)

    def quickly(values: Values, chunk: Chunks, out: Values) -> None:
        if out.size < _FEW:
            _cast(values, chunk, out)
            out *= scale
        else:
            with np.errstate():  # Restores the size of numpy's casting buffer, which by default overflows the L1 cache.
                np.setbufsize(4096)
                np.multiply(values, scale, out=out, dtype=dtype)
        if step.shift:
            out += shift

    return quickly


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    place = {name: at for at, name in enumerate(among)}
    return [place[name] for name in names]


def _each_column(
    stored: int, places: list[int], kernels: list["_Ids"], values: Values, chunk: Chunks, out: Values
) -> None:
    values, out = values.reshape(-1, stored), out.reshape(-1, len(places))
    for at, place in enumerate(places):
        kernels[at](values[:, place], chunk, out[:, at])


def _least(values: Values) -> Any:
    return values.item(values.argmin()) if values.size < _FEW else values.min()


def _most(values: Values) -> Any:
    return values.item(values.argmax()) if values.size < _FEW else values.max()


class _Ids:
    """Small values index a table, ten times faster than a search. The rare others are searched for."""

    def __init__(self, step: Lookup, vocabulary: list[Any]) -> None:
        values = np.array([PAD_VALUE, UNK_VALUE][: len(step.reserved)] + vocabulary[len(step.reserved) :], np.int64)
        ids, order = np.arange(len(values)), np.argsort(values)
        self._values, self._ids = values[order], ids[order]
        small = (values >= 0) & (values < _TABLE)
        self._table = np.full(values[small].max(initial=0) + 2, UNK_ID, np.int64)
        self._table[values[small]] = ids[small]
        self._has_large = bool((values >= _TABLE).any())

    def __call__(self, values: Values, chunk: Chunks, out: Values) -> None:
        self._table.take(values, None, out, "clip")
        if values.size and (_least(values) < 0 or (self._has_large and _most(values) >= _TABLE)):
            rare = (values < 0) | (values >= _TABLE)
            out[rare] = self._search(values[rare])

    def _search(self, values: Values) -> Values:
        if not len(self._values):
            return np.full(len(values), UNK_ID)
        place = np.minimum(np.searchsorted(self._values, values), len(self._values) - 1)
        return np.where(self._values[place] == values, self._ids[place], UNK_ID)


class _TextIds:
    """Text is stored as codes into its chunk's own dictionary. One table maps them all to ids."""

    def __init__(self, field: Field, table: pa.Table) -> None:
        assert isinstance(field.step, Lookup)
        rows = _places(field.kept or field.step.names, tuple(table["vocabulary"].to_pylist()))
        ids, starts = ([numbers(table[name][row].values) for row in rows] for name in ("ids", "starts"))
        self._starts = np.stack(starts, axis=1) + np.cumsum([0, *map(len, ids[:-1])])
        self._ids = np.concatenate([*ids, [UNK_ID]], dtype=np.int64)
        self._stored = len(field.step.names)
        self._kept = _places(field.kept, field.stored_columns) if field.kept else slice(None)

    def __call__(self, values: Values, chunk: Chunks, out: Values) -> None:
        starts = self._starts.take(chunk, axis=0)[..., None, :]
        entries = values.reshape(*starts.shape[:-2], -1, self._stored)[..., self._kept] + starts
        self._ids.take(entries.reshape(out.shape), out=out, mode="clip")


class _Scaling:
    def __init__(self, field: Field, step: Scale, ranges: Ranges) -> None:
        columns, wide = field.columns, [name for name in step.wide if name in field.columns]
        self._stored = len(step.columns) + len(step.wide)
        self._kept = _places(columns, step.columns) if field.kept else slice(len(columns)) if wide else None
        self._wide, self._rests = (
            _places(tuple(wide), columns),
            np.add(_places(tuple(wide), step.wide), len(step.columns)),
        )
        self._method = step.method if ranges else "raw"
        low, high, mean, std = (
            np.array([ranges[name][key] if ranges else 0 for name in columns], np.float64)
            for key in ("min", "max", "mean", "std")
        )
        origin, size = {"minmax": (low, high - low), "standard": (mean, std)}.get(self._method, (0 * low, 0 * low + 1))
        size[size <= np.finfo(np.float32).eps] = np.inf
        self._origin_rest = (origin - origin.astype(np.float32))[self._wide].astype(np.float32)
        self._mean = ((mean - origin) / size).astype(np.float32)
        self._subtract = _by_column(np.subtract, origin)
        self._divide = _by_column(np.divide, size) if self._method in ("minmax", "standard") else None
        self._clamps = self._method == "minmax" and not field.target  # A clamped target would flatter the model.
        self._is_unit = self._clamps and field.dtype == "float32"

    def __call__(self, values: Values, chunk: Chunks, out: Values) -> None:
        if out.ndim != 1 or values.ndim != 1:
            values, out = values.reshape(-1, self._stored), out.reshape(-1, len(self._mean))
        self._subtract(values if self._kept is None else values[..., self._kept], out)
        if self._wide:
            out[..., self._wide] += values[..., self._rests] - self._origin_rest
        if self._divide:
            self._divide(out, out)
        if self._method == "raw" or not out.size:
            return
        if self._is_unit and _most(out.view(_BITS)) <= _ONE:
            return  # As integers, negative numbers and NaN are above 1 too, so one pass rules out all three.
        if isnan(least := _least(out)):
            np.copyto(out, self._mean, where=np.isnan(out))
        if self._clamps and not (least >= 0 and _most(out) <= 1):
            np.clip(out, 0, 1, out=out)


def _by_column(operation: np.ufunc, row: Values) -> Callable[[Values, Values], None]:
    """What applies it to each row of values and this one."""
    row = row.astype(np.float32)
    tiled = np.tile(row, repeats := -(-_TILE // len(row)))

    def apply(values: Values, out: Values) -> None:
        if out.ndim == 1:
            operation(values, row, out)
            return
        if bulk := len(out) - len(out) % repeats:
            operation(values[:bulk].reshape(-1, len(tiled)), tiled, out[:bulk].reshape(-1, len(tiled)))
        if bulk < len(out):
            operation(values[bulk:], tiled[: out[bulk:].size].reshape(-1, len(row)), out[bulk:])

    return apply

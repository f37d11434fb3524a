"""The whole-batch steps that turn stored values into delivered ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.store.fields import FIRST_ID, UNK_ID, Affine, Field, Lookup
from pipeline.store.version import Vocabularies

Kernel = Callable[[NDArray[Any], NDArray[Any]], None]
"""Fills its second argument from its first."""

_TABLE = 1 << 16


def kernel(field: Field, vocabularies: Vocabularies) -> Kernel | None:
    """None where the stored values are delivered as they are."""
    match field.step:
        case Lookup(vocabulary):
            return _Ids(np.array(vocabularies[vocabulary][FIRST_ID:], np.int64))
        case Affine() as step:
            return partial(_affine, step)
    return None if field.stored in (None, field.dtype) else _cast


def _cast(values: NDArray[Any], out: NDArray[Any]) -> None:
    np.copyto(out, values, casting="unsafe")


def _affine(step: Affine, values: NDArray[Any], out: NDArray[Any]) -> None:
    with np.errstate():  # Restores the size of numpy's casting buffer, which by default overflows the L1 cache.
        np.setbufsize(4096)
        np.multiply(values, out.dtype.type(step.scale), out=out, dtype=out.dtype)
    if step.shift:
        out += step.shift


class _Ids:
    """Small values index a table, ten times faster than a search. The rare others are searched for."""

    def __init__(self, values: NDArray[np.int64]) -> None:
        ids = np.arange(len(values)) + FIRST_ID
        order = np.argsort(values)
        self._values, self._ids = values[order], ids[order]
        self._table = np.full(_TABLE, UNK_ID, np.int64)
        small = (values >= 0) & (values < _TABLE)
        self._table[values[small]] = ids[small]

    def __call__(self, values: NDArray[Any], out: NDArray[Any]) -> None:
        self._table.take(values, out=out, mode="clip")
        if values.size and (values.min() < 0 or values.max() >= _TABLE):
            rare = (values < 0) | (values >= _TABLE)
            out[rare] = self._search(values[rare])

    def _search(self, values: NDArray[Any]) -> NDArray[Any]:
        if not len(self._values):
            return np.full(len(values), UNK_ID)
        place = np.minimum(np.searchsorted(self._values, values), len(self._values) - 1)
        return np.where(self._values[place] == values, self._ids[place], UNK_ID)

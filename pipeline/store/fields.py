"""Fields: how the values of a sample are cut from stored arrays, as a manifest declares it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PAD, UNK = "<PAD>", "<UNK>"
UNK_ID = 1
FIRST_ID = 2


@dataclass(frozen=True)
class Span:
    """Which rows of an array a sample takes: `runs` runs of `length` rows, `step` rows apart.

    `start` names an int64 array with one value per sample; the first run begins `offset` rows after it.
    """

    start: str
    offset: int = 0
    length: int | None = None
    runs: int | None = None
    step: int = 0

    @property
    def axes(self) -> int:
        """How many leading axes the span gives a field: `runs`, then `length`, each where it is set."""
        return (self.runs is not None) + (self.length is not None)

    @property
    def extent(self) -> int:
        """Rows from the first one taken to just past the last."""
        return ((self.runs or 1) - 1) * self.step + (self.length or 1)


@dataclass(frozen=True)
class Lookup:
    """Replaces each integer by its id in a vocabulary, fitted on train in ascending order."""

    vocabulary: str


@dataclass(frozen=True)
class Affine:
    """Delivers `value * scale + shift`, so that an array can be stored in a compact type."""

    scale: float
    shift: float = 0.0


Step = Lookup | Affine
_STEPS: dict[str, type[Step]] = {"lookup": Lookup, "affine": Affine}


@dataclass(frozen=True)
class Field:
    """One tensor of a batch. `dtype` and `shape` are those of a delivered sample."""

    array: str
    dtype: str
    shape: tuple[int, ...] = ()
    target: bool = False
    """Whether the field belongs to `y` rather than `x`."""
    span: Span | None = None
    """Without one, sample i is row i."""
    step: Step | None = None
    stored: str | None = None
    """The array's dtype, where it differs from `dtype`."""

    def to_json(self) -> dict[str, Any]:
        kinds = {kind: name for name, kind in _STEPS.items()}
        step = self.step and {"kind": kinds[type(self.step)], **asdict(self.step)}
        return {**asdict(self), "shape": list(self.shape), "step": step}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Field":
        step = dict(data["step"] or {})
        parts = {
            "shape": tuple(data["shape"]),
            "span": data["span"] and Span(**data["span"]),
            "step": _STEPS[step.pop("kind")](**step) if step else None,
        }
        return cls(**{**data, **parts})


class Layout(NamedTuple):
    """The dtype of a stored array, and the shape of one of its rows."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Layout":
        return cls(array.dtype.name, array.shape[1:])

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64)) * np.dtype(self.dtype).itemsize


def layouts(fields: Mapping[str, Field]) -> dict[str, Layout]:
    """The arrays that every chunk with samples must hold for these fields."""
    arrays = {}
    for field in fields.values():
        row = field.shape
        if span := field.span:
            row = row[span.axes :]
            arrays[span.start] = Layout("int64", ())
        arrays[field.array] = Layout(field.stored or field.dtype, row)
    return arrays


def fields_to_json(fields: Mapping[str, Field]) -> dict[str, Any]:
    return {name: field.to_json() for name, field in fields.items()}

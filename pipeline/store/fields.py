"""Fields: how the values of a sample are cut from stored arrays, as a manifest declares it."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

PAD, UNK, MISSING = "<PAD>", "<UNK>", "<MISSING>"
PAD_ID, UNK_ID = 0, 1
PAD_VALUE, UNK_VALUE = -(2**63), -(2**63) + 1
"""Stored integers that stand for those two ids."""


class _Plain:
    """Takes lists and numpy's numbers, and holds tuples and Python's."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | np.generic):
                object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value.item())


@dataclass(frozen=True)
class Span(_Plain):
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
class Lookup(_Plain):
    """Replaces each integer, or with `text` each string, by its id in a vocabulary that is fitted on train."""

    vocabulary: str | tuple[str, ...]
    """Or one for each column."""
    text: bool = False
    classes: bool = False
    """Class labels come from all splits, and start at 0: they have no `<PAD>` or `<UNK>`."""
    most: int | None = None
    """Keeps this many ids, commonest first. Otherwise all values are kept, ascending."""
    always: tuple[Any, ...] = ()
    """Values that the vocabulary has, whatever the data."""
    closed: bool = False
    """Whether it has only those, in that order."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.vocabulary,) if isinstance(self.vocabulary, str) else self.vocabulary

    @property
    def columns(self) -> tuple[str, ...]:
        return () if isinstance(self.vocabulary, str) else self.vocabulary

    @property
    def reserved(self) -> list[str]:
        return [] if self.classes else [PAD, UNK]


@dataclass(frozen=True)
class Scale(_Plain):
    """Scales each column by train's range, and replaces NaN by train's mean.

    The array is float32. After `columns` it holds, for each of `wide`, what float32 lost of that column.
    """

    columns: tuple[str, ...]
    method: Literal["minmax", "standard", "none"] = "minmax"
    wide: tuple[str, ...] = ()


@dataclass(frozen=True)
class Affine(_Plain):
    """Delivers `value * scale + shift`, so that an array can be stored in a compact type."""

    scale: float
    shift: float = 0.0


@dataclass(frozen=True)
class Pack(_Plain):
    """Makes sequences of stored tokens, after splitting and without copying. All fields then have this step.

    A record's tokens are cut into pieces of the field's length. With `join="none"` each piece is a sample;
    `whole` joins pieces while they fit; `fill` cuts wherever a sample is full.
    """

    join: Literal["none", "whole", "fill"]
    gives: Literal["values", "positions", "mask"] = "values"
    pad: int = 0
    first: int | None = None
    """Replaces the first value of each piece."""
    fixed: bool = False
    """Pads to the field's length, and not only to the longest of the batch."""
    alphabet: str = ""
    """Identifies what the tokens stand for. Datasets that differ in it can't be mixed."""
    left: bool = False
    """Pads before the values, so that a model can go on from their end."""


Step = Lookup | Scale | Affine | Pack
_STEPS: dict[str, type[Step]] = {"lookup": Lookup, "scale": Scale, "affine": Affine, "pack": Pack}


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
    channels_last: bool = False
    """Whether the first axis of `shape` is stored, and stays in memory, last."""
    kept: tuple[str, ...] | None = None
    """Which of its step's columns are delivered, where `fitted_from` chose them."""

    def __post_init__(self) -> None:
        if not all(isinstance(name, str) for name in self.stored_columns):
            raise TypeError(f"the columns of a step are named by texts, unlike {self.stored_columns}")
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if self.stored is not None and not isinstance(self.stored, str):
            object.__setattr__(self, "stored", np.dtype(self.stored).name)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names along the axis that is last in memory, where it has any."""
        return self.kept or self.stored_columns

    @property
    def stored_columns(self) -> tuple[str, ...]:
        return self.step.columns if isinstance(self.step, Lookup | Scale) else ()

    @property
    def sample_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def memory_shape(self) -> tuple[int, ...]:
        return (*self.shape[1:], self.shape[0]) if self.channels_last else tuple(self.shape)

    @property
    def layout(self) -> "Layout":
        """Of its array."""
        dtype, row = self.stored or self.dtype, self.memory_shape[self.span.axes if self.span else 0 :]
        match self.step:
            case Pack():
                row = ()
            case Scale(columns, _, wide):
                dtype, row = "float32", (*row[:-1], len(columns) + len(wide))
            case Lookup() as step:
                dtype = "int32" if step.text else dtype
                row = (*row[:-1], len(step.columns)) if step.columns else row
        return Layout(np.dtype(dtype).name, row)

    def to_json(self) -> dict[str, Any]:
        """Without defaults, so that a release which adds a setting changes no key and no version."""
        parts = _set_in(self) | {"shape": self.shape}
        if self.span:
            parts["span"] = _set_in(self.span)
        if self.step:
            kinds = {kind: name for name, kind in _STEPS.items()}
            parts["step"] = {"kind": kinds[type(self.step)], **_set_in(self.step)}
        return parts

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Field":
        parts = _frozen(data)
        if "span" in parts:
            parts["span"] = Span(**parts["span"])
        if "step" in parts:
            step = dict(parts["step"])
            parts["step"] = _STEPS[step.pop("kind")](**step)
        return cls(**parts)


FIELD_SHAPE = {
    **dict.fromkeys(("array", "stored"), str),
    "dtype": re.compile(r"bool|(u?int|float|complex)\d+"),
    "shape": [int],
    "kept": [str],
    "span": {"start": str, "offset": range(-(2**40), 2**40), **dict.fromkeys(("length", "runs", "step"), range(2**31))},
    "step": {"vocabulary": (str, [str]), "columns": [str], "wide": [str], "scale": float, "shift": float},
}
"""Of `Field.to_json`."""


def _set_in(value: Any) -> dict[str, Any]:
    return {
        each.name: given for each in dataclasses.fields(value) if (given := getattr(value, each.name)) != each.default
    }


def _frozen(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in data.items()}


Fields = Mapping[str, Field]


class Layout(NamedTuple):
    """The dtype of a stored array, and the shape of one of its rows."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Layout":
        return cls(array.dtype.name, array.shape[1:])

    @property
    def row_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


def layouts(fields: Fields) -> dict[str, Layout]:
    """The arrays that every chunk with samples must hold for these fields."""
    starts = {field.span.start: Layout("int64", ()) for field in fields.values() if field.span}
    return {**starts, **{field.array: field.layout for field in fields.values()}}


def lookups(fields: Fields) -> dict[str, Lookup]:
    """By vocabulary."""
    steps = ((field.step, field.kept) for field in fields.values() if isinstance(field.step, Lookup))
    return {name: step for step, kept in steps for name in kept or step.names}


def text_vocabularies(fields: Fields) -> list[str]:
    return sorted(name for name, step in lookups(fields).items() if step.text)


def packing(fields: Fields) -> tuple[Pack, int] | None:
    """The step and the length that the fields share, where they are sequences."""
    return next(((field.step, field.shape[0]) for field in fields.values() if isinstance(field.step, Pack)), None)


def fields_to_json(fields: Fields) -> dict[str, Any]:
    return {name: field.to_json() for name, field in fields.items()}

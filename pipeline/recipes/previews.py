"""One sample, for people to look at."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.store.fields import PAD, Lookup
from pipeline.store.version import Version

Cell = str | NDArray[np.uint8]
"""Text, or a picture as rows of grey or RGB pixels."""
Sample = Mapping[str, NDArray[Any]]

_VALUES = 40


def as_cell(value: Any) -> Cell:
    """Of whatever a recipe shows."""
    if not np.ndim(value) or isinstance(value, list | tuple):
        return str(value)
    if not (pixels := np.asarray(value, np.uint8)).size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"a picture has the shape [H, W] or [H, W, 3], not {list(pixels.shape)}")
    return pixels


def in_words(sample: Sample, version: Version, name: str) -> str:
    """A field's first values, with ids as what they stand for."""
    field = version.fields[name]
    values = (np.moveaxis(sample[name], 0, -1) if field.channels_last else sample[name]).ravel()[: _VALUES + 1].tolist()
    if isinstance(field.step, Lookup):
        names = field.columns or field.step.names
        values = [version.vocabularies[names[at % len(names)]][each] for at, each in enumerate(values)]
    texts = [f"{each:.3g}" if isinstance(each, float) else str(each)[:60] for each in values if each != PAD]
    if field.columns:
        return ", ".join(f"{column} {text}" for column, text in zip(field.columns[:12], texts, strict=False))
    return " ".join(texts[:_VALUES]) + " ..." * (len(texts) > _VALUES)


def enlarged(pixels: NDArray[Any], height: int) -> NDArray[np.uint8]:
    factor = max(height // len(pixels), 1)
    return np.asarray(pixels.clip(0, 255), np.uint8).repeat(factor, axis=0).repeat(factor, axis=1)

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


def in_words(sample: Sample, version: Version, name: str) -> str:
    """A field's first values, with ids as what they stand for."""
    field, values = version.fields[name], sample[name].ravel()[: _VALUES + 1].tolist()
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

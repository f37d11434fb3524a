"""A sample of a split's values, by column and in the data's own terms, for comparing and for pictures."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.build.census import raw
from pipeline.loading.samples import Samples
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import PAD_ID, Lookup, Pack
from pipeline.store.version import Version

_MOST_SAMPLES = 4096
_MOST_BYTES = 64 << 20
_MOST_VALUES = 50_000


class Observed(NamedTuple):
    values: NDArray[Any]
    """Numbers, unscaled, or the texts of a vocabulary. A missing number is NaN, and padding is left out."""
    samples: int
    target: bool
    are_classes: bool


def observe(folder: DatasetFolder, version: Version, split: str) -> dict[str, Observed]:
    fields = {name: raw(field) for name, field in version.fields.items()}
    samples = Samples(folder, replace(version, fields=fields, ranges={}), split)
    size = samples.reader.small_bytes + samples.reader.large_bytes
    chosen = samples.spread(min(_MOST_SAMPLES, max(_MOST_BYTES // max(size, 1), 8)))
    found = {}
    for name, values in samples.block(chosen).read().items() if len(chosen) else ():
        field, step = fields[name], fields[name].step
        if isinstance(step, Pack) and step.gives != "values":
            continue
        for at, column in enumerate(values.reshape(-1, len(field.columns) or 1).T):
            if len(column) > _MOST_VALUES:
                column = column[np.random.default_rng(0).integers(len(column), size=_MOST_VALUES)]
            if isinstance(step, Lookup):
                vocabulary = version.vocabularies[(field.columns or step.names)[at]]
                ids, places = np.unique(column if step.classes else column[column != PAD_ID], return_inverse=True)
                column = np.array([str(vocabulary[each])[:100] for each in ids], str)[places]
            else:
                column = column[column != step.pad] if isinstance(step, Pack) else column
            label = f"{name}[{field.columns[at]}]" if field.columns else name
            found[label] = Observed(column, len(chosen), field.target, isinstance(step, Lookup) and step.classes)
    return found

"""Group keys for a recipe that declares none."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.recipes.protocol import Unit
from pipeline.store.arrays import Arrays
from pipeline.store.fields import Fields, Span
from pipeline.store.hashing import hash_values
from pipeline.store.runs import Whole, offsets

COPY = "copy"
OVERLAP = "overlap."
"""What a kind starts with that relates records whose inputs share stored rows."""


def _reaches(fields: Fields) -> dict[str, list[Span]]:
    spans = [field.span for field in fields.values() if field.span and not field.target]
    return {start: [span for span in spans if span.start == start] for start in sorted({s.start for s in spans})}


def implied_kinds(fields: Fields) -> list[str]:
    """The first places a record. The second finds its copy in files that are alike, whatever its id there."""
    return ["content", COPY, *(OVERLAP + start for start in _reaches(fields))]


def implied_keys(
    unit: Unit, first: int, ids: list[str], samples: Whole, fields: Fields, arrays: Arrays
) -> dict[str, list[int | None]]:
    """Of a chunk's records, before which the unit has had `first` others."""
    content = "".join(sorted(file.sha256 for file in unit.files.values())) or repr(unit.data)
    keys = [[f"#{id}" for id in ids], [f"at {first + at}" for at in range(len(ids))]]
    for start, spans in _reaches(fields).items():
        runs = _runs(samples, arrays.get(start, np.zeros(0)), spans)
        keys.append([f"{unit.data} {first} {run}" if run else "" for run in runs.tolist()])
    hashes = (hash_values((content, each) for each in own) for own in keys)
    return dict(zip(implied_kinds(fields), hashes, strict=True))


def share_their_files(files: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Of each unit in the catalog. Those that are cut from the very same files are no copies of each other."""
    paths = [tuple(sorted(file["path"] for file in own)) for own in files.to_pylist()]
    holders = Counter(filter(None, paths))
    return np.array([holders[each] > 1 for each in paths], bool)


def _runs(samples: Whole, starts: Whole, spans: list[Span]) -> Whole:
    """A number for each record, which it shares with those that it overlaps. 0 where there is none to compare."""
    runs, used = np.zeros(len(samples), np.int64), np.flatnonzero(samples)
    if len(used) > 1 and starts.shape == (samples.sum(),):  # Another shape is for `schema_consistent` to report.
        low = np.minimum.reduceat(starts, offsets(samples)[used]) + min(span.offset for span in spans)
        high = np.maximum.reduceat(starts, offsets(samples)[used]) + max(span.offset + span.extent for span in spans)
        order = np.argsort(low)
        runs[used[order]] = np.cumsum(np.append(True, low[order][1:] >= np.maximum.accumulate(high[order])[:-1]))
    return runs

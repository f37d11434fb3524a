"""Group keys for a recipe that declares none."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import xxhash

from pipeline.recipes.protocol import Unit
from pipeline.store.arrays import Arrays
from pipeline.store.fields import Fields, Span, layouts, text_vocabularies
from pipeline.store.hashing import hash_values
from pipeline.store.runs import Whole, offsets
from pipeline.store.tables import numbers

OVERLAP = "overlap."
"""What a kind starts with that relates records whose inputs share stored rows."""


def _reaches(fields: Fields) -> dict[str, list[Span]]:
    spans = [field.span for field in fields.values() if field.span and not field.target]
    return {start: [span for span in spans if span.start == start] for start in sorted({s.start for s in spans})}


def implied_kinds(fields: Fields) -> list[str]:
    """The first places a record. The second finds its copy in files that are alike, whatever its id there."""
    return ["content", "copy", *(OVERLAP + start for start in _reaches(fields))]


def implied_keys(
    unit: Unit, first: int, records: pa.Table, fields: Fields, arrays: Arrays, texts: Mapping[str, pa.Array]
) -> dict[str, list[int | None]]:
    """Of a chunk's records, before which the unit has had `first` others."""
    content = "".join(sorted(file.sha256 for file in unit.files.values())) or repr(unit.data)
    ids, samples, inputs = records["id"].to_pylist(), numbers(records["samples"]), _inputs(fields, arrays, texts)
    keys = [[f"#{id}" for id in ids], [f"{inputs} {first + at}" for at in range(len(ids))]]
    for start, spans in _reaches(fields).items():
        runs = _runs(samples, arrays.get(start, np.zeros(0)), spans)
        keys.append([f"{inputs} {first} {run}" if run else "" for run in runs.tolist()])
    hashes = (hash_values((content, each) for each in own) for own in keys)
    return dict(zip(implied_kinds(fields), hashes, strict=True))


def _inputs(fields: Fields, arrays: Arrays, texts: Mapping[str, pa.Array]) -> str:
    """Units may differ in what they take from files that are alike."""
    inputs, digest = {name: field for name, field in fields.items() if not field.target}, xxhash.xxh3_64()
    for name in filter(arrays.__contains__, layouts(inputs)):
        digest.update(np.ascontiguousarray(arrays[name]).ravel().view(np.uint8).data)
    for name in filter(texts.__contains__, text_vocabularies(inputs)):
        digest.update(repr(texts[name].to_pylist()).encode())
    return digest.hexdigest()


def _runs(samples: Whole, starts: Whole, spans: list[Span]) -> Whole:
    """A number for each record, which it shares with those that it overlaps. 0 where there is none to compare."""
    runs, used = np.zeros(len(samples), np.int64), np.flatnonzero(samples)
    if len(used) > 1 and starts.shape == (samples.sum(),):  # Another shape is for `schema_consistent` to report.
        low = np.minimum.reduceat(starts, offsets(samples)[used]) + min(span.offset for span in spans)
        high = np.maximum.reduceat(starts, offsets(samples)[used]) + max(span.offset + span.extent for span in spans)
        order = np.argsort(low)
        runs[used[order]] = np.cumsum(np.append(True, low[order][1:] >= np.maximum.accumulate(high[order])[:-1]))
    return runs

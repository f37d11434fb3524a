"""The `script_cache` recipe: a unit is one of the cache's shards, and a sample is a pair as it was cached."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.errors import ConfigError, listing
from pipeline.recipes.beatmaps.preview import preview
from pipeline.recipes.options import Location, Options
from pipeline.recipes.previews import Cell, Sample
from pipeline.recipes.protocol import Chunk, Failed, Recipe, Record, Unit
from pipeline.recipes.script_cache.index import PATHS, index_units, read_vocabulary
from pipeline.recipes.script_cache.pairs import Malformed, PairReader, has_ready_ids
from pipeline.recipes.script_cache.pickles import read_records
from pipeline.recipes.source import Source
from pipeline.store.fields import Field, Lookup
from pipeline.store.version import Version

_SHAPED = ("past_delta_id", "past_lane_mask_id", "grid_stats", "audio_window")
_METADATA: dict[str, type] = dict.fromkeys(PATHS, str)


class ScriptOptions(Options):
    """The config layer fills these in from `train.yaml`."""

    filled_in = ("index", "vocab")

    root: Location
    index: Location
    vocab: Location | None = None


class ScriptCache(Recipe[ScriptOptions]):
    Options = ScriptOptions
    revision = 4
    keys = ("audio",)
    metadata = _METADATA
    unkeyed = ("root", "index", "vocab")

    def units(self, source: Source) -> Iterable[Unit]:
        return index_units(self.options.index, self.options.root, source.tree)

    def other_inputs(self) -> list[str]:
        return [self.options.vocab] if self.options.vocab else []

    def _cached(self, unit: Unit) -> Iterator[tuple[Record, Any]]:
        """Each row of the index, with its pairs if it has any."""
        found: dict[str, Any] = {}
        if shard := unit.files.get("shard"):
            if not os.path.exists(shard.path):
                raise Failed(f"missing shard: there is no {shard.name}")
            for each in read_records(shard.path):
                if isinstance(each, Mapping):
                    found.setdefault(str(each.get("sample_id")).strip(), each)
        for row in unit.data:
            metadata = {name: row[name] or None for name in PATHS}
            record = Record(row["id"], 0, keys={"audio": row["song"]}, metadata=metadata)
            cached = found.get(row["id"], {})
            pairs = payload.get("samples") if isinstance(payload := cached.get("payload"), Mapping) else None
            if "excluded" in row:
                yield replace(record, status="excluded", reason=row["excluded"]), ()
            elif reason := row.get("failed") or _fault(cached, pairs):
                yield replace(record, status="failed", reason=reason), ()
            else:
                yield record, pairs

    def probe(self, unit: Unit) -> Any:
        shapes, ready, reader = Counter[str](), False, PairReader()
        for _, pairs in self._cached(unit):
            for pair in pairs[:: max(len(pairs) // 8, 1)]:  # A few of each record show what is usual.
                with suppress(Malformed):
                    sample = reader.read(pair)
                    shapes[json.dumps([sample[name].shape for name in _SHAPED])] += 1
                    ready |= has_ready_ids(pair)
        return {"shapes": shapes, "ready": ready}

    def merge(self, probes: Mapping[str, Any]) -> Any:
        vocabulary = read_vocabulary(self.options.vocab)
        for name in (name for name, probe in probes.items() if probe["ready"] and vocabulary["values"] is None):
            missing = f"there is no {self.options.vocab}" if self.options.vocab else "it is not set"
            raise ConfigError(
                f"source: vocab.path: {name} holds ready ids, which need the vocab.json that made them, and {missing}."
            )
        shapes = sum((Counter(probe["shapes"]) for probe in probes.values()), Counter[str]())
        usual = json.loads(max(sorted(shapes), key=shapes.__getitem__)) if shapes else [[0]] * len(_SHAPED)
        return {"shapes": dict(zip(_SHAPED, usual, strict=True)), **vocabulary}

    def fields(self) -> dict[str, Field]:
        values, shapes = self.schema["values"], self.schema["shapes"]
        ids = Lookup("delta_tick", always=tuple(values or ()), closed=values is not None)
        x = {name: Field(name, "int64" if "past" in name else "float32", shapes[name]) for name in _SHAPED}
        y = {
            "delta_tick": Field("delta_tick", "int64", target=True, step=ids),
            "lane_mask": Field("lane_mask", "int64", target=True),
        }
        return x | {"past_delta_id": replace(x["past_delta_id"], step=ids)} | y

    def encode(self, unit: Unit) -> Iterator[Chunk]:
        reader = PairReader(self.schema["values"], self.schema["fail_on_unknown"])
        for record, pairs in self._cached(unit):
            samples, faults = [], []
            for number, pair in enumerate(pairs):
                try:
                    sample = reader.read(pair)
                    for name, shape in self.schema["shapes"].items():
                        if list(sample[name].shape) != shape:
                            raise Malformed(f"{name} has shape {list(sample[name].shape)}, and most have {shape}")
                    samples.append(sample)
                except Malformed as error:
                    faults.append(f"pair {number}: {error}")
            why = f"malformed pair: {listing(faults, 20, separator='; ')}" if faults else None
            arrays = {name: np.stack([each[name] for each in samples]) for name in samples[0]} if samples else {}
            yield Chunk([replace(record, samples=len(samples), failed_samples=len(faults), sample_reason=why)], arrays)

    def preview(self, sample: Sample, version: Version) -> dict[str, Cell]:
        return preview(sample, version)


def _fault(cached: Mapping[str, Any], pairs: Any) -> str | None:
    if not cached:
        return "missing from its shard: the index says that it is there"
    if str(cached.get("valid", True)).lower() not in ("true", "1"):
        return f"invalid in its shard: {cached.get('error') or 'no error is given'}"
    return None if isinstance(pairs, list | tuple) else "bad record: its payload has no list of samples"

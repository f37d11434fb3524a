"""Encodes large units while they are probed, so that each is read once.

The schema follows from all probes, so this takes a guess at it. A key covers the schema: what was encoded under a wrong
guess is never used, and `shards` then encodes those units as it does any other.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.encoding import encode_units
from pipeline.build.engines.tasks import run_all
from pipeline.build.entries import Entry
from pipeline.build.receipts import drop_receipt, read_receipts
from pipeline.build.settling import settle
from pipeline.errors import PipelineError
from pipeline.recipes.protocol import Chunk, OnePass, Recipe, Unit
from pipeline.store.atomic import sweep
from pipeline.store.chunks import CHUNKS, stored_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Row

LEAST_BYTES = 16 << 20
"""Of a smaller unit, a glance would read most."""


class Early:
    def __init__(self, build: Build, recipe: Recipe[Any]) -> None:
        self._build, self._recipe, self._receipts = build, recipe, list[list[Row]]()
        # A user's subclass may probe or encode otherwise. In a bucket, other hosts could take up what `keep` deletes.
        self._applies = isinstance(recipe, OnePass) and not (
            build.found.code or build.serving or build.folder.files.is_remote
        )

    def takes(self, entry: Entry) -> bool:
        return self._applies and entry.size >= LEAST_BYTES

    def encode(self, entries: Sequence[Entry], probes: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Takes a probe or a glance by each unit's name. Yields keys with real probes, for the entries that go well."""
        build, entries = self._build, [entry for entry in entries if entry.unit.name in probes]
        if not entries:
            return
        try:
            guess = settle(build, self._recipe, probes)
        except PipelineError:  # The rest of a file may yet settle what its start leaves open.
            return
        content = {guess.key(entry.key): entry.key for entry in entries}
        done = {key for _, rows in read_receipts(build.folder) for key in rows["key"].to_pylist()}
        entries = [
            replace(entry, key=key, unit=replace(entry.unit, probe=json.loads(probes[entry.unit.name])))
            for key, entry in zip(content, entries, strict=True)
            if key not in done
        ]
        sweep(build.folder.files.local / "shards")
        work = partial(_encode_probing, guess.recipe, build.project.config.unit_seconds, build.folder)
        for _, result in run_all(build, work, entries, "encoded"):
            found, rows = result or ({}, [])
            self._receipts += [rows] * bool(rows)
            yield from ((content[key], probe) for key, probe in found.items())

    def keep(self, keys: Collection[str]) -> list[str]:
        """Deletes what none of today's keys needs. Returns those that were encoded."""
        folder = self._build.folder
        for rows in self._receipts:
            if not any(row["key"] in keys for row in rows):
                drop_receipt(folder, rows)
                folder.files.delete([file.path for file in stored_files(pa.Table.from_pylist(rows, CHUNKS))])
        return sorted({row["key"] for rows in self._receipts for row in rows if row["key"] in keys})


def _encode_probing(
    recipe: Any, seconds: float, folder: DatasetFolder, entries: Sequence[Entry]
) -> tuple[dict[str, str], list[Row]]:
    """Returns probes by key, and the rows of the receipt. Any fault is left for the usual two readings to report."""
    probes: dict[str, str] = {}

    def encode(unit: Unit) -> Iterator[Chunk]:
        probe, holds = yield from recipe.encode_probing(unit)
        probes[unit.name] = json.dumps(probe)
        if not holds:
            raise ValueError("the glance misled")

    rows = encode_units(recipe, (), seconds, folder, entries, encode)
    found = {
        each.key: probes[name] for each in entries if (name := each.unit.name) in probes and not each.has_changed()
    }
    return found, [row for row in rows if "error" not in row]

"""Asks the recipe about each unit that it has not seen before."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.entries import CHANGED, CRASHED, Entry, reason_for
from pipeline.build.workers import run_all
from pipeline.errors import StoreError
from pipeline.recipes.protocol import Recipe
from pipeline.store.atomic import write_table
from pipeline.store.tables import read_table

Answer = dict[str, str]
"""Either `probe`, as JSON, or `error`."""

_SCHEMA = pa.schema({"key": pa.string(), "probe": pa.string()})


def probe_all(build: Build, recipe: Recipe[Any], rows: Sequence[dict[str, Any]]) -> dict[str, Answer]:
    """By key. Errors are not cached, so the next build tries again."""
    if type(recipe).probe is Recipe.probe:
        return {row["key"]: {"probe": "null"} for row in rows}
    path, known = build.folder.work / "probes.parquet", {}
    with suppress(StoreError):
        known = dict(zip(*read_table(path).to_pydict().values(), strict=True))
    answers = {row["key"]: {"probe": known[row["key"]]} for row in rows if row["key"] in known}
    new = {row["key"]: Entry.of(row) for row in rows if row["key"] not in known}
    try:
        for task, result in run_all(build, partial(_probe, recipe, build.found.files), list(new.values()), "scanned"):
            answers.update(result or {task[0].key: {"error": CRASHED}})
    finally:
        if (kept := {key: each["probe"] for key, each in answers.items() if "probe" in each}) != known:
            write_table(path, pa.table([list(kept), list(kept.values())], schema=_SCHEMA))
    return answers


def _probe(recipe: Recipe[Any], own_files: tuple[str, ...], entries: Sequence[Entry]) -> dict[str, Answer]:
    answers = {}
    for entry in entries:
        try:
            answer = {"probe": json.dumps(recipe.probe(entry.unit))}
        except Exception as error:
            answer = {"error": reason_for(error, own_files)}
        answers[entry.key] = {"error": CHANGED} if entry.has_changed() else answer
    return answers

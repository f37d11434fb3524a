"""Asks the recipe about each unit that it has not seen before."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.deadline import time_limit
from pipeline.build.engines.tasks import run_all
from pipeline.build.entries import CHANGED, CRASHED, Entry, reason_for, with_local_files
from pipeline.recipes.protocol import Recipe

Answer = dict[str, str]
"""Either `probe`, as JSON, or `error`."""

_SCHEMA = pa.schema({"key": pa.string(), "probe": pa.string()})


def probe_all(build: Build, recipe: Recipe[Any], rows: Sequence[dict[str, Any]]) -> dict[str, Answer]:
    """By key. Errors are not cached, so the next build tries again."""
    if type(recipe).probe is Recipe.probe:
        return {row["key"]: {"probe": "null"} for row in rows}
    known = dict(zip(*build.recall("probes", _SCHEMA.names), strict=True))
    answers = {row["key"]: {"probe": known[row["key"]]} for row in rows if row["key"] in known}
    new = {row["key"]: Entry.of(row) for row in rows if row["key"] not in known}
    work = partial(_probe, recipe, build.found.files, build.project.config.unit_seconds)
    try:
        for task, result in run_all(build, work, list(new.values()), "scanned"):
            answers.update(result or {task[0].key: {"error": CRASHED}})
    finally:
        if (kept := {key: each["probe"] for key, each in answers.items() if "probe" in each}) != known:
            build.remember("probes", pa.table([list(kept), list(kept.values())], schema=_SCHEMA))
    return answers


def _probe(
    recipe: Recipe[Any], own_files: tuple[str, ...], seconds: float, entries: Sequence[Entry]
) -> dict[str, Answer]:
    answers = {}
    for entry, unit in with_local_files(entries):
        try:
            with time_limit(seconds, entry.size):
                answer = {"probe": json.dumps(unit and recipe.probe(unit))}
        except Exception as error:
            answer = {"error": reason_for(error, own_files)}
        answers[entry.key] = {"error": CHANGED} if not unit or entry.has_changed() else answer
    return answers

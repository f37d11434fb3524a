"""Asks the recipe about each unit that it has not seen before."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.deadline import time_limit
from pipeline.build.early import Early
from pipeline.build.engines.tasks import run_all
from pipeline.build.entries import CHANGED, CRASHED, Entry, reason_for, with_local_files
from pipeline.recipes.protocol import OnePass, Recipe, Unit

Answer = dict[str, str]
"""Either `probe`, as JSON, or `error`."""

_SCHEMA = pa.schema({"key": pa.string(), "probe": pa.string()})


def probe_all(build: Build, recipe: Recipe[Any], rows: Sequence[dict[str, Any]], early: Early) -> dict[str, Answer]:
    """By key. Errors are not cached, so the next build tries again."""
    if type(recipe).probe is Recipe.probe:
        return {row["key"]: {"probe": "null"} for row in rows}
    known = dict(zip(*build.recall("probes", _SCHEMA.names), strict=True))
    answers = {row["key"]: {"probe": known[row["key"]]} for row in rows if row["key"] in known}
    new = list({row["key"]: Entry.of(row) for row in rows if row["key"] not in known}.values())
    try:
        answers.update(_ask_all(build, recipe.probe, [entry for entry in new if not early.takes(entry)]))
        if isinstance(recipe, OnePass) and (large := list(filter(early.takes, new))):
            so_far = answers | dict(_ask_all(build, recipe.glance, large))
            probes = {row["unit"]: each["probe"] for row in rows if "probe" in (each := so_far[row["key"]])}
            answers.update((key, {"probe": probe}) for key, probe in early.encode(large, probes))
            answers.update(_ask_all(build, recipe.probe, [entry for entry in large if entry.key not in answers]))
    finally:
        if (kept := {key: each["probe"] for key, each in answers.items() if "probe" in each}) != known:
            build.remember("probes", pa.table([list(kept), list(kept.values())], schema=_SCHEMA))
    return answers


def _ask_all(build: Build, ask: Callable[[Unit], Any], entries: Sequence[Entry]) -> Iterator[tuple[str, Answer]]:
    work = partial(_ask, ask, build.found.files, build.project.config.unit_seconds)
    for task, result in run_all(build, work, entries, "scanned"):
        yield from (result or {task[0].key: {"error": CRASHED}}).items()


def _ask(
    ask: Callable[[Unit], Any], own_files: tuple[str, ...], seconds: float, entries: Sequence[Entry]
) -> dict[str, Answer]:
    answers = {}
    for entry, unit in with_local_files(entries):
        try:
            with time_limit(seconds, entry.size):
                answer = {"probe": json.dumps(unit and ask(unit))}
        except Exception as error:
            answer = {"error": reason_for(error, own_files)}
        answers[entry.key] = {"error": CHANGED} if not unit or entry.has_changed() else answer
    return answers

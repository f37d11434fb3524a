"""`source.json`: what the source held at the last published version, and under which settings. No version says so."""

import json
import os
from typing import Any

from pipeline.build.context import Build
from pipeline.store.atomic import as_json
from pipeline.store.digests import digest
from pipeline.store.locations import is_url

_FILE = "source.json"


def _source_identities(build: Build) -> list[str]:
    """As written, which survives a moved project, and resolved, which survives another spelling."""
    written = sorted(map(os.path.normpath, build.config.patterns))
    resolved = sorted(
        each if is_url(each) else os.path.realpath(build.project.path.parent / each) for each in build.config.patterns
    )
    return [digest(build.config.recipe, patterns) for patterns in (written, resolved)]


def remember(build: Build, **facts: int | str) -> None:
    build.folder.files.write(_FILE, as_json({"source": _source_identities(build), **facts}))


def remembered(build: Build) -> dict[str, Any]:
    """Empty where the file is missing or damaged."""
    try:
        return {**json.loads(build.folder.files.read(_FILE) or "")}
    except (ValueError, TypeError):
        return {}


def held_before(build: Build, measure: str) -> int:
    """0 unless it was the same source."""
    held = remembered(build)
    try:
        return int(held[measure]) if set(held["source"]) & set(_source_identities(build)) else 0
    except (ValueError, KeyError, TypeError):
        return 0

"""The cache's index, as units, and its vocabulary."""

import json
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline.decoding import caseless, decode
from pipeline.errors import ConfigError
from pipeline.recipes.files import File, Tree, local_copy
from pipeline.recipes.protocol import Failed, Unit
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.store.locations import is_below, is_url, joined

PATHS = ("osu_path", "audio_path")

_REQUIRED = ("sample_id", "shard_path", "valid")
_ABSOLUTE = re.compile("([a-z]:)?/")
_DIFFICULTY = re.compile(r" \[[^/]*\]\.osu$")
_MOST_CHARTS = 40


def _rows(index: str) -> Iterator[dict[str, str]]:
    names, own = (*_REQUIRED, "error", *PATHS), os.path.basename(index)
    try:
        for rows in read_rows(local_copy(index), own, Wanted(["sample_id"])):
            for name in (name for name in _REQUIRED if rows.get(name) is None):
                raise Wanted([name]).lacking(rows.columns)
            for at, cells in enumerate(zip(*(rows.text(name).to_pylist() for name in names), strict=True)):
                row = {name: (cell or "").strip() for name, cell in zip(names, cells, strict=True)}
                yield row | (
                    {}
                    if row["sample_id"]
                    else {
                        "sample_id": f"{own}:{rows.first + at}",
                        "valid": "",
                        "error": rows.broken.get(at, "it has no sample_id"),
                    }
                )
    except (OSError, Failed) as error:
        raise ConfigError(
            f"source: cache.cache_index_path: {index}: {getattr(error, 'strerror', None) or error}"
        ) from error


def index_units(index: str, root: str, tree: Tree) -> Iterator[Unit]:
    """One for each shard, with its rows as data, and one for the rows that need no shard."""
    by_shard, rejected, seen = defaultdict(list), [], Counter[str]()
    homes = [root, os.path.dirname(index)]
    homes += [] if is_url(index) else list(map(os.path.realpath, homes))  # A script may have resolved their links.
    for row in _rows(index):
        name, path = row["sample_id"], joined(root, row["shard_path"].replace("\\", "/"))
        entry = {"id": name, **{column: row[column].replace("\\", "/") for column in PATHS}}
        seen[name] += 1
        if seen[name] > 1:
            rejected.append(
                entry | {"id": f"{name}#{seen[name]}", "excluded": "repeated id: the first row for it wins"}
            )
        elif row["valid"].lower() != "true":
            why = row["error"] or f"its `valid` is {row['valid']!r}, not true, and no error is given"
            rejected.append(entry | {"failed": f"invalid in the index: {why}"})
        elif not any(is_below(path, home) for home in homes):
            rejected.append(entry | {"failed": f"bad shard_path: {row['shard_path']!r} is no file of the project"})
        else:
            by_shard[path].append(entry)
    _name_songs([*rejected, *chain.from_iterable(by_shard.values())])
    for path, entries in by_shard.items():
        name = os.path.relpath(path, root)
        yield Unit(
            name,
            {"shard": replace(tree.file(path) or File(name, path), name=name)},
            entries,
            ids=[entry["id"] for entry in entries],
        )
    if rejected:
        yield Unit(os.path.basename(index), {}, rejected)


def _name_songs(entries: list[dict[str, str]]) -> None:
    """One spelling for each. An absolute path is the relative one that it ends with, wherever the project then lay."""
    songs = [each["audio_path"] and caseless(posixpath.normpath(each["audio_path"])) for each in entries]
    relative = {song for song in songs if "/" in song and not _ABSOLUTE.match(song)}
    for entry, song in zip(entries, songs, strict=True):
        ends = (song[slash.end() :] for slash in re.finditer("/", song)) if _ABSOLUTE.match(song) else ()
        entry["song"] = next((end for end in ends if end in relative), song)
    _name_by_charts([each for each in entries if each["osu_path"] and not each["song"]])


def _name_by_charts(entries: list[dict[str, str]]) -> None:
    """The game names a chart by its song and then its difficulty. Of other charts, a few in one folder are a set."""
    charts = [caseless(posixpath.normpath(each["osu_path"])) for each in entries]
    sizes = Counter(map(posixpath.dirname, charts))
    for entry, chart in zip(entries, charts, strict=True):
        is_set = sizes[folder := posixpath.dirname(chart)] <= min(_MOST_CHARTS, len(charts) / 2)
        song, is_named = _DIFFICULTY.subn("", chart)
        entry["song"] = f"{folder}/" if is_set and not is_named else song


def read_vocabulary(path: str | None) -> dict[str, Any]:
    if path is None or not os.path.exists(copy := local_copy(path)):
        return {"values": None, "fail_on_unknown": False}
    try:
        content = json.loads(decode(Path(copy).read_bytes()))
        if "delta_tick_values" not in content:
            raise ValueError("it lacks the list delta_tick_values")
        values = [int(value) for value in content["delta_tick_values"]]
        tokens = content.get("token_to_id") or {}
        if len(set(values)) < len(values) or any(
            tokens.get(str(value), at) != at for at, value in enumerate(values, 2)
        ):
            raise ValueError("delta_tick_values should be distinct, and agree with token_to_id from id 2 on")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"source: vocab.path: {path} can't be used ({type(error).__name__}: {error}).") from error
    return {"values": values, "fail_on_unknown": str(content.get("fail_on_unknown")).lower() == "true"}

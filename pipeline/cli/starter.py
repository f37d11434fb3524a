"""`pipeline init`: the config for a source."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pipeline.cli.ready_made import has_split_names, ready_made
from pipeline.cli.recognising import columns_of, guess, main_data
from pipeline.config.models import DEMO
from pipeline.config.script import DEFAULT_INDEX
from pipeline.errors import ConfigError, listing, printable
from pipeline.recipes.captions.pairing import IMAGES
from pipeline.recipes.files import File, Tree
from pipeline.recipes.source import Source
from pipeline.store.locations import joined
from pipeline.store.records import Columns

_OPENING = "# `pipeline build` builds this, and `pipeline ui` shows it."

Lines = list[tuple[str, Any, str]]
"""Keys of the dataset, each with its value and a comment."""


def starter_files(source: str | None, home: Path) -> dict[str, str]:
    """By name."""
    path = joined(home, os.path.expanduser(source)) if source and source != DEMO else None
    if path is None:
        name, lines = "demo", [("recipe", "beatmaps", ""), ("source", DEMO, "or your own, such as ~/osu/Songs")]
    else:
        name = re.sub(r"[^a-z0-9]+", "_", os.path.basename(path).partition(".")[0].lower()).strip("_")[:60] or "data"
        lines = _recognise(path, home)
    body = "".join(f"    {key}: {_yaml(value)}{_comment(comment)}\n" for key, value, comment in lines)
    return {
        "pipeline.yaml": f"{_OPENING}\nstore: store\ndatasets:\n  {name}:\n{body}",
        "workspace.yaml": "load_from:\n  - python_module: pipeline.definitions\n",
    }


def _comment(text: str) -> str:
    return text and "   # " + printable(text).replace("\n", " ")  # It may name users' files.


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return _yaml(value[0]) if len(value) == 1 else f"[{', '.join(map(_yaml, value))}]"
    text = str(value)
    is_plain = re.fullmatch(r"[\w./][\w./-]*(:\w+)?", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _shown(path: str, home: Path) -> str:
    return os.path.relpath(path, home) if Path(path).is_relative_to(home) else path


def _recognise(path: str, home: Path) -> Lines:
    if Tree().file(joined(path, DEFAULT_INDEX)):
        path = next(filter(Tree().file, (joined(path, name) for name in ("configs/train.yaml", "train.yaml"))), path)
    if path.lower().endswith((".yaml", ".yml")) and Tree().file(path):
        warning = "your scripts carried on past failures; `block` stops a build when over 5% fail"
        return [
            ("recipe", "script_cache", ""),
            ("source", _shown(path, home), "gives the splits and loader settings"),
            ("checks", {"failure_count": "warn"}, warning),
        ]
    source = Source([path], home, home / "store")
    if source.missing:
        raise ConfigError(f"Nothing is at {path}.")
    kind, data = main_data(source)
    images = source.ending(*IMAGES) if kind == "images" else []
    splits, others = ready_made(data, images, source.files) if source.root == path else ({}, [])
    if not splits:
        recipe, options, comment = guess(kind, source, data, [])
        note = "all of it is split anew, also what is named as a split: `source` can name each"
        return _lines(recipe, (_shown(path, home), note * has_split_names(source.files)), (options, comment))
    paths = {name: [joined(source.root, each) for each in own] for name, own in splits.items()}
    train = Source(paths["train"], home)
    test = _within(data, Source(paths["test"], home)) if "test" in paths else []
    recipe, options, comment = guess(kind, train, _within(data, train), test)
    notes = ["already split"]
    if recipe == "table" and test and not Columns(columns_of(test)).find(options["label"]):
        del paths["test"]
        notes.append("the test files have no label, and are for `pipeline.prepare`")
    if others:
        notes.append(f"in no split, and so left out: {listing([file.name for file in others])}")
    shown = {name: [_shown(each, home) for each in own] for name, own in paths.items()}
    return _lines(recipe, (shown, "; ".join(notes)), (options, comment), has_val="val" in paths)


def _within(files: list[File], split: Source) -> list[File]:
    found = {file.location for file in split.files}
    return [file for file in files if file.location in found]


def _lines(recipe: str, source: tuple[Any, str], options: tuple[Any, str], has_val: bool = False) -> Lines:
    lines: Lines = [("recipe", recipe, ""), ("source", *source), ("options", *options)]
    return lines if has_val else [*lines, ("split", {"val": 0.1}, "related records always share a split")]

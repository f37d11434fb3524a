"""`pipeline init`: recognises a source, and writes a config for it."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.cli.ready_made import ReadyMade, ready_made
from pipeline.config.models import DEMO
from pipeline.errors import ConfigError, listing
from pipeline.recipes.beatmaps.chart import MANIA, Chart
from pipeline.recipes.beatmaps.sets import find_sets, is_chart, open_set
from pipeline.recipes.captions.listings import read_listing
from pipeline.recipes.captions.pairing import IMAGES, find_listings, find_sidecars
from pipeline.recipes.files import File, Tree
from pipeline.recipes.protocol import Failed
from pipeline.recipes.source import Source, is_notice
from pipeline.recipes.tabular.formats import ENDINGS, read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.recipes.text.conversations import LAYOUTS
from pipeline.store.locations import joined
from pipeline.store.records import find_column

_CHARTS, _TEXTS = (".osu", ".osz"), (".txt", ".md")
_NO_DATA = re.compile(r"(?i)(.*/)?(\.|__|licen[cs]es/)")
_LOGOS = 5  # Images for each file of other data, up to which they only adorn it.
_CAPTIONS: tuple[str, dict[str, Any], str] = "captions", {"size": 299}, "pixels on each side"
_LABELS = ("label", "labels", "target", "class", "y")
_OPENING = "# `pipeline build` builds this, and `pipeline ui` shows it."
_SETS_READ = 200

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
    body = "".join(f"    {key}: {_yaml(value)}{comment and f'   # {comment}'}\n" for key, value, comment in lines)
    return {
        "pipeline.yaml": f"{_OPENING}\nstore: store\ndatasets:\n  {name}:\n{body}",
        "workspace.yaml": "load_from:\n  - python_module: pipeline.definitions\n",
    }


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
    charts = source.ending(*_CHARTS)
    captioned = [] if charts else _captioned(source)
    data, beside = charts or captioned or _data(source, *ENDINGS, *_TEXTS), source.ending(*IMAGES) * bool(captioned)
    splits, others, pooled = ready_made(data, beside, source.files) if source.root == path else ReadyMade({}, [])
    shown: Any = _shown(path, home)
    note = "all of it is split anew, also what is named as a split: `source` can name each" * pooled
    if splits:
        paths = {name: [joined(source.root, each) for each in own] for name, own in splits.items()}
        shown = {name: [_shown(each, home) for each in own] for name, own in paths.items()}
        left_out = listing([_yaml(file.name) for file in others])
        note = "already split" + (left_out and f"; in no split, and so left out: {left_out}")
        source = Source(paths["train"], home)
    recipe, options, comment = _CAPTIONS if captioned else _kind(source)
    lines: Lines = [("recipe", recipe, ""), ("source", shown, note), ("options", options, comment)]
    return lines if "val" in splits else [*lines, ("split", {"val": 0.1}, "related records always share a split")]


def _data(source: Source, *endings: str) -> list[File]:
    return [f for f in source.data(source.ending(*endings)) if not (_NO_DATA.match(f.name) or is_notice(f.name))]


def _captioned(source: Source) -> list[File]:
    """Listings, and images with their sidecars, where that is what the source is."""
    if 2 * len(source.ending(*IMAGES)) < len(_data(source, *ENDINGS, *_TEXTS)):
        return []
    sidecars = find_sidecars(source)
    expected, others = find_listings(source, sidecars.values())
    return [*sidecars, *sidecars.values(), *(expected or filter(_is_listing, others))]


def _is_listing(file: File) -> bool:
    with suppress(Failed, OSError):
        return any(islice(read_listing(file), 1))
    return False


def _kind(source: Source) -> tuple[str, dict[str, Any], str]:
    if source.ending(*_CHARTS):
        counts = _key_counts(source)
        others = ", ".join(f"{number} are {keys}K" for keys, number in counts.most_common(4))
        return (
            "beatmaps",
            {"keys": max(counts, key=counts.__getitem__, default=7)},
            f"of the charts read, {others or 'none is mania'}",
        )
    if len(source.ending(*IMAGES)) > _LOGOS * len(_data(source, *ENDINGS, *_TEXTS)):
        return _CAPTIONS
    texts = [file for file in source.ending(*_TEXTS) if not is_notice(file.name)]
    tables = [file for file in source.named_or_ending(*ENDINGS) if file not in texts]
    columns = _columns(tables[0]) if len(tables) >= max(len(texts), 1) else []
    if (texts and not columns) or any(
        all(find_column(name, columns) for name in layout) for layout in (("text",), *LAYOUTS)
    ):
        return (
            "text",
            {"tokenizer": "bytes", "seq_len": 2048},
            "or your model's tokenizer, such as openai-community/gpt2",
        )
    if not columns:
        raise ConfigError(f"{source.root} holds no charts, tables, images or text that a built-in recipe reads.")
    label = next((found for name in _LABELS if (found := find_column(name, columns))), columns[-1])
    identity = {"id": found} if (found := find_column("id", columns)) and found != label else {}
    return "table", {"label": label, **identity}, "check this: it is the column to predict"


def _columns(file: File) -> list[str]:
    try:
        return list(next(read_rows(file.path, file.name, Wanted(()))).columns)
    except (Failed, OSError) as error:
        raise ConfigError(f"{file.location}: {error}") from error


def _key_counts(source: Source) -> Counter[int]:
    counts, units = Counter[int](), list(find_sets(source))
    for unit in units[:: max(len(units) // _SETS_READ, 1)]:
        with suppress(Failed, OSError), open_set(unit) as contents:
            for name in filter(is_chart, contents.names):
                with suppress(Failed):
                    if (chart := Chart(contents.read(name))).number("Mode", 0) == MANIA:
                        counts[min(max(round(chart.number("CircleSize", 5)), 1), 18)] += 1
    return counts

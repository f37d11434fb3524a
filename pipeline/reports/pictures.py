"""What a version looks like, as tables whose cells are text or pictures. No picture holds text."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.build.observing import Observed, observe
from pipeline.loading.origins import Origins
from pipeline.loading.samples import Samples
from pipeline.recipes.previews import Cell, as_cell
from pipeline.recipes.registry import explain
from pipeline.store.version import Version

_COLOURS = {"train": (66, 133, 244), "val": (245, 150, 40), "test": (52, 168, 83)}
_TRACK = (232, 235, 240)
_COLUMNS, _BINS, _SAMPLES, _HEIGHT = 12, 16, 4, 44


class Section(NamedTuple):
    title: str
    header: list[Cell]
    rows: list[list[Cell]]


def split_sizes(splits: Mapping[str, Mapping[str, int]]) -> Section:
    total, rows = max(sum(each["samples"] for each in splits.values()), 1), list[list[Cell]]()
    for name, each in splits.items():
        bar = np.full((14, 240, 3), _TRACK, np.uint8)
        bar[:, : -(-240 * each["samples"] // total)] = _COLOURS[name]
        rows.append(
            [
                name,
                bar,
                f"{each['samples'] / total:.1%}",
                *(f"{each[key]:,}" for key in ("samples", "records", "failed")),
            ]
        )
    return Section("split sizes", ["split", "picture", "share", "samples", "records", "failed"], rows)


def _bars(shares: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
    """Each split's bars stand beside the others'."""
    picture, top = (
        np.full((_HEIGHT, _BINS * 15, 3), _TRACK, np.uint8),
        max(each.max(initial=1e-9) for each in shares.values()),
    )
    for place, (split, values) in enumerate(shares.items()):
        pitch = picture.shape[1] // max(len(values), 4)
        width = (pitch - 3) // len(shares)
        for at, share in enumerate(values):
            left = at * pitch + place * width + 1
            picture[_HEIGHT - int(np.ceil(share / top * (_HEIGHT - 2))) :, left : left + width] = _COLOURS[split]
    return picture


def _distribution(sides: Mapping[str, Observed]) -> list[Cell]:
    values = {
        split: each.values if each.values.dtype.kind == "U" else each.values[np.isfinite(each.values)]
        for split, each in sides.items()
    }
    if not len(every := np.concatenate(list(values.values()))):
        return ["", "no values"]
    kinds, counts = np.unique(every, return_counts=True)
    if every.dtype.kind == "U" or len(kinds) <= _BINS:
        shown = kinds[np.argsort(-counts, kind="stable")[:_BINS]] if every.dtype.kind == "U" else kinds
        tallies = {split: (each[:, None] == shown).sum(axis=0) for split, each in values.items()}
        legend = ", ".join(
            str(each)[:24] if isinstance(each, str) else f"{each:g}" for each in shown.tolist()
        ) + ", ..." * (len(kinds) > _BINS)
    else:
        edges = np.linspace(float(kinds[0]), float(kinds[-1]), _BINS + 1)
        tallies, legend = (
            {split: np.histogram(each, edges)[0] for split, each in values.items()},
            f"{kinds[0]:.6g} to {kinds[-1]:.6g}",
        )
    return [_bars({split: tally / max(len(values[split]), 1) for split, tally in tallies.items()}), legend]


def _distributions(build: Build, version: Version) -> Section:
    seen = {
        split: found
        for split in ("train", "val")
        if split in version.splits and (found := observe(build.folder, version, split))
    }
    train = seen.get("train", {})
    names = sorted(train, key=lambda name: not train[name].target)[:_COLUMNS]
    rows = [[name, *_distribution({split: each[name] for split, each in seen.items()})] for name in names]
    return Section("distributions", ["field", "train (blue), val (orange)", "values, from the left"], rows)


def _samples(build: Build, version: Version) -> Section:
    samples, shown = Samples(build.folder, version, "train"), []
    recipe = cache(partial(build.recipe_of, version))
    chosen = samples.spread(_SAMPLES)
    ids = Origins(build.folder, version).of_samples("train", chosen)["sample_id"].to_pylist()
    for number, record in zip(chosen, ids, strict=True):
        sample = {name: values[0] for name, values in samples.block(np.array([number])).read().items()}
        try:
            cells = {str(name): as_cell(each) for name, each in recipe().preview(sample, version).items()}
        except Exception as error:  # A picture is no reason to lose a build.
            cells = {"no preview": explain(error, build.found.files)}
        shown.append({"record": record, **cells})
    header = list({name: None for each in shown for name in each})
    return Section("samples", [*header], [[each.get(name, "") for name in header] for each in shown])


def pictures(build: Build, version: Version) -> Iterator[Section]:
    yield split_sizes({name: vars(each) for name, each in version.splits.items()})
    if version.splits["train"].samples:
        yield _distributions(build, version)
        yield _samples(build, version)

"""`prepare`: new input as a version's `x`. It is a small build, with that version's schema and fitted state."""

import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import cache_index, catalog, fitted, samples, shards, splits
from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.config.load import project_of
from pipeline.errors import BuildError, ConfigError, count, listing
from pipeline.loading.chain import Chain
from pipeline.loading.loader import Loader
from pipeline.loading.manifest import Manifest, open_manifest
from pipeline.loading.order import Positions
from pipeline.loading.samples import Samples
from pipeline.loading.single import Tensors
from pipeline.loading.stages import Split
from pipeline.recipes.options import MASKED
from pipeline.recipes.registry import find_recipe
from pipeline.recipes.table.given import is_table, write_rows
from pipeline.store.fields import Fields, lookups
from pipeline.store.locations import joined
from pipeline.store.tables import numbers, plain
from pipeline.store.version import Version

_NEEDED = ("source_present", "schema_consistent")
_CHECKS = [check.name for module in (splits, samples, fitted) for check in module.STEP.checks]


@dataclass(frozen=True)
class Prepared:
    """Iterating gives `x` batches, in order."""

    sample_ids: list[str]
    """The record of each sample."""
    records: pa.Table
    """The ledger of the input."""
    _loader: Loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Tensors]:
        return (x for x, _ in self._loader)


def prepare(
    ref: str | os.PathLike[str] | Manifest,
    source: Any,
    *,
    options: Mapping[str, Any] | None = None,
    skip_failed: bool = False,
    **settings: Any,
) -> Prepared:
    """`source` is as in the config, or rows: dicts, a DataFrame or an Arrow table. Keywords are the loader's.

    A broken record raises unless `skip_failed`, since leaving it out would shift every later answer.
    """
    manifest = ref if isinstance(ref, Manifest) else open_manifest(ref)
    version = manifest.stored
    if version.recipe == "script_cache":
        raise ConfigError("A script's cache holds no preprocessing to repeat. Rebuild it with the beatmaps recipe.")
    settings = {"batch_size": manifest.folder.loader_settings().batch_size, "world_size": 1, **settings}
    home = Path(os.path.abspath(os.environ.get("PIPELINE_CONFIG") or "pipeline.yaml"))  # Users' recipes lie beside it.
    secrets = {name for name, value in version.options.items() if f'"{MASKED}"' in json.dumps(value)}
    if (secrets := secrets.difference(options or ())) and ":" in version.recipe:  # Only a user's recipe can have any.
        raise ConfigError(f"The store keeps no secrets, so pass these in `options` again: {listing(sorted(secrets))}.")
    try:
        find_recipe(version.recipe, home.parent)
    except ValueError as error:
        raise ConfigError(f"{manifest} needs its recipe, {version.recipe}: {error}") from None
    with tempfile.TemporaryDirectory() as scratch:
        patterns = _patterns(source, Path(scratch), version.fields)
        dataset = {"recipe": version.recipe, "source": patterns, "split": {"val": 0}}
        dataset |= {"options": {**version.options, **(options or {})}, "checks": dict.fromkeys(_CHECKS, "off")}
        build = Build(
            project_of({"store": f"{scratch}/store", "datasets": {"input": dataset}}, home), "input", serving=version
        )
        if build.found.revision != version.code:
            warnings.warn(f"The recipe {version.recipe} has changed since it built {manifest}.", stacklevel=2)
        for module in (catalog, shards, cache_index, splits, samples):
            for name, verdict in module.STEP.run(build).verdicts.items():
                if name in _NEEDED and not verdict.passed:
                    raise BuildError(verdict.message)
        _account(build, skip_failed)
        fitted.STEP.run(build)
        _warn_of_unknown_values(build, version)
        made = Manifest(build.folder, replace(draft(build), version=version.version))
        found = Samples(made.folder, made.stored, "train")  # Its mappings outlive the folder.
        ids = Split(Chain(found)).records(metadata=())["sample_id"].to_pylist()
        order = _as_given(ids, build)
        loader = Split(Chain(found, arrangement=order)).loader(**settings)
        return Prepared([ids[at] for at in order], made.records(), loader)


def _as_given(ids: list[str], build: Build) -> Positions:
    """A build orders records by name, and a caller pairs the answers with their own list."""
    facts, index = build.facts("catalog"), plain(build.table("cache_index", "sample_id", "unit", "chunk", "position"))
    records = index.take(pc.index_in(pa.array(ids), index["sample_id"].combine_chunks()))
    names, given = zip(*facts["_given"], strict=True)
    unit = numbers(pc.index_in(records["unit"], pa.array(names)))
    places = {os.path.relpath(path, facts["_root"]): at for at, path in enumerate(build.config.patterns)}

    def place(name: str, at: int) -> int:
        """By the id where that names a file, since a unit may hold several of those given, as a set its charts."""
        return next((places[each] for each in (name, name.rpartition(":")[0]) if each in places), given[at])

    order = [numbers(records["position"]), numbers(records["chunk"]), unit]  # The last counts most.
    if len(build.config.patterns) > 1:  # Rows come as one file, and are spared a loop over each.
        order.append(np.array(list(map(place, ids, unit.tolist()))))
    return np.lexsort(order)


def _patterns(source: Any, scratch: Path, fields: Fields) -> list[str]:
    if not is_table(source):
        source = [source] if isinstance(source, str | os.PathLike | Mapping) else list(source)
        if not source:
            raise ConfigError("There is nothing to prepare: the source is empty.")
        if all(isinstance(each, str | os.PathLike) for each in source):
            paths = Counter(joined(os.getcwd(), os.path.expanduser(each)) for each in source)
            if len(paths) < len(source):
                raise ConfigError(f"{paths.most_common(1)[0][0]} is given twice, and would give its samples once.")
            return list(paths)
    return [str(write_rows(source, scratch, fields))]


def _warn_of_unknown_values(build: Build, version: Version) -> None:
    inputs = lookups({name: field for name, field in version.fields.items() if not field.target})
    facts, limit = build.facts("fitted"), build.config.checks.max_unknown_rate
    if high := {name: share for name in inputs if (share := facts["unknown"].get(f"{name} in train", 0)) > limit}:
        found = listing([f"{name} {share:.0%}" for name, share in high.items()], 10)
        advice = " Some are empty: pandas reads None and NA so, unless it has keep_default_na=False."
        has_empty = not high.keys().isdisjoint(facts["missing"])
        warnings.warn(f"Values that the version doesn't know become <UNK>: {found}.{advice * has_empty}", stacklevel=3)


def _account(build: Build, skip_failed: bool) -> None:
    facts = build.facts("samples")

    def reasons(*statuses: str, of: str = "record") -> str:
        found = (each for status in statuses for each in facts[status] if each["of"] == of)
        return listing(
            [f"{count(each['count'], of)}, such as {': '.join(each['records'][0].values())}" for each in found],
            separator="; ",
        )

    if not facts["splits"]["train"]["samples"]:
        raise BuildError(f"The input gives no samples. {reasons('failed', 'excluded')}")
    if facts["failed"] and not skip_failed:
        raise BuildError(f"Some input failed: {reasons('failed')}. Mend it, or pass skip_failed=True.")
    if unread := build.facts("catalog").get("not read"):
        warnings.warn(f"Some input is not read, in {unread}.", stacklevel=3)
    index = build.table("cache_index", "sample_id", "valid", "samples")
    if empty := index["sample_id"].filter(numbers(index["valid"]) & (numbers(index["samples"]) == 0)).to_pylist():
        warnings.warn(f"Some input gives no samples: {listing(empty)}.", stacklevel=3)
    for lost in filter(None, (reasons("excluded"), reasons("excluded", of="sample"))):
        warnings.warn(f"Some input is excluded: {lost}", stacklevel=3)

"""`catalog`: the source's units, each with a key that changes whenever its encoding could."""

import json
import os
from collections import Counter
from itertools import chain
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.early import Early
from pipeline.build.entries import CATALOG, file_rows
from pipeline.build.fingerprints import SOURCES, fingerprint_all, quick_look
from pipeline.build.frozen import frozen_state
from pipeline.build.probing import probe_all
from pipeline.build.remembered import held_before, remember, remembered
from pipeline.build.settling import calling_the_recipe, settle
from pipeline.build.stamps import Facts
from pipeline.build.step import Check, Output, TableStep, Verdict, Write
from pipeline.config.models import DEMO
from pipeline.demo import demo_source
from pipeline.errors import ConfigError, count, listing
from pipeline.recipes.files import File, Tree
from pipeline.recipes.options import as_stored, secrets
from pipeline.recipes.protocol import Recipe, Unit
from pipeline.recipes.source import Source
from pipeline.store.digests import digest
from pipeline.store.history import Start
from pipeline.store.packer import Row

KEYS = "keys"
"""The memo of today's units."""

_OWN_REVISION = 2
"""Raised whenever the same chunks of a user's recipe would be stored differently."""
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".gzip", ".bz2", ".xz", ".zst")
_DATA = (*_ARCHIVES, ".heic", ".xls", ".xlsm", ".ods", ".arrow", ".feather", ".orc", ".avro")
"""Endings of what users are likely to mean as data, even where no recipe reads it."""


def _recipe_identity(build: Build) -> str:
    recipe = build.found
    options = {
        name: value for name, value in as_stored(build.config.options).items() if name not in recipe.kind.unkeyed
    }
    code = recipe.code and f"{recipe.code} {_OWN_REVISION}"
    return digest(
        build.config.recipe, recipe.kind.revision, code, recipe.as_seen(options), *secrets(build.config.options)
    )


def sources_of(build: Build) -> dict[str, Source]:
    config, base = build.config, build.project.path.parent
    if config.patterns == [DEMO]:
        return {"": Source([str(demo_source(config.recipe, config.options, build.folder.work))], base)}
    store = build.project.config.store
    sources = {split: Source(patterns, base, store, config.patterns) for split, patterns in config.source.items()}
    frozen = set(build.project.frozen_files)
    for source in sources.values():  # It may be the project's own folder.
        source.files = [file for file in source.files if file.location not in frozen]
    return sources


def _units(build: Build, recipe: Recipe[Any], sources: dict[str, Source]) -> list[tuple[str, Unit]]:
    with calling_the_recipe(build):
        return [(split, unit) for split, source in sources.items() for unit in recipe.units(source)]


def _beside(build: Build, recipe: Recipe[Any]) -> list[File]:
    """What is data too, and in no unit."""
    paths = (*build.config.split.paths.values(), *recipe.other_inputs())
    return list(filter(None, map(Tree().file, paths)))


def _signature(units: list[tuple[str, Unit]], beside: list[File]) -> str:
    """A recipe may list its units in another order in each process."""
    looks = {
        f"{split}/{unit.name}": (unit.data, {role: quick_look(file) for role, file in unit.files.items()})
        for split, unit in units
    }
    return digest(looks, *map(quick_look, beside))


def source_signature(build: Build) -> str:
    """Changes whenever a file that the recipe reads is touched. Hashes none of them."""
    recipe = build.found.kind(build.config.options)
    return _signature(_units(build, recipe, sources_of(build)), _beside(build, recipe))


def _survey(build: Build, recipe: Recipe[Any]) -> tuple[list[Row], Facts]:
    """A row for each unit, whose key is so far that of its content."""
    sources = sources_of(build)
    units, beside = _units(build, recipe, sources), _beside(build, recipe)
    with calling_the_recipe(build):
        data, signature = [json.dumps(unit.data) for _, unit in units], _signature(units, beside)
    for name, times in Counter(unit.name for _, unit in units).most_common(1):
        if times > 1:
            splits = " and ".join(split or "the source" for split, unit in units if unit.name == name)
            raise ConfigError(f"datasets.{build.name}.source: {name} is in both {splits}.")
    files = (file for _, unit in units for file in unit.files.values())
    found, identity = fingerprint_all(build, chain(files, beside), SOURCES), _recipe_identity(build)
    rows = [
        {
            **_row(split, unit),
            "key": digest(
                identity,
                {role: found[file.location].sha256 for role, file in unit.files.items()},
                build.found.as_seen(unit.data),
            ),
            "bytes": sum(found[file.location].size for file in unit.files.values()),
            "files": list(file_rows(unit, found)),
            "data": text,
        }
        for (split, unit), text in zip(units, data, strict=True)
    ]
    for split, source in sources.items():
        for name, cause in source.unreadable.items():
            error = f"can't be read: this folder can't be listed ({cause})"
            rows.append({**_row(split, Unit(name or ".", {}, bulk=True)), "key": digest(error), "error": error})
    rows.sort(key=lambda row: row["unit"])
    content = digest(
        [
            (row["unit"], row["split"], row.get("data"), [(f["role"], f["sha256"]) for f in row["files"]])
            for row in rows
        ],
        *(found[file.location].sha256 for file in beside),
    )
    missing = [each for source in sources.values() for each in source.missing]
    root = next(iter(sources.values())).root
    others = {file for each in sources.values() for file in (*each.ending(*_DATA), *each.passed_over)}
    unread = sorted(file.name for file in others if file.location not in found)
    facts: Facts = {"not read": f"{count(len(unread), 'file')}: {listing(unread)}"} if unread else {}
    if build.serving:
        facts["_given"] = _as_given([unit for _, unit in units], next(iter(sources.values())))
    if recipe.duplicates in ("first", "last"):
        places = {
            unit.name: (list(sources).index(split), *map(sources[split].precedence, unit.files.values()))
            for split, unit in units
        }
        facts["_precedence"] = sorted(places, key=places.__getitem__)
    return rows, {**facts, "_missing": missing, "_content": content, "_signature": signature, "_root": root}


def _as_given(units: list[Unit], source: Source) -> list[tuple[str, int]]:
    """Each unit, with the place in `source` of the file that is most its own."""
    holders = Counter(file.location for unit in units for file in unit.files.values())
    listed = {file.location for file in source.files}

    def place(unit: Unit) -> int:
        files = (file for file in unit.files.values() if file.location in listed)
        ranks = ((holders[f.location], f.location not in source.named, source.precedence(f)[0]) for f in files)
        return min(ranks, default=(0,))[-1]

    return [(unit.name, place(unit)) for unit in units]


def _row(split: str, unit: Unit) -> Row:
    known = {"unit": unit.name, "split": split or None, "prefix": unit.prefix, "ids": unit.ids, "bulk": unit.bulk}
    return {**known, "bytes": 0, "files": []}


def _compute(build: Build, write: Write) -> Output:
    build.folder.files.reach()
    start = Start.now(build.folder)
    recipe = build.found.kind(build.config.options, build.serving and build.serving.schema, bool(build.serving))
    rows, seen = _survey(build, recipe)
    early = Early(build, recipe)
    answers = probe_all(build, recipe, [row for row in rows if "error" not in row], early)
    for row in rows:
        row.update(answers.get(row["key"], {}))
    facts: dict[str, Any] = {
        "units": len(rows),
        "files": sum(len(row["files"]) for row in rows),
        "bytes": sum(row["bytes"] for row in rows),
        **seen,
        "_start": start,
        # An index may name files that have gone.
        "_present": sum(not row["files"] or any(file["sha256"] for file in row["files"]) for row in rows),
        "_measure": "bytes" if all(row["bulk"] for row in rows) else "units",
    }
    try:
        if probes := {row["unit"]: row["probe"] for row in rows if "probe" in row}:
            settled = settle(build, recipe, probes)
            with calling_the_recipe(build):
                facts.update(
                    _schema=settled.recipe.schema, inferred=settled.recipe.describe(), _left_out=settled.left_out
                )
            for row in rows:
                row["key"] = settled.key(row["key"], "error" in row)
    finally:
        facts["_encoded"] = early.keep({row["key"] for row in rows})
    if build.folder.files.is_remote:  # For a `gc` on another host.
        build.remember(KEYS, pa.table({"key": pa.array([row["key"] for row in rows], pa.string())}))
    observed = [
        seen["_missing"],
        seen.get("_precedence"),
        [[row.get(name) for name in ("unit", "prefix", "key", "split", "error")] for row in rows],
    ]
    write(pa.Table.from_pylist(rows, CATALOG))
    return Output(facts, observed)


def _held(facts: Facts) -> dict[str, int]:
    return {"units": facts["_present"], "bytes": facts["bytes"]}


def _settings(build: Build) -> str:
    """A digest of those that shape a version, which stays the same when the project moves."""
    config = build.config
    written = json.dumps([as_stored(config.options), config.split.model_dump(mode="json"), config.filter])
    home = json.dumps(os.path.join(build.project.path.parent, ""))[:-1]
    return digest(_recipe_identity(build), written.replace(home, '"'), frozen_state(build))


def remember_source(build: Build) -> None:
    facts = build.facts("catalog")
    remember(build, **_held(facts), content=facts["_content"], settings=_settings(build))


def source_has_changed(build: Build) -> bool | None:
    """By content, since the last published version. None where that is not known."""
    if (before := remembered(build).get("content")) is None:
        return None
    return bool(_survey(build, build.found.kind(build.config.options))[1]["_content"] != before)


def settings_have_changed(build: Build) -> bool | None:
    """The same for them, and for the recipe's code."""
    return None if (before := remembered(build).get("settings")) is None else bool(_settings(build) != before)


@Check
def source_present(build: Build) -> Verdict:
    """The source is there, is not empty, and has not shrunk by more than `checks.max_shrink` since the last
    published version."""
    facts, limit = build.facts("catalog"), build.config.checks.max_shrink
    now, before = _held(facts)[facts["_measure"]], held_before(build, facts["_measure"])
    if missing := facts["_missing"]:
        return Verdict(False, f"Nothing is at {listing(missing)}. Check `source`, and that its drive is there.")
    if not facts["units"]:
        source = listing(build.config.patterns)
        return Verdict(False, f"{source} holds nothing that the {build.config.recipe} recipe reads. Check `source`.")
    if before and (before - now) / before > limit:
        return Verdict(
            False,
            f"The source holds {count(now, facts['_measure'][:-1])}, and held {before:,} at the last published "
            f"version. If that is meant, build once with `checks.max_shrink: 1` (it is {limit:g}).",
        )
    return Verdict(True, f"{count(facts['units'], 'unit')} in {count(facts['files'], 'file')}.")


STEP = TableStep(
    name="catalog",
    description="The source's units, each with a fingerprint of its content.",
    upstream=None,
    checks=(source_present,),
    compute=_compute,
    settings=lambda build: [
        build.config.source,
        _recipe_identity(build),
        as_stored(build.config.options),
        ((state := frozen_state(build)) and state.columns) or None,
    ],
    looks_outside=True,
)

"""`fitted`: vocabularies, from the kept train samples and nothing else."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import samples
from pipeline.build.context import Build
from pipeline.build.frozen import frozen_state
from pipeline.build.ledger import sample_places, where
from pipeline.build.step import Check, Output, TableStep, Verdict
from pipeline.errors import StoreError, count, listing
from pipeline.loading.reader import Reader
from pipeline.store.fields import PAD, UNK, Lookup
from pipeline.store.tables import numbers, read_table
from pipeline.store.version import Version, Vocabularies

_BLOCK = 4096
_SCHEMA = pa.schema({"vocabulary": pa.string(), "id": pa.int64(), "number": pa.int64(), "text": pa.string()})


def _lookups(build: Build) -> dict[str, str]:
    """The vocabulary of each field that has one."""
    return {name: field.step.vocabulary for name, field in build.fields.items() if isinstance(field.step, Lookup)}


def frozen(build: Build) -> Vocabularies | None:
    return frozen_state(build, sorted(set(_lookups(build).values())))


def _fit(build: Build) -> Vocabularies:
    lookups = _lookups(build)
    seen: dict[str, set[int]] = {vocabulary: set() for vocabulary in sorted(lookups.values())}
    if lookups:
        raw = {name: replace(build.fields[name], step=None) for name in lookups}
        reader = Reader(build.folder, build.table("shards"), raw, {})
        for places in sample_places(build.table("samples"), "train", _BLOCK):
            for name, values in reader.block(*places).read().items():
                seen[lookups[name]].update(numbers(pc.unique(np.ravel(values))).tolist())
    return {name: [PAD, UNK, *sorted(values)] for name, values in seen.items()}


def _compute(build: Build) -> Output:
    state = frozen(build)
    state = _fit(build) if state is None else state
    rows = [
        {"vocabulary": name, "id": number, "text" if isinstance(value, str) else "number": value}
        for name, values in state.items()
        for number, value in enumerate(values)
    ]
    facts = {"vocabularies": {name: len(values) for name, values in state.items()}}
    return Output(pa.Table.from_pylist(rows, _SCHEMA), facts)


def vocabularies(build: Build) -> Vocabularies:
    """As last materialized."""
    state: Vocabularies = defaultdict(list)
    for row in build.table("fitted").to_pylist():
        state[row["vocabulary"]].append(row["number"] if row["text"] is None else row["text"])
    return dict(state)


def _renumbered(build: Build, previous: Version) -> list[str]:
    lines = []
    for name, new in vocabularies(build).items():
        old = previous.vocabularies.get(name, [])
        if changed := [at for at, (was, now) in enumerate(zip(old, new, strict=False)) if was != now]:
            at = changed[0]
            lines.append(
                f"{count(len(changed), 'id')} of {name!r} changed: id {at} was {old[at]!r} and is {new[at]!r}. "
                f"`fitted_from: {previous.version}` keeps the ids that older checkpoints know."
            )
    return lines


def _moved(build: Build, previous: Version) -> list[str]:
    columns = ("sample_id", "split", "status")
    try:
        old = where(read_table(build.folder.path(previous.records), columns), "status", "kept")
    except StoreError as error:
        return [f"Splits can't be compared: {error}"]
    new = where(build.table("samples", *columns), "status", "kept")
    if old.equals(new):
        return []
    was = old["split"].take(pc.index_in(new["sample_id"], old["sample_id"]))
    moved = new.append_column("was", was).filter(pc.not_equal(was, new["split"]))
    first = [f"{row['sample_id']} ({row['was']} to {row['split']})" for row in moved.slice(0, 3).to_pylist()]
    return [f"{count(len(moved), 'record')} changed split: {listing(first, total=len(moved))}."] if first else []


@Check
def stable(build: Build) -> Verdict:
    """Since the last published version, no id was renumbered and no record changed split."""
    if (previous := build.previous()) is None:
        return Verdict(True, "There is no earlier version to compare with.")
    if lines := _renumbered(build, previous) + _moved(build, previous):
        return Verdict(False, "\n".join(lines))
    return Verdict(True, f"Ids and splits agree with version {previous.version}.")


STEP = TableStep(
    name="fitted",
    description="Vocabularies, fitted on kept train samples only, or taken from `fitted_from`.",
    upstream=samples.STEP,
    checks=(stable,),
    compute=_compute,
    settings=frozen,
)

"""`fitted`: vocabularies and ranges, from the kept train samples and nothing else but the list of classes."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import samples
from pipeline.build.census import Census, Dictionary, dictionaries, ids_table, take_census
from pipeline.build.comparing import drift, stable
from pipeline.build.context import Build
from pipeline.build.draft import unfitted
from pipeline.build.frozen import State, frozen_state, thaw
from pipeline.build.step import Check, Output, TableStep, Verdict, Write
from pipeline.errors import ConfigError, listing
from pipeline.store.atomic import write_table
from pipeline.store.digests import digest
from pipeline.store.fields import MISSING, PAD_ID, UNK_ID, Fields, Lookup, fields_to_json, lookups
from pipeline.store.tables import numbers, or_else

_MANY = 10
_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "id": pa.int64(),
        "number": pa.int64(),
        "text": pa.string(),  # a vocabulary's entry
        **dict.fromkeys(("min", "max", "mean", "std"), pa.float64()),  # or a column's range
    }
)


def _vocabulary(step: Lookup, counts: Counter[Any]) -> list[Any]:
    if step.closed:
        return [*step.reserved, *step.always]
    values = sorted({*counts, *step.always})
    if step.classes:
        with suppress(ValueError):  # Where all are numbers, 10 comes after 9.
            values = sorted(values, key=float)
    if step.most is not None:
        values.sort(key=lambda value: -counts[value])
        others = [value for value in values if value not in step.always]
        dropped = set(others[max(step.most - len(step.reserved) - len(step.always), 0) :])
        values = [value for value in values if value not in dropped]
    return [*step.reserved, *values]


def _ids(step: Lookup, vocabulary: list[Any], text: Dictionary) -> Any:
    places = pc.index_in(text.values, pa.array(vocabulary[len(step.reserved) :], pa.string()))
    ids = or_else(pc.add(places, len(step.reserved)), UNK_ID).astype("int32")
    ids[numbers(text.values.is_null())] = PAD_ID
    return ids[text.codes]


def _compute(build: Build, write: Write) -> Output:
    version, frozen = unfitted(build), frozen_state(build)
    texts = dictionaries(build.folder, version)
    fields, state = version.fields, State({}, {}, {})
    if frozen and fields:
        fields, state = thaw(build, frozen, fields, texts)
    train = take_census(build.folder, version, "train", texts, state.ranges)
    if not frozen:
        state.ranges.update({name: each.range(at) for name, each, at in train.columns()})
    others = {s: take_census(build.folder, version, s, texts, state.ranges) for s in version.splits if s != "train"}
    steps, absent = lookups(fields), {}
    for name, step in steps.items():
        counts = train.counts[name]
        if step.classes:
            counts = sum((census.counts[name] for census in others.values()), counts)
            known = set(state.vocabularies.get(name, train.counts[name]))
            absent[name] = [value for value in _vocabulary(step, counts) if value in counts and value not in known]
        if not frozen:
            state.vocabularies[name] = _vocabulary(step, counts)
        elif step.classes:  # A label can't be unknown, so new classes follow the old.
            state.vocabularies[name] += absent[name]
    _check_widths(fields, state)
    ids = {name: _ids(steps[name], state.vocabularies[name], text) for name, text in texts.items() if name in steps}
    if ids:
        write_table(build.table_path("ids"), ids_table(texts, ids))
    delivered = {column for field in fields.values() for column in field.columns}
    facts = {
        "vocabularies": {name: len(values) for name, values in state.vocabularies.items()},
        "classes": {name: state.vocabularies[name][:50] for name, step in steps.items() if step.classes},
        "missing": _missing([train, *others.values()], delivered),
        "unknown": _unknown(train, {"train": train, **others} if frozen else others, state, steps),
        "_absent": {name: list(map(str, values)) for name, values in absent.items() if values},
        "_too_many": [
            f"`fitted_from` has {size:,} ids of {name!r}, where the options allow {step.most:,}. All are kept."
            for name, step in steps.items()
            if (size := len(state.vocabularies[name])) > (step.most or size)
        ],
        "_left_out": build.facts("catalog").get("_left_out", [])
        + [c for field in version.fields.values() for c in field.columns if c not in delivered],
        "_fields": fields_to_json(fields),
        "_has_text": bool(ids),
        # A hash of inputs. Never of encoded bytes, which differ between CPUs, nor of paths, times or packing.
        "_version": digest(build.facts("samples")["_digest"], fields_to_json(fields), frozen)[:16],
    }
    rows: list[dict[str, Any]] = [
        {"name": name, "id": number, "text" if isinstance(value, str) else "number": value}
        for name, values in state.vocabularies.items()
        for number, value in enumerate(values)
    ]
    rows += [{"name": name, **each} for name, each in state.ranges.items()]
    write(pa.Table.from_pylist(rows, _SCHEMA))
    return Output(facts, files=["ids.parquet"] * bool(ids))


def _check_widths(fields: Fields, state: State) -> None:
    for name, field in fields.items():
        size = max((len(state.vocabularies[each]) for each in lookups({name: field})), default=0)
        if np.dtype(field.dtype).kind in "iu" and size - 1 > np.iinfo(field.dtype).max:
            raise ConfigError(f"The field {name!r} has {size:,} ids, which don't fit its dtype, {field.dtype}.")


def _missing(censuses: list[Census], delivered: set[str]) -> dict[str, int]:
    missing = Counter[str]()
    for census in censuses:
        missing.update({name: int(each.missing[at]) for name, each, at in census.columns()})
        missing.update({name: counts[MISSING] for name, counts in census.counts.items()})
    return {name: number for name, number in missing.most_common() if number and name in delivered}


def _unknown(train: Census, others: dict[str, Census], state: State, steps: dict[str, Lookup]) -> dict[str, float]:
    """The share of each split's values that the state doesn't cover, by column, where it is above 0."""
    shares, usual = {}, {name for name, each, at in train.columns() if each.missing[at] < each.count[at]}
    for split, census in others.items():
        for name, each, at in census.columns():
            is_lost = name in usual and not each.count[at] and each.missing[at] >= _MANY  # As where a file lacks it.
            shares[f"{name} in {split}"] = 1.0 if is_lost else float(each.outside[at] / max(each.count[at], 1))
        for name, step in steps.items():
            if census is train and step.most:  # Such a vocabulary is meant to leave out some of train.
                continue
            counts, known = census.counts[name], set(state.vocabularies[name])
            if (
                counts[MISSING] == counts.total() >= _MANY
                and 2 * train.counts[name][MISSING] < train.counts[name].total()
            ):
                known.discard(MISSING)
            unknown = sum(counts[value] for value in counts.keys() - known)
            shares[f"{name} in {split}"] = unknown / max(counts.total(), 1)
    return {name: share for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share}


@Check
def unknown_rate(build: Build) -> Verdict:
    """In each column, at most `checks.max_unknown_rate` of val's and test's values are outside the vocabulary or
    range, and of train's too under `fitted_from`. The fitted state knows every class and column."""
    facts, limit = build.facts("fitted"), build.config.checks.max_unknown_rate
    origin = "`fitted_from`" if build.config.fitted_from else "train"
    lines = [f"{origin} lacks these classes of {name!r}: {listing(each)}." for name, each in facts["_absent"].items()]
    lines += facts["_too_many"]
    if facts["_left_out"]:
        lines.append(f"These columns are left out, since {origin} lacks them: {listing(facts['_left_out'], 20)}.")
    if high := [f"{name} {share:.1%}" for name, share in facts["unknown"].items() if share > limit]:
        lines.append(f"Values that {origin} doesn't cover: {listing(high, 10)}. The limit is {limit:.1%}.")
    worst = max(facts["unknown"].values(), default=0)
    return Verdict(not lines, "\n".join(lines) or f"At most {worst:.1%} of a column's values are unknown.")


STEP = TableStep(
    name="fitted",
    description="Vocabularies and scaling ranges, fitted on kept train samples only, or taken from `fitted_from`.",
    upstream=samples.STEP,
    checks=(unknown_rate, drift, stable),
    compute=_compute,
    settings=frozen_state,
)

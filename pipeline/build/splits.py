"""`splits`: the split and group of every record. It is decided before `filter`, and never consults history."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import cache_index, placing
from pipeline.build.context import Build
from pipeline.build.groups import in_both, join, once_each
from pipeline.build.implied_keys import OVERLAP
from pipeline.build.placing import TRAIN, Places
from pipeline.build.split_files import find_listed, listed_ids, with_whole_files
from pipeline.build.stamps import parts
from pipeline.build.step import Check, Output, TableStep, Verdict, Write
from pipeline.errors import ConfigError, count, listing
from pipeline.recipes.verdicts import STATUSES, Verdicts
from pipeline.store.digests import text_digest
from pipeline.store.fields import packing
from pipeline.store.hashing import Hashes, hash_keys
from pipeline.store.records import KEY, fold
from pipeline.store.runs import Whole
from pipeline.store.tables import (
    Selector,
    as_arrow,
    coded,
    codes_in,
    distinct,
    numbers,
    or_else,
    table_from,
    taker,
    unpadded,
)
from pipeline.store.version import SPLITS, splits_meant

_MOST_CLASSES = 50_000


@dataclass
class _Placement:
    """A row for each record, and for each further listing of an id."""

    ids: Callable[[Whole], pa.ChunkedArray]
    """Of some rows."""
    record: Whole | None
    """The row in `cache_index`, or -1. None where each is in its own row."""
    places: Places
    verdicts: Verdicts
    """On those that can't be placed."""
    names: list[str]
    provisional: list[str] = field(default_factory=list)


def _settings(build: Build) -> object:
    listed = {name: text_digest([pa.chunked_array([ids])]) for name, ids in listed_ids(build).items()}
    return [build.config.split.model_dump(exclude={f"{name}_path" for name in SPLITS}), listed]


def _measure(build: Build) -> str:
    """The column with each record's size. Joined sequences go by their tokens."""
    return "rows" if (sequences := packing(build.fields)) and sequences[0].join != "none" else "samples"


def _compute(build: Build, write: Write) -> Output:
    split = build.config.split
    places = build.table("cache_index", "chunk", "position") if split.columns else None
    columns = {} if places is None else build.read_metadata(split.columns, places[0], places[1], "split")
    index = Selector(build.table_path("cache_index"))

    def ids(rows: Whole) -> pa.ChunkedArray:
        return index.read(["sample_id"], rows)[0]

    # These come first, so that a patient's new rows can't move the old ones.
    named = (hash_keys(fold(name), _as_key(columns[name])) for name in split.group_by)
    group = join([*named, *_keys(build)], ids)
    sizes = numbers(build.table("cache_index", _measure(build))[0])
    if split.method == "files":
        placed = _as_listed(build)
    else:
        placed = _Placement(ids, None, np.zeros(len(group), np.int8), Verdicts(len(group)), [])
        if split.method == "column":
            valid = numbers(build.table("cache_index", "valid")[0])
            _as_named(placed, str(split.column), columns[str(split.column)], valid)
        else:
            _by_shares(build, placed, group, sizes, columns)
    known = table_from({"group": group, "size": sizes})
    known = known if placed.record is None else taker(placed.record)(known)
    sizes = or_else(known["size"], 0) * placed.verdicts.are("kept")
    with ThreadPoolExecutor(1) as pool:
        audit = pool.submit(_audit, placed, or_else(known["group"], 0), sizes > 0)
        _write(write, placed, known["group"])
    samples = {name: int((sizes * (placed.places == SPLITS.index(name))).sum()) for name in placed.names}
    return Output({"provisional": placed.provisional, "samples": samples, **audit.result()})


def _keys(build: Build) -> list[pa.ChunkedArray]:
    table = build.table("cache_index", *build.facts("cache_index")["_keys"])
    keys = {name.removeprefix(KEY): table[name] for name in table.column_names}
    if build.config.split.method not in ("hash", "balanced"):  # A series that the user cuts overlaps only there.
        keys = {kind: each for kind, each in keys.items() if not kind.startswith(OVERLAP)}
    build.recipe.joining(keys, lambda: build.table("cache_index", "unit")[0])
    return list(keys.values())


def _as_key(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Alike for a number and its text, since one new cell can turn a column of the one into the other."""
    if not pa.types.is_floating(column.type):
        return unpadded(column)
    values, codes = distinct(column)
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    digits = pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string())  # A float would get an exponent.
    return pc.coalesce(digits, values.cast(pa.string())).take(as_arrow(codes))


def _write(write: Write, placed: _Placement, group: pa.ChunkedArray) -> None:
    reason = placed.verdicts.reason
    for part in parts(len(group)):
        rows = np.arange(part.start, part.stop)
        record = rows if placed.record is None else placed.record[part]
        columns = {
            "sample_id": placed.ids(rows),
            "split": coded(placed.places[part], pa.array(SPLITS)),
            "group": group[part],
            "record": as_arrow(record, record >= 0),
            "status": coded(placed.verdicts.codes[part], pa.array(STATUSES)),
            "reason": reason[part],
        }
        write(pa.table(columns))


def _by_shares(
    build: Build, placed: _Placement, group: Hashes, sizes: Whole, columns: dict[str, pa.ChunkedArray]
) -> None:
    split, shares = build.config.split, build.config.shares
    placed.names = [name for name in SPLITS if name in shares or name in build.config.source]
    rows: slice | Whole = slice(None)
    if "train" in build.config.source:
        units = build.table("catalog", "unit", "split")
        names, unit = distinct(build.table("cache_index", "unit")[0])
        placed.places = codes_in(units["split"].take(pc.index_in(names, units["unit"])), SPLITS)[unit]
        rows = np.flatnonzero(placed.places == TRAIN)
    if split.method == "time":
        column = columns[str(split.column)]
        if column.type == pa.string():
            raise ConfigError(f"datasets.{build.name}.split.column: {split.column!r} holds text, not dates or numbers.")
        absent = numbers(column.is_null(nan_is_null=True))
        placed.verdicts.reject(absent & (sizes > 0), "excluded", f"no time: its {split.column!r} is empty")
        sizes, times = sizes * ~absent, numbers(pc.rank(column, tiebreaker="dense")).astype(np.int64) * ~absent
        placed.places[rows] = placing.by_time(group[rows], sizes[rows], times[rows], shares)
        return
    if split.method == "balanced":
        classes = ranks = np.zeros(len(group), np.int64)
        if split.stratify:
            classes = ranks = (
                numbers(pc.rank(column := columns[split.stratify], tiebreaker="dense")).astype(np.int64) - 1
            )
            if column.type != pa.string() and build.fields and not build.recipe.holds_classes(split.stratify):
                classes = placing.in_bands(ranks)
            if classes.max(initial=0) >= _MOST_CLASSES:
                raise ConfigError(f"datasets.{build.name}.split.stratify: it has over {_MOST_CLASSES:,} classes.")
        places = placing.balanced(group[rows], sizes[rows], classes[rows], shares, split.seed, classes is not ranks)
    else:
        places = placing.by_hash(group[rows], shares, split.seed)
    placed.provisional = placing.fill_empty(places, group[rows], sizes[rows], shares)
    placed.places[rows] = places


def _as_named(placed: _Placement, name: str, column: pa.ChunkedArray, valid: np.ndarray) -> None:
    values, codes = distinct(column)
    written = values.cast(pa.string()).to_pylist()
    texts = [(each or "").strip().lower() for each in written]
    meant = splits_meant(texts)
    if {"eval"} < {text for text, each in zip(texts, meant, strict=True) if each == "val"}:
        raise ConfigError(f"split.column: {name!r} has `eval` beside both val and test. Rename it to one of those.")
    placed.places = np.array([SPLITS.index(each) if each in SPLITS else -1 for each in meant], np.int8)[codes]
    placed.names = [each for each in SPLITS if each == "train" or each in meant]
    lost = (placed.places < 0) & valid
    empty = lost & np.array([not each for each in meant], bool)[codes]
    placed.verdicts.reject(empty, "excluded", f"no split: its {name!r} is empty")
    reasons = pa.array(
        [f"unknown split: its {name!r} is {each!r}, not train, val or test" for each in written], pa.string()
    )
    placed.verdicts.reject(lost & ~empty, "failed", coded(codes[lost & ~empty], reasons))


def _as_listed(build: Build) -> _Placement:
    """An id has a row for each file that lists it, with or without a record. An unlisted record has no split."""
    ids = build.table("cache_index", "sample_id")[0]
    listed = {split: with_whole_files(build, names, ids) for split, names in listed_ids(build).items()}
    names = pa.concat_arrays(list(listed.values()))
    places = np.repeat([SPLITS.index(split) for split in listed], [len(names) for names in listed.values()])
    record = find_listed(names, ids)
    names = pc.coalesce(ids.take(as_arrow(record, record >= 0)), names)
    others = np.setdiff1d(np.arange(len(ids)), record)
    record, places = np.append(record, others), np.append(places, np.full(len(others), -1)).astype(np.int8)
    rows = pa.table(
        {"record": record % (len(ids) + 1), "id": pa.chunked_array([*names.chunks, *ids.take(others).chunks])}
    )
    order = numbers(pc.sort_indices(rows, [("record", "ascending"), ("id", "ascending")]))
    record = record[order]
    placed = _Placement(rows["id"].take(order).take, record, places[order], Verdicts(len(order)), list(listed))
    # A file that can't be read may hold listed records, and so stays failed.
    unreadable = numbers(pc.is_in(rows["id"], pa.array(build.facts("cache_index")["_unreadable"], pa.string())))[order]
    placed.verdicts.reject((placed.places < 0) & ~unreadable, "excluded", "not listed: no split file has this id")
    absent = "not in the source: the split file lists it, but no record has this id"
    placed.verdicts.reject(record < 0, "failed", absent)
    return placed


def _audit(placed: _Placement, group: Hashes, has_samples: np.ndarray) -> dict[str, object]:
    """Looks at the result alone, whatever method gave it."""
    members = [has_samples & (placed.places == place) for place in range(len(SPLITS))]
    groups = [once_each(group[rows]) for rows in members]
    twice = [in_both(*pair) for pair in combinations(groups, 2)]
    lines = []
    for value in (shared := once_each(np.concatenate(twice)))[:5]:
        found = (np.flatnonzero(rows & (group == value))[:1] for rows in members)
        lines.append(" | ".join(f"{s}: {placed.ids(r)[0]}" for s, r in zip(SPLITS, found, strict=True) if len(r)))
    repeats = len(shared) + len(in_both(twice[0], twice[1]))  # Some are in all three.
    return {"groups": sum(map(len, groups)) - repeats, "leaks": len(shared), "_leaks": lines}


@Check
def no_leakage(build: Build) -> Verdict:
    """No record, and no group of related records, has samples in two splits."""
    facts = build.facts("splits")
    if not facts["leaks"]:
        return Verdict(True, f"Each of {count(facts['groups'], 'group')} lies in one split.")
    return Verdict(
        False,
        f"Related records are in different splits, in {count(facts['leaks'], 'group')}:\n"
        + listing(facts["_leaks"], total=facts["leaks"], separator="\n")
        + "\nMove each group into one split, or accept the leak with `checks: {no_leakage: warn}`.",
    )


def _largest_group(build: Build) -> str:
    """Where shares were asked for, each record is in its own row."""
    samples = numbers(build.table("cache_index", _measure(build))[0])
    codes = distinct(build.table("splits", "group")[0])[1]
    sizes = np.bincount(codes, samples)
    rows = np.flatnonzero((codes == sizes.argmax()) & (samples > 0))
    ids = Selector(build.table_path("splits")).read(["sample_id"], rows[:: -(-len(rows) // 3)])[0].to_pylist()
    return f" The largest has {sizes.max() / sizes.sum():.0%} of the samples, in {listing(ids, total=len(rows))}."


@Check
def split_balance(build: Build) -> Verdict:
    """Each split's share of the samples is within `checks.max_share_error` of the share that was asked for."""
    asked, samples = build.config.shares, build.facts("splits")["samples"]
    samples = {name: size for name, size in samples.items() if name in asked or len(asked) < 2}
    shares = {name: size / max(sum(samples.values()), 1) for name, size in samples.items()}
    asked = asked if len(asked) > 1 and any(samples.values()) else {}
    text = ", ".join(
        f"{name} {share:.1%}" + (f" (asked {asked[name]:.1%})" if asked else "") for name, share in shares.items()
    )
    if any(round(abs(shares[name] - asked[name]), 9) > build.config.checks.max_share_error for name in asked):
        advice = "; `split.method: balanced` comes as close as they allow" * (build.config.split.method == "hash")
        return Verdict(False, f"Samples: {text}. Groups are never divided{advice}.{_largest_group(build)}")
    return Verdict(True, f"Samples: {text}.")


STEP = TableStep(
    name="splits",
    description="The split and group of every record, failed ones too. Related records share a split.",
    upstream=cache_index.STEP,
    checks=(no_leakage, split_balance),
    compute=_compute,
    settings=_settings,
)

"""`samples`: the ledger, which says what became of every record, and the index of each split's samples."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import splits
from pipeline.build.context import Build
from pipeline.build.filtering import FILTERED, describe, passes
from pipeline.build.ledger import reasons
from pipeline.build.records import COUNTS
from pipeline.build.stamps import parts
from pipeline.build.step import Check, Output, TableStep, Verdict, Write
from pipeline.errors import count, listing
from pipeline.recipes.verdicts import CUT_SHORT, STATUSES, Verdicts
from pipeline.store.chunks import StoredFile
from pipeline.store.digests import TextHash, digest
from pipeline.store.fields import packing
from pipeline.store.index import write_index
from pipeline.store.tables import Selector, codes_in, distinct, numbers, or_else, sparing, table_from, taker
from pipeline.store.version import SPLITS, SplitInfo
from pipeline.threads import threaded

_IN_WORDS = {"train": "training", "val": "validation", "test": "test"}
_MANY = 10
_CARRIED = ("unit", "sample_reason", "chunk", "position")
_NOTED = ("sample_id", "status", "reason", "sample_reason", "excluded_samples", "failed_samples")
_RUNS = ("chunk", "first_row", "rows")

Column = Callable[[str], pa.ChunkedArray]


def _verdicts(build: Build, column: Column) -> tuple[Verdicts, list[str]]:
    """A record that the settings would exclude anyway is excluded, however broken it is. Also notes on `filter`."""
    placed = build.table("splits", "status", "reason")
    verdicts, own = Verdicts.of(column("status"), column("error")), Verdicts.of(*placed.columns)
    for status in ("failed", "excluded"):
        if (rows := own.are(status) & ~verdicts.are("excluded")).any():
            verdicts.reject(rows, status, placed["reason"].filter(rows))
    if not build.config.filter:
        return verdicts, []
    passed, notes = passes(build, column("chunk"), column("position"), verdicts.are("failed"))
    # The reason is not its conditions: others may give this very version.
    verdicts.reject(~passed & ~verdicts.are("excluded"), "excluded", FILTERED)
    return verdicts, notes


def _index_splits(
    build: Build, column: Column, places: Any, verdicts: Verdicts, failed_samples: Any
) -> tuple[Any, dict[str, SplitInfo]]:
    """Writes each split's index. Also returns how many samples start in each record."""
    kept, failed, samples = verdicts.are("kept"), verdicts.are("failed"), np.zeros(len(places), np.int32)
    runs, sequences = list(threaded(lambda name: or_else(column(name), 0), _RUNS)), packing(build.fields)

    def write(name: str) -> tuple[str, SplitInfo]:
        members, path = places == SPLITS.index(name), build.folder.work / f"{name}.parquet"
        lost = np.count_nonzero(failed & members) + failed_samples[members & (failed_samples > 0)].sum()
        members &= kept
        chunk, first, rows = (each[members] for each in runs)
        blocks, counts = write_index(path, chunk, first, rows, sequences)
        samples[members] = counts
        return name, SplitInfo(
            len(rows), int(counts.sum()), int(lost), StoredFile.of(build.folder.files.local, path), blocks
        )

    return samples, dict(threaded(write, build.facts("splits")["samples"]))


def _write_ledger(build: Build, write: Write, made: pa.Table) -> tuple[pa.Table, str]:
    """Adds what earlier tables have to these columns. Returns the rows that have a reason, and a digest of the ids."""
    splits, index = (Selector(build.table_path(name)) for name in ("splits", "cache_index"))
    noted, ids = [], TextHash()
    for part in parts(len(made)):
        placed = splits.read(("sample_id", "split", "group", "record"), np.arange(part.start, part.stop))
        carried = index.read(_CARRIED, or_else(placed["record"], -1))
        columns = [*placed.columns[:2], *made[part].columns, *carried.columns, placed["group"]]
        write(ledger := pa.table(columns, ["sample_id", "split", *made.column_names, *_CARRIED, "group"]))
        ids.add(ledger["sample_id"])
        lost = numbers(ledger["excluded_samples"]) | numbers(ledger["failed_samples"])
        noted.append(ledger.select(_NOTED).filter(np.logical_or(codes_in(ledger["status"], STATUSES), lost)))
    return pa.concat_tables(noted), digest(ids.parts())


def _compute(build: Build, write: Write) -> Output:
    """Reads a column at a time, and the ids in parts, since these tables set the peak of a build's memory."""
    take = taker(or_else(build.table("splits", "record")[0], -1))

    def column(name: str) -> pa.ChunkedArray:
        return take(build.table("cache_index", name))[0]

    (verdicts, notes), places = _verdicts(build, column), codes_in(build.table("splits", "split")[0], SPLITS)
    kept, failed = verdicts.are("kept"), verdicts.are("failed")
    counts = dict(threaded(lambda name: (name, sparing(or_else(column(name), 0) * kept)), ("samples", *COUNTS)))
    lost, size = int(counts["failed_samples"].sum()), int(counts["samples"].sum())
    counts["samples"], infos = _index_splits(build, column, places, verdicts, counts["failed_samples"])
    noted, ids = _write_ledger(
        build, write, table_from({"status": verdicts.status, "reason": verdicts.reason, **counts})
    )
    keys, key_of_chunk = distinct(build.table("shards", "key")["key"])
    content = places, verdicts.codes, key_of_chunk.astype("<i4").take(numbers(column("chunk").drop_null()))
    hashes = [hashlib.sha256(each.data).hexdigest() for each in content]
    facts = {
        "splits": {name: {"records": i.records, "samples": i.samples, "failed": i.failed} for name, i in infos.items()},
        "excluded": reasons(noted, "excluded"),
        "failed": reasons(noted, "failed"),
        "cut_samples": int(counts["cut_samples"].sum()),
        **({"filter": listing(notes, separator="\n")} if notes else {}),
        "_tallies": {
            "records": [int(np.count_nonzero(failed)), int(np.count_nonzero(kept | failed))],
            "samples": [lost, lost + size],
            **(_worst_units(build, column("unit"), kept, failed) if failed.any() else {}),
        },
        "_failed_by_split": {name: int(np.count_nonzero(failed & (places == SPLITS.index(name)))) for name in infos},
        "_unreadable": _unreadable(build, noted),
        "_splits": {name: info.to_json() for name, info in infos.items()},
        "_digest": digest(keys.to_pylist(), ids, hashes, list(infos)),
    }
    return Output(facts, files=[f"{name}.parquet" for name in infos])


def _unreadable(build: Build, ledger: pa.Table) -> list[str]:
    if not (names := build.facts("cache_index")["_unreadable"]):
        return []
    failed = codes_in(ledger["status"], ["failed"]) == 0
    rows = ledger.select(["sample_id", "reason"]).filter(failed & numbers(pc.is_in(ledger[0], pa.array(names))))
    return [": ".join(row.values()) for row in rows.to_pylist()]


def _worst_units(build: Build, units: pa.ChunkedArray, kept: Any, failed: Any) -> dict[str, list[int]]:
    names, unit = distinct(units)
    bad, size = np.bincount(unit, failed), np.bincount(unit, kept | failed)
    listed = build.table("catalog", "unit", "files")
    has_files = numbers(pc.list_value_length(listed["files"])) > 0
    # One without files, among others that have some, only gathers what an index says is broken.
    judged = numbers(pc.is_in(names, listed["unit"].filter(has_files | ~has_files.any()).combine_chunks()))
    share = bad / np.maximum(size, 1) * (size >= build.config.checks.min_unit_records) * judged
    worst = (at for at in np.argsort(-share, kind="stable")[:5].tolist() if share[at])
    return {f"records of {names[at]}": [int(bad[at]), int(size[at])] for at in worst}


def _top_reasons(build: Build, *statuses: str) -> str:
    lines = []
    for status in statuses:
        for each in build.facts("samples")[status][:5]:
            conditions = f" ({describe(build.config.filter)})" * (each["kind"] == FILTERED)
            lines.append(f"{count(each['count'], each['of'])} {status}: {each['kind']}{conditions}")
            lines += [f"  {record['sample_id']}: {record['reason']}" for record in each["records"]]
    return "\n".join(
        [*lines, f"The whole ledger is {build.table_path('samples')}; `pipeline failures {build.name}` lists it."]
    )


@Check
def failure_count(build: Build) -> Verdict:
    """Failed records and samples are at most `checks.max_failed_fraction` of those not excluded, overall and
    in each large unit, and number at most `checks.max_failed`. No file of many records is unreadable, and
    no split has lost most of its records."""
    limits, facts = build.config.checks, build.facts("samples")
    (failed, records), (lost, _) = facts["_tallies"]["records"], facts["_tallies"]["samples"]
    problems = [f"A whole file failed: {line}" for line in facts["_unreadable"]]
    problems += [
        f"{bad:,} of {size:,} {what} failed ({bad / size:.1%}); "
        f"`checks.max_failed_fraction` allows {limits.max_failed_fraction:.1%}."
        for what, (bad, size) in facts["_tallies"].items()
        if bad and bad / size > limits.max_failed_fraction
    ]
    for name, bad in facts["_failed_by_split"].items():  # A small split could be lost within the overall limit.
        size = bad + facts["splits"][name]["records"]
        if not problems and bad >= _MANY and bad / size > max(limits.max_failed_fraction, 0.5):
            problems.append(f"{bad:,} of the {size:,} records of {name} failed, which is most of that split.")
    if limits.max_failed is not None and failed + lost > limits.max_failed:
        problems.append(f"{count(failed + lost, 'failure')}; `checks.max_failed` allows {limits.max_failed:,}.")
    if problems:
        way_out = "set `checks.failure_count: warn`" if facts["_unreadable"] else "raise the limit under `checks`"
        advice = f"Mend or remove those files and build again, or {way_out}."
        return Verdict(False, listing(problems, separator="\n") + f"\n{_top_reasons(build, 'failed')}\n{advice}")
    return Verdict(True, f"{failed:,} of {count(records, 'record')} failed.")


@Check
def splits_not_empty(build: Build) -> Verdict:
    """Every split that was asked for has samples."""
    sizes = {name: each["samples"] for name, each in build.facts("samples")["splits"].items()}
    empty = [name for name, size in sizes.items() if not size]
    if not empty:
        return Verdict(True, ", ".join(f"{name} has {count(size, 'sample')}" for name, size in sizes.items()) + ".")
    opening, groups = (
        " ".join(f"No valid {_IN_WORDS[name]} samples." for name in empty),
        build.facts("splits")["groups"],
    )
    if set(empty) <= build.config.shares.keys() and 0 < groups < len(sizes):
        return Verdict(
            False,
            f"{opening} The records with samples form {'a single group' if groups == 1 else f'{groups} groups'}, "
            f"and related records are never divided. Add unrelated data, or set `split.{list(sizes)[-1]}: 0`.",
        )
    return Verdict(False, f"{opening}\n{_top_reasons(build, 'failed', 'excluded')}")


def _cut_rate(build: Build) -> Verdict:
    """At most `checks.max_cut_fraction` of the samples were shortened to fit, or lost their answer to that."""
    facts, limit = build.facts("samples"), build.config.checks.max_cut_fraction
    # A filter may be meant to leave those out, and doesn't get to see them.
    lost = sum(each["count"] for each in facts["excluded"] if each["kind"] == CUT_SHORT and not build.config.filter)
    cut, size = facts["cut_samples"] + lost, facts["_tallies"]["samples"][1] - facts["_tallies"]["samples"][0] + lost
    message = f"{cut:,} of {count(size, 'sample')} were cut to fit ({cut / max(size, 1):.1%})."
    return Verdict(cut <= limit * size, message + " Allow longer ones in `options`." * (cut > limit * size))


cut_rate = Check(_cut_rate, applies=lambda build: build.found.kind.cuts)

STEP = TableStep(
    name="samples",
    description="The ledger: each record is kept, excluded or failed, with a reason and its samples.",
    upstream=splits.STEP,
    checks=(failure_count, splits_not_empty, cut_rate),
    compute=_compute,
    settings=lambda build: [build.config.filter, build.config.checks.min_unit_records],
)

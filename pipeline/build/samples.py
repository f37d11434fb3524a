"""`samples`: the ledger. It says what became of every record, and where the kept ones' samples are."""

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import splits
from pipeline.build.context import Build
from pipeline.build.filtering import describe, passes
from pipeline.build.ledger import reasons, split_counts, total, where
from pipeline.build.step import Check, Output, TableStep, Verdict, facts_of
from pipeline.errors import count, listing

_COUNTS = ("samples", "excluded_samples", "failed_samples")
_CARRIED = ("unit", "sample_reason", "chunk", "first_sample")


def _compute(build: Build) -> Output:
    placed, conditions = build.table("splits"), build.config.filter
    index = build.table("cache_index", "status", "error", *_COUNTS, *_CARRIED).take(placed["record"])
    absent = placed["record"].is_null()
    status = pc.if_else(absent, "failed", index["status"])
    reason = pc.if_else(absent, "not in the source: the split file lists it, but no record has this id", index["error"])
    exclusions = {"not listed: no split file has this id": placed["split"].is_null()}
    if conditions:
        columns = {condition.column for each in conditions for condition in each}
        metadata = build.table("cache_index", *columns).take(placed["record"])
        passed = passes(conditions, metadata, pc.equal(status, "failed"))
        exclusions[f"filter: it does not meet {describe(conditions)}"] = pc.invert(passed)
    for why, rows in exclusions.items():
        rows = pc.and_(rows, pc.not_equal(status, "excluded"))
        status, reason = pc.if_else(rows, "excluded", status), pc.if_else(rows, why, reason)
    kept = pc.equal(status, "kept")
    ledger = pa.table(
        {
            "sample_id": placed["sample_id"],
            "split": placed["split"],
            "status": status,
            "reason": reason,
            **{name: pc.if_else(kept, index[name], 0) for name in _COUNTS},
            **{name: index[name] for name in _CARRIED},
            "group": placed["group"],
        }
    )
    facts = {
        "splits": {name: split_counts(ledger, name) for name in build.config.split.names},
        "excluded": reasons(ledger, "excluded"),
        "failed": reasons(ledger, "failed"),
    }
    return Output(ledger, facts)


def _top_reasons(build: Build, *statuses: str) -> str:
    lines = [
        f"{count(each['count'], each['of'])} {status}, such as {each['first']}: {each['reason']}"
        for status in statuses
        for each in facts_of(build, "samples")[status][:5]
    ]
    return "\n".join([*lines, f"The whole ledger is {build.table_path('samples')}"])


@Check
def failure_count(build: Build) -> Verdict:
    """Failed records and samples are at most `checks.max_failed_fraction` of those not excluded, overall and
    in each large unit, and number at most `checks.max_failed`."""
    limits, ledger = build.config.checks, build.table("samples", "unit", "status", "samples", "failed_samples")
    ledger = ledger.filter(pc.not_equal(ledger["status"], "excluded"))
    failed, lost = len(where(ledger, "status", "failed")), total(ledger["failed_samples"])
    tallies = {"records": (failed, len(ledger)), "samples": (lost, lost + total(ledger["samples"]))}
    if failed:
        flags = pa.table({"unit": ledger["unit"], "bad": pc.equal(ledger["status"], "failed")}).drop_null()
        units = flags.group_by("unit", use_threads=False).aggregate([("bad", "sum"), ("bad", "count")])
        for row in units.filter(pc.greater_equal(units["bad_count"], limits.min_unit_records)).to_pylist():
            tallies[f"records of {row['unit']}"] = row["bad_sum"], row["bad_count"]
    problems = [
        f"{bad:,} of {size:,} {what} failed ({bad / size:.1%}); "
        f"`checks.max_failed_fraction` allows {limits.max_failed_fraction:.1%}."
        for what, (bad, size) in tallies.items()
        if bad and bad / size > limits.max_failed_fraction
    ]
    if limits.max_failed is not None and failed + lost > limits.max_failed:
        problems.append(f"{count(failed + lost, 'failure')}; `checks.max_failed` allows {limits.max_failed:,}.")
    if problems:
        return Verdict(False, listing(problems, separator="\n") + "\n" + _top_reasons(build, "failed"))
    return Verdict(True, f"{failed:,} of {count(len(ledger), 'record')} failed.")


@Check
def splits_not_empty(build: Build) -> Verdict:
    """Every split that was asked for has samples."""
    sizes = {name: each["samples"] for name, each in facts_of(build, "samples")["splits"].items()}
    empty = [name for name, size in sizes.items() if not size]
    if not empty:
        return Verdict(True, ", ".join(f"{name} has {count(size, 'sample')}" for name, size in sizes.items()) + ".")
    opening, groups = f"No valid samples in {' or '.join(empty)}.", facts_of(build, "splits")["groups"]
    if build.config.split.shares and 0 < groups < len(sizes):
        return Verdict(
            False,
            f"{opening} The records with samples form {'a single group' if groups == 1 else f'{groups} groups'}, "
            f"and related records are never divided. Add unrelated data, or set `split.{list(sizes)[-1]}: 0`.",
        )
    return Verdict(False, f"{opening}\n{_top_reasons(build, 'failed', 'excluded')}")


STEP = TableStep(
    name="samples",
    description="The ledger: each record is kept, excluded or failed, with a reason and its samples.",
    upstream=splits.STEP,
    checks=(failure_count, splits_not_empty),
    compute=_compute,
    settings=lambda build: build.config.filter,
)

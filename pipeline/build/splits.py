"""`splits`: the split and group of every record. It is decided before `filter`, and never consults history."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.build import cache_index
from pipeline.build.context import Build
from pipeline.build.groups import fill_empty, join, place_by_hash
from pipeline.build.records import KEY
from pipeline.build.split_files import read_ids
from pipeline.build.step import Check, Output, TableStep, Verdict, facts_of
from pipeline.errors import count, listing
from pipeline.store.tables import distinct, numbers
from pipeline.store.version import SPLITS


def _listed(build: Build) -> dict[str, list[str]]:
    return {
        name: read_ids(path, f"datasets.{build.name}.split.{name}_path")
        for name, path in build.config.split.paths.items()
    }


def _settings(build: Build) -> object:
    split = build.config.split
    return [split.method, split.shares, split.seed, _listed(build)]


def _compute(build: Build) -> Output:
    kinds = [name for name in pq.read_schema(build.table_path("cache_index")).names if name.startswith(KEY)]
    index, split = build.table("cache_index", "sample_id", "samples", *kinds), build.config.split
    group, values = join([index[kind] for kind in kinds], index["sample_id"])
    samples = np.bincount(group, numbers(index["samples"]), len(values)).astype(np.int64)
    table = pa.table({"sample_id": index["sample_id"], "group": values[group], "record": np.arange(len(index))})
    provisional = []
    if split.method == "files":
        table = _as_listed(table, _listed(build))
    else:
        places = place_by_hash(values, split.shares, split.seed)
        provisional = fill_empty(places, samples, values, split.names)
        table = table.append_column("split", pa.array(SPLITS).take(places[group]))
    sizes = index["samples"].take(table["record"])
    facts = {
        "groups": int((samples > 0).sum()),
        "provisional": provisional,
        "samples": {name: pc.sum(sizes.filter(pc.equal(table["split"], name))).as_py() or 0 for name in split.names},
    }
    return Output(table.select(["sample_id", "split", "group", "record"]), facts)


def _as_listed(records: pa.Table, listed: dict[str, list[str]]) -> pa.Table:
    """An id has a row for each file that lists it, with or without a record. An unlisted record has no split."""
    ids = pa.array([name for names in listed.values() for name in names], pa.string())
    splits = pa.array([split for split, names in listed.items() for _ in names], pa.string())
    rows = records.take(pc.index_in(ids, records["sample_id"])).set_column(0, "sample_id", ids)
    others = records.filter(pc.invert(pc.is_in(records["sample_id"], ids)))
    parts = [rows.append_column("split", splits), others.append_column("split", pa.nulls(len(others), pa.string()))]
    return pa.concat_tables(parts).sort_by([("record", "ascending"), ("sample_id", "ascending")])


@Check
def no_leakage(build: Build) -> Verdict:
    """No record, and no group of related records, has samples in two splits."""
    rows = build.table("splits")
    valid = build.table("cache_index", "valid")["valid"].take(rows["record"])
    rows = rows.filter(pc.and_(valid, rows["split"].is_valid()))
    groups, group = distinct(rows["group"])
    seen = np.zeros((len(groups), len(SPLITS)), bool)
    seen[group, numbers(pc.index_in(rows["split"], pa.array(SPLITS)))] = True
    shared = np.flatnonzero(seen.sum(axis=1) > 1)
    if not len(shared):
        return Verdict(True, f"Each of {count(len(groups), 'group')} lies in one split.")
    lines = []
    for number in shared[:5]:
        members = rows.filter(group == number).group_by("split", use_threads=False).aggregate([("sample_id", "first")])
        lines.append(" | ".join(f"{row['split']}: {row['sample_id_first']}" for row in members.to_pylist()))
    return Verdict(
        False,
        f"Related records are in different splits, in {count(len(shared), 'group')}:\n"
        + listing(lines, total=len(shared), separator="\n")
        + "\nMove each group into one split, or accept the leak with `checks: {no_leakage: warn}`.",
    )


@Check
def split_balance(build: Build) -> Verdict:
    """Each split's share of the samples is within `checks.max_share_error` of the share that was asked for."""
    samples, asked = facts_of(build, "splits")["samples"], build.config.split.shares
    shares = {name: size / max(sum(samples.values()), 1) for name, size in samples.items()}
    text = ", ".join(
        f"{name} {share:.1%}" + (f" (asked {asked[name]:.1%})" if asked else "") for name, share in shares.items()
    )
    if any(round(abs(shares[name] - asked[name]), 9) > build.config.checks.max_share_error for name in asked):
        return Verdict(False, f"Samples: {text}. Groups are never divided; try another `split.seed`.")
    return Verdict(True, f"Samples: {text}.")


STEP = TableStep(
    name="splits",
    description="The split and group of every record, failed ones too. Related records share a split.",
    upstream=cache_index.STEP,
    checks=(no_leakage, split_balance),
    compute=_compute,
    settings=_settings,
)

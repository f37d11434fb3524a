"""What `pipeline build` prints at the end, for each dataset."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pipeline.assets.run import Report
from pipeline.config.load import Project
from pipeline.errors import count, in_bytes, listing, printable
from pipeline.store.locations import is_url

_LABEL = 13
_MOST_REASONS = 8


def summary(report: Report, project: Project) -> str:
    lines = [_headline(report, project)]
    for label, text in (*_contents(report), *_checks(report)):
        lines.append(f"  {label:<{_LABEL}}" + text.replace("\n", "\n" + " " * (_LABEL + 4)))
    return printable("\n".join(lines))


def as_data(report: Report) -> dict[str, Any]:
    made, shards, ledger = (report.facts.get(step, {}) for step in ("manifest", "shards", "samples"))
    return {
        "dataset": report.name,
        "succeeded": report.succeeded,
        "version": made.get("version"),
        "published": made.get("published", False),
        **{name: shards.get(name) for name in ("encoded", "reused")},
        **{name: ledger.get(name) for name in ("splits", "excluded", "failed")},
        "checks": list(map(asdict, report.checks)),
        "error": report.error,
    }


def _headline(report: Report, project: Project) -> str:
    if "manifest" not in report.facts:
        return f"{report.name}: {'FAILED' if report.error else 'BLOCKED'}; nothing was published"
    facts, place = report.facts["manifest"], _short(project.store.where(report.name))
    if other := facts.get("overtaken by"):
        return f"{report.name}: version {facts['version']} is stored; a build that began later has published {other}"
    if not facts["published"]:
        return f"{report.name}: version {facts['version']} passed; PIPELINE_PUBLISH=0 left `latest` alone"
    state = "is unchanged" if facts["previous"] == facts["version"] else "published"
    return f"{report.name}: version {facts['version']} {state} at {place}"


def _short(path: os.PathLike[str] | str) -> str:
    return str(path) if is_url(path) else min(os.path.relpath(path), os.fspath(path), key=len)


def _contents(report: Report) -> Iterator[tuple[str, str]]:
    yield from report.facts.get("catalog", {}).get("inferred", {}).items()
    if unread := report.facts.get("catalog", {}).get("not read"):
        yield "not read", unread
    if shards := report.facts.get("shards"):
        yield "units", f"{shards['encoded']:,} encoded, {shards['reused']:,} reused ({in_bytes(shards['bytes'])})"
    if not (ledger := report.facts.get("samples")):
        return
    for name, split in ledger["splits"].items():
        borrowed = name in report.facts["splits"]["provisional"]
        note = " (provisional: it would be empty, so it borrows the smallest group)" * borrowed
        yield name, f"{count(split['records'], 'record')}, {count(split['samples'], 'sample')}{note}"
    for status in ("excluded", "failed"):
        for number, each in enumerate(ledger[status][:_MOST_REASONS]):
            text, first = f"{count(each['count'], each['of'])}: {each['kind']}", each["records"][0]
            if status == "failed":
                text += f"\n{first['sample_id']}: {first['reason'].removeprefix(each['kind'] + ': ')}"
            yield "" if number else status, text
        if len(ledger[status]) > _MOST_REASONS:
            yield "", "and more, for other reasons"
    if "filter" in ledger:
        yield "filter", ledger["filter"]
    if ledger["cut_samples"]:
        yield "cut", f"{count(ledger['cut_samples'], 'sample')}, to fit"
    for name, classes in report.facts.get("fitted", {}).get("classes", {}).items():
        yield "classes", listing(list(map(str, classes)), 12, report.facts["fitted"]["vocabularies"][name])
    if missing := report.facts.get("fitted", {}).get("missing"):
        yield "missing", listing([f"{name} {number:,}" for name, number in missing.items()], 8)
    for step, facts in report.facts.items():
        if step.startswith("runs/") and facts["published"]:
            yield "run", _short(facts["path"])
    if ledger["failed"] or ledger["excluded"]:
        yield "ledger", _short(ledger["path"])


def _checks(report: Report) -> Iterator[tuple[str, str]]:
    if passed := [check.name for check in report.checks if check.passed]:
        yield "passed", ", ".join(passed)
    for check in report.checks:
        if not check.passed:
            yield "BLOCKED" if check.blocking else "warning", f"{check.name}: {check.message}"
    if report.error:
        yield "error", report.error

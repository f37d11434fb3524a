"""Each report's data as lines for a terminal."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pipeline.errors import count, in_bytes, listing, shortened
from pipeline.reports.pictures import Section
from pipeline.reports.state import Data


def _age(time: str) -> str:
    seconds = max((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds(), 0)
    size, unit = next((each for each in ((86400, "day"), (3600, "hour")) if seconds >= each[0]), (60, "minute"))
    return f"{count(int(seconds // size), unit)} ago"


def status(datasets: list[Data]) -> Iterator[str]:
    for data in datasets:
        line = f"{data['dataset']}: no published version"
        if data["version"]:
            sizes = ", ".join(f"{name} {each['samples']:,}" for name, each in data["splits"].items())
            line = f"{data['dataset']}: {data['version']}, published {_age(data['published'])}; samples: {sizes}"
        if "source_changed" in data:
            line += "; source " + {True: "CHANGED since", False: "unchanged", None: "unknown"}[data["source_changed"]]
        line += "; settings or recipe CHANGED since" * bool(data.get("settings_changed"))
        yield line + f"; last build BLOCKED by {', '.join(data['blocked_by'])}" * bool(data["blocked_by"])
        yield from (f"  the run {name} is BLOCKED; `pipeline build` says why" for name in data["blocked_runs"])
        if "error" in data:
            yield f"  {data['error']}"


def sections(data: Data) -> list[Section]:
    """Of `describe`, but for the splits, which have a picture."""
    fields: Any = [
        [f"{f['in']}[{name!r}]", f["dtype"], str(list(f["shape"])), listing(f["columns"], 12)]
        for name, f in data["fields"].items()
    ]
    checks: Any = [[each["name"], "passed" if each["passed"] else "WARNED", each["message"]] for each in data["checks"]]
    versions: Any = [
        [each["version"], each["time"], f"{each['samples']:,}", ", ".join(each["names"])] for each in data["versions"]
    ]
    vocabularies: Any = [[name, f"{size:,}"] for name, size in data["vocabularies"].items()]
    found = [
        Section("fields", ["field", "dtype", "shape", "columns"], fields),
        Section("vocabularies", ["name", "ids"], vocabularies),
        Section("checks", ["check", "result", "message"], checks),
        Section("versions", ["version", "time", "samples", "names"], versions),
    ]
    return [section for section in found if section.rows]


def show(data: Data) -> Iterator[str]:
    yield f"{data['dataset']}@{data['version']}, by the recipe {data['recipe']}"
    splits: Any = [[name, *(f"{number:,}" for number in each.values())] for name, each in data["splits"].items()]
    for section in (Section("splits", ["split", "records", "samples", "failed"], splits), *sections(data)):
        rows = [[str(cell).replace("\n", " ") for cell in row] for row in (section.header, *section.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def failures(data: Data) -> Iterator[str]:
    for check in data["blocked_by"]:
        yield f"The last build was blocked by {check['name']}" + ("." if data["ledger"] else f": {check['message']}")
    for status in ("failed", "excluded"):
        for each in data[status]:
            yield f"{count(each['count'], each['of'])} {status}: {each['kind']}"
            for record in each["records"]:
                details = record["reason"].partition(": ")[2]
                yield f"  {record['sample_id']}{details and ': '}{details}"
    if data["ledger"]:
        yield "Nothing failed. " * (not data["failed"]) + f"The whole ledger is {data['ledger']}"


def _changes(found: Data, noun: str) -> Iterator[str]:
    for kind, each in found.items():
        if each["count"]:
            first = list(map(shortened, each["first"]))
            yield f"  {count(each['count'], noun)} {kind}: {listing(first, len(first), each['count'])}"


def diff(data: Data) -> Iterator[str]:
    yield f"{data['dataset']}: from {data['from']} to {data['to']}"
    yield from list(_changes(data["records"], "record")) or ["  No record differs."]
    for kind in ("option", "field"):
        for name, sides in data[f"{kind}s"].items():
            old, new = ("absent" if each is None else each for each in sides)
            yield f"{kind} {name!r}: was {old}; is {new}"
    for name, found in data["vocabularies"].items():
        yield f"vocabulary {name!r}"
        yield from _changes(found, "value")
    if data["ranges"]:
        yield f"ranges changed: {listing(data['ranges'], 12)}"


def verify(data: Data) -> Iterator[str]:
    yield from data["damaged"]
    result = f"{len(data['damaged']):,} DAMAGED" if data["damaged"] else "all match their checksums"
    yield f"{data['dataset']}@{data['version']}: {count(data['files'], 'file')}, {in_bytes(data['bytes'])}; {result}."


def gc(datasets: list[Data]) -> Iterator[str]:
    if not datasets:
        yield "The store holds none of the config's datasets."
    for data in datasets:
        if "error" in data:
            yield f"{data['dataset']}: removed nothing. {data['error']}"
            continue
        verb = "would remove" if data["dry_run"] else "removed"
        yield f"{data['dataset']}: {verb} {count(len(data['removed']), 'version')} and {in_bytes(data['bytes'])}"
        yield from (f"  {verb} {name}" for name in data["removed"])
        yield from (f"  kept {name}: {reason}" for name, reason in data["kept"].items())

"""The checks that hold a build against the last published version."""

from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.build.drifting import moved_columns, shrunken_splits, stretched_ranges
from pipeline.build.frozen import respellings
from pipeline.build.moves import moved_records
from pipeline.build.observing import observe
from pipeline.build.step import Check, Verdict
from pipeline.errors import StoreError, count, listing, shortened
from pipeline.store.records import Columns
from pipeline.store.version import Version

_FIRST = Verdict(True, "There is no earlier version to compare with.")
_SAME = Verdict(True, "This is the published version.")


@Check
def drift(build: Build) -> Verdict:
    """Since the last published version, no field of train has moved by more than `checks.max_drift`, no class has come
    or gone, no range has changed tenfold, and no split has lost more than `checks.max_shrink` of its records."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    try:
        versions = previous, draft(build)
        old, new = (observe(build.folder, version, "train") for version in versions)
        lines = list(shrunken_splits(build, *versions))
    except StoreError as error:
        return Verdict(False, f"The versions can't be compared: {error}")
    if moved := [*moved_columns(old, new, build.config.checks.max_drift), *stretched_ranges(*versions)]:
        lines.insert(0, f"train differs in {listing(moved, 8)}.")
    if lines:
        return Verdict(False, f"Since version {previous.version}, " + "\n".join(lines))
    return Verdict(True, f"{count(len(new), 'column')} of train agree with version {previous.version}.")


def _has_every_column(version: Version, previous: Version) -> bool:
    today = {name: Columns(field.columns) for name, field in version.fields.items()}
    return all(name in today and today[name].find(each) for name, f in previous.fields.items() for each in f.columns)


def _renumbered(build: Build, previous: Version, version: Version) -> list[str]:
    lines, known = [], Columns(previous.vocabularies)
    for name, new in version.vocabularies.items():
        old = previous.vocabularies.get(known.find(name) or name, [])
        pairs, alike = enumerate(zip(old, new, strict=False)), respellings(build, name, old, new)
        if changed := [at for at, (was, now) in pairs if str(alike.get(was, was)) != str(now)]:
            first = f"id {(at := changed[0])} was {shortened(repr(old[at]))} and is {shortened(repr(new[at]))}"
            lines.append(f"{count(len(changed), 'id')} of {name!r} changed: {first}.")
    lost = [name for name in previous.vocabularies if name in version.fields and name not in version.vocabularies]
    advice = f" `fitted_from: {previous.version}` keeps the ids that older checkpoints know."
    advice = advice if _has_every_column(version, previous) else ""
    found = [f"{name!r} held ids of classes, and now holds plain values." for name in lost]
    return found + ([listing(lines, separator="\n") + advice] if lines else [])


@Check
def stable(build: Build) -> Verdict:
    """Since the last published version, no id was renumbered and no record changed split."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    version = draft(build)
    if lines := _renumbered(build, previous, version) + moved_records(build, previous, version):
        if changed := [name for name, value in version.options.items() if previous.options.get(name, value) != value]:
            lines.append(f"These options have changed since: {listing(changed)}.")
        return Verdict(False, "\n".join(lines))
    return Verdict(True, f"Ids and splits agree with version {previous.version}.")

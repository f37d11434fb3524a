"""The checks that hold a build against the last published version."""

import numpy as np

from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.build.frozen import respellings
from pipeline.build.moves import moved_records
from pipeline.build.observing import Observed, observe
from pipeline.build.step import Check, Verdict
from pipeline.errors import StoreError, count, listing, shortened
from pipeline.store.records import Columns
from pipeline.store.version import Version

_FIRST = Verdict(True, "There is no earlier version to compare with.")
_SAME = Verdict(True, "This is the published version.")
_CHANCE = 1.95  # Kolmogorov's: two samples of one distribution differ by more in one case of a thousand.


def _distance(old: Observed, new: Observed) -> float:
    """The largest difference in the share of values up to some value, or for texts also at one. 0 if it is chance."""
    if not len(old.values) or not len(new.values) or (old.values.dtype.kind == "U") != (new.values.dtype.kind == "U"):
        return float(len(old.values) + len(new.values) > 0)
    values, places = np.unique(np.concatenate([old.values, new.values]), return_inverse=True)
    before, after = (
        np.bincount(part, minlength=len(values)) / len(part) for part in np.split(places, [len(old.values)])
    )
    distance = float(max(np.abs(np.cumsum(after - before)).max(), np.abs(after - before).max()))
    return distance if distance > _CHANCE * (1 / old.samples + 1 / new.samples) ** 0.5 else 0


@Check
def drift(build: Build) -> Verdict:
    """No field of train has moved by more than `checks.max_drift` since the last published version."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    try:
        old, new = (observe(build.folder, version, "train") for version in (previous, draft(build)))
    except StoreError as error:
        return Verdict(False, f"The versions can't be compared: {error}")
    limit, distances = build.config.checks.max_drift, {n: _distance(old[n], new[n]) for n in new if n in old}
    moved = sorted((name for name in distances if distances[name] > limit), key=lambda name: -distances[name])
    lines = [f"{name} ({'new' if name in new else 'gone'})" for name in sorted(old.keys() ^ new.keys())]
    if lines := lines + [f"{name} by {distances[name]:.2f}{_medians(old[name], new[name])}" for name in moved]:
        return Verdict(False, f"Since version {previous.version}, train has moved in {listing(lines, 8)}.")
    return Verdict(True, f"{count(len(distances), 'column')} of train agree with version {previous.version}.")


def _medians(*sides: Observed) -> str:
    if all(side.values.dtype.kind in "iuf" and np.isfinite(side.values).any() for side in sides):
        return f" (median {' to '.join(f'{np.nanmedian(side.values):.6g}' for side in sides)})"
    return ""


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
    found = [f"{name!r} held ids of classes, and now holds plain values." for name in lost]
    return found + ([listing(lines, separator="\n") + advice] if lines else [])


@Check
def stable(build: Build) -> Verdict:
    """Since the last published version, no id was renumbered and no record changed split."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    version = draft(build)
    if lines := _renumbered(build, previous, version) + moved_records(build, previous, version):
        return Verdict(False, "\n".join(lines))
    return Verdict(True, f"Ids and splits agree with version {previous.version}.")

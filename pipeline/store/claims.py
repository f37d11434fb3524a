"""How `gc` and builders on other hosts keep out of each other's way, where there is no lock to share.

Both change `claims.json` by a conditional write, after looking at the store and before acting on it. So of two that
overlap, the later sees the other's claim: `gc` spares a claimed version, and a builder takes a doomed file for gone.
"""

import json
import time
import uuid
from collections.abc import Callable, Collection
from itertools import filterfalse
from typing import Any, NamedTuple

from pipeline.store.atomic import as_json
from pipeline.store.dataset import DatasetFolder, manifest_name

_NAME = "claims.json"
_CLAIM_SECONDS = 86_400
DOOM_SECONDS = 300
"""A manifest's name is used again, so a builder waits this long for the `gc` that doomed it. It goes first."""


class Claims(NamedTuple):
    versions: dict[str, float]
    """When each was last about to be published or pinned."""
    doomed: dict[str, float]
    """When `gc` set about deleting each of these files."""

    @classmethod
    def parse(cls, data: bytes | None) -> "Claims":
        content: dict[str, Any] = json.loads(data or "{}")
        recent = {name: at for name, at in content.get("versions", {}).items() if time.time() - at < _CLAIM_SECONDS}
        return cls(recent, content.get("doomed", {}))


def read_claims(folder: DatasetFolder) -> Claims:
    return Claims.parse(folder.files.read(_NAME) if folder.files.is_remote else None)


def _change(folder: DatasetFolder, change: Callable[[Claims], None]) -> None:
    def changed(before: bytes | None) -> bytes:
        change(claims := Claims.parse(before))
        return as_json({**claims._asdict(), "writer": uuid.uuid4().hex})  # A tag may be a mere hash of the content.

    folder.files.update(_NAME, changed) if folder.files.is_remote else change(Claims({}, {}))


def _is_recent(doomed_at: float) -> bool:
    return time.time() - doomed_at < DOOM_SECONDS


def claim(folder: DatasetFolder, version: str, say: Callable[[str], None]) -> None:
    """From here on `gc` leaves the version alone, but for files that are doomed already."""

    def is_doomed() -> bool:
        return _is_recent(read_claims(folder).doomed.get(manifest_name(version), 0))

    if is_doomed():
        say(f"waiting up to {DOOM_SECONDS} s for a gc that began to remove {version}")
        while is_doomed():
            time.sleep(1)
    _change(folder, lambda claims: claims.versions.update({version: time.time()}))


class Choice(NamedTuple):
    garbage: Collection[str]
    reprieved: Collection[str]
    """The files of versions that stay, though an earlier `gc` doomed them."""


def remove(folder: DatasetFolder, choose: Callable[[Claims], Choice]) -> None:
    """Deletes what `choose` names, and what a killed `gc` left. It is asked again after a new claim."""
    own: dict[str, float] = {}
    shared: set[str] = set()

    def doom(claims: Claims) -> None:
        garbage, reprieved = choose(claims)
        for name, at in list(claims.doomed.items()):
            if (name in reprieved or _is_manifest(name)) and not _is_recent(at):
                del claims.doomed[name]
        left = {name for name in claims.doomed if not _is_manifest(name) and name not in reprieved}
        own.clear()
        own.update(dict.fromkeys(sorted({*garbage, *left}), time.time()))
        shared.update(name for name in own if _is_recent(claims.doomed.get(name, 0)))
        claims.doomed.update(own)

    def forget(claims: Claims) -> None:
        """Not a manifest that another `gc` may still be about to delete."""
        for name, at in own.items():
            if not _is_manifest(name) or (name not in shared and claims.doomed.get(name) == at):
                claims.doomed.pop(name, None)

    _change(folder, doom)
    # No version is ever half there, and no receipt names a shard that has gone.
    for names in (filter(_is_manifest, own), filterfalse(_is_manifest, own)):
        folder.files.delete(sorted(names, key=lambda name: "receipts/" not in name))
    _change(folder, forget)


def _is_manifest(name: str) -> bool:
    return name.endswith("/manifest.json")

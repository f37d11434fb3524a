"""How `gc` and builders on other hosts keep out of each other's way, where there is no lock to share.

Both change `claims.json` by a conditional write, after looking at the store and before acting on it. So of two that
overlap, the later sees the other's claim: `gc` spares a claimed version, and a builder takes a doomed file for gone.
"""

import json
import time
import uuid
from collections.abc import Callable, Collection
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


def claim(folder: DatasetFolder, version: str) -> None:
    """From here on `gc` leaves the version alone, but for files that are doomed already."""
    while time.time() - read_claims(folder).doomed.get(manifest_name(version), 0) < DOOM_SECONDS:
        time.sleep(1)
    _change(folder, lambda claims: claims.versions.update({version: time.time()}))


def remove(folder: DatasetFolder, choose: Callable[[Claims], Collection[str]]) -> None:
    """Deletes the files that `choose` names, and those that a killed `gc` left. It is asked again after a new claim."""
    names: list[str] = []

    def doom(claims: Claims) -> None:
        left = [name for name in claims.doomed if not name.endswith("/manifest.json")]
        names[:] = sorted({*choose(claims), *left})
        claims.doomed.update(dict.fromkeys(names, time.time()))

    def forget(claims: Claims) -> None:
        for name in names:
            claims.doomed.pop(name, None)

    _change(folder, doom)
    # No version is ever half there, and no receipt names a shard that has gone.
    for ending in ("/manifest.json", ""):
        folder.files.delete(sorted((n for n in names if n.endswith(ending)), key=lambda name: "receipts/" not in name))
    _change(folder, forget)

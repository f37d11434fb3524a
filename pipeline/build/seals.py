"""Checksums of the work tables, whose damage a new version would otherwise take for its own."""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import xxhash

from pipeline.threads import threaded


def _checksum(path: Path) -> str:
    kind: Any = xxhash.xxh3_64
    with open(path, "rb", buffering=0) as file:
        return str(hashlib.file_digest(file, kind).hexdigest())


def _checksums(table: Path, beside: Iterable[str]) -> bytes:
    return " ".join(threaded(_checksum, [table, *map(table.with_name, beside)])).encode()


def seal(table: Path, beside: Iterable[str]) -> None:
    unseal(table)  # A copy of the store may share it, by a hard link.
    table.with_suffix(".sum").write_bytes(_checksums(table, beside))


def unseal(table: Path) -> None:
    table.with_suffix(".sum").unlink(missing_ok=True)


def is_sealed(table: Path, beside: Iterable[str], earlier: Collection[str]) -> bool:
    """Damage unseals all tables but the `earlier` ones, since they may have been made from this one."""
    try:
        if table.with_suffix(".sum").read_bytes() == _checksums(table, beside):
            return True
    except FileNotFoundError:
        return False
    for each in table.parent.glob("*.sum"):
        if each.stem not in earlier:
            unseal(each)
    return False

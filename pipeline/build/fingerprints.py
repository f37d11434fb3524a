"""File hashes, remembered for as long as a file's size, times and inode, or an object's tag, stay the same."""

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.engines.tasks import run_all
from pipeline.errors import NoRoom, Refused
from pipeline.recipes.files import File
from pipeline.store import bucket, cache
from pipeline.store.dataset import DatasetFolder
from pipeline.store.digests import file_digest
from pipeline.store.locations import is_url

_SECOND = 10**9

SOURCES, STORED = "hashes", "checksums"
"""The two memos."""


class Fingerprint(NamedTuple):
    size: int
    stamp: str
    """Empty where it can't vouch for the content."""
    sha256: str
    """Empty for a file that can't be read."""


_UNREADABLE = Fingerprint(0, "", "")


class _Unknown(NamedTuple):
    file: File
    size: int


def fingerprint(file: File, known: Fingerprint = _UNREADABLE, keep: bool = False) -> Fingerprint:
    """Reads the file only if it may differ from `known`. With `keep`, an object stays in the cache if it fits."""
    size, stamp = _stamp(file)
    if size is None:
        return _UNREADABLE
    if stamp and stamp == known.stamp:
        return known
    try:
        return Fingerprint(size, stamp, _hash(file, keep))
    except Refused:  # More likely a machine that lacks its keys than a fault of this object.
        raise
    except OSError:
        return _UNREADABLE


def _hash(file: File, keep: bool) -> str:
    if not (download := file.download):
        return file_digest(file.location)
    if keep:
        with suppress(NoRoom):
            lease = cache.Lease([download], patience=0)
            return file_digest(lease.fetch(download))
    return bucket.download(download.url, tag=download.tag)[0]


def _stamp(file: File) -> tuple[int | None, str]:
    if is_url(file.location):
        return (file.listed.size, file.listed.tag) if file.listed else (None, "")
    now = time.time_ns()
    try:
        status = os.stat(file.location)
    except OSError:
        return None, ""
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        return None, ""
    # A file changed within the current tick of the file system's clock could change again and keep its times.
    tick = 2 * _SECOND if status.st_ctime_ns % _SECOND == 0 else _SECOND // 50
    if abs(now - status.st_ctime_ns) < tick:
        return status.st_size, ""
    return status.st_size, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def quick_look(file: File) -> object:
    with suppress(OSError):
        return file.listed or ((status := os.stat(file.location)).st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


def _fingerprint_some(keep: bool, task: Sequence[_Unknown]) -> dict[str, Fingerprint]:
    return {each.file.location: fingerprint(each.file, keep=keep) for each in task}


def fingerprint_all(build: Build, files: Iterable[File], memo: str, anew: bool = False) -> dict[str, Fingerprint]:
    """By location. The memo lies in the store, so that another host needs no download either."""
    known, found, unknown = _recall(build, memo), dict[str, Fingerprint](), []
    for location, file in {file.location: file for file in files}.items():
        size, stamp = _stamp(file)
        if size is not None and (anew or not (location in known and stamp == known[location].stamp)):
            unknown.append(_Unknown(file, size))
        else:
            found[location] = _UNREADABLE if size is None else known[location]
    others = known
    try:
        for task, result in run_all(build, partial(_fingerprint_some, memo == SOURCES), unknown, "hashed", True):
            found.update(result or {task[0].file.location: _UNREADABLE})
        others = {} if memo == SOURCES else known
    finally:
        if (kept := {location: each for location, each in (others | found).items() if each.stamp}) != known:
            columns = {name: [each[at] for each in kept.values()] for at, name in enumerate(Fingerprint._fields)}
            build.remember(memo, pa.table({"path": list(map(os.fsencode, kept)), **columns}))
    return found


def forget_checksums(folder: DatasetFolder) -> None:
    """After damage that a file's times don't show. The next build then reads each again, and mends it."""
    with suppress(OSError):
        folder.files.delete([f"work/{STORED}.parquet"])


def _recall(build: Build, memo: str) -> dict[str, Fingerprint]:
    names, *columns = build.recall(memo, ["path", *Fingerprint._fields])
    return dict(zip(map(os.fsdecode, names), map(Fingerprint, *columns), strict=True))

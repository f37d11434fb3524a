"""File hashes, remembered for as long as a file's size, times and inode stay the same."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pipeline.build.progress import Progress
from pipeline.errors import StoreError
from pipeline.store.atomic import write_table
from pipeline.store.digests import file_digest
from pipeline.store.tables import read_table

_SECOND = 10**9
_BATCH = 32
_THREADS = 8


class Fingerprint(NamedTuple):
    size: int
    stamp: str
    """Empty where it can't vouch for the content."""
    sha256: str
    """Empty for a file that can't be read."""


_UNREADABLE = Fingerprint(0, "", "")


def fingerprint(path: str, known: Fingerprint = _UNREADABLE) -> Fingerprint:
    """Reads the file only if it may differ from `known`."""
    size, stamp = _stamp(path)
    if size is None:
        return _UNREADABLE
    if stamp and stamp == known.stamp:
        return known
    try:
        return Fingerprint(size, stamp, file_digest(path))
    except OSError:
        return _UNREADABLE


def _stamp(path: str) -> tuple[int | None, str]:
    now = time.time_ns()
    try:
        status = os.stat(path)
    except OSError:
        return None, ""
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        return None, ""
    # A file changed within the current tick of the file system's clock could change again and keep its times.
    tick = 2 * _SECOND if status.st_ctime_ns % _SECOND == 0 else _SECOND // 50
    if abs(now - status.st_ctime_ns) < tick:
        return status.st_size, ""
    return status.st_size, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def quick_look(path: str) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def fingerprint_all(
    paths: Iterable[str], cache: Path, say: Callable[[str], None], forget_others: bool = True
) -> dict[str, Fingerprint]:
    known = _read_cache(cache)
    found, unknown = {}, []
    for path in dict.fromkeys(paths):
        if path in known and _stamp(path)[1] == known[path].stamp:
            found[path] = known[path]
        else:
            unknown.append(path)
    progress = Progress(say, "hashed", "files", len(unknown))
    batches = [unknown[at : at + _BATCH] for at in range(0, len(unknown), _BATCH)]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for batch in pool.map(lambda batch: {path: fingerprint(path) for path in batch}, batches):
            found.update(batch)
            progress.advance(len(batch))
    finally:
        pool.shutdown(cancel_futures=True)
        kept = found if forget_others and progress.finished else {**known, **found}
        if (kept := {path: each for path, each in kept.items() if each.stamp}) != known:
            with suppress(OSError):  # It only saves time, and a store may be read-only.
                _write_cache(cache, kept)
    return found


def _read_cache(path: Path) -> dict[str, Fingerprint]:
    with suppress(StoreError):
        names, *columns = read_table(path, ["path", *Fingerprint._fields]).to_pydict().values()
        return dict(zip(map(os.fsdecode, names), map(Fingerprint, *columns), strict=True))
    return {}


def _write_cache(path: Path, entries: dict[str, Fingerprint]) -> None:
    columns = {name: [each[at] for each in entries.values()] for at, name in enumerate(Fingerprint._fields)}
    write_table(path, pa.table({"path": list(map(os.fsencode, entries)), **columns}))

"""Downloads on the local disk, under a cap, shared by all processes of a host.

A file appears whole and verified, and is never written to again. Whoever needs some files first takes a lease: a
list of them that is locked for as long as its holder lives. Room is counted for leased files before they come, and
only others are evicted, so the cap holds at every moment and a killed job leaves nothing in the way.
"""

import fcntl
import json
import os
import re
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from pipeline.errors import BucketError, CacheError, ConfigError, NoRoom, in_bytes
from pipeline.machine import free_bytes
from pipeline.store import bucket
from pipeline.store.digests import digest, file_digest

WAIT = 60.0
"""Seconds to wait for others to let go of the room."""

_MOST_JOINED = 8 << 20  # Bytes. Longer requests would leave too few to run side by side.
_HEX = "[0-9a-f]" * 32  # How each of our names starts. The folder may hold others.
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class Download(NamedTuple):
    """An object, or a range of one. Its checksum or its tag says which content."""

    url: str
    size: int
    sha256: str = ""
    start: int = 0
    tag: str = ""

    @property
    def name(self) -> str:
        if not self.tag:
            return self.sha256
        ending = re.search(r"(\.[A-Za-z0-9]{1,10}){0,2}\Z", self.url)  # Decoders may go by it.
        return digest(self.url, self.tag) + (ending[0] if ending else "")


def home() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardwright")
    return Path(os.environ.get("PIPELINE_CACHE") or usual).expanduser().absolute()


def capacity() -> int:
    if not (written := os.environ.get("PIPELINE_CACHE_SIZE")):
        return (free_bytes(home()) + _used(home())) // 2
    if not (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?\s*", written.lower())):
        raise ConfigError(f"PIPELINE_CACHE_SIZE is {written!r}; it should be a size, such as 200GB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])


def has(download: Download) -> bool:
    return _is_whole(home() / "files" / download.name, download.size)


def _is_whole(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


class Lease:
    """Keeps these files from eviction, and room for those yet to come, for as long as it is referred to."""

    def __init__(self, downloads: Iterable[Download], patience: float = WAIT) -> None:
        self.downloads, self._root = list(downloads), home()
        sizes, deadline = {each.name: each.size for each in self.downloads}, time.monotonic() + patience
        with _on_this_disk(self._root):
            for name in ("files", "leases"):
                (self._root / name).mkdir(parents=True, exist_ok=True)
            while not self._reserve(sizes):
                alone = (size := sum(sizes.values())) > capacity()
                if alone or time.monotonic() >= deadline:
                    raise NoRoom(
                        f"The cache in {self._root} may hold {in_bytes(capacity())}, and {in_bytes(size)} are needed "
                        f"at once{'' if alone else ' beside what is in use'}. Raise PIPELINE_CACHE_SIZE."
                    )
                time.sleep(0.1)

    def _reserve(self, sizes: dict[str, int]) -> bool:
        root = self._root
        with _locked(root / "lock"):
            used = _used(root) + sum(size for name, size in sizes.items() if not _touch(root / "files" / name))
            if used > capacity() and (used := _evict(root, sizes)) > capacity():
                return False
            (root / "used").write_text(str(used))
            file = (root / "leases" / uuid.uuid4().hex).open("w")
            weakref.finalize(self, _release, file, os.getpid())
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps(sizes))
            file.flush()
            return True

    def fetch(self, download: Download, recheck: bool = False) -> Path:
        """Raises FileNotFoundError, or bucket.Changed where other content came. Of several askers, one downloads.

        With `recheck`, a copy that was damaged on this disk is downloaded again.
        """
        if recheck:
            self._drop_damaged([download])
        self._fetch(self._missing([download]))
        return self._path(download.name)

    def fetch_all(self, recheck: bool = False) -> list[Path]:
        if recheck:
            self._drop_damaged(self.downloads)
        if missing := self._missing(self.downloads):
            with ThreadPoolExecutor(bucket.THREADS, "shardwright-fetch") as pool:
                list(pool.map(self._fetch, _runs(missing)))  # On an error or an interrupt, `map` cancels the rest.
        return [self._path(each.name) for each in self.downloads]

    def _drop_damaged(self, downloads: Iterable[Download]) -> None:
        for each in downloads:
            with _on_this_disk(self._root), suppress(FileNotFoundError):
                if each.sha256 and file_digest(path := self._path(each.name)) != each.sha256:
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._root / "files" / name

    def _missing(self, downloads: Iterable[Download]) -> list[Download]:
        """Each content once."""
        firsts: dict[str, Download] = {}
        for each in downloads:
            firsts.setdefault(each.name, each)
        return [each for name, each in firsts.items() if not _is_whole(self._path(name), each.size)]

    def _fetch(self, downloads: Sequence[Download]) -> None:
        scratch = {each.name: self._path(each.name + "~") for each in downloads}
        with _on_this_disk(self._root), ExitStack() as locks:
            # Everyone locks in one order, so that no two wait for each other.
            files = {name: locks.enter_context(_locked(scratch[name])) for name in sorted(scratch)}
            for run in _runs(self._missing(downloads)):
                _download(run, [files[each.name] for each in run])
                for each in run:
                    scratch[each.name].replace(self._path(each.name))
            for path in scratch.values():
                path.unlink(missing_ok=True)


def _runs(downloads: Iterable[Download]) -> list[list[Download]]:
    """Pieces that lie end to end come in one request, since a service charges money and time for each."""
    runs: list[list[Download]] = []
    for each in downloads:
        run = runs[-1] if runs and not each.tag else None
        follows = run and (run[-1].url, run[-1].start + run[-1].size) == (each.url, each.start)
        if run and follows and each.start + each.size - run[0].start <= _MOST_JOINED:
            run.append(each)
        else:
            runs.append([each])
    return runs


def _download(run: Sequence[Download], files: Sequence[IO[bytes]]) -> None:
    first = run[0]
    cuts = [] if first.tag else [first.start, *(each.start + each.size for each in run)]
    attempts = (zip(run, bucket.download(first.url, files, first.tag, cuts), strict=True) for _ in range(2))
    if not any(all(each.sha256 in ("", found) for each, found in attempt) for attempt in attempts):
        raise bucket.Changed(0, "It does not match its checksum", first.url)
    for file in files:
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _on_this_disk(root: Path) -> Iterator[None]:
    """A full or read-only disk is no fault of the object that was wanted."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BucketError) or str(error.filename).startswith("s3://"):
            raise
        raise CacheError(f"The cache in {root} can't be used: {error.strerror}. PIPELINE_CACHE moves it.") from error


@contextmanager
def _locked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, where a process was forked meanwhile.


def _release(file: IO[str], owner: int) -> None:
    if owner == os.getpid():
        Path(file.name).unlink(missing_ok=True)
    file.close()


def _touch(path: Path) -> bool:
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _used(root: Path) -> int:
    """No less than the truth, which only `_evict` counts."""
    try:
        return int((root / "used").read_text())
    except (OSError, ValueError):
        return sum(size for _, size, _ in _files(root))


def _files(root: Path) -> Iterator[tuple[float, int, str]]:
    for path in root.glob(f"files/{_HEX}*"):
        with suppress(FileNotFoundError):
            yield (status := path.stat()).st_mtime, status.st_size, path.name


def _leased(root: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for path in root.glob(f"leases/{_HEX}"):
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                sizes |= json.load(file)
    return sizes


def _evict(root: Path, wanted: dict[str, int]) -> int:
    """Returns the bytes in use, with those wanted. It frees a tenth more than it must, so as to run seldom."""
    leased, most = _leased(root) | wanted, capacity()
    others = sorted(each for each in _files(root) if each[2].removesuffix("~") not in leased)
    used = (needed := sum(leased.values())) + sum(size for _, size, _ in others)
    for _, size, name in others if needed <= most < used else ():
        if used > 0.9 * most:
            (root / "files" / name).unlink(missing_ok=True)
            used -= size
    return used

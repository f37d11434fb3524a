"""A folder of named files, on a disk or in a bucket."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import ClassVar, Self

from pipeline.store import atomic, bucket, cache
from pipeline.store.bucket import Listed
from pipeline.store.digests import digest
from pipeline.store.locations import is_url
from pipeline.store.walking import is_folder, walk

Change = Callable[[bytes | None], bytes | None]
"""From what a file holds to what it should. None is no file, and as a result leaves it alone."""

_UNSENT = 6 * 3600  # Seconds. Until then, a worker for another host may be about to send it.
_KEPT_OFFLINE = re.compile(r"versions/\w+/manifest\.json|loader\.json|pins/\w[\w.-]*")


@dataclass(frozen=True)
class Folder:
    """On a disk. Its writers take turns, by file locks."""

    location: str
    offline: bool = False
    """Whether it reads only the copies that this host kept of what opening a version in a bucket needs."""
    is_remote: ClassVar[bool] = False

    def __truediv__(self, name: str) -> Self:
        return replace(self, location=self.where(name))

    def where(self, name: str) -> str:
        return os.path.join(self.location, name)

    @property
    def local(self) -> Path:
        """Where files are made before they are sent, and those stay that are of this host alone."""
        return Path(self.location)

    def reach(self) -> None:
        """Fails quickly if it can't be used."""

    def exists(self) -> bool:
        return self.local.is_dir()

    def read(self, name: str) -> bytes | None:
        try:
            return (self.local / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def list(self, folder: str) -> dict[str, Listed]:
        """Every file below it, by its name from here."""
        found = {}
        for _, entries in walk(self.where(folder), set()):
            for entry in filterfalse(is_folder, entries):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    found[entry.path[len(self.where("")) :]] = Listed(status.st_size, "", status.st_mtime)
        return dict(sorted(found.items()))

    def write(self, name: str, data: bytes) -> None:
        atomic.write_bytes(self.local / name, data)

    def update(self, name: str, change: Change) -> None:
        """No other writer's change is lost. `change` may be called again for that."""
        if (data := change(self.read(name))) is not None:
            self.write(name, data)

    def send(self, name: str) -> None:
        """Makes a file that was written below `local` part of the folder."""

    def forget_unsent(self, folder: str) -> None:
        """Deletes what killed writers left in that folder of `local`, all of whose files are for `send`."""

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self.local / name).unlink(missing_ok=True)
        self._prune({os.path.dirname(name) for name in names if name.count("/") > 1})

    def _prune(self, folders: Iterable[str]) -> None:
        """Such as a version's. Those at the top stay."""
        for folder in folders:
            with suppress(OSError):
                (self.local / folder).rmdir()


@dataclass(frozen=True)
class BucketFolder(Folder):
    """Its writers may be anywhere, and rely on conditional writes."""

    is_remote: ClassVar[bool] = True

    @property
    def local(self) -> Path:
        service = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
        return cache.home() / "stores" / digest(service, self.location)[:16]

    def reach(self) -> None:
        bucket.reach(self.location)

    def exists(self) -> bool:
        return bucket.is_folder(self.location)

    def read(self, name: str) -> bytes | None:
        if self.offline:
            return super().read(name)
        data = self._read(name)[0]
        if _KEPT_OFFLINE.fullmatch(name):
            with suppress(OSError):
                if data != super().read(name):
                    super().delete([name]) if data is None else super().write(name, data)
        return data

    def _read(self, name: str) -> tuple[bytes | None, str]:
        try:
            return bucket.read(self.where(name))
        except FileNotFoundError:
            return None, ""

    def list(self, folder: str) -> dict[str, Listed]:
        return {f"{folder}/{name}": each for name, each in sorted(bucket.listed(self.where(folder)))}

    def write(self, name: str, data: bytes) -> None:
        bucket.write(self.where(name), data)

    def update(self, name: str, change: Change) -> None:
        while True:
            before, tag = self._read(name)
            if (data := change(before)) is None:
                return
            with suppress(bucket.Changed, *[FileNotFoundError] * bool(tag)):
                return bucket.write(self.where(name), data, tag)

    def send(self, name: str) -> None:
        try:
            bucket.upload(self.local / name, self.where(name))
        finally:
            (self.local / name).unlink()

    def forget_unsent(self, folder: str) -> None:
        for name, each in Folder(str(self.local)).list(folder).items():
            if each.time < time.time() - _UNSENT:
                (self.local / name).unlink(missing_ok=True)

    def delete(self, names: Sequence[str]) -> None:
        bucket.delete(self.location, names)


def open_folder(location: str | os.PathLike[str]) -> Folder:
    return BucketFolder(str(location)) if is_url(location) else Folder(os.fspath(location))

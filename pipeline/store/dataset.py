"""A dataset's folder: what is where, and how its files are got at."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pipeline.errors import ConfigError, NoSuchVersion, StoreError, Unreachable, listing, suggest
from pipeline.store import bucket, cache
from pipeline.store.chunks import Piece, StoredFile, stored_files
from pipeline.store.digests import file_digest
from pipeline.store.folders import Folder
from pipeline.store.settings import LoaderSettings
from pipeline.store.tables import read_table
from pipeline.store.version import VERSION, Version

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
"""Of a dataset, a run or a pin."""
ENTRIES = {
    *("shards", "work", "versions", "exports", "pins", "latest"),
    *("history.json", "loader.json", "source.json", "claims.json"),
}
"""All that a dataset's folder may hold."""
SIGNS = ("shards/receipts", "work/hashes.parquet", "work/catalog.parquet")
"""Any build leaves one of these there."""

_SMALL = 4 << 20
_MEND = "`pipeline build` mends what today's source and settings can give again."


class Held(NamedTuple):
    paths: list[Path]
    lease: cache.Lease | None = None
    """The paths stay valid for as long as it is referred to."""


def manifest_name(version: str) -> str:
    return f"versions/{version}/manifest.json"


def text_of(data: bytes | None) -> str | None:
    """Of a file that names a version."""
    return None if data is None else data.decode("utf-8", "replace").strip()


@dataclass(frozen=True)
class DatasetFolder:
    """Every stored path is relative to it, so the folder can be copied or moved whole."""

    files: Folder

    def __str__(self) -> str:
        return self.files.location

    @property
    def name(self) -> str:
        return os.path.basename(self.files.location)

    @property
    def work(self) -> Path:
        """The tables of this host's last build. Reading needs none of them."""
        return self.files.local / "work"

    def versions(self) -> list[str]:
        return [name.split("/")[1] for name in self.files.list("versions") if name.endswith("/manifest.json")]

    def latest(self) -> str | None:
        return text_of(self.files.read("latest"))

    def pins(self) -> dict[str, str]:
        names = filter(NAME.fullmatch, (name.removeprefix("pins/") for name in self.files.list("pins")))
        return {name: version for name in names if (version := text_of(self.files.read(f"pins/{name}"))) is not None}

    def pin(self, name: str, version: str) -> None:
        def unless_taken(before: bytes | None) -> bytes:
            if (pinned := text_of(before)) not in (None, version):
                raise ConfigError(f"{name} already names version {pinned}. Unpin it first.")
            return f"{version}\n".encode()

        if not NAME.fullmatch(name) or name == "latest" or VERSION.fullmatch(name):
            raise ConfigError(
                f"{name!r} can't name a pin. Use letters, digits, '_', '-' and '.', but not `latest` or 16 hex digits."
            )
        self.files.update(f"pins/{name}", unless_taken)

    def unpin(self, name: str) -> str:
        if name not in (pins := self.pins()):
            raise ConfigError(f"{self.name} has no pin {name!r}. {suggest(name, pins)}")
        self.files.delete([f"pins/{name}"])
        return pins[name]

    def find(self, version: str) -> Version | None:
        """By its name or a pin's."""
        if NAME.fullmatch(version) and not VERSION.fullmatch(version):
            version = text_of(self.files.read(f"pins/{version}")) or version
        data = self.files.read(manifest_name(version)) if version.isalnum() and len(version) < 100 else None
        return None if data is None else Version.parse(data, self.files.where(manifest_name(version)))

    def open(self, version: str = "latest") -> Version:
        if (name := self.latest() if version == "latest" else version) is None:
            if not self.files.exists():
                raise StoreError(f"There is no dataset at {self}. Check the path, or run `pipeline build`.")
            for latest in self.files.local.glob("*/latest"):
                raise StoreError(f"{self} is a whole store. Name one of its datasets, such as {latest.parent}.")
            raise StoreError(f"{self} has no published version. Run `pipeline build`.")
        if (found := self.find(name)) is None:
            known = listing([*self.pins(), *self.versions()], 10) or "none"
            kind = StoreError if version == "latest" or version in self.pins() else NoSuchVersion
            raise kind(f"{self} has no version {name[:100]!r}. Its versions: {known}.")
        return found

    def loader_settings(self) -> LoaderSettings:
        try:
            return LoaderSettings().override(json.loads(self.files.read("loader.json") or "{}"))
        except (ValueError, TypeError, AttributeError) as error:
            path = self.files.where("loader.json")
            raise StoreError(f"{path} is damaged ({error}). `pipeline build` writes it again.") from error

    def keep(self, name: str) -> StoredFile:
        """Stores a finished file that lies below `files.local`."""
        file = StoredFile.of(self.files.local, self.files.local / name)
        self.files.send(name)
        return file

    def where(self, file: StoredFile | Piece) -> str:
        if os.path.isabs(file.path) or ".." in file.path.split("/") or "\0" in file.path:
            raise StoreError(f"{self} is damaged: it names {file.path!r}, which is outside it.")
        return self.files.where(file.path)

    def paths_of(self, version: Version) -> set[str]:
        """All that it needs, but its manifest."""
        return {file.path for file in (*version.tables, *stored_files(self.table(version.chunks)))}

    def table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        held = self.checked(file)
        return read_table(held.paths[0], columns)

    def checked(self, file: StoredFile) -> Held:
        """Its checksum is tested, where that takes no time to speak of."""
        held = self.hold([file], recheck=file.size <= _SMALL)
        if file.sha256 and not held.lease and file.size <= _SMALL and file_digest(held.paths[0]) != file.sha256:
            raise StoreError(f"{self.where(file)} does not match its checksum. {_MEND}")
        return held

    def hold(self, files: Sequence[StoredFile | Piece], wait: bool = True, recheck: bool = False) -> Held:
        """Each on the local disk, and at its full size. Without `wait`, a cache that others fill is NoRoom at once."""
        if not self.files.is_remote or all(file.path.startswith("work/") for file in files):
            return Held(list(map(self._on_disk, files)))
        if self.files.offline and (absent := next((f for f in files if not cache.has(self.download(f))), None)):
            try:
                self.files.reach()  # It may be back.
            except Unreachable:
                raise Unreachable(
                    f"{self.where(absent)} is not in the cache, and the service can't be reached."
                ) from None
        lease = cache.Lease(map(self.download, files), cache.WAIT * wait)
        try:
            return Held(lease.fetch_all(recheck and not self.files.offline), lease)
        except FileNotFoundError as error:
            raise StoreError(f"{error.filename} is missing. {_MEND}") from None
        except bucket.Changed as error:
            raise StoreError(f"{error.filename} does not match its checksum. {_MEND}") from None

    def download(self, file: StoredFile | Piece) -> cache.Download:
        start = file.start if isinstance(file, Piece) else 0
        if not re.fullmatch("[0-9a-f]{64}", file.sha256) or min(start, file.size - 1) < 0:
            raise StoreError(f"{self} is damaged: it has no valid size and checksum for {file.path!r}.")
        return cache.Download(self.where(file), file.size, file.sha256, start)

    def _on_disk(self, file: StoredFile | Piece) -> Path:
        where, path = self.where(file), self.files.local / file.path
        try:
            size = path.stat().st_size
        except OSError as error:
            state = "is missing" if isinstance(error, FileNotFoundError) else f"can't be read: {error.strerror}"
            raise StoreError(f"{where} {state}. {_MEND}") from None
        if size != file.size:
            raise StoreError(f"{where} has {size:,} bytes, expected {file.size:,}. {_MEND}")
        return path

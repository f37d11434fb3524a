"""A dataset's folder: what is where, and which version a reference names."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.errors import ConfigError, StoreError, listing, suggest
from pipeline.store.atomic import write_json, write_text
from pipeline.store.chunks import StoredFile
from pipeline.store.settings import LoaderSettings
from pipeline.store.version import Version

_MEND = "`pipeline build` mends the version that today's source and settings give."


@dataclass(frozen=True)
class DatasetFolder:
    """Every stored path is relative to `root`, so the folder can be copied or moved whole."""

    root: Path

    @property
    def shards(self) -> Path:
        return self.root / "shards"

    @property
    def work(self) -> Path:
        """The tables of the current build and its caches. Reading needs none of them."""
        return self.root / "work"

    def manifest_path(self, version: str) -> Path:
        return self.root / "versions" / version / "manifest.json"

    def versions(self) -> list[str]:
        return sorted(path.parent.name for path in self.root.glob("versions/*/manifest.json"))

    def latest(self) -> str | None:
        try:
            return (self.root / "latest").read_text("utf-8", "replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def pins(self) -> dict[str, str]:
        return {path.name: path.read_text("utf-8", "replace").strip() for path in sorted(self.root.glob("pins/[!.]*"))}

    def pin(self, name: str, version: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or re.fullmatch("latest|[0-9a-f]{16}", name):
            raise ConfigError(
                f"A pin's name has letters, digits, '_', '-' and '.', and is no version's, unlike {name!r}."
            )
        if (pinned := self.pins().get(name, version)) != version:
            raise ConfigError(f"{name} already names version {pinned}. Unpin it first.")
        write_text(self.root / "pins" / name, version + "\n")

    def unpin(self, name: str) -> str:
        if name not in (pins := self.pins()):
            raise ConfigError(f"{self.root.name} has no pin {name!r}. {suggest(name, pins)}")
        (self.root / "pins" / name).unlink()
        return pins[name]

    def open(self, version: str = "latest") -> Version:
        name = self.latest() if version == "latest" else self.pins().get(version, version)
        if name is None:
            if not self.root.is_dir():
                raise StoreError(f"There is no dataset at {self.root}. Check the path, or run `pipeline build`.")
            raise StoreError(f"{self.root} has no published version. Run `pipeline build`.")
        if not name.isalnum() or not self.manifest_path(name).is_file():
            known = listing([*self.pins(), *self.versions()], 10) or "none"
            raise StoreError(f"{self.root} has no version {name!r}. Its versions: {known}.")
        return Version.read(self.manifest_path(name))

    def publish(self, version: str, loader: LoaderSettings) -> None:
        write_json(self.root / "loader.json", asdict(loader))
        write_text(self.root / "latest", version + "\n")

    def loader_settings(self) -> LoaderSettings:
        path = self.root / "loader.json"
        try:
            return LoaderSettings(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return LoaderSettings()
        except (ValueError, TypeError) as error:
            raise StoreError(f"{path} is damaged ({error}). `pipeline build` writes it again.") from error

    def path(self, file: StoredFile) -> Path:
        """Where a stored file is, once it is known to be there at its full size."""
        if os.path.isabs(file.path) or ".." in file.path.split("/"):
            raise StoreError(f"{self.root} is damaged: it names {file.path!r}, which is outside it.")
        path = self.root / file.path
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            raise StoreError(f"{path} is missing. {_MEND}") from None
        if size != file.size:
            raise StoreError(f"{path} has {size:,} bytes, expected {file.size:,}. {_MEND}")
        return path


def resolve(ref: str | os.PathLike[str], version: str = "latest") -> tuple[DatasetFolder, Version]:
    """Opens `store/NAME`, `store/NAME@VERSION`, a version's folder or its `manifest.json`.

    `version` is the one to open where the reference names none.
    """
    path = Path(os.path.abspath(os.path.expanduser(ref)))
    if (path / "manifest.json").is_file():
        path /= "manifest.json"
    if path.is_file():
        return DatasetFolder(path.parent.parent.parent), Version.read(path)
    if "@" in path.name and not path.exists():
        name, _, version = path.name.rpartition("@")
        path = path.parent / name
    folder = DatasetFolder(path)
    return folder, folder.open(version)

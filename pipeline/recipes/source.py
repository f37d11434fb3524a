"""The files that a dataset's `source` names."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """The path from the source, with `/`."""
    path: str
    """Where to open it."""
    sha256: str = ""
    """Of the content. It is known from `encode` on."""

    def read_bytes(self) -> bytes:
        with open(self.path, "rb") as file:
            return file.read()


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that macOS, Office or a tool leaves beside the real ones."""
    return name in ("__MACOSX", ".ipynb_checkpoints", ".git", ".venv") or name.startswith(("._", "~$"))


class Source:
    """Lists files, folders and globs. Names start at the deepest folder that holds them all."""

    def __init__(
        self, patterns: Sequence[str], base: Path, ignore: Path | None = None, beside: Sequence[str] = ()
    ) -> None:
        """`beside` are the patterns of other splits, whose names start at the same folder."""
        self.named: set[str] = set()
        """The paths of files that a pattern asks for by name or by ending, and not as part of a folder."""
        self.missing: list[str] = []
        """The patterns that match nothing."""
        self.unreadable: dict[str, str] = {}
        """Folders that can't be listed, and why."""
        self._ignore = _identity(str(ignore)) if ignore else None
        roots, paths = [_expand(pattern, base)[0] for pattern in beside], []
        for pattern in patterns:
            root, found = _expand(pattern, base)
            roots.append(root)
            paths += found
            self.named.update(() if pattern.endswith("*") else found)
            if not found:
                self.missing.append(os.path.normpath(base / pattern))
        self.root = os.path.commonpath(roots)
        self._root_length = len(os.path.join(self.root, ""))
        self.files = self._list(paths, self._ignored(ignore))
        """Sorted by name."""

    def under(self, folder: str) -> list[File]:
        """Every file below a folder, also those that the source's patterns leave out."""
        return self._list([os.path.normpath(os.path.join(self.root, folder))], None)

    def ending(self, *endings: str) -> list[File]:
        """The files whose names end so, in any case."""
        return [file for file in self.files if file.name.lower().endswith(endings)]

    def _ignored(self, store: Path | None) -> str | None:
        """A glob can reach into the store without passing through its folder."""
        inside = store is not None and not Path(self.root).is_relative_to(store)
        return os.path.join(store, "") if store and inside else None

    def _list(self, paths: list[str], ignored: str | None) -> list[File]:
        files: dict[str, File] = {}
        seen = {self._ignore}
        for path in sorted(paths):
            if any(map(is_litter, self._name(path).split("/"))) or (ignored and path.startswith(ignored)):
                continue
            for found in self._walk(path, seen) if os.path.isdir(path) else [path]:
                files[found] = File(self._name(found), found)
        return sorted(files.values(), key=lambda file: file.name)

    def _walk(self, top: str, seen: set[tuple[int, int] | None]) -> Iterator[str]:
        """Follows links, but enters no folder twice, and under its real name where it has one here."""
        folders, links = [top], list[str]()
        while folders or links:
            folder = folders.pop() if folders else links.pop(0)
            try:
                if (identity := _identity(folder)) in seen and identity:
                    continue
                seen.add(identity)
                with os.scandir(folder) as listed:
                    entries = sorted(listed, key=lambda entry: entry.name)
            except OSError as error:
                self.unreadable[self._name(folder)] = error.strerror or str(error)
                continue
            for entry in entries:
                if is_litter(entry.name):
                    continue
                if entry.is_symlink() and os.path.isdir(entry.path):
                    links.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    yield entry.path

    def _name(self, path: str) -> str:
        # A name that isn't UTF-8 keeps its bytes as escapes, so that it can be stored and shown.
        name = os.fsencode(path[self._root_length :]).decode("utf-8", "backslashreplace")
        return name.replace(os.sep, "/")


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _expand(pattern: str, base: Path) -> tuple[str, list[str]]:
    """A pattern's folder, and its matches. A path that exists is never a glob: real names have brackets."""
    literal = os.path.normpath(base / pattern)
    if os.path.exists(literal):
        return literal if os.path.isdir(literal) else os.path.dirname(literal), [literal]
    root = os.path.dirname(literal)
    while not os.path.isdir(root):
        root = os.path.dirname(root)
    matches = glob.glob(os.path.relpath(literal, root), root_dir=root, recursive=True)
    return root, [os.path.normpath(os.path.join(root, match)) for match in matches]

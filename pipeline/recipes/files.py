"""Users' files, on a disk or in a bucket."""

import glob
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

from pipeline.store import bucket, cache
from pipeline.store.bucket import Listed
from pipeline.store.locations import bucket_and_key, is_below, is_url
from pipeline.store.walking import matching


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """The path from the source, with `/`."""
    location: str
    """An absolute path, or an s3:// URL."""
    sha256: str = ""
    """Of the content. It is known from `encode` on."""
    listed: Listed | None = field(default=None, compare=False)
    """Of an object that is there."""

    @property
    def download(self) -> cache.Download | None:
        return self.listed and cache.Download(self.location, self.listed.size, self.sha256, tag=self.listed.tag)

    @property
    def path(self) -> str:
        """Where to open it. An object is downloaded first, unless the cache has it."""
        return str(cache.Lease([download]).fetch_all()[0]) if (download := self.download) else self.location

    @property
    def size(self) -> int:
        """0 where it can't be told."""
        with suppress(OSError):
            return self.listed.size if self.listed else os.path.getsize(self.location)
        return 0

    def read_bytes(self) -> bytes:
        with open(self.path, "rb") as file:
            return file.read()


def local_copy(location: str) -> str:
    """Where to open a file that the config names."""
    if not is_url(location):
        return location
    bucket.reach(os.path.dirname(location) if bucket_and_key(location)[1] else location)
    return File("", location, listed=bucket.look(location)).path


class Tree:
    """What is where. Of a bucket it lists each folder once, however much is asked."""

    def __init__(self) -> None:
        self._deep: dict[str, list[tuple[str, Listed]]] = {}
        self._flat: dict[str, dict[str, Listed]] = {}

    def is_folder(self, location: str) -> bool:
        with suppress(PermissionError):  # Rights may end at the source's prefix.
            return bucket.is_folder(location) if is_url(location) else os.path.isdir(location)
        return False

    def file(self, location: str) -> File | None:
        folder, name = os.path.split(location)
        if not is_url(location):
            return File(name, location) if os.path.isfile(location) else None
        if is_url(folder) and folder not in self._flat:
            self._flat[folder] = {}
            with suppress(PermissionError):
                self._flat[folder] = dict(bucket.listed(folder, deep=False))
        return File(name, location, listed=listed) if (listed := self._flat.get(folder, {}).get(name)) else None

    def exists(self, location: str) -> bool:
        return any(self.objects(location)) if is_url(location) else os.path.exists(location)

    def holds(self, folder: str, ending: str) -> bool:
        """Whether there is such a folder, with something that ends so."""
        with suppress(OSError):
            names = (url for url, _ in self.objects(folder)) if is_url(folder) else os.listdir(folder)
            return any(name.endswith(ending) for name in names)
        return False

    def objects(self, url: str) -> Iterator[tuple[str, Listed]]:
        """The object itself, and those below it."""
        top = next((top for top in self._deep if url == top or is_below(url, top)), None)
        if top is None:
            below = [(f"{url}/{name}", each) for name, each in bucket.listed(url)]
            itself = None if below else bucket.look(url)
            self._deep[top := url] = [(url, itself)] if itself else sorted(below)
        objects = self._deep[top]
        for start, belongs in ((url, url.__eq__), (f"{url}/", lambda each: is_below(each, url))):
            later = (objects[at] for at in range(bisect_left(objects, (start,)), len(objects)))
            yield from takewhile(lambda each: belongs(each[0]), later)  # noqa: B023

    def expand(self, pattern: str) -> tuple[str, list[str]]:
        """A pattern's folder, and its matches. A name that exists is never a glob: real ones have brackets."""
        if is_url(pattern):
            return self._expand_url(pattern)
        if os.path.exists(pattern):
            return pattern if os.path.isdir(pattern) else os.path.dirname(pattern), [pattern]
        root = os.path.dirname(pattern)
        while not os.path.isdir(root):
            root = os.path.dirname(root)
        return root, list(matching(root, os.path.relpath(pattern, root).split("/")))

    def _expand_url(self, pattern: str) -> tuple[str, list[str]]:
        bucket.reach(pattern)
        if first := next(self.objects(pattern), None):
            return os.path.dirname(pattern) if first[0] == pattern else pattern, [pattern]
        root = pattern
        while bucket_and_key(root)[1] and glob.has_magic(root) and not self.is_folder(root):
            root = os.path.dirname(root)
        if root == pattern:
            return root, []
        parts, matches = pattern[len(root) + 1 :].split("/"), dict[str, None]()
        parts = ["*"] if parts == ["**"] else parts
        for url, _ in self.objects(root):
            names = url[len(root) + 1 :].split("/")
            matches |= {"/".join([root, *names[:end]]): None for end in _matching(parts, names, 0)}
        return root, list(matches)


def _matching(parts: list[str], names: list[str], at: int) -> Iterator[int]:
    """How many of the names a glob's parts can take, from `at` on. As on a disk, `*` passes over hidden ones."""
    if not parts or parts == ["**"]:  # That takes only folders.
        yield from [at] * (not parts or at < len(names))
    elif parts[0] == "**":
        for skipped in range(at, len(names)):
            yield from _matching(parts[1:], names, skipped)
            if names[skipped].startswith("."):
                break
    elif at < len(names) and fnmatchcase(names[at], parts[0]) and names[at].startswith(".") <= parts[0].startswith("."):
        yield from _matching(parts[1:], names, at + 1)

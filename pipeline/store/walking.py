"""Folders on a disk, where links may form loops. `glob` and `os.walk` would go round each some forty times."""

import glob
import os
from collections import deque
from collections.abc import Callable, Iterator

Identity = tuple[int, int] | None
Entries = list[os.DirEntry[str]]


def identity(folder: str) -> Identity:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Its own method raises for a link to itself."""
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def walk(
    top: str, seen: set[Identity], on_error: Callable[[str, OSError], None] = lambda folder, error: None
) -> Iterator[tuple[str, Entries]]:
    """Follows links, but enters no folder twice, and under its real name where it has one here.

    Nor does it enter those that the caller removes from the entries.
    """
    folders, links = [top], deque[str]()
    while folders or links:
        folder = folders.pop() if folders else links.popleft()
        if (own := identity(folder)) in seen and own:
            continue
        seen.add(own)
        try:
            with os.scandir(folder) as listed:
                entries = sorted(listed, key=lambda entry: entry.name)
        except OSError as error:
            on_error(folder, error)
            continue
        yield folder, entries
        for entry in filter(is_folder, entries):
            (links if entry.is_symlink() else folders).append(entry.path)


def matching(root: str, parts: list[str]) -> Iterator[str]:
    """What a glob's parts match below a folder."""
    parts = ["*"] if parts == ["**"] else parts  # Folders stand for all that they hold.
    at = parts.index("**") if "**" in parts else len(parts)
    tops = [os.path.join(root, each) for each in glob.glob("/".join(parts[:at]), root_dir=root)] if at else [root]
    if not (rest := parts[at + 1 :]):
        yield from filter(os.path.isdir, tops) if at < len(parts) else tops
        return
    for top in tops:
        for folder, entries in walk(top, set()):
            entries[:] = [entry for entry in entries if not entry.name.startswith(".")]
            yield from matching(folder, rest)

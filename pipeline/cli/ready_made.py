"""Finds the splits that a source comes with, by the names of its files and folders."""

import fnmatch
import glob
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from pipeline.recipes.files import File
from pipeline.store.version import SPLITS, splits_meant

_LEAST_SHARE = 0.4
"""Of the data's bytes. With less, they are chapters such as `training` and `dev`. A copy of them all makes it half."""


class ReadyMade(NamedTuple):
    splits: dict[str, list[str]]
    """Each one's names or globs. Empty unless there is train and another."""
    others: list[File]
    """The data that is in none."""
    pooled: bool = False
    """Whether there are such names, but they hold too little of the data to be its splits."""


def ready_made(data: Sequence[File], beside: Iterable[File], files: Iterable[File]) -> ReadyMade:
    """`data` decides which splits there are, and folders of what is `beside` it join those. Both are among `files`."""
    top = posixpath.commonpath([posixpath.dirname(file.name) for file in data] or [""])
    entry = {file: _entry(file.name, top) for file in data}
    folders = (_entry(each, top) for each in {posixpath.dirname(file.name) for file in beside})
    meant = _meant(set(filter(None, (*entry.values(), *folders))))
    found = {meant[each] for file in data if (each := entry[file])}
    if "train" not in found or len(found) < 2:
        return ReadyMade({}, [])
    others = [file for file in data if not entry[file]]
    if sum(file.size for file in others) > (1 - _LEAST_SHARE) * sum(file.size for file in data):
        return ReadyMade({}, [], pooled=True)
    splits = {split: sorted(each for each in meant if meant[each] == split) for split in SPLITS if split in found}
    contents = _contents(file.name for file in files)
    return ReadyMade({split: list(_shortened(own, contents)) for split, own in splits.items()}, others)


def _words(name: str) -> list[str]:
    """Those that name a split, in order."""
    words = re.findall(r"(?:^|(?<=[-_.]))[a-z]+(?=$|[-_.\d])", posixpath.basename(name).lower())
    return [word for word in words if splits_meant([word])[0] in SPLITS]


def _entry(name: str, top: str) -> str | None:
    """The first folder or file on the way to a file that has such a word."""
    parts = name.split("/")
    first = top.count("/") + 1 if top and name.startswith(top + "/") else 0
    return next(("/".join(parts[: at + 1]) for at in range(first, len(parts)) if _words(parts[at])), None)


def _meant(entries: Collection[str]) -> dict[str, str]:
    """A word that all have, as in `human_eval_test`, tells nothing. Of the others, the first counts."""
    words = {each: Counter(_words(each)) for each in entries}
    common = reduce(Counter.__and__, words.values()) if words else Counter()
    if all(own - common for own in words.values()):
        words = {each: own - common for each, own in words.items()}
    return dict(zip(words, splits_meant([next(iter(own)) for own in words.values()]), strict=True))


def _contents(names: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for name in names:
        while name:
            name, own = posixpath.split(name)
            found[name].add(own)
    return found


def _shortened(entries: list[str], contents: Mapping[str, set[str]]) -> Iterator[str]:
    """A glob for the entries of a folder, where one matches just those."""
    folders = defaultdict[str, list[str]](list)
    for folder, name in map(posixpath.split, entries):
        folders[folder].append(name)
    for folder, own in folders.items():
        start, word = re.split(f"(?i)({_words(own[0])[0]})", own[0], maxsplit=1)[:2]
        patterns = [f"{glob.escape(start)}{word}*"] * (len(own) > 1) + [f"*{word}*"] * (len(own) > 2)
        fitting = [each for each in patterns if sorted(fnmatch.filter(contents[folder], each)) == own]
        yield from (posixpath.join(folder, each) for each in fitting[:1] or own)

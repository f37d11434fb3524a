"""Finds the splits that a source comes with, by the names of its files and folders."""

import fnmatch
import glob
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_

from pipeline.recipes.files import File
from pipeline.recipes.tabular.formats import ENDINGS
from pipeline.store.version import SPLIT_WORDS, SPLITS, splits_meant

_WORD = re.compile(r"(?:^|(?<=[-_.=]))[a-z]+(?=$|[-_.\d])")
_SPLIT_WORDS = {word for words in SPLIT_WORDS.values() for word in words}
_LEAST_SHARE = 0.4  # Of the data's bytes. Beside a copy of them all, the splits are half.


def ready_made(
    data: Sequence[File], beside: Iterable[File], files: Iterable[File]
) -> tuple[dict[str, list[str]], list[File]]:
    """Each split's names or globs, and the data that is in none. Folders of what is `beside` the data join them."""
    top = posixpath.commonpath([posixpath.dirname(file.name) for file in data] or [""])
    entry = {file: _entry(file.name, top) for file in data}
    meant = _highest(set(filter(None, entry.values())))
    others = [file for file in data if entry[file] not in meant]
    if not meant or (others and not _are_beyond_doubt(meant, others, data)):
        return {}, []
    folders = _meant(filter(None, (_entry(each, top) for each in {posixpath.dirname(f.name) for f in beside})))
    meant = {each: split for each, split in folders.items() if split in meant.values()} | meant
    contents = _contents(file.name for file in files)
    splits = {split: sorted(each for each in meant if meant[each] == split) for split in SPLITS}
    return {split: list(_shortened(own, contents)) for split, own in splits.items() if own}, others


def has_split_names(files: Iterable[File]) -> bool:
    words = {word for part in {part for file in files for part in file.name.split("/")} for word in _words(part)}
    return _are_splits(splits_meant(sorted(words)))


def _are_splits(found: Iterable[str]) -> bool:
    return {"train"} < set(found)


def _words(name: str) -> list[str]:
    """Those that name a split, in order."""
    return [word for word in _WORD.findall(posixpath.basename(name).lower()) if word in _SPLIT_WORDS]


def _entry(name: str, top: str) -> str | None:
    """The first folder or file on the way to a file that has such a word."""
    parts = name.split("/")
    first = top.count("/") + 1 if top and name.startswith(top + "/") else 0
    return next(("/".join(parts[: at + 1]) for at in range(first, len(parts)) if _words(parts[at])), None)


def _by_folder(entries: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict[str, list[str]](list)
    for each in entries:
        folders[posixpath.dirname(each)].append(each)
    return folders


def _meant(entries: Iterable[str]) -> dict[str, str]:
    """A word that all have, as in `human_eval_test`, tells nothing. Of the others, the first counts."""
    words = {each: Counter(_words(each)) for each in entries}
    common = reduce(and_, words.values()) if words else Counter[str]()
    if all(own - common for own in words.values()):
        words = {each: own - common for each, own in words.items()}
    return dict(zip(words, splits_meant([next(iter(own)) for own in words.values()]), strict=True))


def _highest(entries: Collection[str]) -> dict[str, str]:
    """Each entry's split, of the folders that hold train and another, and no deeper ones."""
    found = [meant for meant in map(_meant, _by_folder(entries).values()) if _are_splits(meant.values())]
    depth = min((each.count("/") for meant in found for each in meant), default=0)
    return {each: split for meant in found for each, split in meant.items() if each.count("/") == depth}


def _are_beyond_doubt(entries: Collection[str], others: Sequence[File], data: Sequence[File]) -> bool:
    """Among other data, they could be chapters or classes, such as `training` and `test_tube`."""
    stems = (posixpath.basename(each).partition(".")[0].lower() for each in entries)
    forms = {tuple(word for word in re.findall("[a-z]+", stem) if not _words(word)) for stem in stems}
    is_most = sum(file.size for file in others) <= (1 - _LEAST_SHARE) * sum(file.size for file in data)
    are_tables = all(each.lower().endswith(ENDINGS) for each in entries)
    return (are_tables or (len(forms) == 1 and is_most)) and any("train" in _words(each) for each in entries)


def _contents(names: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict[str, set[str]](set)
    for name in names:
        while name:
            name, own = posixpath.split(name)
            found[name].add(own)
    return found


def _shortened(entries: list[str], contents: Mapping[str, set[str]]) -> Iterator[str]:
    """A glob for the entries of a folder, where one matches just those."""
    for folder, paths in _by_folder(entries).items():
        own = list(map(posixpath.basename, paths))
        start, word = re.split(f"(?i)({_words(own[0])[0]})", own[0], maxsplit=1)[:2]
        patterns = [f"{glob.escape(start)}{word}*"] * (len(own) > 1) + [f"*{start[-1:]}{word}*"] * (len(own) > 2)
        fitting = [each for each in patterns if sorted(fnmatch.filter(contents[folder], each)) == own]
        yield from (posixpath.join(folder, each) for each in fitting[:1] or own)

"""The files that a dataset's `source` names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from pipeline.recipes.files import File, Tree
from pipeline.recipes.versioned import refuse_versioned_tables
from pipeline.store.dataset import ENTRIES, SIGNS
from pipeline.store.exports import is_export
from pipeline.store.locations import is_below, is_url, joined
from pipeline.store.version import SPLITS
from pipeline.store.walking import Identity, identity, is_folder, walk

_LITTER = {
    *("__MACOSX", "$RECYCLE.BIN", "@eaDir", ".trash", ".thumbnails", ".stversions", ".cache", ".venv", ".dagster"),
    *(".git", ".github", ".hg", ".svn", ".dvc", ".history", ".ipynb_checkpoints", ".obsidian", ".vscode", ".idea"),
    "_temporary",  # Spark's and Hadoop's unfinished output.
}
_SIDE_FILE = re.compile(
    r"(?i)(^|/)(dataset[-_](infos?|dict|metadata)\.json|requirements([-_](dev|test))?\.txt"
    r"|((sample[-_]?|gender_)submission[^/]*|submission)\.(csv|tsv|jsonl?|parquet))$"
)
_EXPORTS = {f"{split}.parquet" for split in SPLITS}


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that a system, an editor or a tool leaves beside the real ones."""
    return name in _LITTER or name.startswith(("._", "~$", ".#", ".Trash", ".spark-staging", ".hive-staging"))


def is_notice(name: str) -> bool:
    """Whether a file is a README or a licence, which tells of the data beside it."""
    return bool(re.search(r"(?i)(^|/)(readme|licen[cs]es?)([^a-z/][^/]*)?\.(md|txt)$", name))


class Source:
    """Lists files, folders and globs. Names start at the deepest folder that holds them all."""

    def __init__(
        self, patterns: Sequence[str], base: Path, ignore: str | Path | None = None, beside: Sequence[str] = ()
    ) -> None:
        """`beside` are the patterns of other splits, whose names start at the same folder."""
        self.named: set[str] = set()
        """The locations of files that a pattern asks for by name or by ending, and not as part of a folder."""
        self.missing: list[str] = []
        """The patterns that match nothing."""
        self.unreadable: dict[str, str] = {}
        """Folders that can't be listed, and why."""
        self.passed_over: set[File] = set()
        """What could be taken for data, and is not read. A recipe may add to it, and the build then names them."""
        self._itself = {joined(base, pattern) for pattern in patterns}
        self.tree, self._store = Tree(), ignore and os.fspath(ignore)
        roots, found = [self.tree.expand(joined(base, pattern))[0] for pattern in beside], dict[str, str]()
        self._listed: dict[str, int] = {}
        for number, pattern in enumerate(patterns):
            root, matches = self.tree.expand(joined(base, pattern))
            roots.append(root)
            found |= {each: root for each in matches if not (_is_littered(each, root) or self._is_stored(each, root))}
            for match in matches:
                if match not in self._listed or match == joined(base, pattern):  # Its own name goes before any glob.
                    self._listed[match.rstrip("/")] = number
            self.named.update(() if pattern.endswith("*") else matches)
            if not matches:
                self.missing.append(joined(base, pattern))
        self.root = joined(os.path.commonpath(roots))
        self._root_length = len(os.path.join(self.root, ""))
        self.files = self._list(found)
        """Sorted by name."""

    def under(self, folder: str) -> list[File]:
        """Every file below a folder, also those that the source's patterns leave out."""
        return self._list({(top := joined(self.root, folder)): top})

    def ending(self, *endings: str) -> list[File]:
        """The files whose names end so, in any case."""
        return [file for file in self.files if file.name.lower().endswith(endings)]

    def named_or_ending(self, *endings: str) -> list[File]:
        """Those with a known ending, and those that a pattern names, whatever theirs."""
        return self.data(f for f in self.files if f.name.lower().endswith(endings) or f.location in self.named)

    def data(self, files: Iterable[File]) -> list[File]:
        """Without what Hugging Face and Kaggle put beside a dataset, such as a sample of made-up answers."""
        files = list(files)
        swept_up = [file for file in files if file.location not in self._itself]
        refuse_versioned_tables(swept_up, self.root, self.tree)
        aside = {file for file in swept_up if _SIDE_FILE.search(file.name)}
        aside |= {file for file in swept_up if self._is_output(file)}
        self.passed_over |= aside
        return [file for file in files if file not in aside] if aside else files

    def _is_output(self, file: File) -> bool:
        """Of `pipeline export`, or the state of Hugging Face's `save_to_disk`."""
        folder, _, name = file.location.rpartition("/")
        if name in _EXPORTS:
            return is_export(file.location)
        return name == "state.json" and bool(self.tree.file(f"{folder}/dataset_info.json"))

    def precedence(self, file: File) -> tuple[int, list[str | int]]:
        """Sorts files as people mean them: as the patterns list them, and then part9 before part10."""
        holders = reversed(list(accumulate(file.location.split("/"), "{}/{}".format)))
        parts = re.split(r"(\d+)", file.name)
        listed = next((self._listed[each] for each in holders if each in self._listed), 0)
        return listed, [int(part) if at % 2 else part for at, part in enumerate(parts)]

    def _is_stored(self, location: str, top: str) -> bool:
        """A glob can reach into a store without passing through its folder. What starts within one is meant."""
        if self._store and is_below(location + "/", self._store) and not is_below(top + "/", self._store):
            return True
        folders = accumulate(location[len(top) :].strip("/").split("/"), "{}/{}".format)
        return any(self._is_of_a_dataset(*f"{top}/{each}".rsplit("/", 1)) for each in folders)

    def _is_of_a_dataset(self, folder: str, name: str) -> bool:
        """Also of another project."""
        return name in ENTRIES and any(self.tree.exists(f"{folder}/{sign}") for sign in SIGNS)

    def _list(self, locations: dict[str, str]) -> list[File]:
        """Takes each with the folder of its pattern."""
        files: dict[str, File] = {}
        seen = {identity(self._store) if self._store and self._store not in locations else None}
        for top in sorted(locations):
            if is_url(top):
                for url, listed in self.tree.objects(top):
                    if not (self._is_stored(url, top) or _is_littered(url, top)):
                        files[url] = File(self._name(url), url, listed=listed)
            else:
                paths = self._walk(top, locations[top], seen) if os.path.isdir(top) else [top]
                files |= {path: File(self._name(path), path) for path in paths}
        return sorted(files.values(), key=lambda file: file.name)

    def _walk(self, top: str, root: str, seen: set[Identity]) -> Iterator[str]:
        def unreadable(folder: str, error: OSError) -> None:
            self.unreadable[self._name(folder)] = error.strerror or str(error)

        listed = None if top == root else identity(root)
        for folder, entries in walk(top, seen, unreadable):
            if listed and identity(folder) == listed:  # A loop has led back to what a glob chose from.
                entries.clear()
                seen.discard(listed)
            entries[:] = [
                entry for entry in entries if not (is_litter(entry.name) or self._is_of_a_dataset(folder, entry.name))
            ]
            yield from (entry.path for entry in entries if not is_folder(entry))

    def _name(self, path: str) -> str:
        # A name that isn't UTF-8 keeps its bytes as escapes, so that it can be stored and shown.
        name = os.fsencode(path[self._root_length :]).decode("utf-8", "backslashreplace")
        return name.replace(os.sep, "/")


def _is_littered(location: str, top: str) -> bool:
    """Only below the folder that was asked for, which may well lie in a `.cache`."""
    return any(map(is_litter, location[len(top) :].split("/")))

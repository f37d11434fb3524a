"""Pairs each image of a source with its captions."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pipeline.decoding import caseless
from pipeline.errors import ConfigError, listing
from pipeline.recipes.captions.listings import ENDINGS, Broken, is_promising, read_listing
from pipeline.recipes.captions.namesakes import Namesakes
from pipeline.recipes.files import File
from pipeline.recipes.protocol import Failed, Unit
from pipeline.recipes.source import Source, is_notice
from pipeline.recipes.tabular.formats import PARQUET
from pipeline.recipes.tabular.rows import NoColumn
from pipeline.store.locations import is_below, joined, parent

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")

_SIDECARS = (".caption", ".txt")  # The later is preferred.
_USUAL_FOLDERS = ("", "images", "Images", "Flicker8k_Dataset", "Flickr8k_Dataset")


def _stem(file: File) -> str:
    return posixpath.splitext(file.name)[0]


def find_sidecars(source: Source) -> dict[File, File]:
    """By image. Only a text that has no image's very name may go to one whose name differs in case or accents."""
    images = source.ending(*IMAGES)
    exact, stems = (
        {_stem(file): file for ending in _SIDECARS for file in source.ending(ending)},
        set(map(_stem, images)),
    )
    alike = {caseless(stem): file for stem, file in exact.items() if stem not in stems}
    return {image: file for image in images if (file := exact.get(_stem(image)) or alike.get(caseless(_stem(image))))}


def find_listings(source: Source, sidecars: Iterable[File]) -> tuple[list[File], list[File]]:
    """The files that should be listings, and the others that may be."""
    stems = set(map(_stem, (*source.ending(*IMAGES), *sidecars)))
    tables = {file for file in source.ending(*PARQUET) if file.location in source.named}
    known = (file for file in source.files if file in tables or file.name.lower().endswith(ENDINGS))
    files = source.data(file for file in known if _stem(file) not in stems)
    is_expected = {file: file.location in source.named or is_promising(file) for file in files}
    return [file for file in files if is_expected[file]], [file for file in files if not is_expected[file]]


def pair(source: Source, folder: str | None) -> Iterator[Unit]:
    """A unit for each image, and one that says what is wrong for each thing that can't be paired."""
    captions, sidecars = defaultdict[File, list[str]](list), find_sidecars(source)
    expected, others = find_listings(source, sidecars.values())
    finder = _Finder(source, folder, expected or others)
    problems, unread = dict[str, Unit](), {*source.ending(*_SIDECARS), *others}
    for file in expected or others:
        try:
            for image, texts in _read(file, finder, problems).items():
                earlier = set(captions[image])  # Two listings may well overlap.
                captions[image] += [text for text in texts if text not in earlier]
        except (Failed, OSError) as error:
            if not expected and (isinstance(error, NoColumn) or sidecars):
                continue
            problems[file.name] = Unit(file.name, {}, {"failed": str(error)}, bulk=True)
        unread.discard(file)
    for image in dict.fromkeys([*captions, *source.ending(*IMAGES)]):
        if captions.get(image):
            yield Unit(image.name, {"image": image}, {"captions": captions[image]})
        elif image in sidecars:
            yield Unit(image.name, {"image": image, "captions": sidecars[image]}, {})
        else:
            yield Unit(image.name, {}, {"excluded": "no captions: nothing in the source describes this image"})
        problems.pop(image.name, None)
    if sidecars and not captions:
        for file in filter(_may_be_caption, (file for file in others if file in unread)):
            problems[file.name] = Unit(file.name, {}, {"failed": "image missing: no image has this caption's name"})
            unread.discard(file)
    source.passed_over |= unread  # The build leaves out those that a unit has.
    yield from problems.values()


def _may_be_caption(file: File) -> bool:
    name = posixpath.basename(file.name).lower()
    return name.endswith(".txt") and not is_notice(name) and not name.startswith("classes")


def _read(file: File, finder: "_Finder", problems: dict[str, Unit]) -> dict[File, list[str]]:
    by_name, found = defaultdict[str, list[str]](list), defaultdict[File, list[str]](list)
    for each in read_listing(file):
        if isinstance(each, Broken):
            problems[f"{file.name}:{each.row}"] = Unit(f"{file.name}:{each.row}", {}, {"failed": each.reason})
        else:
            by_name[each.image] += [] if each.text is None else [each.text]
    exact = {name: finder.exactly(name, file) for name in by_name}
    taken = {image: caseless(_plain(name)) for name, image in exact.items() if image}
    for name, texts in by_name.items():
        try:
            found[exact[name] or finder.elsewhere(name, file, taken)] += texts
        except Failed as error:
            if name in problems or name in finder.names:  # Another folder has, or lacks, an image of that name.
                name = posixpath.join(posixpath.dirname(file.name), name)
            problems[name] = Unit(name, {}, {"failed" if texts else "excluded": str(error)})
    return found


def _plain(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/"))


def _part(file: File) -> str:
    """COCO keeps the images of `annotations/captions_val2017.json` in `val2017`."""
    return posixpath.splitext(posixpath.basename(file.name))[0].rpartition("_")[2]


class _Finder:
    def __init__(self, source: Source, folder: str | None, listings: Iterable[File]) -> None:
        if folder and not source.tree.is_folder(folder):
            raise ConfigError(f"options.images: {folder} is not a folder.")
        self._folder, self._tree, self._root = folder, source.tree, source.root
        self._own = {file.location: file for file in source.ending(*IMAGES)}
        self.names = {file.name for file in self._own.values()}
        images = Source([folder], Path()).ending(*IMAGES) if folder else list(self._own.values())
        self._namesakes = Namesakes(self._own.setdefault(file.location, file) for file in images)
        self._folders = {
            joined(str(above)) for home in set(map(os.path.dirname, self._own)) for above in (home, *Path(home).parents)
        }
        self._listings = {file.location for file in listings}
        self._homes: dict[File, list[str]] = {}

    def exactly(self, written: str, file: File) -> File | None:
        name = _plain(written)
        for home in self._usual_homes(file):
            path = joined(home, name)
            if path in self._own:
                return self._own[path]
            if is_below(path, home) and (found := self._tree.file(path)):  # A name never leads elsewhere.
                top = self._root if "/" in file.name and is_below(home, self._root) else os.path.dirname(home)
                return self._own.setdefault(path, replace(found, name=posixpath.relpath(path, top)))
        return None

    def elsewhere(self, written: str, file: File, taken: Mapping[File, str]) -> File:
        """`taken` has the images that this listing names exactly, and by which name."""
        name, known, here = _plain(written), self._namesakes, os.path.dirname(file.location)
        paths = [joined(home, name) for home in self._usual_homes(file)]
        is_relative = not PureWindowsPath(name).root  # On either system.

        def free(images: Iterable[File]) -> list[File]:
            return [each for each in images if not is_relative or taken.get(each) in (None, caseless(name))]

        if is_relative and len(respelt := free(known.at(paths))) == 1:
            return respelt[0]
        around = here if not self._folder and here in self._folders else ""  # It then describes the images there.
        if "/" in name:  # A path from another machine still says which of the source's folders it means.
            is_here = is_relative and not self._folders.isdisjoint(map(os.path.dirname, paths))
            alike = known.ending(name) + ([] if is_here else known.ended_by(name))
        else:  # A namesake outside the folders that it is named after is another listing's image.
            homes = (self._own_homes(file) if known.are_any else []) or [around]
            alike = [each for home in homes for each in known.named(name, home) if not self._is_others(each, file)]
        alike = free(each for each in dict.fromkeys(alike) if not around or is_below(each.location, around))
        if len(alike) > 1:
            raise Failed(f"image unclear: it may be {listing([each.name for each in alike], 3)}. Set `options.images`")
        if not alike:
            raise Failed(f"image missing: {file.name} names it. Put it in the source, or set `options.images`")
        return alike[0]

    def _is_others(self, image: File, file: File) -> bool:
        """Whether it lies by a listing of the same name, in a folder that is neither above nor below this one's."""
        here, own = os.path.split(file.location)
        if is_below(folder := image.location, here):
            return False
        while not is_below(here, folder := os.path.dirname(folder)) and folder != os.path.dirname(folder):
            if f"{folder}/{own}" in self._listings:
                return True
        return False

    def _own_homes(self, file: File) -> list[str]:
        """The folders of images that a listing is named after."""
        part = _part(file)
        return [home for home in self._usual_homes(file) if os.path.basename(home) == part and home in self._folders]

    def _usual_homes(self, file: File) -> list[str]:
        if file not in self._homes:
            here, part = os.path.dirname(file.location), _part(file)
            tops = [self._folder] if self._folder else [here, parent(here)]
            below = (part, f"images/{part}", *_USUAL_FOLDERS)
            homes = [os.path.join(top, each) for top in tops for each in below if each or top == tops[0]]
            self._homes[file] = list(filter(self._tree.is_folder, map(joined, homes)))
        return self._homes[file]

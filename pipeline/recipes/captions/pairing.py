"""Pairs each image of a source with its captions."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.decoding import caseless
from pipeline.errors import ConfigError, listing
from pipeline.recipes.captions.listings import ENDINGS, Broken, is_promising, read_listing
from pipeline.recipes.files import File
from pipeline.recipes.protocol import Failed, Unit
from pipeline.recipes.source import Source, is_notice
from pipeline.recipes.tabular.rows import NoColumn
from pipeline.store.locations import is_below, joined

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")

_USUAL_FOLDERS = ("", "images", "Images", "Flicker8k_Dataset", "Flickr8k_Dataset")


def pair(source: Source, folder: str | None) -> Iterator[Unit]:
    """A unit for each image, and one that says what is wrong for each thing that can't be paired."""
    finder, captions = _Finder(source, folder), defaultdict[File, list[str]](list)
    stems = {posixpath.splitext(image.name)[0] for image in source.ending(*IMAGES)}
    sidecars = {file.name[:-4]: file for file in source.ending(".txt")}
    others = [file for file in source.ending(*ENDINGS) if posixpath.splitext(file.name)[0] not in stems]
    expected = [file for file in others if file.location in source.named or is_promising(file)]
    problems: dict[str, Unit] = {}
    for file in expected or others:
        try:
            for image, texts in _read(file, finder, problems).items():
                earlier = set(captions[image])  # Two listings may well overlap.
                captions[image] += [text for text in texts if text not in earlier]
        except (Failed, OSError) as error:
            if expected or (not isinstance(error, NoColumn) and not stems & sidecars.keys()):
                problems[file.name] = Unit(file.name, {}, {"failed": str(error)}, bulk=True)
    for image in dict.fromkeys([*captions, *source.ending(*IMAGES)]):
        sidecar = sidecars.get(posixpath.splitext(image.name)[0])
        if captions.get(image):
            yield Unit(image.name, {"image": image}, {"captions": captions[image]})
        elif sidecar:
            yield Unit(image.name, {"image": image, "captions": sidecar}, {})
        else:
            yield Unit(image.name, {}, {"excluded": "no captions: nothing in the source describes this image"})
        problems.pop(image.name, None)
    if stems & sidecars.keys() and not captions:
        alone = (file for stem, file in sidecars.items() if stem not in stems and not is_notice(file.name))
        for file in (file for file in alone if not posixpath.basename(file.name).lower().startswith("classes")):
            problems[file.name] = Unit(file.name, {}, {"failed": "image missing: no image has this caption's name"})
    yield from problems.values()


def _read(file: File, finder: "_Finder", problems: dict[str, Unit]) -> dict[File, list[str]]:
    by_name, found = defaultdict[str, list[str]](list), defaultdict[File, list[str]](list)
    for each in read_listing(file):
        if isinstance(each, Broken):
            problems[f"{file.name}:{each.row}"] = Unit(f"{file.name}:{each.row}", {}, {"failed": each.reason})
        else:
            by_name[each.image] += [] if each.text is None else [each.text]
    for name, texts in by_name.items():
        try:
            found[finder.find(name, file)] += texts
        except Failed as error:
            problems[name] = Unit(name, {}, {"failed" if texts else "excluded": str(error)})
    return found


def _part(file: File) -> str:
    """COCO keeps the images of `annotations/captions_val2017.json` in `val2017`."""
    return posixpath.splitext(posixpath.basename(file.name))[0].rpartition("_")[2]


class _Finder:
    def __init__(self, source: Source, folder: str | None) -> None:
        if folder and not source.tree.is_folder(folder):
            raise ConfigError(f"options.images: {folder} is not a folder.")
        self._folder, self._tree = folder, source.tree
        self._own = {file.location: file for file in source.ending(*IMAGES)}
        self._by_name = defaultdict(list)
        for file in Source([folder], Path()).ending(*IMAGES) if folder else self._own.values():
            self._by_name[caseless(posixpath.basename(file.name))].append(self._own.setdefault(file.location, file))
        self._names_repeat = any(len(files) > 1 for files in self._by_name.values())
        self._folders = {
            joined(str(above)) for home in set(map(os.path.dirname, self._own)) for above in (home, *Path(home).parents)
        }
        self._homes: dict[File, list[str]] = {}

    def find(self, written: str, file: File) -> File:
        name = posixpath.normpath(written.replace("\\", "/"))
        for home in self._usual_homes(file):
            path = joined(home, name)
            if path in self._own:
                return self._own[path]
            if is_below(path, home) and (found := self._tree.file(path)):  # A name never leads elsewhere.
                return self._own.setdefault(path, replace(found, name=posixpath.join(os.path.basename(home), name)))
        alike = self._by_name.get(caseless(posixpath.basename(name)), [])
        if not self._folder and os.path.dirname(file.location) in self._folders:  # It describes the images around it.
            alike = [each for each in alike if is_below(each.location, os.path.dirname(file.location))]
        if self._names_repeat and "/" not in name and (own := self._own_homes(file)):
            # A namesake elsewhere is another listing's image.
            alike = [each for each in alike if any(is_below(each.location, home) for home in own)]
        if "/" in name:  # A path from another machine still says which of the source's folders it means.
            ends = (caseless(f"/{name}"), *(caseless(f"/{each.name}") for each in alike))
            alike = [
                f for f, end in zip(alike, ends[1:], strict=True) if ends[0].endswith(end) or end.endswith(ends[0])
            ]
        if len(alike) > 1:
            raise Failed(f"image unclear: it may be {listing([each.name for each in alike], 3)}. Set `options.images`")
        if not alike:
            raise Failed(f"image missing: {file.name} names it. Put it in the source, or set `options.images`")
        return alike[0]

    def _own_homes(self, file: File) -> list[str]:
        """The folders of images that a listing is named after."""
        part = _part(file)
        return [home for home in self._usual_homes(file) if os.path.basename(home) == part and home in self._folders]

    def _usual_homes(self, file: File) -> list[str]:
        if file not in self._homes:
            here, part = os.path.dirname(file.location), _part(file)
            tops = [self._folder] if self._folder else [here, os.path.dirname(here)]
            below = (part, f"images/{part}", *_USUAL_FOLDERS)
            homes = [os.path.join(top, each) for top in tops for each in below if each or top == tops[0]]
            self._homes[file] = list(filter(self._tree.is_folder, map(joined, homes)))
        return self._homes[file]

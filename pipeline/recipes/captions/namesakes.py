"""Finds images by a part of their path. Frames of videos have the same few names in thousands of folders."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from operator import attrgetter

from pipeline.decoding import caseless
from pipeline.recipes.files import File

_LOCATION = attrgetter("location")


def _ends(path: str) -> Iterator[str]:
    """From the whole of it to its last part."""
    parts = caseless(path).split("/")
    return ("/".join(parts[at:]) for at in range(len(parts)))


class Namesakes:
    """Case doesn't count."""

    def __init__(self, images: Iterable[File]) -> None:
        self._images = sorted(images, key=_LOCATION)
        self._by_name = self._by(lambda image: [caseless(posixpath.basename(image.name))])
        self.are_any = len(self._by_name) < len(self._images)

    def _by(self, keys: Callable[[File], Iterable[str]]) -> dict[str, list[File]]:
        found = defaultdict(list)
        for image in self._images:
            for key in keys(image):
                found[key].append(image)
        return dict(found)

    @cached_property
    def _by_location(self) -> dict[str, list[File]]:
        return self._by(lambda image: [caseless(image.location)])

    @cached_property
    def _by_path(self) -> dict[str, list[File]]:
        return self._by(lambda image: [caseless(image.name)])

    @cached_property
    def _by_end(self) -> dict[str, list[File]]:
        return self._by(lambda image: _ends(image.name))

    def at(self, locations: Iterable[str]) -> list[File]:
        return [image for each in set(map(caseless, locations)) for image in self._by_location.get(each, ())]

    def named(self, name: str, below: str = "") -> list[File]:
        alike = self._by_name.get(caseless(name), [])
        if not below.strip("/"):
            return alike
        first, end = (bisect_left(alike, below + mark, key=_LOCATION) for mark in "/0")  # 0 follows the slash.
        return alike[first:end]

    def ending(self, path: str) -> list[File]:
        """Those whose path from the source ends with this one."""
        return self._by_end.get(caseless(path), [])

    def ended_by(self, path: str) -> list[File]:
        """Those with whose path from the source this one ends."""
        return [image for end in _ends(path) for image in self._by_path.get(end, ())]

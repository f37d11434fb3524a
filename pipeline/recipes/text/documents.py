"""Cuts a long text file into records."""

import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from typing import TextIO

import xxhash

LEAST, MOST = 4096, 32_768
"""Characters in a record. A file of up to `MOST` stays whole."""


def cut_document(text: TextIO) -> Iterator[str]:
    """Joined, the parts are the file. Each paragraph decides by its own content whether it ends a part,
    so an edit changes the parts around it and no others."""
    held = text.read(MOST + 1)
    if len(held) <= MOST:
        yield held
        return
    while held:
        end = _end_of_part(held)
        yield held[:end]
        held = held[end:] + text.read(end)


def whole_key(pieces: Iterable[str]) -> str:
    """Of a whole document, whatever its spacing and however it is cut."""
    digest = xxhash.xxh3_64()
    for piece in pieces:  # Accents are taken apart, since a piece may end before one.
        digest.update("".join(unicodedata.normalize("NFD", piece).split()).encode())
    return digest.hexdigest()


def _end_of_part(text: str) -> int:
    start = text.rfind("\n\n", 0, LEAST) + 1
    while (at := text.find("\n\n", max(start, LEAST), MOST)) >= 0:
        end = MOST - len(text[at:MOST].ljust(MOST - at, "x").lstrip("\n"))
        if zlib.crc32((paragraph := text[start:at].strip()).encode()) % LEAST < len(paragraph):
            return end if text[end:].strip() else len(text)
        start = end
    if len(text) <= MOST:
        return len(text)
    return next((at + len(gap) for gap in ("\n\n", "\n", " ") if (at := text.rfind(gap, LEAST, MOST)) > 0), MOST)

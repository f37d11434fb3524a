"""Users' bytes as text."""

import codecs
import io
import json
import unicodedata
from typing import Any


def _as_windows(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Byte by byte, so that one stray accent changes nothing around it. Detectors choose for the whole
# file, and even take UTF-8 with few accents for Windows-1252.
codecs.register_error("shardwright", _as_windows)


def as_text(stream: Any) -> io.TextIOWrapper:
    """Reads a buffered stream of UTF-8, UTF-16 or Windows-1252, with every line ending as a line feed."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "shardwright")


def decode(data: bytes) -> str:
    return as_text(io.BufferedReader(io.BytesIO(data))).read()


def composed(text: str) -> str:
    """One spelling for each accented letter. Some programs, above all on macOS, save the accent by itself."""
    return unicodedata.normalize("NFC", text)


def caseless(name: str) -> str:
    """As the file systems of Windows and macOS, between them, compare names."""
    return composed(name).casefold()

"""How large users' files may be. Each limit is far above real use, and is there to bound time and memory."""

import gzip
import os
import zipfile
from typing import Any

from pipeline.recipes.protocol import Failed

CHART_BYTES = 64 << 20
CHART_LINES = 500_000
"""Of notes, of timing points, and of each section of settings."""
CHART_SECTIONS = 1000
AUDIO_BYTES = 2 << 30
AUDIO_HOURS = 3
LEAST_SAMPLE_RATE = 1000
PIXELS = 150_000_000
CAPTION_BYTES = 16 << 20
COLUMNS = 50_000
ROWS = 2**31 - 2
ROW_CHARACTERS = 64 << 20
CELLS = 200_000_000
"""Of a sheet, or of a block of JSON rows, counting the empty ones."""
DOCUMENT_BYTES = 4 << 30
"""Of what is parsed in one piece: a JSON document, or an unpacked workbook."""

_EXPANSION, _ALWAYS_ALLOWED = 500, 256 << 20


def at_most(limit: int, number: int, kind: str, what: str, advice: str = "") -> None:
    if number > limit:
        raise Failed(f"{kind}: {number:,} {what}, and the limit is {limit:,}{advice and '. '}{advice}")


def _check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED, _EXPANSION * packed):
        raise Failed(f"expands too far: {packed:,} bytes unpack to {unpacked:,}, and the limit is {_EXPANSION} times")


def open_archive(path: str, most: int | None = None) -> zipfile.ZipFile:
    """zipfile never reads past the sizes that an archive declares."""
    archive = zipfile.ZipFile(path)
    unpacked = sum(member.file_size for member in archive.infolist())
    try:
        _check_expansion(os.path.getsize(path), unpacked)
        at_most(most or unpacked, unpacked, "file too large", "bytes once unpacked")
    except Failed:
        archive.close()
        raise
    return archive


class Gzip(gzip.GzipFile):
    """It declares no size, so it is judged by what it has given so far."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size >= 0:
            return self._checked(super().read(size))
        return b"".join(iter(lambda: self.read(1 << 24), b""))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        source: Any = self.fileobj
        self._given = getattr(self, "_given", 0) + len(data)
        if self._given > _ALWAYS_ALLOWED:
            _check_expansion(source.tell(), self._given)
        return data

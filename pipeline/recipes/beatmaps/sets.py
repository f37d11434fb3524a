"""Beatmap sets, as folders and as archives."""

import errno
import hashlib
import lzma
import os
import posixpath
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, count, filterfalse
from os.path import getsize, isfile
from typing import IO, Protocol

from pipeline.decoding import caseless
from pipeline.recipes import limits
from pipeline.recipes.files import File
from pipeline.recipes.protocol import Failed, Unit
from pipeline.recipes.source import Source, is_litter

ARCHIVES = (".osz", ".olz")  # The second is what osu!lazer exports by default.

_AUDIO = (".mp3", ".ogg", ".wav", ".flac")
_ARCHIVE = "archive"
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def is_chart(name: str) -> bool:
    return name.lower().endswith(".osu")


def find_sets(source: Source) -> Iterator[Unit]:
    """Each archive is a set, and so is each folder that holds a chart, with the audio in and below it."""
    folders: dict[str, list[File]] = defaultdict(list)
    for file in source.files:
        if is_chart(file.name):
            folders[posixpath.dirname(file.name)].append(file)
        elif file.name.lower().endswith(ARCHIVES):
            yield Unit(file.name, {_ARCHIVE: file}, prefix=file.name + "/")
    audio = _audio_by_set(source.files, folders)
    for folder, charts in folders.items():
        prefix = posixpath.join(folder, "")
        # A source that names charts, not folders, means them with their audio.
        sounds = audio[folder] or _audio_by_set(source.under(folder), folders)[folder]
        files = {file.name.removeprefix(prefix): file for file in (*charts, *sounds)}
        yield Unit(folder or ".", files, prefix=prefix, ids=list(files)[: len(charts)])


def _audio_by_set(files: Iterable[File], folders: Mapping[str, object]) -> dict[str, list[File]]:
    found = defaultdict(list)
    for file in files:
        if file.name.lower().endswith(_AUDIO):
            folder = file.name.rpartition("/")[0]
            while folder and folder not in folders:
                folder = folder.rpartition("/")[0]
            found[folder].append(file)
    return found


class Contents(Protocol):
    """A set's files, by their names within it."""

    names: list[str]

    def read(self, name: str) -> bytes: ...

    def sha256(self, name: str) -> str: ...

    def path(self, name: str) -> str: ...


@contextmanager
def open_set(unit: Unit) -> Iterator[Contents]:
    if _ARCHIVE not in unit.files:
        yield _Folder(unit.files)
        return
    try:
        archive = limits.open_archive(unit.files[_ARCHIVE].path)
    except _DAMAGE as error:
        raise Failed(f"damaged archive: {error}. Download it again") from error
    with archive, tempfile.TemporaryDirectory() as scratch:
        yield _Archive(archive, scratch)


def find_audio(names: list[str], chart: str, written: str) -> str:
    """The file that a chart's `AudioFilename` means on Windows, where the game's files come from."""
    if not written:
        raise Failed("no audio: the chart has no AudioFilename")
    wanted = posixpath.normpath(posixpath.join(posixpath.dirname(chart), written.replace("\\", "/")))
    if wanted.startswith(("../", "/")) or wanted[1:3] == ":/":
        raise Failed(f"audio outside the set: {written!r}. Put the file in the set, and name it there")
    if wanted in names and wanted.lower().endswith(_AUDIO):
        return wanted
    for name in names:
        western = name.encode("cp932", "backslashreplace").decode("cp850")  # Its accents may have passed for Shift JIS.
        if caseless(wanted) in (caseless(name), caseless(western)) and name.lower().endswith(_AUDIO):
            return name
    raise Failed(f"audio missing: {written!r} is not among the set's .mp3, .ogg, .wav and .flac files")


def _check_size(name: str, size: int) -> None:
    limit = limits.CHART_BYTES if is_chart(name) else limits.AUDIO_BYTES
    limits.at_most(limit, size, "file too large", f"bytes in {name!r}")


class _Folder:
    def __init__(self, files: Mapping[str, File]) -> None:
        self.names = sorted(files)
        self._files = files

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            return file.read()

    def sha256(self, name: str) -> str:
        return self._files[name].sha256

    def path(self, name: str) -> str:
        file = self._files[name]
        if not file.sha256 and not (isfile(file.path) and os.access(file.path, os.R_OK)):
            raise Failed(f"can't be read: {name!r}. Check its permissions, and where it links to")
        _check_size(name, getsize(file.path))
        return file.path


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, scratch: str) -> None:
        self._archive, self._scratch = archive, scratch
        self._members = dict(_members(archive))
        self._hashes: dict[str, str] = {}
        self.names = sorted(self._members)

    def read(self, name: str) -> bytes:
        with self._open(name) as member:
            return member.read()

    def sha256(self, name: str) -> str:
        if name not in self._hashes:
            with self._open(name) as member:
                self._hashes[name] = hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]
        return self._hashes[name]

    def path(self, name: str) -> str:
        """Valid until the next call. The archive chooses nothing of the path but a known ending."""
        path = f"{self._scratch}/audio{next(end for end in _AUDIO if name.lower().endswith(end))}"
        with self._open(name) as member, open(path, "wb") as copy:
            shutil.copyfileobj(member, copy)
        return path

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        _check_size(name, self._members[name].file_size)
        try:
            with self._archive.open(self._members[name]) as member:
                yield member
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise Failed(f"damaged archive: {name!r} can't be unpacked. Download it again") from error


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Of different files with one name, the last has it, as when they are unpacked. The others get a number."""
    contents = defaultdict[str, dict[int, zipfile.ZipInfo]](dict)
    for info in reversed(archive.infolist()):
        if not info.is_dir() and not any(map(is_litter, (name := _member_name(info)).split("/"))):
            contents[name].setdefault(info.CRC, info)
    for name, found in contents.items():
        stem, ending = posixpath.splitext(name)
        numbered = filterfalse(contents.__contains__, (f"{stem} ({number}){ending}" for number in count(2)))
        yield from zip(chain([name], numbered), found.values(), strict=False)


def _member_name(info: zipfile.ZipInfo) -> str:
    """Names not marked as UTF-8 are that all the same from macOS, and Shift JIS from the game.

    WinRAR and Info-ZIP add the real name in an extra field, with the checksum of the one that it replaces.
    """
    name = info.orig_filename
    if not info.flag_bits & 0x800:
        raw = name.encode("cp437")
        if real := re.search(b"(?s)up(..)\x01" + re.escape(zlib.crc32(raw).to_bytes(4, "little")), info.extra):
            raw = info.extra[real.end() : real.end(1) + int.from_bytes(real[1], "little")] or raw
        for encoding in ("cp932", "utf-8"):  # The last that fits wins.
            with suppress(UnicodeDecodeError):
                name = raw.decode(encoding)
    return posixpath.normpath(name.replace("\\", "/"))

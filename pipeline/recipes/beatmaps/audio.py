"""A song's log-mel spectrogram, computed block by block so that the waveform is never held whole."""

import errno
import math
import mmap
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.fft
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pipeline.recipes import limits
from pipeline.recipes.beatmaps.options import BeatmapOptions
from pipeline.recipes.protocol import Excluded, Failed

FLOOR_DB = -80.0

_SILENCE = 1e-4  # Of full scale: three steps of 16-bit audio, which dither alone can reach.
_LEAST_POWER = 1e-10
_READ_FRAMES = 1 << 16
_FFT_VALUES = 1 << 17  # Per block of frames, to stay in cache.
_FRAME_SPREAD = 20  # An MP3's largest frame over its smallest: 160 and 8 kbit/s.
_LENGTH_FRAME = re.compile(rb"(?s)\xff[\xe0-\xff]....\0{7,32}(?:Xing|Info)(?:...[\x03\x07\x0b\x0f]....(....))?")
_MP3_BYTES, _TAG_BYTES = 40_000, 1 << 18  # The most in a second of MP3, and room for tags at its end.
_SLACK = 2048  # Frames. An encoder may overstate the length by a block, and a lost part holds more.
_SYSTEM_ERROR = 2  # libsndfile's SF_ERR_SYSTEM

Wave = NDArray[np.float32]


@dataclass(frozen=True)
class Song:
    decibels: NDArray[np.float32]
    """Bands by frames, below the song's peak."""
    seconds: float


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        return False  # soundfile otherwise seeks after each read, which makes the decoder redo work.


def analyse(path: str, name: str, options: BeatmapOptions) -> Song:
    """Follows librosa: centred frames on zero padding, a periodic Hann window, and Slaney's filters."""
    size, hop = options.n_fft, options.hop_length
    padding = np.zeros(size // 2, np.float32)
    blocks, pending, skip = list[Wave](), padding, 0
    length, peak = 0, 0.0
    for wave in _decode(path, name, options.sample_rate):
        if wave is not None:
            length, peak = length + len(wave), np.maximum(peak, np.abs(wave).max(initial=0))
        pending = np.concatenate([pending, padding if wave is None else wave])
        pending, skip = pending[skip:], max(skip - len(pending), 0)
        if len(pending) >= size:
            frames = sliding_window_view(pending, size)[::hop]
            blocks += _mel_power(frames, options)
            skip = len(frames) * hop
    if not length:
        raise Failed(f"audio can't be decoded: {name!r} holds no sound. Download the set again")
    most = _MP3_BYTES * length / options.sample_rate + _TAG_BYTES
    if peak < _SILENCE and name.lower().endswith(".mp3") and _bytes_after_tag(path) > most:
        raise Failed(
            f"audio can't be decoded: {name!r} stops after a silent start. It may be joined from several files"
        )
    if peak < _SILENCE:
        raise Excluded(f"silent audio: {name!r}")
    power = np.concatenate(blocks, axis=1)
    if not np.isfinite(power).all():
        raise Failed(f"audio can't be decoded: {name!r} holds values that are not finite")
    decibels = np.log10(np.maximum(power, _LEAST_POWER, out=power), out=power)
    decibels -= decibels.max()
    decibels *= 10
    return Song(np.maximum(decibels, FLOOR_DB, out=decibels), length / options.sample_rate)


def _decode(path: str, name: str, rate: int) -> Iterator[Wave | None]:
    """Mono blocks at `rate`, then None."""
    try:
        with _opened(path) as file:
            if file.samplerate < limits.LEAST_SAMPLE_RATE:
                raise Failed(f"audio can't be used: {name!r} has {file.samplerate} samples a second")
            _check_length(name, file.frames if file.format in ("WAV", "FLAC") and file.frames < 2**62 else 0, file)
            resampler = soxr.ResampleStream(file.samplerate, rate, 1, quality="HQ")
            convert = resampler.resample_chunk if file.samplerate != rate else lambda wave, last=False: wave
            mix = np.full(file.channels, 1 / file.channels, np.float32)
            read = made = 0
            for block in _blocks(file, stops := list[Exception]()):
                _check_length(name, read := read + len(block), file)  # Other formats' headers only estimate it.
                wave = convert(block @ mix)
                made += len(wave)
                yield wave
            # libsndfile skips a damaged page without a word, and all that follows comes early.
            is_stated = file.format == "OGG" or (file.format == "MP3" and stops and _length_header(path).fits_the_file)
            if is_stated and read + _SLACK < file.frames < 2**62:
                raise Failed(f"audio can't be decoded: {name!r} has a damaged part. Download the set again")
            tail = convert(np.zeros(0, np.float32), last=True)
            missing = max(math.ceil(read * (rate / file.samplerate)) - made, 0)
            yield np.pad(tail[:missing], (0, max(missing - len(tail), 0)))
            yield None
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:  # It may pass, so it must not be cached as the song's fault.
            with open(path, "rb"):
                raise OSError(errno.EIO, error.error_string, path) from error
        raise Failed(
            f"audio can't be decoded: {name!r} is damaged, or not MP3, Ogg, WAV or FLAC. Download the set again"
        ) from error


@contextmanager
def _opened(path: str) -> Iterator[_Stream]:
    """By path, since libsndfile finds an MP3 behind leading junk only by the name's ending.

    Where an MP3 doesn't state its length, libsndfile stops at a guess: the file's size over its first frame's. So a
    copy is read, which ends in a tag that is all hole, and large enough to put that guess past any real end.
    """
    with _Stream(os.fsencode(path)) as file:
        if file.format != "MP3" or _length_header(path).is_there:
            yield file
            return
    with tempfile.NamedTemporaryFile(suffix=".mp3") as copy:
        with open(path, "rb") as original:
            shutil.copyfileobj(original, copy)
        hole = min(copy.tell() * _FRAME_SPREAD, 2**31 - 1)
        copy.write(b"APETAGEX" + struct.pack("<4I8x", 2000, hole, 0, 0))  # The decoder passes over it, in silence.
        copy.truncate(copy.tell() + hole)
        with _Stream(os.fsencode(copy.name)) as file:
            yield file


class _LengthHeader(NamedTuple):
    is_there: bool
    fits_the_file: bool
    """A song that was cut may keep its old header, but is then smaller."""


def _length_header(path: str) -> _LengthHeader:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = _LENGTH_FRAME.search(data)
        fits = found and found[1] and int.from_bytes(found[1]) <= len(data) - found.start()
        return _LengthHeader(bool(found), bool(fits))


def _bytes_after_tag(path: str) -> int:
    """An ID3v2 tag, which may hold a cover, gives its size in four times seven bits."""
    with open(path, "rb") as file:
        head = file.read(10)
    return os.path.getsize(path) - head.startswith(b"ID3") * sum(n << 7 * at for at, n in enumerate(head[:5:-1]))


def _check_length(name: str, frames: int, file: _Stream) -> None:
    if frames > limits.AUDIO_HOURS * 3600 * file.samplerate:
        raise Failed(f"audio too long: {name!r} runs for over {limits.AUDIO_HOURS} hours")


def _blocks(file: _Stream, stops: list[Exception]) -> Iterator[Wave]:
    """Ends where the decoder gives up, as it may on a tag after the last frame. Its error then goes to `stops`."""
    while True:
        block = np.full((_READ_FRAMES, file.channels), np.nan, np.float32)
        try:
            if not len(block := file.read(out=block)):
                return
        except soundfile.LibsndfileError as error:
            if error.code == _SYSTEM_ERROR:
                raise
            stops.append(error)
            yield block[~np.isnan(block[:, 0])]
            return
        yield block


def _mel_power(frames: Wave, options: BeatmapOptions) -> Iterator[NDArray[np.float32]]:
    window, filters = _window_and_filters(options)
    count = max(1, _FFT_VALUES // options.n_fft)
    for start in range(0, len(frames), count):
        spectrum = scipy.fft.rfft(frames[start : start + count] * window, overwrite_x=True)
        yield filters @ (spectrum.real**2 + spectrum.imag**2).T


@cache
def _window_and_filters(options: BeatmapOptions) -> tuple[Wave, NDArray[np.float32]]:
    # Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
    log_step = math.log(6.4) / 27
    low, high = (
        hz * 3 / 200 if hz < 1000 else 15 + math.log(hz / 1000) / log_step
        for hz in (options.fmin, options.top_frequency)
    )
    mels = np.linspace(low, high, options.n_mels + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hz = np.fft.rfftfreq(options.n_fft, 1 / options.sample_rate)
    triangles = np.maximum(0, np.minimum((hz - left) / (centre - left), (right - hz) / (right - centre)))
    window = np.hanning(options.n_fft + 1)[:-1]
    return window.astype(np.float32), (triangles * 2 / (right - left)).astype(np.float32)

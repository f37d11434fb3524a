"""Group keys that a chart shares with its copies: at another rate, cut, edited, or within a course of several songs.

A phrase is a run of chords, without their times. Its hash gives it a kind, and a chart's key of that kind is its least
such hash. So each key of a course is also a key of the song that this phrase came from, and a song that is a quarter
of the course holds none of its keys in one case of ten thousand.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pipeline.recipes.beatmaps.chart import Notes
from pipeline.store.digests import digest
from pipeline.store.hashing import Hashes, mix

_PHRASES = tuple(f"phrase{number}" for number in range(32))
KINDS = ("notes", *_PHRASES)
"""The first is of the whole chart, which may repeat its bars too often to have any varied phrase."""

_PHRASE = 48  # Chords.
# Two people may well chart the same rolls and trills, which have few different runs of chords.
_SHORT, _LEAST_IN_PHRASE = 4, 24
_LONG, _LEAST_IN_CHART = 8, 128


def _hashes(chords: NDArray[np.uint64], length: int) -> Hashes:
    """Of each run of that many."""
    weights = mix(np.arange(length, dtype=np.uint64), "phrase") | np.uint64(1)
    return mix(sliding_window_view(chords, length) @ weights, "phrase")


def phrase_keys(notes: Notes) -> dict[str, str]:
    times, chord = np.unique(notes.start, return_inverse=True)
    chords = np.zeros(len(times), np.uint64)
    np.bitwise_or.at(chords, chord, np.uint64(1) << notes.lane.astype(np.uint64))
    if len(chords) < _LEAST_IN_CHART or len(np.unique(_hashes(chords, _LONG))) < _LEAST_IN_CHART:
        return {}
    runs = np.sort(sliding_window_view(_hashes(chords, _SHORT).astype(np.uint32), _PHRASE - _SHORT + 1))
    least = max(_LEAST_IN_PHRASE, 2 * int(notes.lane.max()) + 3)  # More than a staircase up and down has.
    is_varied = np.count_nonzero(runs[:, 1:] != runs[:, :-1], axis=1) + 1 >= least
    hashes = np.sort(_hashes(chords, _PHRASE)[is_varied])
    kinds, first = np.unique(hashes % np.uint64(len(_PHRASES)), return_index=True)
    keys = {_PHRASES[kind]: str(value) for kind, value in zip(kinds.tolist(), hashes[first].tolist(), strict=True)}
    return {"notes": digest(chords.tolist()), **keys}

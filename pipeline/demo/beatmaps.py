"""A small Songs folder. Each lane has a pitch, and the audio plays the notes, so there is something to learn.

Only integers and `random.random` are used, which are the same on every machine and release.
"""

import wave
from pathlib import Path
from random import Random

import numpy as np

FOLLOWS = ("keys",)
"""The options that `write` takes."""

_SONGS = 12
_SECONDS = 24
_RATE = 22050
_START = 1000
_RHYTHMS = ((2, 2, 2, 2), (1, 1, 2, 4), (2, 1, 1, 2, 2), (4, 2, 2), (3, 3, 2), (1, 1, 1, 1, 4))  # In 16ths.

Note = tuple[int, int, int]
"""Start and end in milliseconds, and lane."""


def write(folder: Path, keys: int) -> None:
    for number in range(1, _SONGS + 1):
        random = Random(number)
        sixteenth = 80 + 5 * int(random.random() * 8)
        notes = _compose(random, keys, sixteenth)
        home = folder / f"{number} Shardwright - Study {number}"
        home.mkdir()
        _play(home / "audio.wav", notes)
        # Normal drops the chords and the holds.
        melody = list({start: (start, start, lane) for start, _, lane in reversed(notes)}.values())[::-1]
        for name, difficulty, played in (("Normal", 5, melody), ("Hard", 8, notes)):
            text = _chart(number, name, difficulty, keys, sixteenth, played)
            (home / f"{name}.osu").write_bytes(text.encode())
        if number == _SONGS:  # A download that stopped within a line, for the ledger to show.
            (home / "Broken.osu").write_bytes(text[: text.index(",192,", len(text) // 2) + 3].encode())


def _compose(random: Random, keys: int, sixteenth: int) -> list[Note]:
    notes, time, lane = [], _START, 0
    while time < (_SECONDS - 2) * 1000:
        for position, length in enumerate(_RHYTHMS[int(random.random() * len(_RHYTHMS))]):
            lane = (lane + (1, 1, 1, 2, -1)[int(random.random() * 5)]) % keys
            notes.append((time, time + (2 * sixteenth if length == 4 else 0), lane))
            if position == 0 and keys > 1 and random.random() < 0.5:
                notes.append((time, time, (lane + keys // 2) % keys))
            time += length * sixteenth
    return notes


def _play(path: Path, notes: list[Note]) -> None:
    sound = np.zeros(_SECONDS * _RATE, np.int64)
    for start, end, lane in notes:
        tick = np.arange((end - start + 80) * _RATE // 1000)
        triangle = np.abs(tick * (330 + 220 * lane) % _RATE * 4 - 2 * _RATE) - _RATE
        at = start * _RATE // 1000
        sound[at : at + len(tick)] += triangle * (len(tick) - tick) // (len(tick) * 3)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes(sound.astype("<i2").tobytes())


def _chart(number: int, name: str, difficulty: int, keys: int, sixteenth: int, notes: list[Note]) -> str:
    lines = [
        "osu file format v14",
        "[General]\nAudioFilename: audio.wav\nMode: 3",
        f"[Metadata]\nTitle:Study {number}\nArtist:Shardwright\nCreator:Shardwright\nVersion:{name}",
        f"BeatmapSetID:{number}",
        f"[Difficulty]\nCircleSize:{keys}\nOverallDifficulty:{difficulty}",
        f"[TimingPoints]\n{_START},{4 * sixteenth},4,1,0,100,1,0",
        "[HitObjects]",
    ]
    for start, end, lane in notes:
        kind = f"128,0,{end}:" if end > start else "1,0,"
        lines.append(f"{(2 * lane + 1) * 256 // keys},192,{start},{kind}0:0:0:0:")
    return "\n".join(lines) + "\n"

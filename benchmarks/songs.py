"""Generates Songs folders with the shape of real ones: stereo MP3 and Ogg at 44.1 kHz, four charts a song."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measure import made_once

RATE = 44100
EVENTS_PER_SECOND = (3.5, 5.5, 7.5, 9.5)  # About 960 samples a chart, as real 4K sets have.


def library(folder: Path, sets: int, seconds: tuple[int, int], distinct_audio: bool = True) -> Path:
    """Made once. Without `distinct_audio`, sets link to ten files; each set is still a unit of its own."""

    def write(folder: Path) -> None:
        songs = sets if distinct_audio else 10
        with ProcessPoolExecutor() as pool:
            for numbers in (range(songs), range(songs, sets)):
                list(pool.map(partial(_write_set, folder, seconds, songs), numbers))

    return made_once(folder, write)


def _write_set(folder: Path, seconds: tuple[int, int], songs: int, number: int) -> None:
    song = number % songs
    random = np.random.default_rng(song)
    length = int(random.integers(*seconds))
    home, audio = folder / f"{number} Artist - Song {number}", "audio.ogg" if song % 5 == 4 else "audio.mp3"
    home.mkdir(parents=True, exist_ok=True)
    (home / audio).unlink(missing_ok=True)
    if song == number:
        _write_audio(home / audio, random, length)
    else:
        os.link(folder / f"{song} Artist - Song {song}" / audio, home / audio)
    random = np.random.default_rng([number, 1])
    beat = 60_000 / random.integers(150, 220)
    for level, density in enumerate(EVENTS_PER_SECOND):
        grid = np.arange(1000, (length - 2) * 1000, beat / 4)
        times = np.sort(random.choice(grid, min(int(density * length), len(grid)), replace=False)).astype(int)
        notes = [
            f"{64 + 128 * lane},192,{time}," + (f"128,0,{time + int(beat)}:" if hold else "1,0,") + "0:0:0:0:"
            for time, hold in zip(times, random.random(len(times)) < 0.1, strict=True)
            for lane in random.permutation(4)[: 1 + (random.random() < 0.4)]
        ]
        header = (
            f"osu file format v14\n[General]\nAudioFilename: {audio}\nMode: 3\n[Metadata]\nTitle:Song {number}\n"
            f"Artist:Artist\nVersion:Level {level}\nBeatmapSetID:{number + 1}\n[Difficulty]\nCircleSize:4\n"
            f"OverallDifficulty:{5 + level}\n[TimingPoints]\n1000,{beat},4,1,0,100,1,0\n[HitObjects]\n"
        )
        (home / f"Level {level}.osu").write_text(header + "\n".join(notes) + "\n")


def _write_audio(path: Path, random: np.random.Generator, seconds: int) -> None:
    """Tones over decaying noise, which costs a decoder as much as music does."""
    time = np.arange(RATE // 4) / RATE
    quality = {"bitrate_mode": "CONSTANT", "compression_level": 0.45} if path.suffix == ".mp3" else {}
    with soundfile.SoundFile(path, "w", RATE, 2, **quality) as file:
        for _ in range(seconds * 4):
            tones = np.sin(2 * np.pi * random.uniform(80, 2500, 2) * time[:, None])
            file.write((0.25 * tones + 0.08 * random.standard_normal((len(time), 2))) * np.exp(-6 * time)[:, None])

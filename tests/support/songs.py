"""Small beatmap sets."""

import zipfile
from random import Random

import numpy as np
import soundfile

RATE = 22050
SECONDS = 9


def taps(seed=0, count=45, keys=4, steps=(125, 125, 250)):
    """(time, lane) pairs on the grid of the default timing point, with some chords."""
    random, time, notes = Random(seed), 1000, []
    for _ in range(count):
        notes += [(time, lane) for lane in random.sample(range(keys), min(keys, random.choice((1, 1, 2))))]
        time += random.choice(steps)
    return notes


def chart(notes=None, keys=4, timing=("0,500,4,1,0,100,1,0",), version=14, **settings):
    """A note is (time, lane), (time, lane, end) or a finished line."""
    values = {"AudioFilename": "audio.wav", "Mode": 3, "Title": "Song", "Artist": "Artist", "Version": "Normal"}
    values |= {"TitleUnicode": "", "ArtistUnicode": ""}
    values |= {"BeatmapSetID": -1, "CircleSize": keys, "OverallDifficulty": 5, **settings}
    sections = {
        "General": ("AudioFilename", "Mode"),
        "Metadata": ("Title", "Artist", "TitleUnicode", "ArtistUnicode", "Version", "BeatmapSetID"),
        "Difficulty": ("CircleSize", "OverallDifficulty"),
    }
    lines = [f"osu file format v{version}"]
    for section, names in sections.items():
        lines += ["", f"[{section}]", *(f"{name}: {values[name]}" for name in names)]
    lines += ["", "[TimingPoints]", *timing, "", "[HitObjects]"]
    for note in taps(keys=keys) if notes is None else notes:
        if not isinstance(note, str):
            kind = f"128,0,{note[2]}:" if len(note) == 3 else "1,0,"
            note = f"{int((note[1] + 0.5) * 512 / keys)},192,{note[0]},{kind}0:0:0:0:"
        lines.append(note)
    return "\n".join(lines) + "\n"


def sound(seed=0, seconds=SECONDS, rate=RATE):
    """Noise under a gliding tone, so that no two frames are alike."""
    time = np.arange(int(seconds * rate)) / rate
    noise = np.random.RandomState(seed).uniform(-0.05, 0.05, len(time))
    return 0.4 * np.sin(2 * np.pi * (200 + 90 * time) * time) + noise * (1 + np.sin(7 * time))


def write_set(folder, seed=0, charts=None, wave=None, audio="audio.wav", rate=RATE):
    folder.mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / audio, sound(seed) if wave is None else wave, rate)
    if charts is None:
        charts = {
            f"{name}.osu": chart(taps(2 * seed + level), Title=f"Song {seed}", OverallDifficulty=5 + 3 * level)
            for level, name in enumerate(("Easy", "Hard"))
        }
    for name, content in charts.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_library(folder, sets):
    for number in range(sets):
        write_set(folder / f"set {number}", number)


def write_archive(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))

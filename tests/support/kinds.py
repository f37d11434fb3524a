"""A small source for each recipe."""

import shutil
from dataclasses import dataclass
from random import Random
from typing import Any

import soundfile
from PIL import Image

from tests.support.songs import sound, write_set
from tests.support.workspace import REPOSITORY, Workspace


def write_beatmaps(folder, seed):
    return write_set(folder, seed) / "Easy.osu"


def write_table(folder, seed):
    random = Random(seed)
    rows = [f"{seed + random.random():.5f},kind {seed},{row % 2}" for row in range(2)]
    (folder / "rows.csv").write_text("\n".join(["size,kind,label", *rows]))
    return folder / "rows.csv"


def write_captions(folder, seed):
    Image.new("RGB", (9, 7), (seed, 40, 90)).save(folder / "picture.png")
    (folder / "picture.txt").write_text(f"Picture number{seed}.\nAnother caption")
    return folder / "picture.png"


def write_text(folder, seed):
    (folder / "story.txt").write_text(f"Story {seed}. " * (3 + seed % 4))
    return folder / "story.txt"


def write_clips(folder, seed):
    soundfile.write(folder / "clip.wav", sound(seed, 0.1), 16_000)
    return folder / "clip.wav"


@dataclass
class Kind:
    write: Any
    """Fills a folder with one unit, which differs by seed, and returns a file whose loss fails a record."""
    options: dict
    records: int = 1


KINDS = {
    "beatmaps": Kind(write_beatmaps, {"keys": 4}, 2),
    "table": Kind(write_table, {"label": "label"}, 2),
    "captions": Kind(write_captions, {"size": 5}),
    "text": Kind(write_text, {"tokenizer": "bytes", "seq_len": 16}),
    "clips:Clips": Kind(write_clips, {"frames": 500}),
}
UNITS = 10


class Project(Workspace):
    def __init__(self, root, recipe):
        self.kind = KINDS[recipe]
        super().__init__(root, recipe=recipe, options=self.kind.options, split={"val": 0.4})
        shutil.copy(REPOSITORY / "examples/clips.py", root)

    def write(self, name, seed):
        (self.source / name).mkdir(exist_ok=True)
        return self.kind.write(self.source / name, seed)

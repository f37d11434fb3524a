"""Coloured shapes, with captions that say what they are. One image is cut off, for the ledger to show."""

import json
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

FOLLOWS = ()

_SIDE = 48
_COLOURS = {"red": (220, 40, 40), "green": (40, 170, 70), "blue": (50, 90, 230), "yellow": (240, 210, 40)}
_PHRASES = ("A {} {}.", "There is a {} {}!", "One {} {}, on grey")


def write(folder: Path) -> None:
    random, lines = Random(0), []
    for number in range(240):
        x, y, radius, grey, colour, kind = (
            low + int(random.random() * count) for low, count in ((16, 16), (16, 16), (9, 6), (90, 60), (0, 4), (0, 3))
        )
        down, across = np.abs(np.mgrid[:_SIDE, :_SIDE] - np.array([y, x])[:, None, None])
        shapes = {"circle": down**2 + across**2 <= radius**2, "bar": (down < 3) & (across < radius)}
        shapes["cross"] = (np.minimum(down, across) < 2) & (np.maximum(down, across) < radius)
        words, pixels = (list(_COLOURS)[colour], list(shapes)[kind]), np.full((_SIDE, _SIDE, 3), grey, np.uint8)
        pixels[shapes[words[1]]] = _COLOURS[words[0]]
        path = folder / f"{number:03}.bmp"  # Compressed bytes would differ between libraries.
        Image.fromarray(pixels).save(path)
        lines.append(json.dumps({"file_name": path.name, "captions": [phrase.format(*words) for phrase in _PHRASES]}))
    path.write_bytes(path.read_bytes()[:1000])
    (folder / "metadata.jsonl").write_bytes("\n".join(lines).encode() + b"\n")

"""A recipe of your own: WAV clips, labelled by their folder. Beside the config, it is `recipe: clips:Clips`."""

from pathlib import PurePosixPath

import numpy as np
import soundfile

from pipeline import Chunk, Failed, Field, Lookup, Options, Recipe, Record, Unit


class ClipOptions(Options):
    rate: int = 16_000
    frames: int = 16_000


class Clips(Recipe):
    Options = ClipOptions

    def units(self, source):
        for file in source.ending(".wav"):
            yield Unit(file.name, {"clip": file}, data=PurePosixPath(file.name).parent.name)

    def fields(self):
        return {
            "wave": Field("wave", "float32", (self.options.frames,)),
            "label": Field("label", "int64", target=True, step=Lookup("labels", text=True, classes=True)),
        }

    def encode(self, unit):
        wave, rate = soundfile.read(unit.files["clip"].path, self.options.frames, always_2d=True, fill_value=0)
        if rate != self.options.rate:
            raise Failed(f"wrong rate: {rate} Hz, and options.rate is {self.options.rate}")
        yield Chunk([Record()], {"wave": wave.mean(axis=1, dtype=np.float32)[None], "label": [unit.data]})

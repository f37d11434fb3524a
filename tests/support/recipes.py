"""A recipe whose files say what it should do."""

import json
import os
import time

import numpy as np

from pipeline import Affine, Chunk, Field, Lookup, Recipe, Record, Scale, Span, Unit


class Scripted(Recipe):
    def units(self, source):
        return [Unit(file.name, {"script": file}, prefix=file.name + ":") for file in source.files]

    def fields(self):
        return {"a": Field("a", "float32", (2,)), "b": Field("b", "int64", target=True, span=Span("start"))}

    def encode(self, unit):
        script = json.loads(unit.files["script"].read_bytes())
        if script.get("crashes"):
            os.abort()
        if place := script.get("hangs"):
            sum(range(10**13)) if place == "in a decoder" else time.sleep(999)  # The first holds the GIL.
        if "needs" in script:
            os.stat(script["needs"])
        if gate := script.get("waits_for"):
            with open(f"{gate}.waiting", "a") as note:
                print(os.getpid(), os.environ.get("RAY_RAYLET_PID"), file=note)
            while not os.path.exists(gate):
                time.sleep(0.05)
        size, failed = script.get("records", 1), script.get("failed", 0)
        arrays = {"a": np.ones((size, 2), "float32"), "b": np.arange(size), "start": np.arange(size)}
        arrays["start"] += script.get("shift", 0)
        for name, layout in script.get("arrays", {}).items():
            arrays[name] = layout and np.zeros((size, *layout[1:]), layout[0])
        records = [Record(str(at), 1, failed_samples=script.get("failed_samples", 0)) for at in range(size)]
        records += [Record(f"bad {at}", 0, "failed", "scripted: as told") for at in range(failed)]
        order = sorted(arrays, reverse=script.get("reverse", False))
        yield Chunk(records, {name: arrays[name] for name in order if arrays[name] is not None})


class Unreadable(Scripted):
    def fields(self):
        return {**super().fields(), "c": Field("a", "float32", (3, 2), span=Span("start", length=1))}


def write_scripts(space, **scripts):
    for name, script in scripts.items():
        (space.source / name).write_text(json.dumps(script))


class Wide(Recipe):
    """A file `FIRST COUNT` gives that many samples of 16 kB, each of which says which it is."""

    keys = ("own",)

    def units(self, source):
        return [Unit(file.name, {"range": file}, prefix=file.name + ":") for file in source.files]

    def fields(self):
        kind = Field("kind", "int64", target=True, step=Lookup("kind"))
        return {"features": Field("features", "float32", (4096,)), "kind": kind}

    def encode(self, unit):
        first, count = map(int, unit.files["range"].read_bytes().split())
        numbers = np.arange(first, first + count)
        records = [Record(f"{n:06}", keys={"own": str(first)}) for n in numbers]
        yield Chunk(records, {"features": np.repeat(numbers.astype("float32")[:, None], 4096, 1), "kind": numbers % 3})


class Odd(Recipe):
    """Each kind of step and span, in shapes that no recipe of ours has. A file holds a seed."""

    def units(self, source):
        return [Unit(file.name, {"seed": file}) for file in source.files]

    def fields(self):
        grid, run = Span("start", -1, 3, 2, 4), Span("start", length=2)
        return {
            "grid": Field("whole", "int64", (2, 3), span=grid),
            "flat": Field("whole", "int64", (6,), span=grid, step=Lookup("whole")),
            "turned": Field(
                "bytes", "float32", (3, 2), span=run, step=Affine(0.3, -1), stored="uint8", channels_last=True
            ),
            "half": Field("bytes", "float16", (2, 3), span=run, step=Affine(0.1), stored="uint8"),
            "scaled": Field("real", "float32", (2, 2), span=run, step=Scale(("a", "b"), wide=("b",))),
            "level": Field("level", "float64", (1,), step=Scale(("c",), "standard")),
            "pairs": Field("pairs", "int64", (2, 2), span=run, step=Lookup(("left", "right"))),
            "words": Field("words", "int64", (2,), span=run, step=Lookup("words", text=True)),
            "word": Field("words", "int64", target=True, span=Span("start"), step=Lookup("words", text=True)),
            "one": Field("one", "float32", target=True, step=Affine(2), stored="int16"),
            "flag": Field("flag", "bool", target=True),
            "alone": Field("level", "float32", target=True, step=Scale(("c",), "standard")),
            "in a row": Field("square", "float32", (4,), step=Affine(3)),
            "square": Field("square", "float32", (2, 2)),
        }

    def encode(self, unit):
        random = np.random.default_rng(int(unit.files["seed"].read_bytes()))
        arrays = {
            "start": random.integers(1, 20, 12),
            "whole": random.choice([-3, 0, 5, 70_000, random.integers(10**6)], 30),
            "bytes": random.integers(256, size=(30, 3), dtype=np.uint8),
            "real": random.choice([np.nan, *random.normal(size=9)], (30, 3)).astype(np.float32),
            "level": random.normal(size=(12, 1)).astype(np.float32),
            "pairs": random.integers(-2, 40, (30, 2)),
            "words": list(map(str, random.integers(50, size=30))),
            "one": random.integers(-99, 99, 12, dtype=np.int16),
            "square": random.random((12, 2, 2), np.float32),
            "flag": random.random(12) < 0.5,
        }
        yield Chunk([Record(samples=12)], arrays)

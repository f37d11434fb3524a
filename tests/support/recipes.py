"""A recipe whose files say what it should do."""

import json
import os
import time

import numpy as np

from pipeline import Chunk, Field, Lookup, Recipe, Record, Span, Unit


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

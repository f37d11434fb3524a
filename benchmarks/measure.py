"""Timing, and the table of results."""

import ctypes
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

HOME = Path(os.environ.get("BENCH_DIR", ".bench")).absolute()
ROWS = HOME / "rows.jsonl"
ROUNDS = 3
MANY_ROUNDS = 15  # Where a round is short, and the ratio near its goal.


class Run(NamedTuple):
    seconds: float
    memory: int
    busy: float
    """Seconds of all cores together."""


def command(*words: object, **environment: object) -> Run:
    """Runs a whole Python command. Memory is the peak of what its processes hold privately, together."""
    settings = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    with tempfile.TemporaryFile("w+") as output:
        start, peak, before = time.perf_counter(), 0, sum(os.times()[2:4])
        child = psutil.Popen([sys.executable, "-m", *map(str, words)], env=settings, stdout=output, stderr=output)
        watcher = threading.Thread(target=child.wait)
        watcher.start()
        while watcher.is_alive():
            with suppress(psutil.Error):
                peak = max(peak, sum(map(private_memory, [child, *child.children(recursive=True)])))
            watcher.join(0.05)
        if child.returncode:
            output.seek(0)
            raise SystemExit(output.read())
    return Run(time.perf_counter() - start, peak, sum(os.times()[2:4]) - before)


def private_memory(process: psutil.Process) -> int:
    """Mapped files are the page cache's, and don't count."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def project(name: str, top: Mapping[str, Any] | None = None, **dataset: Any) -> tuple[Path, Path]:
    """Writes a config with one dataset. Returns it, and where that dataset will be stored."""
    config = HOME / f"{name}.yaml"
    HOME.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"datasets": {name: dataset}, **(top or {})}, default=str))
    return config, HOME / "store" / name


def build(config: Path) -> Run:
    return command("pipeline", "build", PIPELINE_CONFIG=config)


def built(config: Path, store: Path) -> Path:
    """A project's store, brought up to date."""
    build(config)
    return store


def cold_build(config: Path) -> Run:
    shutil.rmtree(HOME / "store" / config.stem, ignore_errors=True)
    os.sync()
    return build(config)


def consume(batch: Any) -> int:
    """Reads every value once, on this thread. Returns the number of samples."""
    x, y = batch
    for values in (*x.values(), *(y or {}).values()):
        np.maximum.reduce(values.numpy(), None)
    return len(values)


def rate(batches: Iterable[Any], seconds: float = 5, step: Callable[[Any], int] = consume) -> float:
    """Samples a second, over an epoch or, where that takes longer, this many seconds of one."""
    samples, start = 0, time.perf_counter()
    for batch in batches:
        samples += step(batch)
        if time.perf_counter() - start > seconds:
            break
    return samples / (time.perf_counter() - start)


def side_by_side(contenders: Mapping[str, Callable[[], Any]], turns: int = ROUNDS) -> dict[str, Any]:
    """The median of each one's figure, or list of figures, in turns, after a round that warms the caches."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(1 + turns)]
    return {name: np.median([each[name] for each in rounds[1:]], axis=0).tolist() for name in contenders}


def disk(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def in_markdown(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def in_brief(number: float) -> str:
    scale, unit = next((each for each in ((1e6, "M"), (1e3, "k")) if number >= each[0]), (1, ""))
    return f"{number / scale:.{1 if 1 < scale > number / 20 else 0}f}{unit}"


def record(table: str, cells: list[str], bar: tuple[str, float, float] | None = None) -> None:
    print(in_markdown(cells), flush=True)
    with ROWS.open("a") as file:
        print(json.dumps({"table": table, "cells": cells, "bar": bar}), file=file)


def report(work: str, ours: str, peer: str, ratio: float, goal: float | None = None, at_most: bool = False) -> None:
    met = goal is None or (ratio <= goal if at_most else ratio >= goal)
    target = "" if goal is None else f"{'at most ' * at_most}{goal:g}x{'' if met else ', **missed**'}"
    is_race = goal and goal >= 1 and not at_most and "MB" not in ours
    bar = (f"{work}: {peer.rpartition(':')[0]}".replace("`", ""), ratio, goal or 0)
    record("ratios", [work, ours, peer, f"{ratio:.2f}x", target], bar if is_race else None)


def report_rates(work: str, peer: str, rates: Mapping[str, float], goal: float | None) -> None:
    ours, theirs = rates["ours"], rates["peer"]
    report(work, f"{in_brief(ours)} samples/s", f"{peer}: {in_brief(theirs)}", ours / theirs, goal)


def keep_memory() -> None:
    """glibc may hand each large batch back to the system, which slows a peer up to fivefold, and us not at all."""
    for setting, value in ((-1, 1 << 30), (-4, 0)):  # M_TRIM_THRESHOLD and M_MMAP_MAX.
        ctypes.CDLL(None).mallopt(setting, value)


def race(
    work: str,
    ours: Iterable[Any],
    peer: str,
    theirs: Callable[[], Iterable[Any]],
    goal: float | None,
    seconds: float = 2,
    turns: int = ROUNDS,
) -> None:
    keep_memory()
    rates = side_by_side({"ours": lambda: rate(ours, seconds), "peer": lambda: rate(theirs(), seconds)}, turns)
    report_rates(work, peer, rates, goal)


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    if not (done := path.with_name(path.name + ".done")).exists():
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
        done.touch()
    return path

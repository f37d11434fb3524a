"""Timing, and the table of results."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

HOME = Path(os.environ.get("BENCH_DIR", ".bench")).absolute()
ROUNDS = 3


def command(*words: object, **environment: object) -> float:
    """Seconds for a whole Python command."""
    settings = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *map(str, words)], env=settings, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def project(name: str, **dataset: Any) -> tuple[Path, Path]:
    """Writes a config with one dataset. Returns it, and where that dataset will be stored."""
    config = HOME / f"{name}.yaml"
    HOME.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"datasets": {name: dataset}}, default=str))
    return config, HOME / "store" / name


def build(config: Path) -> float:
    return command("pipeline", "build", PIPELINE_CONFIG=config)


def rate(batches: Iterable[Any], seconds: float = 5) -> float:
    """Samples a second, over an epoch or, where that takes longer, this many seconds of one."""
    samples, start = 0, time.perf_counter()
    for _, y in batches:
        samples += len(next(iter(y.values())))
        if time.perf_counter() - start > seconds:
            break
    return samples / (time.perf_counter() - start)


def side_by_side(contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median for each, in turns, after a round that warms the caches."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(1 + ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in contenders}


def disk(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def report(work: str, ours: str, peer: str, ratio: float, goal: float | None = None, at_most: bool = False) -> None:
    met = goal is None or (ratio <= goal if at_most else ratio >= goal)
    target = "" if goal is None else f"{'at most ' * at_most}{goal:g}x{'' if met else ', **missed**'}"
    print(f"| {work} | {ours} | {peer} | {ratio:.2f}x | {target} |", flush=True)

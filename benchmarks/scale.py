"""How time and memory grow with the data, and what Ray costs."""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import HOME, Run, build, cold_build, made_once, project, race, report, side_by_side
from benchmarks.songs import library
from benchmarks.tables import table
from pipeline import load_bundle
from pipeline.build.context import Build
from pipeline.build.steps import STEPS
from pipeline.config.load import load_project
from tests.support.services import ray_cluster

_SHARD_PER_FILE = """
from pipeline.recipes.table.recipe import Table
from pipeline.store import packer

class Unpacked(Table):
    def encode(self, unit):
        for number, chunk in enumerate(super().encode(unit)):
            packer.SHARD_BYTES = 1 << 30 if number else 1
            yield chunk
"""


def growth() -> None:
    def songs(sets: int) -> Path:
        source = library(HOME / f"linked-{sets}", sets, (90, 210), False)
        return project(f"linked-{sets}", recipe="beatmaps", source=source, options={"keys": 4})[0]

    sizes = {
        ("1M rows", "10M rows"): [table(rows, 12, 3)[0] for rows in (1_000_000, 10_000_000)],
        ("100 songs", "1,000 songs"): [songs(100), songs(1000)],
    }
    for (small, large), configs in sizes.items():
        few, many = map(cold_build, configs)
        ratio = many.seconds / few.seconds
        report(f"cold build, {large}", f"{many.seconds:.1f} s", f"{small}: {few.seconds:.1f} s", ratio, 11, True)
        report("its peak memory", f"{many.memory / 1e9:.2f} GB", "2 GB", many.memory / 2e9, 1, True)
        if large == "10M rows":
            _second_version(configs[1], many)
        shutil.rmtree(HOME / "store" / configs[1].stem)


def _second_version(config: Path, first: Run) -> None:
    """It is also checked against the first."""
    sources = [config.with_suffix(".csv"), table(100, 12, 3)[0].with_suffix(".csv")]
    run = build(project(config.stem, recipe="table", source=sources, options={"label": "label"})[0])
    report(
        "the next, with 100 rows more",
        f"{run.seconds:.1f} s",
        f"the cold one: {first.seconds:.1f} s",
        run.seconds / first.seconds,
    )
    report("its peak memory", f"{run.memory / 1e9:.2f} GB", "2 GB", run.memory / 2e9, 1, True)


def _in_files(count: int) -> Path:
    """The rows of the 500k x 64 table."""

    def write(folder: Path) -> None:
        header, *lines = table(500_000, 64)[0].with_suffix(".csv").read_text().splitlines(keepends=True)
        folder.mkdir()
        for number, rows in enumerate(np.array_split(np.arange(len(lines)), count)):
            (folder / f"{number:04}.csv").write_text("".join([header, *lines[rows[0] : rows[-1] + 1]]))

    return made_once(HOME / f"files-{count}", write)


def shards() -> None:
    loaders = {}
    (HOME / "unpacked.py").write_text(_SHARD_PER_FILE)
    for count in (10, 2000):
        config, store = project(
            f"shards-{count}", recipe="unpacked:Unpacked", source=_in_files(count), options={"label": "label"}
        )
        cold_build(config)
        assert len(list(store.glob("shards/*.records.parquet"))) == count
        loaders[count] = load_bundle(store, batch_size=256).train_loader
    race("500k x 64 table in 2,000 shards", loaders[2000], "in 10", lambda: loaders[10], 0.8)


def _steps(config: Path) -> float:
    """In this process, whose workers the first round starts."""
    shutil.rmtree(HOME / "store" / config.stem, ignore_errors=True)
    start, dataset = time.perf_counter(), Build(load_project(config), config.stem)
    for step in STEPS:
        step.run(dataset)
    return time.perf_counter() - start


def ray() -> None:
    works = {
        "100 songs": {
            "recipe": "beatmaps",
            "source": library(HOME / "songs-100", 100, (90, 210)),
            "options": {"keys": 4},
        },
        "a table in 10 files": {"recipe": "table", "source": _in_files(10), "options": {"label": "label"}},
    }
    cores = len(os.sched_getaffinity(0))
    with (
        tempfile.TemporaryDirectory() as home,
        ray_cluster(Path(home), {}, (cores - cores // 2, cores // 2)) as cluster,
    ):
        engines = {"local": "local", "ray": {"ray": {"address": cluster.address}}}
        for work, dataset in works.items():
            configs = {name: project(f"on-{name}", {"engine": each}, **dataset)[0] for name, each in engines.items()}
            local, ray = side_by_side({name: partial(_steps, config) for name, config in configs.items()}, 2).values()
            report(f"{work} on two Ray nodes", f"{ray:.1f} s", f"local engine: {local:.1f} s", ray / local, 1.25, True)


BENCHMARKS = (growth, shards, ray)

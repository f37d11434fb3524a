"""Every recipe through every interface, small and large, and in shapes that nothing was tuned for."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import captions, script_cache, text
from benchmarks.beatmaps import built_songs
from benchmarks.measure import (
    HOME,
    MANY_ROUNDS,
    built,
    cold_build,
    command,
    in_brief,
    made_once,
    project,
    rate,
    record,
    report_rates,
    side_by_side,
)
from benchmarks.peers import as_tensordict, race_bare_loop, race_table
from benchmarks.songs import library
from benchmarks.tables import built_table, table
from pipeline import load_bundle, open_manifest
from tests.support.scripts import write_cache

_MOST_EXPORTED = 1_500_000_000
_LARGE_BATCH = 100_000  # Values.
_MOST_BATCH = 500_000_000
_REPORTS = ("status", "show {}", "failures {}", "diff {} latest", "verify {}", "gc")
COLUMNS = ("data", "samples", "build", "materialize", "export", *(each.split()[0] for each in _REPORTS))
COLUMNS += ("batch 1", "256", "4,096", "stages", "`dataset[i]`")


def _tiny_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(50_000):
        (home := folder / str(number // 500)).mkdir(parents=True, exist_ok=True)
        (home / f"{number}.txt").write_bytes(random.integers(97, 123, 200, np.uint8).tobytes())


def _filtered() -> tuple[Path, Path]:
    source = table(1_000_000, 12, 3)[0].with_suffix(".csv")  # x0 is normal, with a deviation of 100.
    return project("filtered", recipe="table", source=source, options={"label": "label"}, filter=[["x0", ">", 232.6]])


def _projects() -> Iterator[tuple[str, tuple[Path, Path]]]:
    def demo(recipe: str, **options: Any) -> tuple[Path, Path]:
        return project(f"demo-{recipe}", recipe=recipe, source="builtin:demo", options=options)

    yield "beatmaps, demo", demo("beatmaps")
    songs = library(HOME / "songs-100", 100, (90, 210))
    yield "100 songs", project("songs", recipe="beatmaps", source=songs, options={"keys": 4})
    yield "table, demo", demo("table", label="churned")
    yield "one 1 GB file, 10M x 16", table(10_000_000, 12, 3)
    yield "2M x 3", table(2_000_000, 2)
    yield "20k x 2,000", table(20_000, 1999)
    yield "1% of 1M x 16", _filtered()
    yield "captions, demo", demo("captions", size=64)
    yield "COCO", captions.pictures()
    yield "text, demo", demo("text", tokenizer="bytes", seq_len=128)
    yield "40,000 documents", text.documents()
    files, options = made_once(HOME / "tiny", _tiny_files), {"tokenizer": "bytes", "seq_len": 1024}
    yield "50,000 tiny files", project("tiny", recipe="text", source=files, options=options)
    small = made_once(HOME / "small-cache", write_cache)
    source = next(small.rglob("train.yaml"))
    yield "script cache, small", project("small", recipe="script_cache", source=source, checks={"failure_count": "off"})
    yield "script cache, 1.3 GB", script_cache.cache()


def _by_index(dataset: Any, in_order: bool = False) -> float:
    indices = range(len(dataset))[:5000] if in_order else np.random.default_rng(0).integers(len(dataset), size=2000)
    start = time.perf_counter()
    for index in map(int, indices):
        dataset[index]
    return len(indices) / (time.perf_counter() - start)


def _warm(loader: Any) -> float:
    rate(loader, 0.5)
    return max(rate(loader, 0.7) for _ in range(2))


def matrix() -> None:
    for name, (config, store) in _projects():
        run, cold = partial(command, PIPELINE_CONFIG=config), cold_build(config)
        train, flat = (manifest := open_manifest(store)).split("train"), HOME / "flat"
        size = sum(field.sample_bytes for field in manifest.fields.values())
        runs = [cold, run("dagster", "asset", "materialize", "-m", "pipeline.definitions", "--select", "*")]
        runs += [size * len(train) < _MOST_EXPORTED and run("pipeline", "export", store.name, "--to", flat)]
        runs += [run("pipeline", *words.format(store.name).split()) for words in _REPORTS]
        shutil.rmtree(flat, ignore_errors=True)
        loaders = [
            load_bundle(store, batch_size=n).train_loader if n * size < _MOST_BATCH else None for n in (1, 256, 4096)
        ]
        loaders += [train.shuffle(0, max(len(train) // 8, 1)).batch(256).map(lambda x, y: (x, y)).loader()]
        rates = [None if each is None else _warm(each) for each in loaders] + [_by_index(loaders[0].dataset)]
        cells = [f"{each.seconds:.1f}" if each else "" for each in runs] + [
            in_brief(each) if each else "" for each in rates
        ]
        record("interfaces", [name, in_brief(len(train)), *cells])


def odd_shapes() -> None:
    usual = table(500_000, 64)
    for work, (config, store), size in (
        ("2M x 3 table, batch 256", table(2_000_000, 2), 256),
        ("20k x 2,000 table, batch 256", table(20_000, 1999), 256),
        ("1% of 1M x 16, batch 256", _filtered(), 256),
        ("500k x 64 table, batch 1", usual, 1),
        ("500k x 64 table, batch 4,096", usual, 4096),
    ):
        command("pipeline", "build", PIPELINE_CONFIG=config)
        mapped, _ = race_table(work, store, size)
        if size * mapped["features"].shape[1] >= _LARGE_BATCH:
            loader = load_bundle(store, batch_size=size).train_loader
            race_bare_loop("their features alone, in a bare loop", loader, "features", mapped)


def indexing() -> None:
    stores = {"500k x 64 table": built_table(500_000, 64), "beatmaps": built_songs()}
    for name, store in (stores | {"packed text": built(*text.documents())}).items():
        both = {"ours": load_bundle(store).train_loader.dataset, "peer": as_tensordict(store, HOME / "tensordict")}
        for way, in_order in (("in order", True), ("at random", False)):
            rates = side_by_side({who: partial(_by_index, each, in_order) for who, each in both.items()}, MANY_ROUNDS)
            report_rates(f"{name}, `dataset[i]` {way}", "TensorDict memmap", rates, 2)


BENCHMARKS = (odd_shapes, indexing, matrix)

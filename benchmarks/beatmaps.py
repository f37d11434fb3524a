"""The `beatmaps` recipe against its peers."""

import os
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.measure import (
    HOME,
    MANY_ROUNDS,
    build,
    built,
    command,
    consume,
    disk,
    project,
    race,
    rate,
    report,
    report_rates,
    side_by_side,
)
from benchmarks.peers import PerSample, as_tensordict, indexed_by_batch, race_bare_loop
from benchmarks.songs import library
from pipeline import load_bundle, open_manifest


def _project(name: str, songs: Path) -> tuple[Path, Path]:
    return project(name, recipe="beatmaps", source=songs, options={"keys": 4})


def _songs() -> Path:
    return library(HOME / "songs-100", 100, (90, 210))


def cold_build() -> None:
    songs, cache = _songs(), HOME / "plain"
    config, store = _project("songs", songs)
    shutil.rmtree(store, ignore_errors=True)
    shutil.rmtree(cache, ignore_errors=True)
    for path in songs.rglob("*.*"):  # Both start with the source in the page cache.
        path.read_bytes()
    ours = build(config).seconds
    theirs = command("benchmarks.plain_script", songs, cache, OMP_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1).seconds
    report("cold build, 100 songs", f"{ours:.1f} s", f"plain script: {theirs:.1f} s", theirs / ours, 4)
    ours, theirs = disk(store), disk(cache)
    report("its disk", f"{ours / 1e6:,.0f} MB", f"plain script: {theirs / 1e6:,.0f} MB", theirs / ours, 20)
    _check_same_samples(store, cache)
    shutil.rmtree(cache)


def _check_same_samples(store: Path, cache: Path) -> None:
    manifest = open_manifest(store)
    first = next(row for row in manifest.records().to_pylist() if row["split"] == "train")
    theirs = torch.load(cache / f"{first['sample_id'].replace('/', '_')}.pt", weights_only=False)
    assert len(theirs) == first["samples"]
    x, y = next(iter(manifest.split("train").batch(len(theirs)).loader()))
    for name, tolerance in (("audio_window", 0.05), ("grid_stats", 1e-6), ("past_lane_mask_id", 0)):
        np.testing.assert_allclose(x[name], [each[name] for each, _ in theirs], atol=tolerance)
    assert [manifest.vocab("delta_tick")[i] for i in y["delta_tick"]] == [each["delta_tick"] for _, each in theirs]


def built_songs() -> Path:
    return built(*_project("songs", _songs()))


def epoch() -> None:
    store = built_songs()
    ours = {size: load_bundle(store, batch_size=size).train_loader for size in (16, 256)}
    mapped = as_tensordict(store, HOME / "tensordict")
    os.sync()
    race(
        "beatmaps, batch 256", ours[256], "TensorDict memmap", lambda: indexed_by_batch(mapped, 256), 2, 2, MANY_ROUNDS
    )
    race_bare_loop("their windows alone, in a bare loop", ours[256], "audio_window", mapped)
    mapped = None
    shutil.rmtree(HOME / "tensordict")
    dataset = PerSample(store)
    for size, loader in ours.items():
        race(f"beatmaps, batch {size}", loader, "per-sample `Dataset`", partial(DataLoader, dataset, size, True), 10)
    ceiling = side_by_side({"ours": lambda: rate(ours[256]), "peer": _plain_copies})
    report_rates("beatmaps, batch 256", "copying ready windows within RAM", ceiling, None)


def _plain_copies() -> float:
    """What this machine's memory allows, with every core: no order, no other fields, no conversion."""
    windows, indices = torch.ones(50_000, 80 * 64), torch.randint(50_000, (800, 256))
    outputs, start = [torch.ones(256, 80 * 64) for _ in range(2)], time.perf_counter()
    for number, batch in enumerate(indices):
        consume(({"windows": torch.index_select(windows, 0, batch, out=outputs[number % 2])}, None))
    return indices.numel() / (time.perf_counter() - start)


def unchanged_build() -> None:
    configs = {n: _project(f"sets-{n}", library(HOME / f"short-{n}", n, (20, 40), False))[0] for n in (10, 1000)}
    times = side_by_side({str(n): lambda config=config: build(config).seconds for n, config in configs.items()})
    few, many = times.values()
    report("build with nothing changed, 1,000 sets", f"{many:.2f} s", f"10 sets: {few:.2f} s", many / few, 1.5, True)


BENCHMARKS = (cold_build, epoch, unchanged_build)

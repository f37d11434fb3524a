"""The `table` recipe against its peers."""

import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from tensordict import TensorDict
from torch.utils.data import DataLoader

from benchmarks import measure
from benchmarks.measure import HOME, built, command, made_once, project, race, report, side_by_side
from benchmarks.peers import PerSample, race_table
from pipeline import load_bundle
from pipeline.machine import cores

BATCH = 256


def table(rows: int, numeric: int, text: int = 0) -> tuple[Path, Path]:
    """A project whose CSV has decimals and, in every third column, whole numbers."""

    def write(path: Path) -> None:
        random, words = np.random.default_rng(0), pa.array([f"kind {n}" for n in range(50)])
        with path.open("wb") as file:
            for start in range(0, rows, 100_000):
                size = min(rows - start, 100_000)
                columns = {f"x{n}": random.normal(n, 100, size).round(0 if n % 3 == 2 else 3) for n in range(numeric)}
                columns |= {f"c{n}": words.take(random.integers(50, size=size)) for n in range(text)}
                options = pa.csv.WriteOptions(include_header=not start, quoting_style="none")
                pa.csv.write_csv(pa.table({**columns, "label": random.integers(2, size=size)}), file, options)

    name = f"table-{rows}x{numeric}-{text}"
    return project(name, recipe="table", source=made_once(HOME / f"{name}.csv", write), options={"label": "label"})


def built_table(rows: int, columns: int) -> Path:
    return built(*table(rows, columns))


def epoch() -> None:
    store = built_table(500_000, 64)
    ours, work = load_bundle(store, batch_size=BATCH).train_loader, "500k x 64 table, batch 256"
    mapped, arrays = race_table(work, store, BATCH)
    race(work, ours, "per-sample `Dataset`", partial(DataLoader, PerSample(store), BATCH, True), None)
    flat = {
        name: pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) if v.ndim > 1 else v
        for name, v in arrays.items()
    }
    for name, peer in {"Hugging Face datasets": _datasets, "Lance": _lance, "LitData": _litdata}.items():
        folder = HOME / "peer"
        shutil.rmtree(folder, ignore_errors=True)
        batches = peer(pa.table(flat), mapped, folder)
        _check_same_values(next(iter(batches()))[0], arrays)
        race(work, ours, name, batches, 40)


def _check_same_values(batch: Any, arrays: dict[str, Any]) -> None:
    assert batch["features"].shape == (BATCH, 64)
    assert (arrays["features"] == batch["features"][-1].numpy()).all(axis=1).any()


def _datasets(flat: pa.Table, mapped: TensorDict, folder: Path) -> Any:
    import datasets

    datasets.Dataset(flat).save_to_disk(folder)
    dataset = datasets.load_from_disk(str(folder)).with_format("torch")
    return lambda: ((dataset[rows.tolist()], None) for rows in torch.randperm(len(dataset)).split(BATCH))


def _lance(flat: pa.Table, mapped: TensorDict, folder: Path) -> Any:
    import lance

    dataset = lance.write_dataset(flat, folder)

    def batches() -> Iterator[Any]:
        for rows in torch.randperm(len(flat)).split(BATCH):
            columns = dataset.take(rows.tolist()).combine_chunks()
            lists = {name: columns[name].chunk(0).flatten() for name in ("features", "weights")}
            parts = {**lists, "labels": columns["labels"]}
            yield {name: torch.tensor(part.to_numpy()).view(len(rows), -1) for name, part in parts.items()}, None

    return batches


def _litdata(flat: pa.Table, mapped: TensorDict, folder: Path) -> Any:
    import litdata
    from litdata.streaming import Cache

    folder.mkdir()
    cache, arrays = Cache(str(folder), chunk_bytes="64MB"), {name: values.numpy() for name, values in mapped.items()}
    for row in range(len(flat)):
        cache[row] = {
            "features": arrays["features"][row],
            "labels": int(arrays["labels"][row]),
            "weights": arrays["weights"][row],
        }
    cache.done()
    cache.merge()
    loader = litdata.StreamingDataLoader(litdata.StreamingDataset(str(folder), shuffle=True), batch_size=BATCH)
    return lambda: ((batch, None) for batch in loader)


def _surprising(source: Path) -> Path:
    """A project with the same rows, and a last one that makes a column too wide for float32."""

    def write(path: Path) -> None:
        with shutil.copyfile(source, path).open("a") as file:
            print("123456789.125", *[0] * 11, *["kind 0"] * 3, 0, sep=",", file=file)

    path = made_once(HOME / "surprising.csv", write)
    return project(path.stem, recipe="table", source=path, options={"label": "label"})[0]


def cold_build() -> None:
    (config, _), runs = table(5_000_000, 12, 3), []
    source = config.with_suffix(".csv")

    def ours() -> float:
        runs.append(measure.cold_build(config))
        return runs[-1].seconds

    def floor() -> float:
        start = time.perf_counter()
        pa.csv.read_csv(source)
        return time.perf_counter() - start + measure.cold_build(table(100, 12, 3)[0]).seconds

    contenders = {
        "ours": ours,
        "peer": lambda: command("benchmarks.pandas_script", source, HOME / "pandas").seconds,
        "floor": floor,
        "late": lambda: measure.cold_build(_surprising(source)).seconds,
    }
    times = side_by_side(contenders, 5)

    def against_pandas(work: str, name: str, goal: float | None = None) -> None:
        report(work, f"{times[name]:.1f} s", f"pandas: {times['peer']:.1f} s", times["peer"] / times[name], goal)

    against_pandas("cold build, 5M x 16 CSV", "ours", 1)
    peak, busy = max(run.memory for run in runs), statistics.median(run.busy for run in runs[1:])
    report("its peak memory", f"{peak / 1e9:.2f} GB", "2 GB", peak / 2e9, 1, at_most=True)
    report(
        "its work, spread over all cores",
        f"{busy / cores():.1f} s",
        f"pandas: {times['peer']:.1f} s",
        times["peer"] * cores() / busy,
    )
    against_pandas("a build of 100 rows, plus Arrow parsing those 5M once", "floor")
    against_pandas("the 5M, where the last row changes the schema", "late")


BENCHMARKS = (epoch, cold_build)

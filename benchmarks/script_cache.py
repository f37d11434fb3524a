"""An imported cache, against unpickling and probing every sample at each start."""

import csv
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.measure import (
    HOME,
    built,
    command,
    consume,
    made_once,
    private_memory,
    project,
    report,
    side_by_side,
)
from pipeline import load_bundle

SHARDS, RECORDS, PAIRS = 10, 12, 500  # 1.3 GB


def _write(root: Path) -> None:
    random, index = np.random.default_rng(0), []
    root.mkdir()

    def pair() -> Any:
        *past, y = ({"delta_tick": int(d), "lane_mask": int(m)} for d, m in random.integers(1, 100, (33, 2)))
        return {
            "past_events": past,
            "grid_stats": random.random(10, "f4"),
            "audio_window": random.random((80, 64), "f4"),
        }, y

    for shard in range(SHARDS):
        names = [f"{shard}-{number}" for number in range(RECORDS)]
        records = [
            {"sample_id": n, "valid": True, "payload": {"samples": [pair() for _ in range(PAIRS)]}} for n in names
        ]
        torch.save({"schema_version": 1, "records": records}, root / f"{shard}.pt", pickle_protocol=4)
        index += [f"{name},./{shard}.pt,true" for name in names]
    (root / "index.csv").write_text("\n".join(["sample_id,shard_path,valid", *index]))
    for name, rows in (("train", index[1:]), ("val", index[:1])):
        (root / f"{name}.csv").write_text("\n".join(["sample_id", *(row.partition(",")[0] for row in rows)]))
    (root / "train.yaml").write_text(
        "cache: {cache_index_path: index.csv}\nsplit: {train_path: train.csv, val_path: val.csv}"
    )


class _Unpickled(torch.utils.data.Dataset[Any]):
    def __init__(self, root: Path) -> None:
        shards = {row["shard_path"] for row in csv.DictReader((root / "index.csv").read_text().splitlines())}
        records = (each for path in shards for each in torch.load(root / path, weights_only=False)["records"])
        self.pairs = [pair for record in records for pair in record["payload"]["samples"]][PAIRS:]
        self.ids = {delta: delta + 1 for delta in range(1, 100)}
        for at in range(len(self)):
            self[at]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, at: int) -> Any:
        x, y = self.pairs[at]
        inputs = {name: torch.from_numpy(x[name]) for name in ("grid_stats", "audio_window")}
        inputs["past_delta_id"] = torch.tensor([self.ids[each["delta_tick"]] for each in x["past_events"]])
        inputs["past_lane_mask_id"] = torch.tensor([each["lane_mask"] for each in x["past_events"]])
        return inputs, {
            "delta_tick": torch.tensor(self.ids[y["delta_tick"]]),
            "lane_mask": torch.tensor(y["lane_mask"]),
        }


def _measure(which: str, place: Path) -> list[float]:
    """Seconds to the first batch, seconds for an epoch, and private bytes beyond those of the imports."""
    memory, start = private_memory(psutil.Process()), time.perf_counter()
    loader = (
        load_bundle(place).train_loader if which == "ours" else torch.utils.data.DataLoader(_Unpickled(place), 16, True)
    )
    next(iter(loader))
    ready, peak = time.perf_counter(), 0
    for step, batch in enumerate(loader):
        consume(batch)
        peak = max(peak, private_memory(psutil.Process())) if step % 500 == 0 else peak
    return [ready - start, time.perf_counter() - ready, peak - memory]


def cache() -> tuple[Path, Path]:
    return project("script", recipe="script_cache", source=made_once(HOME / "script", _write) / "train.yaml")


def imported() -> None:
    store, root = built(*cache()), HOME / "script"

    def run(which: str, place: Path) -> Any:
        command("benchmarks.script_cache", which, place, HOME / "result.json")
        return json.loads((HOME / "result.json").read_text())

    figures = side_by_side({"ours": lambda: run("ours", store), "peer": lambda: run("peer", root)}, 5).values()
    rows = (
        ("first batch", 20, "{:.3f} s", 1),
        ("epoch, batch 16", 5, "{:.2f} s", 1),
        ("private memory", 10, "{:,.0f} MB", 1e6),
    )
    for (work, goal, layout, unit), ours, theirs in zip(rows, *figures, strict=True):
        report(
            f"1.3 GB script cache, {work}",
            layout.format(ours / unit),
            "unpickling: " + layout.format(theirs / unit),
            theirs / ours,
            goal,
        )


BENCHMARKS = (imported,)

if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]))))

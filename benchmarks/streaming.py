"""Cold epochs from an S3 server on this machine, which shares its cores with the readers."""

import gc
import io
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.captions import images
from benchmarks.measure import HOME, consume, made_once, report, report_rates
from benchmarks.tables import built_table
from pipeline import load_bundle, open_manifest
from tests.support.services import s3_server


def _as_litdata(items: Callable[[], Iterator[dict[str, Any]]], folder: Path) -> None:
    from litdata.streaming import Cache

    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB")
    for number, item in enumerate(items()):
        cache[number] = item
    cache.done()
    cache.merge()


def _rows(store: Path) -> Iterator[dict[str, Any]]:
    for x, y in open_manifest(store).split("train").batch(4096).loader():
        for features, label, weight in zip(
            x["features"].numpy(), y["labels"].tolist(), y["weights"].numpy(), strict=True
        ):
            yield {"features": features, "labels": label, "weights": weight}


def _pictures(store: Path) -> Iterator[dict[str, Any]]:
    """As JPEG, since LitData stores an image again for each caption."""
    for x, y in open_manifest(store).split("train").batch(1).loader():
        pixels = ((x["image"][0].permute(1, 2, 0) + 1) * 127.5).round().byte().numpy()
        Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=95)
        yield {"image": data.getvalue(), "token_ids": y["token_ids"][0].numpy()}


def _decoded(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "image": np.array(Image.open(io.BytesIO(item["image"])))}


def _cold(cache: Path, batches: Callable[[], Iterable[Any]]) -> tuple[float, tuple[int, int], int]:
    """Samples a second from opening to the end of an epoch, their number and targets' sum, and the cache's peak."""
    gc.collect()
    shutil.rmtree(cache, ignore_errors=True)
    os.sync()
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(OSError):
                peak[0] = max(peak[0], sum(path.stat().st_size for path in cache.rglob("*")))

    threading.Thread(target=watch, daemon=True).start()
    start, count, total = time.perf_counter(), 0, 0
    for x in batches():
        count += consume((x, None))
        total += int(x["labels" if "labels" in x else "token_ids"].numpy().sum())
    done.set()
    return count / (time.perf_counter() - start), (count, total), peak[0]


def _theirs(url: str, cache: Path, cap: int, batch: int, workers: int, transform: Any) -> Iterator[Any]:
    import litdata
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Its fastest client has no setting for that.
    settings = {"transform": transform} if transform else {}
    dataset = litdata.StreamingDataset(url, cache_dir=str(cache), shuffle=True, max_cache_size=cap, **settings)
    for x in litdata.StreamingDataLoader(dataset, batch_size=batch, num_workers=workers):
        yield x | {"image": x["image"].to(torch.float32).div_(127.5).sub_(1)} if transform else x


def _ours(url: str, batch: int, buffer: int) -> Iterator[Any]:
    return (x | y for x, y in load_bundle(url, batch_size=batch, shuffle_buffer=buffer).train_loader)


def cold_epoch() -> None:
    rows, pictures = built_table(5_000_000, 64), images()[1]
    works = {
        "5M x 64 table": (rows, _rows, None, 256, 500_000, 1000),
        "COCO": (pictures, _pictures, _decoded, 64, 2000, 1000),
    }
    with tempfile.TemporaryDirectory(dir=HOME) as home, s3_server(Path(home)) as server:
        cache = Path(home, "cache")
        for work, (store, items, transform, batch, buffer, cap) in works.items():
            os.environ.update(server.environment, PIPELINE_CACHE=str(cache), PIPELINE_CACHE_SIZE=f"{cap}MB")
            copy = made_once(HOME / f"litdata-{store.name}", partial(_as_litdata, partial(items, store)))
            ours, theirs = server.upload(store, store.name), server.upload(copy, copy.name)
            rate, count, peak = sorted(_cold(cache, partial(_ours, ours, batch, buffer)) for _ in range(3))[1]
            runs = [_cold(cache, partial(_theirs, theirs, cache, cap * 10**6, batch, n, transform)) for n in (0, 2)]
            assert {each[1] for each in runs} == {count}
            report_rates(f"cold epoch from S3, {work}", "LitData", {"ours": rate, "peer": max(runs)[0]}, 2)
            report("its cache at the fullest", f"{peak / 1e6:,.0f} MB", f"cap: {cap:,} MB", peak / 1e6 / cap, 1, True)


BENCHMARKS = (cold_epoch,)

"""The `text` recipe against its peers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.measure import HOME, built, made_once, project, race
from pipeline import load_bundle

LENGTH, BATCH = 1024, 16


def _write(path: Path) -> None:
    """40,000 documents, of about 600 tokens as web pages have. The loader's speed doesn't depend on which."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        for size in random.lognormal(6, 0.9, 40_000).astype(int) + 1:
            print(json.dumps({"text": random.integers(97, 123, size, np.uint8).tobytes().decode()}), file=file)


def documents() -> tuple[Path, Path]:
    options = {"tokenizer": "bytes", "seq_len": LENGTH}
    return project("text", recipe="text", source=made_once(HOME / "text.jsonl", _write), options=options)


def epoch() -> None:
    import datasets

    bundle = load_bundle(built(*documents()), batch_size=BATCH)
    ((x, y),) = bundle.manifest.split("train").batch(bundle.train_sample_count).loader()
    columns = {n: pa.FixedSizeListArray.from_arrays(v.numpy().ravel(), LENGTH) for n, v in {**x, **y}.items()}
    shutil.rmtree(HOME / "peer", ignore_errors=True)
    datasets.Dataset(pa.table(columns)).save_to_disk(HOME / "peer")
    dataset = datasets.load_from_disk(str(HOME / "peer")).with_format("torch")
    assert torch.equal(dataset[:BATCH]["labels"], y["labels"][:BATCH])

    def batches() -> object:
        return ((dataset[rows.tolist()], None) for rows in torch.randperm(len(dataset)).split(BATCH))

    race(
        "packed text, 1024 tokens, batch 16",
        bundle.train_loader,
        "Hugging Face datasets, packed beforehand",
        batches,
        5,
    )


BENCHMARKS = (epoch,)

"""The `captions` recipe against its peers."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tensordict import TensorDict

from benchmarks.measure import HOME, built, made_once, project, race
from pipeline import load_bundle, open_manifest

IMAGES, CAPTIONS, BATCH = 2000, 5, 64


def _write(folder: Path) -> None:
    """Distinct crops of the corpus's COCO photographs or, without them, of noise that takes as many bytes."""
    random = np.random.default_rng(0)
    photos = [
        Image.open(path) for path in sorted(Path(os.environ.get("PIPELINE_CORPUS", "-")).glob("captions/coco/*/*.jpg"))
    ]
    photos = photos or [Image.fromarray(random.integers(0, 256, (120, 160, 3), np.uint8)).resize((640, 480))]
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as listing:
        for number in range(IMAGES):
            photo, (top, left) = photos[number % len(photos)], divmod(number // len(photos), 45)
            photo.crop((left, top, *photo.size)).save(folder / f"{number}.jpg", quality=95)
            captions = [" ".join(f"w{word}" for word in random.zipf(1.3, 11) % 9000) for _ in range(CAPTIONS)]
            print(json.dumps({"file_name": f"{number}.jpg", "captions": captions}), file=listing)


def pictures() -> tuple[Path, Path]:
    return project("coco", recipe="captions", source=made_once(HOME / "coco", _write))


def images() -> tuple[Path, Path]:
    return HOME / "coco", built(*pictures())


def singly_captioned() -> Path:
    """A store of the same images, each of which is one sample."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for path in made_once(HOME / "coco", _write).glob("*.jpg"):
            os.link(path, folder / path.name)
            (folder / path.name).with_suffix(".txt").write_text(f"photo {path.stem}")

    return built(*project("coco-single", recipe="captions", source=made_once(HOME / "coco-single", write)))


def as_pixels(store: Path) -> tuple[TensorDict, torch.Tensor]:
    """Each train image once, as memory-mapped bytes, and all their captions."""
    pixels, tokens = [], []
    for x, y in open_manifest(store).split("train").batch(BATCH * CAPTIONS).loader(pin_memory=False):
        pixels.append(((x["image"][::CAPTIONS].permute(0, 2, 3, 1) + 1) * 127.5).round().to(torch.uint8))
        tokens.append(y["token_ids"])
    images = TensorDict({"image": torch.cat(pixels)}, [sum(map(len, pixels))])
    return images.memmap(str(HOME / "pixels"), existsok=True), torch.cat(tokens)


def epoch() -> None:
    folder, store = images()
    bundle, work = load_bundle(store, batch_size=BATCH), "COCO, 299 x 299, batch 64"
    mapped, tokens = as_pixels(store)
    _check_same_values(bundle, tokens, next(scaled(mapped, tokens)), 1e-6)
    race(work, bundle.train_loader, "TensorDict, scaled per batch", partial(scaled, mapped, tokens), 1)
    ledger = bundle.manifest.records().to_pylist()
    paths = [str(folder / row["sample_id"]) for row in ledger if row["split"] == "train" for _ in range(CAPTIONS)]
    batches = _tf_data(paths, tokens)
    _check_same_values(bundle, tokens, next(iter(batches())), 0.1)  # It resizes without smoothing.
    race(work, bundle.train_loader, "tf.data, decoding JPEGs", batches, 5)


def _check_same_values(bundle: Any, tokens: torch.Tensor, batch: Any, tolerance: float) -> None:
    image, words = batch[0]["image"][0].numpy(), batch[1]["token_ids"][0].numpy()
    ours = bundle.train_loader.dataset[int((tokens.numpy() == words).all(axis=1).argmax())][0]["image"].numpy()
    assert np.abs(ours - (image if image.shape == ours.shape else image.transpose(2, 0, 1))).mean() < tolerance


def scaled(mapped: TensorDict, tokens: torch.Tensor, move: Callable[[Any], Any] = lambda each: each) -> Iterator[Any]:
    for rows in torch.randperm(len(tokens)).split(BATCH):
        image = move(mapped[rows // CAPTIONS]["image"]).float().div_(127.5).sub_(1)
        yield {"image": image.permute(0, 3, 1, 2)}, {"token_ids": move(tokens[rows])}


def _tf_data(paths: list[str], tokens: torch.Tensor) -> Any:
    import tensorflow as tf

    def load(path: Any, token_ids: Any) -> Any:
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), (299, 299))
        return {"image": image / 127.5 - 1}, {"token_ids": token_ids}

    dataset = tf.data.Dataset.from_tensor_slices((paths, tokens.numpy())).shuffle(len(paths))
    return lambda: dataset.map(load, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(tf.data.AUTOTUNE)


BENCHMARKS = (epoch,)

"""One call from a dataset's name to its loaders."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.loading.loader import Loader
from pipeline.loading.manifest import Manifest
from pipeline.loading.sampler import check_state
from pipeline.store.references import resolve


@dataclass(frozen=True)
class DataBundle:
    train_loader: Loader
    """Shuffled anew each epoch."""
    val_loader: Loader | None
    """In order; None without such a split. So is `test_loader`."""
    test_loader: Loader | None
    train_sample_count: int
    val_sample_count: int
    train_failed_sample_count: int
    """Failed or missing records, plus failed samples."""
    val_failed_sample_count: int
    grid_stats_dim: int | None
    manifest: Manifest


def load_bundle(
    ref: str | os.PathLike[str],
    *,
    seed: int | None = None,
    drop_last: bool = False,
    resume: Mapping[str, Any] | None = None,
    **settings: Any,
) -> DataBundle:
    """Opens a version and makes its loaders. Keywords override the dataset's `loader` settings.

    `seed` (0), `drop_last` and `shuffle_buffer` concern training only: val and test deliver every sample, in order.
    `resume` is a state of the train loader, and brings its own version, seed and buffer.
    """
    if resume is not None:
        check_state(resume)
    state: Mapping[str, Any] = resume or {"version": "latest", "seed": 0}
    manifest = Manifest(*resolve(ref, str(state["version"])))
    stored, splits = manifest.folder.loader_settings(), manifest.stored.splits
    buffer = settings.pop("shuffle_buffer", state.get("buffer", stored.shuffle_buffer))
    batch_size = settings.pop("batch_size", stored.batch_size)
    train = manifest.split("train").shuffle((state["seed"] or 0) if seed is None else seed, buffer)
    train_loader = train.batch(batch_size, drop_last).loader(**settings)
    if resume is not None:
        train_loader.load_state_dict(resume)

    def in_order(name: str) -> Loader | None:
        return manifest.split(name).batch(batch_size).loader(**settings) if name in splits else None

    val, grid_stats = splits.get("val"), manifest.fields.get("grid_stats")
    return DataBundle(
        train_loader=train_loader,
        val_loader=in_order("val"),
        test_loader=in_order("test"),
        train_sample_count=splits["train"].samples,
        val_sample_count=val.samples if val else 0,
        train_failed_sample_count=splits["train"].failed,
        val_failed_sample_count=val.failed if val else 0,
        grid_stats_dim=grid_stats.shape[0] if grid_stats and grid_stats.shape else None,
        manifest=manifest,
    )

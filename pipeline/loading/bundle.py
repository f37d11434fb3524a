"""One call from a dataset's name to its loaders."""

import os
from dataclasses import dataclass
from typing import Any

from pipeline.loading.loader import Loader
from pipeline.loading.manifest import Manifest, open_manifest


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


def load_bundle(ref: str | os.PathLike[str], *, seed: int = 0, drop_last: bool = False, **settings: Any) -> DataBundle:
    """Opens a version and makes its loaders. Keywords override the dataset's `loader` settings.

    `seed` and `drop_last` concern training only: val and test always deliver every sample, in order.
    """
    manifest = open_manifest(ref)
    batch_size = manifest.folder.loader_settings().override(settings).batch_size
    splits = manifest.stored.splits

    def in_order(name: str) -> Loader | None:
        return manifest.split(name).batch(batch_size).loader(**settings) if name in splits else None

    val, grid_stats = splits.get("val"), manifest.fields.get("grid_stats")
    return DataBundle(
        train_loader=manifest.split("train").shuffle(seed).batch(batch_size, drop_last).loader(**settings),
        val_loader=in_order("val"),
        test_loader=in_order("test"),
        train_sample_count=splits["train"].samples,
        val_sample_count=val.samples if val else 0,
        train_failed_sample_count=splits["train"].failed,
        val_failed_sample_count=val.failed if val else 0,
        grid_stats_dim=grid_stats.shape[0] if grid_stats else None,
        manifest=manifest,
    )

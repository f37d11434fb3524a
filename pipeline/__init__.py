"""Shardwright: checked, versioned Parquet that PyTorch reads in place."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.errors import PipelineError as PipelineError
    from pipeline.loading.bundle import DataBundle as DataBundle
    from pipeline.loading.bundle import load_bundle as load_bundle
    from pipeline.loading.manifest import Manifest as Manifest
    from pipeline.loading.manifest import open_manifest as open_manifest

# Names resolve on first use, so that building never imports torch and reading never imports Dagster.
_HOMES = {
    "DataBundle": "pipeline.loading.bundle",
    "Manifest": "pipeline.loading.manifest",
    "PipelineError": "pipeline.errors",
    "load_bundle": "pipeline.loading.bundle",
    "open_manifest": "pipeline.loading.manifest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

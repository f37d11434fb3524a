"""Shardwright: checked, versioned Parquet that PyTorch reads in place."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.assets.project import build_definitions as build_definitions
    from pipeline.errors import PipelineError as PipelineError
    from pipeline.loading.bundle import DataBundle as DataBundle
    from pipeline.loading.bundle import load_bundle as load_bundle
    from pipeline.loading.manifest import Manifest as Manifest
    from pipeline.loading.manifest import open_manifest as open_manifest
    from pipeline.loading.stages import mix as mix
    from pipeline.recipes.files import File as File
    from pipeline.recipes.options import Options as Options
    from pipeline.recipes.protocol import Chunk as Chunk
    from pipeline.recipes.protocol import Excluded as Excluded
    from pipeline.recipes.protocol import Failed as Failed
    from pipeline.recipes.protocol import Recipe as Recipe
    from pipeline.recipes.protocol import Record as Record
    from pipeline.recipes.protocol import Unit as Unit
    from pipeline.recipes.source import Source as Source
    from pipeline.serving import prepare as prepare
    from pipeline.store.fields import Affine as Affine
    from pipeline.store.fields import Field as Field
    from pipeline.store.fields import Lookup as Lookup
    from pipeline.store.fields import Pack as Pack
    from pipeline.store.fields import Scale as Scale
    from pipeline.store.fields import Span as Span

# Names resolve on first use, so that building never imports torch and reading never imports Dagster.
_HOMES = {
    "DataBundle": "pipeline.loading.bundle",
    "Manifest": "pipeline.loading.manifest",
    "PipelineError": "pipeline.errors",
    "load_bundle": "pipeline.loading.bundle",
    "open_manifest": "pipeline.loading.manifest",
    "mix": "pipeline.loading.stages",
    "prepare": "pipeline.serving",
    "build_definitions": "pipeline.assets.project",
    "Options": "pipeline.recipes.options",
    **dict.fromkeys(("Chunk", "Excluded", "Failed", "Recipe", "Record", "Unit"), "pipeline.recipes.protocol"),
    "File": "pipeline.recipes.files",
    "Source": "pipeline.recipes.source",
    **dict.fromkeys(("Affine", "Field", "Lookup", "Pack", "Scale", "Span"), "pipeline.store.fields"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

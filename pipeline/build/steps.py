"""The steps of a dataset, in order."""

from contextlib import nullcontext

from pipeline.build import cache_index, catalog, fitted, manifest, samples, shards, splits
from pipeline.build.context import Build
from pipeline.build.encoding import encode_units
from pipeline.build.engines.local import Processes
from pipeline.build.step import Step, TableStep, remembering_refusal
from pipeline.errors import ConfigError

STEPS: tuple[Step, ...] = tuple(
    module.STEP for module in (catalog, shards, cache_index, splits, samples, fitted, manifest)
)


def check_settings(build: Build, remember: bool = False) -> None:
    """Reads the files that the config names, so that a bad one stops a build before its slow steps."""
    manifest.publishing()
    for step in STEPS:
        if isinstance(step, TableStep):
            with remembering_refusal(build, step.name, ConfigError) if remember else nullcontext():
                step.settings(build)


def warm_up(build: Build) -> None:
    """Starts a worker now, where one is sure to be needed. It is then ready by the time that Dagster is."""
    config = build.project.config
    if not config.engine and not build.table_path("catalog").exists():
        Processes(config.workers, 1, build.found.modules).start(build.found.kind, encode_units)

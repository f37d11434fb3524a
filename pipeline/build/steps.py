"""The steps of a dataset, in order."""

from pipeline.build import cache_index, catalog, fitted, manifest, samples, shards, splits
from pipeline.build.context import Build
from pipeline.build.encoding import encode_units
from pipeline.build.engines.local import Processes
from pipeline.build.step import Step, TableStep
from pipeline.store.bucket import reach
from pipeline.store.locations import is_url

STEPS: tuple[Step, ...] = tuple(
    module.STEP for module in (catalog, shards, cache_index, splits, samples, fitted, manifest)
)


def check_settings(build: Build) -> None:
    """Reads the files that the config names, so that a bad one stops a build before its slow steps."""
    manifest.publishing()
    for url in list(filter(is_url, build.config.patterns))[:1]:
        reach(url)
    for step in STEPS:
        if isinstance(step, TableStep):
            step.settings(build)


def warm_up(build: Build) -> None:
    """Starts a worker now, where one is sure to be needed. It is then ready by the time that Dagster is."""
    config = build.project.config
    if not config.engine and not build.table_path("catalog").exists():
        Processes(config.workers, 1, build.found.code).start(build.found.kind, encode_units)

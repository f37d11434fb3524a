"""The steps of a dataset, in order."""

from pipeline.build import cache_index, catalog, fitted, manifest, samples, shards, splits
from pipeline.build.context import Build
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

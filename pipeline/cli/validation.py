"""`pipeline validate`: all that can be known to be wrong without building."""

from pipeline.build.catalog import sources_of
from pipeline.build.context import Build
from pipeline.build.runs import problems_before_building
from pipeline.build.steps import check_settings
from pipeline.config.load import Project
from pipeline.config.models import DEMO
from pipeline.errors import BucketError, ConfigError
from pipeline.recipes.options import as_stored


def project_problems(project: Project) -> list[str]:
    problems = []
    for name in project.config.datasets:
        try:
            problems += _dataset_problems(Build(project, name))
        except BucketError as error:
            problems.append(f"datasets.{name}: {error}")
    for name, run in project.config.runs.items():
        problems += [
            f"runs.{name}: {run.spec.name}: {each}"
            for each in problems_before_building(run, as_stored(project.dataset(run.dataset).options))
        ]
    return problems


def _dataset_problems(build: Build) -> list[str]:
    problems, key = [], f"datasets.{build.name}"
    try:
        check_settings(build)
    except ConfigError as error:
        problems.append(str(error))
    for source in () if build.config.patterns == [DEMO] else sources_of(build).values():
        problems += [f"{key}.source: nothing is at {each}" for each in source.missing]
        try:
            if not source.missing and next(iter(build.found.kind(build.config.options).units(source)), None) is None:
                problems.append(
                    f"{key}.source: {source.root} holds nothing that the {build.config.recipe} recipe reads"
                )
        except ConfigError as error:
            problems.append(f"{key}.{error}")
    return problems

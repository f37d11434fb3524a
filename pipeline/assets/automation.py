"""Jobs, schedules and sensors. They all run without being switched on."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import dagster as dg

from pipeline.assets.dataset import group_name
from pipeline.assets.orphans import fail_killed_runs
from pipeline.build import fitted
from pipeline.build.catalog import source_signature
from pipeline.build.context import Build
from pipeline.build.runs import run_versions
from pipeline.build.steps import STEPS
from pipeline.config.load import Project, load_project
from pipeline.errors import PipelineError, printable
from pipeline.store.digests import digest

_AGAIN = "shardwright/second_try"


def job(name: str, description: str, assets: Iterable[dg.AssetsDefinition]) -> Any:
    # A process per step would cost seconds each. `shards` spreads its own work over the cores.
    return dg.define_asset_job(name, list(assets), description=description, executor_def=dg.in_process_executor)


def schedule(target: Any, cron: str, timezone: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        job=target,
        cron_schedule=cron,
        execution_timezone=timezone,
        description=target.description,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _is_published(build: Build) -> bool:
    with suppress(PipelineError):
        return bool(fitted.STEP.current(build).facts["_version"] == build.folder.latest())
    return False


def _if_it_failed(context: dg.SensorEvaluationContext, build: Build) -> dg.RunRequest | dg.SkipReason | None:
    """One more try under each config, since a run may have been interrupted, or lost its connection."""
    runs = context.instance.get_runs(dg.RunsFilter(tags={"dagster/sensor_name": context.sensor_name}), limit=1)
    if not runs or runs[0].status != dg.DagsterRunStatus.FAILURE:
        return None
    settings = digest([step.code_version(build) for step in STEPS], repr(build.config.checks), run_versions(build))
    if runs[0].tags.get(_AGAIN) != settings:
        return dg.RunRequest(tags={_AGAIN: settings})
    return dg.SkipReason("Neither source nor config has changed since this sensor's last two builds, which failed.")


def source_sensor(project: Project, name: str, target: Any) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"watch_{group_name(name)}",
        job=target,
        description="Rebuilds once the source has changed, and has then stayed the same for one interval.",
        minimum_interval_seconds=project.config.settle_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # A cursor, since a `run_key` is remembered for ever and would miss a source that changes back.
        seen, requested, *listed_before = json.loads(context.cursor or "[null, null]")
        try:
            build = Build(load_project(project.path), name)
            now = source_signature(build)
        except PipelineError as error:
            return dg.SkipReason(printable(str(error)))
        listed = build.facts("catalog").get("_signature")
        if listed not in (now, *listed_before):  # Someone has built another state of the source.
            requested = None
        is_built = seen is None and now == listed and _is_published(build)
        context.update_cursor(json.dumps([now, now if now == seen or is_built else requested, listed]))
        if now == requested and (answer := _if_it_failed(context, build)):
            return answer
        if is_built or now == requested:
            return dg.SkipReason("The source has not changed.")
        return dg.RunRequest() if now == seen else dg.SkipReason("The source has changed; waiting for it to settle.")

    return watch


def config_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name="shardwright_config",
        description="Fails while the config differs from the one that these definitions were loaded from.",
        minimum_interval_seconds=project.config.settle_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def notice(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        fail_killed_runs(context.instance)  # They may fill the queue, so that no run starts and does this.
        if project.is_outdated:
            raise dg.Failure(
                f"{project.path}, or a file that it names, has changed. "
                "Runs use it already; reload the definitions for the rest."
            )
        return dg.SkipReason("The definitions follow the config.")

    return notice

"""A project's Dagster definitions."""

import dagster as dg

from pipeline.assets.dataset import Listener, dataset_assets
from pipeline.config.load import Project


def project_definitions(project: Project, listener: Listener | None = None) -> dg.Definitions:
    assets = [asset for name in project.config.datasets for asset in dataset_assets(project, name, listener)]
    job = dg.define_asset_job("build_all", description="Builds and publishes every dataset.")
    schedules = []
    if cron := project.config.schedule:
        running = dg.DefaultScheduleStatus.RUNNING
        schedules.append(dg.ScheduleDefinition(job=job, cron_schedule=cron, default_status=running))
    # A process per step would cost seconds each. `shards` spreads its own work over the cores.
    return dg.Definitions(assets=assets, jobs=[job], schedules=schedules, executor=dg.in_process_executor)

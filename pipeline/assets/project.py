"""A project's Dagster definitions."""

import os

import dagster as dg

from pipeline.assets.automation import config_sensor, job, schedule, source_sensor
from pipeline.assets.dataset import RESOURCES, DatasetAssets, group_name
from pipeline.build.context import Build
from pipeline.config.load import load_project


def build_definitions(config_path: str | os.PathLike[str] | None = None) -> dg.Definitions:
    """They set no executor and select only their own assets, so `Definitions.merge` can join them to others."""
    project = load_project(config_path)
    config = project.config
    assets = {name: DatasetAssets(Build(project, name)).all() for name in config.datasets}
    everything = [asset for own in assets.values() for asset in own]
    jobs, schedules, sensors = (
        [job("build_all", "Builds and publishes every dataset.", everything)],
        [],
        [config_sensor(project)],
    )
    for name, dataset in config.datasets.items():
        jobs.append(job(f"build_{group_name(name)}", f"Builds and publishes `{name}`.", assets[name]))
        if dataset.schedule:
            schedules.append(schedule(jobs[-1], dataset.schedule, dataset.timezone or config.timezone))
        if config.watch if dataset.watch is None else dataset.watch:
            sensors.append(source_sensor(project, name, jobs[-1]))
    others = [asset for name, own in assets.items() if not config.datasets[name].schedule for asset in own]
    if config.schedule and others:
        rest = job("scheduled_build", "Builds the datasets that have no schedule of their own.", others)
        schedules.append(schedule(rest if schedules else jobs[0], config.schedule, config.timezone))
    return dg.Definitions(everything, schedules, sensors, jobs, RESOURCES)

"""Materializes datasets in this process, and reports what their assets and checks said."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg

from pipeline.assets.dataset import RESOURCES, DatasetAssets, Listener, op_name
from pipeline.assets.home import using
from pipeline.build.context import Build
from pipeline.build.locks import holding
from pipeline.build.stamps import Facts
from pipeline.machine import deaf_children


@dataclass(frozen=True)
class CheckReport:
    name: str
    passed: bool
    blocking: bool
    message: str


@dataclass
class Report:
    name: str
    facts: dict[str, Facts] = field(default_factory=dict)
    """Of each asset that was materialized."""
    checks: list[CheckReport] = field(default_factory=list)
    error: str | None = None
    bad_config: bool = False

    @property
    def succeeded(self) -> bool:
        return "manifest" in self.facts and not self.error and all(c.passed or not c.blocking for c in self.checks)


def materialize(builds: Sequence[Build], home: Path, listener: Listener) -> list[Report]:
    """The run joins the history in `home`. One dataset's failure does not stop the others."""
    start = ExitStack()
    assets = [asset for build in builds for asset in DatasetAssets(build, listener, start.close).all()]
    quiet: Any = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    with holding(home / ".lock", lambda line: None), using(home):  # Two first runs would both create its tables.
        instance = dg.DagsterInstance.from_config(str(home))
    with using(home), instance, start:
        start.enter_context(deaf_children())  # Dagster's helpers for logs would each print a traceback.
        result = dg.materialize(
            assets, quiet, instance, RESOURCES, raise_on_error=False, tags={"started_by": "pipeline build"}
        )
    project, reports = builds[0].project, {build.name: Report(build.name) for build in builds}
    keys = {op_name(asset.key.path): asset.key for asset in assets}

    def report_of(key: dg.AssetKey) -> Report:
        return reports[key.path[0] if key.path[0] in reports else project.config.runs[key.path[1]].dataset]

    for event in result.get_asset_materialization_events():
        made = event.step_materialization_data.materialization
        report = report_of(made.asset_key)
        step = made.asset_key.to_user_string().removeprefix(f"{report.name}/")
        report.facts[step] = {key: entry.value for key, entry in made.metadata.items()}
    for check in result.get_asset_check_evaluations():
        blocking = check.severity == dg.AssetCheckSeverity.ERROR
        message = "\n".join(str(check.description).split("\n")[1:-1])  # It is a block of code.
        report_of(check.asset_key).checks.append(CheckReport(check.check_name, check.passed, blocking, message))
    for event in result.get_step_failure_events():
        report, failure = report_of(keys[str(event.step_key)]), event.step_failure_data
        if failure.user_failure_data and "bad_config" in failure.user_failure_data.metadata:
            report.error = failure.user_failure_data.description
            report.bad_config = bool(failure.user_failure_data.metadata["bad_config"].value)
        elif failure.error and failure.error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            raise KeyboardInterrupt
        elif not any(check.blocking and not check.passed for check in report.checks):
            report.error = failure.error_display_string
    return list(reports.values())

"""One dataset's seven assets, each with its checks."""

import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from pipeline.build.context import Build
from pipeline.build.runs import run_step, spec_valid
from pipeline.build.step import Check, Outcome, Step
from pipeline.build.steps import STEPS
from pipeline.config.load import Project
from pipeline.errors import ConfigError, PipelineError, printable

Listener = Callable[[str, str], None]
"""Is told a dataset's name and a line of its progress."""

_RESERVED = {
    *keyword.kwlist,
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict"),
    *("int", "meta", "output", "output_arg_dict", "str", "type"),
}


def group_name(dataset: str) -> str:
    """Dagster allows fewer names for groups and ops than for assets."""
    name = re.sub(r"\W", "_", dataset)
    return f"{name}_" if name in _RESERVED else name


def dataset_assets(project: Project, name: str, listener: Listener | None) -> list[dg.AssetsDefinition]:
    """Its own, and those of its runs."""
    runs = [run_asset(project, each, listener) for each, run in project.config.runs.items() if run.dataset == name]
    return [*(_asset(project, name, step, listener) for step in STEPS), *runs]


def run_asset(project: Project, name: str, listener: Listener | None) -> dg.AssetsDefinition:
    dataset = project.config.runs[name].dataset
    spec = dg.AssetSpec(
        ["runs", name],
        deps=[dg.AssetKey([dataset, "manifest"])],
        description="A training spec, checked and pointed at the dataset's published version.",
        group_name="runs",
        kinds={"yaml"},
    )
    return _define(spec, {spec_valid: True}, Build(project, dataset), lambda build: run_step(build, name), listener)


def _asset(project: Project, name: str, step: Step, listener: Listener | None) -> dg.AssetsDefinition:
    build = Build(project, name)
    spec = dg.AssetSpec(
        [name, step.name],
        deps=[dg.AssetKey([name, step.upstream.name])] if step.upstream else [],
        description=step.description,
        group_name=group_name(name),
        kinds={"parquet"},
    )
    checks = {check: check.level(build) == "block" for check in step.active_checks(build)}
    return _define(spec, checks, build, step.run, listener)


def op_name(key: Sequence[str]) -> str:
    return "__".join(map(group_name, key))


def _define(
    spec: dg.AssetSpec,
    checks: dict[Check, bool],
    known: Build,
    work: Callable[[Build], Outcome],
    listener: Listener | None,
) -> dg.AssetsDefinition:
    """`checks` says of each whether it blocks."""
    blocking = {check.name: blocks for check, blocks in checks.items()}
    check_specs = [
        dg.AssetCheckSpec(c.name, asset=spec.key, description=c.description, blocking=checks[c]) for c in checks
    ]

    @dg.multi_asset(name=op_name(spec.key.path), specs=[spec], check_specs=check_specs)
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        def say(message: str) -> None:
            context.log.info(message)
            if listener:
                listener(known.name, message)

        try:
            outcome = work(Build(known.project, known.name, say))
        except PipelineError as error:
            cause = {"bad_config": isinstance(error, ConfigError)}
            raise dg.Failure(printable(str(error)), metadata=cause, allow_retries=False) from None
        if outcome.version is not None:
            context.log.info(_headline(outcome))
            version = dg.DataVersion(outcome.version)
            yield dg.MaterializeResult(asset_key=spec.key, metadata=_metadata(outcome), data_version=version)
        for check, (passed, message) in outcome.verdicts.items():
            if not passed:  # Dagster logs a check's description at DEBUG only.
                (context.log.error if blocking[check] else context.log.warning)(printable(f"{check}: {message}"))
            severity = dg.AssetCheckSeverity.ERROR if blocking[check] else dg.AssetCheckSeverity.WARN
            # Descriptions are shown as markdown, and these messages quote users' files.
            yield dg.AssetCheckResult(
                passed=passed, check_name=check, severity=severity, metadata={"message": dg.MetadataValue.text(message)}
            )
        if outcome.version is None:  # Dagster would otherwise record a materialization by itself.
            raise dg.Failure("A check failed, and nothing was written.", allow_retries=False)

    return materialize


def _headline(outcome: Outcome) -> str:
    facts = {"rows": outcome.rows, **outcome.facts}
    return ", ".join(
        f"{name}: {value}" for name, value in facts.items() if isinstance(value, int | str) and name[0] != "_"
    )


def _metadata(outcome: Outcome) -> dict[str, Any]:
    facts = {
        name: dg.MetadataValue.json(value) if isinstance(value, dict | list) else value
        for name, value in outcome.facts.items()
        if not name.startswith("_")
    }
    return {"dagster/row_count": outcome.rows, "path": dg.MetadataValue.path(outcome.path), **facts}

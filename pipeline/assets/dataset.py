"""One dataset's seven assets and those of its runs, each with its checks."""

import keyword
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import dagster as dg

from pipeline.assets.metadata import headline, metadata
from pipeline.assets.orphans import alive, fail_killed_runs
from pipeline.build.context import Build
from pipeline.build.locks import holding, store_lock
from pipeline.build.runs import run_step, run_versions, runs_of, spec_valid
from pipeline.build.step import Check, Outcome, Step
from pipeline.build.steps import STEPS
from pipeline.config.load import Project, load_project
from pipeline.errors import ConfigError, PipelineError, printable
from pipeline.reports.markup import code_block

Listener = Callable[[str, str], None]
"""Is told a dataset's name and a line of its progress."""

_RESERVED = {
    *keyword.kwlist,
    *("all", "arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict"),
    *("int", "meta", "output", "output_arg_dict", "str", "type"),
}


def group_name(dataset: str) -> str:
    """Dagster allows fewer names for groups and ops than for assets."""
    name = re.sub(r"\W", "_", dataset)
    return f"{name}_" if name in _RESERVED else name


def op_name(key: Sequence[str]) -> str:
    return "__".join(map(group_name, key))


class _Turn(ExitStack):
    """What a run keeps from our first step to our last: the store's lock, and the config as it was then."""

    def __init__(self) -> None:
        super().__init__()
        self._projects: dict[Path, Project] = {}
        self._locks, self._done = self.enter_context(ExitStack()), set[str]()

    def take(self, known: Project, say: Callable[[str], None]) -> Project:
        if known.path not in self._projects:
            project = load_project(known.path) if known.is_outdated else known
            if project is not known:
                say("the config has changed since these definitions were loaded; using it as it is now")
            if all(project.config.store != each.config.store for each in self._projects.values()):
                self._locks.enter_context(holding(store_lock(project.store), say))
            self._projects[known.path] = project
        return self._projects[known.path]

    def end(self, ops: Iterable[str], job: dg.JobDefinition) -> None:
        """Lets go of the store after the last of ours. Users' own assets may follow, and train for days."""
        self._done.update(ops)
        ours = (op.name for op in job.graph.iterate_op_defs() if RESOURCES.keys() <= op.required_resource_keys)
        if self._done.issuperset(ours):
            self._locks.close()


@dg.resource(description="Makes overlapping runs wait for each other.")
def _turn(context: dg.InitResourceContext) -> Iterator[_Turn]:
    with _Turn() as turn:
        if context.instance and context.run:
            fail_killed_runs(context.instance)
            turn.enter_context(alive(context.instance, context.run.run_id))
        yield turn


RESOURCES = {"shardwright_turn": _turn}


@dataclass(frozen=True)
class DatasetAssets:
    build: Build
    listener: Listener | None = None
    before_each: Callable[[], None] = lambda: None

    def all(self) -> list[dg.AssetsDefinition]:
        return [*map(self._of_step, STEPS), *starmap(self._of_run, run_versions(self.build).items())]

    @property
    def _ops(self) -> list[str]:
        keys = [*([self.build.name, step.name] for step in STEPS), *(["runs", name] for name in runs_of(self.build))]
        return list(map(op_name, keys))

    def _of_step(self, step: Step) -> dg.AssetsDefinition:
        name = self.build.name
        spec = dg.AssetSpec(
            [name, step.name],
            deps=[dg.AssetKey([name, step.upstream.name])] if step.upstream else [],
            description=step.description,
            group_name=group_name(name),
            code_version=step.code_version(self.build),
            kinds={"parquet"},
        )
        return self._define(spec, {c: c.level(self.build) == "block" for c in step.active_checks(self.build)}, step.run)

    def _of_run(self, name: str, settings: str) -> dg.AssetsDefinition:
        spec = dg.AssetSpec(
            ["runs", name],
            deps=[dg.AssetKey([self.build.name, "manifest"])],
            description="A training spec, checked and pointed at the dataset's published version.",
            group_name="runs",
            code_version=settings,
            kinds={"yaml"},
        )
        return self._define(spec, {spec_valid: True}, lambda build: run_step(build, name))

    def _define(
        self, spec: dg.AssetSpec, checks: dict[Check, bool], work: Callable[[Build], Outcome]
    ) -> dg.AssetsDefinition:
        """`checks` says of each whether it blocks."""
        blocking = {check.name: blocks for check, blocks in checks.items()}
        specs = [
            dg.AssetCheckSpec(c.name, asset=spec.key, description=c.description, blocking=checks[c]) for c in checks
        ]

        @dg.multi_asset(
            name=op_name(spec.key.path), specs=[spec], check_specs=specs, required_resource_keys=set(RESOURCES)
        )
        def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
            def say(message: str) -> None:
                context.log.info(message)
                if self.listener:
                    self.listener(self.build.name, message)

            self.before_each()
            turn: _Turn = context.resources.shardwright_turn
            try:
                build = replace(self.build, project=turn.take(self.build.project, say), say=say)
                if build.config.checks != self.build.config.checks:
                    raise ConfigError("The config's `checks` have changed. Reload the definitions, and run again.")
                start, outcome = time.monotonic(), work(build)
                step = spec.key.to_user_string().removeprefix(f"{build.name}/")
                shown = outcome.version and metadata(build, step, outcome, time.monotonic() - start)
            except PipelineError as error:
                turn.end(self._ops, context.job_def)
                cause = {"bad_config": isinstance(error, ConfigError)}
                raise dg.Failure(printable(str(error)), metadata=cause, allow_retries=False) from None
            stops = not all(verdict.passed or not blocking[check] for check, verdict in outcome.verdicts.items())
            turn.end(self._ops if stops else [op_name(spec.key.path)], context.job_def)
            if outcome.version and shown:
                context.log.info(headline(outcome))
                yield dg.MaterializeResult(
                    asset_key=spec.key, metadata=shown, data_version=dg.DataVersion(outcome.version)
                )
            for check, (passed, message) in outcome.verdicts.items():
                if not passed:  # Dagster logs a check's description at DEBUG only.
                    (context.log.error if blocking[check] else context.log.warning)(printable(f"{check}: {message}"))
                yield dg.AssetCheckResult(
                    passed=passed,
                    check_name=check,
                    severity=dg.AssetCheckSeverity.ERROR if blocking[check] else dg.AssetCheckSeverity.WARN,
                    description=code_block(message),  # It is shown as markdown, and quotes users' files.
                )
            if not outcome.version:  # Dagster would otherwise record a materialization by itself.
                raise dg.Failure("A check failed, and nothing was written.", allow_retries=False)

        return materialize

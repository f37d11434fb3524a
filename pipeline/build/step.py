"""What steps have in common: a Parquet table, stamped with the inputs that it was made from, and checks."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.fingerprints import forget_checksums
from pipeline.build.seals import is_sealed, seal, unseal
from pipeline.build.stamps import Facts, Stamp, StampedWriter, read_stamp
from pipeline.config.load import content_of
from pipeline.config.models import Level
from pipeline.errors import BuildError, ConfigError, PipelineError, StoreError
from pipeline.recipes.options import Options, as_stored
from pipeline.store.atomic import sweep, write_json
from pipeline.store.digests import digest, file_digest

Write = Callable[[pa.Table], None]
"""Takes the next rows of a step's table."""

_REFUSAL = "an error"
"""Stands where the name of a check would, in reports."""

_USES = {
    "catalog": ("recipe", "source", "options"),
    "splits": ("split",),
    "samples": ("filter",),
    "fitted": ("fitted_from",),
    "manifest": ("loader",),
}


class Verdict(NamedTuple):
    passed: bool
    message: str


@dataclass(frozen=True)
class Check:
    """Wraps a function that judges a build. Its name is the check's, and its docstring the description."""

    judge: Callable[..., Verdict]
    applies: Callable[[Build], bool] = lambda build: True

    @property
    def name(self) -> str:
        return self.judge.__name__.lstrip("_")

    @property
    def description(self) -> str:
        return " ".join((self.judge.__doc__ or "").split())

    def level(self, build: Build) -> Level:
        level: Level = getattr(build.config.checks, self.name) if self.applies(build) else "off"
        return level


@dataclass(frozen=True)
class Output:
    """What a step says of the table that it wrote."""

    facts: Facts = field(default_factory=dict)
    observed: object = None
    """What a step that looks outside found there, as far as later steps depend on it."""
    files: Sequence[str] = ()
    """What it wrote beside the table."""


@dataclass(frozen=True)
class Outcome:
    version: str | None
    """None where nothing was materialized."""
    path: Path | str
    rows: int
    facts: Facts
    verdicts: dict[str, Verdict]


@dataclass(frozen=True)
class Step:
    name: str
    description: str
    upstream: "TableStep | None"
    checks: tuple[Check, ...]

    @property
    def earlier(self) -> list["TableStep"]:
        """From the first on."""
        return [*self.upstream.earlier, self.upstream] if self.upstream else []

    def active_checks(self, build: Build) -> list[Check]:
        return [check for check in self.checks if check.level(build) != "off"]

    def code_version(self, build: Build) -> str:
        """For the UI: it changes with the code, and with the part of the config that this step is the first to use."""
        used = [getattr(build.config, name) for name in _USES.get(self.name, ())]
        used = [as_stored(each) if isinstance(each, Options) else each for each in used]
        if self.name == "fitted" and build.config.fitted_from:
            used.append(content_of(build.project.path.parent / build.config.fitted_from))
        return digest(_code_version(), build.found.revision, build.project.config.store, repr(used))[:12]

    def run(self, build: Build) -> Outcome:
        raise NotImplementedError

    def remember(self, build: Build, verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
        keep_verdicts(build, self.name, verdicts, [each.name for each in self.checks if each.level(build) == "block"])
        return verdicts


def keep_verdicts(build: Build, asset: str, verdicts: dict[str, Verdict], blocking: Sequence[str]) -> None:
    """For the reporting commands."""
    rows = [{"name": name, "blocking": name in blocking, **verdict._asdict()} for name, verdict in verdicts.items()]
    is_blocked = any(row["blocking"] and not row["passed"] for row in rows)  # Then the file's time counts too.
    if is_blocked or rows != last_verdicts(build, asset):
        write_json(verdicts_path(build, asset), rows)


@contextmanager
def remembering_refusal(build: Build, asset: str, kind: type[PipelineError] = PipelineError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        with suppress(OSError):
            keep_verdicts(build, asset, {_REFUSAL: Verdict(False, str(error))}, [_REFUSAL])
        raise


def verdicts_path(build: Build, asset: str) -> Path:
    return build.folder.work / f"{asset}.checks.json"


def last_verdicts(build: Build, asset: str) -> list[dict[str, Any]]:
    try:
        return list(json.loads(verdicts_path(build, asset).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []


@dataclass(frozen=True)
class TableStep(Step):
    compute: Callable[[Build, Write], Output]
    settings: Callable[[Build], object] = lambda build: None
    """All that the table depends on, beside the upstream table."""
    looks_outside: bool = False
    """Whether it also depends on files that may have changed, and so is computed every time."""

    def run(self, build: Build) -> Outcome:
        with build.locked():
            with remembering_refusal(build, self.name, ConfigError):  # An earlier table that is stale refuses no input.
                inputs, stamp = self._inputs(build), read_stamp(path := build.table_path(self.name))
            if self.looks_outside or stamp is None or stamp.inputs != inputs or not self._is_sealed(build, stamp):
                with remembering_refusal(build, self.name):
                    stamp = self._make(build, inputs)
                pa.default_memory_pool().release_unused()  # Arrow would keep it from numpy, and the next step.
            verdicts = self.remember(build, {check.name: check.judge(build) for check in self.active_checks(build)})
            return Outcome(stamp.version, path, stamp.rows, stamp.facts, verdicts)

    def _make(self, build: Build, inputs: str) -> Stamp:
        sweep(build.folder.work)
        path = build.table_path(self.name)
        if not self.looks_outside:  # Its stamp would vouch for the files that are now written beside it.
            unseal(path)
            path.unlink(missing_ok=True)
        with StampedWriter(path) as writer:
            try:
                output = self.compute(build, writer.add)
            except StoreError:
                forget_checksums(build.folder)
                raise
            if self._inputs(build) != inputs:
                raise BuildError(f"A file that {build.name}/{self.name} reads changed meanwhile. Build again.")
            files = {name: path.with_name(name).stat().st_size for name in output.files}
            writer.stamp(stamp := Stamp(inputs, digest(inputs, output.observed), writer.rows, output.facts, files))
        seal(path, files)
        return stamp

    def _is_sealed(self, build: Build, stamp: Stamp) -> bool:
        return is_sealed(build.table_path(self.name), stamp.files, [step.name for step in self.earlier])

    def check_seal(self, build: Build) -> None:
        if not self._is_sealed(build, self.current(build)):
            raise BuildError(f"{build.name}/{self.name} may be damaged. `pipeline build {build.name}` makes it again.")

    def current(self, build: Build) -> Stamp:
        """The table's stamp, once it and every table before it are known to follow from today's settings."""
        inputs, stamp = self._inputs(build), read_stamp(build.table_path(self.name))
        if stamp is None or stamp.inputs != inputs:
            state = "has not been materialized" if stamp is None else "is stale: its inputs have changed"
            raise BuildError(
                f"{build.name}/{self.name} {state}. Materialize it and the assets after it, "
                f"or run `pipeline build {build.name}`."
            )
        return stamp

    def _inputs(self, build: Build) -> str:
        before = self.upstream.current(build).version if self.upstream else _code_version()
        return digest(self.name, before, self.settings(build))


@cache
def _code_version() -> str:
    """Another release may compute a table differently. Shards are keyed by the recipe's revision, not this."""
    return digest([file_digest(path) for path in sorted(Path(__file__).parent.rglob("*.py"))])

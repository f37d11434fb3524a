"""`runs/NAME`: a training spec, held against its dataset and then pointed at it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from pipeline.build.context import Build
from pipeline.build.export import export
from pipeline.build.manifest import publishing
from pipeline.build.step import Check, Outcome, Verdict, keep_verdicts, last_verdicts, remembering_refusal
from pipeline.config.load import content_of
from pipeline.config.models import RunConfig
from pipeline.config.problems import report
from pipeline.config.specs import RunSpec, value_at, violations
from pipeline.decoding import decode
from pipeline.errors import ConfigError
from pipeline.store.dataset import manifest_name
from pipeline.store.digests import digest
from pipeline.store.exports import is_export, is_export_of
from pipeline.store.version import Version


def _number(run: RunConfig, key: str) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return int(float(value_at(run.spec, "data", key)))
    return None


def problems_before_building(run: RunConfig, options: Mapping[str, Any]) -> list[str]:
    """`options` are its dataset's. Uses no network."""
    problems = violations(run.spec, RunSpec)
    asked, built = _number(run, "seq_len"), options.get("seq_len")
    if asked and built and asked != built:
        problems.append(f"data.seq_len: got {asked}; should be {built}, as {run.dataset} has")
    return problems


@Check
def spec_valid(build: Build, run: RunConfig, version: Version) -> Verdict:
    """The spec keeps every rule, and fits the dataset's `seq_len`, its train split and its tokenizer."""
    problems, size = problems_before_building(run, version.options), version.splits["train"].samples
    if (batch := _number(run, "batch_size")) and batch > size:
        problems.append(f"data.batch_size: got {batch}; should be at most {size}, the samples of {build.name}'s train")
    model = value_at(run.spec, "model", "path")
    if run.same_tokenizer and isinstance(model, str) and (why := build.recipe_of(version).mismatch(model)):
        problems.append(f"model.path: got {model!r}; {why}. If that is meant, give the run `same_tokenizer: false`")
    return Verdict(not problems, report(run.spec, problems) if problems else f"{run.spec.name} fits {version.version}.")


def run_step(build: Build, name: str) -> Outcome:
    """With PIPELINE_PUBLISH=0 it checks the version that was just built, and writes nothing."""
    while True:  # A builder on another host may publish during the export.
        facts = (outcome := _point(build, name)).facts
        if not facts.get("published") or facts["version"] == build.folder.open().version:
            return outcome


def _point(build: Build, name: str) -> Outcome:
    if (run := build.project.config.runs.get(name)) is None:
        raise ConfigError(f"The config no longer has the run {name!r}. Reload the definitions.")
    store = build.project.store
    path = store.where(file := f"runs/{name}.yaml")
    with build.locked(), remembering_refusal(build, f"runs.{name}"):
        version = build.folder.open("latest" if publishing() else build.facts("fitted").get("_version", "latest"))
        verdicts = {spec_valid.name: spec_valid.judge(build, run, version)}
        keep_verdicts(build, f"runs.{name}", verdicts, [spec_valid.name])
        if not verdicts[spec_valid.name].passed:
            return Outcome(None, path, 0, {}, verdicts)
        spec = decode(run.spec.read_bytes())
        if publishing():
            is_spec, before = os.path.realpath(path) == os.path.realpath(run.spec), store.read(file)
            if is_spec or (before and b"shardwright" not in before):
                raise ConfigError(f"runs.{name}: {path} is not ours to replace. Move it, or rename the run.")
            origin = {"dataset": build.name, "version": version.version}
            pointed = _pointed(spec, _data_paths(build, version), origin).encode()
            store.update(file, lambda _: pointed if build.folder.open().version == version.version else None)
        facts = {"dataset": build.name, "version": version.version, "published": publishing()}
        made = digest(version.version, spec, publishing())
        return Outcome(made, path, version.splits["train"].samples, facts, verdicts)


def runs_of(build: Build) -> dict[str, RunConfig]:
    return {name: run for name, run in build.project.config.runs.items() if run.dataset == build.name}


def run_versions(build: Build) -> dict[str, str]:
    """A digest of the settings of each, for which its spec is read."""
    return {name: digest(content_of(run.spec), run.same_tokenizer)[:12] for name, run in runs_of(build).items()}


def blocked_runs(build: Build) -> list[str]:
    return [name for name in runs_of(build) if not all(each["passed"] for each in last_verdicts(build, f"runs.{name}"))]


def _nodes(text: str) -> Any:
    return yaml.compose(text, yaml.SafeLoader)


def _merged(node: Any) -> list[Any]:
    """A mapping's pairs, with those that `<<` brings in."""
    yaml.SafeLoader("").flatten_mapping(node)
    return list({str(key.value): (key, value) for key, value in node.value}.values())


def _pointed(spec: str, paths: dict[str, str], origin: dict[str, str]) -> str:
    """Works on YAML's nodes, so that every other value stays as it was written."""

    def changed(node: Any, without: tuple[str, ...], added: list[Any]) -> Any:
        return yaml.MappingNode(node.tag, [pair for pair in _merged(node) if pair[0].value not in without] + added)

    def pairs(values: dict[str, Any]) -> list[Any]:
        return list(_nodes(yaml.safe_dump(values)).value)

    top = _nodes(spec)
    top.value = [
        (key, changed(node, ("train", "val"), pairs(paths)) if key.value == "data" else node)
        for key, node in _merged(top)
    ]
    return str(yaml.serialize(changed(top, ("shardwright",), pairs({"shardwright": origin})), allow_unicode=True))


def _data_paths(build: Build, version: Version) -> dict[str, str]:
    splits = [name for name in ("train", "val") if name in version.splits and version.splits[name].samples]
    files, home = build.folder.files, f"exports/{version.version}"
    if not build.found.kind.flat:
        return dict.fromkeys(splits, files.where(manifest_name(version.version)))
    names = {split: f"{home}/{split}.parquet" for split in splits}
    if not all(is_export_of(version, files.where(name)) for name in names.values()):
        for path in (files.local / name for name in names.values()):
            if not is_export(path):  # A damaged one would be taken for a user's file.
                path.unlink(missing_ok=True)
        for split in export(build.folder, version, files.local / home, build.say):
            files.send(f"{home}/{split}.parquet")
    return {split: files.where(name) for split, name in names.items()}

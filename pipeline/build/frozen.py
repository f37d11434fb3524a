"""Fitted state that outlives a version: the file that `pipeline freeze` writes, and `fitted_from`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, FiniteFloat, StrictInt, StrictStr, TypeAdapter, ValidationError
from pydantic import Field as Bounds

from pipeline.build.census import Dictionary
from pipeline.build.context import Build
from pipeline.decoding import composed, decode
from pipeline.errors import ConfigError, StoreError, listing
from pipeline.store.atomic import write_json
from pipeline.store.fields import Field, Fields, Scale, lookups
from pipeline.store.records import Columns
from pipeline.store.version import VERSION, Version

FORMAT = 1


def _whole(parts: dict[str, float]) -> dict[str, float]:
    if parts.keys() != {"min", "max", "mean", "std"}:
        raise ValueError("a range has min, max, mean and std")
    return parts


class State(NamedTuple):
    vocabularies: dict[str, list[Annotated[StrictInt, Bounds(gt=-(2**63), lt=2**63)] | StrictStr]]
    ranges: dict[str, Annotated[dict[str, FiniteFloat], AfterValidator(_whole)]]
    columns: dict[str, list[str]]
    """By field, in their order."""

    @classmethod
    def of(cls, version: Version) -> "State":
        columns = {name: list(field.columns) for name, field in version.fields.items() if field.columns}
        return cls(version.vocabularies, version.ranges, columns)


def freeze(version: Version, path: Path, overwrite: bool) -> None:
    """Never replaces other ids unasked: checkpoints may depend on them."""
    if path.exists() and not overwrite:
        try:
            same = _read(path) == State.of(version)
        except ConfigError:
            same = False
        if not same:
            raise ConfigError(f"{path} exists and holds something else. Pass --force to replace it.")
    try:
        write_json(path, {"format": FORMAT, "version": version.version, **State.of(version)._asdict()})
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}.") from error


def frozen_state(build: Build) -> State | None:
    """What `fitted_from` names, if it is set."""
    if build.serving:
        return State.of(build.serving)
    if (written := build.config.fitted_from) is None:
        return None
    path = build.project.path.parent / written
    try:
        is_version = not path.exists() and (VERSION.fullmatch(written) or written in build.folder.pins())
        return State.of(build.folder.open(written)) if is_version else _read(path)
    except (ConfigError, StoreError) as error:
        raise ConfigError(f"datasets.{build.name}.fitted_from: {error}") from error


def _read(path: Path) -> State:
    try:
        data = json.loads(decode(path.read_bytes()))
        if data["format"] != FORMAT:
            raise ConfigError(f"{path} has format {data['format']!r}; this release reads {FORMAT}.")
        return TypeAdapter(State).validate_python({name: data.get(name, {}) for name in State._fields})
    except OSError as error:
        raise ConfigError(
            f"{path} can't be read: {error.strerror}. Expected a version or a pin of this dataset, or a file from "
            "`pipeline freeze`."
        ) from error
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"{path}, at {'.'.join(map(str, first['loc'][:3]))}: {first['msg']}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ConfigError(f"{path} is not a file from `pipeline freeze` ({type(error).__name__}: {error}).") from error


def respellings(build: Build, name: str, vocabulary: list[Any], today: list[Any]) -> dict[Any, Any]:
    """The entries that the data now writes in another way, such as with composed accents."""
    known, found = set(vocabulary), set(today)
    if not (new := [value for value in today if isinstance(value, str) and value not in known]):
        return {}
    old = [value for value in vocabulary if isinstance(value, str)]
    changes = build.recipe.respelt(name, old, new) | {value: to for value in old if (to := composed(value)) != value}
    return {value: to for value, to in changes.items() if value not in found and to in found and to not in known}


def thaw(
    build: Build, frozen: State, fields: Fields, texts: Mapping[str, Dictionary]
) -> tuple[dict[str, Field], State]:
    """The fields with the frozen state's columns, in its order, and that state under today's spelling of them."""
    origin = f"datasets.{build.name}.fitted_from: {build.config.fitted_from}"
    result, state, spelling = dict(fields), State({}, {}, {}), dict[str, str]()
    for name in frozen.columns.keys() | {name for name, field in fields.items() if field.columns}:
        columns = fields[name].columns if name in fields else ()
        find = Columns(columns).find
        today = {old: find(old) for old in frozen.columns.get(name, [])}
        if gone := [old for old, new in today.items() if new is None]:
            is_elsewhere = any(Columns(field.columns).find(gone[0]) for field in fields.values())
            advice = " The column's kind has changed; `options.categorical` keeps codes as such." * is_elsewhere
            if not is_elsewhere and Columns(build.metadata.names).find(gone[0]):
                advice = " It has the column, but as no feature: see `options.features` and `options.drop`."
            raise ConfigError(f"{origin} has {listing(gone)} in {name!r}, and the source no longer does.{advice}")
        kept = tuple(map(str, today.values()))
        spelling |= dict(zip(kept, today, strict=True))
        if not kept:
            result.pop(name, None)
        elif kept != columns:
            shape = list(fields[name].shape)
            shape[0 if fields[name].channels_last else -1] = len(kept)
            result[name] = replace(fields[name], kept=kept, shape=tuple(shape))
    for name in (frozen.vocabularies.keys() & result.keys()) - lookups(result).keys() - spelling.keys():
        if setting := build.recipe.to_keep_labels(as_classes=True):
            raise ConfigError(f"{origin} has classes for {name!r}, which is now a quantity. Set {setting}.")
    for name, step in lookups(result).items():
        if (values := frozen.vocabularies.get(spelling.get(name, name))) is None:
            setting = build.recipe.to_keep_labels(as_classes=False) if step.classes else None
            advice = f" If that was a quantity, set {setting}." * bool(setting)
            raise ConfigError(f"{origin} has no vocabulary {name!r}.{advice}")
        if step.classes and values and all(isinstance(value, str) != step.text for value in values):
            if not step.text or set(texts[name].values.to_pylist()).isdisjoint(map(str, values)):
                raise ConfigError(
                    f"{origin} has classes such as {values[-1]!r}, and those of the source are now all "
                    f"{'words' if step.text else 'numbers'}. Write them alike in a file from `pipeline freeze`."
                )
            values = list(map(str, values))  # Only a new class is no number.
        reserved, rest = values[: len(step.reserved)], values[len(step.reserved) :]
        if (
            reserved != step.reserved
            or len(set(rest)) < len(rest)
            or any(isinstance(v, str) != step.text for v in rest)
        ):
            expected = [*map(repr, step.reserved), f"distinct {'texts' if step.text else 'whole numbers'}"]
            raise ConfigError(f"{origin}: {name!r} should hold {', then '.join(expected)}.")
        changes = respellings(build, name, values, texts[name].values.to_pylist()) if name in texts else {}
        state.vocabularies[name] = [changes.get(value, value) for value in values]
    for name in (name for field in result.values() if isinstance(field.step, Scale) for name in field.columns):
        if spelling[name] not in frozen.ranges:
            raise ConfigError(f"{origin} has no range for {name!r}.")
        state.ranges[name] = frozen.ranges[spelling[name]]
    return result, state

"""Fitted state that outlives a version: the file that `pipeline freeze` writes, and `fitted_from`."""

import json
import re
from pathlib import Path

from pipeline.build.context import Build
from pipeline.decoding import decode
from pipeline.errors import ConfigError, StoreError
from pipeline.store.atomic import write_json
from pipeline.store.fields import FIRST_ID, PAD, UNK
from pipeline.store.version import Version, Vocabularies

FORMAT = 1


def freeze(version: Version, path: Path, overwrite: bool) -> None:
    """Never replaces other ids unasked: checkpoints may depend on them."""
    if path.exists() and not overwrite:
        try:
            same = _read(path) == version.vocabularies
        except ConfigError:
            same = False
        if not same:
            raise ConfigError(f"{path} exists and holds something else. Pass --force to replace it.")
    write_json(path, {"format": FORMAT, "version": version.version, "vocabularies": version.vocabularies})


def frozen_state(build: Build, needed: list[str]) -> Vocabularies | None:
    """The vocabularies that `fitted_from` names, if it is set."""
    if (written := build.config.fitted_from) is None:
        return None
    path = build.project.path.parent / written
    try:
        is_version = re.fullmatch("[0-9a-f]{16}", written) and not path.exists()
        state = build.folder.open(written).vocabularies if is_version else _read(path)
        for name in needed:
            _check(written, name, state.get(name))
    except (ConfigError, StoreError) as error:
        raise ConfigError(f"datasets.{build.name}.fitted_from: {error}") from error
    return {name: state[name] for name in needed}


def _read(path: Path) -> Vocabularies:
    try:
        data = json.loads(decode(path.read_bytes()))
        if data["format"] != FORMAT:
            raise ConfigError(f"{path} has format {data['format']!r}; this release reads {FORMAT}.")
        return dict(data["vocabularies"])
    except OSError as error:
        raise ConfigError(
            f"{path} can't be read: {error.strerror}. Expected a version, or a file from `pipeline freeze`."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{path} is not a file from `pipeline freeze` ({type(error).__name__}: {error}).") from error


def _check(origin: str, name: str, values: object) -> None:
    if not isinstance(values, list):
        raise ConfigError(f"{origin} has no vocabulary {name!r}.")
    rest = values[FIRST_ID:]
    sound = all(type(value) is int and abs(value) < 2**63 for value in rest)
    if values[:FIRST_ID] != [PAD, UNK] or not sound or len(set(rest)) < len(rest):
        raise ConfigError(f"in {origin}, {name!r} should be {PAD!r}, {UNK!r} and then distinct whole numbers.")

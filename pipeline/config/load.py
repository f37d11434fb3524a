"""Finds and validates the config, and reports all of its errors at once."""

import os
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pipeline.config.models import Config, DatasetConfig
from pipeline.config.yaml_file import read_yaml
from pipeline.errors import ConfigError, count, suggest
from pipeline.recipes.registry import find_recipe

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 80, 3


@dataclass(frozen=True)
class Project:
    path: Path
    config: Config

    def dataset(self, name: str) -> DatasetConfig:
        if name not in self.config.datasets:
            raise ConfigError(f"{self.path} has no dataset {name!r}. {suggest(name, self.config.datasets)}")
        return self.config.datasets[name]


def load_project(path: str | os.PathLike[str] | None = None) -> Project:
    """Reads `path`, or else the file in `PIPELINE_CONFIG`, or else `pipeline.yaml` here."""
    file = Path(os.path.abspath(os.path.expanduser(path or os.environ.get("PIPELINE_CONFIG") or "pipeline.yaml")))
    if not file.exists():
        raise ConfigError(f"There is no {file}. Write one there, or name another in PIPELINE_CONFIG.")
    written = read_yaml(file)
    try:
        return Project(file, Config.model_validate(written, context={"base": file.parent}))
    except ValidationError as error:
        # A list whose only item is bad is also called too short. One error is enough.
        found = [each for each in error.errors() if not (each["type"] == "too_short" and each["input"])]
        lines = "".join(f"\n  {_describe(each, written, file.parent)}" for each in found)
        raise ConfigError(f"{file} has {count(len(found), 'error')}:{lines}") from None


def _describe(error: ErrorDetails, written: Any, base: Path) -> str:
    keys = [str(key) for key in error["loc"] if isinstance(key, str) and key not in ("[key]", "")]
    path = ".".join(keys) or "the file"
    if error["type"] == "missing":
        return f"{path}: is required"
    if error["type"] == "extra_forbidden":
        return f"{path}: unknown key. {suggest(keys[-1], _section(keys[:-1], written, base).model_fields)}"
    allowed = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] in ("model_type", "dict_type"):
        allowed = "should be a mapping of `key: value` lines"
    elif error["type"] == "too_short":
        allowed = "should not be empty"
    elif error["type"] == "bool_parsing":
        allowed = "should be true or false"
    value = error["input"]
    if isinstance(value, dict) and error["type"] == "value_error":
        return f"{path}: {allowed}"
    return f"{path}: got {'nothing' if value is None else _SHORT.repr(value)}; {allowed.partition(', unable to')[0]}"


def _section(keys: list[str], written: Any, base: Path) -> Any:
    """The model that has the keys below a path."""
    model: type[BaseModel] = DatasetConfig if keys else Config
    if keys[2:] == ["options"]:
        return find_recipe(written["datasets"][keys[1]]["recipe"], base).kind.Options
    return model.model_fields[keys[2]].annotation if keys[2:] else model

"""The `train.yaml` of a user's own scripts, as a dataset's settings."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from pipeline.config.problems import describe_all, report
from pipeline.config.sections import EMPTY, LoaderConfig, Section
from pipeline.config.yaml_file import read_yaml
from pipeline.errors import PipelineError
from pipeline.recipes.files import local_copy
from pipeline.recipes.options import Location, locate

DEFAULT_INDEX = "data/cache/train_cache/cache_index.csv"

_Path = Annotated[
    Location, BeforeValidator(lambda text: str(text).replace("\\", "/") if isinstance(text, str | Path) else text)
]


_LOADER: dict[str, Any] = dict(LoaderConfig.model_fields)


class _Part(Section):
    model_config = ConfigDict(extra="ignore", validate_default=True)


class _Cache(_Part):
    cache_index_path: _Path = Field(default=DEFAULT_INDEX)


class _Split(_Part):
    train_path: _Path
    val_path: _Path


class _DataLoader(_Part):
    pin_memory: bool = _LOADER["pin_memory"]
    persistent_workers: bool = _LOADER["persistent_workers"]
    prefetch_factor: int | None = _LOADER["prefetch_factor"]


class _Train(_Part):
    batch_size: int = _LOADER["batch_size"]
    num_workers: int = _LOADER["num_workers"]
    dataloader: _DataLoader = EMPTY


class _Vocab(_Part):
    path: _Path | None = None


class _WithoutSplit(_Part):
    cache: _Cache = EMPTY
    train: _Train = EMPTY
    vocab: _Vocab = EMPTY


class _Script(_WithoutSplit):
    split: _Split = EMPTY


def with_script_settings(dataset: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """What the dataset sets itself wins."""
    own = {name: dataset.get(name) or {} for name in ("options", "split", "loader")}
    if not all(isinstance(each, dict) for each in own.values()):
        return dataset
    if not isinstance(source := dataset.get("source"), str) or source.startswith("builtin:"):
        raise ValueError("the source of script_cache is one file, the project's train.yaml")
    file = locate(source, info)
    root = os.path.dirname(file).removesuffix("/configs") or "/"
    root = locate(own["options"]["root"], info) if own["options"].get("root") else root
    model = _Script if own["split"].get("method", "files") == "files" else _WithoutSplit
    try:
        script = model.model_validate(read_yaml(Path(local_copy(file)), foreign=True), context={"base": root})
    except ValidationError as error:
        raise ValueError(report(file, describe_all(error))) from None
    except PipelineError as error:
        raise ValueError(str(error)) from None
    paths = {"index": script.cache.cache_index_path, "vocab": script.vocab.path, "root": root}
    given = {
        "options": paths,
        "split": {"method": "files", **script.split.model_dump(mode="json")} if isinstance(script, _Script) else {},
        "loader": script.train.model_dump(exclude={"dataloader"}) | script.train.dataloader.model_dump(),
    }
    return dataset | {name: given[name] | own[name] for name in own}

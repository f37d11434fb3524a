"""Training specs: YAML files that describe a fine-tuning run. Their paths start at the working directory."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from pipeline.config.problems import describe_all
from pipeline.config.sections import EMPTY, Section
from pipeline.config.yaml_file import read_yaml
from pipeline.errors import ConfigError
from pipeline.recipes.options import Names

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_MODEL_FILES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".ggml", ".onnx", ".h5", ".pkl", ".npz")


def _exists(path: str) -> str:
    if not os.path.exists(os.path.expanduser(path)):
        raise ValueError(f"should exist, from {Path.cwd()}")
    return path


def _model(path: str) -> str:
    if not os.path.exists(os.path.expanduser(path)) and (
        not _HUB_ID.fullmatch(path) or path.lower().endswith(_MODEL_FILES)
    ):
        raise ValueError(f"should exist, from {Path.cwd()}, or be a hub id such as org/name")
    return path


def _repository(name: str) -> str:
    if not _HUB_ID.fullmatch(name):
        raise ValueError("should be org/name")
    return name


_Existing = Annotated[str, AfterValidator(_exists)]
_AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class _Part(Section):
    model_config = ConfigDict(extra="ignore", validate_default=True)


class _Model(_Part):
    path: Annotated[str, AfterValidator(_model)]


class _RunData(_Part):
    batch_size: int = Field(gt=0)
    seq_len: int | None = Field(None, gt=0)


class _Paths(_Part):
    train: _Existing
    val: _Existing | None = None


class _Data(_RunData, _Paths):
    pass


class _Optimizer(_Part):
    name: Annotated[Literal["adam", "adamw", "sgd", "rmsprop", "adagrad", "lamb"], _AnyCase]
    lr: float = Field(gt=0, le=1)


class _Training(_Part):
    epochs: float | None = Field(None, gt=0)
    save_interval: float | None = Field(None, gt=0)
    grad_clip: float | None = Field(None, gt=0)
    lr_scheduler: Annotated[
        Literal["cosine", "linear", "constant", "step", "exponential", "one_cycle", "plateau"] | None, _AnyCase
    ] = None


class _Lora(_Part):
    rank: int = Field(ge=1, le=1024)
    alpha: float = Field(gt=0)
    dropout: float | None = Field(None, ge=0, lt=1)
    target_modules: Annotated[Names, BeforeValidator(lambda names: names or [])] = Field(min_length=1)


class _Quantize(_Part):
    bits: Literal["4", "8"]


class _Merge(_Part):
    method: Annotated[Literal["ties", "dare", "slerp"], _AnyCase]


class _Publish(_Part):
    repo: Annotated[str, AfterValidator(_repository)]
    format: Annotated[Literal["safetensors", "gguf"] | None, _AnyCase] = None


class RunSpec(_Part):
    """In a run, the dataset gives `data.train` and `data.val`."""

    model: _Model = EMPTY
    data: _RunData = EMPTY
    optimizer: _Optimizer = EMPTY
    training: _Training = EMPTY
    lora: _Lora | None = None
    quantize: _Quantize | None = None
    merge: _Merge | None = None
    publish: _Publish | None = None


class Spec(RunSpec):
    data: _Data = EMPTY


def violations(path: Path, model: type[RunSpec] = Spec) -> list[str]:
    """Of every rule, at once. Uses no network."""
    try:
        model.model_validate(read_yaml(path))
    except ValidationError as error:
        return describe_all(error)
    except ConfigError as error:
        return [str(error)]
    return []


def value_at(path: Path, section: str, key: str) -> Any:
    """As written, or None. It lets a spec that breaks some rules still be held against its data."""
    try:
        return read_yaml(path)[section][key]
    except (ConfigError, KeyError, TypeError):
        return None

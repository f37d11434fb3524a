"""What `pipeline.yaml` shares with a script's `train.yaml`."""

from typing import Any

from pydantic import Field, model_validator

from pipeline.recipes.options import Options
from pipeline.store.settings import MINIMUM, LoaderSettings

EMPTY: Any = Field(default={}, validate_default=True)
"""A section that is left out counts as empty, so that each key that it needs is named."""


class Section(Options):
    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any) -> Any:
        return {} if value is None else value


class LoaderConfig(Section):
    batch_size: int = Field(LoaderSettings.batch_size, ge=MINIMUM["batch_size"])
    num_workers: int = Field(LoaderSettings.num_workers, ge=MINIMUM["num_workers"])
    pin_memory: bool = LoaderSettings.pin_memory
    persistent_workers: bool = LoaderSettings.persistent_workers
    prefetch_factor: int | None = Field(LoaderSettings.prefetch_factor, ge=MINIMUM["prefetch_factor"])
    shuffle_buffer: int | None = Field(LoaderSettings.shuffle_buffer, ge=MINIMUM["shuffle_buffer"])

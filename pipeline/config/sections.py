"""The small parts that settings are built from."""

from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, model_validator

from pipeline.errors import suggest
from pipeline.recipes.options import Options
from pipeline.store.settings import MINIMUM, LoaderSettings

EMPTY: Any = Field(default={}, validate_default=True)
"""A section that is left out counts as empty, so that each key that it needs is named."""


def _cron(text: str) -> str:
    from croniter import CroniterBadDateError, croniter

    if not (croniter.is_valid(text) and len(parts := text.split()) in (1, 5)):
        raise ValueError('should be a cron line of five fields, such as "0 3 * * *"')
    if "w" in "".join(parts[2:3]).lower():
        raise ValueError("should have no W for the nearest weekday, which Dagster doesn't know")
    on_any_weekday = " ".join([*parts[:4], "*"]) if len(parts) == 5 else text  # Dagster judges the date by itself.
    try:
        for line in (text, on_any_weekday):
            croniter(line).get_next()
    except CroniterBadDateError:
        raise ValueError("should name a day that there is") from None
    return text


def _zone(name: str) -> str:
    if name != "UTC" and name not in (known := available_timezones()):
        raise ValueError(
            f"should be a time zone, such as Europe/Berlin. {suggest(name, known).partition('Known')[0]}".strip()
        )
    return name


Cron = Annotated[str, AfterValidator(_cron)]
Zone = Annotated[str, AfterValidator(_zone)]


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

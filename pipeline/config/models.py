"""The settings, as frozen and typed values."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from pipeline.config.filters import Filter, check_filter, parse_filter
from pipeline.config.paths import ConfigPath, Expanded
from pipeline.errors import suggest
from pipeline.recipes import BUILT_IN, recipe_class
from pipeline.recipes.protocol import Options
from pipeline.store.settings import MINIMUM, LoaderSettings
from pipeline.store.version import SPLITS

DEMO = "builtin:demo"

Level = Literal["block", "warn", "off"]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(Options):
    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any) -> Any:
        return {} if value is None else value


class SplitConfig(Section):
    method: Literal["hash", "files"] = "hash"
    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.0, ge=0, lt=1)
    seed: int = 42
    train_path: ConfigPath | None = None
    val_path: ConfigPath | None = None
    test_path: ConfigPath | None = None

    @property
    def paths(self) -> dict[str, Path]:
        return {name: path for name in SPLITS if (path := getattr(self, f"{name}_path"))}

    @property
    def shares(self) -> dict[str, float]:
        """Of the splits that are asked for. Empty where the method takes none."""
        shares = {"train": 1 - self.val - self.test, "val": self.val, "test": self.test}
        return {} if self.method == "files" else {name: share for name, share in shares.items() if share}

    @property
    def names(self) -> list[str]:
        return list(self.shares or self.paths)

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        if self.method == "files":
            if self.train_path is None:
                raise ValueError("method: files needs train_path")
            if unused := sorted(self.model_fields_set & {"val", "test", "seed"}):
                raise ValueError(f"method: files takes the splits from its files; remove {', '.join(unused)}")
        elif self.paths:
            raise ValueError(f"{next(iter(self.paths))}_path needs method: files")
        elif self.val + self.test >= 1:
            raise ValueError("val and test must add up to less than 1, to leave something for train")
        return self


class ChecksConfig(Section):
    source_present: Level = "block"
    schema_consistent: Literal["block"] = "block"
    shards_intact: Literal["block"] = "block"
    no_leakage: Level = "block"
    split_balance: Level = "warn"
    failure_count: Level = "block"
    splits_not_empty: Level = "block"
    stable: Level = "warn"
    loads: Literal["block"] = "block"

    max_shrink: Share = 0.5
    max_share_error: Share = 0.05
    max_failed_fraction: Share = 0.05
    max_failed: int | None = Field(None, ge=0)
    min_unit_records: int = Field(100, ge=1)


class LoaderConfig(Section):
    batch_size: int = Field(LoaderSettings.batch_size, ge=MINIMUM["batch_size"])
    num_workers: int = Field(LoaderSettings.num_workers, ge=MINIMUM["num_workers"])
    pin_memory: bool = LoaderSettings.pin_memory
    persistent_workers: bool = LoaderSettings.persistent_workers
    prefetch_factor: int | None = Field(LoaderSettings.prefetch_factor, ge=MINIMUM["prefetch_factor"])


class DatasetConfig(Section):
    recipe: str
    source: tuple[Expanded, ...] = Field(min_length=1)
    options: Options = Field(default={}, validate_default=True)
    split: SplitConfig = SplitConfig()
    filter: Annotated[Filter, PlainValidator(lambda written: parse_filter([] if written is None else written))] = ()
    checks: ChecksConfig = ChecksConfig()
    loader: LoaderConfig = LoaderConfig()
    fitted_from: Expanded | None = None

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str) -> str:
        if name not in BUILT_IN:
            raise ValueError(f"there is no such recipe. {suggest(name, BUILT_IN)}")
        return name

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if not isinstance(value, str | list):
            raise ValueError(f"should be a file, a folder or a glob, a list of them, or {DEMO}")
        patterns = [value] if isinstance(value, str) else value
        if patterns != [DEMO] and any(str(pattern).startswith("builtin:") for pattern in patterns):
            raise ValueError(f"the only built-in source is {DEMO}, and it stands alone")
        return patterns

    @field_validator("options", mode="plain")
    @classmethod
    def _of_the_recipe(cls, value: Any, info: ValidationInfo) -> Options:
        if "recipe" not in info.data:
            return Options()
        model = recipe_class(info.data["recipe"]).Options
        return model.model_validate({} if value is None else value, context=info.context)

    @field_validator("filter")
    @classmethod
    def _on_known_columns(cls, conditions: Filter, info: ValidationInfo) -> Filter:
        if "recipe" in info.data:
            check_filter(conditions, recipe_class(info.data["recipe"]).metadata)
        return conditions


def _dataset_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError("a name has up to 100 letters, digits, '_', '-' and '.', and starts with a letter or digit")
    return name


class Config(Section):
    store: ConfigPath = Field(default="store", validate_default=True)
    workers: int | None = Field(None, ge=1)
    schedule: str | None = None
    datasets: dict[Annotated[str, AfterValidator(_dataset_name)], DatasetConfig] = Field(min_length=1)

    @field_validator("schedule")
    @classmethod
    def _cron(cls, text: str | None) -> str | None:
        from croniter import croniter

        if text is not None and not (croniter.is_valid(text) and len(text.split()) in (1, 5)):
            raise ValueError('should be a cron line of five fields, such as "0 3 * * *"')
        return text

    @field_validator("datasets")
    @classmethod
    def _distinct_folders(cls, datasets: dict[str, DatasetConfig]) -> dict[str, DatasetConfig]:
        seen: dict[str, str] = {}
        for name in datasets:
            if (other := seen.setdefault(re.sub(r"\W", "_", name.lower()), name)) != name:
                raise ValueError(f"the names {other!r} and {name!r} must differ by more than case and punctuation")
        return datasets

"""The settings, as frozen and typed values."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pipeline.config.filters import Filter, check_filter, parse_filter
from pipeline.config.script import with_script_settings
from pipeline.config.sections import EMPTY, Cron, LoaderConfig, Section, Zone
from pipeline.errors import suggest
from pipeline.recipes.options import ConfigPath, Expanded, ExpandedLocal, Location, Names, Options
from pipeline.recipes.protocol import metadata_schema
from pipeline.recipes.registry import BUILT_IN, Found, find_recipe
from pipeline.store.dataset import NAME
from pipeline.store.locations import bucket_and_key, is_below, is_url, joined
from pipeline.store.records import Columns
from pipeline.store.version import SPLITS

DEMO = "builtin:demo"

Level = Literal["block", "warn", "off"]
Share = Annotated[float, Field(ge=0, le=1)]


_METHODS = {
    "hash": {"val", "test", "seed"},
    "balanced": {"val", "test", "seed", "stratify"},
    "time": {"val", "test", "seed", "column"},
    "column": {"column"},
    "files": {"train_path", "val_path", "test_path"},
}


class SplitConfig(Section):
    method: Literal["hash", "balanced", "time", "column", "files"] = "hash"
    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.0, ge=0, lt=1)
    seed: int = 42
    column: str | None = None
    stratify: str | None = None
    group_by: Names = ()
    train_path: Location | None = None
    val_path: Location | None = None
    test_path: Location | None = None

    @property
    def paths(self) -> dict[str, str]:
        return {name: path for name in SPLITS if (path := getattr(self, f"{name}_path"))}

    @property
    def shares(self) -> dict[str, float]:
        """Of the splits that are asked for. Empty where the method takes none."""
        shares = {"train": 1 - self.val - self.test, "val": self.val, "test": self.test}
        return {name: share for name, share in shares.items() if share and "val" in _METHODS[self.method]}

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.stratify, *self.group_by) if name]

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        problems = []
        for name in sorted(given - _METHODS[self.method] - {"method", "group_by"}):
            methods = " or ".join(method for method, names in _METHODS.items() if name in names)
            problems.append(f"{name} needs method: {methods}, and the method is {self.method}")
        lacking = {"column", "train_path"} & _METHODS[self.method] - given
        problems += [f"method: {self.method} needs {name}" for name in lacking]
        if self.val + self.test >= 1:
            problems.append("val and test must add up to less than 1, to leave something for train")
        if problems:
            raise ValueError("; ".join(problems))
        return self


class ChecksConfig(Section):
    source_present: Level = "block"
    schema_consistent: Literal["block"] = "block"
    shards_intact: Literal["block"] = "block"
    no_leakage: Level = "block"
    split_balance: Level = "warn"
    failure_count: Level = "block"
    splits_not_empty: Level = "block"
    cut_rate: Level = "warn"
    unknown_rate: Level = "warn"
    drift: Level = "warn"
    stable: Level = "warn"
    loads: Literal["block"] = "block"

    max_shrink: Share = 0.5
    max_share_error: Share = 0.05
    max_failed_fraction: Share = 0.05
    max_failed: int | None = Field(None, ge=0)
    min_unit_records: int = Field(100, ge=1)
    max_cut_fraction: Share = 0.05
    max_unknown_rate: Share = 0.05
    max_drift: Share = 0.2


def _patterns(value: Any) -> Any:
    if not isinstance(value, str | list):
        raise ValueError(f"should be a file, a folder or a glob, a list of them, or {DEMO}")
    return [value] if isinstance(value, str) else value


Patterns = Annotated[tuple[Expanded, ...], Field(min_length=1), BeforeValidator(_patterns)]


def _recipe(info: ValidationInfo) -> Found | None:
    return find_recipe(info.data["recipe"], (info.context or {})["base"]) if "recipe" in info.data else None


def _known_metadata(info: ValidationInfo) -> Mapping[str, type] | None:
    """None where the columns are known only once the source is read."""
    columns: object = (recipe := _recipe(info)) and recipe.kind.metadata
    return columns if isinstance(columns, Mapping) else None


class DatasetConfig(Section):
    recipe: str
    source: dict[str, Patterns]
    """By split, where they come ready-made, and otherwise under the empty name."""
    split: SplitConfig = SplitConfig()
    options: Options = Field(default={}, validate_default=True)
    filter: Annotated[Filter, PlainValidator(lambda written: parse_filter([] if written is None else written))] = ()
    checks: ChecksConfig = ChecksConfig()
    loader: LoaderConfig = LoaderConfig()
    fitted_from: ExpandedLocal | None = None
    schedule: Cron | None = None
    timezone: Zone | None = None
    watch: bool | None = None

    @property
    def patterns(self) -> list[str]:
        return [pattern for patterns in self.source.values() for pattern in patterns]

    @property
    def shares(self) -> dict[str, float]:
        """Of the records that the source leaves to be placed: all, or those of its train."""
        shares = {name: share for name, share in self.split.shares.items() if name not in self.source}
        return {**shares, "train": 1 - sum(shares.values())} if "train" in self.source else shares

    @model_validator(mode="before")
    @classmethod
    def _with_a_scripts_settings(cls, written: Any, info: ValidationInfo) -> Any:
        is_script = isinstance(written, dict) and written.get("recipe") == "script_cache"
        return with_script_settings(written, info) if is_script else written

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str, info: ValidationInfo) -> str:
        find_recipe(name, (info.context or {})["base"])
        return name

    @field_validator("source", mode="before")
    @classmethod
    def _by_split(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, dict):
            for name in value.keys() - SPLITS:
                raise ValueError(f"{name!r} is not a split. {suggest(str(name), SPLITS)}")
            if "train" not in value:
                raise ValueError("a source that comes already split needs train")
        if value in (DEMO, [DEMO]):
            if info.data.get("recipe", "text") not in BUILT_IN:
                raise ValueError("only built-in recipes have a demo")
        elif re.search("['\"]builtin:", repr(value)):
            raise ValueError(f"the only built-in source is {DEMO}, and it stands alone")
        return value if isinstance(value, dict) else {"": value}

    @field_validator("source")
    @classmethod
    def _in_one_place(cls, source: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if len({is_url(each) and bucket_and_key(each)[0] for patterns in source.values() for each in patterns}) > 1:
            raise ValueError("all of a source should be in one bucket, or all on this machine")
        return source

    @field_validator("timezone")
    @classmethod
    def _of_a_schedule(cls, zone: str | None, info: ValidationInfo) -> str | None:
        if zone and not info.data.get("schedule", "invalid"):
            raise ValueError("it is for the dataset's own `schedule`, and there is none")
        return zone

    @field_validator("split")
    @classmethod
    def _fits_the_source(cls, split: SplitConfig, info: ValidationInfo) -> SplitConfig:
        if "train" in (source := info.data.get("source", {})):
            if not split.shares:
                raise ValueError(f"the source comes already split, so method: {split.method} has nothing to decide")
            for name in sorted(source.keys() & split.model_fields_set):
                raise ValueError(f"the source comes with its own {name}; remove split.{name}")
        columns = _known_metadata(info)
        if columns is not None and (unknown := [name for name in split.columns if not Columns(columns).find(name)]):
            raise ValueError(" ".join(f"there is no column {name!r}. {suggest(name, columns)}" for name in unknown))
        return split

    @field_validator("options", mode="plain")
    @classmethod
    def _of_the_recipe(cls, value: Any, info: ValidationInfo) -> Options:
        if (recipe := _recipe(info)) is None:
            return Options()
        split = info.data.get("split", SplitConfig())
        context = {**(info.context or {}), "named_in_split": split.columns, "grouped": split.group_by}
        context["timed"] = [split.column] if split.method == "time" else []
        return recipe.kind.Options.model_validate({} if value is None else value, context=context)

    @field_validator("filter")
    @classmethod
    def _on_known_columns(cls, conditions: Filter, info: ValidationInfo) -> Filter:
        if (columns := _known_metadata(info)) is not None:
            check_filter(conditions, metadata_schema(columns))
        return conditions


def _dataset_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("a name has up to 100 letters, digits, '_', '-' and '.', and starts with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(_dataset_name)]


class RunConfig(Section):
    dataset: str
    spec: ConfigPath
    same_tokenizer: bool = True


class RayConfig(Section):
    address: str | None = None


def _engine(written: Any) -> RayConfig | None:
    match written:
        case None | "local":
            return None
        case "ray":
            return RayConfig()
        case {"ray": None | {} as settings, **others} if not others and (settings or {}).keys() <= {"address"}:
            if isinstance(address := (settings or {}).get("address"), str | None):
                return RayConfig(address=address)
    raise ValueError("should be local, ray, or {ray: {address: HOST:PORT}}")


class Config(Section):
    store: Location = Field(default="store", validate_default=True)
    engine: Annotated[RayConfig | None, PlainValidator(_engine)] = None
    """None is `local`."""
    workers: int | None = Field(None, ge=1)
    unit_seconds: float = Field(600, gt=0, le=1e6)
    schedule: Cron | None = None
    timezone: Zone = "UTC"
    watch: bool = False
    settle_seconds: int = Field(30, ge=1)
    datasets: dict[Name, DatasetConfig] = Field(min_length=1)
    runs: Annotated[dict[Name, RunConfig], BeforeValidator(lambda written: written or {})] = EMPTY

    @field_validator("runs")
    @classmethod
    def _on_known_datasets(cls, runs: dict[str, RunConfig], info: ValidationInfo) -> dict[str, RunConfig]:
        datasets = info.data.get("datasets", {})
        for name, run in runs.items() if datasets else ():
            if run.dataset not in datasets:
                raise ValueError(
                    f"{name} is on {run.dataset!r}, and there is no such dataset. {suggest(run.dataset, datasets)}"
                )
            if "runs" in map(str.lower, datasets):
                raise ValueError("a dataset is named runs too; rename it")
        return runs

    @field_validator("datasets")
    @classmethod
    def _beside_their_sources(cls, datasets: dict[str, DatasetConfig], info: ValidationInfo) -> Any:
        for name, dataset in datasets.items() if "store" in info.data else ():
            folder = joined(info.data["store"], name)
            if any(is_below(joined((info.context or {})["base"], each) + "/", folder) for each in dataset.patterns):
                raise ValueError(f"{name} would be stored among its source, in {folder}. Move that, or change `store`")
        return datasets

    @field_validator("datasets", "runs")
    @classmethod
    def _distinct_folders(cls, datasets: dict[str, Any]) -> dict[str, Any]:
        seen: dict[str, str] = {}
        for name in datasets:
            if (other := seen.setdefault(re.sub(r"\W", "_", name.lower()), name)) != name:
                raise ValueError(f"the names {other!r} and {name!r} must differ by more than case and punctuation")
        return datasets

"""What every step knows of the dataset that it builds."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.build.locks import holding
from pipeline.build.stamps import Facts, read_stamp
from pipeline.config.load import Project
from pipeline.config.models import DEMO, DatasetConfig
from pipeline.errors import ConfigError, StoreError
from pipeline.machine import nearest_existing
from pipeline.recipes.options import as_stored
from pipeline.recipes.protocol import Recipe, metadata_schema
from pipeline.recipes.registry import Found, find_recipe
from pipeline.store.atomic import write_table
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Field
from pipeline.store.locations import is_url, joined
from pipeline.store.records import METADATA, Columns, record_reader
from pipeline.store.tables import all_composed, or_else, read_table, table_of
from pipeline.store.version import Version


@dataclass(frozen=True)
class Build:
    project: Project
    name: str
    say: Callable[[str], None] = lambda message: None
    """Receives progress, for whoever is watching."""
    serving: Version | None = None
    """The version whose schema and fitted state apply, where this build prepares new input for it."""

    @cached_property
    def config(self) -> DatasetConfig:
        return self.project.dataset(self.name)

    @cached_property
    def folder(self) -> DatasetFolder:
        return DatasetFolder(self.project.store / self.name)

    @cached_property
    def found(self) -> Found:
        try:
            return find_recipe(self.config.recipe, self.project.path.parent)
        except ValueError as error:
            raise ConfigError(f"datasets.{self.name}.recipe: {error}") from error

    @property
    def recipe(self) -> Recipe[Any]:
        """With the schema that `catalog` last found."""
        return self.found.kind(self.config.options, self.facts("catalog").get("_schema"), self.serving is not None)

    @property
    def fields(self) -> dict[str, Field]:
        """Empty where no unit could be read, and so there is no schema."""
        return self.recipe.fields() if "_schema" in self.facts("catalog") else {}

    @property
    def metadata(self) -> pa.Schema:
        return metadata_schema(self.recipe.metadata if self.fields else {})

    def read_metadata(
        self, names: Sequence[str], chunk: pa.ChunkedArray, position: pa.ChunkedArray, setting: str = ""
    ) -> dict[str, pa.ChunkedArray]:
        """Columns as a setting spells them, for the records at these places."""
        if not names or not self.fields:
            return dict.fromkeys(names, pa.chunked_array([pa.nulls(len(chunk), pa.int64())]))
        schema = self.metadata
        try:
            found = dict(zip(names, map(Columns(schema.names).named, names), strict=True))
        except KeyError as error:
            raise ConfigError(f"datasets.{self.name}.{setting}: {error.args[0]}") from None
        places = or_else(chunk, -1), or_else(position, 0)
        columns = [METADATA + name for name in dict.fromkeys(found.values())]
        table = record_reader(self.folder, self.table("shards"), *places)(columns)
        return {
            name: all_composed(table[METADATA + real].cast(schema.field(real).type)) for name, real in found.items()
        }

    def facts(self, step: str) -> Facts:
        stamp = read_stamp(self.table_path(step))
        return stamp.facts if stamp else {}

    def table_path(self, step: str) -> Path:
        return self.folder.work / f"{step}.parquet"

    def table(self, step: str, *columns: str) -> pa.Table:
        """What a step last materialized: these columns, or all."""
        return read_table(self.table_path(step), columns or None)

    def recall(self, memo: str, columns: Sequence[str]) -> list[list[Any]]:
        """A memo only saves work, so one that is missing or damaged is empty."""
        table = table_of(self.folder.files.read(f"work/{memo}.parquet"))
        return [
            table[name].to_pylist() if table and set(columns) <= set(table.column_names) else [] for name in columns
        ]

    def remember(self, memo: str, table: pa.Table) -> None:
        with suppress(OSError):  # A store may be read-only.
            write_table(self.folder.files.local / (name := f"work/{memo}.parquet"), table)
            self.folder.files.send(name)

    def local_folders(self) -> list[str]:
        """What must exist on another machine, for it to do this build's work."""
        folders = [joined(self.project.path.parent, each) for each in self.config.patterns if each != DEMO]
        folders += [str(self.folder.work)] * (self.config.patterns == [DEMO]) + [self.folder.files.location]
        options = as_stored(self.config.options)
        named = (options.get(name) for name in self.found.kind.unkeyed)
        folders += [each for each in named if isinstance(each, str) and os.path.isabs(each) and os.path.isdir(each)]
        return sorted({str(nearest_existing(Path(folder))) for folder in folders if not is_url(folder)})

    def previous(self) -> Version | None:
        """The last published version. A damaged one is no reason not to publish another."""
        try:
            return self.folder.open()
        except StoreError:
            return None

    def locked(self) -> AbstractContextManager[None]:
        """One step of a dataset runs at a time."""
        return holding(self.folder.work / "lock", self.say)

    def recipe_of(self, version: Version) -> Recipe[Any]:
        """As it was set when it built that version, but for files that have moved since."""
        try:
            kind = find_recipe(version.recipe, self.project.path.parent).kind
            today = as_stored(self.config.options) if version.recipe == self.config.recipe else {}
            moved = {name: today[name] for name in today.keys() & kind.unkeyed if _is_gone(version.options.get(name))}
            return kind(kind.Options.model_validate(version.options | moved), version.schema)
        except ValueError as error:
            raise ConfigError(f"Version {version.version} was built by the recipe {version.recipe}: {error}") from error


def _is_gone(option: object) -> bool:
    return isinstance(option, str) and os.path.isabs(option) and not os.path.exists(option)

"""What every step knows of the dataset that it builds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from pipeline.config.load import Project
from pipeline.config.models import DatasetConfig
from pipeline.errors import BuildError, StoreError
from pipeline.recipes import recipe_class
from pipeline.recipes.protocol import Recipe
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Field
from pipeline.store.tables import read_table
from pipeline.store.version import Version


@dataclass(frozen=True)
class Build:
    project: Project
    name: str
    say: Callable[[str], None] = lambda message: None
    """Receives progress, for whoever is watching."""

    @cached_property
    def config(self) -> DatasetConfig:
        return self.project.dataset(self.name)

    @cached_property
    def folder(self) -> DatasetFolder:
        return DatasetFolder(self.project.config.store / self.name)

    @cached_property
    def recipe(self) -> Recipe[Any]:
        return recipe_class(self.config.recipe)(self.config.options)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return self.recipe.fields()

    def table_path(self, step: str) -> Path:
        return self.folder.work / f"{step}.parquet"

    def table(self, step: str, *columns: str) -> pa.Table:
        """What a step last materialized: these columns, or all."""
        return read_table(self.table_path(step), columns or None)

    def previous(self) -> Version | None:
        """The last published version. A damaged one is no reason not to publish another."""
        try:
            return self.folder.open()
        except StoreError:
            return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One step of a dataset runs at a time. The system releases the lock when its holder is killed."""
        lock = FileLock(self.folder.work / "lock")
        try:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                self.say("waiting for another build of this dataset")
                lock.acquire()
            yield
        except OSError as error:
            raise BuildError(f"The store at {self.folder.root} can't be used: {error}") from error
        finally:
            lock.release()

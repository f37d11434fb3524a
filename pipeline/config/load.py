"""Finds and validates the config, and reports all of its errors at once."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.config.models import Config, DatasetConfig, RunConfig
from pipeline.config.problems import describe_all, report
from pipeline.config.yaml_file import read_yaml
from pipeline.errors import ConfigError, suggest
from pipeline.recipes.registry import find_recipe
from pipeline.store.digests import digest, file_digest
from pipeline.store.folders import Folder, open_folder
from pipeline.store.locations import joined


@dataclass(frozen=True)
class Project:
    path: Path
    config: Config
    digest: str = ""
    """What `digest_now` was when the file was read."""

    @property
    def store(self) -> Folder:
        return open_folder(self.config.store)

    @property
    def frozen_files(self) -> list[str]:
        """Where each `fitted_from` is, if it names a file."""
        return [joined(self.path.parent, name) for each in self.config.datasets.values() if (name := each.fitted_from)]

    @property
    def named_files(self) -> list[str | Path]:
        """Those that hold further settings."""
        return [*self.frozen_files, *(run.spec for run in self.config.runs.values())]

    def digest_now(self) -> str:
        return digest(*map(content_of, (self.path, *self.named_files)))

    @property
    def is_outdated(self) -> bool:
        return self.digest_now() != self.digest

    def dataset(self, name: str) -> DatasetConfig:
        if name not in self.config.datasets:
            raise ConfigError(f"{self.path} has no dataset {name!r}. {suggest(name, self.config.datasets)}")
        return self.config.datasets[name]


def content_of(path: str | Path) -> str:
    """A digest, which is empty where there is no such file."""
    with suppress(OSError):
        return file_digest(path)
    return ""


def load_project(path: str | os.PathLike[str] | None = None) -> Project:
    """Reads `path`, or else the file in `PIPELINE_CONFIG`, or else `pipeline.yaml` here."""
    file = Path(os.path.abspath(os.path.expanduser(path or os.environ.get("PIPELINE_CONFIG") or "pipeline.yaml")))
    if not file.exists():
        raise ConfigError(f"There is no {file}. `pipeline init` writes one; or name another in PIPELINE_CONFIG.")
    own, project = content_of(file), project_of(read_yaml(file), file)
    return replace(project, digest=digest(own, *map(content_of, project.named_files)))


def project_of(written: Any, file: Path) -> Project:
    def known_keys(keys: list[str]) -> Any:
        if keys[2:] == ["options"]:
            return find_recipe(written["datasets"][keys[1]]["recipe"], file.parent).kind.Options.model_fields
        model: Any = Config if not keys else RunConfig if keys[0] == "runs" else DatasetConfig
        return (model.model_fields[keys[2]].annotation if keys[2:] else model).model_fields

    try:
        return Project(file, Config.model_validate(written, context={"base": file.parent}))
    except ValidationError as error:
        raise ConfigError(report(file, describe_all(error, known_keys))) from None

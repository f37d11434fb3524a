"""What commands take: `DATASET[@VERSION]`, and paths to write."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pipeline.build.context import Build
    from pipeline.store.dataset import DatasetFolder
    from pipeline.store.version import Version


class LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):
            self.fail("should be a local path, not a URL. Upload the result afterwards.", param, ctx)
        return Path(str(super().convert(value, param, ctx)))


def open_datasets(names: Sequence[str]) -> list["Build"]:
    """By default, all."""
    from pipeline.build.context import Build
    from pipeline.config.load import load_project

    project = load_project()
    project.store.reach()
    return [Build(project, name) for name in dict.fromkeys(names or project.config.datasets) if project.dataset(name)]


def open_dataset(name: str) -> "Build":
    return open_datasets([name])[0]


def open_version(reference: str) -> tuple["Build", "Version"]:
    name, _, version = reference.partition("@")
    return (build := open_dataset(name)), build.folder.open(version or "latest")


def open_stored(reference: str) -> tuple["DatasetFolder", "Version"]:
    """Also by its path or URL, which needs no config."""
    if "/" in reference:
        from pipeline.store.references import resolve

        folder, version = resolve(reference)
        folder.files.reach()  # It may have opened offline.
        return folder, version
    build, version = open_version(reference)
    return build.folder, version

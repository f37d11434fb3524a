"""`DATASET[@VERSION]`, as commands take it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.build.context import Build
    from pipeline.store.version import Version


def open_dataset(name: str) -> "Build":
    from pipeline.build.context import Build
    from pipeline.config.load import load_project

    (project := load_project()).dataset(name)
    return Build(project, name)


def open_version(reference: str) -> tuple["Build", "Version"]:
    name, _, version = reference.partition("@")
    return (build := open_dataset(name)), build.folder.open(version or "latest")

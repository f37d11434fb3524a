"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import os
from pathlib import Path
from typing import Any

import click

from pipeline.errors import ConfigError, PipelineError, printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PipelineError as error:
            click.echo(printable(str(error)), err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)
        except KeyboardInterrupt:
            click.echo("Interrupted. The next build goes on from the finished work.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands)
@click.version_option(package_name="shardwright")
def main() -> None:
    """Turns raw training data into checked, versioned Parquet for PyTorch.

    Reads pipeline.yaml in this folder, or the file in PIPELINE_CONFIG.
    """


@main.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
def build(names: tuple[str, ...]) -> None:
    """Build, check and publish datasets (by default, all).

    Exits 1 when a build is blocked, and 2 when the config is bad.
    """
    from pipeline.build.context import Build
    from pipeline.build.steps import check_settings
    from pipeline.config.load import load_project

    project = load_project()
    chosen = list(dict.fromkeys(names or project.config.datasets))
    for name in chosen:
        check_settings(Build(project, name))

    from pipeline.assets.run import materialize
    from pipeline.cli.summary import summary

    reports = materialize(project, chosen, lambda name, line: click.echo(f"{name}: {line}", err=True))
    for report in reports:
        click.echo("\n" + summary(report, project))
    if not all(report.succeeded for report in reports):
        raise SystemExit(2 if any(report.bad_config for report in reports) else 1)


@main.command()
@click.argument("dataset", metavar="DATASET[@VERSION]")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE even if it holds other ids.")
def freeze(dataset: str, file: Path, force: bool) -> None:
    """Write a version's fitted state to FILE, to commit.

    With `fitted_from: FILE` in the config, later versions keep these ids.
    """
    from pipeline.build import frozen
    from pipeline.build.context import Build
    from pipeline.config.load import load_project

    project, (name, _, wanted) = load_project(), dataset.partition("@")
    project.dataset(name)
    version = Build(project, name).folder.open(wanted or "latest")
    frozen.freeze(version, file, force)
    setting = os.path.relpath(file, project.path.parent)
    click.echo(f"Wrote the fitted state of {name}@{version.version}. To keep it, set `fitted_from: {setting}`.")

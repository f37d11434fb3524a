"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import json
import os
from pathlib import Path
from typing import Any

import click

from pipeline.cli.output import json_option, print_json
from pipeline.cli.references import LocalPath, open_datasets, open_stored, open_version
from pipeline.cli.reporting import COMMANDS, names_argument, version_argument
from pipeline.errors import ConfigError, PipelineError, count, in_bytes, printable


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
    # Imports and a large catalog make millions of objects that stay, which Python would walk again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


for command in COMMANDS:
    main.add_command(command)


@main.command()
@names_argument
@json_option
def build(names: tuple[str, ...], as_json: bool) -> None:
    """Build, check and publish datasets (by default, all).

    Exits 1 when a build is blocked, and 2 when the config is bad.
    """
    from pipeline.build.steps import check_settings, warm_up

    builds = open_datasets(names)
    for each in builds:
        check_settings(each, remember=each.folder.work.exists())
    warm_up(builds[0])

    from pipeline.assets.home import dagster_home
    from pipeline.assets.run import materialize
    from pipeline.cli.summary import as_data, summary

    project = builds[0].project
    reports = materialize(builds, dagster_home(project), lambda name, line: click.echo(f"{name}: {line}", err=True))
    if as_json:
        print_json(list(map(as_data, reports)))
    else:
        click.echo("\n".join("\n" + summary(report, project) for report in reports))
    if not all(report.succeeded for report in reports):
        raise SystemExit(2 if any(report.bad_config for report in reports) else 1)


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(port: int) -> None:
    """Start the Dagster UI, with its schedules and sensors, on this machine."""
    from pipeline.cli.ui import serve
    from pipeline.config.load import load_project

    raise SystemExit(serve(load_project(), port))


@main.command()
def schema() -> None:
    """Print the JSON Schema of pipeline.yaml, for editors."""
    from pipeline.config.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=1))


@main.command()
@version_argument
@click.argument("file", type=LocalPath(dir_okay=False))
@click.option("--force", is_flag=True, help="Replace FILE even if it holds other ids.")
def freeze(dataset: str, file: Path, force: bool) -> None:
    """Write a version's fitted state to FILE, to commit.

    With `fitted_from: FILE` in the config, later versions keep these ids.
    """
    from pipeline.build import frozen

    build, version = open_version(dataset)
    frozen.freeze(version, file, force)
    setting = os.path.relpath(file, build.project.path.parent)
    click.echo(f"Wrote the fitted state of {build.name}@{version.version}. To keep it, set `fitted_from: {setting}`.")


@main.command()
@click.argument("source", required=False)
def init(source: str | None) -> None:
    """Write a pipeline.yaml and a workspace.yaml here, for SOURCE.

    SOURCE is a folder or a file of data, or your scripts' train.yaml. Without it, the demo. Overwrites nothing.
    """
    from pipeline.cli.starter import starter_files

    if os.path.lexists("pipeline.yaml"):
        raise ConfigError("There is a pipeline.yaml here already. Add the dataset to it, or start in another folder.")
    files = starter_files(source, Path.cwd())
    for name, text in files.items():
        if not os.path.lexists(name):
            Path(name).write_text(text, encoding="utf-8")
    click.echo(printable(f"Wrote pipeline.yaml:\n\n{files['pipeline.yaml']}\nNext: pipeline build"))


@main.command()
@click.option("--spec", type=click.Path(path_type=Path), help="Check this training spec instead.")
def validate(spec: Path | None) -> None:
    """Check the config, its sources and its runs, and build nothing.

    Reports every problem at once, and exits 2 on any. Uses no network, except to list a source on S3.
    """
    from pipeline.config.problems import report

    if spec:
        from pipeline.config.specs import violations

        path, problems = spec, violations(spec)
    else:
        from pipeline.cli.validation import project_problems
        from pipeline.config.load import load_project

        path, problems = (project := load_project()).path, project_problems(project)
    if problems:
        raise ConfigError(report(path, problems))
    click.echo(printable(f"{path} is valid."))


@main.command()
@version_argument
@click.option("--to", required=True, type=LocalPath(file_okay=False), help="The folder to write.")
def export(dataset: str, to: Path) -> None:
    """Write each split as flat Parquet: a row per sample, with final values."""
    from pipeline.build import export as exporting

    folder, version = open_stored(dataset)
    for name, path in exporting.export(folder, version, to, lambda line: click.echo(line, err=True)).items():
        click.echo(printable(f"{path}: {count(version.splits[name].samples, 'row')}, {in_bytes(path.stat().st_size)}"))

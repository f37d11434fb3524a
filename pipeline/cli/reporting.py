"""The commands that look at a store, or tidy it. None loads Dagster or torch."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli.output import json_option, print_json
from pipeline.cli.references import LocalPath, open_dataset, open_datasets, open_stored, open_version
from pipeline.errors import ConfigError, StoreError, listing, printable

version_argument = click.argument("dataset", metavar="DATASET[@VERSION]")
names_argument = click.argument("names", nargs=-1, metavar="[NAME]...")
_limit_option = click.option(
    "--limit", type=click.IntRange(1), default=5, show_default=True, help="Records to name of each kind."
)


def _print(report: str, data: Any, as_json: bool) -> None:
    from pipeline.reports import text

    if as_json:
        print_json(data)
    else:
        click.echo(printable("\n".join(getattr(text, report)(data))))


@click.command()
@names_argument
@json_option
def status(names: tuple[str, ...], as_json: bool) -> None:
    """Each dataset's version, age and counts, and whether its source or settings have changed."""
    from pipeline.reports import state

    _print("status", list(map(state.status, open_datasets(names))), as_json)


@click.command()
@version_argument
@click.option("--html", type=LocalPath(dir_okay=False), help="Also write a report with pictures.")
@json_option
def show(dataset: str, html: Path | None, as_json: bool) -> None:
    """A version's splits, fields and checks, and the dataset's other versions."""
    from pipeline.reports import markup, pictures, state, text
    from pipeline.store.atomic import write_text

    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{html} exists, and is no report. Choose a name that ends in .html.")
    if html and "/" in dataset:
        raise ConfigError("--html needs the dataset's name in the config, and not its path.")
    folder, version = open_stored(dataset)
    data = state.describe(folder, version)
    if html:
        build = open_dataset(dataset.partition("@")[0])
        page = markup.as_page(
            f"{build.name}@{version.version}", [*pictures.pictures(build, version), *text.sections(data)]
        )
        try:
            write_text(html, page)
        except OSError as error:
            raise ConfigError(f"{html} can't be written: {error.strerror}.") from error
    _print("show", data, as_json)


@click.command()
@click.argument("dataset")
@_limit_option
@json_option
def failures(dataset: str, limit: int, as_json: bool) -> None:
    """The ledger of the last build by reason, even if that build was blocked."""
    from pipeline.reports import state

    _print("failures", state.failures(open_dataset(dataset), limit), as_json)


@click.command()
@click.argument("dataset")
@click.argument("old", metavar="[A", required=False)
@click.argument("new", metavar="[B]]", default="latest")
@_limit_option
@json_option
def diff(dataset: str, old: str | None, new: str, limit: int, as_json: bool) -> None:
    """What changed from version A to B. By default, the last two published."""
    from pipeline.reports.difference import difference, last_two

    build = open_dataset(dataset)
    first, second = map(build.folder.open, (old, new) if old else last_two(build))
    _print("diff", difference(build, first, second, limit), as_json)


@click.command()
@version_argument
@json_option
def verify(dataset: str, as_json: bool) -> None:
    """Check every byte of a version against its checksum. Exits 1 on damage."""
    from pipeline.reports import state

    _print("verify", data := state.verify(*open_stored(dataset)), as_json)
    raise SystemExit(1 if data["damaged"] else 0)


@click.command()
@version_argument
@click.argument("name")
def pin(dataset: str, name: str) -> None:
    """Name a version. It then opens as DATASET@NAME, and gc spares it."""
    from pipeline.store.claims import claim, read_claims

    with open_dataset(dataset.partition("@")[0]).locked():
        build, version = open_version(dataset)
        claim(build.folder, version.version, lambda line: click.echo(line, err=True))
        needed = build.folder.paths_of(version)
        if read_claims(build.folder).doomed.keys() & needed:
            raise ConfigError(
                f"A gc began to remove {version.version}. Run `pipeline gc`, which now keeps it, and pin again."
            )
        if lost := needed.difference(*map(build.folder.files.list, ("shards", f"versions/{version.version}"))):
            raise StoreError(f"Version {version.version} has lost {listing(sorted(lost))}. Build it again to pin it.")
        build.folder.pin(name, build.folder.open(version.version).version)  # Unless a `gc` elsewhere came first.
    click.echo(f"{build.name}@{name} is version {version.version}.")


@click.command()
@click.argument("dataset")
@click.argument("name", required=False)
def unpin(dataset: str, name: str | None) -> None:
    """Remove a version's name: DATASET NAME, or DATASET@NAME."""
    dataset, _, after = dataset.partition("@")
    build = open_dataset(dataset)
    with build.locked():
        click.echo(f"{dataset}@{name or after} named version {build.folder.unpin(name or after)}.")


@click.command()
@names_argument
@click.option(
    "--keep", type=click.IntRange(0), default=3, show_default=True, help="How many of the newest versions stay."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def gc(names: tuple[str, ...], keep: int, dry_run: bool, as_json: bool) -> None:
    """Remove old versions, and the shards that nothing needs. Waits for builds.

    Spares `latest`, versions that a pin, a run or `fitted_from` names, and those superseded in the last 7 days.
    """
    from pipeline.build.collecting import collect
    from pipeline.build.locks import holding, store_lock

    builds = open_datasets(names)
    with holding(store_lock(builds[0].project.store), lambda line: click.echo(line, err=True)):
        reports = [collect(build, keep, dry_run) for build in builds if build.folder.files.exists()]
    _print("gc", reports, as_json)
    raise SystemExit(int(any("error" in report for report in reports)))


COMMANDS = (status, show, failures, diff, verify, pin, unpin, gc)

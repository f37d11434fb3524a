"""Where Dagster keeps its history."""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from pipeline.build.locks import holding
from pipeline.config.load import Project
from pipeline.errors import BuildError
from pipeline.machine import free_bytes
from pipeline.store import cache
from pipeline.store.atomic import write_text
from pipeline.store.digests import digest

# `nux` is a sign-up form, which would cover the UI a second after each page loads.
_SETTINGS = "telemetry:\n  enabled: false\nnux:\n  enabled: false\npython_logs:\n  python_log_level: INFO\n"


def dagster_home(project: Project) -> Path:
    """The user's own DAGSTER_HOME, or else a folder in the store or, for one on S3, in the cache."""
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(os.path.abspath(os.path.expanduser(own)))
    home = project.store.local / ".dagster"
    if re.search(
        r"\?|%[0-9a-fA-F]{2}", str(home)
    ):  # Dagster puts the path in a URL as it is, and would write elsewhere.
        home = cache.home() / "histories" / digest(str(home))[:16]
    with holding(home.with_name(home.name + ".lock"), lambda line: None), using(home):
        if not home.exists():  # Whole or not at all: Dagster never mends a database that it was killed in making.
            shutil.rmtree(scratch := home.with_name(home.name + ".new"), ignore_errors=True)
            write_text(scratch / "dagster.yaml", _SETTINGS)
            dg.DagsterInstance.from_config(str(scratch)).dispose()
            scratch.rename(home)
    return home


@contextmanager
def using(home: Path) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error, OSError) as error:
        cause = getattr(error, "orig", error)
        if free_bytes(home) < 1 << 20:
            raise BuildError(f"The disk of {home} is full. Free some room, or run `pipeline gc`.") from error
        advice = "No version needs it: delete it, or name another folder in DAGSTER_HOME."
        raise BuildError(f"Dagster's history in {home} can't be used: {cause}. {advice}") from error

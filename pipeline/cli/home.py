"""Where Dagster keeps its history."""

import os
from pathlib import Path

from pipeline.config.load import Project
from pipeline.errors import BuildError
from pipeline.store.atomic import write_text

_SETTINGS = "telemetry:\n  enabled: false\npython_logs:\n  python_log_level: INFO\n"


def dagster_home(project: Project) -> Path:
    """The user's own DAGSTER_HOME, or else a folder in the store or, for one on S3, in the cache."""
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(os.path.abspath(os.path.expanduser(own)))
    home = project.store.local / ".dagster"
    try:
        if not (home / "dagster.yaml").exists():
            write_text(home / "dagster.yaml", _SETTINGS)
    except OSError as error:
        raise BuildError(f"The store can't be used: {error}") from error
    return home

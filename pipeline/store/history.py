"""When each version was published, and what its checks said then."""

import json
from datetime import UTC, datetime
from typing import Any

from pipeline.store.atomic import write_json
from pipeline.store.dataset import DatasetFolder


def read_history(folder: DatasetFolder) -> list[dict[str, Any]]:
    """Oldest first. Each entry has `version`, `published` and `checks`. No version depends on it."""
    try:
        entries = json.loads((folder.root / "history.json").read_bytes())
        return [{name: entry[name] for name in ("version", "published", "checks")} for entry in entries]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return []


def note_publication(folder: DatasetFolder, version: str, checks: list[dict[str, Any]]) -> None:
    history = read_history(folder)
    if not history or history[-1]["version"] != version:
        entry = {"version": version, "published": datetime.now(UTC).isoformat(timespec="seconds"), "checks": checks}
        write_json(folder.root / "history.json", [*history, entry])

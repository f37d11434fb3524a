"""When each version was published and what its checks said then, and `latest`, which follows that list."""

import json
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pipeline.store.atomic import as_json
from pipeline.store.dataset import DatasetFolder
from pipeline.store.settings import LoaderSettings

Entries = list[dict[str, Any]]


class Start(NamedTuple):
    """When a build listed its source, and when the build that was then the last to publish had listed its own."""

    time: float
    previous: float

    @classmethod
    def now(cls, folder: DatasetFolder) -> "Start":
        history = read_history(folder)
        return cls(time.time(), history[-1]["listed"] if history else 0)


def _entries(data: bytes | None) -> Entries:
    try:
        return [
            {
                "listed": float(entry.get("listed", 0)),
                "published": datetime.fromisoformat(entry["published"]).isoformat(),
                **{name: entry[name] for name in ("version", "checks")},
            }
            for entry in json.loads(data or "[]")
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def read_history(folder: DatasetFolder) -> Entries:
    """Oldest first. Each entry has `version`, `published` and `checks`. No version depends on it."""
    return _entries(folder.files.read("history.json"))


def publish(folder: DatasetFolder, version: str, checks: Entries, loader: LoaderSettings, start: Start) -> bool:
    """Unless a builder that saw the source later has published meanwhile. Returns whether it did.

    Builders agree on an order through the history. Each then points `latest` at its last entry, as it is then.
    """
    is_later = False

    def extended(before: bytes | None) -> bytes | None:
        nonlocal is_later
        history = _entries(before)
        # Clocks are compared only where another has published meanwhile.
        is_later = bool(history) and start.previous != history[-1]["listed"] > start.time
        if is_later:
            return None
        if history and history[-1]["version"] == version:
            return as_json([*history[:-1], {**history[-1], "listed": start.time}])
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return as_json([*history, {"version": version, "published": now, "listed": start.time, "checks": checks}])

    def last() -> str:
        return str(read_history(folder)[-1]["version"]).strip()

    folder.files.update("history.json", extended)
    if not is_later:
        folder.files.write("loader.json", as_json(asdict(loader)))
    while folder.latest() != last():
        folder.files.update("latest", lambda before: f"{last()}\n".encode())
    return not is_later or last() == version

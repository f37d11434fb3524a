"""Loader settings, which are stored beside `latest` and are no part of any version."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from pipeline.errors import suggest

MINIMUM = {"batch_size": 1, "num_workers": 0, "prefetch_factor": 1, "shuffle_buffer": 1}
_OTHERS = ("device", "rank", "world_size", "seed", "drop_last", "resume")  # That `load_bundle` takes beside them.


@dataclass(frozen=True)
class LoaderSettings:
    batch_size: int = 16
    num_workers: int = 0
    pin_memory: bool = True
    persistent_workers: bool = False
    prefetch_factor: int | None = None
    shuffle_buffer: int | None = None

    def override(self, changes: Mapping[str, Any]) -> "LoaderSettings":
        """These settings with a caller's keyword arguments."""
        return replace(self, **{name: checked(name, value) for name, value in changes.items()})


def checked(name: str, value: Any) -> Any:
    if name not in (known := vars(LoaderSettings())):
        raise TypeError(
            f"{name!r} is not a loader setting. {suggest(name, [*known, *(each for each in _OTHERS if each != name)])}"
        )
    if name not in MINIMUM:
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be True or False, got {value!r}.")
    elif value is not None or known[name] is not None:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < MINIMUM[name]:
            raise ValueError(f"{name} must be a whole number of at least {MINIMUM[name]}, got {value!r}.")
        return int(value)
    return value

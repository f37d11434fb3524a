"""Which share of the data this process reads."""

import json
import operator
import os
import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from pipeline.errors import PipelineError

_ADVICE = {
    "version": " Open it as NAME@VERSION, or let each host see the same store.",
    "epoch": " A peek uses up an epoch: call `set_epoch` before each pass, and resume on every rank.",
    "position": " Resume on every rank.",
}

_opened, _read = Counter[str](), Counter[str]()
_IMPORT = uuid.uuid4().hex  # Containers use the same process ids again.


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


class Ranks:
    """Looks each time, since trainers such as Lightning start their process group after the loaders exist."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if rank is None and world_size == 1:
            rank = 0
        if (rank is None) != (world_size is None):
            raise ValueError("Pass both rank and world_size, or neither.")
        self._given = None if rank is None or world_size is None else _checked(rank, world_size)
        self._key, self._passes = "", 0

    def find(self) -> tuple[int, int]:
        if self._given:
            return self._given
        if _in_group():
            return dist.get_rank(), dist.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return _checked(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return 0, 1

    def agree(self, name: str, settings: dict[str, Any]) -> None:
        """The first rank to get here leaves its settings in the group's store, and the others compare theirs.
        No rank waits for another, so one that never opens this loader hangs nobody."""
        if self._key or not _in_group() or self.find()[1] == 1:
            return
        _opened[name] += 1
        self._key = f"{name}/{_opened[name]}"
        _compare(self._key, name, settings)

    def agree_on_pass(self, name: str, epoch: int, position: int) -> None:
        """Likewise for each pass that is more than a peek."""
        if self._key and _in_group():
            if not self._passes:  # Where one rank has opened or read more loaders, their numbers name different ones.
                _read[name] += 1
                self._key += f"/{_read[name]}"
            self._passes += 1
            with suppress(dist.DistError):  # The rank that holds the store may have finished.
                _compare(f"{self._key}/{self._passes}", name, {"epoch": epoch, "position": position})


def _attempt(store: Any) -> str:
    """A prefix for the keys of these processes. The store outlives a restart, which each host counts for itself.

    So a process that finds its rank taken, or its host under another count, begins a new attempt. The rest follow.
    """
    counter = f"shardwright/{dist.get_world_size()}"
    claims = {
        f"rank/{dist.get_rank()}": f"{_IMPORT}/{os.getpid()}",
        f"host/{os.environ.get('GROUP_RANK')}": os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"),
    }
    while True:
        attempt = int(store.compare_set(counter, "", "0"))
        if all(store.compare_set(f"{counter}/{attempt}/{key}", "", own).decode() == own for key, own in claims.items()):
            return f"{counter}/{attempt}/of"
        store.compare_set(counter, str(attempt), str(attempt + 1))


def _compare(key: str, name: str, settings: dict[str, Any]) -> None:
    assert dist.group.WORLD is not None
    store = dist.group.WORLD.get_group_store()
    first = json.loads(store.compare_set(f"{_attempt(store)}/{key}", "", json.dumps([dist.get_rank(), settings])))
    for setting in (setting for setting, value in settings.items() if first[1][setting] != value):
        raise PipelineError(
            f"Ranks must read {name} alike, but rank {dist.get_rank()} has {setting} {settings[setting]} "
            f"and rank {first[0]} has {first[1][setting]}.{_ADVICE.get(setting, '')}"
        )


def _checked(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1, got rank {rank} and world_size {world_size}.")
    return operator.index(rank), operator.index(world_size)

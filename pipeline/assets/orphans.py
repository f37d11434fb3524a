"""Runs whose process was killed. Dagster counts them as running for ever, and after ten it starts no more."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg


def _folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory, "running")


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds a file's lock, which the system releases however the process ends."""
    sign = _folder(instance) / f"{run_id}.{os.getpid()}.run"  # Some executors give each step a process.
    with ExitStack() as stack:
        with suppress(OSError):  # The history may be in a database, and this folder read-only.
            sign.parent.mkdir(exist_ok=True)
            fcntl.flock(stack.enter_context((scratch := sign.with_suffix(".new")).open("w")), fcntl.LOCK_EX)
            scratch.rename(sign)  # So that nobody finds it before it is locked.
            stack.callback(sign.unlink, missing_ok=True)
        yield


def fail_killed_runs(instance: dg.DagsterInstance) -> None:
    for sign in _folder(instance).glob("*.[0-9]*.run"):
        with suppress(OSError), sign.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            sign.unlink()  # It raises where the run has just ended by itself, and removed it.
            run_id = sign.name.partition(".")[0]
            is_last = not any(sign.parent.glob(f"{run_id}.*.run"))
            if is_last and (run := instance.get_run_by_id(run_id)) and not run.is_finished:
                instance.report_run_failed(run, "Its process was killed. The next build goes on from its work.")

"""A recipe whose processes are all killed at their Nth operation on the store, or moments after it."""

import os
import signal
import sys
import threading

from tests.support.recipes import Scripted

_EVENTS = {
    "open",
    "os.rename",
    "os.remove",
    "os.rmdir",
    "os.mkdir",
    "os.truncate",
    "shutil.copyfile",
    "sqlite3.connect",
}


class Killed(Scripted):
    pass


def _watch(store, tally, point, delay):
    def count(event, arguments):
        if (
            event in _EVENTS
            and store in str(arguments[0])
            and (event != "open" or arguments[2] & 3 or ".tmp" in str(arguments[0]))
        ):
            os.write(tally, b".")
            if os.fstat(tally).st_size >= point:
                threading.Timer(delay, os.killpg, (0, signal.SIGKILL)).start() if delay else os.killpg(
                    0, signal.SIGKILL
                )

    sys.addaudithook(count)


if plan := os.environ.get("KILL_PLAN"):
    store, path, point, delay = plan.split("\n")
    _watch(store, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), int(point), float(delay))

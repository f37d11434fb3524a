"""`--json`, under which nothing else reaches stdout: not a recipe's `print`, its workers' or Ray's."""

import atexit
import ctypes
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import wraps
from typing import Any

import click

_DIVERTED = "pipeline.diverted"


def json_option(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def diverted(**arguments: Any) -> None:
        with ExitStack() as stack:
            click.get_current_context().meta[_DIVERTED] = stack
            if arguments["as_json"] and sys.stdout:
                stack.callback(os.close, saved := os.dup(1))
                stack.callback(os.dup2, saved, 1)
                stack.callback(ctypes.CDLL(None).fflush, None)  # What a native library has printed.
                os.dup2(2, 1)
                stack.enter_context(redirect_stdout(sys.stderr))
            command(**arguments)

    return click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")(diverted)


def print_json(data: object) -> None:
    click.get_current_context().meta[_DIVERTED].close()
    click.echo(json.dumps(data, indent=2))
    atexit.register(os.dup2, 2, 1)  # Ray prints what it has held back when the process ends.

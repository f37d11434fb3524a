"""`--json`, under which nothing else reaches stdout: not a recipe's `print`, its workers' or Ray's."""

import ctypes
import json
import os
import sys
from contextlib import ExitStack, redirect_stdout

import click

_DIVERTED = "pipeline.diverted"


def _divert(ctx: click.Context, param: click.Parameter, is_set: bool) -> bool:
    if is_set:
        stack = ctx.meta[_DIVERTED] = ctx.with_resource(ExitStack())
        stack.callback(os.close, saved := os.dup(1))
        stack.callback(os.dup2, saved, 1)
        stack.callback(ctypes.CDLL(None).fflush, None)  # What a native library has printed.
        os.dup2(2, 1)
        stack.enter_context(redirect_stdout(sys.stderr))
    return is_set


json_option = click.option("--json", "as_json", is_flag=True, callback=_divert, help="Print JSON instead.")


def print_json(data: object) -> None:
    click.get_current_context().meta[_DIVERTED].close()
    click.echo(json.dumps(data, indent=2))

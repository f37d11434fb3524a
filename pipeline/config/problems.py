"""pydantic's errors, each as a line with the key, the value and what is allowed."""

import reprlib
from collections.abc import Callable, Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import count, suggest
from pipeline.store.locations import without_keys

KnownKeys = Callable[[list[str]], Iterable[str]]

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 80, 3
_ALLOWED = {
    **dict.fromkeys(("model_type", "dict_type"), "should be a mapping of `key: value` lines"),
    "too_short": "should not be empty",
    "bool_parsing": "should be true or false",
}


def report(file: object, problems: list[str]) -> str:
    return "\n  ".join(
        [f"{file} has {count(len(problems), 'error')}:", *(each.replace("\n", "\n  ") for each in problems)]
    )


def describe_all(error: ValidationError, known_keys: KnownKeys = lambda keys: ()) -> list[str]:
    # A list whose only item is bad is also called too short. One error is enough.
    return [
        _describe(each, known_keys) for each in error.errors() if not (each["type"] == "too_short" and each["input"])
    ]


def _describe(error: ErrorDetails, known_keys: KnownKeys) -> str:
    keys = [str(key) for key in error["loc"] if isinstance(key, str) and key not in ("[key]", "")]
    path, value = ".".join(keys) or "the file", error["input"]
    if error["type"] == "missing":
        return f"{path}: is required"
    if error["type"] == "extra_forbidden" and keys[-2:] == ["split", "train"]:
        return f"{path}: unknown key. Remove it: train gets what val and test leave."
    if error["type"] == "extra_forbidden":
        return f"{path}: unknown key. {suggest(keys[-1], known_keys(keys[:-1]))}"
    allowed = _ALLOWED.get(error["type"]) or error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(value, dict) and error["type"] == "value_error":
        return f"{path}: {allowed}"
    shown = "nothing" if value is None else _SHORT.repr(without_keys(value) if isinstance(value, str) else value)
    return f"{path}: got {shown}; {allowed.partition(', unable to')[0]}"

"""Checks that JSON has a shape. Reading can't use pydantic, which a training host need not have."""

import re
from typing import Any


def check_shape(value: Any, shape: Any, place: str = "") -> None:
    """Raises ValueError. A shape is a type, a pattern, a range, `[item]`, `{str: value}`, a tuple of choices, or a
    dict of keys, of which any may be absent. `int` is a count, and `float` any number."""
    if isinstance(shape, tuple):
        shape = next((each for each in shape if _is(value, each)), shape[-1])
    if not _is(value, shape):
        raise ValueError(f"{place or 'it'} should not be {str(value)[:40]}")
    if isinstance(shape, list):
        for item in value:
            check_shape(item, shape[0], place)
    elif isinstance(shape, dict):
        for key in (key for key in value if key in shape or str in shape):
            check_shape(value[key], shape.get(key, shape.get(str)), f"{place}.{key}".lstrip("."))


def _is(value: Any, shape: Any) -> bool:
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and bool(shape.fullmatch(value))
    if shape is int or isinstance(shape, range):
        return type(value) is int and value in (shape if isinstance(shape, range) else range(2**62))
    if shape is float:
        return type(value) in (int, float)
    return type(value) is (shape if isinstance(shape, type) else type(shape))

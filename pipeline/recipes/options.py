"""What settings are made of: a frozen base, paths and lists."""

import json
import math
import os
import re
from collections.abc import Set, Sized
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from pipeline.store.locations import bucket_and_key, is_url, joined

MASKED = "**********"
"""What pydantic writes for a secret."""


class Unquoted(str):
    """What YAML has as a bare number or boolean. A setting's type decides how it is read, where it has one."""

    PATTERN = re.compile(r"(?i:true|false|-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]?\d+)?)$", re.ASCII)


def _as_meant(value: Any) -> Any:
    if type(value) is dict:
        return {str(key) if isinstance(key, Unquoted) else key: _as_meant(each) for key, each in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_as_meant, value))
    return json.loads(value.lower()) if isinstance(value, Unquoted) else value


class Options(BaseModel):
    """Frozen settings, validated once when the config is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    filled_in: ClassVar[tuple[str, ...]] = ()
    """By the config layer, and not by people."""

    @field_validator("*")
    @classmethod
    def _untyped(cls, value: Any) -> Any:
        """In a bare `dict` or `list`, the text "false" would be true."""
        return _as_meant(value)


def as_stored(options: Options) -> dict[str, Any]:
    """As JSON, which is the same in every process."""
    endless = {name for name, value in options if isinstance(value, float) and not math.isfinite(value)}  # A default.
    return dict(_with_sorted_sets(options.model_dump(mode="json", exclude=endless), options))


def secrets(value: Any) -> list[str]:
    """The values within options that `as_stored` masks."""
    if hasattr(value, "get_secret_value"):
        return [repr(value.get_secret_value())]
    inner = vars(value) if isinstance(value, BaseModel) else value
    inner = list(inner.values()) if isinstance(inner, dict) else inner
    found = [each for part in inner for each in secrets(part)] if isinstance(inner, list | tuple | Set) else []
    return sorted(found) if isinstance(value, Set) else found


def _with_sorted_sets(dumped: Any, value: Any) -> Any:
    if isinstance(value, Sized) and isinstance(dumped, Sized) and len(value) != len(dumped):  # By a user's serializer.
        return dumped
    if isinstance(dumped, dict):
        own = value.values() if isinstance(value, dict) else (getattr(value, name, None) for name in dumped)
        return dict(zip(dumped, map(_with_sorted_sets, dumped.values(), own), strict=True))
    if isinstance(dumped, list) and isinstance(value, list | tuple | Set):
        items = list(map(_with_sorted_sets, dumped, value))
        return sorted(items, key=repr) if isinstance(value, Set) else items
    return dumped


def _expand(text: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    # Only the braced form: song names have dollar signs.
    path = os.path.expanduser(re.sub(r"\$\{(\w+)\}", variable, text))
    if not path.strip() or b"\0" in os.fsencode(path):
        raise ValueError("should be a path")
    if is_url(path):
        bucket_and_key(path)
    elif re.match(r"\w+://", path):
        raise ValueError("should be a path, or an s3:// URL")
    return path


def _local(path: str) -> str:
    if is_url(path):
        raise ValueError("should be a local path, not a URL")
    return path


def locate(value: object, info: ValidationInfo) -> str:
    if not isinstance(value, str):
        raise ValueError("should be a path")
    return joined(os.getcwd(), os.fspath((info.context or {}).get("base", "")), _expand(value))


Expanded = Annotated[str, AfterValidator(_expand)]
"""With `~` and `${VAR}` filled in, but still relative where it was written so."""

ExpandedLocal = Annotated[Expanded, AfterValidator(_local)]

Location = Annotated[str, BeforeValidator(locate)]
"""An s3:// URL, or an absolute path. A relative one starts at the config's folder."""

ConfigPath = Annotated[Path, BeforeValidator(_local), BeforeValidator(locate)]
"""A location on this machine."""

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value or []),
    WithJsonSchema({"type": ["string", "array"]}),
]
"""A list, which may be written as its one item."""

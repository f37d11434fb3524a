"""What settings are made of: a frozen base, paths and lists."""

import os
import re
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, WithJsonSchema


class Options(BaseModel):
    """Frozen settings, validated once when the config is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    filled_in: ClassVar[tuple[str, ...]] = ()
    """By the config layer, and not by people."""


def _expand(text: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    # Only the braced form: song names have dollar signs.
    path = os.path.expanduser(re.sub(r"\$\{(\w+)\}", variable, text))
    if not path.strip() or b"\0" in os.fsencode(path):
        raise ValueError("should be a path")
    if re.match(r"\w+://", path):
        raise ValueError("should be a local path, not a URL")
    return path


def locate(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str):
        raise ValueError("should be a path")
    return Path(os.path.abspath(os.path.join((info.context or {}).get("base", ""), _expand(value))))


Expanded = Annotated[str, AfterValidator(_expand)]
"""With `~` and `${VAR}` filled in, but still relative where it was written so."""

ConfigPath = Annotated[Path, BeforeValidator(locate)]
"""Absolute. A relative one starts at the config's folder."""

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value or []),
    WithJsonSchema({"type": ["string", "array"]}),
]
"""A list, which may be written as its one item."""

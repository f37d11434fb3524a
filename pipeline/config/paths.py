"""Paths in the config."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo


def _expand(text: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    # Only the braced form: song names have dollar signs.
    path = os.path.expanduser(re.sub(r"\$\{(\w+)\}", variable, text))
    if not path.strip() or "\0" in path:
        raise ValueError("should be a path")
    if re.match(r"\w+://", path):
        raise ValueError("should be a local path, not a URL")
    return path


def _locate(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str):
        raise ValueError("should be a path")
    return Path(os.path.abspath(os.path.join((info.context or {}).get("base", ""), _expand(value))))


Expanded = Annotated[str, AfterValidator(_expand)]
"""With `~` and `${VAR}` filled in, but still relative where it was written so."""

ConfigPath = Annotated[Path, BeforeValidator(_locate)]
"""Absolute. A relative one starts at the config's folder."""

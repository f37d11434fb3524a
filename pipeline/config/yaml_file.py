"""Reads YAML without guessing types."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from pipeline.decoding import decode
from pipeline.errors import ConfigError
from pipeline.recipes.options import Unquoted

_MOST_BYTES = 4 << 20
_MOST_LEVELS = 64
_MOST_VALUES = 200_000
_NEEDS_QUOTES = re.compile(r"[-:,[]\s*(!=|>=?\s*,|\*\W)")


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text, for the setting that receives it to parse.

    YAML's own guesses would read `off` as false, `010` as 8 and `1e-4` as text.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._sizes: dict[int, tuple[int, int]] = {}  # The values and the levels of each finished node.
        self._deepest = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias counts as all that it stands for, so a few lines can't stand for billions of values."""
        event, before, deepest = self.peek_event(), self._values, self._deepest  # type: ignore[no-untyped-call]
        self._depth, self._values = self._depth + 1, self._values + 1
        self._deepest = self._depth
        node = super().compose_node(parent, index) if self._depth <= _MOST_LEVELS else None
        if isinstance(event, yaml.AliasEvent):
            values, levels = self._sizes.get(id(node), (0, _MOST_LEVELS))  # An unfinished one holds itself.
            self._values, self._deepest = before + values, self._depth + levels
        if self._deepest > _MOST_LEVELS or self._values > _MOST_VALUES:
            problem = f"the limit is {_MOST_LEVELS} levels of nesting and {_MOST_VALUES:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self._sizes[id(node)] = self._values - before, self._deepest - self._depth
        self._depth, self._deepest = self._depth - 1, max(deepest, self._deepest)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # YAML would keep the last and say nothing.
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver("unquoted", Unquoted.PATTERN, "-0123456789tTfF")
_Loader.add_constructor("unquoted", lambda _, node: Unquoted(node.value))
# `yaml.dump` writes this for a tuple.
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_sequence)  # type: ignore[type-var]


class _ForeignLoader(_Loader):
    """Another program's tags, such as `!include`, give a value that no setting takes."""


_ForeignLoader.add_constructor(None, lambda _, node: {node.tag})


def read_yaml(path: Path, foreign: bool = False) -> Any:
    try:
        with path.open("rb") as file:
            if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise ConfigError(f"{path} is too large: the limit for YAML is {_MOST_BYTES:,} bytes.")
        return yaml.load(text := decode(data), _ForeignLoader if foreign else _Loader)
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        written = "".join(text.split("\n")[line : line + 1]).strip()
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        hint = hint or " A value that starts with !, > or * needs quotes." * bool(_NEEDS_QUOTES.search(written))
        raise ConfigError(f"{path}, line {line + 1}: {error.problem}.{hint}\n  {written[:200]}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise ConfigError(f"{path} is not YAML: {error}") from error

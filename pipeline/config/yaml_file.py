"""Reads YAML without guessing types."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from pipeline.decoding import decode
from pipeline.errors import ConfigError


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text, for the setting that receives it to parse.

    YAML's own guesses would read `off` as false, `010` as 8 and `1e-4` as text.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # YAML would keep the last and say nothing.
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def read_yaml(path: Path) -> Any:
    try:
        text = decode(path.read_bytes())
        return yaml.load(text, _Loader)
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        written = "".join(text.split("\n")[line : line + 1]).strip()
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{path}, line {line + 1}: {error.problem}.{hint}\n  {written[:200]}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not YAML: {error}") from error

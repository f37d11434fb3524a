"""From all units' probes to the schema, and from that to each unit's key."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pipeline.build.context import Build
from pipeline.build.entries import reason_for
from pipeline.build.field_rules import check_fields
from pipeline.build.frozen import frozen_state
from pipeline.errors import BucketError, BuildError, CacheError, ConfigError
from pipeline.recipes.protocol import Recipe
from pipeline.store.digests import digest
from pipeline.store.fields import fields_to_json


class Settled(NamedTuple):
    recipe: Recipe[Any]
    """With its schema."""
    encoding: str
    left_out: list[str]
    """The columns that `fitted_from` lacks."""

    def key(self, content: str, failed: bool = False) -> str:
        return digest(self.encoding, content, failed)


@contextmanager
def calling_the_recipe(build: Build) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"datasets.{build.name}.{error}") from error
    except (BucketError, CacheError):
        raise
    except Exception as error:
        raise BuildError(f"The recipe {build.config.recipe} failed: {reason_for(error, build.found.files)}") from error


def settle(build: Build, recipe: Recipe[Any], probes: Mapping[str, str]) -> Settled:
    """Takes each unit's probe as JSON, by the unit's name."""
    frozen, parsed = frozen_state(build), {name: json.loads(probe) for name, probe in probes.items()}
    with calling_the_recipe(build):
        schema = recipe.schema if build.serving else json.loads(json.dumps(recipe.merge(parsed)))
        recipe = build.found.kind(build.config.options, schema)
        before = _columns(recipe)
        if frozen:
            schema = recipe.narrowed([name for names in frozen.columns.values() for name in names])
            recipe = build.found.kind(build.config.options, schema)
        if not (after := _columns(recipe)) and before:
            raise ConfigError(
                f"fitted_from: {build.config.fitted_from} has none of the source's columns. "
                "Expected a version of this dataset, or a file from `pipeline freeze`."
            )
        check_fields(recipe.fields())
        encoding = digest(build.found.as_seen(schema), fields_to_json(recipe.fields()))
        return Settled(recipe, encoding, [name for name in before if name not in after])


def _columns(recipe: Recipe[Any]) -> dict[str, None]:
    return {name: None for field in recipe.fields().values() for name in field.columns}

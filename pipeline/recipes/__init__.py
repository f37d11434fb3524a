"""The code that knows each kind of data."""

from importlib import import_module
from typing import Any

from pipeline.recipes.protocol import Recipe

BUILT_IN = {"beatmaps": "pipeline.recipes.beatmaps.recipe:Beatmaps"}


def recipe_class(name: str) -> type[Recipe[Any]]:
    module, _, attribute = BUILT_IN[name].partition(":")
    found: type[Recipe[Any]] = getattr(import_module(module), attribute)
    return found

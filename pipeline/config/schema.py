"""The JSON Schema of `pipeline.yaml`, for editors."""

from pathlib import Path
from typing import Any

from pipeline.config.models import Config
from pipeline.recipes.registry import BUILT_IN, find_recipe
from pipeline.store.version import SPLITS

_ONE_OR_MANY = {"type": ["string", "array"], "items": {"type": "string"}}


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    dataset = schema["$defs"]["DatasetConfig"]
    by_split = {
        "type": "object",
        "properties": dict.fromkeys(SPLITS, _ONE_OR_MANY),
        "required": ["train"],
        "additionalProperties": False,
    }
    dataset["properties"] |= {
        "recipe": {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string", "pattern": ":"}]},
        "source": {"anyOf": [_ONE_OR_MANY, by_split]},
        "options": {"type": "object"},
        "filter": {"type": "array"},
    }
    ray = {"type": ["object", "null"], "properties": {"address": {"type": "string"}}, "additionalProperties": False}
    with_settings = {"type": "object", "properties": {"ray": ray}, "required": ["ray"], "additionalProperties": False}
    schema["properties"]["engine"] = {"anyOf": [{"enum": ["local", "ray"]}, with_settings], "default": "local"}
    dataset["allOf"] = []
    for name in BUILT_IN:
        recipe = find_recipe(name, Path()).kind
        options = recipe.Options.model_json_schema()
        for filled_in in recipe.Options.filled_in:
            options["properties"].pop(filled_in)
        options["required"] = [
            each for each in options.get("required", []) if each in options["properties"] and each != "root"
        ]
        chosen = {"properties": {"recipe": {"const": name}}}
        dataset["allOf"].append({"if": chosen, "then": {"properties": {"options": options}}})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Shardwright's pipeline.yaml"}

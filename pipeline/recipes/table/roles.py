"""What each column is for, by the options, and which task the label sets."""

from typing import Any

from pipeline.errors import ConfigError
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.table.probe import MOST_CLASSES, Tally, magnitude
from pipeline.store.records import Columns


def assign_roles(columns: dict[str, Any], values: dict[str, Tally], options: TableOptions) -> dict[str, Any]:
    def named(setting: str, *names: str | None) -> list[str]:
        try:
            return list(map(Columns(columns).named, filter(None, names)))
        except KeyError as error:
            raise ConfigError(f"{setting}: {error.args[0]}") from None

    roles = {role: "".join(named(f"options.{role}", getattr(options, role))) for role in ("label", "weight", "id")}
    dropped = {*named("options.drop", *options.drop), roles["label"]}
    chosen = set(named("options.features", *options.features))
    if roles["label"] in chosen:
        raise ConfigError(f"options.features: {roles['label']!r} is the label, and so can't be a feature.")
    held_back = {*roles.values(), *named("split", *options.named_in_split)}
    # Folders mostly say when or how rows were saved. As features, they would part a row from its copy in another.
    held_back |= {name for name in columns if "folder" in columns[name]}
    used = [name for name in columns if name not in dropped and (name in chosen if chosen else name not in held_back)]
    if not used:
        raise ConfigError("options.features: no column is left to be a feature.")
    if roles["weight"] and columns[roles["weight"]]["kind"] != "number":
        raise ConfigError(f"options.weight: {roles['weight']!r} is not a column of numbers.")
    coded = {*named("options.categorical", *options.categorical), *(n for n in used if columns[n]["kind"] == "text")}
    label = columns[roles["label"]]
    task, labels = _task(roles["label"], label["kind"], values[roles["label"]], options.task, roles["label"] in coded)
    timed = [name for name in named("split", *options.timed) if name not in used and columns[name]["kind"] != "text"]
    return {
        "columns": columns,
        **({"timed": timed} if timed else {}),
        **roles,
        "numeric": [name for name in used if name not in coded],
        "categorical": [name for name in used if name in coded],
        "task": task,
        "labels": labels,
    }


def _task(name: str, kind: str, values: Tally, task: str | None, is_categorical: bool) -> tuple[str, str]:
    """Also how labels are stored: as a `quantity`, by `threshold`, or as classes that are `whole` numbers or `text`."""
    classes, fractions = values.get("values", []), values.get("fractions", False)
    within_one = kind != "text" and values.get("min", 0) >= 0 and values.get("max", 0) <= 1
    if task is None and fractions and within_one:
        raise ConfigError(
            f"options.task: {name!r} holds fractions from 0 to 1. Set it to binary (1 from 0.5 up) or regression."
        )
    if task is None:
        quantity = (
            kind != "text" and not is_categorical and (fractions or kind == "date" or len(classes) > MOST_CLASSES)
        )
        task = "regression" if quantity else "binary" if len(classes) <= 2 else "multiclass"
    if task == "regression" and kind == "text":
        raise ConfigError(f"options.task: regression needs numbers, and {name!r} holds text such as {classes[0]!r}.")
    if task == "regression" or (task == "binary" and within_one):
        return task, "quantity" if task == "regression" else "threshold"
    if task == "binary" and len(classes) > 2:
        raise ConfigError(
            f"options.task: binary needs two classes, and {name!r} has {', '.join(map(repr, classes[:3]))}."
        )
    return task, "text" if kind == "text" or fractions or magnitude(values) >= 2**53 else "whole"


def vocabulary_of(column: str) -> str:
    """A column's vocabulary has its name, unless the classes have that."""
    return column + " (column)" * (column == "labels")


def column_of(vocabulary: str) -> str:
    return "labels" if vocabulary == vocabulary_of("labels") else vocabulary

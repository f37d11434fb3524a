"""What a recipe's fields must agree on, or else their values would be wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args, get_type_hints

import numpy as np

from pipeline.errors import ConfigError
from pipeline.store.fields import Field, Fields, Lookup, Pack, Scale

_CHOICES = {Scale: ("method",), Pack: ("join", "gives")}


def check_fields(fields: Fields) -> None:
    own = (f"the field {name!r} {fault}" for name, field in fields.items() for fault in _own_faults(field))
    for fault in (*own, *_shared_faults(fields)):
        raise ConfigError(f"recipe: {fault}.")


def _own_faults(field: Field) -> Iterator[str]:
    kind, columns = type(field.step), field.stored_columns
    for name in _CHOICES.get(kind, ()):
        if (given := getattr(field.step, name)) not in (known := get_args(get_type_hints(kind)[name])):
            yield f"has the {name} {given!r}, and {kind.__name__} knows {', '.join(known)}"
    if kind is Pack and len(field.shape) != 1:
        yield "needs the longest sequence as its shape, such as (1024,)"
    if kind is Scale and np.dtype(field.dtype).kind != "f":
        yield f"is scaled, and so needs a float as its dtype, not {field.dtype}"
    is_flat = len(field.shape) == 1 and not field.shape[0] % max(len(columns), 1)
    if len(columns) > 1 and field.memory_shape[-1:] != (len(columns),) and not is_flat:
        yield f"has {len(columns)} columns, and the shape {list(field.shape)}"


def _shared_faults(fields: Fields) -> Iterator[str]:
    # Ranges go by the columns' names, and are fitted together only for fields that have the same ones.
    lists = {field.columns for field in fields.values() if isinstance(field.step, Scale)}
    for name, times in Counter(name for columns in lists for name in columns).most_common(1):
        if times > 1:
            yield f"Scale has two columns named {name!r}, which would get one range. Rename one"
    rules, names = dict[str, Lookup](), dict[str, tuple[str, ...]]()
    for field in fields.values():
        if isinstance(step := field.step, Lookup):
            own = replace(step, vocabulary="")
            for name in (name for name in step.names if rules.setdefault(name, own) != own):
                yield f"the vocabulary {name!r} has two Lookups that differ in their settings. Give both the same"
            if step.text and names.setdefault(field.array, step.names) != step.names:
                yield f"the array {field.array!r} holds text for two vocabularies. Yield it under a name for each"

"""`filter`: conditions on record metadata, in the form of `pandas.read_parquet(filters=)`."""

from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from pipeline.store.records import Columns
from pipeline.store.tables import all_composed

OPERATORS = ("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in")


class Condition(NamedTuple):
    column: str
    operator: str
    value: str | tuple[str, ...]
    """As written. It takes the type of the column that it meets."""

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"[{', '.join(self.value)}]"
        return f"{self.column} {self.operator} {value}"


Filter = tuple[tuple[Condition, ...], ...]
"""A record passes when it meets every condition of any one list."""


def parse_filter(written: Any) -> Filter:
    if not isinstance(written, list):
        raise ValueError('should be a list of conditions, such as [[notes, ">=", 100]]')
    if written and isinstance(written[0], str):
        written = [written]
    nested = all(isinstance(each, list) and each and isinstance(each[0], list) for each in written)
    return tuple(tuple(map(_condition, each)) for each in (written if nested else [written]))


def _condition(written: Any) -> Condition:
    if not (isinstance(written, list) and len(written) == 3 and isinstance(written[0], str)):
        raise ValueError(f"each condition should be [column, operator, value], unlike {written!r}")
    column, operator, value = written
    if operator not in OPERATORS:
        raise ValueError(f"the operator {operator!r} should be one of {', '.join(OPERATORS)}")
    if operator in ("in", "not in"):
        if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise ValueError(f"{column} {operator} needs a list of values")
        return Condition(column, operator, tuple(value))
    if not isinstance(value, str):
        raise ValueError(f"{column} {operator} needs one value")
    return Condition(column, operator, value)


def typed(condition: Condition, kind: pa.DataType) -> pa.Array:
    """The condition's values as the column's type. Whole numbers may meet fractions."""
    values = pa.array([condition.value] if isinstance(condition.value, str) else condition.value, pa.string())
    for target in (kind, pa.float64()) if pa.types.is_integer(kind) else (kind,):
        with suppress(pa.ArrowInvalid):
            return all_composed(values).cast(target)
    raise ValueError(f"in `{condition}`, the value should have the type of the column, which is {kind}")


def check_filter(conditions: Filter, columns: pa.Schema) -> None:
    problems, known = [], Columns(columns.names)
    for condition in (condition for each in conditions for condition in each):
        try:
            typed(condition, columns.field(known.named(condition.column)).type)
        except (KeyError, ValueError) as error:
            problems.append(error.args[0])
    if problems:
        raise ValueError("; ".join(problems))

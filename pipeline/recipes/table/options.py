"""The options of the `table` recipe."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from pipeline.recipes.options import Names, Options
from pipeline.store.records import fold


class TableOptions(Options):
    filled_in = ("named_in_split", "grouped", "timed")

    label: str = Field(min_length=1)
    weight: str | None = None
    id: str | None = None
    features: Names = ()
    drop: Names = ()
    categorical: Names = ()
    missing_values: Names = ("?",)
    scale: Literal["minmax", "standard", "none"] = "minmax"
    duplicates: Literal["fail", "first", "last"] = "fail"
    task: Literal["binary", "multiclass", "regression"] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    sheet: str | None = None
    named_in_split: Names = Field((), validate_default=True)
    """Filled in from `split`. These are no features unless `features` says so."""

    grouped: Names = Field((), validate_default=True)
    """Filled in from `split.group_by`."""

    timed: Names = Field((), validate_default=True)
    """Filled in from `split.column`, under the method `time`."""

    @field_validator("named_in_split", "grouped", "timed")
    @classmethod
    def _from_the_split(cls, names: tuple[str, ...], info: ValidationInfo) -> Any:
        return (*names, *(info.context or {}).get(str(info.field_name), ()))


class Named:
    """Which columns the options name, as sets, since thousands may be."""

    def __init__(self, options: TableOptions) -> None:
        self._roles = _folded(options.label, options.weight, options.id, *options.named_in_split)
        self._codes = _folded(options.id, *options.categorical, *options.grouped)
        self._features, self._dropped = _folded(*options.features), _folded(*options.drop)

    def is_code(self, column: str) -> bool:
        return fold(column) in self._codes

    def is_dropped(self, column: str) -> bool:
        return fold(column) in self._dropped

    def may_use(self, column: str) -> bool:
        """As a feature, or in any role but a filter's."""
        is_chosen = not self._features or fold(column) in self._features
        return fold(column) in self._roles or (is_chosen and not self.is_dropped(column))


def _folded(*names: str | None) -> set[str]:
    return {fold(name) for name in names if name}

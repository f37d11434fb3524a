"""What a recipe is. It knows one kind of data, and nothing of splits, caching, processes or Dagster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from pipeline.recipes.source import File, Source
from pipeline.store.arrays import Arrays
from pipeline.store.fields import Field

Status = Literal["kept", "excluded", "failed"]


class Options(BaseModel):
    """Frozen settings, validated once when the config is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Unit:
    """What is fingerprinted and encoded together.

    Its key covers the names in `files`, their bytes and `data`, and `encode` may depend on nothing else.
    `name` and `prefix` are outside the key, so a unit that is moved or copied is not encoded again.
    """

    name: str
    files: Mapping[str, File]
    """By their names within the unit."""
    prefix: str = ""
    """Comes before the id of each record, in its `sample_id`."""
    data: Any = None
    """Inline JSON."""
    ids: Sequence[str] = ()
    """The records that fail if the whole unit does, where they are known without reading it."""


@dataclass(frozen=True)
class Record:
    id: str
    """Within the unit. Empty for a record that is the whole unit."""
    samples: int = 0
    status: Status = "kept"
    reason: str | None = None
    """`kind: details`. Reports count reasons by their kind."""
    keys: Mapping[str, str | None] = field(default_factory=dict)
    """Records that share a value of one kind of key share a split. An empty value is no key."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    excluded_samples: int = 0
    failed_samples: int = 0
    sample_reason: str | None = None
    """Why a kept record lost samples."""


@dataclass(frozen=True)
class Chunk:
    """Some records, and the arrays that their samples are cut from. Samples follow the records' order."""

    records: Sequence[Record]
    arrays: Arrays = field(default_factory=dict)


class Rejected(Exception):
    """A recipe's own verdict on a record. The message is the reason."""

    status: ClassVar[Status]


class Excluded(Rejected):
    status = "excluded"


class Failed(Rejected):
    status = "failed"


OptionsT = TypeVar("OptionsT", bound=Options)


class Recipe(ABC, Generic[OptionsT]):
    Options: ClassVar[type[Options]] = Options
    revision: ClassVar[int] = 1
    """Raised whenever the same input would be encoded differently."""
    keys: ClassVar[Sequence[str]] = ()
    """The kinds of group key. A group is placed by the first kind that it has."""
    unit_is_group: ClassVar[bool] = False
    """Whether all records of a unit share a split."""
    metadata: ClassVar[pa.Schema] = pa.schema([])

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @abstractmethod
    def units(self, source: Source) -> Iterable[Unit]:
        """Sorts the source's files into units. Runs in every build, so it should read little."""

    @abstractmethod
    def fields(self) -> dict[str, Field]: ...

    @abstractmethod
    def encode(self, unit: Unit) -> Iterator[Chunk]:
        """Yields bounded chunks that account for every record. Raising fails the unit, for this build."""

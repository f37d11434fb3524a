"""What a recipe is. It knows one kind of data, and nothing of splits, caching, processes or Dagster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar

import pyarrow as pa

from pipeline.recipes.files import File
from pipeline.recipes.options import Options
from pipeline.recipes.previews import Cell, Sample, in_words
from pipeline.recipes.source import Source
from pipeline.recipes.verdicts import Status, Verdicts
from pipeline.store.fields import Field, lookups
from pipeline.store.version import Version

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), datetime: pa.timestamp("us")}


@dataclass(frozen=True)
class Unit:
    """What is fingerprinted and encoded together.

    Its key covers the names in `files`, their bytes and `data`, and `encode` may depend on nothing else.
    `name` and `prefix` are outside the key, so a unit that is moved or copied is not encoded again.
    """

    name: str
    files: Mapping[str, File]
    """By their names within the unit."""
    data: Any = None
    """Inline JSON."""
    prefix: str = ""
    """Comes before the id of each record, in its `sample_id`."""
    ids: Sequence[str] = ()
    """The records that fail if the whole unit does, where they are known without reading it."""
    bulk: bool = False
    """Whether it may hold any number of records. Its failure then blocks, and is not counted as one record's."""
    probe: Any = None
    """What `probe` said of it. It is known in `encode`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.files, Mapping) and all(isinstance(each, File) for each in self.files.values())):
            raise TypeError('a Unit takes a dict of the source\'s files, such as {"audio": file}')


@dataclass(frozen=True)
class Record:
    id: str = ""
    """Within the unit. Empty for a record that is the whole unit."""
    samples: int = 1
    """Only a kept record has any. Where fields have a `Pack` step, this counts tokens."""
    status: Status = "kept"
    reason: str | None = None
    """`kind: details`. Reports count reasons by their kind."""
    keys: Mapping[str, str | None] = field(default_factory=dict)
    """Records that share a value of one kind of key share a split. An empty value is no key."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    excluded_samples: int = 0
    failed_samples: int = 0
    cut_samples: int = 0
    """Kept, but shortened to fit."""
    sample_reason: str | None = None
    """Why a kept record lost samples."""


@dataclass(frozen=True)
class Records:
    """Many records of one sample each, as columns. A key may be given as its 64-bit hash."""

    ids: pa.Array
    verdicts: Verdicts
    keys: Mapping[str, pa.Array]
    metadata: Mapping[str, pa.Array]


@dataclass(frozen=True)
class Chunk:
    """Some records, and the arrays that their samples are cut from. Samples follow the records' order.

    Text for a `Lookup` is an array of strings, with None for padding, or an Arrow table with a column each.
    """

    records: Sequence[Record] | Records
    arrays: Mapping[str, Any] = field(default_factory=dict)


class Rejected(Exception):
    """A recipe's own verdict on a record or, where it leaves `encode`, on the unit. The message is the reason."""

    status: ClassVar[Status]


class Excluded(Rejected):
    status = "excluded"


class Failed(Rejected):
    status = "failed"


OptionsT = TypeVar("OptionsT", bound=Options)


class Recipe(ABC, Generic[OptionsT]):
    Options: ClassVar[type[Options]] = Options
    revision: ClassVar[int] = 1
    """Raised whenever the same input would be encoded differently. A user's recipe is also keyed by its source."""
    keys: ClassVar[Sequence[str]] = ()
    """The kinds of group key. A group is placed by the first that it has. Without any, copies share a split."""
    unit_is_group: ClassVar[bool] = False
    """Whether all records of a unit share a split."""
    keeps_order: ClassVar[bool] = False
    """Whether records are in order by unit and then as yielded, and not by `sample_id`."""
    cuts: ClassVar[bool] = False
    """Whether `cut_rate` applies."""
    flat: ClassVar[bool] = False
    """Whether a row per sample takes little more room than the store, so that runs get an export."""
    unkeyed: ClassVar[Sequence[str]] = ()
    """Options that count only through the units and the schema, such as where a file is."""

    def __init__(self, options: OptionsT, schema: Any = None, serving: bool = False) -> None:
        self.options = options
        self.schema = schema
        """What `merge` returned. It is known from `fields` on."""
        self.serving = serving
        """In `prepare`, the schema is a version's, and input has no labels: targets may hold anything."""

    @abstractmethod
    def units(self, source: Source) -> Iterable[Unit]:
        """Sorts the source's files into units. Runs in every build, so it should read little."""

    def probe(self, unit: Unit) -> Any:
        """JSON: what `merge` needs to know of this unit. It is cached, and raising fails the unit."""

    def merge(self, probes: Mapping[str, Any]) -> Any:
        """JSON: the schema, from each unit's probe by its name. When it changes, everything is encoded again."""

    def other_inputs(self) -> Sequence[str]:
        """Where the files are that `merge` reads, so that `status` and `watch` see them change."""
        return ()

    def narrowed(self, columns: Collection[str]) -> Any:
        """The schema under `fitted_from`, which knows only these columns. Others should shape no key or verdict."""
        return self.schema

    @abstractmethod
    def fields(self) -> dict[str, Field]: ...

    @abstractmethod
    def encode(self, unit: Unit) -> Iterator[Chunk]:
        """Yields bounded chunks that account for every record. Raising fails the unit, for this build."""

    @property
    def metadata(self) -> Mapping[str, type]:
        """The columns for `filter` and `split`: str, int, float, bool or datetime. It may be a class attribute."""
        return {}

    @property
    def duplicates(self) -> Literal["fail", "first", "last", "impossible"]:
        """What becomes of kept records that have one `sample_id`."""
        return "fail"

    def joining(self, keys: dict[str, pa.ChunkedArray], units: Callable[[], pa.ChunkedArray]) -> None:
        """Sees all records' hashed keys by kind, and may put null for those that should join nothing."""

    def respelt(self, vocabulary: str, old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
        """Which old texts are now written as which new ones, and keep their ids in `fitted_from` and `prepare`."""
        return {}

    def holds_classes(self, column: str) -> bool:
        """Whether a column of numbers may be classes, each of which train must see, and so is no quantity."""
        labels = lookups(self.fields()).get("labels")
        return bool(labels and not labels.always)

    def to_keep_labels(self, as_classes: bool) -> str | None:
        """The setting that makes its labels classes, or a quantity, where they are the other only by a guess."""
        return None

    def preview(self, sample: Sample, version: Version) -> dict[str, Cell]:
        """One delivered sample, as named texts and pictures."""
        return {name: in_words(sample, version, name) for name in sample}

    def mismatch(self, model: str) -> str | None:
        """Why the model at this path or hub id can't take these samples, if it can't."""
        return None

    def describe(self) -> dict[str, str]:
        """What was inferred, for the summary."""
        return {}


class OnePass(ABC):
    """A built-in recipe that can probe and encode a large unit in one reading, under a schema that is a guess."""

    @abstractmethod
    def glance(self, unit: Unit) -> Any:
        """What `probe` would say of the unit's start."""

    @abstractmethod
    def encode_probing(self, unit: Unit) -> Generator[Chunk, None, tuple[Any, bool]]:
        """`encode`, where `unit.probe` is a glance. Returns the real probe, and whether that gives the same chunks."""


def metadata_schema(columns: Mapping[str, type]) -> pa.Schema:
    for name in (name for name, kind in columns.items() if kind not in _TYPES):
        raise ValueError(f"the recipe's metadata {name!r} should be str, int, float, bool or datetime")
    return pa.schema({name: _TYPES[kind] for name, kind in columns.items()})

"""Several datasets' samples as one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.loading.order import Positions
from pipeline.loading.samples import Samples, Some
from pipeline.loading.sequences import Batch, Sequences
from pipeline.loading.shards import Mask
from pipeline.store.fields import Field, Pack, Scale
from pipeline.store.runs import offsets


def _traits(samples: Samples) -> Iterator[tuple[str, Any]]:
    """What must be the same for one model to take both."""

    def delivered(field: Field) -> Any:
        step = field.step if isinstance(field.step, Pack) else isinstance(field.step, Scale) and field.step.method
        return field.dtype, field.shape, field.target, field.columns, step

    yield from ((f"the field {name!r}", delivered(field)) for name, field in samples.version.fields.items())
    if samples.version.recipe == "beatmaps":  # Each of its options changes what a value means.
        yield from ((f"the option {name!r}", value) for name, value in samples.version.options.items())
    yield from ((f"the vocabulary {name!r}", values) for name, values in samples.version.vocabularies.items())
    yield from ((f"the range of {name!r}", values) for name, values in samples.version.ranges.items())


class Mixture:
    """Numbers the samples of its parts end to end."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        first = parts[0]
        for other in parts[1:]:
            ours, theirs = dict(_traits(first)), dict(_traits(other))
            for name in (name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)):
                is_fitted = name.startswith(("the vocabulary", "the range"))
                advice = " Build one with the other's state: `pipeline freeze`, then `fitted_from`." * is_fitted
                raise ValueError(f"{first.name} and {other.name} can't be mixed: they differ in {name}.{advice}")
        self.parts, self.name = parts, "+".join(part.name for part in parts)
        self.fields, self.reader, self.folder, self.packing = first.fields, first.reader, first.folder, first.packing
        self._starts = offsets(np.array([len(part) for part in parts]))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self.parts,)

    def divide(self, numbers: Positions) -> tuple[Positions, list[Positions]]:
        """The part of each, and each part's own numbers."""
        part = np.searchsorted(self._starts, numbers, side="right") - 1
        return part, [numbers[part == at] - start for at, start in enumerate(self._starts)]

    def block(self, numbers: Positions) -> "MixedBlock":
        part, own = self.divide(numbers)
        return MixedBlock(part, [samples.block(each) for samples, each in zip(self.parts, own, strict=True)])

    def _own(self, some: Some, part: int) -> Some:
        return lambda: (self.divide(numbers)[1][part] for numbers in some())

    def bytes_needed(self, some: Some) -> int:
        return self._bytes(part.needed(self._own(some, at)) for at, part in enumerate(self.parts))

    @property
    def nbytes(self) -> int:
        return self._bytes(part.files for part in self.parts)

    def _bytes(self, files: Iterable[Mask]) -> int:
        """Splits of one version share theirs."""
        sizes: dict[tuple[str, str], Any] = {}
        for part, chosen in zip(self.parts, files, strict=True):
            key = str(part.folder), part.version.chunks.path
            sizes[key] = np.maximum(sizes.get(key, 0), part.shards.sizes * chosen)
        return int(sum(each.sum() for each in sizes.values()))

    def window(self, some: Some, wait: bool = True) -> "Mixture":
        return Mixture([part.window(self._own(some, at), wait) for at, part in enumerate(self.parts)])

    def expect(self, numbers: Positions) -> None:
        for samples, own in zip(self.parts, self.divide(numbers)[1], strict=True):
            samples.expect(own)


class MixedBlock:
    def __init__(self, part: Positions, blocks: Sequence[Any]) -> None:
        self.size, self._blocks = len(part), blocks
        self._places = [np.flatnonzero(part == at) for at in range(len(blocks))]

    def read(self, start: int = 0, stop: int | None = None) -> Batch:
        stop, batch = self.size if stop is None else min(stop, self.size), dict[str, Any]()
        bounds = [np.searchsorted(places, (start, stop)).tolist() for places in self._places]
        pairs = list(zip(self._blocks, bounds, strict=True))
        widths = [max(block.longest(*own) for block, own in pairs)] if isinstance(self._blocks[0], Sequences) else []
        for (block, (low, high)), places in zip(pairs, self._places, strict=True):
            for name, values in block.read(low, high, *widths).items():
                if name not in batch:
                    batch[name] = np.empty_like(values, shape=(stop - start, *values.shape[1:]))
                batch[name][places[low:high] - start] = values
        return batch

    def are_alike(self, start: int, stop: int) -> bool:
        return not isinstance(self._blocks[0], Sequences)

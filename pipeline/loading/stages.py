"""The chain from a split to a loader."""

import operator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pipeline.loading.samples import Samples

if TYPE_CHECKING:
    from pipeline.loading.loader import Loader


@dataclass(frozen=True)
class Split:
    """One split of one version. Each stage returns a new chain and leaves this one as it is."""

    _samples: Samples
    _seed: int | None = None
    _batch_size: int | None = None
    _drop_last: bool = False

    def __len__(self) -> int:
        """The number of samples."""
        return len(self._samples)

    def shuffle(self, seed: int) -> "Split":
        """A new order each epoch, fixed by the seed."""
        if self._batch_size is not None:
            raise ValueError("shuffle() must come before batch(): samples are shuffled, not batches.")
        return replace(self, _seed=operator.index(seed))

    def batch(self, size: int, drop_last: bool = False) -> "Split":
        if self._batch_size is not None:
            raise ValueError(f"This chain already has batch({self._batch_size}), and can have only one.")
        return replace(self, _batch_size=size, _drop_last=drop_last)

    def loader(self, **settings: Any) -> "Loader":
        """A `DataLoader`. Keywords override the dataset's stored `loader` settings."""
        from pipeline.loading.loader import Loader  # Imports torch.

        if self._batch_size is not None:
            settings["batch_size"] = self._batch_size
        chosen = self._samples.folder.loader_settings().override(settings)
        return Loader(self._samples, self._seed, chosen, self._drop_last)

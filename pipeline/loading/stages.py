"""The chain from a split to a loader."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pipeline.loading.chain import Chain
from pipeline.loading.mixing import Mixture
from pipeline.loading.origins import Origins
from pipeline.loading.samples import Samples
from pipeline.loading.weights import Weights, weigh
from pipeline.store.settings import checked

if TYPE_CHECKING:
    from pipeline.loading.loader import Loader


class Split:
    """One split of one version. Each stage returns a new chain and leaves this one as it is."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def __len__(self) -> int:
        """The number of samples."""
        return len(self._chain.samples)

    def _with(self, stage: str, **changes: Any) -> "Split":
        if self._chain.batch_size is not None:
            raise ValueError(f"{stage}() must come before batch(): it acts on samples, not batches.")
        return Split(replace(self._chain, **changes))

    def shuffle(self, seed: int, buffer: int | None = None) -> "Split":
        """A new order each epoch, fixed by the seed. With `buffer`, runs of samples are shuffled, and mixed
        within that many samples, so that data larger than memory is read in long runs."""
        if self._chain.seed is not None:
            raise ValueError("This chain is shuffled already.")
        return self._with("shuffle", seed=operator.index(seed), buffer=checked("shuffle_buffer", buffer))

    def balance(self, by: str) -> "Split":
        """Each class of a field or metadata column gets the same share of an epoch."""
        return self._with("balance", weights=weigh(self._unweighted(), by, balance=True))

    def weight(self, by: str) -> "Split":
        """Each sample comes in proportion to a field or metadata column."""
        return self._with("weight", weights=weigh(self._unweighted(), by, balance=False))

    def _unweighted(self) -> Samples:
        if self._chain.weights or not isinstance(self._chain.samples, Samples):
            raise ValueError("This chain is weighted already. In a mix, weigh each part before mixing.")
        return self._chain.samples

    def batch(self, size: int, drop_last: bool = False) -> "Split":
        if self._chain.batch_size is not None:
            raise ValueError(f"This chain already has batch({self._chain.batch_size}), and can have only one.")
        if drop_last not in (True, False):
            raise ValueError(f"drop_last must be True or False, got {drop_last!r}.")
        return self._with("batch", batch_size=checked("batch_size", size), drop_last=drop_last)

    def map(self, fn: Callable[..., Any]) -> "Split":
        """Calls `fn(x, y)` or `fn((x, y))` on each sample or, after `batch`, on each batch.

        A parameter named `rng` gets a numpy generator that seed, epoch and position fix.
        """
        if not callable(fn):
            raise TypeError(f"map() takes a function, got {fn!r}.")
        stage = "sample_maps" if self._chain.batch_size is None else "batch_maps"
        changes: dict[str, Any] = {stage: (*getattr(self._chain, stage), fn)}
        return Split(replace(self._chain, **changes))

    def records(self, samples: Any = None, metadata: Sequence[str] | None = None) -> pa.Table:
        """The `sample_id` and metadata (by default, all) of the record that each sample came from.

        `samples` are numbers, as in `loader.dataset[i]` and `loader.last_samples`; by default, all in order.
        """
        if not isinstance(source := self._chain.samples, Samples):
            raise ValueError("The parts of a mix have records of their own.")
        chosen = np.arange(len(self)) if samples is None else np.atleast_1d(np.asarray(samples, np.int64))
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"{source.name} has the samples 0 to {len(self) - 1:,}.")
        names = source.version.metadata if metadata is None else metadata
        return Origins(source.folder, source.version).of_samples(source.split, chosen, names)

    def loader(self, **settings: Any) -> "Loader":
        """A `DataLoader`. Keywords override the dataset's stored `loader` settings, and add `device`, `rank`,
        `world_size` and `multiprocessing_context`."""
        from pipeline.loading.loader import Loader  # Imports torch.

        if "shuffle_buffer" in settings:
            raise TypeError("In a chain, the buffer belongs to shuffle(seed, buffer).")
        if (size := self._chain.batch_size) and settings.setdefault("batch_size", size) != size:
            raise ValueError(f"This chain has batch({size}), which contradicts batch_size={settings['batch_size']}.")
        return Loader(self._chain, **settings)


def mix(splits: Sequence[Split], weights: Sequence[float] | None = None) -> Split:
    """One split of several, with the same fields and fitted state. Each gets its weight's share of an epoch,
    which has as many samples as they have together. Without weights, every sample comes once."""
    chains = [split._chain for split in splits]
    if not chains or any(chain != Chain(chain.samples, weights=chain.weights) for chain in chains):
        raise ValueError("mix() takes one split or more, before their shuffle(), map() and batch().")
    samples = Mixture([part for chain in chains for part in chain.samples.parts])
    if weights is None and not any(chain.weights for chain in chains):
        return Split(Chain(samples))
    shares = [float(each) for each in (map(len, splits) if weights is None else weights)]
    if len(shares) != len(chains):
        raise ValueError(f"mix() got {len(chains)} splits and {len(shares)} weights.")
    runs = [
        c.weights.runs() if c.weights else (np.array([len(c.samples)]), np.array([1 / max(len(c.samples), 1)]))
        for c in chains
    ]
    name = " + ".join(
        f"{share:g} x {c.weights.name if c.weights else 'all'}" for share, c in zip(shares, chains, strict=True)
    )
    each = np.concatenate([own * share for (_, own), share in zip(runs, shares, strict=True)])
    return Split(Chain(samples, weights=Weights(name, np.concatenate([counts for counts, _ in runs]), each)))

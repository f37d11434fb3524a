"""The reader, as PyTorch's `DataLoader`."""

from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from itertools import chain as joined
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from pipeline.errors import PipelineError
from pipeline.loading.capacity import warn_if_too_large
from pipeline.loading.chain import Chain
from pipeline.loading.dataset import SplitDataset
from pipeline.loading.device import compact, find_device, finished, on_device
from pipeline.loading.order import Positions
from pipeline.loading.pinning import beside, has_gpu, pinned, pinned_batches, pinning_for
from pipeline.loading.plan import Stretch
from pipeline.loading.prefetch import read_ahead
from pipeline.loading.ranks import Ranks
from pipeline.loading.sampler import EpochSampler, Pass, Ticket, Tickets
from pipeline.loading.samples import Samples
from pipeline.loading.sequences import Batch
from pipeline.loading.streaming import Readable, windows
from pipeline.loading.workers import Workers, as_it_is

T = TypeVar("T")


def _unless_ended(begun: list[Pass]) -> Generator[Any, None, None]:
    """A caller who catches a map's error, and asks for more, would otherwise take the epoch for finished."""
    if not any(this.ended for this in begun):
        raise PipelineError("This pass can't go on after an error. Catch it within the map, or begin another pass.")
    yield from ()


class _Closable(joined):  # type: ignore[type-arg]
    """Generators end to end, with no Python code of its own for each item."""

    parts: tuple[Generator[Any, None, None], ...]

    def close(self) -> None:
        for each in self.parts:
            each.close()


class Loader(DataLoader[Any]):
    """Yields `(x, y)`, dicts of tensors that are the caller's to keep and change.

    Version, seed and epoch fix the batches. They are gathered whole, on threads: worker processes would
    cost more than the gather, so `num_workers` is a ceiling that only slow maps reach.
    """

    dataset: SplitDataset
    sampler: EpochSampler
    batch_size: int
    _is_accelerate_prepared = True  # Accelerate would otherwise shard it again, and read it sample by sample.

    def __init__(
        self,
        chain: Chain,
        *,
        device: str | int | torch.device | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        multiprocessing_context: Any = None,
        **changes: Any,
    ) -> None:
        settings = chain.samples.folder.loader_settings().override(changes)
        workers, self.device = settings.num_workers, find_device(device)
        sampler = EpochSampler(chain, settings.batch_size, Ranks(rank, world_size))
        super().__init__(
            SplitDataset(chain),
            batch_sampler=Tickets(sampler, workers > 0),  # type: ignore[arg-type]
            collate_fn=as_it_is,
            num_workers=workers,
            pin_memory=settings.pin_memory and has_gpu(),
            persistent_workers=settings.persistent_workers and workers > 0,
            prefetch_factor=settings.prefetch_factor if workers else None,
        )
        vars(self).update(sampler=sampler, batch_size=settings.batch_size, drop_last=chain.drop_last)
        self._workers = Workers(self.dataset, settings, multiprocessing_context) if workers and chain.has_maps else None
        self._samples, self._unfinished = chain.samples, {}
        if self.device and not chain.has_maps and isinstance(chain.samples, Samples):
            stored = compact(chain.samples.fields)
            self._unfinished = {name: chain.samples.fields[name] for name in stored}
            self._samples = chain.samples.with_fields({**chain.samples.fields, **stored}) if stored else chain.samples
        if chain.seed is not None and chain.buffer is None:
            warn_if_too_large(chain.samples)

    def check_worker_number_rationality(self) -> None:
        """DataLoader warns of more workers than cores. A ceiling may be as high as it likes."""

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Later passes count on from it. A resumed epoch keeps its place."""
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the run is, after the last batch delivered. It is plain JSON, and the same on every rank."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass has exactly the samples that were left, on any number of ranks and at any batch size."""
        self.sampler.load_state_dict(state)

    @property
    def last_samples(self) -> Positions:
        """The numbers of the samples in the last batch delivered."""
        if not (this := self.sampler.current) or not this.delivered:
            return np.zeros(0, np.int64)
        return self.dataset.chain.numbers(this.epoch, this.plan.batch(this.delivered - 1))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        begun = list[Pass]()
        batches = _Closable(*(parts := (self._pass(begun), _unless_ended(begun))))
        batches.parts = parts
        return batches

    def _pass(self, begun: list[Pass]) -> Generator[Any, None, None]:
        sampler = self.sampler
        begun.append(this := sampler.begin())  # Only once the first batch is asked for.
        batches = self._batches(this)
        for this.delivered, batch in enumerate(batches, 1):
            if this.delivered == 2:
                sampler.confirm(this)
            sampler.current = this  # A peek may have come between.
            yield batch
        sampler.end(this)

    def _batches(self, this: Pass) -> Iterator[Any]:
        device, pairs = self.device, self.dataset.pairs
        gpu = pinning_for(device, self.pin_memory)
        if self.dataset.chain.has_maps:
            batches = self._mapped(this) if gpu is None else pinned_batches(self._mapped(this), gpu)
            return on_device(batches, device) if device else batches
        own = torch.from_numpy if gpu is None else pinned
        if not device:
            return joined.from_iterable(self._read(this, 0, beside(gpu, partial(pairs, own=own))))
        # Whole loads travel, since a copy for each small batch would cost more than reading it.
        loads = self._read(this, 0, beside(gpu, lambda load, size: ({n: own(load[n]) for n in load}, size)))
        return on_device(
            loads,
            device,
            finish=lambda load: (finished(load[0], self._unfinished), load[1]),
            cut=lambda load: pairs(load[0], load[1], torch.clone),
        )

    def _mapped(self, this: Pass) -> Iterator[Any]:
        done = 0
        if self._workers and not self._workers.retired:
            batches = self._workers.batches(this)
            for _, (start, stop, size) in self._windows(this, 0):  # The workers then find their files in the cache.
                for batch in islice(batches, (stop - start) // size if size else 1):
                    done += 1
                    yield batch
                if self._workers.retired:
                    break
            batches.close()
        for step, batch in enumerate(joined.from_iterable(self._read(this, done, self.dataset.pairs)), done):
            if len(positions := this.plan.batch(step)):
                yield self.dataset.maps.batch(batch, this.epoch, positions)
            else:
                yield self.dataset.__getitems__(Ticket(this.epoch, positions))

    def _numbers(self, this: Pass, start: int, stop: int) -> Positions:
        return self.dataset.chain.numbers(this.epoch, this.plan.positions(start, stop))

    def _windows(self, this: Pass, step: int) -> Iterator[tuple[Callable[[], Readable], Stretch]]:
        return windows(self.dataset.chain, self._samples, partial(self._numbers, this), this.plan, step)

    def _read(self, this: Pass, step: int, then: Callable[[Batch, int], T]) -> Iterator[T]:
        buffer, numbers = self.dataset.chain.buffer, partial(self._numbers, this)
        then = torch.inference_mode(False)(then)  # The consumer's thread reads ahead too, in whatever mode it is then.
        for samples, stretch in self._windows(this, step):
            yield from read_ahead(samples(), numbers, stretch, buffer and -(-buffer // this.plan.world), then)

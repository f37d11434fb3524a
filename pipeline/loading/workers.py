"""Worker processes, for users' maps. torch's own `DataLoader` starts, watches and ends them."""

import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from pipeline.loading.dataset import SplitDataset
from pipeline.loading.maps import each_leaf
from pipeline.loading.sampler import Pass, Ticket
from pipeline.store.settings import LoaderSettings

_TRIAL = 24  # Batches.
_MOST_COPIED = 1 << 18  # Bytes.


def as_it_is(batch: Any) -> Any:
    return batch


class _Arrives:
    """Unpickles as `make(content)`."""

    def __init__(self, make: Callable[[Any], Any], content: Any) -> None:
        self._make, self._content = make, content

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, (self._content,)


def _for_the_pipe(values: Any) -> Any:
    """torch would share even a small tensor through a file descriptor, at a millisecond each."""
    if type(values) is torch.Tensor:
        with suppress(TypeError, RuntimeError):  # numpy has no such type.
            if values.nbytes <= _MOST_COPIED and values.is_contiguous():
                return _Arrives(torch.from_numpy, values.numpy())
    return values


class _Timed(Dataset[Any]):
    def __init__(self, dataset: SplitDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, ticket: Ticket) -> tuple[Any, float]:
        """Only the maps are timed: without workers, threads do the reading."""
        finish = self._dataset.read(ticket)
        start = time.perf_counter()
        batch, seconds = finish(), time.perf_counter() - start
        # Left to the queue's own thread, a result that can't be pickled would hang the loader, and a spawned worker
        # that ends while that thread holds a tensor would abort.
        return _Arrives(pickle.loads, bytes(ForkingPickler.dumps(each_leaf(_for_the_pipe, batch)))), seconds


class _Queue:
    """A `DataLoader` keeps its sampler for life, and persistent workers keep their `DataLoader`."""

    tickets: Iterator[Ticket] = iter(())

    def __iter__(self) -> Iterator[Ticket]:
        return self.tickets


class Workers:
    """Where handing a batch over takes longer than its maps, they retire, and the loader goes on without them."""

    def __init__(self, dataset: SplitDataset, settings: LoaderSettings, context: Any) -> None:
        self._dataset, self._settings, self._context = dataset, settings, context
        self._idle: DataLoader[Any] | None = None
        self._waited = self._worked = 0.0
        self._timed = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": None}

    @property
    def retired(self) -> bool:
        return self._timed >= _TRIAL and self._waited > self._worked

    def _start(self) -> DataLoader[Any]:
        return DataLoader(
            _Timed(self._dataset),
            batch_size=None,
            sampler=_Queue(),
            collate_fn=as_it_is,
            num_workers=self._settings.num_workers,
            persistent_workers=self._settings.persistent_workers,
            prefetch_factor=self._settings.prefetch_factor,
            multiprocessing_context=self._context,
            # It would otherwise draw a seed from the model's generator. It draws on the default device.
            generator=torch.Generator(torch.get_default_device()),
        )

    def batches(self, this: Pass) -> Generator[Any, None, None]:
        """Ends early if they retire."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader, self._idle = self._start() if self._idle is None else self._idle, None  # Passes never share them.
            assert isinstance(loader.sampler, _Queue)
            loader.sampler.tickets = this.tickets()
            results: Any = iter(loader)
        keep = self._settings.persistent_workers
        try:
            for step in range(this.plan.steps):
                start = time.perf_counter()
                batch, worked = next(results)
                if step >= self._settings.num_workers and self._timed < _TRIAL:  # Starting up doesn't count.
                    self._waited += time.perf_counter() - start
                    self._worked, self._timed = self._worked + worked, self._timed + 1
                yield batch
                if self.retired:
                    return
        except (Exception, KeyboardInterrupt):  # Ctrl-C ends the workers too.
            keep = False
            raise
        finally:
            if keep and not self.retired:
                self._idle = loader
            else:
                results._shutdown_workers()  # A traceback would keep them alive.

"""Users' functions, applied to samples and to batches."""

import hashlib
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from pipeline.errors import PipelineError
from pipeline.loading.chain import Chain
from pipeline.loading.order import Positions


class _Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
        except ValueError:  # Some built-in functions have none.
            parameters = inspect.signature(lambda item: item).parameters
        needed = [
            each
            for each in parameters.values()
            if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        ]
        self.takes_rng = "rng" in parameters
        self._unpacks = sum(each.name != "rng" for each in needed) > 1

    def __call__(self, item: Any, key: str) -> Any:
        extra = {"rng": np.random.Generator(np.random.PCG64(_seed(key)))} if self.takes_rng else {}
        result = self._function(*item, **extra) if self._unpacks else self._function(item, **extra)
        if result is None:
            raise PipelineError(f"The map function {self._function!r} returned None. It must return what it made.")
        return result


def _seed(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())


@contextmanager
def _global_generators(key: str) -> Iterator[None]:
    """Many transforms draw from these. They then repeat in any process, and the model's draws stay as they were."""
    python, numpy, own = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(_seed(key + "/python"))
    np.random.seed(_seed(key + "/numpy") >> 32)
    torch.default_generator.manual_seed(_seed(key + "/torch"))
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(own)


class Maps:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._of_samples, self._of_batches = (
            list(map(_Function, maps)) for maps in (chain.sample_maps, chain.batch_maps)
        )
        self.take_rng = any(function.takes_rng for function in self._of_samples)

    def sample(self, sample: Any, epoch: int, position: int) -> Any:
        for stage, function in enumerate(self._of_samples):
            sample = function(sample, f"{self._chain.seed}/{epoch}/{position}/sample {stage}")
        return sample

    def batch(self, batch: Any, epoch: int, positions: Positions, empty: bool = False) -> Any:
        """With `empty`, the one sample only shows what shape an empty batch has."""
        key = f"{self._chain.seed}/{epoch}/{positions[0]}"
        with _global_generators(key):
            if self._of_samples:
                pairs = zip(*(_rows(side, len(positions)) for side in batch), strict=True)
                samples = [self.sample(pair, epoch, at) for pair, at in zip(pairs, positions.tolist(), strict=True)]
                batch = _collate(samples, "", lambda row: f"{self._chain.numbers(epoch, positions)[row]}")
            if empty:
                batch = each_leaf(lambda values: values[:0], batch)
            for stage, function in enumerate(self._of_batches):
                batch = function(batch, f"{key}/batch {stage}")
        return batch


def _rows(side: dict[str, torch.Tensor], size: int) -> list[dict[str, torch.Tensor]]:
    columns = {name: values.unbind() for name, values in side.items()}
    return [{name: values[row] for name, values in columns.items()} for row in range(size)]


def each_leaf(change: Callable[[Any], Any], item: Any) -> Any:
    """Changes each tensor, and each list of texts."""
    if isinstance(item, Mapping):
        changed: Any = copy(item) if isinstance(item, MutableMapping) else {}  # It may be of the user's own class.
        changed.update({name: each_leaf(change, value) for name, value in item.items()})
        return changed
    if isinstance(item, tuple | list) and not (item and isinstance(item[0], str)):
        return _like(item, [each_leaf(change, value) for value in item])
    return change(item) if isinstance(item, torch.Tensor | list) else item


def _like(original: Any, values: list[Any]) -> Any:
    return type(original)(*values) if hasattr(original, "_fields") else type(original)(values)


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, Mapping):
        return f"the fields {sorted(value, key=str)}"
    return f"{len(value)} items" if isinstance(value, tuple | list) else type(value).__name__


def _collate(samples: Sequence[Any], path: str, number: Callable[[int], str]) -> Any:
    """torch would promote dtypes and drop extra fields without a word."""
    first = samples[0]
    if isinstance(first, torch.Tensor):
        alike = all(
            isinstance(each, torch.Tensor) and each.dtype == first.dtype and each.shape == first.shape
            for each in samples
        )
    else:
        alike = isinstance(first, dict) and all(
            isinstance(each, dict) and each.keys() == first.keys() for each in samples
        )
    for row, each in enumerate(() if alike else samples):
        if (actual := _describe(each)) != (expected := _describe(first)):
            raise PipelineError(
                f"After map(), sample {number(row)} has {actual}{path and f' in {path}'}; "
                f"expected {expected}, as sample {number(0)} has."
            )
    if isinstance(first, Mapping):
        return {name: _collate([each[name] for each in samples], f"{path}[{name!r}]", number) for name in first}
    if isinstance(first, tuple | list):
        names = ("x", "y") if not path and len(first) == 2 else [f"{path}[{at}]" for at in range(len(first))]
        return _like(
            first, [_collate(part, name, number) for part, name in zip(zip(*samples, strict=True), names, strict=True)]
        )
    if isinstance(first, torch.Tensor | np.ndarray):
        return torch.stack(
            [each if isinstance(each, torch.Tensor) else torch.from_numpy(np.array(each)) for each in samples]
        )
    return default_collate(list(samples))

"""Whether a shuffle fits in memory, and in the download cache."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.errors import NoRoom, in_bytes
from pipeline.loading.chain import Chain
from pipeline.loading.mixing import Mixture
from pipeline.loading.order import window_size
from pipeline.loading.samples import Samples, counting
from pipeline.machine import memory
from pipeline.store import cache

_WASTEFUL = 3  # Times its own size that a dataset is downloaded in an epoch.
_MARGIN = 1.3  # Other windows take more pieces than the first two.


def warn_if_too_large(samples: Samples | Mixture) -> None:
    size, room = samples.nbytes, memory()
    if size > 0.8 * room:
        warnings.warn(
            f"{samples.name} takes {size / 1e9:,.1f} GB and there are {room / 1e9:,.1f} GB of memory, "
            "so a full shuffle will wait for the disk. "
            f"Set `shuffle_buffer` to about {max(len(samples) * room // (8 * size), 1):,}.",
            stacklevel=4,
        )


def check_cache(chain: Chain, samples: Samples | Mixture, step: int, is_full: bool) -> None:
    """At the start of the epoch, and not hours into it. `step` is the samples of one batch of every rank."""
    (room, _), name = samples.parts[0].shards.room, samples.name
    if samples.nbytes > room and is_full:
        for part in samples.parts:
            part.narrow()
    if (total := samples.nbytes) <= room:
        return
    advice = partial(_advice, chain, samples, step, room)
    if is_full or not chain.buffer:
        raise NoRoom(
            f"A full shuffle of {name} needs {in_bytes(total)}; the cache has {in_bytes(room)} for it. {advice()}"
        )
    if (size := _needs(chain, samples, step, chain.buffer)) > room:
        raise NoRoom(
            f"A buffer of {chain.buffer:,} samples of {name} needs about {in_bytes(size)} at once, and the cache has "
            f"{in_bytes(room)} for it. {advice()}"
        )
    used = _span(chain.buffer, step) * total / len(samples)
    if (times := np.rint(size / used * (1 - room / total))) > _WASTEFUL:
        warnings.warn(
            f"With so small a buffer, an epoch downloads {name} about {times:.0f} times. {advice()}", stacklevel=2
        )


def _span(buffer: int, step: int) -> int:
    """The most positions whose files are needed at once."""
    return window_size(buffer) + max(window_size(buffer), step)


def _needs(chain: Chain, samples: Samples | Mixture, step: int, buffer: int) -> int:
    numbers, stop = partial(replace(chain, buffer=buffer).numbers, 0), min(_span(buffer, step), len(samples))
    return samples.bytes_needed(lambda: map(numbers, counting(0, stop)))


def _advice(chain: Chain, samples: Samples | Mixture, step: int, room: float) -> str:
    """A window takes whole pieces, so below some size of cache no buffer fits."""
    buffer = max(int(room / 8 * len(samples) / samples.nbytes), 1)
    if (size := _MARGIN * _needs(chain, samples, step, buffer)) <= room:
        return f"Set `shuffle_buffer` to about {buffer:,}, or raise PIPELINE_CACHE_SIZE."
    cap = in_bytes(min(size, _MARGIN * samples.nbytes) / room * cache.capacity())
    return f"Raise PIPELINE_CACHE_SIZE to {cap}, and set `shuffle_buffer` to about {buffer:,}."

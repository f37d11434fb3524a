"""Whether a full shuffle fits in memory."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

from pipeline.loading.mixing import Mixture
from pipeline.loading.samples import Samples


def memory() -> int:
    """Of the machine, or of the container where that has less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_bytes()))
    return min(sizes)


def warn_if_too_large(samples: Samples | Mixture) -> None:
    size, room = sum(part.nbytes for part in samples.parts), memory()
    if size > 0.8 * room:
        warnings.warn(
            f"{samples.name} takes {size / 1e9:,.1f} GB and there are {room / 1e9:,.1f} GB of memory, "
            "so a full shuffle will wait for the disk. "
            f"Set `shuffle_buffer` to about {max(len(samples) * room // (8 * size), 1):,}.",
            stacklevel=4,
        )

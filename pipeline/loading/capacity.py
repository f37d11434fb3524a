"""Whether a full shuffle fits in memory."""

import warnings

from pipeline.loading.mixing import Mixture
from pipeline.loading.samples import Samples
from pipeline.machine import memory


def warn_if_too_large(samples: Samples | Mixture) -> None:
    size, room = samples.nbytes, memory()
    if size > 0.8 * room:
        warnings.warn(
            f"{samples.name} takes {size / 1e9:,.1f} GB and there are {room / 1e9:,.1f} GB of memory, "
            "so a full shuffle will wait for the disk. "
            f"Set `shuffle_buffer` to about {max(len(samples) * room // (8 * size), 1):,}.",
            stacklevel=4,
        )

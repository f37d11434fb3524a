"""What a chain of stages has said."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipeline.loading.mixing import Mixture
from pipeline.loading.order import Order, Positions
from pipeline.loading.samples import Samples
from pipeline.loading.weights import Weights


@dataclass(frozen=True)
class Chain:
    samples: Samples | Mixture
    seed: int | None = None
    buffer: int | None = None
    weights: Weights | None = None
    sample_maps: tuple[Callable[..., Any], ...] = ()
    batch_size: int | None = None
    drop_last: bool = False
    batch_maps: tuple[Callable[..., Any], ...] = ()
    arrangement: Positions | None = None
    """The samples' numbers, where their order is given."""

    @property
    def identity(self) -> dict[str, Any]:
        """All that the order depends on."""
        parts = self.samples.parts
        return {
            "version": "+".join(part.version.version for part in parts),
            "split": "+".join(part.split for part in parts),
            "seed": self.seed,
            "buffer": self.buffer,
            "weights": self.weights and self.weights.name,
        }

    @property
    def has_maps(self) -> bool:
        return bool(self.sample_maps or self.batch_maps)

    def numbers(self, epoch: int, positions: Positions) -> Positions:
        if self.arrangement is not None:
            return self.arrangement[positions]
        slots = Order(len(self.samples), self.seed, self.buffer).at(epoch, positions)
        return self.weights.samples(slots, f"{self.seed}/{epoch}") if self.weights else slots

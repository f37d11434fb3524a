"""Where a loader is in its run, and which samples come next."""

import operator
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import DistributedSampler

from pipeline.errors import StateError
from pipeline.loading.chain import Chain
from pipeline.loading.order import Positions
from pipeline.loading.plan import Plan
from pipeline.loading.ranks import Ranks

STATE_FORMAT = 1


@dataclass
class Pass:
    epoch: int
    plan: Plan
    resumed: tuple[int, int] | None = None
    """What the sampler had loaded when this began."""
    delivered: int = 0
    ended: bool = False

    def tickets(self) -> Iterator["Ticket"]:
        return (Ticket(self.epoch, self.plan.batch(step)) for step in range(self.plan.steps))


class Ticket(NamedTuple):
    """All that a worker needs to make one batch."""

    epoch: int
    positions: Positions


class EpochSampler(DistributedSampler[int]):
    """Yields this rank's sample numbers. Being a `DistributedSampler` tells Lightning not to shard them again."""

    def __init__(self, chain: Chain, batch_size: int, ranks: Ranks) -> None:
        self._chain, self._batch_size, self._ranks = chain, batch_size, ranks
        self._next_epoch = 0
        self._resumed: tuple[int, int] | None = None  # The epoch, and the position at which it starts.
        self._is_steered = False
        self.current: Pass | None = None
        self._agree()

    def _agree(self) -> None:
        settings = {**self._chain.identity, "batch_size": self._batch_size, "drop_last": self._chain.drop_last}
        self._ranks.agree(self._chain.samples.name, settings)

    def plan(self, start: int = 0) -> Plan:
        chain = self._chain
        return Plan(
            len(chain.samples), start, self._batch_size, *self._ranks.find(), chain.drop_last, chain.seed is not None
        )

    def __len__(self) -> int:
        return sum(stretch.stop - stretch.start for stretch in self.plan().stretches())

    def __iter__(self) -> Iterator[int]:
        for ticket in self.begin().tickets():
            yield from self._chain.numbers(*ticket).tolist()

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch, self.current = operator.index(epoch), None
        self._is_steered = True

    def _start_of(self, epoch: int) -> int:
        return self._resumed[1] if self._resumed and self._resumed[0] == epoch else 0

    def begin(self, whole: bool = False) -> Pass:
        self._agree()
        epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        self.current = Pass(epoch, plan := self.plan(0 if whole else self._start_of(epoch)), self._resumed)
        if plan.left_out and not plan.drop_last:
            warnings.warn(
                f"{plan.world} ranks can't share the last {plan.left_out} samples of this epoch, which are left out.",
                stacklevel=2,
            )
        return self.current

    def confirm(self, this: Pass) -> None:
        """A peek on one rank would make the shares overlap in every later epoch, unless the caller sets those."""
        if self._chain.seed is not None and not self._is_steered:
            self._ranks.agree_on_pass(self._chain.samples.name, this.epoch, this.plan.start)

    def end(self, this: Pass) -> None:
        this.ended = True
        if this is self.current and this.resumed is self._resumed:
            self._resumed = None

    def state_dict(self) -> dict[str, Any]:
        this, epoch, closing = self.current, self._next_epoch, False
        position = self._start_of(epoch)
        if this and this.delivered < this.plan.steps:
            epoch, position = this.epoch, this.plan.position(this.delivered)
        elif this:
            closing = not this.ended  # Taken in the loop's last round: its own count of epochs is still one behind.
        elif self._resumed:
            closing = self._resumed == (epoch - 1, len(self._chain.samples))
        return {
            "format": STATE_FORMAT,
            **self._chain.identity,
            "epoch": epoch,
            "position": position,
            "closing": closing,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_state(state)
        for name, value in self._chain.identity.items():
            if state[name] != value:
                advice = " `load_bundle(ref, resume=state)` opens the state's own." * (name in ("version", "seed"))
                raise StateError(f"This state is for {name} {state[name]}, and the loader has {name} {value}.{advice}")
        epoch, position, size = state["epoch"], state["position"], len(self._chain.samples)
        if not (type(epoch) is type(position) is int and 0 <= position <= size):
            raise StateError(f"This state is damaged: it is at position {position!r} of {size:,}, in epoch {epoch!r}.")
        self._next_epoch, self.current = epoch, None
        self._resumed = (epoch - 1, size) if state["closing"] else (epoch, position)


def check_state(state: object) -> None:
    names = {"format", "version", "split", "seed", "buffer", "weights", "epoch", "position", "closing"}
    if not isinstance(state, Mapping) or not names <= state.keys():
        raise StateError(f"Expected what a loader's state_dict() returned, got {str(state)[:80]}.")
    if state["format"] != STATE_FORMAT:
        raise StateError(f"This state has format {state['format']!r}; this release reads {STATE_FORMAT}.")


class Tickets:
    """A loader's `batch_sampler`, from which Accelerate builds the loader that skips to a checkpoint."""

    def __init__(self, sampler: EpochSampler, has_workers: bool) -> None:
        self.sampler, self.set_epoch, self._has_workers = sampler, sampler.set_epoch, has_workers

    def __len__(self) -> int:
        return self.sampler.plan().steps

    def __iter__(self) -> Iterator[Ticket]:
        """Of a whole epoch, even a resumed one: the caller counts what it skips from the start."""
        this = self.sampler.begin(whole=True)
        if self._has_workers:  # They take tickets early, so the state stays at the start, and passes over nothing.
            yield from this.tickets()
        else:
            for ticket in this.tickets():
                this.delivered += 1
                yield ticket
            self.sampler.end(this)

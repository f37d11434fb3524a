"""One cached `(x, y)` pair as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.store.fields import PAD_VALUE, UNK_VALUE

_READY = (("past_delta_id", "past_lane_mask_id"), ("past_delta_tick", "past_lane_mask"))

Sample = dict[str, NDArray[Any]]


class Malformed(Exception):
    """The message says why."""


def has_ready_ids(pair: Any) -> bool:
    return "delta_tick_id" in pair[1] or any(ids in pair[0] and masks in pair[0] for ids, masks in _READY)


class PairReader:
    """Deltas are stored as values, so a vocabulary turns ready ids back into those."""

    def __init__(self, vocabulary: list[int] | None = None, fail_on_unknown: bool = False) -> None:
        self._values = None if vocabulary is None else np.array([PAD_VALUE, UNK_VALUE, *vocabulary], np.int64)
        self._known = set(vocabulary or ()) if fail_on_unknown else None

    def read(self, pair: Any) -> Sample:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(side, Mapping) for side in pair)):
            raise Malformed("it is not two dicts, x and y")
        x, y = pair
        try:
            if ready := next((names for names in _READY if names[0] in x and names[1] in x), None):
                past, masks = self._of_ids(_whole(x[ready[0]], ready[0], 1)), _whole(x[ready[1]], ready[1], 1)
            else:
                past, masks = (
                    _whole([each[name] for each in x["past_events"]], f"past_events' {name}", 1)
                    for name in ("delta_tick", "lane_mask")
                )
                self._check(past)
            has_id = "delta_tick_id" in y
            delta = (
                self._of_ids(_whole(y["delta_tick_id"], "delta_tick_id", 0))
                if has_id
                else self._check(_whole(y["delta_tick"], "delta_tick", 0))
            )
            return {
                "past_delta_id": past,
                "past_lane_mask_id": masks,
                **{
                    name: _numbers(x[name], name).astype(np.float32, copy=False)
                    for name in ("grid_stats", "audio_window")
                },
                "delta_tick": delta,
                "lane_mask": _whole(y["lane_mask"], "lane_mask", 0),
            }
        except KeyError as error:
            raise Malformed(f"it has no {error.args[0]}") from None
        except (TypeError, IndexError):
            raise Malformed("past_events is not a list of dicts with delta_tick and lane_mask") from None

    def _of_ids(self, ids: NDArray[Any]) -> NDArray[Any]:
        if self._values is None:
            return ids
        if ids.size and not 0 <= ids.min() <= ids.max() < len(self._values):
            raise Malformed(f"it has an id outside the vocabulary's {len(self._values)}")
        return np.asarray(self._values[ids])

    def _check(self, deltas: NDArray[Any]) -> NDArray[Any]:
        if self._known is not None and (unknown := set(deltas.ravel().tolist()) - self._known):
            raise Malformed(f"the delta {min(unknown)} is not in the vocabulary, which has fail_on_unknown")
        return deltas


def _numbers(value: Any, name: str) -> NDArray[Any]:
    try:
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass
    raise Malformed(f"{name} is not numbers")


def _whole(value: Any, name: str, axes: int) -> NDArray[Any]:
    array = _numbers(value, name)
    if array.ndim != axes or (
        array.dtype.kind == "f" and not ((np.abs(array) < 2**62) & (array == np.rint(array))).all()
    ):
        raise Malformed(f"{name} is not {'a list of whole numbers' if axes else 'a whole number'}")
    return array.astype(np.int64, copy=False)

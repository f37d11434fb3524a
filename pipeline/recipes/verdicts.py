"""What became of many records, and why."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.store.tables import CODED, coded, codes_in, distinct, or_else

Status = Literal["kept", "excluded", "failed"]
STATUSES: tuple[Status, ...] = ("kept", "excluded", "failed")
CUT_SHORT = "cut before its answer"
"""A kind of reason that `cut_rate` counts."""


class Verdicts:
    """All are kept until they are rejected. A later verdict replaces an earlier one."""

    def __init__(self, size: int) -> None:
        self.codes = np.zeros(size, np.int8)
        self._reason = np.zeros(size, np.int32)  # From 1.
        self._reasons: list[pa.Array] = []

    @classmethod
    def of(cls, status: pa.ChunkedArray, reason: pa.ChunkedArray) -> "Verdicts":
        """A null status is failed."""
        verdicts = cls(len(status))
        verdicts.codes = codes_in(status, STATUSES) % len(STATUSES)
        if reason.null_count < len(reason):
            whole = reason.dictionary_encode().combine_chunks()
            verdicts._reason, verdicts._reasons = or_else(whole.indices, -1) + 1, [whole.dictionary]
        return verdicts

    def are(self, status: Status) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self.codes == STATUSES.index(status)
        return found

    def reject(self, rows: NDArray[Any], status: Status, reason: str | Sequence[str] | pa.Array) -> None:
        """Takes a mask or row numbers, and one reason or one each."""
        if not (rows.any() if rows.dtype == bool else len(rows)):
            return
        reasons = [reason] if isinstance(reason, str) else reason
        values, codes = distinct(pa.array(reasons, pa.string()) if isinstance(reasons, Sequence) else reasons)
        self.codes[rows] = STATUSES.index(status)
        self._reason[rows] = 1 + sum(map(len, self._reasons)) + codes
        self._reasons.append(values)

    @property
    def status(self) -> pa.DictionaryArray:
        return coded(self.codes, pa.array(STATUSES))

    @property
    def reason(self) -> pa.DictionaryArray:
        if not self._reasons:
            return pa.nulls(len(self.codes), CODED)
        unique = pa.concat_arrays(self._reasons).dictionary_encode()
        return coded(np.append(np.int32(-1), or_else(unique.indices, -1))[self._reason], unique.dictionary)

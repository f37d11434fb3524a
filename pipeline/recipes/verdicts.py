"""What became of many records, and why."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.store.tables import CODED, coded, codes_in, numbers, or_else

Status = Literal["kept", "excluded", "failed"]
STATUSES: tuple[Status, ...] = ("kept", "excluded", "failed")


class Verdicts:
    """All are kept until they are rejected. A later verdict replaces an earlier one."""

    def __init__(self, size: int) -> None:
        self.codes = np.zeros(size, np.int8)
        self._reason = np.full(size, -1, np.int32)
        self._reasons: list[str] = []

    @classmethod
    def of(cls, status: pa.ChunkedArray, reason: pa.ChunkedArray) -> "Verdicts":
        """A null status is failed."""
        verdicts = cls(len(status))
        verdicts.codes = codes_in(status, STATUSES) % len(STATUSES)
        if reason.null_count < len(reason):
            whole = reason.dictionary_encode().combine_chunks()
            verdicts._reason, verdicts._reasons = (
                or_else(whole.indices, -1).copy(),
                whole.dictionary.to_pylist(),
            )
        return verdicts

    def are(self, status: Status) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self.codes == STATUSES.index(status)
        return found

    def reject(self, rows: NDArray[Any], status: Status, reason: str | Sequence[str]) -> None:
        """Takes a mask or row numbers, and one reason or one each."""
        self.codes[rows] = STATUSES.index(status)
        self._reason[rows] = len(self._reasons) + (0 if isinstance(reason, str) else np.arange(len(reason)))
        self._reasons += [reason] if isinstance(reason, str) else reason

    @property
    def status(self) -> pa.DictionaryArray:
        return coded(self.codes, pa.array(STATUSES))

    @property
    def reason(self) -> pa.DictionaryArray:
        if not self._reasons:
            return pa.nulls(len(self.codes), CODED)
        unique = pa.array(self._reasons, pa.string()).dictionary_encode()
        return coded(np.append(numbers(unique.indices), -1)[self._reason], unique.dictionary)

"""64-bit hashes of group keys. Splits follow from them, so they never change."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pipeline.store.tables import as_arrow, distinct, numbers, or_else

Hashes = NDArray[np.uint64]

_AT_ONCE = 1 << 16
_IN_CACHE = 1 << 17


def hash_text(text: str) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(text.encode()))


def mix(values: Hashes, key: str) -> Hashes:
    """SplitMix64's mixer, keyed."""
    return _mix_in_place(values ^ hash_text(key))


def _mix_in_place(mixed: Hashes) -> Hashes:
    for start in range(0, len(mixed), _IN_CACHE):
        part = mixed[start : start + _IN_CACHE]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            part ^= part >> np.uint64(shift)
            part *= np.uint64(factor)
        part ^= part >> np.uint64(31)
    return mixed


def hash_keys(kind: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """They differ by kind. A missing or empty value is no key, and gives null."""
    values, codes = distinct(column)
    texts = values.cast(pa.string()).cast(pa.binary())
    each = (text or b"" for at in range(0, len(texts), _AT_ONCE) for text in texts[at : at + _AT_ONCE].to_pylist())
    hashes = mix(np.fromiter(map(xxh3_64_intdigest, each), np.uint64), kind)
    return as_arrow(hashes[codes], (or_else(pc.binary_length(texts), 0) > 0)[codes])


def hash_values(keys: Iterable[tuple[str, object]]) -> list[int | None]:
    """`hash_keys` for a few values, each with its kind, which Arrow would take longer to convert than to hash."""
    texts = [(kind.encode(), b"" if value is None else str(value).encode()) for kind, value in keys]
    keyed = [xxh3_64_intdigest(kind) ^ xxh3_64_intdigest(text) for kind, text in texts if text]
    hashes = iter(_mix_in_place(np.array(keyed, np.uint64)).tolist())
    return [next(hashes) if text else None for _, text in texts]


def present(keys: pa.Array | pa.ChunkedArray) -> tuple[Hashes, NDArray[np.bool_]]:
    """The hashes, with 0 for no key, and which are keys."""
    return or_else(keys, 0), numbers(keys.is_valid())

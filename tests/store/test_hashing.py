import numpy as np
import pyarrow as pa

from pipeline.store.hashing import hash_keys, hash_values, mix


def test_a_key_is_the_same_from_a_record_and_from_a_column():
    values = ["a", "", None, "é", "a", "7"]
    hashes = hash_keys("kind", pa.array(values)).to_pylist()
    assert hash_values(("kind", value) for value in [*values[:-1], 7]) == hashes
    assert [each is None for each in hashes] == [False, True, True, False, False, False]


def test_a_long_column_is_mixed_as_each_of_its_values_is():
    values = np.arange(300_000, dtype=np.uint64)
    mixed = mix(values, "key")
    for at in (0, 131_071, 131_072, 299_999):
        assert mixed[at] == mix(values[at : at + 1], "key")[0]

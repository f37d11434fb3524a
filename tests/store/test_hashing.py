import pyarrow as pa

from pipeline.store.hashing import hash_keys, hash_values


def test_a_key_is_the_same_from_a_record_and_from_a_column():
    values = ["a", "", None, "é", "a", "7"]
    hashes = hash_keys("kind", pa.array(values)).to_pylist()
    assert hash_values("kind", [*values[:-1], 7]) == hashes
    assert [each is None for each in hashes] == [False, True, True, False, False, False]

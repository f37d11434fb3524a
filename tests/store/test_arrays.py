import numpy as np
import pandas as pd
import pytest

from pipeline.store.arrays import ArrayWriter


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"])
def test_values_lie_whole_at_their_offsets_in_an_ordinary_parquet_file(tmp_path, dtype):
    random, writer = np.random.default_rng(0), ArrayWriter(tmp_path / "shard.parquet")
    sizes = (5, 0, 1, 1_500_000, 7)
    chunks = [{"a": random.integers(0, 99, (size, 3)).astype(dtype), "b": np.arange(size)} for size in sizes]
    for chunk in chunks:
        writer.add(chunk)
    offsets, data = writer.close(), (tmp_path / "shard.parquet").read_bytes()
    for chunk, places, cell in zip(chunks, offsets, pd.read_parquet(tmp_path / "shard.parquet")["a"], strict=True):
        assert bytes(cell) == chunk["a"].tobytes()
        for name, array in chunk.items():
            assert data[places[name] : places[name] + array.nbytes] == array.tobytes()

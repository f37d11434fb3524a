from pipeline.store import cache


def test_eviction_removes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path))
    monkeypatch.setenv("PIPELINE_CACHE_SIZE", "1kB")
    paths = [tmp_path / name for name in ("files/thesis.pdf", "leases/flat.pdf", f"files/{'a' * 64}")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(900))
    cache.Lease([cache.Download("s3://bucket/key", 900, "b" * 64)])
    assert [path.exists() for path in paths] == [True, True, False]

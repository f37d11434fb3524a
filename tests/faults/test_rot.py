"""Damage that leaves a file's size and times as they were."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from pipeline.build import fingerprints, runs
from pipeline.build.context import Build
from pipeline.config.load import load_project


@pytest.fixture
def built(table, monkeypatch):
    stamp = fingerprints._stamp
    monkeypatch.setattr(
        fingerprints, "_stamp", lambda file: (file.size, "same") if "/shards/" in file.location else stamp(file)
    )
    (table.source / "a.csv").write_text("n,label\n1,x\n1001,y")
    table.build()
    return table


def export_of_a_run(space):
    build = Build(load_project(space.config), "data")
    return pd.read_parquet(runs._data_paths(build, build.folder.open())["train"])["features"].map(min).tolist()


def flip(space):
    for shard in (path for path in space.store.glob("shards/*.parquet") if "records" not in path.name):
        shard.write_bytes(shard.read_bytes().replace(np.float32(1001).tobytes(), np.float32(2002).tobytes()))


def test_a_mended_version_takes_nothing_from_later_damage(built):
    flip(built)
    built.pipeline("verify", "data")
    built.build()
    flip(built)
    built.configure(filter=[["n", ">", 0]]).attempt()
    assert built.manifest.ranges["n"]["max"] == 1001


def test_what_was_fitted_on_a_flipped_bit_is_mended_with_the_shard(built):
    flip(built)
    (built.source / "b.csv").write_text("n,label\n501,x")
    version = built.build().version
    assert export_of_a_run(built)[2] < 0.3
    assert built.pipeline("verify", "data").exit_code == 1
    assert (built.build().version, built.manifest.ranges["n"]["max"]) == (version, 1001)
    assert export_of_a_run(built) == [0, 1, 0.5]


def test_the_build_after_one_that_met_a_flipped_bit_mends_it(built):
    (records,) = built.store.glob("shards/*.records.parquet")
    records.write_bytes(records.read_bytes().replace(b"label", b"mabel", 1))
    (built.source / "b.csv").write_text("n,label\n501,x")
    assert "does not match its checksum" in built.pipeline("build").stdout
    built.build()
    assert built.pipeline("verify", "data").exit_code == 0


def test_a_damaged_history_shortens_no_versions_grace(built):
    old = built.latest
    (built.source / "b.csv").write_text("n,label\n501,x")
    built.build()
    os.utime(built.store / f"versions/{old}/manifest.json", (0, 0))
    (built.store / "history.json").write_text(json.dumps([{"qublished": ""}]))
    assert built.report("gc", "--keep", 0)[0]["removed"] == []
    os.utime(built.store / f"versions/{built.latest}/manifest.json", (1, 1))
    assert built.report("gc", "--keep", 0)[0]["removed"] == [old]

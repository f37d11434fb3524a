"""Whatever a file holds, the outcome is data, a row of the ledger, or a clear error."""

import json
import re
import shutil
from collections import Counter
from itertools import islice
from random import Random

import numpy as np
import pytest

from pipeline import PipelineError, load_bundle
from pipeline.config.load import load_project
from pipeline.errors import ConfigError
from pipeline.recipes.protocol import Rejected
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.store.digests import digest
from tests.store.test_format import EXPECTED, STORE
from tests.support.damage import EFFORT, altered, flipped, garbled
from tests.support.songs import chart, taps, write_set
from tests.support.workspace import REPOSITORY

CONFIG = {
    "store": "store",
    "engine": {"ray": {"address": "head:6379"}},
    "schedule": "0 3 * * *",
    "timezone": "UTC",
    "datasets": {
        "a": {
            "recipe": "beatmaps",
            "source": {"train": ["x", "y"], "test": "z"},
            "options": {"keys": 4, "fmax": 8000},
            "split": {"method": "balanced", "val": 0.2, "stratify": "artist", "group_by": ["creator"]},
            "filter": [["notes", ">", "5"], ["title", "in", ["a"]]],
            "checks": {"drift": "off", "max_failed": 3},
            "loader": {"batch_size": 4},
            "fitted_from": "ids.json",
        },
        "b": {"recipe": "table", "source": "s3://bucket/rows", "options": {"label": "y", "features": ["a"]}},
        "c": {"recipe": "text", "source": "builtin:demo", "options": {"tokenizer": "bytes"}},
        "d": {
            "recipe": "captions",
            "source": "x",
            "options": {"images": "y"},
            "split": {"method": "files", "train_path": "t"},
        },
    },
    "runs": {"r": {"dataset": "c", "spec": "spec.yaml"}},
}


def test_charts(space):
    random, notes = Random(0), [*taps(), (2000, 1, 2400), "100,100,3000,2,0,L|200:100,1,140", "256,192,3500,8,0,3900"]
    whole = chart(notes, timing=("0,500,4,1,0,100,1,0", "2000,-50,4,1,0,100,0,0", "4000,400")).encode()
    write_set(space.source / "set", charts={f"{n}.osu": garbled(whole, random) for n in range(300 * EFFORT)})
    space.configure(split={"val": 0}, checks={"failure_count": "off"}, options={"keys": 4, "holds": True}).build()
    outcomes = space.outcomes()
    assert len(outcomes) == 300 * EFFORT
    assert {each.partition(":")[0] for each in outcomes.values()} == {"kept", "excluded", "failed"}
    assert not [each for each in outcomes.values() if re.search(r"\.py, line", each)]
    assert all(np.isfinite(values).all() for values in space.read().values())


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.json"])
def test_tables(tmp_path, name):
    rows, random, outcomes = [{"a": n / 4, "b": f'x, "{n}"', "label": n % 2} for n in range(8)], Random(0), Counter()
    whole = {
        "rows.csv": "a,b,label\n" + "".join(f'{n / 4},"x, ""{n}""",{n % 2}\n' for n in range(8)),
        "rows.jsonl": "\n".join(map(json.dumps, rows)),
        "rows.json": json.dumps({"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}),
    }[name].encode()
    for _ in range(300 * EFFORT):
        (tmp_path / name).write_bytes(garbled(whole, random))
        try:
            for block in read_rows(str(tmp_path / name), name, Wanted(["label"])):
                assert {len(column) for column in block.columns.values()} <= {block.size}
            outcomes["read"] += 1
        except Rejected:
            outcomes["refused"] += 1
    assert len(outcomes) == 2


def test_configs(tmp_path):
    random, path, outcomes = Random(0), tmp_path / "pipeline.yaml", Counter()
    for _ in range(150 * EFFORT):
        for text in (
            json.dumps(altered(CONFIG, random)).encode(),
            garbled((REPOSITORY / path.name).read_bytes(), random),
        ):
            path.write_bytes(text)
            try:
                outcomes[type(load_project(path))] += 1
            except ConfigError as error:
                assert str(error).startswith(str(path))
                outcomes["refused"] += 1
    assert len(outcomes) == 2


def read_all(folder):
    bundle = load_bundle(folder, batch_size=5)
    return [
        [each.numpy().tobytes() for side in bundle.train_loader.dataset[-1] for each in side.values()],
        bundle.manifest.records(bundle.manifest.metadata).to_pydict(),
        [{n: each.numpy().tobytes() for n, each in (x | y).items()} for x, y in islice(bundle.train_loader, 20)],
    ]


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_manifests_whose_checksum_is_right(tmp_path, name):
    (path,), random = shutil.copytree(STORE / name, tmp_path / name).glob("versions/*/manifest.json"), Random(0)
    whole, outcomes = json.loads(path.read_text()), Counter()
    del whole["checksum"]
    for _ in range(100 * EFFORT):
        content = altered(whole, random)
        path.write_text(json.dumps({**content, "checksum": digest(content)}))
        try:
            outcomes[type(read_all(tmp_path / name))] += 1
        except PipelineError:
            outcomes["refused"] += 1
    assert len(outcomes) == 2


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_flipped_bit_in_any_file_of_a_store(tmp_path, name):
    """Only the files that are read in place may give other values, and those are `verify`'s to find."""
    folder, random = shutil.copytree(STORE / name, tmp_path / name), Random(0)
    expected, refused = read_all(folder), 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        in_place = path.stem == "train" or (path.parent.name == "shards" and "records" not in path.name)
        for _ in range(12 * EFFORT):
            path.write_bytes(flipped(whole, random))
            try:
                assert read_all(folder) == expected or in_place or path.name == "loader.json", path
            except PipelineError:
                refused += 1
        path.write_bytes(whole)
    assert refused

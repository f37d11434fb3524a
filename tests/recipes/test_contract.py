"""Every recipe keeps the same promises."""

import shutil

import numpy as np
import pandas as pd
import pytest

from pipeline import load_bundle
from tests.support.kinds import KINDS, UNITS, Project
from tests.support.workspace import Workspace, assert_golden, assert_same, joined


@pytest.fixture(params=KINDS)
def project(request, tmp_path):
    project = Project(tmp_path / "project", request.param)
    for seed in range(UNITS):
        project.write(f"unit{seed}", seed)
    return project


def test_every_record_is_accounted_for_and_only_checked_data_is_published(project):
    version, before = project.build().version, project.everything()
    assert list(project.outcomes().values()) == ["kept: None"] * UNITS * project.kind.records
    project.write("unit3", 3).write_bytes(b"junk\0")
    project.configure(checks={"max_failed": 0}).blocked("failure_count")
    ((name, row),) = [(name, row) for name, row in project.ledger().items() if row["status"] != "kept"]
    assert (name[:6], row["status"], bool(row["reason"]), row["samples"]) == ("unit3/", "failed", True, 0)
    assert project.configure(checks={"failure_count": "warn"}).build().version != version
    (project.store / "latest").write_text(version)
    assert_same(project.everything(), before)


def test_copies_share_a_split_and_val_shapes_nothing_that_is_fitted(project):
    for seed in range(UNITS):
        project.write(f"copy{seed}", seed)
    project.build()
    splits = {name: row["split"] for name, row in project.ledger().items()}
    assert all(split == splits["unit" + name[4:]] for name, split in splits.items())
    vocabularies, ranges = project.manifest.stored.vocabularies, project.manifest.ranges
    (project.root / "train.csv").write_text("\n".join(["sample_id", *(n for n in splits if splits[n] == "train")]))
    before = project.read()
    project.configure(split={"method": "files", "train_path": "train.csv"}).build()
    assert project.manifest.ranges == ranges
    for name in vocabularies.keys() - {"labels"}:  # Classes come from all splits.
        assert project.manifest.vocab(name) == vocabularies[name]
    assert_same(*({name: each[name] for name in each if name != "label"} for each in (project.read(), before)))


def test_only_what_changed_is_encoded_and_the_result_is_a_clean_builds(project, tmp_path):
    version = project.build().version
    again = project.build()
    assert (again.encoded, again.version) == (0, version)
    project.write("unit1", 41)
    project.write("unit20", 42)
    shutil.rmtree(project.source / "unit2")
    assert project.build().encoded == 2
    assert project.configure(split={"val": 0.3, "seed": 1}).build().encoded == 0
    clean = Project(tmp_path / "clean", project.dataset["recipe"]).configure(split=project.dataset["split"])
    shutil.copytree(project.source, clean.source, dirs_exist_ok=True)
    assert clean.build().version == project.latest != version
    assert_same(project.everything(), clean.everything())


def test_a_run_can_be_repeated_from_ordinary_parquet(project):
    project.build()
    first, second, other = (
        [joined([batch]) for batch in load_bundle(project.store, batch_size=3, **settings).train_loader]
        for settings in ({}, {"num_workers": 2}, {"seed": 1})
    )
    for ours, theirs in zip(first, second, strict=True):
        assert_same(ours, theirs)
    assert not all(np.array_equal(a[name], b[name]) for a, b in zip(first, other, strict=True) for name in a)
    assert all(len(pd.read_parquet(path).columns) for path in project.store.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("recipe", "options", "version", "sums"),
    [
        ("table", {"label": "churned"}, "b9faa09c959e768d", [7170.81, 23267.0, 1362.0, 3585.0]),
        ("captions", {"size": 32}, "57da5425928b25a1", [327969.76, 28131.0]),
        ("text", {"tokenizer": "bytes"}, "98e8315dd4556cc6", [8956545.0, 11918000.0, 8671570.0]),
    ],
)
def test_the_encoding_has_not_changed_without_a_new_revision(tmp_path, recipe, options, version, sums):
    assert_golden(Workspace(tmp_path, recipe=recipe, source="builtin:demo", options=options), version, sums)

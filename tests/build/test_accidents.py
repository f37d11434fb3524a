"""What goes wrong upstream, and which check then warns."""

import numpy as np
import pandas as pd
import pytest

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RANDOM.random(1000), "b": RANDOM.random(1000), "label": np.arange(1000) % 10 // 9})
FEW = np.arange(1000) % 21 == 0


def build(table, rows, name="a.csv", **settings):
    rows.to_csv(table.source / name, index=False)
    return table.configure(**settings).build().checks


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": 0}, "labels (gone: '1')"),
        ({"label": ROWS.label.mask(FEW, 9)}, "labels (new: '9')"),
        ({"a": ROWS.a.mask(FEW, ROWS.a * 100)}, "the range of a"),
        ({"label": ROWS.label.where(np.arange(1000) < 300)}, "train has shrunk from 1,000 records to 300"),
    ],
)
def test_drift_sees_what_hardly_moves_a_distribution(table, change, words):
    build(table, ROWS)
    assert words in build(table, ROWS.assign(**change))["drift"].message


def test_drift_passes_a_rare_new_class_and_what_a_filter_leaves_out(table):
    build(table, rows := ROWS.assign(part=np.arange(1000) % 3), options={"label": "label", "drop": ["part"]})
    assert build(table, rows.assign(label=[2, *ROWS.label[1:]]), filter=[["part", "==", 0]])["drift"].passed


@pytest.mark.parametrize("cells", [ROWS.b, np.where(FEW, "", "word")])
def test_unknown_rate_sees_a_val_that_lacks_a_column(table, cells):
    ROWS.assign(b=cells)[:900].to_csv(table.source / "train.csv", index=False)
    source = {name: f"source/{name}.csv" for name in ("train", "val")}
    verdict = build(table, ROWS[900:].drop(columns="b"), "val.csv", source=source, split={})["unknown_rate"]
    assert (verdict.passed, "b in val 100.0%" in verdict.message) == (False, True)


def test_stable_sees_a_few_rows_move_that_were_edited(table):
    build(table, ROWS, split={"val": 0.5})
    before = table.manifest.records()["split"].to_pylist()
    message = build(table, ROWS.assign(a=ROWS.a.mask(FEW)))["stable"].message
    moved = np.not_equal(before, table.manifest.records()["split"].to_pylist()).sum()
    assert message.startswith(f"{moved} records changed split")


def test_stable_takes_no_new_rows_for_edited_ones_because_both_are_sorted(table):
    build(table, rows := ROWS.assign(b=np.arange(1000) // 100, label=0), split={"val": 0.5})
    assert build(table, rows.assign(a=ROWS.a.mask(np.arange(1000) % 5 == 0, RANDOM.random(1000))))["stable"].passed


def test_drift_takes_none_of_many_classes_for_new_by_chance(table):
    table.configure(options={"label": "label", "task": "multiclass"})
    rows = pd.DataFrame({"a": np.arange(40_000), "label": np.arange(40_000) % 1000})
    assert all(build(table, rows.sample(frac=1, random_state=seed))["drift"].passed for seed in range(8))


def test_cut_rate_counts_conversations_that_lose_their_answer(table):
    rows = pd.DataFrame({"prompt": ["short", "long" * 20], "completion": "a"})
    verdict = build(table, rows, recipe="text", options={"tokenizer": "bytes", "seq_len": 40})["cut_rate"]
    assert (verdict.passed, verdict.message.startswith("1 of 2 samples")) == (False, True)

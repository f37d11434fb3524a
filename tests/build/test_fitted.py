import json

import pandas as pd
import pytest

from pipeline import PipelineError
from tests.support.songs import chart, taps, write_set
from tests.support.workspace import Workspace


@pytest.fixture
def space(space):
    for seed, (name, steps) in enumerate({"train": (125, 250), "val": (125, 62.5)}.items()):
        write_set(space.source / name, seed, {"a.osu": chart(taps(steps=steps), Title=name)})
        (space.root / f"{name}.csv").write_text(f"sample_id\n{name}/a.osu")
    return space.configure(split={"method": "files", "train_path": "train.csv", "val_path": "val.csv"})


def add_a_smaller_delta(space):
    (space.source / "train/a.osu").write_text(chart(taps(steps=(31.25, 125, 250)), Title="train"))


def test_values_that_only_val_has_are_unknown(space):
    space.build()
    assert space.manifest.vocab("delta_tick") == ["<PAD>", "<UNK>", 0, 12, 24]
    assert set(space.read("val")["delta_tick"]) == {1, 3}
    assert 1 not in space.read("train")["past_delta_id"]


def test_stable_warns_of_renumbered_ids_and_names_the_fix(space):
    first = space.build().version
    add_a_smaller_delta(space)
    verdict = space.build().checks["stable"]
    assert not verdict.passed
    assert f"id 3 was 12 and is 3. `fitted_from: {first}`" in verdict.message


def test_a_frozen_file_keeps_ids_without_the_store(space):
    space.build()
    assert space.pipeline("freeze", "data", space.root / "ids.json").exit_code == 0
    assert json.loads((space.root / "ids.json").read_text())["vocabularies"]["delta_tick"][2:] == [0, 12, 24]
    space.store.rename(space.root / "old store")
    add_a_smaller_delta(space)
    space.configure(fitted_from="ids.json").build()
    assert space.manifest.vocab("delta_tick")[2:] == [0, 12, 24]
    assert 1 in space.read("train")["past_delta_id"]


def test_freeze_replaces_other_ids_only_when_forced(space):
    file = space.root / "ids.json"
    space.build()
    space.pipeline("freeze", "data", file)
    before = file.read_text()
    add_a_smaller_delta(space)
    space.build()
    assert (space.pipeline("freeze", "data", file).exit_code, file.read_text()) == (2, before)
    assert space.pipeline("freeze", "data", file, "--force").exit_code == 0
    assert file.read_text() != before


@pytest.mark.parametrize(
    ("written", "message"), [("0" * 16, "no dataset|no version|no published"), ("train.csv", "not a file from")]
)
def test_a_bad_fitted_from_is_named(space, written, message):
    with pytest.raises(PipelineError, match=f"datasets.data.fitted_from: .*({message})"):
        space.configure(fitted_from=written).build()


def test_frozen_classes_never_turn_into_a_quantity(table):
    def write(classes):
        (table.source / "a.csv").write_text("x,label\n" + "".join(f"{n},{100 + n % classes}\n" for n in range(99)))
        return table

    first = write(20).build().version
    assert "'labels' held ids of classes" in write(21).build().checks["stable"].message
    assert "Set `task: multiclass`" in table.configure(fitted_from=first).refused()
    table.configure(options={"label": "label", "task": "multiclass"}).build()
    assert table.manifest.vocabularies["labels"] == list(range(100, 121))
    table.configure(options={"label": "label", "task": "regression"}).build()
    assert table.read()["labels"].max() == 120


def test_a_manifest_is_not_taken_for_a_frozen_state_without_columns(table):
    (table.source / "a.csv").write_text("x,label\n1,a\n2,b\n")
    table.configure(fitted_from=f"store/data/versions/{table.build().version}/manifest.json")
    assert "has none of the source's columns" in table.refused()


def test_frozen_codes_keep_their_ids_when_a_typed_file_takes_their_spelling(table):
    frame = pd.DataFrame({"baths": [1, 1.5, 2], "day": pd.date_range("2020-01-13", periods=3), "label": [1, 2.5, 3]})
    frame.to_csv(table.source / "a.csv", index=False, date_format="%m/%d/%Y")
    table.configure(options={"label": "label", "categorical": ["baths", "day"], "task": "multiclass"})
    table.configure(fitted_from=table.build().version)
    before = table.read()
    frame.to_parquet(table.source / "b.parquet")
    assert table.build().checks["stable"].passed
    assert {name: each.tolist() for name, each in table.read().items()} == {
        name: each.tolist() * 2 for name, each in before.items()
    }


@pytest.mark.parametrize("written", ["%m/%d/%Y", "%d/%m/%Y"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_frozen_date_keeps_its_id_to_and_from_iso(table, written, direction):
    table.configure(options={"label": "label", "categorical": "day"})
    frame, ids = pd.DataFrame({"day": pd.date_range("2020-02-01", "2020-03-31"), "label": "a"}), []
    for layout in (written, "%Y-%m-%d")[::direction]:
        frame.to_csv(table.source / "a.csv", index=False, date_format=layout)
        table.configure(fitted_from=table.build().version)
        ids.append(table.read()["categories"].tolist())
    assert ids[0] == ids[1]


def test_stable_passes_when_numbered_classes_only_turn_to_text(table):
    for more in ("", "9,other\n"):
        (table.source / "a.csv").write_text("x,label\n1,1\n2,2\n3,3\n" + more)
        assert table.build().checks["stable"].passed


def test_frozen_classes_that_are_numbers_take_a_new_one_that_is_not(table):
    def write(*classes):
        (table.source / "a.csv").write_text("x,label\n" + "".join(f"{n},{c}\n" for n, c in enumerate(classes)))
        return table

    first = write(1, 2, 3).build().version
    second = write("0+", 1, 2, 3).configure(fitted_from=first).build().version
    assert table.manifest.vocab("labels") == ["1", "2", "3", "0+"]
    assert "has classes such as '0+'" in write(1, 2, 3).configure(fitted_from=second).refused()


def test_stable_sees_ids_change_under_a_header_in_another_case(table):
    for rows in ("city,label\nb,x\n", "City,label\na,x\nb,x\n"):
        (table.source / "a.csv").write_text(rows)
        verdict = table.build().checks["stable"]
    assert "id 2 was 'b' and is 'a'" in verdict.message


def labelled(table, labels):
    (table.source / "a.csv").write_text("a,label\n" + "".join(f"{at},{each}\n" for at, each in enumerate(labels)))
    return table.configure(checks={"max_shrink": 1})


def test_fitted_from_takes_a_pin_and_adds_no_class_that_no_row_has(table):
    labelled(table, [1, 2]).build()
    table.pipeline("pin", "data", "served")
    labelled(table, [1, 1]).configure(fitted_from="served").build()
    assert table.manifest.vocab("labels") == [1, 2]


def test_a_frozen_quantity_that_now_looks_like_classes_names_the_setting(table):
    version = labelled(table, range(40)).build().version
    assert "set `task: regression`" in labelled(table, range(5)).configure(fitted_from=version).refused()


def test_what_a_frozen_state_lacks_of_train_is_told(table):
    (table.source / "a.csv").write_text("kind,label\na,x\nb,y")
    table.configure(fitted_from=table.build().version)
    assert table.build().checks["unknown_rate"].passed
    (table.source / "b.csv").write_text("kind,label\nc,x\nd,y")
    assert "kind in train 50.0%" in table.build().checks["unknown_rate"].message


def test_more_frozen_ids_than_the_options_allow_are_told(tmp_path):
    space = Workspace(tmp_path, recipe="captions", source="builtin:demo", options={"size": 8})
    space.configure(fitted_from=space.build().version, options={"size": 8, "vocab_size": 6})
    assert "where the options allow 6" in space.build().checks["unknown_rate"].message
    version = space.configure(fitted_from=None, split={"val": 0}).build().version
    assert space.configure(fitted_from=version).build().checks["unknown_rate"].passed


def test_stable_names_a_changed_option_and_no_fix_that_would_fail(table):
    (table.source / "a.csv").write_text("kind,other,label\nb,u,x\nc,v,y")
    table.build()
    (table.source / "b.csv").write_text("kind,other,label\na,u,x")
    message = table.configure(options={"label": "label", "drop": "other"}).build().checks["stable"].message
    assert "ids of 'kind' changed" in message and "changed since: drop." in message and "fitted_from" not in message

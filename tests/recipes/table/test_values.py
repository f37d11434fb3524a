import csv
import json
from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.recipes.table import schema
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.table.probe import probe_file
from pipeline.recipes.tabular.rows import Rows
from tests.support.workspace import Workspace


def write(space, header, rows, name="a.csv", **options):
    (space.source / name).write_text(
        "\n".join([header, *(row if isinstance(row, str) else ",".join(map(str, row)) for row in rows)])
    )
    return space.configure(options={"label": "label", **options})


def test_adult_equals_a_plain_numpy_computation_and_trains(corpus, tmp_path):
    path, options = corpus / "tables/adult.csv", {"label": "income", "weight": "fnlwgt"}
    space = Workspace(tmp_path, recipe="table", source=path, options=options)
    missing = space.build().facts["fitted"]["missing"]
    assert missing == {"occupation": 1843, "work-class": 1836, "native-country": 583}
    header, *rows = csv.reader(path.read_text().splitlines(), skipinitialspace=True)
    columns = dict(zip(header, np.array(rows).T, strict=True))
    splits = np.array(space.manifest.records()["split"].to_pylist())
    numeric = np.stack(
        [columns[n] for n in ("age", "education-num", "capital-gain", "capital-loss", "hours-per-week")], 1
    )
    numeric, positives = numeric.astype(float), 0
    low, high = numeric[splits == "train"].min(axis=0), numeric[splits == "train"].max(axis=0)
    for split in ("train", "val"):
        batch, chosen = space.read(split), splits == split
        np.testing.assert_allclose(batch["features"], ((numeric[chosen] - low) / (high - low)).clip(0, 1), atol=1e-7)
        assert (batch["labels"] == (columns["income"][chosen] == ">50K")).all()
        assert (batch["weights"][:, 0] == columns["fnlwgt"][chosen].astype(float)).all()
        for name, ids in zip(space.manifest.fields["categories"].columns, batch["categories"].T, strict=True):
            values = np.where(columns[name] == "?", "<MISSING>", columns[name])
            known = sorted(set(values[splits == "train"]))
            assert ids.tolist() == [known.index(each) + 2 if each in known else 1 for each in values[chosen]]
        positives += batch["labels"].sum()
    assert (len(splits), positives) == (32_561, 7_841)
    assert space.train("table", 3)["val accuracy"][-1] >= 0.83


@pytest.mark.parametrize(
    ("name", "label", "vocabulary", "value"),
    [
        ("birdstrikes.csv", "Effect Amount of damage", "labels", "None"),
        ("zipcodes.csv", "state", "zip_code", "00501"),
        ("penguins.json", "species", "Sex", "<MISSING>"),
    ],
)
def test_real_values_stay_what_they_are(corpus, table, name, label, vocabulary, value):
    table.configure(source=corpus / "tables" / name, options={"label": label}).build()
    assert value in table.manifest.vocab(vocabulary)
    assert set(table.outcomes().values()) == {"kept: None"}


def test_val_is_scaled_by_trains_range_and_gaps_take_its_mean(table):
    rows = [
        "1,7,1700000000,train,0",
        "3,7,1700000004,train,1",
        "NA,7,1700000001,train,1",
        "9,8,1700000003,val,0",
        ",7,,val,0",
    ]
    write(table, "a,flat,time,part,label", rows).configure(split={"method": "column", "column": "part"})
    result = table.build()
    np.testing.assert_allclose(table.read()["features"], [[0, 0, 0], [1, 0, 1], [0.5, 0, 0.25]], atol=1e-7)
    np.testing.assert_allclose(table.read("val")["features"], [[1, 0, 0.75], [0.5, 0, 5 / 12]], atol=1e-7)
    assert result.facts["fitted"]["missing"] == {"a": 2, "time": 1}
    assert "a in val 100.0%, flat in val 50.0%" in result.checks["unknown_rate"].message


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_other_scalings_match_numpy(table, scale):
    values = np.random.default_rng(0).normal([5, 1.7e9, 40.7], [2, 100, 0.001], (3000, 3))
    write(table, "a,b,c,label", [[*row, 1] for row in values.tolist()], scale=scale).build()
    expected = (values - values.mean(axis=0)) / values.std(axis=0) if scale == "standard" else values
    np.testing.assert_allclose(table.read()["features"], expected, atol=2e-6, rtol=2e-7)


def test_each_bad_row_has_its_reason(table):
    bad = {
        "1,1,": "excluded: no label",
        "1,-2,x": "failed: negative weight: 'w' is '-2'",
        "1,,x": "failed: no weight",
        "inf,1,x": "failed: infinity: 'a' is 'inf'",
        "soon,1,x": "failed: not a number: 'a' is 'soon'",
        "1,1": "failed: wrong cell count: line 7 has 2, and the header 3",
        "1,1,x,y": "failed: wrong cell count: line 8 has 4",
    }
    write(table, "a,w,label", [*bad, *(f"{n},1,{'xy'[n % 2]}" for n in range(200))], weight="w").build()
    for number, expected in enumerate(bad.values(), 1):
        assert table.outcomes()[f"a.csv:{number}"].startswith(expected)
    assert table.manifest.ranges["a"] == pytest.approx(
        {"min": 0, "max": 199, "mean": 99.5, "std": np.arange(200).std()}
    )


def test_a_line_of_totals_is_no_sample(table):
    write(table, "name,label", ["a,1.5", "b,2.5", "Total,4"]).build()
    assert table.read()["labels"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(("late", "field"), [("1.7", "features"), ("00501", "categories")])
def test_a_type_that_shows_late_or_in_another_file_holds_for_all(table, late, field):
    write(table, "a,label", [(n % 2, 1) for n in range(5000)]).build()
    write(table, "a,label", [(late, 0)], name="b.csv").build()
    assert table.manifest.fields[field].columns == ("a",)
    assert len(np.unique(table.read()[field])) == 3


@pytest.mark.parametrize(
    ("labels", "task", "inferred", "classes", "expected"),
    [
        (["yes", "no"], None, "binary", ["no", "yes"], [1, 0]),
        (["TRUE", "true"], None, "binary", [0, 1], [1, 1]),
        ([-1, 1], None, "binary", [-1, 1], [0, 1]),
        ([0.49, 0.5], "binary", "binary", [0, 1], [0, 1]),
        ([10, 9, "2.0"], None, "multiclass", [2, 9, 10], [2, 1, 0]),
        ([10.5, 9], "multiclass", "multiclass", ["9", "10.5"], [1, 0]),
        (["250.1", "250.10"], "multiclass", "multiclass", ["250.1", "250.10"], [0, 1]),
        ([1] * 30 + ["5+"], "multiclass", "multiclass", ["1", "5+"], [0] * 30 + [1]),
        (["None", "NA", "b"], None, "multiclass", ["NA", "None", "b"], [1, 0, 2]),
        ([1.5, 7], None, "regression", None, [1.5, 7]),
        (range(30), None, "regression", None, list(range(30))),
    ],
)
def test_labels_follow_the_task(table, labels, task, inferred, classes, expected):
    write(table, "a,label", enumerate(labels), task=task).build()
    actual = table.read()["labels"]
    assert (table.manifest.schema["task"], actual.tolist()) == (inferred, expected)
    assert (table.manifest.stored.vocabularies.get("labels"), actual.dtype) == (
        classes,
        "int64" if classes else "float32",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "options.task: 'label' holds fractions"),
        ({"label": "lable"}, "options.label: a.csv has no column 'lable'. Did you mean 'label'?"),
        ({"drop": "colour"}, "options.drop: there is no column 'colour'. Did you mean 'color'?"),
        ({"features": ["label"]}, "is the label"),
        ({"label": "color", "task": "regression"}, "regression needs numbers"),
        ({"label": "color", "task": "binary"}, "binary needs two classes"),
    ],
)
def test_mistakes_in_the_options_exit_2_by_name(table, options, message):
    result = write(table, "color,label", ["red,0.2", "blue,0.7", "tan,1"], **options).pipeline("build")
    assert (result.exit_code, message in result.stdout) == (2, True)


@pytest.mark.parametrize(
    ("policy", "statuses", "values"),
    [
        ("fail", ["failed", "kept", "failed"], [2]),
        ("first", ["kept", "kept", "excluded"], [1, 2]),
        ("last", ["excluded", "kept", "kept"], [2, 3]),
    ],
)
def test_repeated_ids_follow_the_policy_across_files(table, policy, statuses, values):
    write(table, "key,a,label", ["z,1,0", "b,2,1"])
    write(table, "key,a,label", ["z,3,0"], "b.csv", id="key", duplicates=policy, scale="none")
    table.configure(checks={"failure_count": "off"}).build()
    assert [row["status"] for row in table.ledger().values()] == statuses
    assert (set(table.ledger()), table.read()["features"][:, 0].tolist()) == ({"z", "b", "z#2"}, values)


def test_reordering_rows_or_correcting_a_label_moves_nothing(table):
    rows = [(n, "abc"[n % 3], n % 2) for n in range(300)]
    write(table, "a,b,label", rows, scale="none").configure(split={"val": 0.3}).build()
    before = Counter(table.read("val")["features"][:, 0])
    shuffled = [(a, b, 1 - label) for a, b, label in Random(0).sample(rows, len(rows))]
    assert write(table, "a,b,label", shuffled, scale="none").build().checks["stable"].passed
    assert Counter(table.read("val")["features"][:, 0]) == before


def test_any_column_can_filter(table):
    rows = ["1,2020-01-05,true,x,0", "2,2021-01-05,true,y,1", "3,2021-06-05,false,y,1", "4,2022-01-05,true,y,0"]
    conditions = [["day", ">", "2020-06-01"], ["OK", "==", "true"], ["status", "in", ["y"]], ["a", "<", 4]]
    write(table, "a,day,ok,status,label", rows, features="a").configure(filter=conditions).build()
    assert [name for name, text in table.outcomes().items() if "kept" in text] == ["a.csv:2"]
    assert (
        "filter: there is no column 'dya'. Did you mean 'day'?" in table.configure(filter=[["dya", ">", 1]]).refused()
    )


def test_frozen_state_keeps_columns_ids_and_ranges_as_they_were(table):
    first = write(table, "a,b,kind,label", ["0,10,m,no", "4,20,n,yes"]).build().version
    write(table, "new,B,tag,kind,a,label", ["1,15,t,k,1,maybe", "2,30,u,n,2,yes"])
    message = table.configure(fitted_from=first).build().checks["unknown_rate"].message
    batch = table.read()
    assert (batch["features"].tolist(), batch["categories"].tolist()) == ([[0.25, 0.5], [0.5, 1]], [[1], [3]])
    assert (table.manifest.vocab("labels"), batch["labels"].tolist()) == (["no", "yes", "maybe"], [2, 1])
    assert "left out, since `fitted_from` lacks them: new, tag" in message
    assert (
        "has b in 'features', and the source no longer does"
        in write(table, "a,kind,label", ["1,k,no", "2,n,yes"]).configure(checks={"max_shrink": 1}).refused()
    )


def test_a_class_that_train_lacks_is_numbered_and_warned_of(table):
    write(table, "a,part,label", ["1,train,b", "2,train,c", "1.5,val,a"]).configure(
        split={"method": "column", "column": "part"}
    )
    assert "train lacks these classes of 'labels': a." in table.build().checks["unknown_rate"].message
    assert (table.read()["labels"].tolist(), table.read("val")["labels"].tolist()) == ([1, 2], [0])


def test_drift_sees_a_change_of_unit_that_scaling_hides_and_not_more_of_the_same(table):
    def rows(seed, factor=1, kinds="ab"):
        random = Random(seed)
        return [(random.random() * factor, random.random(), random.choice(kinds), n % 2) for n in range(500)]

    write(table, "a,b,kind,label", rows(0)).build()
    assert write(table, "a,b,kind,label", rows(1)).build().checks["drift"].passed
    passed, message = write(table, "a,b,kind,label", rows(2, 1000, "bbc")).build().checks["drift"]
    assert (passed, "features[a] by 1.00" in message, "categories[kind]" in message) == (False, True, True)
    assert "features[b]" not in message


def test_drift_sees_a_column_that_empties_or_changes_its_kind(table):
    write(table, "a,b,label", [(n, n, 0) for n in range(500)]).build()
    message = (
        write(table, "a,b,label", [("" if n % 10 else n, n if n % 10 else "err", 0) for n in range(500)])
        .build()
        .checks["drift"]
        .message
    )
    assert "categories[b] (new), features[b] (gone), features[a] by 0.90" in message


def test_a_column_that_frozen_state_leaves_out_moves_and_fails_no_row(table):
    first = write(table, "a,label", [(n % 100, 0) for n in range(400)]).configure(split={"val": 0.3}).build().version
    before = table.manifest.records()
    write(table, "a,new,label", [(n % 100, n or "x", 0) for n in range(400)]).configure(fitted_from=first).build()
    assert table.manifest.records().equals(before)


def test_long_whole_numbers_keep_their_order_and_differences(table):
    write(table, "a,t,label", [(1, 5, 0), (2, 2**60, 0), (3, 2**60 + 1, 0)]).configure(
        filter=[["t", "<=", 2**60]]
    ).build()
    assert table.manifest.records()["status"].to_pylist() == ["kept", "kept", "excluded"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("US$5", 5), ("U\uff33$5", 5), ("Fri, 2 Jan 1970", 86_400), ("september 1, 1970", 243 * 86_400)],
)
def test_a_number_or_date_may_start_with_a_letter(table, cell, value):
    write(table, "x,label", [(f'"{cell}"', n % 2) for n in range(4)], scale="none").build()
    assert table.read()["features"].tolist() == [[value]] * 4


@pytest.mark.parametrize("digits", [3, 15])
def test_a_row_and_its_copy_in_float32_share_a_group_and_no_other_row_moves(table, digits):
    frame = pd.DataFrame({"a": np.random.default_rng(0).random(40).round(digits) + np.arange(40), "label": [0, 1] * 20})
    frame.to_csv(table.source / "a.csv")
    table.build()
    before = [row["group"] for row in table.ledger().values()]
    frame[:10].astype({"a": "float32"}).to_parquet(table.source / "b.parquet")
    table.build()
    groups = [row["group"] for row in table.ledger().values()]
    assert (groups[40:], groups[10:40], len(set(groups))) == (groups[:10], before[10:], 40)
    changes = json.loads(table.pipeline("diff", "data", "--json").stdout)["records"]
    assert {kind: each["count"] for kind, each in changes.items()} == {
        "added": 10,
        "removed": 0,
        "changed": 0,
        "moved": 0,
    }


@pytest.mark.parametrize("values", [np.random.default_rng(0).random(40) / 1000, 1.7e9 + 1.5 * np.arange(40)])
def test_a_row_and_its_copy_in_json_which_pandas_rounds_share_a_group(table, values):
    frame = pd.DataFrame({"a": values, "label": [0, 1] * 20})
    frame.to_csv(table.source / "a.csv")
    frame.to_json(table.source / "b.json", orient="records")
    (table.source / "c.data").touch()
    assert table.build().facts["catalog"]["not read"] == "1 file: c.data"
    groups = [row["group"] for row in table.ledger().values()]
    assert (groups[:40], len(set(groups))) == (groups[40:], 40)


def test_excels_accounting_format_gives_numbers(table):
    cells = ["$(1,234.50)", " $ (2.50)", " $ -   ", " $   3.25 ", "-   €"]
    write(table, "a,label", [(at, f'"{cell}"') for at, cell in enumerate(cells)]).build()
    assert table.read()["labels"].tolist() == [-1234.5, -2.5, 0, 3.25, 0]


def test_booleans_may_be_words_in_one_file_and_digits_in_another(table):
    write(table, "a,label", [(1, "True"), (2, "False"), (3, 1)])
    write(table, "a,label", [(4, 1), (5, 0)], name="b.csv").build()
    assert (table.manifest.schema["task"], table.read()["labels"].tolist()) == ("binary", [1, 0, 1, 1, 0])


@pytest.mark.parametrize(
    ("source", "older", "newer"),
    [
        ("source", "part9.csv", "part10.csv"),
        (["source/original.csv", "source/corrections.csv"], "original.csv", "corrections.csv"),
        (["source/patch.csv", "source/*.csv"], "patch.csv", "base.csv"),
        (["source/*.csv", "source/fix.csv"], "main.csv", "fix.csv"),
        (["source/o*.csv", "source/late/"], "original.csv", "late/a.csv"),
    ],
)
@pytest.mark.parametrize("policy", ["first", "last"])
def test_first_and_last_follow_the_sources_list_and_then_numbers_in_names(table, source, older, newer, policy):
    for name, value in ((older, 1), (newer, 2)):
        (table.source / name).parent.mkdir(exist_ok=True)
        (table.source / name).write_text(f"id,x,label\n7,{value},a\n")
    table.configure(
        source=source, options={"label": "label", "id": "id", "duplicates": policy, "scale": "none"}
    ).build()
    assert table.read()["features"].tolist() == [[1 if policy == "first" else 2]]


def test_codes_that_are_typed_in_one_file_and_text_in_another_are_the_same(table):
    frame = pd.DataFrame({"baths": [1, 1.5, 2], "day": pd.date_range("2020-01-13", periods=3), "label": [1, 2.5, 3]})
    frame.to_csv(table.source / "a.csv", index=False)
    frame.to_parquet(table.source / "b.parquet")
    table.configure(options={"label": "label", "categorical": ["baths", "day"], "task": "multiclass"}).build()
    values, groups = table.read(), [row["group"] for row in table.ledger().values()]
    assert values["categories"].tolist() == [[2, 2], [3, 3], [4, 4]] * 2
    assert (values["labels"].tolist(), groups[:3]) == ([0, 1, 2] * 2, groups[3:])


def test_the_columns_that_settle_unclear_numbers_are_looked_at_once_for_a_file(monkeypatch):
    options, calls = TableOptions(label="label"), []
    rows = Rows(1, {name: pa.array(["7.123"]) for name in (*map(str, range(50)), "label")})
    shown = schema._shown
    monkeypatch.setattr(schema, "_shown", lambda *given: calls.append(1) or shown(*given))
    assert len(schema.merge_probes({"a.csv": probe_file([rows], options)}, options)["numeric"]) == 50
    assert len(calls) < 10


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_mistyped_label_is_held_against_a_header_that_has_an_unnamed_index(table, ending):
    frame, path = pd.DataFrame({"age": [39, 50], "income": ["low", "high"]}), table.source / f"a.{ending}"
    frame.to_csv(path) if ending == "csv" else frame.to_excel(path)
    assert "Did you mean 'income'?" in table.configure(options={"label": "incme"}).refused()


def test_the_example_fits_a_quantity_too(table):
    (table.source / "a.csv").write_text("\n".join(["n,label", *(f"{n},{n / 500}" for n in range(1000))]))
    table.build()
    losses = table.train("table", 5)["train loss"]
    assert losses[-1] < losses[0] / 2

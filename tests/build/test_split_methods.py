from collections import Counter
from itertools import combinations
from random import Random

import numpy as np
import pytest

from pipeline.build.placing import balanced


def write(space, header, rows, name="a.csv"):
    (space.source / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return space


def splits_of(space):
    space.build()
    return [row["split"] for row in space.ledger().values()]


@pytest.mark.parametrize("seed", range(20))
def test_balanced_comes_as_close_as_the_groups_allow(seed):
    sizes = np.array([Random(f"{seed}/{at}").randint(1, 500) for at in range(9)])
    places = balanced(np.arange(9, dtype=np.uint64), sizes, np.zeros(9, int), {"train": 0.7, "val": 0.3}, seed)
    goal = round(0.3 * sizes.sum())
    best = min(abs(sum(each) - goal) for count in range(10) for each in combinations(sizes, count))
    assert abs(sizes[places == 1].sum() - goal) == best


def test_stratify_keeps_class_shares_and_leaves_its_column_out_of_the_features(table):
    write(table, "a,kind,label", [(n, "rare" if n < 20 else "usual", n % 2) for n in range(1000)])
    splits = splits_of(table.configure(split={"method": "balanced", "val": 0.2, "test": 0.1, "stratify": "kind"}))
    assert Counter(splits[:20]) == {"train": 14, "val": 4, "test": 2}
    assert Counter(splits) == {"train": 700, "val": 200, "test": 100}
    assert "categories" not in table.manifest.fields


def test_stratify_spreads_a_class_that_is_no_groups_majority(table):
    write(table, "a,g,label", [(n, n // 10, int(n < 200 and n % 10 < 3)) for n in range(1000)])
    table.configure(split={"method": "balanced", "val": 0.1, "test": 0.1, "stratify": "label", "group_by": "g"}).build()
    assert [np.bincount(table.read(split)["labels"]).tolist() for split in ("val", "test")] == [[94, 6]] * 2


def test_stratifying_by_the_label_encodes_nothing(table):
    write(table, "a,label", [(n, n % 2) for n in range(50)]).build()
    assert table.configure(split={"method": "balanced", "stratify": "label"}).build().encoded == 0


def test_time_puts_the_latest_last_and_never_divides_a_day(table):
    days = [*Random(0).sample([*range(1, 21)] * 3, 60), ""]
    write(table, "a,day,label", [(n, day and f"{day} Jan 2024", n % 2) for n, day in enumerate(days)])
    splits = splits_of(table.configure(split={"method": "time", "column": "day", "val": 0.21, "test": 0.1}))
    assert splits[:-1] == ["test" if day > 18 else "val" if day > 14 else "train" for day in days[:-1]]
    assert table.outcomes()["a.csv:61"] == "excluded: no time: its 'day' is empty"


def test_time_refuses_a_column_of_text(table):
    write(table, "a,day,label", [(1, "Monday", 0)]).configure(split={"method": "time", "column": "day"})
    assert "holds text, not dates or numbers" in table.refused()


def test_column_names_each_split_and_is_audited(table):
    parts = ["Train", "validation", "test", "", "holdout"]
    write(table, "a,part,label", [(n, part, 0) for n, part in enumerate(parts)])
    table.configure(split={"method": "column", "column": "part"}, checks={"failure_count": "warn"})
    assert splits_of(table) == ["train", "val", "test", None, None]
    assert [text.split(": ")[:2] for text in table.outcomes().values()][3:] == [
        ["excluded", "no split"],
        ["failed", "unknown split"],
    ]
    assert "train: a.csv:1 | test: b.csv:1" in write(table, "a,part,label", [(0, "test", 1)], "b.csv").blocked(
        "no_leakage"
    )


def test_group_by_joins_records_and_an_empty_value_joins_none(table):
    users = [(n % 20 or "P-A") if n < 200 else "" for n in range(300)]
    write(table, "a,user,label", [(n, user, n % 2) for n, user in enumerate(users)])
    splits = splits_of(table.configure(split={"val": 0.4, "group_by": "user"}))
    assert len(set(zip(users[:200], splits, strict=False))) == 20
    assert set(splits[:200]) == set(splits[200:]) == {"train", "val"}


def test_ready_made_splits_are_kept_and_val_is_carved_from_train(table):
    write(table, "a,label", [(n, n % 2) for n in range(500)], "train.csv")
    write(table, "a,label", [(n, n % 2) for n in range(500, 600)], "test.csv")
    table.configure(source={"train": "source/train.csv", "test": "source/test.csv"}, split={"method": "balanced"})
    assert table.build().checks["split_balance"].passed
    counts = Counter((name.partition(":")[0], row["split"]) for name, row in table.ledger().items())
    assert counts == {("test.csv", "test"): 100, ("train.csv", "train"): 450, ("train.csv", "val"): 50}
    table.configure(source={"train": "source/train.csv", "val": "source/test.csv"}, split={})
    assert Counter(splits_of(table)) == {"train": 500, "val": 100}
    write(table, "a,label", [(7, 0)] * 99, "test.csv").blocked("no_leakage")
    assert (
        "test.csv is in both train and val"
        in table.configure(source={"train": "source", "val": "source/test.csv"}).refused()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": {"stratify": "a"}}, "stratify needs method: balanced"),
        ({"split": {"method": "time"}}, "method: time needs column"),
        ({"split": {"group_by": ["usr"]}}, "split: there is no column 'usr'. Did you mean 'user'?"),
        ({"source": {"train": "a", "valid": "b"}}, "Did you mean 'val'?"),
        ({"source": {"train": "a", "val": "b"}, "split": {"val": 0.2}}, "remove split.val"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(table, settings, message):
    assert message in write(table, "a,user,label", [(1, 2, 0)]).configure(**settings).refused()


def test_equal_rows_of_other_days_are_other_observations_and_a_bad_time_fails(table):
    rows = [(store, f"2024-01-{day:02}", day % 2) for day in range(1, 21) for store in "ab"]
    write(table, "store,day,label", [*rows, ("a", "soon", 0)])
    splits = splits_of(table.configure(split={"method": "time", "column": "day", "val": 0.2}))
    assert splits[:-1] == ["train"] * 32 + ["val"] * 8
    assert table.outcomes()["a.csv:41"] == "failed: not a date: 'day' is 'soon'"


def test_a_whole_number_is_one_group_however_files_spell_it(table):
    users = ["guest", "7", "7.0", "007", "70", "7.01", "0", "00"]
    write(table, "a,user,label", [(at, user, 0) for at, user in enumerate(users)])
    table.configure(split={"val": 0, "group_by": ["user"]}).build()
    groups = [row["group"] for row in table.ledger().values()]
    assert list(map(groups.index, groups)) == [0, 1, 1, 1, 4, 5, 6, 6]


@pytest.mark.parametrize(
    ("condition", "months"),
    [
        (["<=", 3], [1, 2, 3]),
        (["in", [9, "10"]], [9, 10]),
        (["!=", 1], [*range(2, 13)]),
        ([">", "10"], [11, 12]),
        (["==", "002"], [2]),
    ],
)
def test_a_filter_takes_a_padded_number_for_that_number(table, condition, months):
    write(table, "month,label", [(f"{month:02}", 0) for month in range(1, 13)])
    table.configure(filter=[["month", *condition]]).build()
    assert [at for at, row in enumerate(table.ledger().values(), 1) if row["status"] == "kept"] == months


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_stratifying_by_a_quantity_shares_out_its_rare_values(table, task):
    random = Random(0)
    write(table, "a,label", [(n, 0 if n % 10 < 7 else random.random()) for n in range(3000)])
    table.configure(options={"label": "label", "task": task}, split={"method": "balanced", "stratify": "label"}).build()
    assert table.read("val")["labels"].mean() == pytest.approx(table.read()["labels"].mean(), abs=0.01)


def test_stratifying_by_numbered_classes_keeps_each_in_train(table):
    write(table, "a,label", [(n, max(n, 100)) for n in range(200)])
    split = {"method": "balanced", "stratify": "label"}
    table.configure(options={"label": "label", "task": "multiclass"}, split=split).build()
    assert len(set(table.read()["labels"])) == 100


def test_a_late_row_without_a_label_draws_no_early_ones_into_val(table):
    write(table, "a,user,day,label", [*((n, n, n, n % 2) for n in range(10)), (10, 0, 99, "")])
    splits = splits_of(table.configure(split={"method": "time", "column": "day", "group_by": "user"}))
    assert splits[:10] == ["train"] * 9 + ["val"]


def test_eval_beside_dev_is_test(table):
    write(table, "a,part,label", [(n, part, n % 2) for n, part in enumerate(["train", "dev", "eval"])])
    assert splits_of(table.configure(split={"method": "column", "column": "part"})) == ["train", "val", "test"]
    assert "`eval` beside both val and test" in write(table, "a,part,label", [(3, "test", 0)], "b.csv").refused()


def test_stratifying_by_numbered_codes_shares_out_each(table):
    write(table, "a,shop,label", [(n, n // 5, n % 2) for n in range(300)])
    split = {"method": "balanced", "val": 0.2, "stratify": "shop"}
    splits = splits_of(table.configure(options={"label": "label", "categorical": "shop"}, split=split))
    assert [splits[at : at + 5].count("val") for at in range(0, 300, 5)] == [1] * 60


@pytest.mark.parametrize("is_quantity", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_stratify_meets_the_shares_where_groups_hold_several_classes(seed, is_quantity):
    random = np.random.default_rng(seed)
    weights, bounds = random.lognormal(size=100), random.dirichlet(np.full(10, 0.5), 100).cumsum(axis=1)
    group = random.choice(100, 5000, p=weights / weights.sum())
    classes = np.arange(5000) // 20 if is_quantity else (random.random((5000, 1)) > bounds[group]).sum(axis=1)
    shares = {"train": 0.8, "val": 0.1, "test": 0.1}
    places = balanced(group.astype(np.uint64), np.ones(5000, np.int64), classes, shares, seed, is_quantity)
    assert np.bincount(places) / 5000 == pytest.approx([0.8, 0.1, 0.1], abs=0.03)
    assert is_quantity or all(len(set(classes[places == split])) == 10 for split in range(3))

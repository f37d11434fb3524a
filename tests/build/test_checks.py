import shutil

import numpy as np
import pytest

from pipeline import PipelineError
from tests.support.recipes import write_scripts
from tests.support.songs import chart, taps, write_set
from tests.support.workspace import Workspace, assert_same


@pytest.fixture
def scripted(tmp_path):
    return Workspace(tmp_path, recipe="tests.support.recipes:Scripted", split={"val": 0})


def test_source_present_blocks_an_empty_or_missing_source(space):
    assert "holds nothing" in space.blocked("source_present")
    assert "Nothing is at" in space.configure(source="unplugged").blocked("source_present")


def test_source_present_blocks_a_source_that_lost_over_half(songs):
    songs.build()
    for number in range(4):
        shutil.rmtree(songs.source / f"set {number}")
    assert "holds 2 units, and held 6" in songs.blocked("source_present")
    songs.configure(source=songs.source).blocked("source_present")
    songs.configure(checks={"max_shrink": 0.7}).build()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": None}, "field 'a' is missing; expected float32 [2]"),
        ({"c": ["int64"]}, "field 'c' is unexpected"),
        ({"a": ["float64", 2]}, "field 'a' has dtype float64, expected float32"),
        ({"a": ["float32", 3]}, "field 'a' has shape [3], expected [2]"),
    ],
)
def test_schema_consistent_names_the_record_and_field_in_any_order(scripted, arrays, message):
    write_scripts(scripted, one={}, two={"reverse": True})
    scripted.build()
    write_scripts(scripted, odd={"arrays": arrays})
    assert f"odd:0: {message}" in scripted.blocked("schema_consistent")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip, lambda path: path.unlink(), lambda path: path.write_bytes(b"PAR1")])
def test_shards_intact_blocks_damage_and_the_next_build_mends_it(songs, harm):
    version, expected = songs.build().version, songs.everything()
    shard = max(songs.store.glob("shards/*.parquet"), key=lambda path: path.stat().st_size)
    harm(shard)
    result = songs.attempt("cache_index")
    assert result.blocked_by == ["shards_intact"]
    assert shard.name in result.checks["shards_intact"].message
    assert songs.build().version == version
    assert_same(songs.everything(), expected)


def test_failure_count_blocks_with_reasons_and_follows_its_settings(songs):
    songs.build()
    (songs.source / "set 3/Easy.osu").write_text("<html>")
    message = songs.blocked("failure_count")
    assert "1 of 12 records failed" in message
    assert "set 3/Easy.osu: not a chart" in message
    assert "allows 0." in songs.configure(checks={"max_failed_fraction": 1, "max_failed": 0}).blocked("failure_count")
    assert songs.configure(checks={"max_failed_fraction": 0.1}).build().checks["failure_count"].passed
    assert not songs.configure(checks={"failure_count": "warn"}).build().checks["failure_count"].passed
    assert "failure_count" not in songs.configure(checks={"failure_count": "off"}).build().checks


def test_failure_count_sees_one_bad_unit_among_good_ones(scripted):
    write_scripts(scripted, good={"records": 2000}, bad={"records": 90, "failed": 10})
    assert "10 of 100 records of bad failed" in scripted.blocked("failure_count")


def test_failure_count_holds_for_samples_too(scripted):
    write_scripts(scripted, good={"records": 10}, bad={"failed_samples": 2})
    assert "2 of 13 samples failed" in scripted.blocked("failure_count")


def test_an_error_that_may_pass_is_not_remembered(scripted):
    write_scripts(scripted, good={}, flaky={"needs": str(scripted.root / "mounted")})
    assert "The next build will try again" in scripted.blocked("failure_count")
    (scripted.root / "mounted").touch()
    assert scripted.build().encoded == 1


def test_a_broken_record_that_the_filter_rules_out_is_excluded_not_failed(songs):
    (songs.source / "set 3/Easy.osu").write_text(chart(["64,192"], OverallDifficulty=1))
    songs.configure(filter=[["overall_difficulty", ">=", 5]]).build()
    assert songs.ledger()["set 3/Easy.osu"]["status"] == "excluded"
    (songs.source / "set 3/Easy.osu").write_text("nothing is known of this one")
    songs.blocked("failure_count")


def test_splits_not_empty_explains_a_single_group_and_a_strict_filter(songs):
    assert "excluded: filter (notes > 999)" in songs.configure(filter=[["notes", ">", 999]]).blocked("splits_not_empty")
    assert "a single group" in songs.configure(filter=[], source="source/set 0").blocked("splits_not_empty")


def test_loads_blocks_a_version_that_cannot_be_read(scripted):
    write_scripts(scripted, one={})
    assert "can't be read as it declares" in scripted.configure(recipe="tests.support.recipes:Unreadable").blocked(
        "loads"
    )
    assert not list(scripted.store.glob("versions/*"))


def test_a_span_that_leaves_its_array_fails_the_unit(scripted):
    write_scripts(scripted, one={"shift": 5})
    assert "bad span: 'b' takes rows 5 to 6 of 'b', which has 1" in scripted.blocked("failure_count")


def test_split_balance_warns_by_samples_not_groups(space):
    for seed, events in enumerate((33, 45)):
        write_set(space.source / str(seed), seed, {"a.osu": chart(taps(count=events, steps=[125]), Title=seed)})
    verdict = space.configure(split={"val": 0.5}).build().checks["split_balance"]
    assert not verdict.passed
    assert "7.1%" in verdict.message
    space.configure(checks={"split_balance": "block"}).blocked("split_balance")


def test_stable_warns_when_records_change_split(songs):
    songs.build()
    assert songs.build().checks["stable"].passed
    assert "changed split" in songs.configure(split={"val": 0.8}).build().checks["stable"].message


def test_manifest_alone_refuses_what_a_blocking_check_stopped(songs):
    version = songs.build().version
    (songs.source / "set 3/Easy.osu").write_text("<html>")
    songs.blocked("failure_count")
    with pytest.raises(PipelineError, match="fitted is stale"):
        songs.attempt("manifest")
    with pytest.raises(PipelineError, match="failure_count does not hold"):
        songs.attempt("fitted", "manifest")
    assert songs.latest == version


def test_manifest_alone_refuses_tables_from_other_settings(songs):
    songs.build()
    with pytest.raises(PipelineError, match="splits is stale"):
        songs.configure(split={"val": 0.5}).attempt("manifest")


def test_publishing_can_be_left_out(songs, monkeypatch):
    first = songs.build().version
    monkeypatch.setenv("PIPELINE_PUBLISH", "0")
    result = songs.configure(filter=[["overall_difficulty", ">", 6]]).build()
    assert result.checks["loads"].passed
    assert songs.latest == first != result.version


@pytest.mark.parametrize("options", [{}, {"id": "n"}])
def test_stable_counts_each_row_that_moved_and_none_for_an_insertion(table, options):
    def splits(rows, seed):
        (table.source / "a.csv").write_text("\n".join(["n,x,label", *(f"{n},{n},{n % 2}" for n in rows)]))
        result = table.configure(
            options={"label": "label", **options}, split={"val": 0.2, "test": 0.2, "seed": seed}
        ).build()
        return result.checks["stable"], np.array(table.manifest.records()["split"].to_pylist())

    splits(range(1, 200), 0)
    verdict, before = splits(range(200), 0)
    assert verdict.passed
    verdict, after = splits(range(200), 1)
    row = np.flatnonzero(before != after)[0]
    name = row if options else f"a.csv:{row + 1}"
    assert verdict.message.startswith(
        f"{(before != after).sum()} records changed split: {name} ({before[row]} to {after[row]})"
    )


def test_stable_sees_rows_that_moved_because_their_values_were_edited(table):
    def build(edit):
        (table.source / "a.csv").write_text("x,label\n" + "".join(f"{n + edit * (n % 2)},a\n" for n in range(200)))
        verdict = table.configure(split={"val": 0.3}).build().checks["stable"]
        return verdict, np.array(table.manifest.records()["split"].to_pylist())

    (_, before), (verdict, after) = build(0), build(0.5)
    assert verdict.message.startswith(f"{(before != after).sum()} records changed split")


@pytest.mark.parametrize("options", [{}, {"id": "n"}])
def test_new_rows_of_a_named_group_leave_it_in_its_split(table, options):
    table.configure(options={"label": "label", **options}, split={"val": 0.3, "group_by": ["patient"]})
    seen = []
    for month in range(2):
        rows = "".join(f"{n},{n},p{n % 50},{n % 2}\n" for n in range(200 * month, 200 * month + 200))
        (table.source / f"{month}.csv").write_text("n,x,patient,label\n" + rows)
        assert table.build().checks["stable"].passed
        seen.append(set(table.manifest.split("val").records(metadata=["patient"])["patient"].to_pylist()))
    assert seen[0] == seen[1] != set()


def test_stable_takes_no_new_row_for_the_one_whose_number_it_has(table):
    for rows in (range(200), [*range(150), *range(300, 350)]):
        (table.source / "a.csv").write_text("x,label\n" + "".join(f"{n},a\n" for n in rows))
        assert table.configure(split={"val": 0.3}).build().checks["stable"].passed


def test_a_named_group_stays_in_place_when_its_column_turns_to_text(table):
    rows = "x,patient,label\n" + "".join(f"{n},{123_456_789_000 + n},a\n" for n in range(15))
    for more in ("", "99,unknown,a\n"):
        (table.source / "a.csv").write_text(rows + more)
        table.configure(split={"val": 0.5, "group_by": ["patient"]})
        assert table.build().checks["stable"].passed


def test_stable_passes_a_new_val_beside_the_same_train(table):
    for name, first in (("train", 0), ("val", 10), ("new", 20)):
        (table.source / f"{name}.csv").write_text(f"id,a,label\n{first},1,x\n")
    for name, scale in (("val", "minmax"), ("new", "none")):
        source, options = {"train": "source/train.csv", "val": f"source/{name}.csv"}, {"id": "id", "scale": scale}
        assert (
            table.configure(source=source, split={}, options={"label": "label", **options})
            .build()
            .checks["stable"]
            .passed
        )


@pytest.mark.parametrize(("first", "factor", "passes"), [(300, 1, True), (500, 1, True), (0, 1000, False)])
def test_stable_tells_new_rows_under_old_numbers_from_an_edited_column(table, first, factor, passes):
    values = np.random.default_rng(0).integers([10**6, 2], size=(1000, 2))
    for rows in (values[:500], values[first : first + 500] * [factor, 1]):
        np.savetxt(table.source / "a.csv", rows, "%d", ",", header="x,label", comments="")
        verdict = table.configure(split={"val": 0.3}).build().checks["stable"]
    assert verdict.passed == passes


@pytest.mark.parametrize(("header", "form"), [("z,label", "%.6f"), ("x,label", "%.2f")])
def test_stable_sees_rows_move_when_their_only_feature_is_renamed_or_rounded(table, header, form):
    rows = np.random.default_rng(0).random((300, 2)) * [1, 0]
    for names, written in (("x,label", "%.6f"), (header, form)):
        np.savetxt(table.source / "a.csv", rows, written, ",", header=names, comments="")
        verdict = table.configure(split={"val": 0.3}).build().checks["stable"]
    assert "changed split" in verdict.message


def test_stable_knows_records_that_were_all_renamed(songs):
    songs.build()
    for folder in list(songs.source.iterdir()):
        folder.rename(folder.with_name(f"new {folder.name}"))
    assert "changed split" in songs.configure(split={"val": 0.8}).build().checks["stable"].message


def test_stable_says_when_new_options_leave_nothing_to_compare(table):
    (table.source / "a.csv").write_text("id,a,label\n" + "".join(f"{n},{n},x\n" for n in range(50)))
    table.configure(split={"val": 0.3}).build()
    verdict = table.configure(options={"label": "label", "id": "id"}).build().checks["stable"]
    assert (verdict.passed, "Splits can't be compared" in verdict.message) == (False, True)


@pytest.mark.parametrize("condition", [["!=", "female"], ["in", ["Male", "female"]], ["not in", ["female"]]])
def test_a_text_of_the_filter_that_no_record_has_is_named(table, condition):
    (table.source / "a.csv").write_text("sex,code,label\nMale,007,x\nFemale,008,y")
    assert "filter" not in table.configure(filter=[["sex", "==", "Male"], ["code", "in", [7]]]).build().facts["samples"]
    note = table.configure(filter=[["sex", *condition]]).build().facts["samples"]["filter"]
    assert note == "No record has 'female' in sex. Did you mean 'Female'?"

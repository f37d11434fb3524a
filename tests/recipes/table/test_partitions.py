import pandas as pd
import pytest

ROWS = pd.DataFrame(
    {"a": range(40), "land": ["Côte d'Ivoire", "a/b=c", None, "x y"] * 10, "year": [2023, 2024] * 20, "label": "p"}
).assign(label=lambda rows: rows["a"] % 3)


def by_a(table):
    records = table.manifest.split("train").records().to_pandas().drop(columns="sample_id")
    return records[list(ROWS)].assign(y=table.read()["labels"]).sort_values("a", ignore_index=True)


@pytest.mark.parametrize("folders", [["land", "year"], ["label"]])
def test_folders_give_the_columns_that_one_file_would(table, folders):
    ROWS.to_parquet(table.root / "whole.parquet")
    ROWS.to_parquet(table.source, partition_cols=folders)
    table.configure(options={"label": "label", "features": ["a", "land"]}, split={"val": 0.3})
    table.configure(filter=[["year", "==", 2023]]).build()
    parted = by_a(table)
    table.configure(source="whole.parquet").build()
    pd.testing.assert_frame_equal(parted, by_a(table))
    assert set(parted["year"]) == {2023}


def test_a_folder_is_no_feature_by_itself_and_so_parts_no_row_from_its_copy(table):
    for day in ("2024-01-01", "2024-01-02"):
        (table.source / f"day={day}").mkdir()
        ROWS.to_csv(table.source / f"day={day}/rows.csv", index=False)
    assert table.configure(split={"val": 0.3}).build().facts["catalog"]["inferred"]["no features"].startswith("day,")
    groups = [row["group"] for row in table.ledger().values()]
    assert (groups[:40], table.manifest.fields["features"].columns) == (groups[40:], ("a", "year"))
    table.configure(split={"method": "time", "column": "day", "val": 0.5}).build()
    assert [row["split"] for row in table.ledger().values()] == ["train"] * 40 + ["val"] * 40


def test_a_files_own_column_goes_before_its_folder(table):
    (table.source / "Year=1999").mkdir()
    ROWS.to_csv(table.source / "Year=1999/rows.csv", index=False)
    table.build()
    assert set(by_a(table)["year"]) == {2023, 2024}


@pytest.mark.parametrize("folder", ["saved=12-25-2024", "saved=01-02-2024", "label=a"])
def test_a_folder_changes_nothing_in_how_a_file_is_read(table, folder):
    (table.source / folder).mkdir()
    (table.source / folder / "a.csv").write_text("Report,2024\nday,label\n02.03.2020,a\n")
    table.configure(options={"label": "label", "scale": "none"}).build()
    assert table.read()["features"].tolist() == [[pytest.approx(pd.Timestamp("2020-03-02").timestamp())]]

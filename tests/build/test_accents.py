"""An accent may be saved with its letter or apart from it. Neither makes another value."""

import json
import unicodedata
from functools import partial

import pytest
from PIL import Image

from tests.support.songs import chart, taps, write_set
from tests.support.workspace import Workspace, assert_same

apart = partial(unicodedata.normalize, "NFD")
CITIES = [f"{name} {number}" for number in range(20) for name in ("Málaga", "서울")]
TABLE = "größe é,city,label\n" + "".join(f"{at},{city},{('sí', 'no')[at % 2]}\n" for at, city in enumerate(CITIES))


def table_of(root, text, **options):
    space = Workspace(root, recipe="table", options={"label": "label", **options}, split={"val": 0.5})
    (space.source / "a.csv").write_text(text)
    return space


def splits(space):
    space.build()
    return [row["split"] for row in space.ledger().values()]


def test_a_table_gives_the_same_batches_names_and_ids(tmp_path):
    clean = table_of(tmp_path / "clean", TABLE, missing_values=["서울 3"])
    other = table_of(tmp_path / "other", apart(TABLE), missing_values=[apart("서울 3")])
    assert splits(other) == splits(clean)
    assert_same(other.everything(), clean.everything())
    assert other.manifest.fields["features"].columns == ("größe é",)
    assert other.manifest.vocab("labels") == ["no", "sí"]
    assert other.build().facts["fitted"]["missing"] == {"city": 1}


@pytest.mark.parametrize("options", [{}, {"id": "city", "duplicates": "first"}])
def test_twin_rows_share_a_split(tmp_path, options):
    found = splits(table_of(tmp_path, TABLE + apart(TABLE.partition("\n")[2]), **options))
    assert set(found) == {"train", "val"}
    assert found[:40] == found[40:]


@pytest.mark.parametrize("row", [lambda text: {"text": text}, lambda text: {"prompt": text, "completion": "a"}])
def test_twin_texts_share_a_split(tmp_path, row):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes"}, split={"val": 0.5})
    (space.source / "a.jsonl").write_text("\n".join(json.dumps(row(each)) for each in [*CITIES, *map(apart, CITIES)]))
    found = splits(space)
    assert set(found) == {"train", "val"}
    assert found[:40] == found[40:]


def test_groups_and_filters_match_metadata_in_either_form(space):
    for at, artist in enumerate([*CITIES[:6], *map(apart, CITIES[:6])]):
        write_set(space.source / f"{at:02}", at, {"a.osu": chart(taps(), Title=f"Song {at}", Artist=artist)})
    space.configure(split={"val": 0.5, "group_by": ["artist"]})
    assert space.build().facts["splits"]["groups"] == 6
    space.configure(filter=[["artist", "not in", [CITIES[0], apart(CITIES[1])]]], checks={"max_shrink": 1}).build()
    assert [row["status"] == "kept" for row in space.ledger().values()] == 2 * [False, False, True, True, True, True]


def test_split_files_and_listings_find_names_in_either_form(tmp_path):
    split = {"method": "files", "train_path": "train.csv", "val_path": "val.csv"}
    space = Workspace(tmp_path, recipe="captions", options={"size": 4}, split=split)
    for shade, (name, on_disk, listed) in enumerate((("train", apart, str), ("val", str, apart))):
        Image.new("L", (4, 4), shade).save(space.source / on_disk(f"{name} é.png"))
        (tmp_path / f"{name}.csv").write_text(listed(f"sample_id\n{name} é.png"))
        with (space.source / "metadata.jsonl").open("a") as listing:
            print(json.dumps({"file_name": listed(f"{name} é.png"), "text": "a"}), file=listing)
    assert splits(space) == ["train", "val"]
    assert set(space.outcomes().values()) == {"kept: None"}


def test_ids_that_were_frozen_with_accents_apart_are_kept(tmp_path):
    space = table_of(tmp_path, apart(TABLE)).configure(split={"val": 0})
    space.build()
    expected, file = space.read(), tmp_path / "ids.json"
    space.pipeline("freeze", "data", file)
    file.write_text(apart(json.dumps(json.loads(file.read_text()), ensure_ascii=False)))
    assert space.configure(fitted_from="ids.json").build().checks["stable"].passed
    assert_same(space.read(), expected)

"""Export and `prepare` give what the loader gives."""

import json
import shutil
import warnings
from types import SimpleNamespace
from unittest.mock import Mock

import datasets
import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from pipeline import PipelineError, load_bundle, prepare
from tests.support.scripts import pair, record, write_project, write_shard
from tests.support.songs import chart, write_set
from tests.support.workspace import Workspace, assert_same, joined

OPTIONS = {
    "beatmaps": {"n_mels": 8, "window_frames": 4},
    "table": {"label": "churned"},
    "captions": {"size": 4},
    "text": {"tokenizer": "bytes", "packing": False},
}


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    spaces = {
        name: Workspace(tmp_path_factory.mktemp(name), recipe=name, source="builtin:demo", options=OPTIONS[name])
        for name in OPTIONS
    }
    for space in spaces.values():
        space.build()
        (space.demo,) = space.store.glob("work/demo-*")
    return spaces


def inputs(batches):
    return joined((x, {}) for x in batches)


@pytest.mark.parametrize("recipe", OPTIONS)
def test_an_export_has_a_row_of_final_values_for_each_sample(demos, recipe, tmp_path):
    space, path = demos[recipe], str(tmp_path / "val.parquet")
    result = space.pipeline("export", "data", "--to", tmp_path)
    assert (result.exit_code, "before compression" in result.stderr) == (0, True)
    dataset, ids = (
        load_bundle(space.store).val_loader.dataset,
        space.manifest.split("val").records()["sample_id"].to_pylist(),
    )
    rows = datasets.Dataset.from_parquet(path, cache_dir=str(tmp_path / "cache"))
    assert pd.read_parquet(path)["sample_id"].tolist() == ids
    assert duckdb.sql("select count(*) from read_parquet(?)", params=[path]).fetchall() == [(len(dataset),)]
    for at in (0, len(dataset) - 1):
        x, y = dataset[at]
        assert rows[at] == {"sample_id": ids[at], **{name: values.tolist() for name, values in {**x, **y}.items()}}


def test_an_export_replaces_only_an_export_and_checks_the_disk_first(demos, tmp_path, monkeypatch):
    export = ("export", "data", "--to", tmp_path)
    assert [demos["table"].pipeline(*export).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "val.parquet").write_text("mine")
    assert (demos["table"].pipeline(*export).exit_code, (tmp_path / "val.parquet").read_text()) == (2, "mine")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    result = demos["table"].pipeline("export", "data", "--to", tmp_path / "new")
    assert (result.exit_code, "1.0 kB free" in result.stderr, (tmp_path / "new").exists()) == (1, True, False)


def test_an_export_that_a_user_has_added_to_is_theirs(demos, tmp_path):
    demos["table"].pipeline(*(export := ("export", "data", "--to", tmp_path)))
    rows = pq.read_table(tmp_path / "val.parquet")
    pq.write_table(rows.append_column("mine", rows[0]), tmp_path / "val.parquet")
    assert "is not an export" in demos["table"].pipeline(*export).output


def test_an_interrupted_export_leaves_no_new_train_beside_an_old_val(table, monkeypatch):
    (table.source / "a.csv").write_text("a,label\n" + "".join(f"{n},x\n" for n in range(40)))
    export = ("export", "data", "--to", flat := table.root / "flat")
    table.configure(split={"val": 0.5}).build()
    table.pipeline(*export)
    before = {path: path.read_bytes() for path in flat.iterdir()}
    table.configure(split={"val": 0.5, "seed": 1}).build()
    monkeypatch.setattr("pipeline.build.progress.Progress.advance", Mock(side_effect=[None, KeyboardInterrupt]))
    assert table.pipeline(*export).exit_code == 130
    assert {path: path.read_bytes() for path in flat.iterdir()} == before


@pytest.mark.parametrize(("pad", "size"), [("longest", "0.1 kB"), ("fixed", "960.0 kB")])
def test_an_export_is_sized_by_its_tokens_unless_it_is_padded(tmp_path, pad, size):
    options = {"tokenizer": "bytes", "seq_len": 40_000, "pad": pad}
    space = Workspace(tmp_path, recipe="text", options=options, split={"val": 0})
    (space.source / "a.txt").write_text("short")
    space.build()
    assert f"up to {size} " in space.pipeline("export", "data", "--to", tmp_path / "flat").stderr


def test_an_export_and_frozen_ids_in_the_source_are_no_data(table):
    (table.source / "a.csv").write_text("a,label\n1,x\n2,y\n")
    table.build()
    table.pipeline("export", "data", "--to", table.source / "flat")
    table.pipeline("freeze", "data", table.source / "ids.json")
    result = table.configure(fitted_from="source/ids.json").build()
    assert (list(table.ledger()), result.facts["catalog"]["not read"]) == (
        ["a.csv:1", "a.csv:2"],
        "1 file: flat/train.parquet",
    )


@pytest.mark.parametrize("recipe", OPTIONS)
def test_prepare_on_a_validation_record_gives_the_loaders_own_x(demos, recipe):
    space = demos[recipe]
    ids = space.manifest.split("val").records()["sample_id"].to_pylist()
    file, _, row = ids[0].partition(":")
    source, count = space.demo / file, 1 if recipe == "captions" else ids.count(ids[0])
    if recipe == "table":
        source = pd.read_csv(source, keep_default_na=False, dtype=str).drop(columns="churned").iloc[[int(row) - 1]]
    elif recipe == "text":
        source = [json.loads(source.read_text().splitlines()[int(row) - 1])]
    expected, _ = next(iter(load_bundle(space.store, batch_size=count).val_loader))
    assert_same(inputs(prepare(space.store, source)), inputs([expected]))


pytestmark = pytest.mark.filterwarnings("ignore:Values that the version")
ROW = {"tickets": 0, "joined": "2020-01-01", "age": None, "plan": "new", "country": "NA", "monthly_hours": 99}


def test_new_rows_get_the_versions_ranges_and_ids(demos):
    manifest = demos["table"].manifest
    x, age = inputs(prepare(manifest, ROW)), manifest.ranges["age"]
    np.testing.assert_allclose(
        x["features"], [[0, (age["mean"] - age["min"]) / (age["max"] - age["min"]), 1, 0]], atol=1e-6
    )
    assert x["categories"].tolist() == [[1, manifest.vocab("country").index("NA")]]


def test_input_that_would_shift_or_mislead_is_refused(demos):
    store, rows = demos["table"].store, [ROW, {**ROW, "age": "old"}, ROW]
    with pytest.raises(PipelineError, match="not a number: 'age' is 'old'"):
        prepare(store, rows)
    assert prepare(store, rows, skip_failed=True).sample_ids == ["rows.json:1", "rows.json:3"]
    with pytest.raises(PipelineError, match="lacks the feature 'plan'"):
        prepare(store, {name: value for name, value in ROW.items() if name != "plan"})
    with pytest.raises(PipelineError, match="Set the option date_order"):
        prepare(store, {**ROW, "joined": "01/02/2023"})
    assert len(prepare(store, {**ROW, "joined": "01/02/2023"}, options={"date_order": "dmy"})) == 1


@pytest.mark.parametrize(
    ("saved", "unclear", "clear", "option"),
    [
        ("1.000,5\n9.000", "5.500", "5500", {"decimal": ","}),
        ("01.13.2020\n12.31.2020", "02.03.2020", "2020-02-03", {"date_order": "mdy"}),
    ],
)
def test_new_cells_are_not_read_in_the_usual_way_where_training_had_the_other(table, saved, unclear, clear, option):
    (table.source / "a.csv").write_text("a;label\n" + "".join(f"{cell};x\n" for cell in saved.split()))
    table.build()
    with pytest.raises(PipelineError, match=f"Set the option {next(iter(option))}"):
        prepare(table.store, {"a": unclear})
    assert_same(
        inputs(prepare(table.store, {"a": unclear}, options=option)), inputs(prepare(table.store, {"a": clear}))
    )


def test_real_numbers_are_never_unclear(table):
    (table.source / "a.csv").write_text("a;label\n0,5;x\n10,5;x\n")
    table.build()
    x = inputs(prepare(table.store, [{"a": each} for each in (5.125, np.int64(3), np.float32(1.125), "")]))
    assert x["features"].ravel().tolist() == pytest.approx([0.4625, 0.25, 0.0625, 0.5])


def test_dicts_of_pandas_values_give_what_their_frame_does(table):
    frame = pd.DataFrame({"kind": ["a", None, "b"], "took": pd.to_timedelta([5, None, 70], "s"), "label": [0, 1, 0]})
    frame.to_parquet(table.source / "a.parquet")
    table.build()
    for gap in (None, float("nan"), np.float32("nan"), pd.NA, pd.NaT):
        rows = frame.to_dict("records")
        rows[1]["kind"] = gap
        assert_same(inputs(prepare(table.store, rows)), inputs(prepare(table.store, frame)))


def test_a_prompt_ends_where_its_answer_would_start(tmp_path):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes"}, split={"val": 0})
    (space.source / "a.csv").write_text("prompt,completion\nHi,Yo")
    space.build()
    for row in ({"prompt": "Why?"}, {"messages": [{"role": "user", "content": "Why?"}]}):
        assert bytes(inputs(prepare(space.store, [row]))["input_ids"][0].tolist()) == b"User: Why?\n\nAssistant:"


def test_a_model_answers_prompts_in_a_batch_as_it_does_alone(tmp_path):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes", "packing": True}, split={"val": 0})
    (space.source / "a.csv").write_text("prompt,completion\nHi,Yo")
    space.build()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=258, initializer_range=1.0, eos_token_id=None, **sizes))

    def answers(**settings):
        batches = prepare(space.store, [{"prompt": "Hi"}, {"prompt": "Hi there, my friend"}], **settings)
        return [row[-5:] for x in batches for row in model.generate(**x, do_sample=False, max_new_tokens=5).tolist()]

    assert answers() == answers(batch_size=1)
    assert len(answers()) == 2


def test_documents_that_training_packs_are_prepared_one_by_one(tmp_path):
    space = Workspace(tmp_path, recipe="text", options={"tokenizer": "bytes"}, split={"val": 0})
    (space.source / "a.txt").write_text("A story.")
    space.build()
    prepared = prepare(space.store, [{"text": "Once upon"}, {"text": "Twice"}])
    assert (prepared.sample_ids, inputs(prepared)["attention_mask"].sum(1).tolist()) == (
        ["rows.json:1", "rows.json:2"],
        [10, 6],
    )


def test_files_come_in_the_order_given_and_never_twice(demos):
    store, paths = demos["captions"].store, [demos["captions"].demo / name for name in ("007.bmp", "002.bmp")]
    together = prepare(store, iter(paths))
    assert together.sample_ids == ["007.bmp", "002.bmp"]
    assert_same(inputs(together), inputs([x for path in paths for x in prepare(store, path)]))
    with pytest.raises(PipelineError, match="is given twice"):
        prepare(store, paths * 2)


def test_a_frame_may_have_columns_of_mixed_types(demos):
    x = inputs(prepare(demos["table"].store, pd.DataFrame([ROW, {**ROW, "tickets": "0"}])))
    assert x["features"][0].tolist() == x["features"][1].tolist()


@pytest.mark.parametrize("window", [(0, 3), (4, 0)])
def test_a_field_without_values_is_exported_as_empty_lists(tmp_path, window):
    random, names = np.random.default_rng(0), ["a", "b"]
    write_shard(tmp_path / "0.pt", [record(name, [pair(random, window, 0)] * 2) for name in names])
    source = write_project(tmp_path, [[name, "./0.pt", "true", "", name] for name in names], ["a"], ["b"])
    space = Workspace(tmp_path, recipe="script_cache", source=source)
    space.build()
    assert space.pipeline("export", "data", "--to", tmp_path / "flat").exit_code == 0
    x, y = load_bundle(space.store).val_loader.dataset[1]
    expected = {"sample_id": "b", **{name: values.tolist() for name, values in {**x, **y}.items()}}
    assert expected["past_delta_id"] == []
    assert pq.read_table(tmp_path / "flat/val.parquet").to_pylist() == [expected] * 2


OWN_ID = """
from pipeline import Chunk, Field, Recipe, Record, Unit

class Own(Recipe):
    def units(self, source):
        return [Unit(file.name, {"file": file}) for file in source.files]

    def fields(self):
        return {"sample_id": Field("number", "int64")}

    def encode(self, unit):
        yield Chunk([Record(samples=1)], {"number": [7]})
"""


def test_a_field_named_sample_id_is_exported_beside_the_records(tmp_path):
    (tmp_path / "own_id.py").write_text(OWN_ID)
    space = Workspace(tmp_path, recipe="own_id:Own", split={"val": 0})
    (space.source / "a").write_text("a")
    space.build()
    space.pipeline("export", "data", "--to", tmp_path / "flat")
    assert pq.read_table(tmp_path / "flat/train.parquet").to_pylist() == [{"sample_id (record)": "a", "sample_id": 7}]


def test_codes_keep_their_ids_when_pandas_has_made_numbers_and_dates_of_them(table):
    path = table.source / "a.csv"
    path.write_text("baths,zip,day,label\n1.0,00501,01/13/2020,a\n1.50,10001,01/02/2020,b\n2.0,02134,02/01/2020,a\n")
    table.configure(options={"label": "label", "categorical": ["baths", "day"]}).build()
    frame = pd.read_csv(path, parse_dates=["day"])
    for rows in (frame, frame.to_dict("records")):
        assert_same(inputs(prepare(table.store, rows)), {"categories": table.read()["categories"]})
    new = {"baths": "2.00", "zip": "none", "day": "2021-01-01"}
    assert inputs(prepare(table.store, new))["categories"].tolist() == [[1, 1, 1]]


def test_words_keep_their_ids_when_pandas_has_made_booleans_of_them(table):
    (table.source / "a.csv").write_text("smoker,label\nTrue,a\nFALSE,b\nUnknown,a\n")
    table.build()
    found = inputs(prepare(table.store, pd.DataFrame({"smoker": [True, False]})))
    assert_same(found, {"categories": table.read()["categories"][:2]})


def test_no_image_that_is_given_is_passed_over_for_its_ending(demos, tmp_path):
    space = demos["captions"]
    image = min(space.demo.rglob("*.bmp"))
    upload, other = shutil.copy(image, tmp_path / "upload"), shutil.copy(image, tmp_path)
    assert prepare(space.store, [upload, other]).sample_ids == ["upload", image.name]
    (tmp_path / "a.heic").write_bytes(b"no image")
    with pytest.raises(PipelineError, match=r"a\.heic"):
        prepare(space.store, [tmp_path / "a.heic", other])
    with pytest.warns(UserWarning, match=r"not read, in 1 file: a\.heic"):
        prepare(space.store, tmp_path)


@pytest.mark.parametrize("kind", [list, pd.DataFrame])
def test_a_number_beside_cells_of_text_has_no_decimal_mark_to_misread(table, kind):
    (table.source / "a.csv").write_text("price;label\n1,125;x\n2,5;y\n")
    table.configure(options={"label": "label", "decimal": ",", "scale": "none"}).build()
    (x,) = prepare(table.manifest, kind([{"price": 1.125}, {"price": "?"}, {"price": "1,5"}]))
    assert x["features"].ravel().tolist() == [1.125, 1.8125, 1.5]


def test_a_last_row_may_start_with_total_and_codes_may_come_as_float32(table):
    frame = pd.DataFrame({"brand": ["Total", "BP", "Total"], "size": [1.1, 2.3, 2.3], "label": "x"})
    for stored, given in ((frame, frame.astype({"size": "float32"})), (frame.astype({"size": "float32"}), frame)):
        stored.to_parquet(table.source / "a.parquet")
        table.configure(options={"label": "label", "categorical": ["size"]}).build()
        assert [x["categories"].tolist() for x in prepare(table.manifest, given[1:])] == [[[2, 3], [3, 3]]]


def test_a_code_is_not_taken_for_a_neighbour_of_the_same_float32(table):
    (table.source / "a.csv").write_text("code,label\n847130.25,x\n")
    table.configure(options={"label": "label", "categorical": ["code"]}).build()
    assert [x["categories"].item() for x in prepare(table.manifest, {"code": "847130.26"})] == [1]


def test_a_frames_index_counts_only_where_it_is_a_feature(table):
    (table.source / "a.csv").write_text("k,label\n1,x\n3,y\n")
    table.build()
    frame = pd.DataFrame({"k": [2, 3]}, pd.Index([1, "A7"], name="K"))
    assert [x["features"].tolist() for x in prepare(table.manifest, frame)] == [[[0.5], [1]]]


def test_values_that_become_unknown_give_a_warning(table):
    (path := table.source / "a.csv").write_text("n,damage,label\n1,None,x\n2,Minor,y")
    table.build()
    with pytest.warns(UserWarning, match="<UNK>: damage 50%.*keep_default_na"):
        prepare(table.store, pd.read_csv(path))
    with warnings.catch_warnings(action="error"):
        prepare(table.store, pd.read_csv(path, keep_default_na=False).assign(n=99, label="new"))


def test_samples_whose_window_leaves_the_audio_give_a_warning(songs):
    songs.build()
    late = write_set(songs.root / "late", charts={"a.osu": chart([(3000 + 125 * at, at % 4) for at in range(48)])})
    with pytest.warns(UserWarning, match="excluded: . samples.*window leaves the audio"):
        prepare(songs.store, late)

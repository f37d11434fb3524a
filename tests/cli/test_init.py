import json

import jsonschema
import pytest
import yaml
from PIL import Image

from pipeline import load_bundle
from pipeline.cli.starter import starter_files
from pipeline.errors import ConfigError
from tests.support.songs import chart, write_set
from tests.support.workspace import REPOSITORY


@pytest.fixture
def init(space, monkeypatch):
    """Gives the dataset that `init` wrote, once it has been validated."""
    space.config.unlink()
    monkeypatch.chdir(space.root)

    def init(source, files=()):
        for name, text in dict(files).items():
            (space.root / name).parent.mkdir(exist_ok=True)
            (space.root / name).write_text(text)
        assert space.pipeline("init", source).exit_code == space.pipeline("validate").exit_code == 0
        (dataset,) = yaml.safe_load(space.config.read_text())["datasets"].values()
        return dataset

    return init


def test_songs_get_their_commonest_key_count(space, init):
    write_set(space.source / "a", charts={"a.osu": chart(keys=5), "b.osu": chart(keys=5), "c.osu": chart(keys=7)})
    assert init("source")["options"] == {"keys": 5}


def test_ready_made_splits_and_the_label_are_found(init):
    dataset = init("my: data", {f"my: data/{name}.csv": "Title\nID;Target;a\n1;2;3" for name in ("train", "test")})
    assert dataset["source"] == {"train": "my: data/train.csv", "test": "my: data/test.csv"}
    assert (dataset["recipe"], dataset["options"]) == ("table", {"label": "Target", "id": "ID"})


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"],
            {"train": "source/data/train*", "val": "source/data/validation-00000-of-00001.csv"},
        ),
        (["train", "eval", "sample_submission"], {"train": "source/data/train.csv", "val": "source/data/eval.csv"}),
        (
            ["a_train", "b_train", "test"],
            {"train": ["source/data/a_train.csv", "source/data/b_train.csv"], "test": "source/data/test.csv"},
        ),
        (["train_data", "test_data"], {"train": "source/data/train_data.csv", "test": "source/data/test_data.csv"}),
        (
            ["licences_train", "licences_test"],
            {"train": "source/data/licences_train.csv", "test": "source/data/licences_test.csv"},
        ),
        (["trains", "tests"], "source"),
        (["api", "dev", "training"], "source"),
        (["api", "dev", "faq", "install", "news", "training"], "source"),
        (["train", "test", "all"], {"train": "source/data/train.csv", "test": "source/data/test.csv"}),
        (["train", "test_not_train"], {"train": "source/data/train.csv", "test": "source/data/test_not_train.csv"}),
        (["a_eval_train", "a_eval_test"], {name: f"source/data/a_eval_{name}.csv" for name in ("train", "test")}),
        (
            ["train", "dev", "eval"],
            {"train": "source/data/train.csv", "val": "source/data/dev.csv", "test": "source/data/eval.csv"},
        ),
    ],
)
def test_ready_made_splits_are_kept_apart(space, init, names, expected):
    files = {f"source/data/{name}.csv": "id,cost\n1,2" if "sample" in name else "a,price\n1,2" for name in names}
    files |= {"source/scripts/make.py": "", "source/assets/logo.png": "", "source/dataset_infos.json": "{}"}
    files |= {"source/docs/training.md": "How to.", "source/eval_notes.txt": "Good."} if "test" in names else {}
    dataset = init("source", {"source/README.md": "A card.", "source/LICENSE-DATA.txt": "Free.", **files})
    assert (dataset["source"], dataset["options"]) == (expected, {"label": "price"})
    assert ("split anew" in space.config.read_text()) == ("api" in names)
    assert ("left out: data/all.csv" in space.config.read_text()) == ("all" in names)


@pytest.mark.parametrize(
    ("image", "listing"),
    [
        ("{split}2017/{n}.png", "annotations/captions_{split}2017.csv"),
        ("images/{n}.png", "{split}.csv"),
        ("data/{split}/{n}.png", "data/{split}/metadata.csv"),
        ("{n}_{split}.png", None),
    ],
)
def test_so_are_those_of_captioned_images(space, init, image, listing):
    for split, numbers in {"train": range(4), "val": range(4, 7)}.items():
        for n in numbers:
            (path := space.source / image.format(split=split, n=n)).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2), n).save(path)
            if not listing:
                path.with_suffix(".txt").write_text("grey")
        if listing:
            (path := space.source / listing.format(split=split)).parent.mkdir(exist_ok=True)
            path.write_text("file_name,caption\n" + "".join(f"{n}.png,grey\n" for n in numbers))
    assert init("source", {"source/assets/logo.png": ""})["recipe"] == "captions"
    assert space.pipeline("build").exit_code == 0
    bundle = load_bundle(space.root / "store/source")
    assert (bundle.train_sample_count, bundle.val_sample_count) == (4, 3)


@pytest.mark.parametrize(
    "names",
    [
        ("intro", "how-to-train", "unit-testing"),
        ("guide/a", "training/a", "dev/a"),
        ("train/a", "bus/a", "test_tube/a"),
    ],
)
def test_chapters_are_no_splits(space, init, names):
    assert init("source", {f"source/{name}.md": "Text." for name in names})["source"] == "source"
    assert "split anew" in space.config.read_text()


def test_partitions_may_be_splits(init):
    dataset = init("source", {f"source/split={name}/0.csv": "a,label\n1,2" for name in ("train", "test")})
    assert dataset["source"] == {name: f"source/split={name}" for name in ("train", "test")}


def test_a_competitions_label_is_what_its_test_file_lacks(space, init):
    files = {"train": "Survived,Age\n1,2", "test": "Age\n2", "a\nlookup": "x\n1", "submission": "Survived\n1"}
    dataset = init("source", {f"source/{name}.csv": text for name, text in files.items()})
    assert (dataset["source"], dataset["options"]) == ({"train": "source/train.csv"}, {"label": "Survived"})
    assert "left out: a lookup.csv" in space.config.read_text()


def test_a_column_named_as_the_label_goes_before_one_that_test_lacks(init):
    dataset = init("source", {"source/train.csv": "a,label,weight\n1,2,3", "source/test.csv": "a,label\n1,2"})
    assert (list(dataset["source"]), dataset["options"]) == (["train", "test"], {"label": "label"})


def test_a_saved_dataset_of_hugging_face_is_refused_by_its_endings(space):
    for name in ("state.json", "dataset_info.json", "data-0.arrow"):
        (space.source / name).write_text('{"_split": "train"}')
    with pytest.raises(ConfigError, match=r"\.arrow"):
        starter_files("source", space.root)


@pytest.mark.parametrize("files", [{"source/a.txt": "Once"}, {"source/a.jsonl": '{"prompt": "a", "completion": "b"}'}])
def test_text_is_recognised(init, files):
    assert init("source", files)["recipe"] == "text"


def test_images_are_recognised_and_nothing_is_overwritten(space, init):
    Image.new("RGB", (2, 2)).save(space.source / "a.png")
    assert init("source", {"source/a.txt": "black", "workspace.yaml": "mine"})["recipe"] == "captions"
    before = space.config.read_text()
    assert space.pipeline("init").exit_code == 2
    assert (space.config.read_text(), (space.root / "workspace.yaml").read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("source", "recipe", "option"),
    [
        ("beatmaps/songs", "beatmaps", 4),
        ("tables/adult.csv", "table", "income"),
        ("captions/coco", "captions", 299),
        ("text", "text", "bytes"),
    ],
)
def test_real_sources_are_recognised(corpus, init, source, recipe, option):
    dataset = init(corpus / source)
    assert (dataset["recipe"], next(iter(dataset["options"].values()))) == (recipe, option)


def test_the_checked_in_schema_is_the_codes_and_tells_right_from_wrong(space):
    schema, config = (
        json.loads(space.pipeline("schema").stdout),
        yaml.safe_load((REPOSITORY / "pipeline.yaml").read_text()),
    )
    assert schema == json.loads((REPOSITORY / "pipeline.schema.json").read_text()), (
        "pipeline schema > pipeline.schema.json"
    )
    jsonschema.validate(config, schema)
    config["datasets"]["mania7k"]["options"]["keys"] = 19
    with pytest.raises(jsonschema.ValidationError, match="19 is greater"):
        jsonschema.validate(config, schema)

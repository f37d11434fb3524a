import json
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pipeline import load_bundle
from pipeline.recipes.captions.pixels import read_image
from pipeline.recipes.protocol import Failed
from tests.support.workspace import Workspace

CAPTIONS = {"a.png": ["A dog, running!", "The dog's ball"], "b.png": ["A café"]}
PAIRS = [(name, text) for name, texts in CAPTIONS.items() for text in texts]


@pytest.fixture
def space(tmp_path):
    return Workspace(tmp_path, recipe="captions", options={"size": 4, "max_length": 6}, split={"val": 0})


def picture(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 9, 3), np.uint8))


def expected_pixels(image, size=4):
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).transpose(2, 0, 1) / 127.5 - 1


def sentences(space, split="train"):
    words = space.manifest.vocab("words")
    return [" ".join(words[each] for each in row if each) for row in space.read(split)["token_ids"]]


LISTINGS = {
    "annotations/captions_images.json": json.dumps(
        {
            "images": [{"id": name, "file_name": name} for name in CAPTIONS],
            "annotations": [{"image_id": name, "caption": text} for name, text in PAIRS],
        }
    ),
    "Flickr8k.token.txt": "".join(f"{name}#{at}\t{text}\r\n" for at, (name, text) in enumerate(PAIRS)),
    "captions.txt": "image,caption\n" + "".join(f'{name},"{text}"\n' for name, text in PAIRS),
    "results.csv": "image_name| comment_number| comment\n" + "".join(f"{name}| 0| {text}\n" for name, text in PAIRS),
    "images/metadata.jsonl": "\n".join(json.dumps({"file_name": n, "text": texts}) for n, texts in CAPTIONS.items()),
    "metadata.csv": "file_name;text\n" + "".join(f"images\\{name};{text}\n" for name, text in PAIRS),
    "sidecars": "",
}


@pytest.mark.parametrize("listing", LISTINGS)
def test_each_layout_gives_the_same_samples(space, listing):
    for folder in ("images", "annotations"):
        (space.source / folder).mkdir()
    (space.source / "README.txt").write_text("Some pictures.")
    (space.source / listing).write_text(LISTINGS[listing], "utf-16" if ".csv" in listing else "utf-8")
    for seed, (name, texts) in enumerate(CAPTIONS.items()):
        picture(seed).save(space.source / "images" / name)
        if listing == "sidecars":
            (space.source / "images" / name).with_suffix(".txt").write_text("\n".join(texts))
    space.build()
    assert space.outcomes() == {"images/a.png": "kept: None", "images/b.png": "kept: None"}
    assert sentences(space) == ["[start] a dog running [end]", "[start] the dogs ball [end]", "[start] a café [end]"]
    np.testing.assert_allclose(space.read()["image"], [expected_pixels(picture(seed)) for seed in (0, 0, 1)], atol=1e-6)


def test_a_caption_without_its_image_fails_unless_it_is_a_notice(space):
    picture().save(space.source / "a.png")
    for name in ("a", "README.dataset", "LICENSE-DATA", "classes_names", "b"):
        (space.source / f"{name}.txt").write_text("a car")
    space.configure(checks={"failure_count": "warn"}).build()
    assert list(space.outcomes()) == ["a.png", "b.txt"]


def test_words_go_by_frequency_and_a_cut_caption_keeps_its_end(space):
    picture().save(space.source / "a.png")
    (space.source / "a.txt").write_text("b a b b z y\nc b a\n...")
    verdict = space.configure(options={"max_length": 6, "vocab_size": 7}).build().checks["cut_rate"]
    assert space.manifest.vocab("words") == ["<PAD>", "<UNK>", "b", "[end]", "[start]", "a", "c"]
    assert sentences(space) == ["[start] b a b b [end]", "[start] c b a [end]"]
    assert (verdict.passed, space.ledger()["a.png"]["excluded_samples"]) == (False, 1)
    space.configure(options={"max_length": 6, "vocab_size": 4}).build()
    assert sentences(space)[1] == "[start] <UNK> <UNK> <UNK> [end]"
    x, _ = next(iter(load_bundle(space.store).train_loader))
    assert x["image"].shape == (2, 3, 299, 299)
    assert x["image"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (5, 5), 51), (51, 51, 51)),
        ("deep.png", Image.new("I;16", (5, 5), 51 * 257), (51, 51, 51)),
        ("whole.tif", Image.new("I", (5, 5), 51), (51, 51, 51)),
        ("float.tif", Image.new("F", (5, 5), 0.2), (51, 51, 51)),
        ("float-bytes.tif", Image.new("F", (5, 5), 51), (51, 51, 51)),
        ("cmyk.tif", Image.new("CMYK", (5, 5), (255, 0, 0, 0)), (0, 255, 255)),
        ("palette.gif", Image.new("RGB", (5, 5), (255, 0, 51)).convert("P"), (255, 0, 51)),
        ("alpha.png", Image.new("RGBA", (5, 5), (0, 0, 0, 51)), (204, 204, 204)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(space, name, image, colour):
    image.save(space.source / name)
    (space.source / name).with_suffix(".txt").write_text("plain")
    space.build()
    np.testing.assert_allclose(space.read()["image"][0], expected_pixels(Image.new("RGB", (5, 5), colour)), atol=1e-6)


@pytest.mark.parametrize(("tag", "old", "new", "shade"), [(258, 16, 12, 85), (262, 1, 0, 170)])
def test_a_grey_tiff_may_have_12_bits_or_white_as_zero(space, tag, old, new, shade):
    Image.new("I;16", (4, 4), 0x5555).save(path := space.source / "a.tif")
    entry = struct.Struct("<HHIH").pack
    path.write_bytes(path.read_bytes().replace(entry(tag, 3, 1, old), entry(tag, 3, 1, new)))
    assert np.unique(read_image(path)).tolist() == [shade]


def test_a_rotated_copy_is_upright_and_in_the_same_group(space):
    tag = Image.Exif()
    tag[0x0112] = 6
    picture().transpose(Image.Transpose.ROTATE_90).save(space.source / "a.png", exif=tag)
    picture().save(space.source / "b.bmp")
    (space.source / "metadata.csv").write_text("file_name,text\na.png,one\nb.bmp,two")
    space.build()
    np.testing.assert_allclose(space.read()["image"], [expected_pixels(picture())] * 2, atol=1e-6)
    assert len({row["group"] for row in space.ledger().values()}) == 1


def test_whatever_cannot_be_paired_or_read_is_in_the_ledger(space):
    for name in ("good.jpg", "cut.jpg", "alone.jpg", "../outside.jpg"):
        picture().resize((200, 200)).save(space.source / name)
    (space.source / "cut.jpg").write_bytes((space.source / "cut.jpg").read_bytes()[:900])
    (space.source / "page.jpg").write_text("<html>")
    names = ["good.jpg", "cut.jpg", "page.jpg", "gone.jpg", "../outside.jpg", ""]
    (space.source / "metadata.csv").write_text("file_name,text\n" + "".join(f"{name},words\n" for name in names))
    space.blocked("failure_count")
    assert {name: text.split(": ")[:2] for name, text in space.outcomes().items()} == {
        "../outside.jpg": ["failed", "image missing"],
        "alone.jpg": ["excluded", "no captions"],
        "cut.jpg": ["failed", "damaged image"],
        "gone.jpg": ["failed", "image missing"],
        "good.jpg": ["kept", "None"],
        "metadata.csv:6": ["failed", "no image"],
        "page.jpg": ["failed", "not an image"],
    }


def test_images_may_lie_elsewhere_and_a_broken_listing_blocks(space):
    (space.root / "photos/2024").mkdir(parents=True)
    picture().save(space.root / "photos/2024/a.png")
    (space.source / "captions.csv").write_text("image,caption\na.png,one")
    version = space.configure(options={"images": "photos"}).build().version
    (space.root / "photos").rename(space.root / "moved")
    assert space.configure(options={"images": "moved"}).build().version == version
    (space.source / "captions_2.json").write_text('{"images": [')
    assert "A whole file failed: captions_2.json" in space.configure(checks={"max_failed_fraction": 1}).blocked(
        "failure_count"
    )


def test_coco_has_all_its_captions_and_no_image_in_two_splits(corpus, space):
    space.configure(source=corpus / "captions/coco", split={"val": 0.2}).build()
    assert list(space.outcomes().values()) == ["kept: None"] * 100
    train, val = ([image.tobytes() for image in space.read(split)["image"]] for split in ("train", "val"))
    assert (len(train) + len(val), len({*train, *val}), set(train) & set(val)) == (500, 100, set())
    listings = {split: corpus / f"captions/coco/annotations/captions_{split}2017.json" for split in ("train", "val")}
    assert space.configure(source=listings, split={}).build().encoded == 0
    assert (len(sentences(space)), len(sentences(space, "val"))) == (250, 250)


def test_four_orientations_load_as_one_picture(corpus, space):
    for path in (corpus / "captions/exif").iterdir():
        shutil.copy(path, space.source)
        (space.source / path.name).with_suffix(".txt").write_text("a waterfall")
    space.configure(options={}).build()
    first, *others = space.read()["image"]
    assert len(others) == 3
    assert max(np.abs(each - first).mean() for each in others) < 0.03 < np.abs(first[:, ::-1] - first).mean() / 5


def test_a_missing_image_takes_no_namesake_from_another_folder(space):
    for seed, folder in enumerate(("cats", "dogs")):
        (space.source / folder).mkdir()
        picture(seed).save(space.source / folder / "1.png")
        (space.source / folder / "metadata.csv").write_text(f"file_name,text\n1.png,\"['a', 'b']\"\n2.png,{folder}")
    picture(2).save(space.source / "dogs/2.png")
    space.blocked("failure_count")
    assert {name: row["samples"] for name, row in space.ledger().items()} == {
        "2.png": 0,
        "cats/1.png": 2,
        "dogs/1.png": 2,
        "dogs/2.png": 1,
    }


@pytest.mark.parametrize(
    ("listings", "images", "missing"),
    [
        ({"": ["1.png", "more/1.png"]}, ["1.png"], ["more/1.png"]),
        ({"": ["1.png", "more/1.png"]}, ["more/1.png"], ["1.png"]),
        ({"": ["more/1.png", "more/2.png"]}, ["1.png", "more/2.png"], ["more/1.png"]),
        ({"a": ["1.png"], "b": ["1.png"], "c": ["1.png"]}, ["a/1.png"], ["1.png", "c/1.png"]),
        ({"": ["1.png"], "b": ["1.png", "2.png"]}, ["1.png", "b/2.png"], ["b/1.png"]),
    ],
)
def test_a_deleted_image_fails_and_its_captions_go_to_no_other(space, listings, images, missing):
    for seed, name in enumerate(images):
        (space.source / name).parent.mkdir(exist_ok=True)
        picture(seed).save(space.source / name)
    for folder, names in listings.items():
        (space.source / folder).mkdir(exist_ok=True)
        rows = [f"{name},in {folder} {at}" for at, name in enumerate(names)]
        (space.source / folder / "metadata.csv").write_text("\n".join(["file_name,text", *rows]))
    space.blocked("failure_count")
    assert [name for name, row in space.ledger().items() if row["status"] == "failed"] == missing
    assert max(row["samples"] for row in space.ledger().values()) == 1


@pytest.mark.parametrize("listing", ["metadata.csv", "de/metadata.csv"])
def test_a_path_finds_its_image_deeper_down_and_beside_another_listing(space, listing):
    (space.source / "en/en").mkdir(parents=True)
    (space.source / "de").mkdir()
    picture().save(space.source / "en/en/1.png")
    (space.source / "en/metadata.csv").write_text("file_name,text\nen/1.png,dog")
    (space.source / listing).write_text("file_name,text\nen/1.png,Hund")
    space.build()
    assert space.ledger()["en/en/1.png"]["samples"] == 2


@pytest.mark.parametrize("other", ["../images/A.png", "/home/bob/images/a.png", "C:\\images\\a.png"])
def test_a_listing_may_name_an_image_in_two_ways(space, other):
    for folder in ("images", "notes"):
        (space.source / folder).mkdir()
    picture().save(space.source / "images/a.png")
    (space.source / "notes/captions.csv").write_text(f"image,text\n../images/a.png,one\n{other},two")
    space.build()
    assert sentences(space) == ["[start] one [end]", "[start] two [end]"]


def test_a_caption_file_without_its_image_is_a_failure(space):
    picture().save(space.source / "a.png")
    for name in ("a", "b"):
        (space.source / f"{name}.txt").write_text("words")
    assert "b.txt: image missing" in space.blocked("failure_count")


def test_a_missing_image_takes_no_namesake_from_another_listings_folder(space):
    for seed, split in enumerate(("train", "val")):
        (space.source / split).mkdir()
        picture(seed).save(space.source / split / "1.png")
        (space.source / f"captions_{split}.csv").write_text(f"image,text\n1.png,{split}\n2.png,{split}")
    picture(2).save(space.source / "train/2.png")
    assert "2.png: image missing: captions_val.csv" in space.blocked("failure_count")
    assert space.ledger()["train/2.png"]["samples"] == 1
    (space.source / "val/1.png").rename(space.source / "val/3.png")  # Each name now means one image.
    (space.source / "captions_val.csv").write_text("image,text\n3.png,val\n2.png,val")
    space.build()
    assert space.ledger()["train/2.png"]["samples"] == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", json.dumps({"file_name": "a.png", "text": ["player #23 scores", "it's in"]})),
        (
            "metadata.csv",
            pd.DataFrame({"image": ["a.png"], "text": [np.array(["player #23 scores", "it's in"])]}).to_csv(),
        ),
    ],
)
def test_a_list_of_captions_is_not_misread(space, name, content):
    picture().save(space.source / "a.png")
    (space.source / name).write_text(content)
    space.build()
    assert sentences(space) == ["[start] player 23 scores [end]", "[start] its in [end]"]


def test_a_deep_images_transparent_shade_is_white_and_values_past_any_white_fail(tmp_path):
    Image.fromarray(np.array([[0, 257]], np.uint16)).save(tmp_path / "a.png", transparency=0)
    assert np.asarray(read_image(tmp_path / "a.png"))[0, :, 0].tolist() == [255, 1]
    Image.fromarray(np.array([[0.2] * 200 + [2.5]], np.float32)).save(tmp_path / "a.tif")
    assert np.asarray(read_image(tmp_path / "a.tif"))[0, -2:, 0].tolist() == [51, 255]
    Image.new("F", (2, 2), 1e6).save(tmp_path / "a.tif")
    with pytest.raises(Failed, match="unclear pixels"):
        read_image(tmp_path / "a.tif")


def test_tags_without_spaces_stay_apart(space):
    picture().save(space.source / "a.png")
    (space.source / "a.txt").write_text("1girl,solo;1,000 cats")
    space.build()
    assert sentences(space) == ["[start] 1girl solo 1000 cats [end]"]


def test_sidecars_may_differ_in_case_and_what_is_not_read_is_named(space):
    for seed, name in enumerate(("IMG_1", "b", "c", "d")):
        picture(seed).save(space.source / f"{name}.png")
    texts = {"img_1.txt": "one", "b.caption": "two", "c.txt": "old", "sample_submission.csv": "image,caption\nd.png,x"}
    for name, text in texts.items():
        (space.source / name).write_text(text)
    assert space.build().facts["catalog"]["not read"] == "1 file: sample_submission.csv"
    pd.DataFrame({"file_name": ["c.png"], "text": ["three"]}).to_parquet(space.source / "captions.parquet")
    assert space.build().facts["catalog"]["not read"] == "2 files: c.txt, sample_submission.csv"
    assert sentences(space) == [f"[start] {word} [end]" for word in ("one", "two", "three")]


def test_images_of_one_name_beside_two_named_listings_have_their_whole_paths(space):
    for seed, part in enumerate(("a", "b")):
        (space.source / part / "images").mkdir(parents=True)
        picture(seed).save(space.source / part / "images/0.png")
        (space.source / part / "metadata.csv").write_text(f"file_name,text\n0.png,{part}")
    space.configure(source="source/*/metadata.csv").build()
    assert list(space.ledger()) == ["a/images/0.png", "b/images/0.png"]

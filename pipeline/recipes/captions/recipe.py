"""The `captions` recipe: a record is an image, and a sample is one of its captions."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pydantic

from pipeline.decoding import composed, decode
from pipeline.recipes import limits
from pipeline.recipes.captions.pairing import IMAGES, pair
from pipeline.recipes.files import File
from pipeline.recipes.options import Location, Options
from pipeline.recipes.previews import Cell, Sample, enlarged, in_words
from pipeline.recipes.protocol import Chunk, Excluded, Failed, Recipe, Record, Unit
from pipeline.recipes.source import Source
from pipeline.store.fields import Affine, Field, Lookup, Span
from pipeline.store.version import Version

START, END = "[start]", "[end]"

_BETWEEN_WORDS = re.compile(r"(?<!\d),|,(?!\d)|[;\u3001\uff0c\uff1b]")  # Lists of tags often have no spaces.
_METADATA: dict[str, type] = {"width": int, "height": int, "caption_count": int, "captions": str}


class CaptionOptions(Options):
    images: Location | None = None
    size: int = pydantic.Field(299, ge=1, le=4096)
    max_length: int = pydantic.Field(40, ge=3, le=10_000)
    vocab_size: int = pydantic.Field(15_000, ge=4)


@cache
def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" or character in "$+<=>^`|~"


def words_of(caption: str) -> list[str]:
    return "".join(c for c in _BETWEEN_WORDS.sub(" ", composed(caption).lower()) if not _is_punctuation(c)).split()


def _lines(file: File) -> list[str]:
    limits.at_most(limits.CAPTION_BYTES, os.path.getsize(file.path), "file too large", "bytes of captions")
    return list(filter(str.strip, decode(file.read_bytes()).split("\n")))


class Captions(Recipe[CaptionOptions]):
    Options = CaptionOptions
    revision = 4
    keys = ("file", "pixels")
    metadata = _METADATA
    cuts = True
    unkeyed = ("images",)

    def units(self, source: Source) -> Iterable[Unit]:
        if self.serving:
            files = source.named_or_ending(*IMAGES)  # Uploads often have no ending.
            return (Unit(file.name, {"image": file}, {"captions": ["any"]}) for file in files)
        return pair(source, self.options.images)

    def fields(self) -> dict[str, Field]:
        size, words = self.options.size, Lookup("words", text=True, most=self.options.vocab_size, always=(START, END))
        return {
            "image": Field(
                "image",
                "float32",
                (3, size, size),
                span=Span("shown"),
                step=Affine(1 / 127.5, -1),
                stored="uint8",
                channels_last=True,
            ),
            "token_ids": Field("words", "int64", (self.options.max_length,), target=True, step=words),
        }

    def encode(self, unit: Unit) -> Iterator[Chunk]:
        from pipeline.recipes.captions.pixels import pixel_digest, read_image, square  # Only workers need Pillow.

        for verdict in (Failed, Excluded):
            if verdict.status in unit.data:
                raise verdict(unit.data[verdict.status])
        captions = unit.data.get("captions") or _lines(unit.files["captions"])
        if not (sentences := list(filter(None, map(words_of, captions)))):
            raise Excluded("no captions: they hold no words")
        file, length = unit.files["image"], self.options.max_length
        image, words = read_image(file.path), np.full((len(sentences), length), None, object)
        for row, sentence in zip(words, sentences, strict=True):
            row[: len(sentence) + 2] = [START, *sentence[: length - 2], END]
        record = Record(
            samples=len(sentences),
            keys={"file": file.sha256, "pixels": pixel_digest(image)},
            metadata={
                "width": image.width,
                "height": image.height,
                "caption_count": len(sentences),
                "captions": json.dumps([caption.strip() for caption in captions]),
            },
            excluded_samples=len(captions) - len(sentences),
            cut_samples=sum(len(sentence) + 2 > length for sentence in sentences),
            sample_reason="empty caption" if len(sentences) < len(captions) else None,
        )
        shown = np.zeros(len(sentences), np.int64)
        yield Chunk([record], {"image": square(image, self.options.size)[None], "shown": shown, "words": words})

    def preview(self, sample: Sample, version: Version) -> dict[str, Cell]:
        pixels = np.rint((np.moveaxis(sample["image"], 0, -1) + 1) * 127.5)
        return {"image": enlarged(pixels, 128), "caption": in_words(sample, version, "token_ids")}

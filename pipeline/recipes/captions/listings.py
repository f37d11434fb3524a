"""The files that say which captions belong to which image."""

import ast
import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pipeline.recipes.files import File
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.formats import PARQUET, open_text, read_rows
from pipeline.recipes.tabular.objects import check_document
from pipeline.recipes.tabular.rows import NoColumn, Wanted, lines_of

ENDINGS = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token", "metadata.parquet", "captions.parquet")

_IMAGE_COLUMNS = ("file_name", "filename", "image", "image_name", "image_path", "image_id", "path", "file")
_CAPTION_COLUMNS = ("caption", "captions", "text", "comment", "description")
_TOKEN_LINE = re.compile(r'(?!\{")(?:(.+?)#\d+[\t ]+(.*)|(.+?)#\d+\s*)')  # A line of JSON may have a #1 too.
_LITERAL = re.compile(r"""(?s)((['"])(?:(?!\2)[^\\]|\\.)*+\2?)(\s+(?=['"]))?""")


class Caption(NamedTuple):
    image: str
    """As the listing writes it."""
    text: str | None
    """None where the image is only listed."""


class Broken(NamedTuple):
    row: int
    reason: str


def is_promising(file: File) -> bool:
    """Whether a file's name says that it holds captions. Flickr8k has them twice, once reduced to lemmas."""
    name = posixpath.basename(file.name).lower()
    return bool(re.search(r"caption|^metadata\.|\.token(\.txt)?$", name)) and "lemma" not in name


def read_listing(file: File) -> Iterator[Caption | Broken]:
    """Raises NoColumn for a file that is something else, and Failed for one that is damaged."""
    if file.name.lower().endswith(PARQUET):
        return _rows(file)
    with open_text(file.path, file.name) as text:
        if file.name.lower().endswith(".json"):
            check_document(file.path)
            with suppress(ValueError, RecursionError):  # Reading it as rows will say what is wrong.
                if isinstance(document := json.load(text), dict) and "annotations" in document:
                    return iter(list(_coco(document)))
        elif _TOKEN_LINE.fullmatch(next((line for line in lines_of(text) if line.strip()), "").strip()):
            return _tokens(file)
    return _rows(file)


def _coco(document: dict[str, Any]) -> Iterator[Caption | Broken]:
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        if not any("caption" in each for each in document["annotations"]):
            raise NoColumn("no captions: its annotations are of another kind")
        yield from (Caption(name, None) for name in names.values())
        for number, each in enumerate(document["annotations"], 1):
            if (name := names.get(str(each.get("image_id")))) is None:
                yield Broken(number, f"unknown image: no image has the id {each.get('image_id')!r}")
            else:
                yield Caption(name, str(each.get("caption") or ""))
    except (KeyError, TypeError, AttributeError) as error:
        raise Failed(f"not COCO: its images need an id and a file_name ({type(error).__name__}: {error})") from error


def _tokens(file: File) -> Iterator[Caption | Broken]:
    with open_text(file.path, file.name) as text:
        for number, line in enumerate(filter(None, map(str.strip, lines_of(text))), 1):
            if match := _TOKEN_LINE.fullmatch(line):
                yield Caption(match[1] or match[3], match[2] or "")
            else:
                yield Broken(number, f"bad line: {line[:60]!r}, expected NAME#0, a tab and a caption")


def _rows(file: File) -> Iterator[Caption | Broken]:
    for rows in read_rows(file.path, file.name, Wanted(_CAPTION_COLUMNS)):
        image, caption = (
            next((n for n in names if rows.get(n) is not None), "") for names in (_IMAGE_COLUMNS, _CAPTION_COLUMNS)
        )
        if caption and not image:
            raise Wanted(_IMAGE_COLUMNS[:3]).lacking(rows.columns)
        for at, (name, cell) in enumerate(
            zip(rows.text(image).to_pylist(), rows.text(caption).to_pylist(), strict=True)
        ):
            if at in rows.broken or not (name or "").strip():
                yield Broken(rows.first + at, rows.broken.get(at, f"no image: {image!r} is empty"))
            elif all(isinstance(text, str | None) for text in _one_or_many(cell or "")):
                yield from (Caption(name.strip(), text) for text in _one_or_many(cell or ""))
            else:
                yield Broken(rows.first + at, f"bad captions: {caption!r} should be a text or a list of texts")


def _python_list(cell: str) -> Any:
    """numpy writes no commas, and Python would join its texts into one."""
    return ast.literal_eval(_LITERAL.sub(lambda found: found[1] + "," * bool(found[3]), cell))


def _one_or_many(cell: str) -> list[Any]:
    """A list is JSON or, from pandas, Python."""
    for parse in (json.loads, _python_list) if cell.startswith(('["', "['", "[{", "[]")) else ():
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            return [None, *parse(cell)]
    return [cell]

"""JSON and JSON Lines."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.rows import BLOCK_BYTES, INDEX, Rows, Wanted, column_names, lines_of, of_values


def check_document(path: str) -> None:
    limits.at_most(limits.DOCUMENT_BYTES, os.path.getsize(path), "file too large", "bytes", "Save it as JSON Lines")


def read_json(path: str, text: TextIO, wanted: Wanted) -> Iterator[Rows]:
    """JSON Lines or one document, whichever the ending says it is."""
    lines = filter(str.strip, text if os.path.getsize(path) <= limits.DOCUMENT_BYTES else lines_of(text))
    head = list(islice(lines, 10))
    if (
        len(head) > 1
        and any(line[0] == "{" and isinstance(_value(line), dict) for line in head)
        and head[0].strip()[0] != "["
    ):
        items: Iterable[tuple[Any, int]] = ((_value(line), len(line)) for line in chain(head, lines))
    else:
        check_document(path)
        whole = "".join(head) + text.read()
        objects = _objects(_value(whole), wanted) if head else []
        items = ((each, len(whole) // len(objects)) for each in objects)
    block, size = [], 0
    for item, length in items:
        block.append(item)
        if (size := size + length) >= BLOCK_BYTES:
            yield _of_objects(block)
            block, size = [], 0
    yield _of_objects(block)


def _value(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        return error


def _objects(document: Any, wanted: Wanted) -> list[Any]:
    """A list of rows, by itself or as an object's one list. Or an object of columns: lists, or as pandas writes."""
    if isinstance(document, ValueError):
        raise Failed(f"not JSON: {document}")
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if {"columns", "data"} <= document.keys() and all(isinstance(row, list) for row in document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    if isinstance(schema := document.get("schema"), dict) and schema.get("primaryKey") == [INDEX]:
        for row in (row for row in document.get("data") or () if isinstance(row, dict)):
            row.pop(INDEX, None)
    is_named = bool(wanted.columns) and wanted.is_in(document)
    if (is_named or len(document) > 1) and all(
        isinstance(each, dict) and (is_named or all(map(str.isdigit, each))) for each in document.values()
    ):
        labels = dict.fromkeys(label for column in document.values() for label in column)
        return [{name: column.get(label) for name, column in document.items()} for label in labels]
    lists = [each for each in document.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
    sizes = {len(each) if isinstance(each, list) else 0 for each in document.values()}
    if len(lists) < (len(document) if is_named else 1) and len(sizes) == 1 and all(sizes):
        return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]
    return lists[0] if len(lists) == 1 and not wanted.is_in(document) else [document]


def _of_objects(items: list[Any]) -> Rows:
    broken = {
        at: f"not JSON: {item.args[0]}" if isinstance(item, ValueError) else "not a row: expected a JSON object"
        for at, item in enumerate(items)
        if not isinstance(item, dict)
    }
    objects: list[dict[str, Any]] = [{} if at in broken else item for at, item in enumerate(items)]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    names = zip(column_names(keys), keys, strict=True)
    limits.at_most(limits.CELLS, len(keys) * len(items), "too many cells", f"in {len(keys):,} mostly empty columns")
    return of_values(len(items), {n: [each.get(key) for each in objects] for n, key in names if n}, broken=broken)

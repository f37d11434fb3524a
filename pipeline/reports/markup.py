"""Tables and messages as markdown and HTML, in which users' text stays text."""

import base64
import html
import io
import re
from collections.abc import Iterable

import numpy as np
from PIL import Image

from pipeline.errors import printable
from pipeline.recipes.previews import Cell
from pipeline.reports.pictures import Section

_LARGEST = 320
_STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em auto;max-width:70em;padding:0 1em}table{border-collapse:collapse}"
    "td,th{border-bottom:1px solid #ddd;padding:.4em .8em;text-align:left;white-space:pre-wrap;vertical-align:top}"
    "h2::first-letter{text-transform:uppercase}"
)


def _data_url(pixels: Cell) -> str:
    image, out = Image.fromarray(np.ascontiguousarray(pixels, np.uint8)), io.BytesIO()
    image.thumbnail((_LARGEST, _LARGEST))
    image.save(out, "PNG")
    return "data:image/png;base64," + base64.b64encode(out.getvalue()).decode()


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code_block(text: str) -> str:
    return f"{_ticks(text, 3)}\n{printable(text)}\n{_ticks(text, 3)}"


def _markdown(cell: Cell) -> str:
    if not isinstance(cell, str):
        return f"![]({_data_url(cell)})"
    text = printable(cell).replace("\n", " \u21b5 ").strip()
    if re.fullmatch(r"[\w ,()%.-]*", text) and not re.search(r"(?i)www\.|\b_|_\b", text):
        return text
    # Only code is safe from links, which markdown finds even in escaped text. A bar would still end the cell.
    return f"{_ticks(text, 1)} {text.replace('|', chr(0x2223))} {_ticks(text, 1)}"


def as_markdown(section: Section) -> str:
    header, *rows = (" | ".join(map(_markdown, row)) for row in (section.header, *section.rows))
    return "\n".join(f"| {line} |" for line in (header, " | ".join(["---"] * len(section.header)), *rows))


def _html(cell: Cell, tag: str) -> str:
    content = html.escape(printable(cell)) if isinstance(cell, str) else f'<img alt="" src="{_data_url(cell)}">'
    return f"<{tag}>{content}</{tag}>"


def as_page(title: str, sections: Iterable[Section]) -> str:
    parts = [
        '<!doctype html><meta charset="utf-8">',
        _html(title, "title"),
        f"<style>{_STYLE}</style>",
        _html(title, "h1"),
    ]
    for section in sections:
        lines = [(section.header, "th"), *((row, "td") for row in section.rows)]
        rows = "\n".join(f"<tr>{''.join(_html(cell, tag) for cell in row)}</tr>" for row, tag in lines)
        parts += [_html(section.title, "h2"), f"<table>{rows}</table>"]
    return "\n".join(parts) + "\n"

"""What one file shows of its columns."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.table.cells import READINGS, Cells, cells_of
from pipeline.recipes.table.numbers import Floats
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.table.rounding import precision
from pipeline.recipes.tabular.rows import Rows
from pipeline.store.records import fold
from pipeline.threads import threaded

MOST_CLASSES = 20
"""A label of whole numbers with more values than this is taken for a quantity."""

Tally = dict[str, Any]
"""Plain JSON. `combine` says how each part adds up."""

_SUMS, _LEAST, _SETS = ("filled", "parsed", "up", "down"), ("min",), ("values",)


def probe_file(blocks: Iterable[Rows], options: TableOptions) -> Tally:
    def probe(rows: Rows) -> Tally:
        return probe_block(rows, cells_of(rows, options), options)

    return reduce(combine, threaded(probe, blocks, pa.cpu_count()), {})


def combine(first: Tally, second: Tally) -> Tally:
    total = dict(first)
    for name, value in second.items():
        if name not in total:
            total[name] = value
        elif isinstance(value, dict):
            total[name] = combine(total[name], value)
        elif name in _SETS:
            total[name] = sorted({*total[name], *value})[: MOST_CLASSES + 1]
        else:
            total[name] = total[name] + value if name in _SUMS else (min if name in _LEAST else max)(total[name], value)
    return total


def magnitude(values: Tally) -> float:
    return float(max(abs(values.get("min", 0)), abs(values.get("max", 0))))


def probe_block(rows: Rows, cells: Mapping[str, Cells], options: TableOptions) -> Tally:
    columns = {name: _probe_column(each, fold(name) == fold(options.label)) for name, each in cells.items()}
    for name in rows.of_folders:
        columns[name]["folder"] = True
    for name, own in rows.uncalculated.items():
        if own:
            columns[name]["uncalculated"] = own[min(own)]
    return {"separator": rows.separator, "columns": columns}


def _probe_column(cells: Cells, is_label: bool) -> Tally:
    """`ways` has the values under each reading, and their count under any of a kind. `shows` names the readings
    that alone parse some cell. `unclear` has, by kind, a cell that its two readings take differently.
    `marks` is the punctuation of a date. `turns` counts how often short dates rise and fall from row to row."""
    tally: Tally = {"filled": int(np.count_nonzero(cells.filled)), "ways": {}, "shows": {}, "unclear": {}}
    plain, dates = cells.plain, dict[str, Floats]()
    if plain is not None and cells.shows_point():
        tally["ways"] = {".": _values(plain, is_label), "number": {"parsed": tally["filled"]}}
        tally["shows"]["."] = True
    else:
        for kind, ways in READINGS.items() if plain is None else [("number", READINGS["number"])]:
            read = [cells.read(way) for way in ways]
            parsed = [~np.isnan(values) for values in read]
            tally["ways"][kind] = {"parsed": int((parsed[0] | parsed[-1]).sum())}
            for at, way in enumerate(ways):
                if parsed[at].any():
                    same = at and read[at] is read[0]
                    tally["ways"][way] = tally["ways"][ways[0]] if same else _values(read[at], is_label)
                if (parsed[at] & ~parsed[at - 1]).any():
                    tally["shows"][way] = True
            if kind == "date" and (either := parsed[0] | parsed[-1]).any():
                tally["marks"] = re.sub(r"\w", "", cells.text[int(either.argmax())].as_py())
                dates = dict(zip(ways, read, strict=True))
            if len(rows := np.flatnonzero(parsed[0] & parsed[-1] & (read[0] != read[-1]))):
                tally["unclear"][kind] = cells.text[int(rows[0])].as_py()
    if dates and (other := cells.read_year_first()) is not None:
        tally["ways"]["ymd"] = _values(other, False)
        tally["turns"] = {way: _steps(values) for way, values in {"ymd": other, **dates}.items()}
    if any(not tally["ways"][way]["fractions"] for way in READINGS["number"] if way in tally["ways"]):
        tally["zeros"] = cells.has_leading_zeros()
    values = tally["ways"].get(".", {})
    if plain is not None and values.get("min", -1) >= 0 and values["max"] <= 1 and not values["fractions"]:
        tally["ways"]["boolean"] = values  # Another file may write them as words.
    if not cells.is_text and tally["filled"]:
        tally["typed"] = True
    if cells.is_float32:
        tally["float32"] = True
    if is_label and plain is None:
        tally["values"] = sorted(pc.unique(cells.texts[0].drop_null()).to_pylist())[:3]
    return tally


def _steps(values: Floats) -> Tally:
    steps = np.diff(values[~np.isnan(values)])
    return {"up": int((steps > 0).sum()), "down": int((steps < 0).sum())}


def _values(values: Floats, is_label: bool) -> Tally:
    parsed = len(values)
    if not (finite := np.isfinite(values)).all():
        parsed, values = int((~np.isnan(values)).sum()), values[finite]
    with np.errstate(over="ignore"):
        tally: Tally = {
            "parsed": parsed,
            "fractions": bool((has_fraction := values != np.rint(values)).any()),
            "inexact": bool((values != values.astype(np.float32)).any()),
        }
    if len(values):
        tally |= {"min": float(values.min()), "max": float(values.max())}
    if tally["fractions"]:
        tally |= precision(values, has_fraction)
    return tally | ({"values": np.unique(values)[: MOST_CLASSES + 1].tolist()} if is_label else {})

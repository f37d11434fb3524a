"""Rows that a caller holds in memory, as a file that the readers take."""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.recipes.table.roles import column_of
from pipeline.store.fields import Fields, Scale
from pipeline.store.records import fold


def is_table(source: Any) -> bool:
    """Of Arrow or pandas."""
    return isinstance(source, pa.Table) or hasattr(source, "to_parquet")


def write_rows(rows: Any, folder: Path, fields: Fields) -> Path:
    """`rows` are a table or a list of dicts, from which those fields are to be made."""
    path = folder / ("rows.parquet" if is_table(rows) else "rows.json")
    if isinstance(rows, pa.Table):
        pq.write_table(rows, path)
    elif is_table(rows):
        _writable(rows, fields).to_parquet(path, index=False)
    else:
        path.write_text(json.dumps(rows, default=_as_json))
    return path


def _writable(frame: Any, fields: Fields) -> Any:
    """Parquet refuses a column of mixed types, so those become text."""
    numeric = {fold(name) for field in fields.values() if isinstance(field.step, Scale) for name in field.columns}
    needed = {fold(column_of(name)) for field in fields.values() for name in field.columns}
    lacking = needed.difference(fold(str(name)) for name in frame.columns)
    frame = frame.reset_index([name for name in frame.index.names if name and fold(str(name)) in lacking])
    for name in (name for name, kind in frame.dtypes.items() if kind == "object"):
        if (cells := frame[name]).dropna().map(type).nunique() > 1:
            frame[name] = (cells.map(_without_mark) if fold(str(name)) in numeric else cells).astype("string")
    return frame


def _without_mark(cell: Any) -> Any:
    """1.125 as 1125e-3, which is the same under a decimal comma."""
    if not (isinstance(cell, float) and np.isfinite(cell)):
        return cell
    sign, digits, exponent = Decimal(str(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _as_json(value: Any) -> Any:
    """As a DataFrame's Parquet would hold it."""
    import pandas as pd

    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if pd.isna(value) is True:
        return None
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    if isinstance(value, np.integer):
        return int(value)
    return float(str(value)) if isinstance(value, np.floating | Decimal) else str(value)

"""Reads the CSV files in which users list the records of each split."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from pipeline.decoding import decode
from pipeline.errors import ConfigError

_COLUMN = "sample_id"
_HEADER_WITHIN = 50  # Rows.


def read_ids(path: Path, setting: str) -> list[str]:
    """The file's ids, each once. The header is the first row that names the column, and it shows the separator."""
    try:
        text = decode(path.read_bytes())
        for separator in ",;\t|":
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
            for _, row in zip(range(_HEADER_WITHIN), rows, strict=False):
                header = [cell.strip(' "').casefold() for cell in row]
                if _COLUMN in header:
                    return _ids(rows, header, separator)
    except OSError as error:
        raise ConfigError(f"{setting}: {path} can't be read: {error.strerror}.") from error
    except (csv.Error, ValueError) as error:
        raise ConfigError(f"{setting}: {path}, line {rows.line_num}: {error}.") from error
    first = text.strip().partition("\n")[0].strip()
    raise ConfigError(f"{setting}: {path} has no {_COLUMN} column. Its first line is {first[:80]!r}.")


def _ids(rows: Iterable[list[str]], header: list[str], separator: str) -> list[str]:
    ids, at = dict[str, None](), header.index(_COLUMN)
    for row in rows:
        if len(header) == 1:  # A plain list, in which a title's commas may well be unquoted.
            row = [separator.join(row)]
        elif any(cell.strip() for cell in row[len(header) :]):
            raise ValueError(f"{len(row)} cells under a header of {len(header)}; quote ids that hold {separator!r}")
        if at < len(row) and (name := row[at].strip()):
            if "\n" in name:
                raise ValueError("a quote was opened and not closed")
            ids[name] = None
    return list(ids)

"""Text as seconds since 1970, with the day, the month or the year first. A time without a zone is UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.table.numbers import Floats
from pipeline.store.tables import distinct, numbers

MONTHS, WEEKDAYS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", "mon|tue|wed|thu|fri|sat|sun"

_MONTH = rf"(?:{MONTHS})[a-z]{{0,6}}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)|\d{{4}}-\d\d"
    rf"|(?:{_DAY}[-/. ]+{_MONTH}|{_MONTH}[-/ ]+{_DAY})[-/, ]+(?:\d{{4}}|\d\d)"
)
_PATTERN = (
    rf"(?i)^(?:(?:{WEEKDAYS})[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?"
    r"\s?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_CLEAR = ("%Y %m %d", "%Y %m", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
_ORDERS = {"dmy": "%d %m", "mdy": "%m %d"}
SHORT = r"^\d\d[-/.]\d\d?[-/.]\d\d(?:\D|$)"
"""A date whose year may stand at either end."""


def parse_dates(text: pa.Array, order: str, year_first: bool) -> Floats:
    """`year_first` is about years of two digits."""
    parts, result = pc.extract_regex(text, _PATTERN), np.full(len(text), np.nan)
    if parts.null_count == len(parts):
        return result
    found, parts = numbers(parts.is_valid()), parts.drop_null()
    dates, date = distinct(parts.field("date"))
    hour, minute, second, zone_hour, zone_minute = (
        numbers(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pc.utf8_lower(parts.field("half"))
    hour = np.where(numbers(pc.equal(half, "")), hour, hour % 12 + 12 * numbers(pc.equal(half, "pm")))
    zone = (zone_hour * 3600 + zone_minute * 60) * np.where(numbers(pc.equal(parts.field("sign"), "-")), -1, 1)
    days = _days(dates, (*_CLEAR, f"{_ORDERS[order]} %Y", "%y %m %d" if year_first else f"{_ORDERS[order]} %y"))
    result[found] = days[date] + np.where(hour <= 24, hour, np.nan) * 3600 + minute * 60 + second - zone
    return result


def _days(dates: pa.Array, layouts: tuple[str, ...]) -> Floats:
    import pandas as pd  # Arrow's own strptime takes 30 February for a day in March.

    written = pd.Series(dates.to_pylist(), dtype=object)
    words = written.str.replace(r"(?i)(?<=\d)(st|nd|rd|th)|(?<=[a-z]{3})[a-z]+", "", regex=True)
    words = words.str.replace(r"[-/., ]+", " ", regex=True)
    year_first, seconds = np.asarray(written.str.match(r"\d{4}"), bool), np.full(len(dates), np.nan)
    for layout in layouts:
        if (rows := np.isnan(seconds) & (year_first == layout.startswith("%Y"))).any():
            parsed = pd.to_datetime(words[rows], format=layout, errors="coerce")
            seconds[rows] = (parsed - pd.Timestamp(0).as_unit("s")).dt.total_seconds()
    return seconds

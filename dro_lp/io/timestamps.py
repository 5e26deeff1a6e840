"""The step column: numbers, dates or times, as numbers that order an episode's rows."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from dro_lp.core.arrays import Floats, Ints
from dro_lp.io.cells import find_matches, format_cells, select_texts
from dro_lp.io.table import Column
from dro_lp.io.values import INTEGER_TYPES, parse_numbers
from dro_lp.mdp.factorize import narrow_integers

_REMEDY = "Fix the row, or pass step=None to keep the rows' order."
_TIME_LIKE = re.compile(r"\d[-/:]\d|\..*\.|[A-Za-z]{3}")
_DATE_AND_TIME = re.compile(r"(?s)(.*?)([, T]*)(\d\d?:\d\d.*)?\Z")
_AMBIGUOUS_DATE = r"^\s*([0-9][0-9]?)[-/]([0-9][0-9]?)[-/][0-9][0-9]"
_DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y")
_MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y-%m", "%B %Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y"),
)
_TIME_FORMATS = (
    *("%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%#z", "%H:%M%#z", "%H:%M:%S%.f UTC", "%H:%M UTC"),
    *("%I:%M %p", "%I:%M:%S %p"),
)
_EPOCH = datetime(1970, 1, 1)
# %Y also accepts a two-digit year, as a year of the first century.
_MIN_SECONDS = (datetime(1000, 1, 1) - _EPOCH).total_seconds()


def is_temporal(cells: pl.Series) -> bool:
    """Return whether the first cell is a date or a time, and not a number."""
    return cells.dtype.is_temporal() or bool(_TIME_LIKE.search(str(cells[0])))


def parse_steps(column: Column, decimal: str | None, day_first: bool | None) -> Floats | Ints:
    """Return the numbers, or the times in seconds."""
    cells = column.cells
    if cells.dtype in INTEGER_TYPES and not cells.has_nulls():
        return narrow_integers(cells.to_numpy())
    if not is_temporal(cells):
        values = parse_numbers(column, decimal, _REMEDY)
        column.reject_cells(np.abs(values) > 1e20, "too large for a step", _REMEDY)
        return values
    if (day_first := infer_day_first(column, day_first)) is None and not cells.dtype.is_temporal():
        column.reject_cells(
            find_matches(select_texts(cells), _AMBIGUOUS_DATE),
            "and no row shows whether the day or the month comes first",
            "Pass day_first=True or day_first=False.",
        )
    seconds = parse_times(cells, bool(day_first))
    column.reject_cells(np.isnan(seconds), "not a date or a time such as 2024-01-31 08:30", _REMEDY)
    return seconds


def infer_day_first(column: Column, day_first: bool | None) -> bool | None:
    """Return `day_first` if it is given, or else what the first date with a day above 12 shows."""

    def infer_from_date(text: str) -> bool | None:
        first, second = map(int, re.findall(_AMBIGUOUS_DATE, text)[0])
        return first > 12 if max(first, second) > 12 else None

    is_settled = day_first is not None or column.cells.dtype.is_temporal()
    return day_first if is_settled else column.infer_notation(_AMBIGUOUS_DATE, infer_from_date)


def parse_times(cells: pl.Series, day_first: bool) -> Floats:
    """Return seconds since 1970, or since midnight. Missing cells are NaN.

    So is the first invalid cell, and every later cell that needs a new format.
    """
    if cells.dtype == pl.Time:
        return cells.to_physical().to_numpy() / 1e9
    if cells.dtype.is_temporal():
        is_duration = cells.dtype == pl.Duration
        return (cells.dt.total_microseconds() if is_duration else cells.dt.epoch("us")).to_numpy() / 1e6
    if cells.dtype.is_object():
        times = [_EPOCH + cell if isinstance(cell, timedelta) else cell for cell in cells.to_list()]
        cells = pl.Series(times, dtype=pl.Object)
    texts = format_cells(cells).str.strip_chars()
    date_formats = (*_DATE_FORMATS, *(_DAY_FIRST_FORMATS if day_first else _MONTH_FIRST_FORMATS))
    seconds, unparsed = np.full(len(texts), np.nan), np.flatnonzero(find_matches(texts, "."))
    # Each iteration parses every text that has the format of the first unparsed row.
    while len(unparsed) and (time_format := _find_format(texts[int(unparsed[0])], date_formats)):
        seconds[unparsed] = _apply_format(texts.gather(unparsed), time_format)
        unparsed = unparsed[np.isnan(seconds[unparsed]) & np.isfinite(seconds[unparsed[0]])]
    return seconds


def _find_format(text: str, date_formats: Sequence[str]) -> str | None:
    def find_match(part: str, formats: Sequence[str]) -> str | None:
        return next((each for each in formats if np.isfinite(_apply_format(pl.Series([part]), each))), None)

    date, separator, time = _DATE_AND_TIME.findall(text)[0]
    formats = date and find_match(date, date_formats), time and find_match(time, _TIME_FORMATS)
    return separator.join(map(str, formats)) if any(formats) and None not in formats else None


def _apply_format(texts: pl.Series, time_format: str) -> Floats:
    if "%d" not in time_format:
        prefix, prefix_format = ("1 ", "%d ") if "%Y" in time_format else ("1970-01-01 ", "%Y-%m-%d ")
        texts, time_format = prefix + texts, prefix_format + time_format
    seconds = texts.str.to_datetime(time_format, time_unit="us", strict=False).dt.epoch("us").to_numpy() / 1e6
    return np.where(seconds >= _MIN_SECONDS, seconds, np.nan)

"""Cells as Python values, and their conversion to and from Polars series."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl

from dro_lp.core.arrays import Bools
from dro_lp.core.labels import Label, to_python_label

# An integer without padding, or as a float column prints it. 007 is not one.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0)?")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b-\u200f\u2060\ufeff]")
_NATIVE_TYPES = (bool, int, float, str, date, datetime, time, timedelta)


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def format_label(label: Label) -> str:
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def normalize_label(text: str) -> str:
    """Remove differences that do not print: outer whitespace, no-break spaces and Unicode composition."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def casefold_label(text: str) -> str:
    """Remove the differences that typing errors make: case, a final full stop and invisible characters."""
    text = text if text.isprintable() else _INVISIBLE.sub("", text)
    return unicodedata.normalize("NFKC", text).strip().casefold().rstrip(".")


def parse_integer(cell: object) -> int | None:
    if type(cell) is int:
        return cell
    return int(match[1]) if (match := _INTEGER.fullmatch(format_label(cell))) else None


def build_series(cells: Sequence[object]) -> pl.Series:
    """Return a typed series if the cells have one scalar type, else a series of objects."""
    if len(types := set(map(type, cells)) - {type(None)}) == 1 and types.pop() in _NATIVE_TYPES:
        with suppress(OverflowError, TypeError, ValueError, pl.exceptions.PolarsError):
            return pl.Series(cells)
    return pl.Series(cells, dtype=pl.Object)


def standardize_series(cells: pl.Series) -> pl.Series:
    """Return all text as String, and narrow floats as the decimals that they print as."""
    if cells.dtype == pl.Float32:
        return cells.cast(pl.String).cast(pl.Float64)
    if cells.dtype == pl.Float16:
        return pl.Series(cells.to_numpy().astype(str).astype(float))
    if isinstance(cells.dtype, pl.Categorical | pl.Enum | pl.Binary):
        with suppress(pl.exceptions.PolarsError):  # Bytes that are not text, such as UUIDs, remain bytes.
            return cells.cast(pl.String)
    return cells


def has_python_cells(cells: pl.Series) -> bool:
    """Return whether Polars can neither compare nor print the cells."""
    return cells.dtype.is_object() or cells.dtype.is_nested() or cells.dtype == pl.Binary


def list_labels(cells: pl.Series) -> list[Label]:
    """Return the cells as hashable Python values. A vector becomes a tuple."""
    return list(map(_make_hashable, cells.to_list())) if has_python_cells(cells) else cells.to_list()


def _make_hashable(cell: object) -> Label:
    if isinstance(cell, list | tuple | np.ndarray):
        return tuple(map(_make_hashable, cell))
    return str(cell) if isinstance(cell, dict | set) else to_python_label(cell)


def format_cells(cells: pl.Series) -> pl.Series:
    if not has_python_cells(cells) and cells.dtype != pl.Duration:
        return cells.cast(pl.String)
    texts = [None if cell is None else format_label(cell) for cell in list_labels(cells)]
    return pl.Series(texts, dtype=pl.String)


def select_texts(cells: pl.Series) -> pl.Series:
    """Return the cells that are text, and null for the others."""
    if cells.dtype == pl.String:
        return cells
    return pl.Series([cell if isinstance(cell, str) else None for cell in cells.to_list()], dtype=pl.String)


def normalize_texts(texts: pl.Series) -> pl.Series:
    """Apply `normalize_label` to each cell."""
    if not texts.str.contains("[^ -~]|^ | $").any():
        return texts
    return texts.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True).str.strip_chars()


def find_matches(texts: pl.Series, pattern: str) -> Bools:
    return texts.str.contains(pattern).fill_null(False).to_numpy()


def find_blanks(cells: pl.Series) -> Bools:
    # Text that starts with a visible ASCII character is not blank.
    if cells.dtype == pl.String and not "!" <= str(cells.min()) <= str(cells.max()) < "\x7f":
        return ~find_matches(cells, r"\S")
    if cells.dtype.is_object():
        return np.array([*map(is_blank, cells.to_list())], bool)
    if cells.dtype.is_float():
        return np.isnan(cells.to_numpy())
    return cells.is_null().to_numpy() if cells.has_nulls() else np.zeros(len(cells), bool)

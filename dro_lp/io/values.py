"""Columns of numbers, flags and ids, in any of the usual notations."""

import re
from decimal import Decimal
from numbers import Real

import numpy as np
import polars as pl

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.io.cells import find_blanks, find_matches, format_cells, normalize_texts, select_texts
from dro_lp.io.table import Column

INTEGER_TYPES = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
# The characters that may group thousands, for each decimal mark.
_GROUP_MARKS = {".": ", \u00a0\u202f'’", ",": ". \u00a0\u202f'’"}
_MANTISSA = r"([0-9]+|[1-9][0-9]?[0-9]?([{0}][0-9]{{3}})+)([{1}][0-9]*)?|[{1}][0-9]+"
_NUMBER = rf"^\s*[-+−]?({_MANTISSA})([eE][-+−]?[0-9]+)?\s*$"
_NOTATIONS = {mark: _NUMBER.format(group_marks, mark) for mark, group_marks in _GROUP_MARKS.items()}
_FALSE, _TRUE = "false|f|no|n|falsch|faux|falso|0([.,]0+)?", "true|t|yes|y|wahr|vrai|verdadero|1([.,]0+)?"


def parse_numbers(
    column: Column, decimal: str | None = None, remedy: str = "Fix the row.", is_required: Bools | bool = True
) -> Floats:
    """Return finite numbers, and NaN for the missing cells that are not required.

    The default decimal mark is that of the column's first cell that only one mark fits.
    """
    cells = column.cells
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        values = cells.cast(pl.Float64).to_numpy()
    else:
        texts = select_texts(cells)
        if (decimal := decimal or column.infer_notation("[.,]", _infer_decimal_mark)) is None:
            pattern = rf"^\s*[-+−]?[0-9]+[,{'.' * column.table.may_use_decimal_comma}][0-9]{{3}}\s*$"
            column.reject_cells(
                find_matches(texts, pattern),
                "where the mark may stand for decimals or thousands",
                "Write it with four decimals or without the mark, or for a log pass decimal=.",
            )
        values = convert_texts(texts, decimal or ".")
    if cells.dtype.is_object():
        values = np.array([*map(_convert_number, cells.to_list(), values, strict=True)])
    if not (is_finite := np.isfinite(values)).all():
        reason = "not a number" + " like the others, with a decimal comma" * (decimal == ",")
        column.reject_cells(~is_finite & is_required, reason, remedy)
    return values


def convert_texts(texts: pl.Series, mark: str) -> Floats:
    """Return the numbers that `texts` spell with this decimal mark, and NaN for the other cells."""
    # Most columns have no group marks or spaces, and need only a cast.
    plain = texts if mark == "." else texts.str.replace_many({",": ".", ".": "?"})
    if not (values := plain.cast(pl.Float64, strict=False)).has_nulls():
        return values.to_numpy()
    digits = texts.str.replace_many(dict.fromkeys(_GROUP_MARKS[mark], "") | {mark: ".", "−": "-"})
    values = digits.str.strip_chars().cast(pl.Float64, strict=False)
    return np.where(find_matches(texts, _NOTATIONS[mark]), values.to_numpy(), np.nan)


def _infer_decimal_mark(text: str) -> str | None:
    marks = [mark for mark, notation in _NOTATIONS.items() if re.match(notation, text)]
    return marks[0] if len(marks) == 1 else None


def _convert_number(cell: object, default: float) -> float:
    # Through text, a narrow float is the decimal that it prints as, and a huge integer is infinite.
    if isinstance(cell, np.floating) or type(cell) is int:
        return float(str(cell))
    return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else default


def classify_flags(cells: pl.Series) -> Ints:
    """Return 1 for true, 0 for false, and −1 for any other cell."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        values = cells.cast(pl.Float64).to_numpy()
        return np.int8(2) * (values == 1) + (values == 0) - np.int8(1)
    texts = format_cells(cells).fill_null("")
    words = {text: text.strip().lower() for text in texts.unique()}
    flags = [1 if re.fullmatch(_TRUE, x) else 0 if re.fullmatch(_FALSE, x) else -1 for x in words.values()]
    return texts.replace_strict(list(words), flags, return_dtype=pl.Int8).to_numpy()


def parse_flags(column: Column) -> Bools:
    flags = classify_flags(column.cells)
    column.reject_cells(flags < 0, "neither true nor false", "Write true or false, yes or no, or 1 or 0.")
    return flags > 0


def parse_ids(column: Column) -> Ints:
    """Return the integer, or else a 64-bit hash of the text. An id has one value in every format."""
    if column.cells.dtype in INTEGER_TYPES and not column.cells.has_nulls():
        return column.cells.to_numpy()
    column.reject_cells(find_blanks(column.cells))
    run_lengths, texts = format_cells(column.cells).rle().struct.unnest()
    texts = normalize_texts(texts)
    digits = texts.str.strip_suffix(".0")
    integers = digits.cast(pl.Int64, strict=False)
    is_integer = integers.cast(pl.String).eq_missing(digits)
    ids = integers.zip_with(is_integer, texts.hash().reinterpret(signed=True))
    return np.repeat(ids.to_numpy(), run_lengths.to_numpy())

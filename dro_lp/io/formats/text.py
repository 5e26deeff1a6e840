"""CSV, TSV and JSON Lines, compressed or not.

Polars parses each chunk of lines that is regular. `csv` or `json` parses the others, and locates errors.
"""

import bz2
import csv
import gzip
import json
import lzma
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import StringIO
from itertools import chain, filterfalse, islice
from typing import IO, cast

import numpy as np
import polars as pl

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.io.cells import build_series, find_blanks, is_blank
from dro_lp.io.sources import File
from dro_lp.io.table import Block, Table, build_block, normalize_name, quote_cell, score_header

MAX_ROW_BYTES = 1 << 26
# The number of rows of titles and notes that may precede the header.
MAX_TITLE_ROWS = 100
DECOMPRESSORS: dict[str, Callable[..., IO]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODINGS = ["utf_8", "cp1252", "utf_16"]
# A chunk has this many characters for each row of a batch, so that by default it fits in the cache.
_CHARACTERS_PER_ROW = 8
# The header and the encoding are read from this many characters and bytes.
_SAMPLE_SIZE = 1 << 19
# The keys of this many JSON objects form the header.
_SAMPLE_OBJECT_COUNT = 1_000


def _make_opener(file: File) -> Callable[[], IO[str]]:
    """Return a function that opens `file` as text. The first block that is not ASCII gives the encoding."""
    opener, encoding = partial(DECOMPRESSORS.get(file.path.suffix.lower(), open), file.path), "utf_8"
    with opener("rb") as stream:
        sample = next(filterfalse(bytes.isascii, iter(lambda: stream.read(_SAMPLE_SIZE), b"")), b"")
        # The sample must not end inside a character. UTF-16 has zero bytes, and an even size.
        sample += b"" if b"\0" in sample else stream.readline(_SAMPLE_SIZE)
    if sample:
        from charset_normalizer import from_bytes

        matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
        # The library's own ranking takes some short UTF-8 files, such as one with a € sign, for Windows-1252.
        match = min(matches, key=lambda each: (not each.bom, _ENCODINGS.index(each.encoding)), default=None)
        if match is None or ((encoding := match.encoding) == "utf_16" and not match.bom):
            raise InputError(f"{file.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it in UTF-8.")
    return partial(opener, "rt", encoding=encoding.replace("utf_8", "utf_8_sig"), newline="")


def _read_chunk(stream: IO[str], size: int, file: File) -> str:
    """Return whole lines of about `size` characters in all."""
    text, rest = stream.read(size), stream.readline(MAX_ROW_BYTES + 1)
    remedy = "Put each row on a line."
    validation.check_limit(f"The length of a line of {file.name}", len(rest), MAX_ROW_BYTES, remedy)
    return text + rest


def _read_first_lines(open_text: Callable[[], IO[str]], line_count: int, file: File) -> list[str]:
    with open_text() as stream:
        lines = list(islice(StringIO(_read_chunk(stream, _SAMPLE_SIZE, file), newline=""), line_count))
    if all(map(is_blank, lines)):
        raise InputError(f"{file.name} is empty. It needs a header and rows.")
    return lines


def open_delimited(file: File, expected_names: Collection[str]) -> Table:
    open_text = _make_opener(file)
    lines = _read_first_lines(open_text, 2 * MAX_TITLE_ROWS, file)
    title_count, separator = _find_header(lines, expected_names)
    records = csv.reader(lines[title_count:], delimiter=separator, skipinitialspace=True)
    header = next(records)
    header_size = sum(map(len, lines[: title_count + records.line_num]))
    sample = [cells for cells in records if "".join(cells).strip()] or [header]
    # Some programs end every row with a separator, but not the header, or the other way round.
    if all(map(is_blank, [*header[len(sample[0]) :], *sample[0][len(header) :]])):
        header = (header + [""] * len(sample[0]))[: len(sample[0])]
    integers = {i for i, cells in enumerate(zip(*sample, strict=False)) if all(map(str.isdecimal, cells))}

    def read_blocks(columns: Collection[int], batch_size: int) -> Iterator[Block]:
        row = title_count + 2  # Rows are numbered as in a spreadsheet, from the top of the file.
        with open_text() as stream:
            stream.read(header_size)
            while chunk := _read_chunk(stream, batch_size * _CHARACTERS_PER_ROW, file):
                if (frame := _parse_regular_chunk(chunk, separator, len(header), integers)) is not None:
                    yield _drop_empty_rows(frame, row, columns)
                    row += len(frame)
                else:
                    parsed = list(_parse_records(chunk, stream, separator, header, file, row))
                    yield build_block(parsed, columns)
                    row += len(parsed)

    return Table(file.name, header, read_blocks, may_use_decimal_comma=separator == ";")


def _find_header(lines: Sequence[str], expected_names: Collection[str]) -> tuple[int, str]:
    """Return the index of the header's first line, and the separator."""
    scores: dict[tuple[int, str], tuple[int, ...]] = {}
    keyword, has_names = re.compile("|".join(map(re.escape, sorted(expected_names)))), False
    for index, line in enumerate(lines[: MAX_TITLE_ROWS + 1]):
        if has_names and not keyword.search(normalize_name(line)):
            continue  # It cannot score higher than an earlier line.
        for separator in [mark for mark in ",;\t|" if mark in line] or [","] * bool(line.strip()):
            cells = next(csv.reader(islice(lines, index, None), delimiter=separator, skipinitialspace=True))
            scores[index, separator] = (*score_header(cells, expected_names), -index, len(cells))
            has_names |= bool(scores[index, separator][1])
    return max(scores, key=scores.__getitem__, default=(0, ","))


def _parse_regular_chunk(chunk: str, separator: str, width: int, integers: set[int]) -> pl.DataFrame | None:
    """Return columns of text or integers, or None if a row is ragged or a quote could be misread.

    Integers parse faster than text, and lose nothing unless a cell is spelled like 007 or +7. `integers` has
    the columns to try as such, and is cleared once one of them has other cells.
    """
    # Without a header line, Polars would take a chunk that starts with x^ for zlib data.
    header, chunk = separator.join(map(str, range(width))) + "\n", chunk + "\n" * (chunk[-1] != "\n")
    schema = {str(index): pl.UInt32 if index in integers else pl.String for index in range(width)}
    with suppress(pl.exceptions.PolarsError):
        frame = pl.read_csv(data := (header + chunk).encode(), separator=separator, schema=schema).rechunk()
        # Polars pads a short row with nulls. Otherwise, plain cells account for every byte.
        is_plain = '"' not in chunk and "\r" not in chunk and not frame.to_series(-1).has_nulls()
        if is_plain and sum(map(_count_bytes, frame)) + frame.height * width == len(data) - len(header):
            return frame
        text, integer = rf'(?:"(?:[^"]|"")*"|[^"{separator}\r\n]*)', '(?:|0|[1-9][0-9]*|"(?:|0|[1-9][0-9]*)")'
        row = f"[{separator}]".join(integer if index in integers else text for index in range(width))
        if pl.Series([chunk]).str.contains(rf"\A(?:(?:{row})?\r?\n)*\z").item():
            return frame
    if not integers:
        return None
    integers.clear()
    return _parse_regular_chunk(chunk, separator, width, integers)


def _count_bytes(cells: pl.Series) -> int:
    if cells.dtype == pl.String:
        return int(cells.str.len_bytes().sum())
    values = cells.to_numpy()  # A null becomes NaN.
    powers = range(1, len(str(cells.max() or 0)))
    return cells.count() + sum(int(np.count_nonzero(values >= 10**power)) for power in powers)


def _drop_empty_rows(frame: pl.DataFrame, first_row: int, columns: Collection[int]) -> Block:
    row_numbers, is_empty = range(first_row, first_row + len(frame)), np.ones(len(frame), bool)
    for cells in sorted(frame, key=lambda cells: cells.dtype == pl.String):
        if not (is_empty := is_empty & find_blanks(cells)).any():
            return row_numbers, {index: frame.to_series(index) for index in columns}
    kept = np.flatnonzero(~is_empty)
    return cast(Sequence[int], first_row + kept), {index: frame.to_series(index)[kept] for index in columns}


def _parse_records(
    chunk: str, later_lines: Iterable[str], separator: str, header: Sequence[str], file: File, row: int
) -> Iterator[tuple[int, list[str]]]:
    lines, width = list(StringIO(chunk, newline="")), len(header)
    # A quoted cell may continue past the chunk.
    reader = csv.reader(chain(lines, later_lines), delimiter=separator, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        location = f"{file.name}, row {row:,}"
        try:
            cells = next(reader)
        except csv.Error as error:
            remedy = "Close the quote, and double any quote inside it."
            raise InputError(f"{location}: a quoted cell does not end properly ({error}). {remedy}") from None
        # Even an extra empty cell is an error: a stray separator may have shifted the other cells.
        if len(cells) != width and not all(map(is_blank, cells)):
            if len(cells) < width:
                name = quote_cell(header[len(cells)].strip() or len(cells) + 1)
                effect = f"it ends before the column {name}. Complete the row or remove it"
            else:
                effect = f"{quote_cell(cells[width])} is in no column. Quote a cell that holds {separator!r}"
            raise InputError(f"{location} has {len(cells)} cells instead of {width}, so {effect}.")
        yield row, cells
        row += 1


def open_json_lines(file: File, expected_names: Collection[str]) -> Table:
    open_text = _make_opener(file)
    sample = _parse_objects(_read_first_lines(open_text, _SAMPLE_OBJECT_COUNT, file), file, 1)
    header = list(dict.fromkeys(key for record in sample.values() for key in record))

    def read_blocks(columns: Collection[int], batch_size: int) -> Iterator[Block]:
        row = 1
        with open_text() as stream:
            while chunk := _read_chunk(stream, batch_size * _CHARACTERS_PER_ROW, file):
                lines, frame = list(StringIO(chunk, newline="")), pl.DataFrame()
                rows = range(row, row := row + len(lines))
                if chunk.startswith("{"):
                    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
                        frame = pl.read_ndjson(chunk.encode(), infer_schema_length=None)
                if len(frame) == len(lines) and set(frame.columns) == set(header):
                    yield rows, {index: frame[header[index]] for index in columns}
                    continue
                records = _parse_objects(lines, file, rows.start)
                for number, record in records.items():
                    for key in record.keys() - header:
                        if normalize_name(key) in expected_names:
                            problem = f"the key {quote_cell(key)} is new"
                            raise InputError(f"{file.name}, row {number:,}: {problem}. Put it in every row.")
                cells = {i: build_series([each.get(header[i]) for each in records.values()]) for i in columns}
                yield list(records), cells

    return Table(file.name, header, read_blocks)


def _parse_objects(lines: Iterable[str], file: File, first_row: int) -> dict[int, dict[str, object]]:
    records = {}
    for row, line in enumerate(lines, first_row):
        try:
            if line.strip():
                records[row] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError) as error:
            problem = f"is not a JSON object ({re.sub(r'line [0-9]+ ', '', str(error))})"
            raise InputError(f"{file.name}, row {row:,} {problem}. Write one object on each line.") from None
    return records

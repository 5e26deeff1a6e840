"""A table of any format, as a header and batches of columns that know their location."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from csv import Error as CSVError
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from lzma import LZMAError
from typing import cast
from zipfile import BadZipFile
from zlib import error as ZlibError

import polars as pl

from dro_lp.core.arrays import Bools
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels
from dro_lp.io.cells import build_series, is_blank, list_labels, select_texts, standardize_series

DEFAULT_BATCH_SIZE = 1 << 18
# The names under which pandas and R save row numbers.
INDEX_NAME = re.compile(r"\s*(|Unnamed: [0-9]+|index|__index_level_[0-9]+__)\s*")
_READ_ERRORS = OSError, EOFError, CSVError, ZlibError, LZMAError, BadZipFile

# Row numbers, and the requested columns by index.
type Block = tuple[Sequence[int], Mapping[int, pl.Series]]


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Map `Next State`, `nextState` and `next_state` to one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name.strip()


def score_header(cells: Sequence[object], expected_names: Collection[str]) -> tuple[int, bool]:
    """Return how many of the normalised `expected_names` a row has, and whether it has several names."""
    names = {normalize_name(str(cell)) for cell in cells if not is_blank(cell)}
    return len(names.intersection(expected_names)), len(names) > 1


def quote_cell(cell: object) -> str:
    text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, str) else str(cell)
    text = text if text.isprintable() else ascii(cell)
    return text if len(text) <= 60 else f"{text[:57]}..."


def build_block(records: Iterable[tuple[int, Sequence[object]]], columns: Collection[int]) -> Block:
    """Transpose numbered rows of Python values, without the empty rows."""
    rows = {number: cells for number, cells in records if not all(map(is_blank, cells))}
    return list(rows), {index: build_series([cells[index] for cells in rows.values()]) for index in columns}


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Raise the errors of decoders and parsers as `InputError`."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{name} mixes encodings or is truncated ({error}). Save it in UTF-8.") from None
    except (*_READ_ERRORS, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0].rstrip(".")
        cause = cause if cause.isprintable() else ascii(cause)
        raise InputError(f"{name} cannot be read ({cause}). Check that it is complete.") from None


@dataclass(frozen=True)
class Table:
    """An opened table. `read_blocks` takes column indices and a batch size.

    In `typed_columns`, text is text by declaration, so "7" is not the integer 7. `may_use_decimal_comma` says
    that the format suggests one, as semicolon separators do. `components` maps a column of vectors to the
    derived columns that hold their coordinates. `notations` caches `Column.infer_notation`.
    """

    name: str
    header: Sequence[str]
    read_blocks: Callable[[Collection[int], int], Iterable[Block]]
    typed_columns: Collection[int] = ()
    may_use_decimal_comma: bool = False
    components: Mapping[int, range] = field(default_factory=dict)
    notations: dict[tuple[int, str], object] = field(default_factory=dict)

    def iterate_batches(
        self, columns: Iterable[int], batch_size: int = DEFAULT_BATCH_SIZE
    ) -> Iterator[dict[int, Column]]:
        with translate_read_errors(self.name):
            for rows, cells in self.read_blocks(indices := set(columns), batch_size):
                if len(rows):
                    yield {i: Column(self, i, standardize_series(cells[i]), rows) for i in indices}

    def read_sample(self, columns: Collection[int], row_count: int = 100) -> dict[int, Column]:
        """Return the first rows of `columns`, or nothing if the table is empty."""
        return next(self.iterate_batches(columns, row_count), {}) if columns else {}

    @cached_property
    def _indices(self) -> dict[str, list[int]]:
        """The columns that have each normalised name."""
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(normalize_name(name), []).append(index)
        return indices

    def find_column(self, name: str) -> int | None:
        """Return the index of the column with this name, or else with the same normalised name."""
        if len(indices := self._indices.get(normalize_name(name), [])) > 1:
            indices = [index for index in indices if self.header[index].strip() == name.strip()] or indices
        if len(indices) > 1:
            numbers = f"columns {indices[0] + 1} and {indices[1] + 1}"
            raise InputError(f"{self.name}: {numbers} are each named {quote_cell(name)}. Rename one.")
        return indices[0] if indices else None

    def find_columns(self, names: Iterable[str]) -> list[int]:
        """Return the indices of those of `names` that the table has."""
        return [index for index in map(self.find_column, names) if index is not None]

    def require_column(self, name: str, remedy: str) -> int:
        if (index := self.find_column(name)) is None:
            raise self.make_missing_error(f"column {quote_cell(name)}", remedy)
        return index

    def make_missing_error(self, description: str, remedy: str) -> InputError:
        columns = format_labels([name[:40] for name in self.header], 20)
        return InputError(f"{self.name} has no {description}; its columns are {columns}. {remedy}")

    def format_column(self, column: int) -> str:
        name = self.header[column].strip() or f"column {column + 1}"
        return name if name.isprintable() else quote_cell(name)


@dataclass(frozen=True)
class Column:
    """One batch of the cells of a table's column."""

    table: Table
    index: int
    cells: pl.Series
    row_numbers: Sequence[int]

    @property
    def is_typed(self) -> bool:
        return self.index in self.table.typed_columns

    def reject_cells(self, is_invalid: Bools, reason: str = "", remedy: str = "Fix the row.") -> None:
        """Raise for the first invalid cell, if there is one."""
        if is_invalid.any():
            (cell,) = list_labels(self.cells.slice(index := int(is_invalid.argmax()), 1))
            problem = "is missing" if is_blank(cell) else f"is {quote_cell(cell)}, {reason}"
            location = f"{self.table.name}, row {self.row_numbers[index]:,}"
            raise InputError(f"{location}: {self.table.format_column(self.index)} {problem}. {remedy}")

    def infer_notation[T](self, pattern: str, infer: Callable[[str], T | None]) -> T | None:
        """Return the first result of `infer` on the texts that match `pattern`, in the whole column.

        The rest of the column is read only if this batch has such texts, and none of them gives a result.
        """
        key, notations = (self.index, pattern), self.table.notations
        others = (batch[self.index].cells for batch in self.table.iterate_batches([self.index]))
        for cells in chain([self.cells.head(20), self.cells], others) if key not in notations else ():
            texts = select_texts(cells)
            texts = texts.filter(texts.str.contains(pattern)).unique(maintain_order=True)
            if cells is self.cells and texts.is_empty():
                return None
            if (result := next((each for each in map(infer, texts) if each is not None), None)) is not None:
                notations[key] = result
                break
        return cast(T | None, notations.setdefault(key, None))

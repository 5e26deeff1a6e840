"""From cells to codes, and from codes to the sorted labels of a log."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np
import polars as pl

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Ints
from dro_lp.core.labels import Label, Labels, get_sort_key
from dro_lp.io.cells import casefold_label, format_label, normalize_label, normalize_texts, parse_integer
from dro_lp.io.values import INTEGER_TYPES
from dro_lp.mdp.bins import make_bin_labels
from dro_lp.mdp.factorize import factorize_columns, factorize_integers, find_representatives, map_codes
from dro_lp.mdp.transition_counts import NO_SUCCESSOR

# Each label is a Python object.
MAX_LABELS = 5_000_000
_WORD = re.compile(r"[^\W\d_]{3}")

# Cells, and whether their text is text by declaration, so that "7" is not the integer 7.
type LabelCells = tuple[pl.Series | list[Label], bool]


class _Dictionary:
    """Gives each distinct cell of a column a code, in order of appearance."""

    def __init__(self) -> None:
        self.code_count = 0
        self._entries: list[LabelCells] = []
        # Each cell has a small integer key. For each kind of cell, the code of each key, or −1.
        self._tables: dict[Hashable, Ints] = {}
        self._object_keys: dict[Label, int] = {}

    @cached_property
    def _categories(self) -> pl.Series:
        """An empty series, which keeps its categories alive."""
        return pl.Series(dtype=pl.Categorical(pl.Categories.random()))

    def _compute_keys(self, cells: pl.Series | list[Label]) -> tuple[Hashable, Ints]:
        if isinstance(cells, list):
            known = self._object_keys
            return object, np.array([known.setdefault(cell, len(known)) for cell in cells])
        if cells.dtype in INTEGER_TYPES and (keys := cells.to_numpy()).min() >= 0 and keys.max() < MAX_LABELS:
            return int, keys
        texts = cells.to_physical().cast(pl.String)
        return cells.dtype, texts.cast(self._categories.dtype).to_physical().to_numpy()

    def encode_cells(self, cells: pl.Series | list[Label], is_typed: bool = True) -> Ints:
        if not len(cells):
            return np.empty(0, np.intp)
        kind, keys = self._compute_keys(cells)
        table = self._tables.get((kind, is_typed), np.empty(0, np.int32))
        if (shortfall := int(keys.max()) + 1 - len(table)) > 0:
            self._tables[kind, is_typed] = table = np.append(table, np.full(shortfall, -1, np.int32))
        if (codes := map_codes(table, keys)).min() >= 0:
            return codes
        ranks, new_keys = factorize_integers(keys[rows := np.flatnonzero(codes < 0)])
        examples = rows[find_representatives(ranks)]
        new_cells = [cells[index] for index in examples] if isinstance(cells, list) else cells[examples]
        self._entries.append((new_cells, is_typed))
        table[new_keys] = self.code_count + np.arange(len(new_keys))
        codes[rows] = self.code_count + ranks
        self.code_count += len(new_keys)
        return codes

    def list_cells(self) -> list[Label]:
        return [
            normalize_label(cell) if isinstance(cell, str) and not is_typed else cell
            for cells, is_typed in self._entries
            for cell in cells
        ]

    def compute_labels(self, edges: Sequence[float] | None) -> tuple[Labels, Ints]:
        """Return the sorted labels, and the index of each code's label.

        If the column is untyped in any table, its labels are all integers or else all text.
        """
        is_typed = all(is_typed for _, is_typed in self._entries)
        if len(self._tables) == 1 and edges is None and isinstance(self._entries[0][0], pl.Series):
            # One kind of integers or of words needs no work in Python for each label.
            parts = [pl.Series(cells) for cells, _ in self._entries]
            if parts[0].dtype in INTEGER_TYPES:
                indices, integers = factorize_integers(np.concatenate([part.to_numpy() for part in parts]))
                return Labels(integers.tolist()), indices
            if parts[0].dtype == pl.String and None in map(parse_integer, map(normalize_label, parts[0])):
                texts = pl.concat(parts) if is_typed else normalize_texts(pl.concat(parts))
                ordered = texts.gather(order := texts.arg_sort())
                ranks: Ints = ordered.rle_id().to_numpy().astype(np.intp)
                distinct = ordered.rle().struct.field("value").to_list()
                return Labels(distinct), ranks[find_representatives(order.to_numpy())]
        cells = self.list_cells()
        if edges is not None:
            cells = list(map(make_bin_labels(edges).__getitem__, cells))
        elif not (is_typed and str in map(type, cells)) and None not in map(parse_integer, cells):
            cells = list(map(parse_integer, cells))
        elif not is_typed:
            cells = [cell if isinstance(cell, tuple) else format_label(cell) for cell in cells]
        labels = Labels(sorted(set(cells), key=get_sort_key))
        return labels, labels.find_indices(cells)


class LabelEncoder:
    """Encodes the states or the actions. Several columns give tuples, and none gives the label 0."""

    def __init__(self, column_count: int, edges: Mapping[int, Sequence[float]]) -> None:
        self._columns, self._edges = [_Dictionary() for _ in range(column_count)], edges
        self._tuples = _Dictionary()

    def encode_columns(self, columns: Sequence[LabelCells], is_present: Bools) -> Ints:
        """Return each row's code, or NO_SUCCESSOR. `columns` have the cells of the rows that are present."""
        parts = [each.encode_cells(*cells) for each, cells in zip(self._columns, columns, strict=True)]
        dictionary = self._columns[0] if len(parts) == 1 else self._tuples
        codes: Ints | int = parts[0] if parts else 0
        if len(parts) > 1:
            examples = find_representatives(ranks := factorize_columns(parts))
            tuples = zip(*(part[examples].tolist() for part in parts), strict=True)
            codes = dictionary.encode_cells(list(tuples)).take(ranks)
        remedy = "Cut numeric states with bins=, and group other states or actions."
        validation.check_limit("The number of states or actions", dictionary.code_count, MAX_LABELS, remedy)
        encoded = np.full(len(is_present), NO_SUCCESSOR, np.min_scalar_type(-dictionary.code_count - 1))
        encoded[slice(None) if is_present.all() else is_present] = codes
        return encoded

    def compute_labels(self) -> tuple[Labels, Ints]:
        """Return the sorted labels, and the index of each code's label."""
        columns = [each.compute_labels(self._edges.get(index)) for index, each in enumerate(self._columns)]
        if len(columns) <= 1:
            return columns[0] if columns else (Labels([0]), np.zeros(1, np.intp))
        codes = np.array(self._tuples.list_cells()).T
        ranks = [indices[column] for (_, indices), column in zip(columns, codes, strict=True)]
        examples = find_representatives(indices := factorize_columns(ranks))
        coordinates = (labels.take(rank[examples]) for (labels, _), rank in zip(columns, ranks, strict=True))
        return Labels(zip(*coordinates, strict=True)), indices


def find_near_duplicates(labels: Labels) -> tuple[str, str] | None:
    """Return two words that differ only in case, outer spaces, invisible characters or a full stop."""
    types = {int} if labels.is_range else set(map(type, labels))
    if not types & {str, tuple} or (types == {str} and _are_clearly_distinct(labels)):
        return None
    for column in map(dict.fromkeys, zip_longest(*labels)) if types == {tuple} else [labels]:
        first_spelling: dict[str, str] = {}
        for text in column:
            word = casefold_label(text) if isinstance(text, str) else ""
            if _WORD.search(word) and (other := first_spelling.setdefault(word, text)) != text:
                return other, text
    return None


def _are_clearly_distinct(texts: Sequence[str]) -> bool:
    """A fast sufficient test on all the labels at once, which most logs pass."""
    joined = "|".join(texts)
    reduced = joined.lower().replace(".", "").replace(" ", "").split("|")
    return joined.isascii() and joined.isprintable() and len(set(reduced)) == len(reduced) == len(texts)

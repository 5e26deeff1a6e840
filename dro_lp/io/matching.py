"""The cells of a lookup table as the log's own labels, wherever they are written the same."""

import ast
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from dro_lp.core.labels import ELSEWHERE, END, Label, Labels
from dro_lp.io.cells import casefold_label, format_label, normalize_label, parse_integer
from dro_lp.io.writing import FORMULA
from dro_lp.mdp.bins import make_bin_labels
from dro_lp.mdp.log import Log

_WORD = re.compile(r"[^\W\d_]{2}")
_SPECIAL_LABELS = {str(label): label for label in (END, ELSEWHERE)}


class LabelMatcher:
    """Converts a cell to one of `labels`, or to a new label of their type. `is_exact` respects case."""

    def __init__(self, labels: Sequence[Label], edges: Sequence[float] | None, is_exact: bool) -> None:
        self._labels = labels if isinstance(labels, Labels) else Labels(labels)
        self._types = {int} if self._labels.is_range else set(map(type, labels))
        self._edges, self._is_exact = edges, is_exact
        self._bins = [] if edges is None else make_bin_labels(edges)

    @cached_property
    def _by_text(self) -> dict[str, Label]:
        formatters = (lambda label: normalize_label(format_label(label)), format_label, str)
        return {formatter(label): label for formatter in formatters for label in (*self._bins, *self._labels)}

    @cached_property
    def _by_word(self) -> dict[str, Label]:
        """KEEP matches the log's keep, unless the log itself distinguishes labels by case."""
        words = [label for label in self._labels if isinstance(label, str) and _WORD.search(label)]
        by_word = {casefold_label(word): word for word in words}
        return by_word if len(by_word) == len(words) else {}

    def match_cell(self, cell: Label) -> Label:
        if self._types == {int} and (integer := parse_integer(cell)) is not None:
            return integer
        if cell in self._labels and not (isinstance(cell, str) and cell.startswith("'")):
            return self._labels[self._labels.get_index(cell)]
        text = format_label(cell)
        clean = normalize_label(_unescape_formula(normalize_label(text)))
        integer = parse_integer(clean)
        plain = clean if integer is None else str(integer)
        for spelling in (_unescape_formula(text), text, clean, str(cell), plain):
            if spelling in self._by_text:
                return self._by_text[spelling]
        word = None if self._is_exact else self._by_word.get(casefold_label(clean))
        return word or self._make_label(cell, clean, integer)

    def _make_label(self, cell: Label, text: str, integer: int | None) -> Label:
        if text in _SPECIAL_LABELS:
            return _SPECIAL_LABELS[text]
        if isinstance(cell, tuple):
            return cell
        value = _parse_literal(text.capitalize() if bool in self._types else text)
        if self._edges is not None:
            return self._bins[bisect_right(self._edges, value)] if isinstance(value, int | float) else text
        if integer is not None and int in self._types:
            return integer
        if type(value) in self._types - {str, int} or (type(value) is int and float in self._types):
            return value
        return text if isinstance(cell, str) or str in self._types else cell


def build_matchers(log: Log, role: str, column_count: int = 1, is_exact: bool = False) -> list[LabelMatcher]:
    """Return a matcher for each of the columns that hold an action or a state."""
    if role == "action":
        return [LabelMatcher(log.actions, None, is_exact)]
    edges = list(log.state_columns.values())
    if column_count == 1:
        return [LabelMatcher(log.states, edges[0] if len(edges) == 1 else None, is_exact)]
    coordinates = ([*dict.fromkeys(state[index] for state in log.states)] for index in range(column_count))
    return [LabelMatcher(*arguments, is_exact) for arguments in zip(coordinates, edges, strict=True)]


def parse_state(text: str, log: Log) -> Label:
    """Return the state that `text` would denote in a file."""
    return build_matchers(log, "state")[0].match_cell(text)


def _unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text, 1) else text


def _parse_literal(text: str) -> Label:
    """Return the number, flag or tuple that Python prints as `text`, or None."""
    if not text.startswith((*"(-.0123456789", "True", "False")) or len(text) > 1000:
        return None
    try:
        value = ast.literal_eval(text)
        hash(value)
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return None
    return value if text.startswith("(") or not isinstance(value, tuple) else None

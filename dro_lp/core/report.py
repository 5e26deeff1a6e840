"""Summaries that read the same in a terminal, in a notebook and as data frames."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dro_lp.core.validation import import_optional

_MAX_DISPLAYED_ROWS = 200


def format_count(count: float, noun: str) -> str:
    return f"{count:,.12g} {noun}{'' if count == 1 else 's'}"


def format_cell(cell: Any) -> str:
    """One line of text. Control characters in a label are shown escaped, never sent to the terminal."""
    text = "" if cell is None else f"{cell:.8g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)


@dataclass(frozen=True, repr=False)
class Records:
    """A small table: named columns, and rows of labels and numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def from_columns(cls, **columns: Any) -> Records:
        """From named columns, each a list or an array."""
        lists = [column.tolist() if hasattr(column, "tolist") else column for column in columns.values()]
        return cls(tuple(columns), list(zip(*lists, strict=True)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return dict(zip(self.columns, self.rows[row], strict=True))

    def head(self, count: int = 10) -> Records:
        return Records(self.columns, self.rows[:count])

    def truncate(self, count: int) -> list[str | Records]:
        """Report sections that show at most `count` rows, and say how many more there are."""
        return [self] if len(self) <= count else [self.head(count), f"… and {len(self) - count:,} more rows."]

    def to_frame(self) -> Any:
        """The table as a pandas data frame."""
        return import_optional("pandas", "frames").DataFrame(list(self.rows), columns=list(self.columns))

    def _render(self, style: str) -> str:
        from tabulate import tabulate

        cells = [[format_cell(cell) for cell in row] for row in self.rows]
        # Parsing would turn the label 007 into 7.
        return str(tabulate(cells, list(map(format_cell, self.columns)), style, disable_numparse=True))

    def __repr__(self) -> str:
        return "\n".join(
            s if isinstance(s, str) else s._render("simple") for s in self.truncate(_MAX_DISPLAYED_ROWS)
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            s if isinstance(s, str) else s._render("html") for s in self.truncate(_MAX_DISPLAYED_ROWS)
        )


class Report:
    """Shows `sections()` as text and as HTML. A dataclass that inherits this sets `repr=False`."""

    def sections(self) -> Sequence[str | Records]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(str(section) for section in self.sections())

    def _repr_html_(self) -> str:
        return "\n".join(
            f'<p style="white-space: pre-wrap">{html.escape(section)}</p>'
            if isinstance(section, str)
            else section._repr_html_()
            for section in self.sections()
        )

"""Unused columns whose content shows that they have a role: end-of-episode flags, and times."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from dro_lp.core.arrays import Bools
from dro_lp.core.errors import InputError
from dro_lp.io.cells import format_cells
from dro_lp.io.column_names import TIME_NAMES
from dro_lp.io.layout import FLAG_ROLES, Layout
from dro_lp.io.table import Column, normalize_name, quote_cell
from dro_lp.io.timestamps import infer_day_first, parse_times
from dro_lp.io.values import classify_flags
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_store import Rows

# A flag is rejected if independent rows would put it on last rows alone with a smaller probability.
_SIGNIFICANCE_LEVEL = 0.01
_DATE_OR_TIME = re.compile(r"\d[-/:]\d|\d\.\d+\.\d|[A-Za-z]{3}.*\d{4}")


def find_suspects(layout: Layout) -> dict[str, Role]:
    """Return the unused columns whose first rows could fill a role that was left open."""
    roles, table = layout.columns.keys(), layout.table
    open_roles = {Role.TERMINATED, Role.STEP} - roles - layout.given.keys()
    if roles.isdisjoint({Role.EPISODE, *FLAG_ROLES}):
        open_roles.discard(Role.STEP)  # The order of the rows is not used.
    if roles.isdisjoint({Role.EPISODE, Role.STEP, Role.TRUNCATED, Role.NEXT_STATE}):
        open_roles.discard(Role.TERMINATED)  # Each row is an episode.
    names = [normalize_name(name) for name in table.header]
    unused = [i for i in layout.find_unused_columns() if open_roles and names.count(names[i]) == 1]
    suspects = {}
    for index, column in sorted(table.read_sample(unused).items()):
        cells = column.cells.head(100).drop_nulls()
        if cells.is_empty() or cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            continue
        if Role.TERMINATED in open_roles and (classify_flags(cells) >= 0).all():
            suspects[table.header[index]] = Role.TERMINATED
        elif Role.STEP in open_roles and (names[index] in TIME_NAMES or _starts_with_time(cells)):
            suspects[table.header[index]] = Role.STEP
    return suspects


def _starts_with_time(cells: pl.Series) -> bool:
    first = cells.drop_nulls().head(1)
    if not (cells.dtype.is_temporal() or any(_DATE_OR_TIME.search(str(cell)) for cell in first)):
        return False
    return any(np.isfinite(parse_times(first, day_first)).any() for day_first in (True, False))


def parse_suspects(suspects: Mapping[str, Role], batch: Mapping[int, Column], day_first: bool | None) -> Rows:
    """A cell that is not a flag becomes −1, and one that is not a time or a number becomes NaN."""
    rows: Rows = {}
    first = next(iter(batch.values()))
    for name, role in suspects.items():
        column = next(map(batch.get, first.table.find_columns([name])), None)  # A later file may lack it.
        cells = pl.Series(np.full(len(first.cells), np.nan)) if column is None else column.cells
        if role is Role.TERMINATED:
            rows[f"suspect:{name}"] = classify_flags(cells)
        elif column is not None and _starts_with_time(cells):
            rows[f"suspect:{name}"] = parse_times(cells, bool(infer_day_first(column, day_first)))
        else:
            if not cells.dtype.is_numeric():
                cells = format_cells(cells).str.strip_chars().str.replace(",", ".", literal=True)
            rows[f"suspect:{name}"] = cells.cast(pl.Float64, strict=False).to_numpy()
    return rows


class ContentChecker:
    """Accumulates evidence over groups of whole episodes."""

    def __init__(self, suspects: Mapping[str, Role]) -> None:
        self._times = [name for name, role in suspects.items() if role is Role.STEP]
        # For each flag: how many rows are false and true, among other rows and among last rows.
        self._tables = {name: np.zeros((2, 2)) for name in suspects if name not in self._times}

    def add_rows(self, rows: Rows, is_first: Bools, is_last: Bools, locate: Callable[[int], str]) -> None:
        for name in self._times:
            indices = np.flatnonzero(~np.isnan(times := rows[f"suspect:{name}"]))
            is_reversed = (np.diff(times[indices]) < 0) & (np.diff(np.cumsum(is_first)[indices]) == 0)
            if is_reversed.any():
                name, row = quote_cell(name.strip()), int(indices[is_reversed.argmax() + 1])
                raise InputError(
                    f"{locate(row)}: the unused column {name} decreases within "
                    f"an episode, so the rows may not be in time order. Pass step={name} to order them by "
                    "it, or step=None to keep the rows' order."
                )
        for name, table in self._tables.items():
            flags = rows[f"suspect:{name}"]
            table += np.bincount((2 * is_last + flags)[flags >= 0], minlength=4).reshape(2, 2)

    def check_flags(self, table_name: str) -> None:
        for name, (other_rows, last_rows) in self._tables.items():
            last_share = last_rows.sum() / max(last_rows.sum() + other_rows.sum(), 1)
            name = quote_cell(name.strip())
            remedies = "Add its negation as terminated", f"Pass terminated={name} or truncated={name}"
            for value, word in ((1, "true"), (0, "false")):
                if not other_rows[value] and float(last_share) ** int(last_rows[value]) < _SIGNIFICANCE_LEVEL:
                    raise InputError(
                        f"{table_name} has an unused column {name} that is {word} only on the last rows of "
                        f"episodes, so it may say how they ended. {remedies[value]}, or pass terminated=None "
                        "to ignore it."
                    )

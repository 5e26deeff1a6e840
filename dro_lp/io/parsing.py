"""The partitions of a log as batches of parsed columns, in file order, on one worker or several."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain, repeat, takewhile

import numpy as np
import polars as pl

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.errors import InputError
from dro_lp.core.parallel import parallel_map
from dro_lp.io.cells import find_blanks, has_python_cells, list_labels
from dro_lp.io.column_names import LOG_PROPENSITY_NAME
from dro_lp.io.content_checks import find_suspects, parse_suspects
from dro_lp.io.labels import LabelCells
from dro_lp.io.layout import FLAG_ROLES, STATE_ROLES, Layout, open_layout
from dro_lp.io.table import Column
from dro_lp.io.timestamps import is_temporal, parse_steps
from dro_lp.io.values import parse_flags, parse_ids, parse_numbers
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_store import Rows

# The prefix of the columns of `Rows` that hold a binned state column before binning.
RAW_PREFIX = "raw:"


@dataclass
class ParsedBatch:
    """`labels` has the cells of the states and actions, and `rows` has every other role."""

    table_name: str
    partition_index: int
    row_numbers: Sequence[int]
    ignored_columns: Sequence[str]
    has_temporal_steps: bool
    rows: Rows
    # The columns of the rows that have a label, and the mask of those rows.
    labels: dict[Role, tuple[Sequence[LabelCells], Bools]] = field(default_factory=dict)


class LogParser:
    """Parses every partition as the first one, whose `layout` is given."""

    def __init__(self, layout: Layout, decimal: str | None, day_first: bool | None, batch_size: int) -> None:
        self._open_partition = partial(open_layout, given=layout.given, has_bins=layout.has_bins)
        self.decimal, self._day_first, self.batch_size = decimal, day_first, batch_size
        self._first_name, self.roles = layout.table.name, layout.count_columns()
        self.state_names, self.suspects = layout.get_spellings(Role.STATE), find_suspects(layout)
        # The edges of each binned column, by its index among the state columns.
        self.edges: dict[int, tuple[float, ...]] = {}

    def _open_layout(self, partition: object) -> Layout:
        layout = partition if isinstance(partition, Layout) else self._open_partition(partition)
        roles, names = layout.count_columns(), (layout.table.name, self._first_name)
        for excess, (more, fewer) in ((roles - self.roles, names), (self.roles - roles, names[::-1])):
            for role in excess:
                raise InputError(f"{more} has a {role} column that {fewer} lacks. Pass {role}=None.")
        return layout

    def iterate_columns(self, partitions: Sequence[object], *roles: Role) -> Iterator[list[Column]]:
        """Yield batches of the columns of `roles`, in that order."""
        for layout in map(self._open_layout, partitions):
            indices = [index for role in roles for index in layout.columns.get(role, ())]
            for batch in layout.table.iterate_batches(indices, self.batch_size):
                yield [batch[index] for index in indices]

    def iterate_batches(self, partitions: Sequence[object], workers: int | None) -> Iterator[ParsedBatch]:
        worker_count = 1
        if len(partitions) > 1:
            import joblib

            worker_count = joblib.effective_n_jobs(workers)
        if worker_count == 1:
            yield from _prefetch_items(chain.from_iterable(map(self._parse_partition, enumerate(partitions))))
            return
        # Workers return whole partitions, so only two are in flight for each.
        for tasks in batched(enumerate(partitions), 2 * worker_count, strict=False):
            results = parallel_map(lambda task: [*self._parse_partition(task)], tasks, workers, "Parsing")
            yield from chain.from_iterable(results)

    def _parse_partition(self, task: tuple[int, object]) -> Iterator[ParsedBatch]:
        layout = self._open_layout(task[1])
        table, columns = layout.table, {Role.STATE: [], **layout.columns}
        ignored = [table.header[index].strip() for index in layout.find_unused_columns()]
        indices = [*chain(*columns.values()), *table.find_columns(self.suspects)]
        for batch in table.iterate_batches(indices, self.batch_size):
            has_times = any(is_temporal(batch[index].cells) for index in columns.get(Role.STEP, ()))
            rows = parse_suspects(self.suspects, batch, self._day_first)
            parsed = ParsedBatch(table.name, task[0], batch[indices[0]].row_numbers, ignored, has_times, rows)
            # Whether a next state may be missing depends on the flags.
            for role in sorted(columns, key=lambda role: role is Role.NEXT_STATE):
                if role in (*STATE_ROLES, Role.ACTION):
                    self._parse_labels(role, [batch[index] for index in columns[role]], parsed)
                else:
                    values = self._parse_column(role, batch[columns[role][0]], layout)
                    rows[Role.REWARD if role is Role.COST else role] = values
            yield parsed

    def _parse_column(self, role: Role, column: Column, layout: Layout) -> np.ndarray:
        if role in FLAG_ROLES:
            return parse_flags(column)
        if role in (Role.EPISODE, Role.CLUSTER):
            return parse_ids(column)
        if role is Role.STEP:
            return parse_steps(column, self.decimal, self._day_first)
        remedy = f"Fix the row, or pass {role}=None to ignore this column."
        values: Floats = parse_numbers(column, self.decimal, remedy)
        if role is Role.COUNT:
            column.reject_cells(values < 0, "which is negative", remedy)
        elif role is Role.PROPENSITY:
            values = np.exp(values.clip(max=1)) if layout.has_name(role, LOG_PROPENSITY_NAME) else values
            column.reject_cells((values <= 0) | (values > 1), "not a probability above 0", remedy)
        elif role is Role.TARGET_PROBABILITY:
            column.reject_cells((values < 0) | (values > 1), "not a probability", remedy)
        return values

    def _parse_labels(self, role: Role, columns: Sequence[Column], parsed: ParsedBatch) -> None:
        """A binned cell becomes the index of its bin."""
        is_required, remedy = np.ones(len(parsed.row_numbers), bool), "Fix the row."
        is_present, series = is_required.copy(), [column.cells for column in columns]
        if role is Role.NEXT_STATE:
            is_required = ~find_episode_ends(parsed.rows, len(is_required))
            remedy = "Fix the row, or pass next_state=None to use each episode's next row."
        for index, column in enumerate(columns):
            if role in STATE_ROLES and index in self.edges:
                values = parse_numbers(column, self.decimal, remedy, is_required)
                series[index] = pl.Series(np.searchsorted(self.edges[index], values, "right"))
                is_present &= np.isfinite(values)
                parsed.rows.setdefault(RAW_PREFIX + self.state_names[index], values)
            else:
                is_present &= ~find_blanks(column.cells)
                column.reject_cells(is_required & ~is_present, remedy=remedy)
        series = series if is_present.all() else [cells.filter(is_present) for cells in series]
        # Polars cannot pickle a series of objects, and workers return these.
        cells = (list_labels(each) if has_python_cells(each) else each for each in series)
        parsed.labels[role] = [*zip(cells, (column.is_typed for column in columns), strict=True)], is_present


def find_episode_ends(rows: Rows, row_count: int) -> Bools:
    """Return whether each row is terminated or truncated."""
    ends = np.zeros(row_count, bool)
    for role in rows.keys() & FLAG_ROLES:
        ends |= rows[role]
    return ends


def _prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield the same items, each computed on another thread while the one before is used."""
    with ThreadPoolExecutor(1) as executor:
        results = executor.map(next, repeat(items), repeat(None), buffersize=1)
        yield from takewhile(lambda item: item is not None, results)

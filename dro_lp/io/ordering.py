"""Parsed rows in any order, regrouped into whole episodes in step order."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Ints, compute_offsets
from dro_lp.core.errors import InputError
from dro_lp.io.gaps import are_integers
from dro_lp.io.layout import FLAG_ROLES
from dro_lp.io.parsing import ParsedBatch, find_episode_ends
from dro_lp.mdp.factorize import factorize_integers, sort_integers
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_store import Rows, concatenate_rows, select_rows
from dro_lp.mdp.spool import Spool

# An episode is held in memory at once.
MAX_EPISODE_ROWS = 50_000_000
# The columns of each row's index in the whole log, in file order, and of whether it starts an episode.
ROW_INDEX, IS_FIRST = "row_index", "is_first"
_HASH_MULTIPLIER, _HASH_COUNT = 0x9E3779B97F4A7C15, 256
_ADD_LOGS = "If each file has its own episodes, read the files one by one and add the logs with +."


class RowOrderError(Exception):
    """The rows are not in episode then step order."""


class EpisodeGrouper:
    """Turns batches into groups of whole episodes, and maps a row's index back to its file and row number."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size, self.row_count = batch_size, 0
        self._first_step: float | None = None
        # The index of each batch's first row, its table and its row numbers.
        self._batches: list[tuple[int, str, Sequence[int]]] = []
        self._partition_offsets: dict[int, int] = {}

    def index_rows(self, batch: ParsedBatch) -> Rows:
        """Register a batch, and return its rows with the column ROW_INDEX."""
        start, self.row_count = self.row_count, self.row_count + len(batch.row_numbers)
        self._partition_offsets.setdefault(batch.partition_index, start)
        self._batches.append((start, batch.table_name, batch.row_numbers))
        if Role.STEP in batch.rows and not start:
            self._first_step = batch.rows[Role.STEP][0].item()
        index_type = np.int32 if self.row_count < 2**31 else np.int64
        return batch.rows | {ROW_INDEX: np.arange(start, self.row_count, dtype=index_type)}

    def locate_row(self, row_index: int) -> str:
        start, name, row_numbers = self._batches[bisect(self._batches, row_index, key=itemgetter(0)) - 1]
        return f"{name}, row {row_numbers[row_index - start]:,}"

    def group_episodes(self, batches: Iterable[Rows], sort: bool) -> Iterator[Rows]:
        """Yield rows with the column IS_FIRST. Without `sort`, raise `RowOrderError` if it is needed."""
        ids = []
        for rows in self._regroup_rows(self._sort_rows(batches) if sort else batches):
            self._check_steps(rows, sort)
            if Role.EPISODE in rows and not sort:
                ids.append(_check_distinct_ids(rows[Role.EPISODE][rows[IS_FIRST]]))
            elif sort or Role.NEXT_STATE not in rows:
                self._check_partitions(rows)
            yield rows
        # An episode may continue into the next file only if ids show that the files belong together.
        if ids and len(_check_distinct_ids(np.concatenate(ids))) == 1:
            self._check_partitions(rows)

    def _find_episode_starts(self, rows: Rows) -> Bools:
        """Return, for each row but the last, whether the next row starts an episode."""
        if Role.EPISODE in rows:
            return rows[Role.EPISODE][1:] != rows[Role.EPISODE][:-1]
        ends = find_episode_ends(rows, len(rows[ROW_INDEX]))[:-1]
        if (steps := rows.get(Role.STEP)) is not None:
            return ends | ((steps[1:] == self._first_step) & (steps[1:] < steps[:-1]))
        # Rows are independent if no flag links them, or if they are aggregated transitions.
        return ends | (FLAG_ROLES.isdisjoint(rows) or {Role.COUNT, Role.NEXT_STATE} <= rows.keys())

    def _regroup_rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        pending: list[Rows] = []
        row_count = 0
        for rows in batches:
            boundary = pending and [select_rows(pending[-1], slice(-1, None)), select_rows(rows, slice(1))]
            is_first = self._find_episode_starts(concatenate_rows(boundary)) if boundary else True
            rows = rows | {IS_FIRST: np.append(is_first, self._find_episode_starts(rows))}
            if 2 * row_count > self._batch_size and rows[IS_FIRST][stop := rows[IS_FIRST].argmax()]:
                yield concatenate_rows([*pending, select_rows(rows, slice(stop))])
                rows, pending, row_count = select_rows(rows, slice(stop, None)), [], 0
            remedy = "Divide the trajectory into episodes, with an episode column and a next_state column."
            length = row_count - self._batch_size
            validation.check_limit("The number of rows in one episode", length, MAX_EPISODE_ROWS, remedy)
            pending.append(rows)
            row_count += len(rows[IS_FIRST])
        yield concatenate_rows(pending)

    def _sort_rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Distribute the episodes over hash buckets that fit in memory, and sort one bucket at a time."""
        spool, size = Spool[tuple[Rows, Ints]](), self._batch_size
        for rows in self._regroup_rows(batches):
            del rows[IS_FIRST]
            ids = rows.get(Role.EPISODE, np.zeros_like(rows[ROW_INDEX])).astype(np.uint64)
            hashes = (ids * np.uint64(_HASH_MULTIPLIER) >> 56).astype(np.uint8)
            offsets = compute_offsets(np.bincount(hashes, minlength=_HASH_COUNT))
            spool.append((select_rows(rows, np.argsort(hashes, kind="stable")), offsets))
        stride = max(_HASH_COUNT * size // self.row_count, 1)
        for low, high in pairwise([*range(0, _HASH_COUNT, stride), _HASH_COUNT]):
            rows = concatenate_rows([select_rows(part, slice(ends[low], ends[high])) for part, ends in spool])
            if len(rows[ROW_INDEX]):
                order = _compute_sort_order(rows)
                yield from (select_rows(rows, order[i : i + size]) for i in range(0, len(order), size))

    def _find_partition_changes(self, row_indices: Ints) -> Bools:
        return np.diff(np.searchsorted([*self._partition_offsets.values()], row_indices, "right")) != 0

    def _check_partitions(self, rows: Rows) -> None:
        if Role.STEP not in rows and len(self._partition_offsets) > 1:
            is_invalid = self._find_partition_changes(rows[ROW_INDEX]) & ~rows[IS_FIRST][1:]
            for location in map(self.locate_row, rows[ROW_INDEX][1:][is_invalid]):
                raise InputError(
                    f"{location}: without a step column, nothing shows whether this row continues an episode "
                    f"of an earlier file. Add episode and step columns. {_ADD_LOGS}"
                )

    def _check_steps(self, rows: Rows, is_sorted: bool) -> None:
        steps = rows.get(Role.STEP)
        for index in () if steps is None else np.flatnonzero((steps[1:] <= steps[:-1]) & ~rows[IS_FIRST][1:]):
            # Flags without ids show the episodes only in file order.
            if not is_sorted and (Role.EPISODE in rows or FLAG_ROLES.isdisjoint(rows)):
                raise RowOrderError
            earlier, later = map(self.locate_row, pair := np.sort(rows[ROW_INDEX][index : index + 2]))
            remedy = "Name the column of episodes with episode=, or pass step=None to keep the rows' order."
            if Role.EPISODE in rows:
                remedy = "Remove a repeated row, or give each episode its own id."
                remedy += f" {_ADD_LOGS}" * bool(self._find_partition_changes(pair).any())
            relation = "is the same as" if is_sorted else "does not come after that"
            raise InputError(f"{later}: step {relation} in {earlier}, in one episode. {remedy}")


def _compute_sort_order(rows: Rows) -> Ints:
    steps = rows.get(Role.STEP, rows[ROW_INDEX])
    is_integer = np.abs(steps).max() < 2**62 and are_integers(steps)
    key = factorize_integers(steps)[0] if is_integer else np.unique(steps, return_inverse=True)[1]
    if Role.EPISODE in rows:
        key = key + factorize_integers(rows[Role.EPISODE])[0] * (key.max() + 1)
    return sort_integers(key)[0]


def _check_distinct_ids(ids: Ints) -> Ints:
    if not (ids[1:] > ids[:-1]).all() and ((ordered := np.sort(ids))[1:] == ordered[:-1]).any():
        raise RowOrderError
    return ids

"""Stored rows, with the index maps that let logs be added and relabelled without copying them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Floats, Ints, compute_offsets
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_TRANSITIONS
from dro_lp.mdp.factorize import map_codes
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_batch import Positions, RowBatch, expand_positions
from dro_lp.mdp.transition_counts import LoggedRewards, TransitionCounts, merge_counts

# Temporary arrays of this many rows stay in the processor's cache.
BATCH_ROW_COUNT = 1 << 16
# Counting reduces rows to transitions only if there are many rows for each state-action pair.
_ROWS_PER_PAIR = 128
_MAX_ROWS_PER_COUNT = 1 << 24
_LABEL_ROLES = (Role.STATE, Role.ACTION, Role.NEXT_STATE)

# Named columns of one length.
type Rows = dict[str, np.ndarray]


def select_rows(rows: Mapping[str, np.ndarray], indices: Ints | slice) -> Rows:
    # An unpickled array has a copy of its dtype, with which `ufunc.at` takes a path ten times slower.
    return {name: column[indices].view(column.dtype.type) for name, column in rows.items()}


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    """Return a copy, which shares no memory with the parts."""
    return {name: np.concatenate([rows[name] for rows in parts]) for name in parts[-1]}


@dataclass(frozen=True, eq=False)
class RowChunk:
    """Whole episodes as they are stored: in narrow types, and without the columns that the log lacks.

    `columns` are keyed by role. States and actions are codes, and clusters are indices into `cluster_ids`.
    `RowBatch` describes the other fields.
    """

    columns: Rows
    episode_offsets: Ints
    episode_id: Ints
    positions: Positions
    raw_values: Rows = field(default_factory=dict)
    cluster_ids: Ints | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def apply_counts(self, counts: Floats) -> RowChunk:
        """Return the rows that have a positive count. Episodes left without rows are dropped."""
        indices = np.flatnonzero(counts)
        lengths = np.diff(indices.searchsorted(self.episode_offsets))
        return RowChunk(
            select_rows(self.columns | ({Role.COUNT: counts} if Role.COUNT in self.columns else {}), indices),
            compute_offsets(lengths[lengths > 0]),
            self.episode_id[lengths > 0],
            expand_positions(self.positions)[indices],
            select_rows(self.raw_values, indices),
            self.cluster_ids,
        )


@dataclass(frozen=True, eq=False)
class RowStore:
    """The rows from one call of `read_log` or `MDP.simulate`.

    `state_indices` and `action_indices` map the chunks' codes to the log's indices.
    """

    chunks: Iterable[RowChunk]
    state_indices: Ints
    action_indices: Ints
    order_knots: tuple[Floats, Floats]

    def decode_rows(self, columns: Rows) -> Rows:
        """Return the log's indices in place of codes, and with the columns terminated and count."""
        size = len(columns[Role.STATE])
        rows: Rows = {Role.TERMINATED: np.zeros(size, bool), Role.COUNT: np.broadcast_to(1.0, size)}
        maps = zip(_LABEL_ROLES, (self.state_indices, self.action_indices, self.state_indices), strict=True)
        return rows | columns | {role: map_codes(indices, columns[role]) for role, indices in maps}

    def iterate_batches(self, cluster_ids: Ints | None, hash_seed: int) -> Iterator[RowBatch]:
        for chunk in self.chunks:
            offsets = chunk.episode_offsets.astype(np.intp)
            bounds = np.unique(offsets.searchsorted([*range(0, len(chunk), BATCH_ROW_COUNT), len(chunk)]))
            for first, last in pairwise(bounds):
                rows = slice(offsets[first], offsets[last])
                columns = self.decode_rows(select_rows(chunk.columns, rows))
                columns |= {role: columns[role].astype(np.intp, copy=False) for role in _LABEL_ROLES}
                if cluster_ids is not None and chunk.cluster_ids is not None:
                    columns[Role.CLUSTER] = cluster_ids.searchsorted(chunk.cluster_ids)[columns[Role.CLUSTER]]
                yield RowBatch(
                    episode_offsets=offsets[first : last + 1] - offsets[first],
                    episode_id=chunk.episode_id[first:last].astype(np.int64),
                    raw_values=select_rows(chunk.raw_values, rows),
                    positions=chunk.positions[rows],
                    order_knots=self.order_knots,
                    hash_seed=hash_seed,
                    **columns,
                )

    def reindex(self, state_indices: Ints, action_indices: Ints, low: float, high: float) -> RowStore:
        """Map the log's indices to another log's, and its logging order from [0, 1] to [low, high]."""
        return replace(
            self,
            state_indices=state_indices[self.state_indices],
            action_indices=action_indices[self.action_indices],
            order_knots=(self.order_knots[0], low + (high - low) * self.order_knots[1]),
        )


def count_initial_states(stores: Sequence[RowStore], state_count: int) -> Floats:
    """Return the number of episodes that start in each state."""
    starts = np.zeros(state_count)
    for store in stores:
        for chunk in store.chunks:
            columns, first_rows = chunk.columns, chunk.episode_offsets[:-1]
            count = columns[Role.COUNT][first_rows] if Role.COUNT in columns else 1.0
            np.add.at(starts, store.state_indices[columns[Role.STATE][first_rows]], count)
    return starts


def count_rows(stores: Sequence[RowStore], pair_count: int) -> TransitionCounts:
    """Return one entry for each distinct transition."""
    group_size = min(_ROWS_PER_PAIR * pair_count, _MAX_ROWS_PER_COUNT)
    parts: list[TransitionCounts] = []
    with ThreadPoolExecutor(2) as executor:
        for part in executor.map(_count_chunks, _group_chunks(stores, group_size), buffersize=2):
            parts.append(part)
            # Merging only when the entries have multiplied keeps the total time near linear.
            if sum(map(len, parts)) > 8 * len(parts[0]):
                parts = [_merge_and_check(parts)]
    return _merge_and_check(parts)


def _group_chunks(stores: Sequence[RowStore], row_count: int) -> Iterator[tuple[RowStore, list[RowChunk]]]:
    for store in stores:
        group, size = [], 0
        for chunk in store.chunks:
            group.append(chunk)
            if (size := size + len(chunk)) >= row_count:
                yield store, group
                group, size = [], 0
        if size:
            yield store, group


def _count_chunks(task: tuple[RowStore, Sequence[RowChunk]]) -> TransitionCounts:
    store, chunks = task
    rows = store.decode_rows(concatenate_rows([select_rows(chunk.columns, slice(None)) for chunk in chunks]))
    rewards = LoggedRewards.from_rows(rows[Role.REWARD]) if Role.REWARD in rows else None
    keys = rows[Role.STATE], rows[Role.ACTION], rows[Role.NEXT_STATE], rows[Role.TERMINATED]
    return TransitionCounts(*keys, rows[Role.COUNT], rewards).aggregate()


def _merge_and_check(parts: Sequence[TransitionCounts]) -> TransitionCounts:
    counts = merge_counts(parts) if len(parts) > 1 else parts[0]
    remedy = "Group the states, for example with bins=."
    validation.check_limit("The number of distinct transitions", len(counts), MAX_TRANSITIONS, remedy)
    if counts.rewards is not None and not np.isfinite(counts.rewards.squares).all():
        raise InputError("The log's rewards are too large to square. Give them in a larger unit.")
    return counts

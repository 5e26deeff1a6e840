"""Parsed batches to a `Log`: labels become codes, and whole episodes become stored transitions."""

from collections.abc import Iterable
from itertools import chain
from math import ceil

import numpy as np

from dro_lp.core.arrays import Ints
from dro_lp.core.errors import InputError
from dro_lp.io.content_checks import ContentChecker
from dro_lp.io.gaps import MIN_TIMESTAMP, GapDetector
from dro_lp.io.labels import LabelEncoder
from dro_lp.io.layout import FLAG_ROLES
from dro_lp.io.ordering import IS_FIRST, ROW_INDEX, EpisodeGrouper, RowOrderError
from dro_lp.io.parsing import RAW_PREFIX, LogParser, ParsedBatch, find_episode_ends
from dro_lp.mdp.factorize import factorize_integers, narrow_integers
from dro_lp.mdp.log import Log
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_batch import Positions
from dro_lp.mdp.row_store import RowChunk, Rows, RowStore, count_initial_states, count_rows
from dro_lp.mdp.spool import Spool
from dro_lp.mdp.transition_arrays import check_state_action_count
from dro_lp.mdp.transition_counts import NO_SUCCESSOR

_QUANTILE_SAMPLE_SIZE = 1_000
_ORDER_ROLES = {Role.EPISODE, Role.STEP, *FLAG_ROLES}
_STORED_ROLES = set(Role) - {Role.EPISODE, Role.STEP, Role.TRUNCATED}


class LogBuilder:
    """Reads a log once. `clears_timeouts` says that the terminated column is also true where truncated is."""

    def __init__(self, parser: LogParser, max_gap: float | None, clears_timeouts: bool) -> None:
        self._roles, self._clears_timeouts = parser.roles.keys(), clears_timeouts
        self._states, self._actions = LabelEncoder(len(parser.state_names), parser.edges), LabelEncoder(1, {})
        self._grouper, self._checker = EpisodeGrouper(parser.batch_size), ContentChecker(parser.suspects)
        self._gaps, self._chunks, self._episode_count = GapDetector(max_gap), Spool[RowChunk](), 0
        self._ignored_columns: dict[str, None] = {}

    def build_log(self, parsed: Iterable[ParsedBatch], name: str, sort: bool) -> Log:
        """Sort the rows if `sort` or the first batch says so. Raise `RowOrderError` if a later one does."""
        if (first := next(batches := map(self._encode_batch, parsed), None)) is None:
            raise InputError(f"{name} has a header but no rows. A log needs at least one.")
        try:
            list(self._grouper.group_episodes([first], sort=False))
        except RowOrderError:
            sort = True
        # Dates order the rows across episodes. Counters, durations and times of day do not.
        threshold = MIN_TIMESTAMP / (100 if self._gaps.is_temporal else 1)
        has_timestamps = Role.STEP in first and abs(float(first[Role.STEP][0])) >= threshold
        for rows in self._grouper.group_episodes(chain([first], batches), sort):
            positions = rows[ROW_INDEX] if sort else range(rows[ROW_INDEX][0], rows[ROW_INDEX][-1] + 1)
            chunk = self._link_rows(rows, rows[Role.STEP] if has_timestamps else positions)
            self._chunks.append(chunk.apply_counts(rows[Role.COUNT]) if Role.COUNT in rows else chunk)
        self._gaps.check_gaps()
        self._checker.check_flags(name)
        return self._count_rows(has_timestamps)

    def _encode_batch(self, batch: ParsedBatch) -> Rows:
        if self._grouper.row_count and batch.has_temporal_steps != self._gaps.is_temporal:
            location = f"{batch.table_name}, row {batch.row_numbers[0]:,}"
            raise InputError(f"{location}: step mixes numbers and times with earlier rows. Use one.")
        self._gaps.is_temporal = batch.has_temporal_steps
        self._ignored_columns |= dict.fromkeys(batch.ignored_columns)
        rows = self._grouper.index_rows(batch)
        for role, labels in batch.labels.items():
            rows[role] = (self._actions if role is Role.ACTION else self._states).encode_columns(*labels)
        return rows

    def _link_rows(self, rows: Rows, positions: Positions) -> RowChunk:
        def locate(index: int) -> str:
            return self._grouper.locate_row(rows[ROW_INDEX][index])

        is_first, state, cluster_ids = rows[IS_FIRST], rows[Role.STATE], None
        # Among bare transitions, an episode ends where the next row does not start from the next state.
        is_bare = Role.NEXT_STATE in rows and _ORDER_ROLES.isdisjoint(rows)
        is_last = rows[Role.NEXT_STATE][:-1] != state[1:] if is_bare else is_first[1:]
        self._checker.add_rows(rows, is_first, np.append(is_last, True), locate)
        if Role.COUNT in rows and (differs := (np.diff(rows[Role.COUNT]) != 0) & ~is_first[1:]).any():
            raise InputError(
                f"{locate(int(differs.argmax()) + 1)}: count changes within an episode. Give all rows of an "
                "episode its number of copies, or pass count=None to ignore this column."
            )
        columns: Rows = {str(name): column for name, column in rows.items() if name in _STORED_ROLES}
        if Role.NEXT_STATE not in rows:
            continues = ~(is_first[1:] | find_episode_ends(rows, len(state))[:-1])
            if Role.STEP in rows:
                continues = self._gaps.find_adjacent_rows(rows[Role.STEP], continues, locate)
            columns[Role.NEXT_STATE] = np.full_like(state, NO_SUCCESSOR)
            np.copyto(columns[Role.NEXT_STATE][:-1], state[1:], where=continues)
        if self._clears_timeouts:
            columns[Role.TERMINATED] = rows[Role.TERMINATED] & ~rows[Role.TRUNCATED]
        if Role.CLUSTER in rows:
            clusters, cluster_ids = factorize_integers(rows[Role.CLUSTER])
            columns[Role.CLUSTER] = narrow_integers(clusters)
        offsets = narrow_integers(np.flatnonzero(np.append(is_first, True)))
        ids: Ints = self._episode_count + np.arange(len(offsets) - 1)
        self._episode_count += len(ids)
        ids = narrow_integers(rows[Role.EPISODE][offsets[:-1]] if Role.EPISODE in rows else ids)
        raw_values = {key.removeprefix(RAW_PREFIX): rows[key] for key in rows if key.startswith(RAW_PREFIX)}
        return RowChunk(columns, offsets, ids, positions, raw_values, cluster_ids)

    def _count_rows(self, has_timestamps: bool) -> Log:
        chunks, knots = self._chunks, np.array([0.0, self._grouper.row_count])
        if not any(chunks):
            raise InputError("The count column is 0 on every row. A log needs at least one decision.")
        if has_timestamps:
            rng, share = np.random.default_rng(0), min(_QUANTILE_SAMPLE_SIZE / knots[1], 1)
            samples = [rng.choice(each.positions, ceil(share * len(each)), replace=False) for each in chunks]
            knots = np.sort(np.concatenate(samples))
        states, state_indices = self._states.compute_labels()
        actions, action_indices = self._actions.compute_labels()
        check_state_action_count(len(states), len(actions))
        store = RowStore(chunks, state_indices, action_indices, (knots, np.linspace(0, 1, len(knots))))
        cluster_ids = [chunk.cluster_ids for chunk in chunks if chunk.cluster_ids is not None]
        return Log(
            states,
            actions,
            count_rows([store], len(states) * len(actions)),
            count_initial_states([store], len(states)) if self._has_starts(store) else None,
            ignored_columns=tuple(self._ignored_columns),
            has_timestamps=has_timestamps,
            row_stores=(store,),
            cluster_ids=factorize_integers(np.concatenate(cluster_ids))[1] if cluster_ids else None,
        )

    def _has_starts(self, store: RowStore) -> bool:
        """Return whether the first row of each group of rows is known to start an episode."""
        roles = self._roles
        if Role.NEXT_STATE not in roles or Role.STEP in roles:
            return True
        # Bare transitions, and aggregated ones, do not show where episodes start.
        if Role.EPISODE not in roles and (Role.COUNT in roles or roles.isdisjoint(FLAG_ROLES)):
            return False
        # Rows that only their order relates, and that do not chain, may be shuffled.
        for batch in store.iterate_batches(None, 0):
            has_successor = (batch.next_state != NO_SUCCESSOR) & ~batch.terminated
            if (has_successor[:-1] & (batch.step[1:] > 0) & ~batch.follows_previous[1:]).any():
                return False
        return True

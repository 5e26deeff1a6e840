"""A log of decisions: its transition counts, and its encoded rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Floats, Ints, freeze_arrays, sum_by_group
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels, get_sort_key, to_python_label
from dro_lp.core.report import Records, Report, format_count
from dro_lp.mdp.bins import StateColumns
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_batch import RowBatch
from dro_lp.mdp.row_store import RowStore, count_initial_states, count_rows
from dro_lp.mdp.splitting import draw_counts
from dro_lp.mdp.transition_arrays import TransitionArray, check_state_action_count, find_positive_entries
from dro_lp.mdp.transition_counts import NO_SUCCESSOR, TransitionCounts, merge_counts

# A split holds both parts in memory.
MAX_SPLIT_ROWS = 50_000_000
# Two logs can be added only if they agree on which of these they have.
_MATCHING_ROLES = (Role.REWARD, Role.COST, Role.PROPENSITY, Role.TARGET_PROBABILITY, Role.CLUSTER)


@dataclass(frozen=True, eq=False, repr=False)
class Log(Report):
    """Logged decisions. Build one with `read_log`, `Log.from_counts` or `MDP.simulate`; add logs with `+`.

    Attributes
    ----------
    states, actions : sequence of labels
    transition_counts : TransitionCounts
        Each distinct transition, with its number of rows and the statistics of its rewards or costs.
    starts : ndarray of shape (state_count,), or None
        The number of episodes that start in each state. None if the rows do not determine it.
    roles : frozenset of str
        The roles that have a column, such as "reward", "terminated" or "propensity".
    names_all_states : bool
        Whether `states` lists every state, observed or not.
    state_columns : mapping of str to tuple or None
        The columns that form the state, each with its bin edges or None.
    ignored_columns : tuple of str
        The columns of the source that have no role.
    has_timestamps : bool
        Whether the step column holds dates or times, which order the rows across episodes.
    files : tuple of str
        The files that were read. No output may overwrite them.

    Examples
    --------
    >>> log = dro.read_log({"episode": [1, 1, 2], "state": ["a", "b", "a"], "action": ["x", "x", "y"]})
    >>> log
    Log: 3 rows in 2 episodes; 2 states, 2 actions; 2 rows without a successor.
    >>> (log + log).rows
    6.0
    """

    states: Labels
    actions: Labels
    transition_counts: TransitionCounts
    starts: Floats | None = None
    roles: frozenset[Role] = frozenset()
    names_all_states: bool = False
    state_columns: StateColumns = field(default_factory=lambda: {"state": None})
    action_column: str = "action"
    ignored_columns: tuple[str, ...] = ()
    has_timestamps: bool = False
    files: tuple[str, ...] = ()
    row_stores: tuple[RowStore, ...] = ()
    cluster_ids: Ints | None = None

    def __post_init__(self) -> None:
        check_state_action_count(len(self.states), len(self.actions))
        freeze_arrays(self)

    @classmethod
    def from_counts(
        cls,
        counts: TransitionArray,
        *,
        states: Sequence[Label] | None = None,
        actions: Sequence[Label] | None = None,
    ) -> Log:
        """Build a log from transition counts. It has no rewards and no rows.

        Parameters
        ----------
        counts : array_like of shape (state_count, action_count, state_count)
            Nonnegative, and not necessarily integer. Sparse input is a 3-D `scipy.sparse.coo_array`, a sparse
            matrix whose row `state * action_count + action` is a state-action pair, or a list of one sparse
            square matrix for each action.
        states, actions : sequence, optional
            The labels of the indices. The default is 0, 1, 2, …

        Returns
        -------
        Log

        Examples
        --------
        >>> dro.Log.from_counts([[[9, 1]], [[5, 5]]], states=["well", "ill"])
        Log: 20 rows; 2 states, 1 action.
        """
        shape, (state, action, next_state), count = find_positive_entries("counts", counts)
        return cls(
            validate_labels("states", states, shape[0]),
            validate_labels("actions", actions, shape[1]),
            TransitionCounts(state, action, next_state, np.zeros(len(count), bool), count).aggregate(),
            names_all_states=True,
        )

    @property
    def rows(self) -> float:
        """The number of rows, weighted by the count column if there is one.

        Examples
        --------
        >>> dro.read_log({"action": ["a", "b"], "count": [3, 4]}).rows
        7.0
        """
        return float(self.transition_counts.count.sum())

    @property
    def rows_without_successor(self) -> float:
        """The number of rows that have no next state and did not terminate.

        Examples
        --------
        >>> dro.read_log({"step": [0, 1, 2], "state": [0, 1, 0], "action": 0}).rows_without_successor
        1.0
        """
        counts = self.transition_counts
        return float(counts.count[(counts.next_state == NO_SUCCESSOR) & ~counts.terminated].sum())

    @property
    def can_terminate(self) -> bool:
        """Whether there is a terminated column, even if it is false on every row.

        Examples
        --------
        >>> dro.read_log({"state": [0], "action": [0], "terminated": [False]}).can_terminate
        True
        """
        return Role.TERMINATED in self.roles

    @property
    def has_costs(self) -> bool:
        """Whether the logged values are costs, for which less is better.

        Examples
        --------
        >>> dro.read_log({"action": ["a"], "cost": [5]}).has_costs
        True
        """
        return Role.COST in self.roles

    @property
    def has_rows(self) -> bool:
        """Whether `iterate_batches` and `split` are available.

        Examples
        --------
        >>> dro.Log.from_counts([[[9]]]).has_rows
        False
        """
        return bool(self.row_stores)

    @property
    def cluster_count(self) -> int:
        """The number of distinct values of the cluster column, or 0 without one.

        Examples
        --------
        >>> dro.read_log({"action": [0, 1, 0], "cluster": ["Ann", "Bo", "Ann"]}).cluster_count
        2
        """
        return 0 if self.cluster_ids is None else len(self.cluster_ids)

    @property
    def bins(self) -> dict[str, tuple[float, ...]]:
        """The edges of each binned column. Pass them as `bins=` to read another log into the same bins.

        Examples
        --------
        >>> dro.read_log({"state": [0, 10], "action": 0}, bins=2).bins
        {'state': (5.0,)}
        """
        return {name: edges for name, edges in self.state_columns.items() if edges is not None}

    def iterate_batches(self) -> Iterator[RowBatch]:
        """Replay the encoded rows, without reading the source again.

        Yields
        ------
        RowBatch
            Whole episodes, in episode then step order. Every call yields the same batches.

        Examples
        --------
        >>> log = dro.read_log({"state": [0, 1, 0], "action": [0, 0, 1], "reward": [1, 2, 4]})
        >>> sum(float(batch.reward.sum()) for batch in log.iterate_batches())
        7.0
        """
        if not self.has_rows:
            raise InputError(
                "The log has only counts, so it has no rows to replay or split. Use read_log; or, to choose "
                "a policy without a confidence claim, pass radius=."
            )
        stores = enumerate(self.row_stores)
        return (batch for seed, store in stores for batch in store.iterate_batches(self.cluster_ids, seed))

    def split(self, fraction: float = 0.5, seed: int = 0) -> tuple[Log, Log]:
        """Split the log at random: by cluster if it has clusters, else by episode, else by row.

        Parameters
        ----------
        fraction : float, default 0.5
            The share of the clusters, episodes or rows that go to the first log.
        seed : int, default 0

        Returns
        -------
        tuple of two Log
            Both have all the labels of this log.

        Examples
        --------
        >>> log = dro.read_log({"episode": [1, 1, 2, 2, 3, 3, 4, 4], "action": [0, 1] * 4})
        >>> [part.rows for part in log.split(0.25)]
        [2.0, 6.0]
        """
        fraction = validation.validate_fraction("fraction", fraction)
        seed = validation.validate_integer("seed", seed)
        chunks = [chunk for store in self.row_stores for chunk in store.chunks]
        row_count, episode_count = sum(map(len, chunks)), sum(len(chunk.episode_id) for chunk in chunks)
        remedy = "Keep the two sets of episodes in separate files, and read each."
        validation.check_limit("The number of rows to split", row_count, MAX_SPLIT_ROWS, remedy)
        unit = Role.EPISODE if self.starts is not None and 1 < episode_count < row_count else None
        unit = next((role for role in (Role.CLUSTER, Role.EPISODE) if role in self.roles), unit)
        logs = []
        for counts in draw_counts(list(self.iterate_batches()), unit, fraction, seed):
            chunk_counts = iter(np.split(counts, np.cumsum([*map(len, chunks)])))
            stores = tuple(
                replace(store, chunks=[chunk.apply_counts(next(chunk_counts)) for chunk in store.chunks])
                for store in self.row_stores
            )
            starts = self.starts
            # The parts of one trajectory keep its start.
            if starts is not None and not episode_count == 1 < row_count:
                starts = count_initial_states(stores, len(self.states))
            transition_counts = count_rows(stores, len(self.states) * len(self.actions))
            logs.append(replace(self, transition_counts=transition_counts, starts=starts, row_stores=stores))
        return logs[0], logs[1]

    def __add__(self, other: Log) -> Log:
        """Concatenate two logs. An episode never continues from one into the other; a cluster may."""
        if not isinstance(other, Log):
            return NotImplemented
        for role in _MATCHING_ROLES:
            if (role in self.roles) != (role in other.roles):
                raise InputError(f"Only one of the two logs has a {role} column. Read it with {role}=None.")
        if list(self.state_columns.values()) != list(other.state_columns.values()):
            raise InputError(
                "The two logs have different state columns or bin edges. Read the second with bins=log.bins, "
                "where log is the first."
            )
        states, actions = _merge_labels(self.states, other.states), _merge_labels(self.actions, other.actions)
        cluster_ids = None
        if self.cluster_ids is not None and other.cluster_ids is not None:
            cluster_ids = np.union1d(self.cluster_ids, other.cluster_ids)
        share = self.rows / (self.rows + other.rows or 1)
        counts, starts, stores = [], [], []
        for log, order_range in ((self, (0, share)), (other, (share, 1))):
            indices = states.find_indices(log.states), actions.find_indices(log.actions)
            counts.append(log.transition_counts.reindex(*indices))
            if log.starts is not None:
                starts.append(sum_by_group(indices[0], log.starts, len(states)))
            stores += [store.reindex(*indices, *order_range) for store in log.row_stores]
        return replace(
            self,
            states=states,
            actions=actions,
            transition_counts=merge_counts(counts),
            starts=starts[0] + starts[1] if len(starts) == 2 else None,
            roles=self.roles | other.roles,
            names_all_states=self.names_all_states or other.names_all_states,
            ignored_columns=tuple(dict.fromkeys(self.ignored_columns + other.ignored_columns)),
            has_timestamps=False,  # Each log's timestamps are stored as quantiles within that log.
            files=self.files + other.files,
            row_stores=tuple(stores) if self.has_rows and other.has_rows else (),
            cluster_ids=cluster_ids,
        )

    def __radd__(self, other: object) -> Log:
        return self if other == 0 else NotImplemented  # sum() starts from 0

    def transitions(self) -> Records:
        """List each distinct transition with its number of rows.

        Returns
        -------
        Records
            The columns are state, action, next_state (None if not logged), terminated and rows.

        Examples
        --------
        >>> dro.Log.from_counts([[[9, 1]], [[5, 5]]]).transitions()[0]
        {'state': 0, 'action': 0, 'next_state': 0, 'terminated': False, 'rows': 9.0}
        """
        counts = self.transition_counts
        next_states = counts.next_state.tolist()
        return Records.from_columns(
            state=self.states.take(counts.state),
            action=self.actions.take(counts.action),
            next_state=[None if index == NO_SUCCESSOR else self.states[index] for index in next_states],
            terminated=counts.terminated,
            rows=counts.count,
        )

    def sections(self) -> Sequence[str]:
        episodes = "" if self.starts is None else f" in {format_count(self.starts.sum(), 'episode')}"
        text = f"{format_count(self.rows, 'row')}{episodes}; "
        text += f"{format_count(len(self.states), 'state')}, {format_count(len(self.actions), 'action')}"
        if self.rows_without_successor:
            text += f"; {format_count(self.rows_without_successor, 'row')} without a successor"
        if self.ignored_columns:
            text += f". Ignored columns: {format_labels(self.ignored_columns, 20)}"
        return [f"Log: {text}."]


def _merge_labels(first: Labels, second: Labels) -> Labels:
    if first == second:
        return first
    labels = {*first, *second}
    if ambiguous := [label for label in labels if isinstance(label, int) and str(label) in labels]:
        raise InputError(
            f"The label {min(ambiguous)} is a number in one log and text in the other. "
            "Read the files in one call to read_log, as a list or a glob."
        )
    return Labels(sorted(labels, key=get_sort_key))


def validate_labels(name: str, labels: Sequence[Label] | None, size: int) -> Labels:
    """Return `size` distinct labels, by default 0, 1, 2, …"""
    validated = Labels(range(size) if labels is None else map(to_python_label, labels))
    if labels is not None and not len(set(validated)) == len(validated) == size:
        raise InputError(f"Expected {size:,} distinct labels in {name}, got {len(validated):,}: {validated}.")
    return validated

"""A log's encoded rows, for the statistics that counts alone cannot give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dro_lp.core.arrays import Bools, Floats, Ints, freeze_arrays
from dro_lp.mdp.transition_counts import LoggedRewards, TransitionCounts, merge_counts

_GOLDEN_RATIO = 0x9E3779B97F4A7C15

# Numbers that increase in logging order: row numbers, or timestamps.
type Positions = Ints | Floats | range


def expand_positions(positions: Positions) -> Ints | Floats:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Whole episodes of a log as read-only arrays, in episode then step order.

    Where a log has no episodes, each row is one. An optional column that the log lacks is None.

    Attributes
    ----------
    episode_offsets : ndarray of int, shape (episode_count + 1,)
        Episode `e` has the rows `episode_offsets[e]:episode_offsets[e + 1]`.
    episode_id : ndarray of int64, shape (episode_count,)
        The logged id, a hash of it if it is not an integer, or else a running number. Logs that were added
        with `+` may share ids; `episode_hash` distinguishes their episodes.
    state, action, next_state : ndarray of int, shape (row_count,)
        Indices into `log.states` and `log.actions`. `next_state` is `NO_SUCCESSOR` where it was not logged.
    terminated : ndarray of bool, shape (row_count,)
    count : ndarray of float, shape (row_count,)
        The number of identical rows that each row represents.
    reward : ndarray of float, shape (row_count,), or None
        The logged reward, or the logged cost if `log.has_costs`.
    propensity, target_probability : ndarray of float, shape (row_count,), or None
        The probability of the logged action under the logging policy and under the target policy.
    cluster : ndarray of int, shape (row_count,), or None
        An index below `log.cluster_count`.
    raw_values : mapping of str to ndarray of float, shape (row_count,)
        The values of each binned state column before binning.
    """

    episode_offsets: Ints
    episode_id: Ints
    state: Ints
    action: Ints
    next_state: Ints
    terminated: Bools
    count: Floats
    raw_values: Mapping[str, Floats]
    positions: Positions
    # Increasing positions, and the quantile in logging order of each.
    order_knots: tuple[Floats, Floats]
    hash_seed: int
    reward: Floats | None = None
    propensity: Floats | None = None
    target_probability: Floats | None = None
    cluster: Ints | None = None

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.state)

    @property
    def episode_count(self) -> int:
        return len(self.episode_id)

    @property
    def first_rows(self) -> Ints:
        """The index of each episode's first row."""
        return self.episode_offsets[:-1]

    @cached_property
    def order(self) -> Floats:
        """Each row's quantile in logging order: by time if `log.has_timestamps`, else by row number."""
        if isinstance(self.positions, range):
            first, last = np.interp([self.positions[0], self.positions[-1]], *self.order_knots)
            return np.linspace(first, last, len(self))
        return np.interp(self.positions, *self.order_knots)

    @cached_property
    def episode(self) -> Ints:
        """Each row's episode, as an index below `episode_count`."""
        return np.repeat(np.arange(self.episode_count), np.diff(self.episode_offsets))

    @cached_property
    def step(self) -> Ints:
        """Each row's index within its episode."""
        return np.arange(len(self)) - self.first_rows[self.episode]

    @cached_property
    def follows_previous(self) -> Bools:
        """Whether the previous row is in the same episode and leads to this row's state."""
        follows = np.zeros(len(self), bool)
        follows[1:] = (self.next_state[:-1] == self.state[1:]) & ~self.terminated[:-1]
        follows[self.first_rows] = False
        return follows

    @cached_property
    def episode_hash(self) -> NDArray[np.uint64]:
        """A pseudorandom 64-bit value for each episode (SplitMix64), independent of its outcomes."""
        bits = self.episode_id.astype(np.uint64) + np.uint64((2 * self.hash_seed + 1) * _GOLDEN_RATIO % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return bits


def count_transitions(batches: Sequence[RowBatch]) -> TransitionCounts:
    """Return one entry for each distinct transition."""
    parts = []
    for rows in batches:
        rewards = None if rows.reward is None else LoggedRewards.from_rows(rows.reward)
        columns = rows.state, rows.action, rows.next_state, rows.terminated, rows.count
        parts.append(TransitionCounts(*columns, rewards))
    return merge_counts(parts)

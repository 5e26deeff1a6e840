"""Given or logged rewards, as a base reward for each pair plus a reward for each next state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Labels
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.validation import check_limit
from dro_lp.io.lookup_table import LookupTable
from dro_lp.mdp.transition_counts import merge_counts
from dro_lp.ope.inputs.arguments import RewardRange
from dro_lp.ope.inputs.coercion import (
    KEYS,
    TabularInput,
    check_call_count,
    count_parameters,
    find_axis_indices,
    format_source,
    map_labels_to_floats,
    to_dense_array,
)
from dro_lp.ope.inputs.state_space import NO_BASE_STATE, StateSpace
from dro_lp.ope.inputs.statistics import TransitionStatistics
from dro_lp.ope.inputs.support_sets import NO_SUPPORT_SET, PairSupports, find_sorted

# A reward or a bound that was stored in single precision has this relative error.
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Rewards:
    """`base` is by flat pair, and NaN where it is unknown. `support_sets` hold the next-state rewards.

    With `bounds`, `base` is the pair's logged mean and may shift between them. `inferred_assumption` states
    what was inferred from the log alone, if anything. `offset` has been subtracted from `base` and `bounds`.
    """

    base: Floats
    support_sets: PairSupports
    bounds: tuple[float, float] | None = None
    inferred_assumption: str | None = None
    offset: float = 0.0

    def compute_range(self, pair_mask: Bools) -> tuple[float, float]:
        """Return bounds on the rewards of the pairs in `pair_mask`, minus `offset`."""
        if self.bounds or not pair_mask.any():
            return self.bounds or (0.0, 0.0)
        sets, set_index = self.support_sets.sets, self.support_sets.set_index[pair_mask]
        low, high = (
            self.base[pair_mask] + extremum.reduceat(sets.next_state_reward, sets.offsets[:-1])[set_index]
            for extremum in (np.minimum, np.maximum)
        )
        return float(low.min()), float(high.max())

    def subtract_offset(self, pair_mask: Bools) -> Rewards:
        """Subtract the offset that all rewards share, which would otherwise cause cancellation."""
        offset = float(np.clip(0, *self.compute_range(pair_mask)))
        bounds = self.bounds and (self.bounds[0] - offset, self.bounds[1] - offset)
        return replace(self, base=self.base - offset, bounds=bounds, offset=offset)


def get_reward_keys(name: str, table: TabularInput | None) -> tuple[str, ...]:
    """Return the keys on which given rewards depend."""
    if table is None:
        return ()
    if isinstance(table, LookupTable):
        return tuple(key for key in KEYS if key in table.keys)
    return KEYS[: table.ndim if isinstance(table, np.ndarray) else count_parameters(name, table)]


def build_given_rewards(
    name: str, table: TabularInput, space: StateSpace, supports: PairSupports, pair_mask: Bools
) -> Rewards:
    """Evaluate the argument `name` on the pairs in `pair_mask` and their possible next states."""
    keys, action_count, pairs = get_reward_keys(name, table), len(space.actions), np.flatnonzero(pair_mask)
    if "next_state" not in keys:
        if callable(table):
            base = np.full(len(pair_mask), np.nan)
            base[pairs] = _look_up_rewards(name, table, space, np.divmod(pairs, action_count), keys)
        else:
            base = to_dense_array(table, {"state": space.states, "action": space.actions}).ravel()
        return Rewards(base, supports)
    if (space.base_state_index == NO_BASE_STATE).any():
        raise InputError(
            f"{name} depends on the next state, which the log does not give for rows that terminate. "
            f"Add a next_state column, or pass {name} by state and action."
        )
    columns: dict[str, Ints] = {}
    if len(keys) > 1:
        check_limit(
            f"The transitions that require one of the {name}",
            int(supports.sets.sizes[supports.set_index[pairs]].sum()),
            MAX_ARRAY_ENTRIES // 4,
            f"Exclude transitions with possible=, or pass {name} by state and action.",
        )
        supports = supports.copy_for_pairs(pairs)
        columns["state"], columns["action"] = np.divmod(pairs[supports.sets.set_index], action_count)
    columns["next_state"] = space.base_state_index[supports.sets.state]
    reward = _look_up_rewards(name, table, space, [columns[key] for key in keys], keys)
    if np.isnan(reward).any():
        first = np.isnan(reward).argmax()
        entry = ", ".join(f"{key} {_get_axis(space, key)[columns[key][first]]!r}" for key in keys)
        raise InputError(
            f"{format_source(name, table)} has no value for {entry}. The worst case may use any transition, "
            "so add it, or exclude it with possible=."
        )
    return _split_rewards(reward, supports)


def _get_axis(space: StateSpace, key: str) -> Labels:
    return space.actions if key == "action" else space.named


def _look_up_rewards(
    name: str, table: TabularInput, space: StateSpace, columns: Sequence[Ints], keys: tuple[str, ...]
) -> Floats:
    """Return the reward for each row of indices in `columns`, or NaN where there is none."""
    axes = [_get_axis(space, key) for key in keys]
    indexed_axes = list(zip(axes, columns, strict=False))
    if isinstance(table, np.ndarray):
        index = [find_axis_indices(axis, table.shape[k])[x] for k, (axis, x) in enumerate(indexed_axes)]
        is_missing: Bools = np.stack(index).min(axis=0) < 0
        rewards: Floats = table[tuple(index)]
        return np.where(is_missing, np.nan, rewards)
    if isinstance(table, LookupTable):
        shape = [len(axis) for axis in axes]
        listed = np.array([axis.find_indices(table.keys[key]) for axis, key in zip(axes, keys, strict=True)])
        known = np.flatnonzero(listed.min(axis=0) >= 0)
        flat_index: Ints = np.ravel_multi_index(tuple(listed[:, known]), shape)
        order = np.argsort(flat_index)
        values = np.append(table.values[known[order]], np.nan)
        requested: Ints = np.ravel_multi_index(tuple(columns), shape)
        return values[find_sorted(flat_index[order], requested)]
    check_call_count(name, len(columns[0]))
    return map_labels_to_floats(name, table, *(axis.take(index) for axis, index in indexed_axes))


def _split_rewards(reward: Floats, supports: PairSupports) -> Rewards:
    """Use each set's minimum reward as the base, so that sets that differ by a constant are merged."""
    sets = supports.sets
    minimum = np.minimum.reduceat(reward, sets.offsets[:-1])
    causes_cancellation = np.abs(minimum[sets.set_index]) > 1e3 * np.where(
        reward == 0, np.inf, np.abs(reward)
    )
    minimum[sets.set_index[causes_cancellation]] = 0
    base = np.where(supports.set_index == NO_SUPPORT_SET, np.nan, minimum[supports.set_index])
    return Rewards(base, supports.with_next_state_reward(reward - minimum[sets.set_index]).deduplicate())


def build_logged_rewards(
    reward_range: RewardRange | None,
    quantity: str,
    space: StateSpace,
    statistics: TransitionStatistics,
    supports: PairSupports,
) -> Rewards:
    """Return each pair's mean logged reward, with the given range or one inferred from the log."""
    observed, censored = statistics.observed.rewards, statistics.censored.rewards
    assert observed and censored
    row_counts = statistics.row_counts
    if not row_counts.any():
        raise InputError("Every row of the log starts in a terminal state. Check terminal=.")
    low = float(min(observed.low.min(initial=np.inf), censored.low.min(initial=np.inf)))
    high = float(max(observed.high.max(initial=-np.inf), censored.high.max(initial=-np.inf)))
    excess = statistics.sum_by_pair(
        statistics.observed.count * (observed.mean - low), statistics.censored.count * (censored.mean - low)
    )
    mean = np.where(row_counts > 0, np.minimum(low + divide_or_zero(excess, row_counts), high), np.nan)
    if isinstance(reward_range, tuple):
        lower, upper = reward_range
        tolerance = min(_FLOAT32_EPSILON * max(-lower, upper), 1e-3 * (upper - lower) or np.inf)
        if max(lower - low, high - upper) > tolerance:
            raise InputError(
                f"reward_range is {reward_range}, but the logged {quantity}s span ({low:.9g}, {high:.9g}). "
                "Widen it."
            )
        return Rewards(mean, supports, (min(lower, low), max(upper, high)))
    by_next_state = _infer_next_state_rewards(space, statistics) if low < high else None
    if by_next_state is None:
        return Rewards(
            mean, supports, (low, high), f"{quantity}s lie in the logged range ({low:g}, {high:g})"
        )
    terminal = np.flatnonzero(space.terminal)
    listed = ", ".join(f"{by_next_state[state]:g} in {space.states[state]!r}" for state in terminal[:6])
    assumption = (
        f"the {quantity} is {by_next_state[~space.terminal][0]:g} on every nonterminal step, and on "
        f"termination {listed}{', …' * (len(terminal) > 6)}"
    )
    return replace(
        _split_rewards(by_next_state[supports.sets.state], supports), inferred_assumption=assumption
    )


def _infer_next_state_rewards(space: StateSpace, statistics: TransitionStatistics) -> Floats | None:
    """Return the reward by next state, if it is constant on nonterminal steps and in each terminal state."""
    if not space.terminal.any():
        return None
    counts = merge_counts([statistics.observed, statistics.censored])
    assert counts.rewards
    nonterminal = len(space.states)
    state_group = np.where(space.terminal, np.arange(nonterminal), nonterminal)
    group = np.append(state_group, nonterminal)[counts.next_state]
    low, high = np.full(nonterminal + 1, np.inf), np.full(nonterminal + 1, -np.inf)
    np.minimum.at(low, group, counts.rewards.low)
    np.maximum.at(high, group, counts.rewards.high)
    return low[state_group] if (low == high)[state_group].all() else None

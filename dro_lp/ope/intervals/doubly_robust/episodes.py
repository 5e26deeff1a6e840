"""The log as importance-weighted episodes, and bounds on the return that remains at each step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.mdp.roles import Role
from dro_lp.mdp.transition_counts import NO_SUCCESSOR
from dro_lp.ope.inputs.compiler import compute_importance_weights
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.policies import PolicySource
from dro_lp.ope.inputs.rows import IndexedRows, iterate_rows

# Keeps the fourth power of a cumulative weight finite.
_MAX_LOG_WEIGHT = 150.0


@dataclass(frozen=True, eq=False)
class Steps:
    """A batch of rows. With discount 0, every row is an episode of its own.

    `reward` excludes the reward offset. `is_evaluated` is false past the horizon, a terminal state or a gap.
    `is_cut_off` marks the last evaluated row of an episode whose return continues beyond the log.
    """

    rows: IndexedRows
    step: Ints
    reward: Floats
    is_evaluated: Bools
    is_cut_off: Bools

    def compute_weights(self, ratio: Floats) -> tuple[Floats, Floats]:
        """Return the product of the ratios before each row, and including it. Both are 0 if not evaluated."""
        weight = ratio * self.is_evaluated
        if self.step.any():
            log_weight = _accumulate(np.log(np.where(weight > 0, weight, 1)), self.step)
            weight = np.exp(log_weight.clip(max=_MAX_LOG_WEIGHT)) * (_accumulate(weight == 0, self.step) == 0)
        return np.where(self.step == 0, 1, np.roll(weight, 1)) * self.is_evaluated, weight


def _accumulate(values: Floats | Bools, step: Ints) -> Floats:
    """Return the cumulative sum within each episode."""
    total = np.cumsum(values)
    return total - (total - values)[np.arange(len(step)) - step]


class Episodes:
    def __init__(self, data: EvaluationData) -> None:
        self.data, self.log, self.discount = data, data.arguments.log, data.arguments.discount
        if Role.PROPENSITY not in self.log.roles and "behavior" not in data.policies:
            raise InputError(
                "The doubly robust interval requires the logging policy's probability of each logged action. "
                "Name the column with read_log(..., propensity=), or pass behavior=."
            )

    @cached_property
    def horizon(self) -> int | None:
        """At discount 1, no episode is assumed to be longer than the longest logged one plus one step."""
        if self.data.arguments.is_undiscounted:
            return 1 + max(int(np.diff(batch.episode_offsets).max()) for batch in self.log.iterate_batches())
        return 1 if self.discount == 0 else self.data.arguments.horizon

    def iterate_steps(self) -> Iterator[Steps]:
        terminal, horizon = np.append(self.data.space.terminal, False), self.horizon or np.inf
        for rows in iterate_rows(self.log, self.data.space):
            step = rows.batch.step if self.discount else np.zeros(len(rows.batch), np.intp)
            is_break = terminal[rows.state] | ((step > 0) & ~rows.batch.follows_previous)
            is_evaluated = (_accumulate(is_break, step) == 0) & (step < horizon)
            is_last = is_evaluated & ~np.append((is_evaluated & (step > 0))[1:], False)
            is_cut_off = is_last & ~terminal[rows.next_state] & (step + 1 < horizon)
            yield Steps(rows, step, self._read_rewards(rows), is_evaluated, is_cut_off)

    def _read_rewards(self, rows: IndexedRows) -> Floats:
        rewards, name = self.data.rewards, self.data.arguments.rewards_name
        if self.data.arguments.rewards is None:
            assert rows.batch.reward is not None
            return rows.batch.reward - rewards.offset
        reward, supports = np.nan_to_num(rewards.base[rows.pair]), rewards.support_sets
        if not supports.sets.next_state_reward.any():
            return reward
        if (rows.next_state == NO_SUCCESSOR).any():
            raise InputError(
                f"{name} depends on the next state, which some rows lack. Add a next_state column."
            )
        entry = supports.find_entries(rows.pair, rows.next_state)
        return reward + np.append(supports.sets.next_state_reward, 0)[entry]

    def compute_ratios(self, policy: Floats | PolicySource, rows: IndexedRows) -> Floats:
        """Return π / π_b for each row's logged action."""
        batch = rows.batch
        if policy is PolicySource.LOGGED:
            return np.ones(len(batch))
        probability = batch.target_probability if policy is PolicySource.COLUMN else policy.ravel()[rows.pair]
        assert probability is not None
        return probability * (
            self._inverse_behavior[rows.pair] if batch.propensity is None else 1 / batch.propensity
        )

    @cached_property
    def _inverse_behavior(self) -> Floats:
        return compute_importance_weights(self.data, 1.0 * (self.data.statistics.row_counts > 0))

    def sum_discounts(self, step_count: Floats) -> Floats:
        return step_count if self.discount == 1 else (1 - self.discount**step_count) / (1 - self.discount)

    def count_remaining_steps(self, step_count: int) -> Floats:
        """Return the number of steps that remain at each of the first `step_count` steps."""
        return ((self.horizon or np.inf) - np.arange(step_count, dtype=float)).clip(0)

    def bound_returns(self, sign: float, step_count: int) -> Floats:
        """Return the largest (`sign` = 1) or smallest (−1) possible return from each of the first steps."""
        remaining = self.count_remaining_steps(step_count)
        step_reward, final_reward = self._max_rewards[sign]
        bound = step_reward * self.sum_discounts(remaining)
        if self.data.space.terminal.any():
            # The return is monotone in the length of the episode, so the first or the last step is extreme.
            before = (remaining - 1).clip(0)
            latest = step_reward * self.sum_discounts(before) + self.discount**before * final_reward
            bound = np.maximum(bound, np.maximum(latest, final_reward)) * (remaining > 0)
        return sign * bound

    @cached_property
    def _max_rewards(self) -> dict[float, tuple[float, float]]:
        """By sign: the maximum of sign × reward on a nonterminal step, and on a terminal one."""
        rewards, pair_mask = self.data.rewards, self.data.required_pair_mask
        if rewards.bounds:
            return {sign: (max(sign * bound for bound in rewards.bounds),) * 2 for sign in (-1.0, 1.0)}
        sets, set_index = rewards.support_sets.sets, rewards.support_sets.set_index[pair_mask]
        is_terminal = self.data.space.terminal[sets.state]

        def maximize(sign: float, mask: Bools) -> float:
            entries = np.where(mask | ~mask.any(), sign * sets.next_state_reward, -np.inf)
            by_set = np.maximum.reduceat(entries, sets.offsets[:-1])
            return float((sign * rewards.base[pair_mask] + by_set[set_index]).max())

        return {sign: (maximize(sign, ~is_terminal), maximize(sign, is_terminal)) for sign in (-1.0, 1.0)}

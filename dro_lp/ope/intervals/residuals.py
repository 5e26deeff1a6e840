"""Each logged row's temporal-difference residual δ and its plug-in weight w.

To first order the error of a value is Σ w δ. Under the Markov model δ has mean zero given the past.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero, sum_by_group
from dro_lp.ope.inputs.rows import IndexedRows
from dro_lp.ope.intervals.influence import Term, compute_action_scores, compute_scores

# The largest lookup table of (state, action, next state) that is stored densely.
_MAX_DENSE_ENTRIES = 1 << 22


class RowResiduals(NamedTuple):
    """By row: δ times the term's sign, its standard deviation in the pair, w, and the ratio π / π_b."""

    residual: Floats
    deviation: Floats
    weight: Floats
    importance_ratio: Floats


class ResidualModel:
    """The lookup tables that give one term's `RowResiduals`.

    `start_influence` is the effect of an episode's first state on the value, if the start is estimated.
    `start_weight` is the occupancy that one episode contributes in its first state.
    """

    def __init__(self, term: Term) -> None:
        self.data, self._sign = term.evaluator.data, term.sign
        data, policy, unsigned = self.data, term.evaluator.policy, replace(term, sign=1.0)
        statistics, log, row_counts = data.statistics, data.arguments.log, data.statistics.row_counts
        scores, (state_count, action_count) = compute_scores([unsigned]), policy.shape
        observed, censored = statistics.observed, statistics.censored
        occupancy = scores.reward_weight * (statistics.counts > 0)
        pair = np.concatenate((statistics.pair, statistics.censored_pair), dtype=np.intp)
        scale = divide_or_zero(np.ones(len(occupancy)), occupancy)
        residual = np.concatenate((scores.observed, scores.censored)) * scale[pair]
        variance = divide_or_zero(scores.squares, row_counts) * scale**2
        if term.evaluator.is_logged:
            advantage = (compute_action_scores(unsigned) * policy).ravel() * scale
            residual += advantage[pair]
            variance += advantage**2
        if data.rewards.bounds and observed.rewards and censored.rewards:
            residual -= np.concatenate((observed.rewards.mean, censored.rewards.mean))
        self._deviation, self._weight = np.sqrt(variance), divide_or_zero(occupancy, row_counts)

        # The residual without the logged reward, by pair and next state. The extra column is NO_SUCCESSOR's.
        next_state = np.concatenate((observed.next_state, censored.next_state), dtype=np.intp)
        shape = len(occupancy), state_count + 1
        self._next_value = None
        if data.arguments.horizon is None and not len(censored) and not data.next_state_reward.any():
            # δ = r + γ v(s′) − q(s, a), and two small tables stay in the processor's cache.
            self._next_value = data.arguments.discount * term.point.next_values[0]
            self._residual = np.zeros(shape[0])
            self._residual[pair] = residual - self._next_value[next_state]
        elif shape[0] * shape[1] <= _MAX_DENSE_ENTRIES:
            self._residual = np.zeros(shape[0] * shape[1])
            self._residual[pair * shape[1] + next_state] = residual
        else:
            from scipy.sparse import csr_array

            self._residual = csr_array((residual, (pair, next_state % shape[1])), shape)

        state_index, counts = data.space.named.find_indices(log.states), log.transition_counts
        state_rows = sum_by_group(state_index[counts.state], counts.count, state_count)
        self._ratio = divide_or_zero(policy.ravel() * np.repeat(state_rows, action_count), row_counts)
        self._ratio *= occupancy > 0
        initial, self.start_influence = data.initial_weights / data.initial_weights.sum(), None
        if data.estimates_start:
            score = term.compute_start_scores()
            self.start_influence = (score - initial @ score) / data.initial_weights.sum()
        starts = sum_by_group(
            state_index, 0.0 * state_index if log.starts is None else log.starts, state_count
        )
        self.start_weight = data.scale * divide_or_zero(initial, starts)

    def compute_residuals(self, rows: IndexedRows) -> RowResiduals:
        if self._next_value is not None:
            residual = self._residual.take(rows.pair)
            residual += self._next_value.take(rows.next_state)
        elif self._residual.ndim == 1:
            residual = self._residual.take(rows.pair * (len(self.start_weight) + 1) + rows.next_state)
        else:
            residual = self._residual[rows.pair, rows.next_state]
        if self.data.rewards.bounds and rows.batch.reward is not None:
            residual += rows.batch.reward
        weight, ratio = self._weight.take(rows.pair), self._ratio.take(rows.pair)
        if self.data.propensity_weights:
            row_weights = self.data.propensity_weights.compute_row_weights(rows.batch)
            weight *= row_weights
            ratio *= row_weights
        signed = residual if self._sign > 0 else -residual
        return RowResiduals(signed, self._deviation.take(rows.pair), weight, ratio)

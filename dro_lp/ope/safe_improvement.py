"""Policy iteration from a baseline that changes a state's action only for a significant advantage."""

import math

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.deadline import Deadline
from dro_lp.core.progress import track_progress
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import OPPOSITE_BOUND_TYPE, Evaluator
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.intervals.clusters import compute_normal_quantile
from dro_lp.ope.intervals.influence import Component, score_components
from dro_lp.ope.robust_mdp import SIGN

_MAX_ITERATIONS = 50
# The error that the other states' estimates add to an advantage is simulated with this many draws.
_DRAW_COUNT, _SEED = 32, 0


def improve_safely(
    data: EvaluationData, baseline: Floats, bound_type: str, alpha: float, deadline: Deadline
) -> Floats:
    """Return `baseline`, changed where another action is better at the familywise level `alpha`.

    `bound_type` is the pessimistic one: "lower" for rewards, "upper" for costs.
    """
    is_candidate = (data.required_pair_mask & (data.statistics.counts > 0)).reshape(baseline.shape)
    policy, level = baseline.copy(), alpha / max(int((is_candidate & (baseline < 1)).sum()), 1)
    for _ in track_progress(range(_MAX_ITERATIONS), "Improving the policy"):
        deadline.get_remaining_seconds()
        gain = np.where(is_candidate, _bound_advantages(Evaluator(data, policy), bound_type, level), -np.inf)
        improved = np.flatnonzero(gain.max(axis=1) > 0)
        if not len(improved):
            break
        policy[improved] = np.arange(policy.shape[1]) == gain[improved].argmax(axis=1)[:, None]
    return policy


def _bound_advantages(evaluator: Evaluator, bound_type: str, level: float) -> Floats:
    """Return a lower bound on each action's advantage over the policy, at the one-sided `level`."""
    data, policy, sign = evaluator.data, evaluator.policy, -SIGN[bound_type]
    statistics, discount, shape = data.statistics, data.arguments.discount, policy.shape
    pessimistic, optimistic = map(evaluator.solve_nominal, (bound_type, OPPOSITE_BOUND_TYPE[bound_type]))
    worst, best = (sign * _compute_action_values(data, point) for point in (pessimistic, optimistic))
    is_censored = (statistics.fully_censored_counts > 0).reshape(shape) & (discount > 0)
    advantage = worst - sign * optimistic.values[: len(policy), None] + policy * (best - worst)

    low, high = data.rewards.compute_range(data.required_pair_mask)
    span = (high - low) * (data.rewards.bounds is not None or data.next_state_reward.any())
    span += discount * float(np.ptp(pessimistic.values[: len(policy)]))
    counts = statistics.row_counts.reshape(shape)
    targets = Component(np.ones(policy.size), 1, pessimistic.values[: len(policy)])
    squares = score_components(data, [targets]).squares.reshape(shape)
    variance = divide_or_zero(np.where(counts < 2, span**2, squares / np.maximum(counts - 1, 1)), counts)
    influence = divide_or_zero(np.full(shape, span), counts)
    quantile = compute_normal_quantile(2 * level)
    # The advantage of action a has the coefficient 1 − π(a) on its own mean and −π(b) on each other's.
    error = quantile**2 * variance + (math.log(1 / level) * influence) ** 2
    error = (1 - 2 * policy) * error + (policy**2 * error).sum(axis=1, keepdims=True)
    if discount > 0:
        error += quantile**2 * _simulate_indirect_variance(evaluator, pessimistic, variance)
    margin = np.sqrt(error.clip(0)) + 1e-7 * max(np.abs(pessimistic.values).max(), abs(low), abs(high))
    return np.where(is_censored | (policy == 1), -np.inf, advantage - margin)


def _average_by_pair(data: EvaluationData, values: Floats) -> Floats:
    statistics = data.statistics
    return divide_or_zero(statistics.sum_by_pair(statistics.weight * values), statistics.counts).reshape(
        statistics.shape
    )


def _compute_action_values(data: EvaluationData, point: FixedPoint) -> Floats:
    future = (
        data.next_state_reward + data.arguments.discount * point.values[data.statistics.observed.next_state]
    )
    return np.nan_to_num(data.rewards.base).reshape(data.space.shape) + _average_by_pair(data, future)


def _simulate_indirect_variance(evaluator: Evaluator, point: FixedPoint, variance: Floats) -> Floats:
    """Return the variance that errors in the next states' values add to each advantage."""
    data, policy, rng = evaluator.data, evaluator.policy, np.random.default_rng(_SEED)
    matrix, deviation = point.kernels[0].build_matrix(), np.zeros(len(point.values))
    deviation[: len(policy)] = np.sqrt((policy**2 * variance).sum(axis=1))
    total = np.zeros(policy.shape)
    for _ in range(_DRAW_COUNT * bool(deviation.any())):
        error = point.solver.solve(matrix, deviation * rng.standard_normal(len(deviation)), 1e-4)
        effect = data.arguments.discount * _average_by_pair(data, error[data.statistics.observed.next_state])
        total += (effect - (policy * effect).sum(axis=1, keepdims=True)) ** 2
    return total / _DRAW_COUNT

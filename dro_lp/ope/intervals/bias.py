"""The split-sample estimate of the plug-in value's bias, from two random halves of each pair's rows.

Along the line from the full log's model to a half's, let D be the change in value, and L₀ and L₁ the slopes
at the two endpoints. If pairs have many rows the value is quadratic, and D − L₀ estimates the bias. That is
far too small where an episode uses a pair more often than the log does, as in a loop with a rare exit.
2L₁ − 3D + L₀ is equal to it on a quadratic, and is also correct in the limit of rare exits: there 2L₁,
averaged over the halves, is the first-order effect of the exits that only the other half contains.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dro_lp.core.arrays import Floats, Ints, compute_offsets, divide_or_zero, find_run_starts
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.statistics import TransitionStatistics
from dro_lp.ope.robust_mdp import SIGN

_SEED = 0
# The limit of NumPy's hypergeometric sampler. A larger group has negligible bias, and is split evenly.
_MAX_SAMPLED_ROWS = 10**9


class SplitSampleBias:
    def __init__(self, evaluator: Evaluator) -> None:
        # With one step the value is linear in the counts.
        self.is_zero = evaluator.data.arguments.is_one_step or not len(evaluator.data.statistics.observed)
        self._evaluator = evaluator

    def get_estimates(self, bound_type: str) -> Floats:
        """Return (D − L₀, 2L₁ − 3D + L₀) for the nominal value of that `bound_type`."""
        return self._estimates[self._evaluator.solve_nominal(bound_type)]

    @cached_property
    def _estimates(self) -> dict[FixedPoint, Floats]:
        """Both bound types are estimated together, so that only one half is in memory at a time."""
        estimates: dict[FixedPoint, Floats] = {self._evaluator.solve_nominal(x): np.zeros(2) for x in SIGN}
        for half in _iterate_halves(self._evaluator):
            for point, total in estimates.items():
                total += _compute_curvature(point, half.solve_nominal(point.bound_type, point)) / 2
            del half
        return estimates


def _compute_curvature(full: FixedPoint, half: FixedPoint) -> Floats:
    change = half.centered_value - full.centered_value
    initial_slope, final_slope = _compute_slope(full, half), -_compute_slope(half, full)
    return np.array([change - initial_slope, 2 * final_slope - 3 * change + initial_slope])


def _compute_slope(origin: FixedPoint, endpoint: FixedPoint) -> float:
    """Return the value's derivative at the model of `origin`, along the line to that of `endpoint`."""
    operator, zero_budget, slope = endpoint.kernels[0].operator, np.zeros(len(origin.values)), 0.0
    for occupancy, values, kernel in zip(origin.occupancies, origin.next_values, origin.kernels, strict=True):
        other_kernel = operator.compute_kernel(origin.bound_type, values, zero_budget)
        slope += float(occupancy @ (other_kernel.apply(values) - kernel.apply(values)))
    return slope


def _iterate_halves(evaluator: Evaluator) -> Iterator[Evaluator]:
    """A singleton, or a fraction of a row, counts in both halves. A logging policy is estimated in each."""
    data = evaluator.data
    statistics, observed, pair = data.statistics, data.statistics.observed, data.statistics.pair
    difference = _draw_count_difference(statistics, observed.state if evaluator.is_logged else pair)
    total_weight, total_count = map(statistics.sum_by_pair, (statistics.weight, observed.count))
    for sign in 1, -1:
        count = observed.count + sign * difference
        share = np.where(total_count > 0, divide_or_zero(statistics.sum_by_pair(count), total_count), 1)
        count = np.where(share[pair] > 0, divide_or_zero(count, share[pair]), observed.count)
        weight = statistics.weight * count / observed.count
        weight *= divide_or_zero(total_weight, statistics.sum_by_pair(weight))[pair]
        rewards, policy = data.rewards, evaluator.policy
        if rewards.bounds and observed.rewards:
            deviation = observed.rewards.mean - (rewards.base + rewards.offset)[pair]
            shift = statistics.sum_by_pair((count - observed.count) * deviation)
            rewards = replace(rewards, base=rewards.base + divide_or_zero(shift, statistics.row_counts))
        if evaluator.is_logged:
            policy = policy * share.reshape(policy.shape)
            policy = divide_or_zero(policy, policy.sum(axis=1, keepdims=True))
        yield Evaluator(replace(data, statistics=replace(statistics, weight=weight), rewards=rewards), policy)


def _draw_count_difference(statistics: TransitionStatistics, group: Ints) -> Floats:
    """Return each transition's count in the first half of its group minus that in the second."""
    order = _sort_by_structure(statistics, find_run_starts(group))
    counts = np.floor(statistics.observed.count).astype(np.int64)
    group_size = np.bincount(group, counts)[group]
    counts = (counts * ((group_size >= 2) & (group_size < _MAX_SAMPLED_ROWS)))[order]
    difference = np.empty(len(order))
    difference[order] = 2 * _draw_half_counts(counts, find_run_starts(group[order])) - counts
    return difference


def _draw_half_counts(counts: Ints, group_starts: Ints) -> Floats:
    """Draw half of each group's rows without replacement, by recursive bisection of its transitions."""
    rng, offsets = np.random.default_rng(_SEED), compute_offsets(counts)
    start, stop = group_starts, np.append(group_starts[1:], len(counts))
    drawn, sample_size = np.zeros(len(counts)), (offsets[stop] - offsets[start]) // 2
    while len(start):
        is_leaf = stop - start == 1
        drawn[start[is_leaf]] = sample_size[is_leaf]
        is_active = ~is_leaf & (sample_size > 0)
        start, stop, sample_size = start[is_active], stop[is_active], sample_size[is_active]
        middle = (start + stop) // 2
        left = rng.hypergeometric(
            offsets[middle] - offsets[start], offsets[stop] - offsets[middle], sample_size
        )
        start, stop = np.append(start, middle), np.append(middle, stop)
        sample_size = np.append(left, sample_size - left)
    return drawn


def _sort_by_structure(statistics: TransitionStatistics, group_starts: Ints) -> Ints:
    """Order the groups, and the transitions in each, by color refinement on the counts.

    An order by label would let a renamed state change the draw, and therefore the interval.
    """
    observed, pair_starts = statistics.observed, find_run_starts(statistics.pair)
    count_hash, color = _hash(observed.count.view(np.uint64)), np.zeros(statistics.shape[0], np.uint64)
    for _ in range(2):
        pair_hash = _hash(np.add.reduceat(_hash(count_hash + color[observed.next_state]), pair_starts))
        transition_hash = count_hash ^ np.repeat(pair_hash, np.diff(pair_starts, append=len(observed)))
        np.add.at(color, observed.state[pair_starts], pair_hash)
        np.add.at(color, observed.next_state, transition_hash)
    transition_hash = _hash(transition_hash + color[observed.next_state])
    group_hash = np.add.reduceat(transition_hash, group_starts) + _hash(color[observed.state[group_starts]])
    rank = np.empty(len(group_starts), np.uint64)
    rank[np.argsort(group_hash, kind="stable")] = np.arange(len(group_starts))
    high_bits = np.repeat(rank << np.uint64(32), np.diff(group_starts, append=len(observed)))
    return np.argsort(high_bits | transition_hash >> np.uint64(32), kind="stable")


def _hash(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ bits >> np.uint64(29)

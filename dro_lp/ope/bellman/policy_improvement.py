"""The best policy against the ball at given values, in every state at once.

Give each action probability 1. Budget spent on action a then lowers its value Q_a along a convex curve. By
the minimax theorem, the state's value is the lowest level to which the budget can lower all actions together:
a water-filling problem. The optimal policy makes the adversary indifferent at that level, so each action's
probability is proportional to the marginal cost of lowering its value.
"""

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero, find_run_starts, sum_by_group
from dro_lp.ope.bellman.kernel import Kernel
from dro_lp.ope.bellman.operator import BellmanOperator
from dro_lp.ope.bellman.segments import SignedTargets
from dro_lp.ope.robust_mdp import NO_ACTION, SIGN
from dro_lp.transport.knapsack import Knapsacks, KnapsackSolution

_ROUNDING = 1e-14
# An action's terms may be this many times its state's value before their cancellation needs care.
_MAX_CANCELLATION = 1e4


def _sum_earlier_terms(terms: Floats, group: Ints) -> Floats:
    """Sum the earlier terms of each run of one group. One cumulative sum over all would lose precision."""
    first = find_run_starts(group)
    rank = np.arange(len(group)) - np.repeat(first, np.diff(first, append=len(group)))
    total, stride = np.where(rank > 0, np.roll(terms, 1), 0), 1
    while stride < rank.max(initial=0):
        total[stride:] += np.where(rank[stride:] >= stride, total[:-stride], 0)
        stride *= 2
    return total


class PolicyImprovement:
    """`policy[state, action]` attains `values`. `is_optimal` marks the actions that attain them alone.

    Internally action values are signed, so that the policy maximises and the adversary minimises. The curve
    of a state-action index has the pieces that it would select with its state's whole budget, steepest first.
    """

    def __init__(self, operator: BellmanOperator, bound_type: str, values: Floats, budget: Floats) -> None:
        mdp, sign = operator.mdp, -SIGN[bound_type]
        self._mdp, self._bound_type, self._budget = mdp, bound_type, budget
        self._shape = state_count, action_count = mdp.state_count, len(mdp.actions)
        targets = SignedTargets(mdp.support_sets, values, SIGN[bound_type])
        self._segments = segments = operator.compute_segments(bound_type, targets, budget)
        self._knapsacks = Knapsacks.from_groups(mdp.pair_index[segments.pair], state_count * action_count)
        is_available = np.zeros(self._shape, bool)
        is_available.flat[mdp.pair_index[mdp.pairs.action != NO_ACTION]] = True

        def evaluate_pairs(item: Ints, fraction: Floats) -> tuple[Floats, Floats]:
            kernel = Kernel(mdp, bound_type, segments.build_flows(item, fraction))
            signed = np.where(is_available, sign * kernel.apply_by_pair(values), -np.inf)
            return signed, kernel.apply_by_pair(values, np.abs)

        pieces = self._select(budget[:, None] * is_available)
        order = pieces.group.argsort(kind="stable")
        pair, item, fraction = pieces.group[order], pieces.item[order], pieces.fraction[order]
        highest, pair_magnitude = evaluate_pairs(item[:0], fraction[:0])
        slope = segments.compute_slopes(item)
        decrease = slope * fraction * segments.cost[item]
        start = highest.ravel()[pair] - _sum_earlier_terms(decrease, pair)
        lowest = highest - sum_by_group(pair, decrease, highest.size).reshape(self._shape)
        typical_size = np.abs(lowest.max(axis=1, keepdims=True)) + mdp.smallest_reward
        if (pair_magnitude > _MAX_CANCELLATION * typical_size).any():
            # The adversary may remove a huge outcome. Measure such curves from their lower ends instead.
            lowest, lowest_magnitude = evaluate_pairs(item, fraction)
            later_decrease = _sum_earlier_terms(decrease[::-1], pair[::-1])[::-1]
            from_below = lowest.ravel()[pair] + later_decrease + decrease
            start = np.where((lowest_magnitude < pair_magnitude).ravel()[pair], from_below, start)
            pair_magnitude = np.minimum(lowest_magnitude, pair_magnitude)
        # A piece below the rounding error of its pair would only add a huge, meaningless marginal cost.
        kept = np.flatnonzero(slope * segments.cost[item] > 1e-15 * pair_magnitude.ravel()[pair])
        self._pair, self._slope, self._decrease = pair[kept], slope[kept], decrease[kept]
        self._start = start[kept]
        self._level, policy = self._solve_water_filling(lowest.max(axis=1))

        # One action is optimal if the whole budget cannot lower it below the level.
        pure = np.flatnonzero((self._level <= lowest.max(axis=1)) | ~policy.any(axis=1))
        policy[pure] = 0
        policy[pure, lowest[pure].argmax(axis=1)] = 1
        has_actions = np.isfinite(self._level)
        self.policy = has_actions[:, None] * policy / policy.sum(axis=1, keepdims=True)
        self.values = np.where(has_actions, sign * self._level, 0)
        self.magnitude = np.maximum((pair_magnitude * (self.policy > 0)).max(axis=1), np.abs(self.values))
        threshold = self._level - _ROUNDING * self.magnitude
        self.is_optimal: Bools = is_available & (lowest >= threshold[:, None])

    def _select(self, pair_budget: Floats) -> KnapsackSolution:
        return self._knapsacks.solve(self._segments.compute_slopes, self._segments.cost, pair_budget.ravel())

    def _solve_water_filling(self, level: Floats) -> tuple[Floats, Floats]:
        """Raise `level` to where the budget suffices. Also return each action's marginal cost there.

        The cost of level u is Σ increment · (start − u)⁺, which is convex, so Newton's method is monotone.
        """
        pair, start, (state_count, action_count) = self._pair, self._start, self._shape
        increment = 1 / self._slope
        increment[1:] -= (pair[1:] == pair[:-1]) / self._slope[:-1]
        active = np.flatnonzero(start > level[pair // action_count])
        while True:
            state = pair[active] // action_count
            cost = sum_by_group(state, increment[active] * (start[active] - level[state]), state_count)
            derivative = sum_by_group(state, increment[active], state_count)
            level += divide_or_zero(cost - self._budget, derivative).clip(0)
            if (is_above := start[active] > level[state]).all():
                marginal_cost = sum_by_group(pair[active], increment[active], state_count * action_count)
                return level, marginal_cost.reshape(self._shape)
            active = active[is_above]

    def build_saddle_kernel(self) -> Kernel:
        """Return a member of the balls under which no action is better than `values`."""
        # Aim just above the level, so that its rounding error cannot overspend the budget on a flat curve.
        level = (self._level + _ROUNDING * self.magnitude)[self._pair // self._shape[1]]
        piece_cost = (self._start - level).clip(0, self._decrease) / self._slope
        spent = sum_by_group(self._pair, piece_cost, self.policy.size).reshape(self._shape)
        selection = self._select(spent * divide_or_zero(self._budget, spent.sum(axis=1)).clip(max=1)[:, None])
        flows = self._segments.build_flows(selection.item, selection.fraction)
        return Kernel(self._mdp, self._bound_type, flows)

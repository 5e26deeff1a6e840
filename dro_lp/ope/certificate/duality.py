"""The duality gap of a plan and a multiplier in each state.

The dual objective less the plan's value equals

    λ (θ − transport cost) + Σ_arcs mass · (best score from the arc's source − score of the arc),

where a score is a weighted target less λ times the cost. Every term is nonnegative, so nothing cancels.
Values are signed, so that both bounds maximise.
"""

from itertools import pairwise

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.ope.certificate.balls import Arcs, CheckedPlan
from dro_lp.ope.certificate.search import Queries, Search

# Any λ ≥ 0 is dual feasible. A slightly larger one keeps the rounding error of a tie out of the gap.
_MULTIPLIER_FACTOR = 1 + 1e-13
# At radius 0 the multiplier is free, so only arcs of cost 0 compete.
_INFINITE_MULTIPLIER = 1e200
_BLOCK_TRANSITIONS = 2**15


class DualSolution:
    """The dual solution that `multiplier` defines. `_penalty` and `_best_observable` are by pair."""

    def __init__(
        self, plan: CheckedPlan, sign: float, next_values: Floats, multiplier: Floats, budget: Floats
    ) -> None:
        self._plan, self._balls, self._sign, self._budget = plan, plan.balls, sign, budget
        balls, self._values = plan.balls, sign * next_values
        self.multiplier = multiplier.clip(0) * _MULTIPLIER_FACTOR * (budget > 0)
        self._penalty = balls.repeat_by_action(np.where(budget > 0, self.multiplier, _INFINITE_MULTIPLIER))
        self._targets = sign * balls.entry_reward + balls.entry_discount * self._values[balls.entry_state]
        self._observable_targets = np.where(balls.is_observable, self._targets, -np.inf)
        self._best_observable = balls.destinations.compute_maxima(self._observable_targets)[balls.support_set]

    def compute_gap(self, search: Search) -> Floats:
        plan, balls = self._plan, self._balls
        gap = self.multiplier * np.abs(self._budget - plan.transport_cost)

        def add_regret(pair: Ints, mass: Floats, regret: Floats) -> None:
            np.add.at(gap, balls.get_states(pair), mass * np.maximum(regret, 0))

        transition = self._find_improvable_transitions(search)
        if len(transition):
            pair = balls.offsets.searchsorted(transition.astype(np.int32), side="right") - 1
            mass = plan.remaining[transition] / balls.state_counts[balls.get_states(pair)]
            add_regret(pair, mass, self._compute_regret(search, pair, transition))
        moved = plan.observed
        regret = self._compute_regret(search, moved.pair, plan.moved_transition, self._score(moved))
        add_regret(moved.pair, moved.mass, regret)
        maximizers = self._maximize_censored, self._maximize_unobserved, self._maximize_shifts
        for arcs, maximize in zip((plan.censored, plan.unobserved, plan.shifts), maximizers, strict=True):
            if arcs is not None:
                add_regret(arcs.pair, arcs.mass, maximize(arcs.pair) - self._score(arcs))
        return gap

    def _score(self, arcs: Arcs) -> Floats:
        value = arcs.weight * (self._sign * arcs.reward + self._targets[arcs.entry])
        return value - self.multiplier[self._balls.get_states(arcs.pair)] * arcs.cost

    def _compute_source_targets(self, transition: Ints | slice, discount: Floats | float) -> Floats:
        targets = self._values.take(self._balls.source[transition])
        targets *= discount
        if self._balls.transition_reward is not None:
            targets += self._sign * self._balls.transition_reward[transition]
        return targets

    def _find_improvable_transitions(self, search: Search) -> Ints:
        """Return at least the transitions whose remaining mass would gain from moving."""
        balls, remaining = self._balls, self._plan.remaining
        if balls.is_joint:
            return np.flatnonzero(remaining)
        with np.errstate(all="ignore"):
            slope = self._penalty / balls.weight
        if balls.metric.is_discrete:
            return self._scan_transitions(self._best_observable - slope)
        # Transitions with the same source and support set all remain if the one with the least λ/β does.
        transition = np.flatnonzero(remaining)
        entry, least_slope = balls.transition_entry[transition], np.full(len(self._targets), np.inf)
        np.minimum.at(least_slope, entry, slope[balls.transition_pair[transition]])
        used = np.flatnonzero(least_slope < np.inf)
        targets, support_set = self._targets[used], balls.destinations.support_set[used]
        source, weight = balls.entry_state[used], np.ones(len(used))
        queries = Queries(support_set, source, weight, least_slope[used], targets)
        is_improvable = np.zeros(len(self._targets), bool)
        maxima = search.maximize(self._observable_targets, queries, reserve=search.comparisons_left / 2)
        is_improvable[used] = maxima > targets
        return transition[is_improvable[entry]]

    def _scan_transitions(self, cutoff: Floats) -> Ints:
        """Return the transitions with remaining mass whose target is below their pair's `cutoff`."""
        balls, sizes, selected = self._balls, np.diff(self._balls.offsets), [np.empty(0, np.intp)]
        starts = balls.offsets.searchsorted(
            np.arange(0, len(balls.count), _BLOCK_TRANSITIONS, dtype=np.int32)
        )
        for start, stop in pairwise(sorted({*starts.tolist(), len(sizes)})):
            block, size = slice(balls.offsets[start], balls.offsets[stop]), sizes[start:stop]
            discount = balls.set_discount.take(balls.support_set[start:stop])
            discount = discount[:1] if discount.min() == discount.max() else np.repeat(discount, size)
            is_below = self._compute_source_targets(block, discount) < np.repeat(cutoff[start:stop], size)
            selected.append(block.start + np.flatnonzero(is_below & (self._plan.remaining[block] > 0)))
        return np.concatenate(selected)

    def _compute_regret(
        self, search: Search, pair: Ints, transition: Ints, score: Floats | None = None
    ) -> Floats:
        """Return each transition's best score less `score`, which by default is that of its source."""
        balls, penalty, weight = self._balls, self._penalty.take(pair), self._balls.weight.take(pair)
        discount = balls.set_discount.take(balls.support_set.take(pair))
        incumbent = weight * self._compute_source_targets(transition, discount)
        score = incumbent.copy() if score is None else score
        np.maximum(incumbent, score, out=incumbent)
        if balls.metric.is_discrete and not balls.is_joint:
            return np.maximum(incumbent, weight * self._best_observable.take(pair) - penalty) - score
        row, new_pair = self._list_action_changes(pair, balls.is_joint_action)
        fixed_penalty = np.append(np.zeros(len(pair)), penalty[row] * balls.action_cost)
        row, new_pair = np.append(np.arange(len(pair)), row), np.append(pair, new_pair)
        threshold, source = incumbent[row] + fixed_penalty, balls.source[transition[row]]
        support_set, weight = balls.support_set[new_pair], balls.weight[new_pair]
        queries = Queries(support_set, source, weight, penalty[row], threshold)
        maxima = search.maximize(self._observable_targets, queries)
        better = np.flatnonzero(maxima > threshold)
        np.maximum.at(incumbent, row[better], (maxima - fixed_penalty)[better])
        return incumbent - score

    def _list_action_changes(self, pair: Ints, is_available: Bools) -> tuple[Ints, Ints]:
        """Return (index into `pair`, state-action index) for every other available action of its state."""
        state, action = np.divmod(pair if is_available.any() else pair[:0], self._balls.action_count)
        row, new_action = np.nonzero(is_available.reshape(self._balls.state_count, -1)[state])
        is_change = new_action != action[row]
        return row[is_change], (pair[row] - action[row] + new_action)[is_change]

    def _maximize_censored(self, pair: Ints) -> Floats:
        balls, penalty, best_observable = self._balls, self._penalty[pair], self._best_observable
        best_free = balls.destinations.compute_maxima(np.where(balls.allows_censored, self._targets, -np.inf))
        best = balls.weight[pair] * best_free[balls.support_set[pair]]
        best = np.maximum(best, balls.weight[pair] * best_observable[pair] - penalty * balls.metric.diameter)
        row, new_pair = self._list_action_changes(pair, balls.is_joint_action)
        score = balls.weight[new_pair] * best_observable[new_pair] - penalty[row] * balls.action_cost
        np.maximum.at(best, row, score)
        return best

    def _maximize_unobserved(self, pair: Ints) -> Floats:
        balls, (row, new_pair) = self._balls, self._list_action_changes(pair, self._balls.is_free_action)
        score = balls.destinations.compute_maxima(self._targets)[balls.support_set]
        score += self._sign * balls.get_unobserved_reward(np.arange(len(score)), self._sign)
        best = score[pair]
        np.maximum.at(best, row, score[new_pair])
        return best

    def _maximize_shifts(self, pair: Ints) -> Floats:
        balls, (shift, cost) = self._balls, self._balls.compute_shifts(pair, self._sign)
        return np.maximum(balls.weight[pair] * self._sign * shift - self._penalty[pair] * cost, 0)

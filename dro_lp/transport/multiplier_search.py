"""The optimal multiplier of a transport budget, found without computing concave envelopes.

At a multiplier λ, each sample moves to the point that maximises `loss − λ · cost`. The search keeps a bracket
of two such assignments, one feasible for the budget and one infeasible. Their Lagrangians intersect at one λ,
whose assignment replaces an endpoint, until it is no better than they are. The assigned loss is monotone in
λ, so each pass considers fewer points than the last.
"""

from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints, compute_offsets
from dro_lp.core.errors import SolveError
from dro_lp.transport.concave_envelope import ConcaveEnvelopes
from dro_lp.transport.cost import Cost

_MAX_PASSES = 1000
_BATCH_SIZE = 128


class _Assignment(NamedTuple):
    destinations: Ints
    costs: Floats


def find_optimal_segments(
    cost: Cost, samples: Ints, weights: Floats, budget: float, loss: Floats
) -> tuple[ConcaveEnvelopes, float]:
    """Return each sample's one or two envelope vertices that an optimal plan uses, and the multiplier."""
    loss_order, zeros = np.argsort(loss), np.zeros(len(loss))
    feasible = _Assignment(*cost.find_best_destinations(zeros, 1, samples, loss_order[::-1]))
    infeasible = _Assignment(
        *cost.find_best_destinations(zeros, 1, samples, np.flatnonzero(loss == loss.max()))
    )
    budget = max(budget, float(weights @ feasible.costs))
    if weights @ infeasible.costs <= budget:
        feasible = infeasible
    for _ in range(_MAX_PASSES):
        low_loss, high_loss = loss[feasible.destinations], loss[infeasible.destinations]
        differs = (high_loss > low_loss) & (infeasible.costs > feasible.costs)
        gain = weights @ ((high_loss - low_loss) * differs)
        multiplier = (
            float(gain / (weights @ ((infeasible.costs - feasible.costs) * differs))) if gain else 0.0
        )
        trial = _Assignment(feasible.destinations.copy(), feasible.costs.copy())
        starts = np.searchsorted(loss, low_loss, "left", loss_order)
        stops = np.searchsorted(loss, high_loss, "right", loss_order)
        undecided = np.flatnonzero(differs)[np.argsort(starts[differs])]
        for start in range(0, len(undecided), _BATCH_SIZE):
            batch = undecided[start : start + _BATCH_SIZE]
            candidates = loss_order[starts[batch].min() : stops[batch].max()]
            trial.destinations[batch], trial.costs[batch] = cost.find_best_destinations(
                loss, multiplier, samples[batch], candidates
            )
        improvement = weights @ (
            loss[trial.destinations] - low_loss - multiplier * (trial.costs - feasible.costs)
        )
        if improvement <= 1e-13 * gain or (trial.destinations == infeasible.destinations)[differs].all():
            is_vertex = np.column_stack((np.ones_like(differs), differs))
            segments = ConcaveEnvelopes(
                compute_offsets(is_vertex.sum(axis=1)),
                np.column_stack((feasible.destinations, infeasible.destinations))[is_vertex],
                np.column_stack((feasible.costs, infeasible.costs))[is_vertex],
                np.broadcast_to([np.inf, multiplier], is_vertex.shape)[is_vertex],
            )
            return segments, multiplier
        if weights @ trial.costs <= budget:
            feasible = trial
        else:
            infeasible = trial
    raise SolveError(
        f"The multiplier search did not converge in {_MAX_PASSES} passes. Narrow the range of the costs."
    )

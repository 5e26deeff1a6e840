"""Optimal transport on a line under a convex cost: the plan matches equal quantiles."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.transport.cost import PointCost
from dro_lp.transport.plan import MASS_ROUNDING, Plan, Potentials


def solve_by_sorting(cost: PointCost, x_weights: Floats, y_weights: Floats) -> tuple[Plan, Potentials]:
    """Return the monotone plan, with its entries in sorted order, and optimal potentials."""
    x_order = _sort_positive(cost.origin_points[:, 0], x_weights)
    y_order = _sort_positive(cost.destination_points[:, 0], y_weights)
    # Extended precision keeps quantiles that are equal in exact arithmetic within MASS_ROUNDING.
    sums = [np.cumsum(weights, dtype=np.longdouble) for weights in (x_weights[x_order], y_weights[y_order])]
    quantiles = np.concatenate(
        [(partial_sums[:-1] / partial_sums[-1]).astype(float) for partial_sums in sums]
    )
    merge_order = np.argsort(quantiles, kind="stable")
    advances_x = merge_order < len(x_order) - 1
    x_rank = np.concatenate(([0], np.cumsum(advances_x)))
    origins, destinations = x_order[x_rank], y_order[np.arange(len(x_rank)) - x_rank]

    # An entry that holds a point's entire weight takes it exactly. Any other may be only rounding error,
    # which an outlier's cost would amplify.
    mass = np.diff(quantiles[merge_order], prepend=0, append=1)
    capacity = np.minimum(x_weights[origins], y_weights[destinations])
    is_entire = capacity <= 4 * MASS_ROUNDING
    is_entire[[0, -1]] = True
    is_entire[1:-1] |= advances_x[1:] == advances_x[:-1]
    plan = Plan(
        origins, destinations, np.where(is_entire, capacity, mass * (mass > MASS_ROUNDING)), cost.shape
    )
    return plan, _compute_potentials(cost, plan)


def _sort_positive(points: Floats, weights: Floats) -> Ints:
    order = np.argsort(points)
    return order if weights.all() else order[weights[order] > 0]


def _compute_potentials(cost: PointCost, plan: Plan) -> Potentials:
    """Return potentials of small magnitude, so that their sum does not cancel.

    Where consecutive entries share no point, dual feasibility leaves an interval for the increment of the
    potential of x. The value nearest to 0 is used, and the increments accumulate from the median entry.
    """
    i, j = plan.origins, plan.destinations
    costs = cost.compute_pairs(i, j)
    min_increment = costs[1:] - cost.compute_pairs(i[:-1], j[1:])
    max_increment = cost.compute_pairs(i[1:], j[:-1]) - costs[:-1]
    x_increments = np.minimum(np.maximum(min_increment, 0), max_increment)
    median = int(np.searchsorted(np.cumsum(plan.mass), 0.5))

    def accumulate_from_median(increments: Floats) -> Floats:
        before = -np.cumsum(increments[:median][::-1])[::-1]
        return np.concatenate((before, [0], np.cumsum(increments[median:])))

    u = accumulate_from_median(x_increments)
    v = accumulate_from_median(np.diff(costs) - x_increments) + costs[median]
    # Costs are non-negative, so these defaults are feasible for points of weight 0.
    x_potential = np.full(cost.shape[0], -v.max())
    x_potential[i] = u
    y_potential = np.full(cost.shape[1], -x_potential.max())
    y_potential[j] = v
    return Potentials(x_potential, y_potential)

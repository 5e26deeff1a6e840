"""Membership in a Wasserstein ball, and its dual function, from the raw inputs.

for every λ ≥ 0:   max E[loss] ≤ λ · budget + Σ_i w_i max_k (loss_k − λ cost_ik)
"""

import numpy as np

from dro_lp.ambiguity.certificate import MULTIPLIER_MARGIN, SetCertificate
from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.transport.certificate import RawCost, compute_c_transform, compute_marginal_error
from dro_lp.transport.plan import Optimum


def certify_plan(
    cost: RawCost, weights: Floats, budget: float, loss: Floats, optimum: Optimum
) -> SetCertificate:
    plan, multiplier = optimum.plan, max(float(optimum.multipliers[0]), 0) * MULTIPLIER_MARGIN
    assert plan is not None
    costs = cost.evaluate_pairs(plan.origins, plan.destinations)
    transport_cost = float(plan.mass @ costs)
    min_positive_cost = float(costs.min(where=costs > 0, initial=costs.max(initial=0)))
    checks = [
        Check("marginal of the samples", compute_marginal_error(plan.origins, plan.mass, weights), TOLERANCE),
        Check(
            "marginal of the support",
            compute_marginal_error(plan.destinations, plan.mass, optimum.distribution),
            TOLERANCE,
        ),
        Check(
            "transport budget",
            max(transport_cost - budget, 0),
            TOLERANCE * budget + 1e-12 * min_positive_cost,
        ),
    ]
    # The plan's own pairs bound each inner maximum from below, which lets the pass skip most other pairs.
    floors = np.where(weights > 0, -np.inf, np.inf)
    np.maximum.at(floors, plan.origins, loss[plan.destinations] - multiplier * costs)
    maxima, notes = compute_c_transform(cost, loss, multiplier, floors)
    penalty = multiplier * max(budget, min(transport_cost, budget * (1 + 1e-11))) if multiplier else 0.0
    return SetCertificate(checks, penalty + float(weights[weights > 0] @ maxima[weights > 0]), penalty, notes)

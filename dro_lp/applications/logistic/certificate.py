"""A primal-dual certificate of a fitted classifier, evaluated from the user's features, labels and weights.

With margins m_i, the worst mean log-loss of given coefficients is

    min  λθ + Σ_i w_i [log(1 + e^−m_i) + max(0, m_i − λκ)]     over λ ≥ ‖coefficients‖_*.

With the binary entropy H, no coefficients do better than Σ_i w_i H(p_i), for any p and q in [0, 1] with

    ‖Σ_i w_i (p_i − q_i) y_i x_i‖ + κ Σ_i w_i q_i ≤ θ,     Σ_i w_i (p_i − q_i) y_i = 0.

The equality applies only with an intercept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check, compute_tolerance

_PRIMAL_AND_DUAL_NORM = {"cityblock": (1, np.inf), "euclidean": (2, 2), "chebyshev": (np.inf, 1)}


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """The arguments of `fit`, validated and otherwise unchanged. `signs` are the labels as ±1."""

    features: Floats
    signs: Floats
    weights: Floats
    radius: float
    flip_cost: float | None
    metric: str
    has_intercept: bool


def certify_value(problem: TrainingProblem, coefficients: Floats, intercept: float, value: float) -> Check:
    """Check that `value` is the worst mean log-loss of the coefficients."""
    weights, flip_cost = problem.weights, problem.flip_cost
    margins = problem.signs * (problem.features @ coefficients + intercept)
    multiplier = float(np.linalg.norm(coefficients, _PRIMAL_AND_DUAL_NORM[problem.metric][1]))
    losses = np.logaddexp(0, -margins)
    if flip_cost is not None:
        if problem.radius < flip_cost:
            # The optimal λκ is the margin that leaves mass θ / κ above it.
            level = 1 - problem.radius / flip_cost
            threshold = np.quantile(margins, level, weights=weights, method="inverted_cdf")
            multiplier = max(multiplier, float(threshold) / flip_cost)
        losses += np.maximum(margins - multiplier * flip_cost, 0)
    worst_loss = float(weights @ losses) + multiplier * problem.radius
    return Check("the coefficients attain the value", worst_loss - value, compute_tolerance(1, intercept))


def certify_optimality(problem: TrainingProblem, p: Floats, q: Floats, value: float) -> list[Check]:
    """Check that `p` and `q` are dual feasible, and that their dual objective is `value`."""
    weights, p, q = problem.weights, np.clip(p, 0, 1), np.clip(q, 0, 1) * (problem.flip_cost is not None)
    signed_mass = weights * (p - q) * problem.signs
    features = problem.features - problem.has_intercept * (weights @ problem.features)
    # Each coordinate may be off by a fraction of its own mean magnitude.
    displacement = np.maximum(abs(signed_mass @ features) - TOLERANCE / 10 * (weights @ abs(features)), 0)
    cost = np.linalg.norm(displacement, _PRIMAL_AND_DUAL_NORM[problem.metric][0])
    cost += (problem.flip_cost or 0) * max(weights @ q - TOLERANCE / 10, 0)
    return [
        Check(
            "the dual point is within the radius", max(cost - problem.radius, 0), TOLERANCE * problem.radius
        ),
        Check("the dual point balances the classes", problem.has_intercept * signed_mass.sum(), TOLERANCE),
        Check("the dual bound equals the value", weights @ (entr(p) + entr(1 - p)) - value, TOLERANCE),
    ]

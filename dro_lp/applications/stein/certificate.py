"""A primal-dual certificate of a Stein discrepancy, evaluated from the user's samples, weights and scores.

A feasible test function bounds the optimum from below. Any multipliers bound it from above, by the
Lagrangian's maximum over the bounds of g and G.
"""

import math
from dataclasses import dataclass

import numpy as np

from dro_lp.applications.stein.graph import CoordinateSolution, SteinGraph
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.verification import Check, compute_tolerance

_FEASIBILITY_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class RawSamples:
    """The samples of positive weight, before duplicates are merged, and each one's index in the graph."""

    points: Floats
    weights: Floats
    scores: Floats
    point_index: Ints


def certify(samples: RawSamples, graph: SteinGraph, solutions: list[CoordinateSolution]) -> list[Check]:
    """Check that each coordinate's value is attained by a feasible test function, and is optimal."""
    residuals = np.array([_compute_residuals(samples, graph, *item) for item in enumerate(solutions)])
    violation, primal_gap, dual_gap, term_sum = residuals.T
    tolerance = compute_tolerance(abs(sum(solution.value for solution in solutions)), term_sum.sum())
    return [
        Check("the test function is in the Stein set", violation.max(), _FEASIBILITY_TOLERANCE),
        Check("the test function attains the value", primal_gap.sum(), tolerance),
        Check("the dual bound equals the value", dual_gap.sum(), tolerance),
    ]


def _compute_residuals(
    samples: RawSamples, graph: SteinGraph, j: int, solution: CoordinateSolution
) -> tuple[float, float, float, float]:
    """Return the relative violation, the primal and dual gaps, and the size of the objective's terms."""
    (c1, c2, c3), (value, g, gradient, multipliers) = graph.factors, solution
    x = np.full(gradient.shape, np.nan)
    x[samples.point_index] = samples.points
    a, b = graph.edges.T
    step = x[a] - x[b]
    h = abs(step).sum(axis=1, keepdims=True)
    t = x[:, [j]] - [face for face in (graph.lower[j], graph.upper[j]) if math.isfinite(face)]
    face_distance = abs(t).min(axis=1, initial=np.inf)
    g_bound = np.minimum(c1, c2 * face_distance)
    gradient_bound = np.repeat(np.minimum(c2, c3 * face_distance)[:, None], x.shape[1], axis=1)
    gradient_bound[:, j] = c2

    difference = (g[a] - g[b])[:, None]
    remainder = difference - np.einsum("ek,epk->ep", step, gradient[graph.edges])
    value_multiplier = (multipliers.difference - multipliers.taylor.sum(axis=1))[:, None]
    # Each constraint's body, bound, multiplier, and the size that its terms can reach.
    constraints = [
        (difference, c2 * h, value_multiplier, c1),
        (remainder, c3 * h**2 / 2, multipliers.taylor, c1 + c2 * h),
        (gradient[a] - gradient[b], c3 * h, multipliers.gradient, c2),
        (g[:, None] - gradient[:, [j]] * t, c3 * t**2 / 2, multipliers.face, c1 + c2 * abs(t)),
    ]

    g_cost, gradient_cost = np.zeros(g.shape), np.zeros(gradient.shape)
    np.add.at(g_cost, samples.point_index, samples.weights * samples.scores[:, j])
    np.add.at(gradient_cost[:, j], samples.point_index, samples.weights)
    terms = np.append(g_cost * g, gradient_cost * gradient)
    # Subtracting the multipliers leaves the reduced costs.
    for endpoint, (index, sign) in enumerate(((a, 1), (b, -1))):
        np.subtract.at(g_cost, index, sign * multipliers.difference)
        np.add.at(
            gradient_cost, index, multipliers.taylor[:, [endpoint]] * step - sign * multipliers.gradient
        )
    g_cost -= multipliers.face.sum(axis=1)
    gradient_cost[:, j] += (multipliers.face * t).sum(axis=1)
    constraints += [(g, g_bound, g_cost, c1), (gradient, gradient_bound, gradient_cost, c2)]

    violation = np.max([((abs(body) - bound) / size).max(initial=0) for body, bound, _, size in constraints])
    dual_bound = sum((abs(multiplier) * bound).sum() for _, bound, multiplier, _ in constraints)
    return violation, abs(math.fsum(terms) - value), abs(dual_bound - value), abs(terms).sum()

"""Optimal transport by POT's network simplex, with iterative refinement for costs of mixed magnitudes.

POT's optimality tolerance is relative to the largest cost, so one outlier can make its plan suboptimal.
Clipping the costs from above gives a relaxation: if its optimal plan uses no clipped arc, that plan and its
potentials are optimal for the original costs. Where a clipped arc is used, the next round subtracts the
current potentials from the costs, which preserves the optimal plans and makes the arcs in use small.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.background import run_in_background
from dro_lp.core.errors import SolveError
from dro_lp.core.validation import check_limit
from dro_lp.transport.cost import Cost
from dro_lp.transport.plan import MASS_ROUNDING, Plan, Potentials

# The network simplex stores every pair, at some tens of bytes each.
MAX_TRANSPORT_PAIRS = 100_000_000
_MAX_REFINEMENTS = 12
# These solves take milliseconds, so Ctrl-C can wait for them.
_MAX_UNINTERRUPTIBLE_PAIRS = 100_000


def iterate_refined_solutions(
    cost: Cost, x_weights: Floats, y_weights: Floats
) -> Iterator[tuple[Plan, Potentials]]:
    """Yield plans with potentials, each more accurate than the last. Callers stop at a small duality gap."""
    hint = "Cluster the points and pass weights. Points on a line have no limit."
    check_limit("The number of pairs of points", len(x_weights) * len(y_weights), MAX_TRANSPORT_PAIRS, hint)
    rows, columns = np.arange(len(x_weights)), np.arange(len(y_weights))
    plan, potentials = _run_network_simplex(cost.compute_block(rows, columns), x_weights, y_weights)
    zero = Potentials(np.zeros(len(rows)), np.zeros(len(columns)))
    clip_factor, uses_clipped_arc = max(1e3, 4 * (len(rows) + len(columns))), False
    for _ in range(_MAX_REFINEMENTS):
        costs = cost.compute_pairs(plan.origins, plan.destinations)
        yield plan, potentials if costs.any() else zero
        reduced_costs, base = cost.compute_block(rows, columns), zero
        uses_clipped_arc |= bool(costs.max() > clip_factor * (plan.mass @ costs))
        if uses_clipped_arc:
            y_potential = potentials.y - potentials.y[y_weights.argmax()]
            reduced_costs -= y_potential
            base = Potentials(reduced_costs.min(axis=1), y_potential)
            reduced_costs -= base.x[:, None]
        plan_costs = reduced_costs[plan.origins, plan.destinations]
        limit = max(clip_factor * (plan.mass @ plan_costs), 2 * plan_costs.max())
        plan, correction = _run_network_simplex(reduced_costs.clip(max=limit), x_weights, y_weights)
        potentials = Potentials(base.x + correction.x, base.y + correction.y)
        uses_clipped_arc = bool((reduced_costs[plan.origins, plan.destinations] > limit).any())


def _run_network_simplex(matrix: Floats, x_weights: Floats, y_weights: Floats) -> tuple[Plan, Potentials]:
    """Solve one transport problem. Overwrites `matrix`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # POT's source has invalid escape sequences.
        from ot import emd

    # POT's tolerances assume costs of magnitude about 1.
    unit = np.ldexp(1.0, np.frexp(matrix.max())[1])
    matrix /= unit
    options = {"numItermax": 2**62, "log": True, "check_marginals": False}
    solve = partial(emd, x_weights.copy(), y_weights.copy(), matrix, **options)
    flow, log = solve() if matrix.size <= _MAX_UNINTERRUPTIBLE_PAIRS else run_in_background(solve).result()
    if log["warning"] is not None:
        raise SolveError(f"The network simplex found no optimum: {log['warning']}.")
    origins, destinations = np.divmod(np.flatnonzero(flow > 0), len(y_weights))
    mass = flow[origins, destinations]
    # A flow that is negligible for both of its endpoints is rounding error, which an outlier would amplify.
    capacity = np.minimum(x_weights[origins], y_weights[destinations])
    mass[mass <= np.minimum(MASS_ROUNDING, 1e-6 * capacity)] = 0
    return Plan(origins, destinations, mass, matrix.shape), Potentials(unit * log["u"], unit * log["v"])

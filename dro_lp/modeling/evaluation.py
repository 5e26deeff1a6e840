"""The results that a block's methods report, computed at the current decisions."""

import math

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import sum_by_group
from dro_lp.core.errors import InputError
from dro_lp.modeling.specification import compute_certified_worst_case, get_current_set, validate_block_state
from dro_lp.modeling.worst_case_solution import Distribution, WorstCaseSolution
from dro_lp.solvers.config import SolverLike

# The step of a difference quotient in the radius, relative to the radius or to the spread of the samples.
_RELATIVE_STEP = 1e-5


def compute_worst_case(block: BlockData, solver: SolverLike = "highs") -> WorstCaseSolution:
    """Nothing is read from a solve: the constraints only bound the worst case, and a MILP has no duals."""
    validate_block_state(block)
    return compute_certified_worst_case(block, solver)[0]


def compute_radius_derivative(block: BlockData, solver: SolverLike) -> float:
    solution, ambiguity = compute_worst_case(block, solver), get_current_set(block)
    if solution.multiplier is None:
        raise InputError("A MomentSet has no radius, so there is no price.")
    if not isinstance(ambiguity, WassersteinBall):
        return float(solution.multiplier)
    radius, order = ambiguity.radius, ambiguity.order
    if order == math.inf and ambiguity.size is not None:
        return 0.0  # The value is a step function of the radius.
    if order < math.inf and not math.isnan(solution.multiplier):
        return float(solution.multiplier * order * radius ** (order - 1))
    assert ambiguity.scale is not None
    step = _RELATIVE_STEP * (radius or float(np.ptp(solution.points * ambiguity.scale, axis=0).max()) or 1.0)
    try:
        block.radius = radius + step
        return (compute_worst_case(block, solver).value - solution.value) / step
    finally:
        block.radius = radius


def build_distribution(block: BlockData, solution: WorstCaseSolution) -> Distribution:
    ambiguity, losses = block.specification.ambiguity, block.specification.sign * solution.losses
    points, weights, layout = solution.points.copy(), solution.weights, ambiguity.layout
    if ambiguity.size is None:
        rows = np.flatnonzero(weights > 0)
        points, first, groups = np.unique(points[rows], True, True, axis=0)
        weights, losses = sum_by_group(groups.ravel(), weights[rows], len(points)), losses[rows[first]]
    if layout is None or layout.scalar:
        return Distribution(points[:, 0], weights, losses, solution.attained, ("xi",))
    columns = layout.columns or tuple(f"xi[{j}]" for j in range(layout.dimension))
    return Distribution(points, weights, losses, solution.attained, columns)

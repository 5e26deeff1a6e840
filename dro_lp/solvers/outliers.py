"""Huge numbers, which leave a solver no digits for the others: in the data, and in a solution."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.program import (
    LinearProgram,
    PrimalDualSolution,
    compute_lower_quartile,
    compute_max_norm,
    max_by_group,
)
from dro_lp.solvers.residuals import ACCEPTED_ERROR, PRECISION, compute_residuals

_OUTLIER_RATIO = 2.0**20
_BOX_GROWTH = 1e3
# HiGHS treats a larger bound as infinite.
_HIGHS_INFINITY = 1e20


def relax_huge_bounds(program: LinearProgram, reference: float | None = None) -> LinearProgram:
    """Remove the bounds that are huge and that zero satisfies. Returns `program` itself if there are none."""
    row_norm = max_by_group(program.row, abs(program.coefficient), program.shape[0])
    unit = np.concatenate((np.ones(program.shape[1]), np.where(row_norm > 0, row_norm, 1)))
    lower, upper = program.bounds
    reference = reference or compute_lower_quartile(np.concatenate((lower / unit, upper / unit)))
    threshold = np.minimum(_OUTLIER_RATIO * reference * unit, _HIGHS_INFINITY / _BOX_GROWTH)
    is_huge_lower, is_huge_upper = (np.isfinite(bound) & (bound > threshold) for bound in (-lower, upper))
    if not (is_huge_lower | is_huge_upper).any():
        return program
    lower, upper = np.where(is_huge_lower, -np.inf, lower), np.where(is_huge_upper, np.inf, upper)
    return program.with_bounds(lower, upper)


def relax_huge_costs(program: LinearProgram, reference: float) -> LinearProgram:
    """Cap each cost that is huge beside `reference` and that pushes its variable to a finite bound.

    The objective is unchanged where those variables are at their bounds, and lower elsewhere. Returns
    `program` itself if there is no such cost.
    """
    bound = np.where(program.cost > 0, program.lower, program.upper)
    is_huge = (abs(program.cost) > _OUTLIER_RATIO * reference) & np.isfinite(bound)
    if not is_huge.any():
        return program
    cost = np.where(is_huge, np.sign(program.cost) * _OUTLIER_RATIO * reference, program.cost)
    excess = (program.cost - cost)[is_huge] @ bound[is_huge]
    return replace(program, cost=cost, offset=program.offset + excess)


def is_relaxation_exact(program: LinearProgram, relaxation: LinearProgram, values: Floats) -> bool:
    """Whether `values`, feasible in `relaxation`, are feasible in `program` with the same objective."""
    (lower, upper), (relaxed_lower, relaxed_upper) = program.bounds, relaxation.bounds
    activity = np.concatenate((values, program.compute_row_sums(values)[0]))
    is_violated = (lower != relaxed_lower) & (activity < lower)
    is_violated |= (upper != relaxed_upper) & (activity > upper)
    is_at_bound = values == np.where(program.cost > 0, program.lower, program.upper)
    return not is_violated.any() and bool(is_at_bound[program.cost != relaxation.cost].all())


def _compute_max_rhs(program: LinearProgram) -> float:
    rhs = np.concatenate((program.row_lower, program.row_upper))
    return compute_max_norm(rhs[np.isfinite(rhs)])


def resolve_within_box(
    program: LinearProgram, solution: PrimalDualSolution, deadline: Deadline
) -> PrimalDualSolution:
    """Return an equal optimum in the smallest box that has one, or else `solution`.

    A solver can stop far along a ray of equal optima, where terms cancel and hide any residual.
    """
    radius, value_norm = _BOX_GROWTH * max(_compute_max_rhs(program), 1), compute_max_norm(solution.values)
    if compute_max_norm(program.cost) * value_norm <= _BOX_GROWTH * abs(program.cost @ solution.values):
        return solution
    while radius < min(value_norm, _HIGHS_INFINITY):
        boxed = replace(program, lower=program.lower.clip(min=-radius), upper=program.upper.clip(max=radius))
        with suppress(SolveError):
            candidate = HighsBackend().solve(boxed, deadline.get_remaining_seconds())
            if _has_less_cancellation(program, candidate, solution):
                return candidate
        radius *= _BOX_GROWTH
    return solution


def _has_less_cancellation(program: LinearProgram, near: PrimalDualSolution, far: PrimalDualSolution) -> bool:
    """The objectives are compared too, since a reduced cost that looks like rounding adds up along a ray."""
    checked = compute_residuals(program, near).solution
    if checked.error > ACCEPTED_ERROR or checked.duals is None:
        return False
    weight = abs(program.cost) + program.compute_column_sums(checked.duals)[1]
    near_size, far_size = weight @ abs(near.values), weight @ abs(far.values)
    tolerance = (PRECISION + compute_residuals(program, far).solution.error) * far_size
    return bool(2 * near_size < far_size and program.cost @ (near.values - far.values) <= tolerance)

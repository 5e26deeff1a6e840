"""The errors of a solution of a `ConicProgram`, recomputed from the program.

Every quantity here has the unit of the row, the variable or the objective that it is compared with. So no
choice of units, by the user or for the solver, changes an error.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero, sum_by_group
from dro_lp.solvers.conic_program import ConicOptimum, ConicProgram
from dro_lp.solvers.program import compute_max_norm
from dro_lp.solvers.residuals import compute_slacks, estimate_repair_cost
from dro_lp.solvers.scaling import compute_row_sizes

# An interior point is never exactly zero. This share of a variable's magnitude is added to its value.
MIN_SIZE = 1e-2
# The share of the objective's terms that is added to its size, for an objective that cancels to zero.
_CANCELLATION = 1e-6


class ConicErrors(NamedTuple):
    """The largest relative violation, the duality gap, the objective, its size, and that of its terms."""

    violation: float
    gap: float
    objective: float
    objective_size: float
    term_size: float

    def is_within(self, tolerance: float, size_floor: float = 0.0) -> bool:
        """False if an error is NaN."""
        return self.violation <= tolerance and self.gap <= tolerance * (self.objective_size + size_floor)


def compute_errors(program: ConicProgram, optimum: ConicOptimum, magnitudes: Floats) -> ConicErrors:
    """The gap is the sum of the complementarity products and of the cost of repairing each violation."""
    values, duals, z = optimum.solution.values, optimum.solution.duals, optimum.cone_duals.copy()
    assert duals is not None
    linear, cones, starts, count = program.linear, program.cone_rows, program.cone_starts, len(values)
    sizes = abs(values) + MIN_SIZE * magnitudes

    # ‖w‖² ≤ u v is the ordinary cone ‖((k u − v / k) / 2, w)‖ ≤ (k u + v / k) / 2, for any k > 0.
    u_size, v_size, w_size = program.compute_cone_sizes(sizes)
    k = np.sqrt(np.divide(v_size, u_size, out=np.ones(len(starts)), where=u_size * v_size > 0))
    points = program.compute_cone_points(values)
    (u, v, w), (z_u, z_v, z_w) = program.split_cones(points), program.split_cones(z)
    cone_violation = np.maximum(np.hypot((k * u - v / k) / 2, w) - (k * u + v / k) / 2, 0)
    # Raise z into the dual cone ‖z_w‖² ≤ 4 z_u z_v, so that z · (u, v, w) ≥ 0 is a valid row.
    cone_price = z_u / k + k * z_v
    shift = np.maximum(np.hypot(z_u / k - k * z_v, z_w) - cone_price, 0) / 2
    z[starts] += shift * k
    z[starts + 1] += shift / k

    curvature, (cone_sum, cone_terms) = program.hessian @ values, cones.compute_column_sums(z)
    tangent = replace(linear, cost=linear.cost + curvature - cone_sum)
    slacks = compute_slacks(tangent, values, duals, compensated=True)
    violation, multiplier = slacks.violation[count:], abs(slacks.multiplier)
    relative_violations = (
        divide_or_zero(violation, compute_row_sizes(linear, sizes * np.where(values < 0, -1, 1))[1]),
        divide_or_zero(cone_violation, np.sqrt(u_size * v_size) + w_size),
    )
    # A variable can move against its reduced cost by its magnitude, or to the minimum of its square.
    step = np.maximum(divide_or_zero(multiplier[:count], program.hessian.diagonal()), magnitudes)
    slack = np.minimum(slacks.complementary_slack, np.append(step, np.where(duals != 0, np.inf, 0)))
    is_outside_cones = np.bincount(cones.column, minlength=count) == 0
    gap = estimate_repair_cost(linear, slacks, slacks.multiplier_size[:count] + cone_terms, is_outside_cones)
    gap += multiplier @ slack + cone_price @ cone_violation
    gap += abs(sum_by_group(program.cone_index, z * points, len(starts))).sum()

    # Far along a ray the primal terms are huge and cancel, which must not enlarge the tolerance.
    bounds = np.where(slacks.multiplier > 0, *linear.bounds)
    dual_terms = multiplier @ np.where(np.isinf(bounds), 0, abs(bounds)) + abs(z) @ abs(program.cone_constant)
    primal_terms, squares = abs(linear.cost) @ abs(values), values @ curvature
    objective = linear.cost @ values + squares / 2 + linear.offset
    size = abs(objective) + _CANCELLATION * (min(primal_terms, dual_terms + squares) + squares)
    gap = gap if program.hessian.nnz or linear.cost.any() else 0.0
    max_violation = compute_max_norm(np.concatenate(relative_violations))
    return ConicErrors(max_violation, gap, objective, size, max(primal_terms, dual_terms))

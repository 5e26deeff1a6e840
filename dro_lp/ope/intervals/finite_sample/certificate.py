"""A primal-dual certificate of the error program's optimum, from its constraints as they are written."""

import numpy as np

from dro_lp.core.verification import TOLERANCE, Check, compute_tolerance
from dro_lp.ope.intervals.finite_sample.program import ErrorProgram, ErrorSolution


def certify(program: ErrorProgram, solution: ErrorSolution) -> list[Check]:
    sign, errors, value_errors = program.sign, solution.errors, solution.value_errors
    multiplier, cell_duals = max(solution.multiplier, 0), solution.node_duals @ program.selection
    reduced_costs = cell_duals - multiplier * program.cell_coefficients
    node_terms = np.array(
        [
            sign * program.objective,
            cell_duals @ program.kernel,
            -solution.node_duals,
            -multiplier * program.node_coefficients,
        ]
    )
    best_corner = np.where(reduced_costs > 0, program.error_upper, program.error_lower)
    dual_shift = multiplier * program.rhs + reduced_costs @ best_corner
    primal_shift = sign * program.objective @ value_errors
    max_shift = sign * (program.kl_bound - program.plug_in_value)
    shift = sign * (solution.value - program.plug_in_value)
    tolerance = compute_tolerance(abs(shift), program.plug_in_value)

    # Each primal violation is weighted by its dual, which gives its effect on the bound.
    bellman_residual = program.selection @ (errors + program.kernel @ value_errors) - value_errors
    activity = program.cell_coefficients @ errors + program.node_coefficients @ value_errors
    box_violation = abs(errors - np.clip(errors, program.error_lower, program.error_upper))
    primal_violation = (
        abs(solution.node_duals) @ abs(bellman_residual)
        + multiplier * max(activity - program.rhs, 0)
        + abs(reduced_costs) @ box_violation
    )
    return [
        Check("the errors are feasible", primal_violation, tolerance),
        Check("the errors attain the bound", min(primal_shift, max_shift) - shift, tolerance),
        Check("the duals are feasible", abs(node_terms.sum(axis=0)).sum(), TOLERANCE * abs(node_terms).sum()),
        Check("the dual bound equals the bound", min(dual_shift, max_shift) - shift, tolerance),
    ]

"""Iterative refinement (Gleixner, Steffy and Wolter): solve for the correction, scaled up.

A solver that is accurate to seven digits then gives thirteen, which a loss of 1e9 ± 1 needs.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from highspy import HighsBasisStatus, HighsStatus

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError
from dro_lp.solvers.highs import HighsBackend, build_basis, load_program
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution, SolverBackend, compute_max_norm
from dro_lp.solvers.residuals import NEARLY_PRECISE, PRECISION, Residuals, compute_residuals, compute_slacks

# A short correction adds digits. A long one reaches a better vertex, but may move among equal optima,
# and has no more digits than the first solution had.
_IS_SHORT = (True, False, True, True, False, True)
_TRUST_RADIUS = 2.0**10
_MAX_COST = 2.0**30
# Most costs of a correction are zero, and perturbing them would move the solution among equal optima.
_NO_PERTURBATION = {
    "dual_simplex_cost_perturbation_multiplier": 0.0,
    "primal_simplex_bound_perturbation_multiplier": 0.0,
}


def refine_solution(
    program: LinearProgram,
    solution: PrimalDualSolution,
    backend: SolverBackend,
    deadline: Deadline,
    target_error: float,
) -> PrimalDualSolution:
    """Return the most accurate iterate, stopping at `target_error`."""
    precision = min(target_error, PRECISION)
    latest = compute_residuals(program, solution, precision)
    # The rounding of a huge term is a tiny residual, which the factorisation can still remove.
    needs_digits = latest.solution.error > target_error or precision < PRECISION
    if needs_digits and solution.basis and solution.basis.program is program:
        at_vertex = compute_residuals(program, _refine_at_vertex(program, solution), precision)
        latest = at_vertex if at_vertex.solution.error <= max(latest.solution.error, target_error) else latest
    best, stall_count = latest.solution, 0
    # A solver can cycle on a correction, so each has a timeout in proportion to the work so far.
    max_timeout = 1 + 5 * deadline.get_elapsed_seconds()
    for is_short in _IS_SHORT:
        has_stalled = stall_count >= 2 and best.error <= NEARLY_PRECISE
        if best.error <= target_error or has_stalled or not math.isfinite(latest.solution.error):
            break
        if not is_short and best.error <= NEARLY_PRECISE and program.is_large:
            continue
        # In an ill-conditioned program, a small violation can need a far longer step.
        for radius in (_TRUST_RADIUS, _TRUST_RADIUS**3) if is_short else (_TRUST_RADIUS**2,):
            timeout = min(deadline.get_remaining_seconds() or math.inf, max_timeout)
            with suppress(SolveError):
                corrected = _apply_correction(program, latest, backend, timeout, is_short, precision, radius)
                latest = compute_residuals(program, corrected, precision)
                break
        stall_count = 0 if latest.solution.error < best.error / 2 else stall_count + 1
        best = min(best, latest.solution, key=lambda candidate: candidate.error)
    return best


def _refine_at_vertex(program: LinearProgram, solution: PrimalDualSolution) -> PrimalDualSolution:
    """Take one step of iterative refinement with the factorisation that HiGHS holds."""
    assert solution.basis is not None
    highs = solution.basis.highs
    row_count, column_count = program.shape
    if solution.duals is None or highs.getBasisSolve(np.zeros(row_count))[0] != HighsStatus.kOk:
        return solution
    # A column is its index, and row i is −1 − i.
    basic = highs.getBasicVariables()[1]
    columns, rows = basic[basic >= 0], -1 - basic[basic < 0]
    slacks = compute_slacks(program, solution.values, solution.duals, compensated=True)
    to_lower, to_upper = -slacks.lower_slack[column_count:], slacks.upper_slack[column_count:]
    primal_residual = np.nan_to_num(np.where(abs(to_lower) < abs(to_upper), to_lower, to_upper), posinf=0)
    primal_residual[rows] = 0
    dual_residual = np.zeros(row_count)
    dual_residual[basic >= 0] = slacks.multiplier[columns]
    # HiGHS drops entries below 1e-14, so each right-hand side is normalised.
    primal_norm, dual_norm = compute_max_norm(primal_residual) or 1, compute_max_norm(dual_residual) or 1
    primal_step = primal_norm * highs.getBasisSolve(primal_residual / primal_norm)[1]
    dual_step = dual_norm * highs.getBasisTransposeSolve(dual_residual / dual_norm)[1]
    values = solution.values.copy()
    values[columns] += primal_step[basic >= 0]
    dual_step[rows] = 0
    return replace(solution, values=values, duals=solution.duals + dual_step)


def _apply_correction(
    program: LinearProgram,
    residuals: Residuals,
    backend: SolverBackend,
    timeout: float,
    is_short: bool,
    precision: float,
    trust_radius: float,
) -> PrimalDualSolution:
    """Each row becomes an equation with a column for its activity, so that its dual can be a cost."""
    (row_count, column_count), solution, slacks = program.shape, residuals.solution, residuals.slacks
    primal_mask, dual_mask = residuals.primal_error > precision / 8, residuals.dual_error > precision / 8
    violation, value_norm = slacks.violation, compute_max_norm(solution.values)
    # A violation that is only rounding is not scaled up.
    rounding = np.where(primal_mask, 0, np.where(slacks.lower_slack < 0, violation, -violation))
    lower_slack, upper_slack = slacks.lower_slack + rounding, slacks.upper_slack - rounding
    # An active row differs from its bound by the rounding of its terms, and must keep its dual.
    slack = np.where(slacks.multiplier > 0, lower_slack, upper_slack)
    is_active = slack <= precision * (slacks.activity_size + value_norm)
    cost = np.where(dual_mask | is_active | (solution.duals is None), slacks.multiplier, 0)
    value_exponent = _choose_exponent(violation[primal_mask], 2**-10 * value_norm, is_short)
    cost_exponent = _choose_exponent(cost[dual_mask], 2**-10 * compute_max_norm(cost), True)
    row_ends, rows = program.row_offsets[1:], np.arange(row_count)
    correction = LinearProgram(
        cost=np.clip(np.ldexp(cost, cost_exponent), -_MAX_COST, _MAX_COST),
        lower=np.maximum(np.ldexp(-lower_slack, value_exponent), -trust_radius),
        upper=np.minimum(np.ldexp(upper_slack, value_exponent), trust_radius),
        integer=np.zeros(column_count + row_count, bool),
        row_lower=np.zeros(row_count),
        row_upper=np.zeros(row_count),
        row=np.insert(program.row, row_ends, rows),
        column=np.insert(program.column, row_ends, column_count + rows),
        coefficient=np.insert(program.coefficient, row_ends, -1.0),
    )
    basis = None
    if solution.basis and isinstance(backend, HighsBackend):
        backend = HighsBackend({**_NO_PERTURBATION, **backend.options})
        basis, old = Basis(load_program(correction, {}, None), correction), solution.basis.highs.getBasis()
        rows_at_bounds = [HighsBasisStatus.kLower] * row_count
        basis.highs.setBasis(build_basis(old.col_status + old.row_status, rows_at_bounds))
    step, duals = backend.solve(correction, timeout, basis), solution.duals
    if step.duals is not None and duals is not None:
        duals = duals + np.ldexp(step.duals, -cost_exponent)
    values = solution.values + np.ldexp(step.values[:column_count], -value_exponent)
    return replace(solution, values=values, duals=duals)


def _choose_exponent(errors: Floats, default: float, is_short: bool) -> int:
    error_norm = compute_max_norm(errors)
    return -math.frexp((error_norm or default) if is_short else max(error_norm, default))[1]

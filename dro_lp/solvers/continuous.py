"""Solve an LP in any units: scale it, check the answer, and refine it or reject it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.certificates import (
    MAX_DIAGNOSIS_SECONDS,
    find_farkas_multipliers,
    verify_farkas_multipliers,
)
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.outliers import (
    is_relaxation_exact,
    relax_huge_bounds,
    relax_huge_costs,
    resolve_within_box,
)
from dro_lp.solvers.program import (
    Basis,
    LinearProgram,
    PrimalDualSolution,
    SolverBackend,
    compute_lower_quartile,
)
from dro_lp.solvers.refinement import refine_solution
from dro_lp.solvers.residuals import (
    ACCEPTED_ERROR,
    NEARLY_PRECISE,
    PRECISION,
    ROUNDING,
    compute_residuals,
    estimate_duality_gap,
)
from dro_lp.solvers.scaling import Scaling, compute_curtis_reid_scaling, generate_scalings
from dro_lp.solvers.status import ProgramError, make_error, make_failure

# Relative residual above which the next scaling is tried. Applies only to small LPs without a starting
# basis: larger ones are expensive to re-solve, and discarding the basis slows cutting-plane convergence.
_COLD_START_ERROR = 1e-12
# A scaling whose exponents differ by more can make a real error look like rounding.
_MAX_NEUTRAL_SPREAD = 4


def solve_continuous(
    program: LinearProgram,
    backend: SolverBackend,
    deadline: Deadline,
    basis: Basis | None = None,
    skip_refinement: bool = False,
) -> PrimalDualSolution:
    """Return a checked optimum. A failure stands only with a certificate, or once every scaling has failed.

    With `skip_refinement`, a solution with acceptable residuals is returned without further checks.
    """
    if np.greater(*program.bounds).any():
        raise make_error(TerminationStatus.INFEASIBLE, "a lower bound exceeds its upper bound")
    if not len(program.row):
        return _solve_without_entries(program, deadline)
    stopping_error = _COLD_START_ERROR if basis is None and not program.is_large else NEARLY_PRECISE
    stopping_error = ACCEPTED_ERROR if skip_refinement else stopping_error
    errors: list[SolveError] = []
    best: PrimalDualSolution | None = None
    start_seconds, timeout, has_sought_certificate = deadline.get_elapsed_seconds(), math.inf, False
    for relaxation, scaling in _generate_attempts(program):
        is_retry = best is not None and best.error <= ACCEPTED_ERROR
        if is_retry:
            # A solver can cycle under a poor scaling, so the timeout is in proportion to the work so far.
            timeout = min(timeout, 2 + 10 * (deadline.get_elapsed_seconds() - start_seconds))
        try:
            attempt_deadline = shorten_deadline(deadline, timeout) if is_retry else deadline
            solution = _solve_scaled(relaxation, scaling, backend, attempt_deadline, basis, skip_refinement)
            if relaxation is program or is_relaxation_exact(program, relaxation, solution.values):
                best = solution if best is None or solution.error < best.error else best
        except SolveError as error:
            if error.status == TerminationStatus.LIMIT and not is_retry:
                raise
            if relaxation is program:
                errors.append(error)
            if TerminationStatus.INFEASIBLE in error.status and not (is_retry or has_sought_certificate):
                has_sought_certificate = True
                _raise_if_infeasible(program, scaling, error, deadline)
        if best is not None and best.error <= stopping_error:
            break
        basis = None
    if best is None:
        raise min(errors, key=lambda error: error.status == TerminationStatus.FAILED)
    if best.error > ACCEPTED_ERROR:
        cause = f"{backend.name} reported an optimum with a relative residual of {best.error:.1e}"
        raise make_failure(cause)
    return best


def shorten_deadline(deadline: Deadline, timeout: float) -> Deadline:
    return Deadline(min(deadline.get_remaining_seconds() or math.inf, timeout))


def _solve_without_entries(program: LinearProgram, deadline: Deadline) -> PrimalDualSolution:
    if (program.row_lower > 0).any() or (program.row_upper < 0).any():
        multipliers = find_farkas_multipliers(program, deadline)
        raise make_error(TerminationStatus.INFEASIBLE, "a constant row is violated", multipliers=multipliers)
    values = program.clip_values(np.select([program.cost > 0, program.cost < 0], [-np.inf, np.inf]))
    if np.isinf(values).any():
        raise make_error(TerminationStatus.UNBOUNDED, "a variable is in no row")
    return PrimalDualSolution(values, np.zeros(program.shape[0]))


def _generate_attempts(program: LinearProgram) -> Iterator[tuple[LinearProgram, Scaling]]:
    """Yield the best scaling of `program`, then its relaxations without outliers, then its other scalings."""
    scalings = generate_scalings(program)
    yield program, next(scalings)
    without_bounds = relax_huge_bounds(program)
    without_costs = relax_huge_costs(without_bounds, compute_lower_quartile(program.cost))
    for relaxation in dict.fromkeys((without_costs, without_bounds)):
        if relaxation is not program:
            yield relaxation, next(generate_scalings(relaxation))
    yield from ((program, scaling) for scaling in scalings)


def _raise_if_infeasible(
    program: LinearProgram, scaling: Scaling, error: SolveError, deadline: Deadline
) -> None:
    candidate = error.multipliers if isinstance(error, ProgramError) else None
    if (multipliers := verify_farkas_multipliers(scaling.apply(program), candidate)) is not None:
        multipliers = np.ldexp(multipliers, scaling.row)
    else:
        try:
            multipliers = find_farkas_multipliers(program, shorten_deadline(deadline, MAX_DIAGNOSIS_SECONDS))
        except SolveError:
            cause = "by the solver's own test; the search for a conflict reached its time limit"
            raise make_error(error.status, cause, multipliers=np.zeros(program.shape[0])) from None
    if multipliers is not None:
        raise make_error(TerminationStatus.INFEASIBLE, "by a Farkas certificate", multipliers=multipliers)


def _solve_scaled(
    program: LinearProgram,
    scaling: Scaling,
    backend: SolverBackend,
    deadline: Deadline,
    basis: Basis | None,
    skip_refinement: bool,
) -> PrimalDualSolution:
    scaled, highs = scaling.apply(program), HighsBackend()
    solution = backend.solve(scaled, deadline.get_remaining_seconds(), basis)
    has_duals = solution.duals is not None
    solution = resolve_within_box(scaled, solution, deadline)
    if solution.duals is None:
        # Optimal duals from any source prove or disprove this solver's values.
        solution = replace(solution, duals=solve_continuous(scaled, highs, deadline).duals)
    target_error = ACCEPTED_ERROR if skip_refinement else PRECISION
    solution = refine_solution(scaled, solution, backend, deadline, target_error)
    if not isinstance(backend, HighsBackend) and solution.error <= ACCEPTED_ERROR:
        solution = resolve_within_box(scaled, solution, deadline)
        solution = refine_solution(scaled, solution, highs, deadline, target_error)
    if skip_refinement:
        return scaling.unscale_solution(solution)
    if not (solution.componentwise_error <= ACCEPTED_ERROR or program.is_well_scaled):
        # A scaling that shrinks a part of the program can hide an error there. Neutral units cannot.
        solution = _refine_in_neutral_units(scaled, solution, deadline)
    gap = _compute_relative_gap(scaled, solution)
    if gap > NEARLY_PRECISE and solution.error <= ACCEPTED_ERROR:
        solution = refine_solution(scaled, solution, highs, deadline, ROUNDING / 4)
        gap = _compute_relative_gap(scaled, solution)
    solution = scaling.unscale_solution(solution)
    if gap > NEARLY_PRECISE or solution.error > PRECISION:
        solution = replace(solution, error=max(solution.error, gap))
    spread = max(np.ptp(scaling.column), np.ptp(scaling.row))
    if solution.componentwise_error > ACCEPTED_ERROR and spread > _MAX_NEUTRAL_SPREAD:
        solution = _include_error(solution, compute_residuals(program, solution).solution.error)
    return solution if has_duals else replace(solution, duals=None)


def _refine_in_neutral_units(
    program: LinearProgram, solution: PrimalDualSolution, deadline: Deadline
) -> PrimalDualSolution:
    """Repeat the check under the Curtis-Reid scaling, and refine there if it fails."""
    neutral = compute_curtis_reid_scaling(program)
    start = neutral.invert().unscale_solution(solution)
    checked = refine_solution(neutral.apply(program), start, HighsBackend(), deadline, ACCEPTED_ERROR)
    residuals = compute_residuals(program, neutral.unscale_solution(checked))
    return _include_error(residuals.solution, checked.error)


def _include_error(solution: PrimalDualSolution, error: float) -> PrimalDualSolution:
    """Record the error from another set of units if it is unacceptable."""
    return replace(solution, error=max(solution.error, error)) if error > ACCEPTED_ERROR else solution


def _compute_relative_gap(program: LinearProgram, solution: PrimalDualSolution) -> float:
    if solution.duals is None or not math.isfinite(solution.error):
        return math.inf
    gap, size = estimate_duality_gap(program, solution.values, solution.duals)
    return gap / size

"""One MILP solve by a backend: round its integers, and solve and check the LP that remains."""

import math
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.big_m import substitute_fixed_variables
from dro_lp.solvers.continuous import solve_continuous
from dro_lp.solvers.program import LinearProgram, PrimalDualSolution, SolverBackend
from dro_lp.solvers.residuals import ACCEPTED_ERROR, PRECISION
from dro_lp.solvers.scaling import Scaling, generate_scalings
from dro_lp.solvers.status import ProgramError, make_error, make_failure
from dro_lp.solvers.summation import compute_exact_dot

# Optimality cannot be checked here. Large costs tighten the solver's own absolute test of it.
_COST_EXPONENT = 16


def solve_and_round(program: LinearProgram, backend: SolverBackend, deadline: Deadline) -> PrimalDualSolution:
    """Return a solution with exact integers. If rounding fails, the error has the solver's `values`."""
    if not (program.integer & (program.lower != program.upper)).any():
        return solve_with_fixed_integers(program, program.lower, backend, deadline)
    errors = []
    for scaling in generate_scalings(program):
        try:
            return _solve_scaled(program, scaling, backend, deadline)
        except ProgramError as error:
            # A solution that another scaling finds would not refute the claim of a better one.
            if error.status == TerminationStatus.LIMIT or error.values is not None:
                raise
            errors.append(error)
    raise min(errors, key=lambda error: error.status == TerminationStatus.FAILED)


def solve_with_fixed_integers(
    program: LinearProgram, values: Floats, backend: SolverBackend, deadline: Deadline
) -> PrimalDualSolution:
    """Round the integer `values`, and solve for the other variables. The solution has no duals."""
    remainder = substitute_fixed_variables(program.fix_integers(program.clip_values(values)))
    is_fixed = remainder.lower == remainder.upper
    offset = compute_exact_dot(remainder.cost[is_fixed], remainder.lower[is_fixed], remainder.offset)
    remainder = replace(remainder, cost=np.where(is_fixed, 0, remainder.cost), offset=offset)
    return PrimalDualSolution(solve_continuous(remainder, backend, deadline).values, None)


def compute_objective_tolerance(program: LinearProgram, values: Floats) -> float:
    """Return the difference from the objective at `values` that counts as none."""
    size, objective = abs(program.cost) @ abs(values), compute_exact_dot(program.cost, values, program.offset)
    return float(ACCEPTED_ERROR * min(abs(objective), size) + PRECISION * size)


def _solve_scaled(
    program: LinearProgram, scaling: Scaling, backend: SolverBackend, deadline: Deadline
) -> PrimalDualSolution:
    """The rounded solution must reach the claimed objective. After a leak through a big M it does not."""
    zero_tolerance = math.ldexp(1e-9, -scaling.objective)  # for an objective whose terms all vanish
    scaling = scaling.scale_up(program, 0, _COST_EXPONENT)
    claimed = None
    for strict in (False, True):
        try:
            solution = backend.solve(scaling.apply(program), deadline.get_remaining_seconds(), strict=strict)
        except ProgramError as error:
            if claimed is not None and error.status != TerminationStatus.LIMIT:
                break
            error.values = (
                None
                if error.values is None or error.status != TerminationStatus.LIMIT
                else np.ldexp(error.values, scaling.column)
            )
            error.bound = math.ldexp(error.bound, -scaling.objective)
            raise
        claimed = scaling.unscale_solution(solution)
        try:
            values = solve_with_fixed_integers(program, claimed.values, backend, deadline).values
        except SolveError as error:
            if error.status != TerminationStatus.LIMIT:
                continue
            bound = program.cost @ claimed.values - claimed.gap
            raise make_error(
                error.status, "while checking the integers", values=claimed.values, bound=bound
            ) from None
        loss = compute_exact_dot(program.cost, values - claimed.values)
        tolerance = compute_objective_tolerance(program, values)
        if loss <= tolerance + zero_tolerance * (not program.cost @ values):
            return PrimalDualSolution(values, None, gap=max(claimed.gap + min(loss, 0), 0))
    assert claimed is not None
    raise make_failure(f"rounding the integers from {backend.name} loses its optimum", values=claimed.values)

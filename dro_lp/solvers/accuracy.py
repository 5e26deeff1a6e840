"""The entry point for LPs and MILPs as arrays. It returns a checked optimum or a checked status."""

from contextlib import suppress

import numpy as np

from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.big_m import round_integer_bounds
from dro_lp.solvers.certificates import MAX_DIAGNOSIS_SECONDS, find_farkas_multipliers, find_improving_ray
from dro_lp.solvers.continuous import shorten_deadline, solve_continuous
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.mixed_integer import solve_mixed_integer
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution, SolverBackend
from dro_lp.solvers.status import ProgramError, make_error, make_failure


def solve_linear_program(
    program: LinearProgram,
    backend: SolverBackend | None = None,
    deadline: Deadline = NO_DEADLINE,
    basis: Basis | None = None,
    skip_refinement: bool = False,
) -> PrimalDualSolution:
    """Solve an LP or a MILP, by HiGHS unless `backend` is given.

    Raises `SolveError` without an optimum: a `ProgramError` where there is a certificate or an incumbent.
    """
    backend = backend or HighsBackend()
    if np.greater(*round_integer_bounds(program).bounds).any():
        raise make_error(TerminationStatus.INFEASIBLE, "a lower bound exceeds its upper bound")
    try:
        if program.integer.any():
            return solve_mixed_integer(program, backend, deadline)
        return solve_continuous(program, backend, deadline, basis, skip_refinement)
    except SolveError as error:
        has_certificate = isinstance(error, ProgramError) and error.multipliers is not None
        if error.status == TerminationStatus.LIMIT or (has_certificate and not program.integer.any()):
            raise
        diagnosis = error
        with suppress(SolveError):
            diagnosis = _diagnose(program, backend, error, shorten_deadline(deadline, MAX_DIAGNOSIS_SECONDS))
        raise diagnosis from error.__cause__


def _diagnose(
    program: LinearProgram, backend: SolverBackend, error: SolveError, deadline: Deadline
) -> SolveError:
    """Check the solver's status against certificates from HiGHS."""
    if (multipliers := find_farkas_multipliers(program, deadline)) is not None:
        return make_error(TerminationStatus.INFEASIBLE, "by a Farkas certificate", multipliers=multipliers)
    status, has_integers = error.status, program.integer.any()
    if has_integers and status != TerminationStatus.INFEASIBLE and not _has_feasible_point(program, deadline):
        # Without its preprocessing, CBC crashes on a MILP that has no integer point.
        status = TerminationStatus.INFEASIBLE
    if status == TerminationStatus.INFEASIBLE:
        if has_integers:
            return make_error(status, "its rows can all hold, but only with fractional integer variables")
        return make_failure(f"{backend.name} reports infeasibility, which no certificate confirms")
    if (ray := find_improving_ray(program, deadline)) is not None and _has_feasible_point(program, deadline):
        return make_error(TerminationStatus.UNBOUNDED, "along a ray", ray=ray)
    if status == TerminationStatus.FAILED:
        return error
    return make_failure(f"{backend.name} reports {status}, but there is no improving ray")


def _has_feasible_point(program: LinearProgram, deadline: Deadline) -> bool:
    try:
        solve_mixed_integer(program.drop_objective(), HighsBackend(), deadline)
    except SolveError as error:
        if error.status != TerminationStatus.INFEASIBLE:
            raise
        return False
    return True

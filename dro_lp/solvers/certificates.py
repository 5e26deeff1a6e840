"""Certificates that an LP has no optimum: Farkas multipliers and improving rays. HiGHS finds them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.highs import HighsBackend, get_status, load_program, run_highs
from dro_lp.solvers.options import Options
from dro_lp.solvers.outliers import relax_huge_bounds
from dro_lp.solvers.program import LinearProgram, compute_max_norm
from dro_lp.solvers.propagation import propagate_to_conflict
from dro_lp.solvers.refinement import refine_solution
from dro_lp.solvers.residuals import NEARLY_PRECISE, PRECISION
from dro_lp.solvers.scaling import generate_scalings
from dro_lp.solvers.status import ProgramError
from dro_lp.solvers.summation import compute_exact_dot

MAX_DIAGNOSIS_SECONDS = 30.0
_NOISE = 1e-12
_FEW_PIVOTS = 200
_BLOCK_COUNT = 6


def combine_rows(program: LinearProgram, multipliers: Floats) -> Floats:
    """Return the coefficients of Σ multiplier · row, with zero where the terms cancel."""
    coefficients, size = program.compute_column_sums(multipliers)
    return np.where(abs(coefficients) > NEARLY_PRECISE * size, coefficients, 0.0)


def verify_farkas_multipliers(program: LinearProgram, multipliers: Floats | None) -> Floats | None:
    """Return `multipliers`, without noise if possible, if they combine the rows into a contradiction."""
    if multipliers is None:
        return None
    for threshold in (_NOISE * compute_max_norm(multipliers), 0):
        candidate = program.clip_duals(np.where(abs(multipliers) > threshold, multipliers, 0))
        weights = np.concatenate((-combine_rows(program, candidate), candidate))
        bounds = np.where(weights > 0, *program.bounds)[weights != 0]
        weights = weights[weights != 0]
        rounding = PRECISION * abs(weights * bounds).sum()
        if np.isfinite(rounding) and compute_exact_dot(weights, bounds) > rounding:
            return candidate
    return None


def find_farkas_multipliers(program: LinearProgram, deadline: Deadline) -> Floats | None:
    """Return verified multipliers, or None if none are found."""
    program = program.relax_integers().drop_objective()
    is_empty = np.diff(program.row_offsets) == 0
    sign = is_empty * ((program.row_lower > 0) * 1.0 - (program.row_upper < 0))
    if sign.any():
        return np.where(np.arange(len(sign)) == abs(sign).argmax(), sign, 0.0)
    for relaxation in dict.fromkeys((program, relax_huge_bounds(program))):
        for scaling in generate_scalings(relaxation):
            scaled = scaling.apply(relaxation)
            for candidate in _generate_multipliers(scaled, deadline):
                if (multipliers := verify_farkas_multipliers(scaled, candidate)) is not None:
                    return np.ldexp(multipliers, scaling.row)
    return None


def _generate_multipliers(program: LinearProgram, deadline: Deadline) -> Iterator[Floats | None]:
    """Yield candidates, the cheapest first. The last two are basic, so their rows are irreducible."""
    if program.is_large:
        # Presolve proves some large LPs infeasible at once, without a ray, where pivoting takes minutes.
        error = _find_simplex_error(program, {"simplex_iteration_limit": _FEW_PIVOTS}, deadline)
        if error is None:
            return
        yield error.multipliers
        yield propagate_to_conflict(program)
        program = _remove_rows_by_presolve(program, deadline)
    if (error := _find_simplex_error(program, {}, deadline)) is not None:
        yield error.multipliers
        yield _minimize_violation(program, deadline)


def _find_simplex_error(program: LinearProgram, options: Options, deadline: Deadline) -> ProgramError | None:
    """Return None if the simplex method finds a feasible point."""
    try:
        HighsBackend({"presolve": "off", **options}).solve(program, deadline.get_remaining_seconds())
    except ProgramError as error:
        return error
    return None


def _remove_rows_by_presolve(program: LinearProgram, deadline: Deadline) -> LinearProgram:
    """Free blocks of rows while presolve still proves infeasibility, as in delta debugging."""

    def is_infeasible(candidate: LinearProgram) -> bool:
        highs = load_program(candidate, {}, deadline.get_remaining_seconds())
        run_highs(highs, highs.presolve)
        return get_status(highs) == TerminationStatus.INFEASIBLE

    has_shrunk = is_infeasible(program)
    while has_shrunk and program.is_large:
        has_shrunk = False
        for block in np.array_split(np.unique(program.row), _BLOCK_COUNT):
            is_kept = ~np.isin(np.arange(program.shape[0]), block)
            candidate = replace(
                program.select_entries(is_kept[program.row]),
                row_lower=np.where(is_kept, program.row_lower, -np.inf),
                row_upper=np.where(is_kept, program.row_upper, np.inf),
            )
            if len(block) and is_infeasible(candidate):
                program, has_shrunk = candidate, True
    return program


def _minimize_violation(program: LinearProgram, deadline: Deadline) -> Floats | None:
    """Return the duals of the LP that minimises the largest violation of a row."""
    matrix, ones = program.to_matrix(), np.ones((program.shape[0], 1))
    elastic = LinearProgram.from_matrix(
        np.append(program.cost, 1),
        sparse.block_array([[matrix, ones], [matrix, -ones]]),
        np.append(program.row_lower, -np.inf * ones),
        np.append(np.inf * ones, program.row_upper),
        lower=np.append(program.lower, 0),
        upper=np.append(program.upper, np.inf),
    )
    with suppress(ProgramError):
        solution = HighsBackend().solve(elastic, deadline.get_remaining_seconds())
        duals = refine_solution(elastic, solution, HighsBackend(), deadline, PRECISION).duals
        return None if duals is None else duals.reshape(2, -1).sum(axis=0)
    return None


def find_improving_ray(program: LinearProgram, deadline: Deadline) -> Floats | None:
    """Return a verified extreme direction of the feasible set along which the objective decreases."""
    cone = program.relax_integers().build_recession_cone()
    for scaling in generate_scalings(cone):
        scaled = scaling.apply(cone)
        normalized = scaled.append_rows(scaled.cost[None], -np.inf, -1)
        # The 1-norm of the variables that have a sign keeps the ray sparse.
        normalized = replace(normalized, cost=(scaled.lower == 0) * 1.0 - (scaled.upper == 0))
        timeout = deadline.get_remaining_seconds()
        with suppress(SolveError):
            ray = scaled.clip_values(HighsBackend().solve(normalized, timeout).values)
            ray[abs(ray) <= _NOISE * compute_max_norm(ray)] = 0
            activity, size = scaled.compute_row_sums(ray)
            violation = np.maximum(scaled.row_lower - activity, activity - scaled.row_upper)
            is_improving = scaled.cost @ ray < -PRECISION * abs(scaled.cost * ray).sum()
            if is_improving and (violation <= NEARLY_PRECISE * size).all():
                return np.ldexp(ray, scaling.column)
    return None

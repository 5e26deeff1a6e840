"""Solve a continuous `ConicProgram` in any units: scale it, check the answer, and rescale or reject it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import TerminationStatus
from dro_lp.solvers.clarabel_solver import ClarabelBackend
from dro_lp.solvers.conic_program import ConicOptimum, ConicProgram
from dro_lp.solvers.conic_residuals import MIN_SIZE, ConicErrors, compute_errors
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.outliers import relax_huge_bounds
from dro_lp.solvers.program import PrimalDualSolution, SolverBackend, compute_lower_quartile, min_by_group
from dro_lp.solvers.residuals import ACCEPTED_ERROR, NEARLY_PRECISE
from dro_lp.solvers.scaling import (
    Scaling,
    compute_curtis_reid_scaling,
    estimate_magnitudes,
    scale_to_magnitudes,
)
from dro_lp.solvers.status import ProgramError, make_failure

# An objective within this multiple of its duality gap cannot be told from zero.
_ZERO_RATIO = 10
_RESCALING_COUNT = 2
# The least unit of the objective, as a share of its smaller terms.
_MIN_OBJECTIVE_SHARE = 1e-6
_MAX_ACTIVE_SET_NONZEROS = 5_000
_RETRY_OPTIONS = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-12}


@dataclass(frozen=True, eq=False)
class ConicScaling:
    """A `Scaling` of the linear part, and an exponent for each row of the cones that keeps them cones."""

    linear: Scaling
    cone_row: Ints

    def apply(self, program: ConicProgram) -> ConicProgram:
        unit, objective_scale = np.exp2(self.linear.column), 2.0**self.linear.objective
        return ConicProgram(
            self.linear.apply(program.linear),
            _scale_matrix(program.hessian, objective_scale * unit, unit),
            _scale_matrix(program.factor, np.full(program.factor.shape[0], math.sqrt(objective_scale)), unit),
            _scale_matrix(program.cone_matrix, np.exp2(self.cone_row), unit),
            np.ldexp(program.cone_constant, self.cone_row),
            program.cone_sizes,
        )

    def invert(self) -> ConicScaling:
        return ConicScaling(self.linear.invert(), -self.cone_row)

    def unscale_optimum(self, optimum: ConicOptimum) -> ConicOptimum:
        cone_duals = np.ldexp(optimum.cone_duals, self.cone_row - self.linear.objective)
        return ConicOptimum(self.linear.unscale_solution(optimum.solution), cone_duals, optimum.solver)


def _scale_matrix(matrix: sparse.csr_array, row_scale: Floats, column_scale: Floats) -> sparse.csr_array:
    if not matrix.nnz:
        return matrix
    data = matrix.data * np.repeat(row_scale, np.diff(matrix.indptr)) * column_scale[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def solve_continuous_conic(
    program: ConicProgram, backend: SolverBackend, deadline: Deadline, estimate: Floats | None = None
) -> ConicOptimum:
    """Return a checked optimum. The status of an error is only the solver's claim.

    HiGHS solves a small QP, and Clarabel everything else. `estimate` has the magnitudes of the optimum. It
    comes from a relaxation whose bound the caller compares, so the gap may then be relative to all the terms.
    """
    scaling = compute_conic_scaling(program)
    is_small = len(program.linear.row) + program.hessian.nnz <= _MAX_ACTIVE_SET_NONZEROS
    if isinstance(backend, HighsBackend) and is_small and not len(program.cone_sizes):
        try:
            return _solve_with_rescaling(program, scaling, backend, deadline, estimate)
        except ProgramError as error:
            if error.status == TerminationStatus.LIMIT and backend.options:
                raise
    clarabel = backend if isinstance(backend, ClarabelBackend) else ClarabelBackend()
    try:
        return _solve_with_rescaling(program, scaling, clarabel, deadline, estimate)
    except ProgramError as error:
        deadline.get_remaining_seconds()
        if error.status == TerminationStatus.LIMIT and not clarabel.options:
            raise make_failure("clarabel does not converge") from None
        raise


def compute_conic_scaling(program: ConicProgram) -> ConicScaling:
    """Return the Curtis-Reid scaling of the surrogate LP. A huge bound does not influence it."""
    surrogate = program.surrogate
    if not surrogate.is_well_scaled:
        infinity = np.full(surrogate.shape[1], np.inf)
        free = replace(surrogate, lower=-infinity, upper=infinity)
        relaxed = relax_huge_bounds(compute_curtis_reid_scaling(free).apply(surrogate), reference=1)
        pairs = zip(relaxed.bounds, surrogate.bounds, strict=True)
        surrogate = surrogate.with_bounds(*(np.where(np.isinf(new), new, old) for new, old in pairs))
    scaling = compute_curtis_reid_scaling(surrogate)
    unit = _fit_rotated_cones(program, np.exp2(scaling.column))
    terms = _compute_objective_terms(program, unit)
    objective = -math.frexp(np.median(terms[terms > 0]))[1] if terms.any() else 0
    row = scaling.row[: program.linear.shape[0]]
    return ConicScaling(Scaling(row, np.frexp(unit)[1] - 1, objective), _balance_cones(program, unit))


def _fit_rotated_cones(program: ConicProgram, unit: Floats) -> Floats:
    """Give each variable that is only in the u or v of a rotated cone the unit in which u v ≈ ‖w‖²."""
    cones = program.cone_rows
    is_loose = (np.bincount(program.surrogate.column, minlength=len(unit)) == 0)[cones.column]
    if not is_loose.any():
        return unit
    u, v, w = program.compute_cone_sizes(unit)
    cone = program.cone_index[cones.row[is_loose]]
    ratio = divide_or_zero(w**2, u * v)[cone] ** (1 / np.bincount(cone)[cone])
    factor = min_by_group(cones.column[is_loose], ratio, len(unit))
    return unit * np.where(factor > 0, factor, 1)


def _compute_objective_terms(program: ConicProgram, magnitudes: Floats) -> Floats:
    return (abs(program.linear.cost) + program.hessian.diagonal() * magnitudes) * magnitudes


def estimate_objective_terms(program: ConicProgram, default: Floats) -> Floats:
    """Return the size of each variable's terms that the data imply, or else its `default` magnitude."""
    return _compute_objective_terms(program, estimate_magnitudes(program.surrogate, 0 * default, default))


def _scale_to_solution(
    program: ConicProgram, values: Floats, magnitudes: Floats, objective_size: float
) -> ConicScaling:
    """A variable with a huge cost gets a smaller unit, in which that cost is comparable to the objective."""
    small_term = compute_lower_quartile(_compute_objective_terms(program, magnitudes))
    max_term, cost = max(objective_size, small_term) / MIN_SIZE, abs(program.linear.cost)
    max_magnitudes = np.divide(max_term, cost, out=np.full(len(cost), np.inf), where=cost > 0)
    limit: Floats = np.maximum(max_magnitudes, abs(values))
    magnitudes = np.minimum(magnitudes, limit)
    objective_size = max(objective_size, _MIN_OBJECTIVE_SHARE * small_term)
    scaling = scale_to_magnitudes(program.linear, magnitudes, objective_size)
    return ConicScaling(scaling, _balance_cones(program, magnitudes))


def _balance_cones(program: ConicProgram, magnitudes: Floats) -> Ints:
    """Return exponents that bring u, v and w near one where the variables have these `magnitudes`."""
    u, v, w = program.compute_cone_sizes(magnitudes)
    exponent = -np.frexp(np.maximum(w, np.sqrt(u * v)))[1][program.cone_index]
    shift = (np.frexp(v)[1] - np.frexp(u)[1]) // 2
    exponent[program.cone_starts] += shift
    exponent[program.cone_starts + 1] -= shift
    return exponent


def _solve_with_rescaling(
    program: ConicProgram,
    scaling: ConicScaling,
    backend: HighsBackend | ClarabelBackend,
    deadline: Deadline,
    estimate: Floats | None,
) -> ConicOptimum:
    """An inaccurate solution still shows the magnitudes of the optimum, which give the next scaling."""
    linear, default = program.linear, np.exp2(scaling.linear.column)
    if estimate is not None:
        magnitudes = estimate_magnitudes(program.surrogate, estimate, default)
        scaling = _scale_to_solution(program, estimate, magnitudes, abs(program.compute_objective(estimate)))
    attempts: list[tuple[bool, ConicErrors, ConicOptimum]] = []
    for rescaling_count in range(_RESCALING_COUNT + 1):
        optimum = scaling.unscale_optimum(_call_backend(scaling.apply(program), backend, deadline))
        values = snapped = linear.clip_values(optimum.solution.values)
        magnitudes = estimate_magnitudes(program.surrogate, values, default)
        # An interior point has 1e-11 in place of 0.
        noise = np.ldexp(NEARLY_PRECISE, scaling.linear.column)
        for bound in (linear.clip_values(0 * values), linear.lower, linear.upper):
            snapped = np.where(abs(values - bound) <= noise, bound, snapped)
        for candidate, tolerance in ((snapped, 10 * NEARLY_PRECISE), (values, ACCEPTED_ERROR)):
            optimum = replace(optimum, solution=PrimalDualSolution(candidate, optimum.solution.duals))
            if (errors := compute_errors(program, optimum, magnitudes)).is_within(tolerance):
                return optimum
            attempts.append((candidate is values, errors, optimum))
        if rescaling_count:
            # A solution at its bounds comes first, and then the smallest gap.
            for _, earlier, optimum in sorted(attempts, key=lambda attempt: (attempt[0], attempt[1].gap)):
                floor = max(
                    _compute_size_floor(program, default, earlier), earlier.term_size * (estimate is not None)
                )
                if earlier.is_within(ACCEPTED_ERROR, MIN_SIZE * floor):
                    return optimum
        if not math.isfinite(sum(errors)):
            break
        if isinstance(backend, ClarabelBackend):
            backend = ClarabelBackend({**_RETRY_OPTIONS, **backend.options})
        scaling = _scale_to_solution(program, values, magnitudes, max(errors.objective_size, errors.gap))
    raise make_failure(f"{backend.name} found no accurate optimum")


def _compute_size_floor(program: ConicProgram, default: Floats, errors: ConicErrors) -> float:
    """An objective that stays small after rescaling is judged by the terms that the data imply.

    Unless it cannot be told from zero, only linear terms count, up to the size of the actual terms.
    """
    terms = estimate_objective_terms(program, default)
    linear_terms = terms[program.hessian.diagonal() == 0]
    floor = min(np.count_nonzero(linear_terms) * compute_lower_quartile(linear_terms), errors.term_size)
    is_zero = abs(errors.objective) <= _ZERO_RATIO * errors.gap
    return max(floor, is_zero * compute_lower_quartile(terms))


def _call_backend(
    program: ConicProgram, backend: HighsBackend | ClarabelBackend, deadline: Deadline
) -> ConicOptimum:
    """Huge bounds are omitted. The check has them, so it rejects a solution that needs one."""
    linear, timeout = relax_huge_bounds(program.linear, reference=1), deadline.get_remaining_seconds()
    if isinstance(backend, HighsBackend):
        solution, cone_duals = backend.solve_quadratic(linear, program.hessian, timeout), np.zeros(0)
    else:
        solution, cone_duals = backend.solve_with_cones(linear, timeout, program)
    assert solution.duals is not None
    return ConicOptimum(replace(solution, duals=linear.clip_duals(solution.duals)), cone_duals, backend.name)

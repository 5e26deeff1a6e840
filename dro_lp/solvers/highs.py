"""The HiGHS backend, which passes arrays directly."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from threading import TIMEOUT_MAX
from typing import TYPE_CHECKING

import numpy as np
from highspy import HessianFormat, Highs, HighsBasis, HighsBasisStatus, HighsStatus, MatrixFormat
from highspy import HighsModelStatus as Status

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.background import run_in_background
from dro_lp.core.errors import InputError, TerminationStatus
from dro_lp.solvers.options import Algorithm, Options, choose_objective_form, convert_options
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution
from dro_lp.solvers.status import ProgramError, make_error, make_failure

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DEFAULT_OPTIONS: Options = {
    "output_flag": False,
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
}
_NO_PRESOLVE: Options = {"presolve": "off"}
_PRIMAL_SIMPLEX: Options = {"simplex_strategy": 4, **_NO_PRESOLVE}
# These heuristics cost more than the whole search of a small MILP, or of one with a start solution.
_NO_HEURISTICS: Options = {
    f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")
}
_ALGORITHM_OPTIONS: dict[Algorithm, Options] = {
    Algorithm.AUTO: {},
    Algorithm.PRIMAL: _PRIMAL_SIMPLEX,
    Algorithm.DUAL: {"simplex_strategy": 1},
    Algorithm.INTERIOR: {"solver": "ipm"},
    Algorithm.BRANCHING: {"mip_allow_restart": False, **_NO_HEURISTICS},
}
# Exact steepest-edge weights for a given basis cost more than the few pivots that follow. After a change
# of the costs the basis is still feasible, and strategy 0 then chooses the primal simplex method.
_WARM_OPTIONS: Options = {"simplex_dual_edge_weight_strategy": 1, "simplex_strategy": 0}
_FEW_ROWS_SHARE = 0.05
# The simplex method takes a small multiple of the smaller dimension in pivots. Up to this dimension, an LP
# without outliers gains less from presolve and from equilibration than they cost.
_MAX_SMALL_DIMENSION = 1_000
_SMALL_OPTIONS: Options = {"simplex_scale_strategy": 4, **_NO_PRESOLVE}
# A transport LP has many more arcs than nodes, and each arc is in a few rows.
_TRANSPORT_ASPECT_RATIO, _TRANSPORT_NONZEROS_PER_ARC = 10, 4
_CANCEL_TIMEOUT = 1
# The dual simplex fails on some coefficient ranges that the primal handles, and presolve can mistake the
# rounding of a zero cost for a descent direction.
_RETRIED = (
    Status.kNotset,
    Status.kSolveError,
    Status.kUnknown,
    Status.kUnbounded,
    Status.kUnboundedOrInfeasible,
)
_LIMITS = Status.kTimeLimit, Status.kIterationLimit, Status.kSolutionLimit, Status.kMemoryLimit
_STATUSES = {
    Status.kOptimal: TerminationStatus.OPTIMAL,
    Status.kInfeasible: TerminationStatus.INFEASIBLE,
    Status.kUnbounded: TerminationStatus.UNBOUNDED,
    Status.kUnboundedOrInfeasible: TerminationStatus.INFEASIBLE_OR_UNBOUNDED,
    **dict.fromkeys((*_LIMITS, Status.kObjectiveBound, Status.kObjectiveTarget), TerminationStatus.LIMIT),
}


class HighsBackend:
    name = "highs"

    def __init__(self, options: Options | None = None, algorithm: Algorithm = Algorithm.AUTO) -> None:
        self.options, self._algorithm = options or {}, algorithm

    def solve(
        self, program: LinearProgram, timeout: float | None, basis: Basis | None = None, strict: bool = False
    ) -> PrimalDualSolution:
        has_integers, user_options = program.integer.any(), convert_options(self.options, program)
        if basis is not None:
            has_few_new_rows = basis.highs.getNumRow() >= (1 - _FEW_ROWS_SHARE) * program.shape[0]
            options = {**(_WARM_OPTIONS if has_few_new_rows else {}), **user_options}
            _set_options(basis.highs, options, timeout)
            _update_program(*basis, program)
            if get_status(basis.highs) != TerminationStatus.OPTIMAL:  # any change resets the status
                run_program(basis.highs, program)
            return _read_solution(basis.highs, program)
        square_basis = _build_square_basis(program)
        options = {**(_WARM_OPTIONS if square_basis else self._choose_cold_options(program)), **user_options}
        if strict:
            options["mip_feasibility_tolerance"] = 1e-10
        sense, constant = choose_objective_form(self.options, program)
        highs = load_program(program, options, timeout, sense, constant)
        if square_basis:
            highs.setBasis(square_basis)
        if has_integers and program.start is not None:
            columns = np.flatnonzero(program.integer[: len(program.start)]).astype(np.int32)
            highs.setSolution(len(columns), columns, program.start[columns])
        run_program(highs, program)
        if highs.getModelStatus() in _RETRIED:
            options |= {**(_NO_PRESOLVE if has_integers else _PRIMAL_SIMPLEX), **user_options}
            timeout = timeout and max(timeout - highs.getRunTime(), 0)
            run_program(highs := load_program(program, options, timeout, sense, constant), program)
        if has_integers:
            return _read_mixed_integer_solution(highs, sense, constant)
        return _read_solution(highs, program)

    def solve_quadratic(
        self, program: LinearProgram, hessian: csr_array, timeout: float | None
    ) -> PrimalDualSolution:
        """Minimise `cost · x + xᵀ hessian x / 2` by the active-set method, which can cycle."""
        defaults = {"qp_regularization_value": 0.0, "qp_iteration_limit": 100 + 10 * sum(program.shape)}
        highs = load_program(program, defaults | convert_options(self.options, program), timeout)
        entries = hessian.indptr, hessian.indices, hessian.data
        highs.passHessian(program.shape[1], hessian.nnz, int(HessianFormat.kSquare), *entries)
        run_program(highs, program)
        return _read_solution(highs, None)

    def _choose_cold_options(self, program: LinearProgram) -> Options:
        if program.integer.any() and self._algorithm != Algorithm.BRANCHING:
            if not program.is_large:
                return {"threads": 1, **_NO_HEURISTICS}  # further threads would only spin
            return {} if program.start is None else _NO_HEURISTICS
        if self._algorithm != Algorithm.AUTO:
            return _ALGORITHM_OPTIONS[self._algorithm]
        node_count, arc_count = sorted(program.shape)
        is_sparse = len(program.row) <= _TRANSPORT_NONZEROS_PER_ARC * arc_count
        if is_sparse and arc_count > _TRANSPORT_ASPECT_RATIO * node_count:
            # Presolve finds nothing in a transport LP or its dual, and can take far longer than the solve.
            return _PRIMAL_SIMPLEX if arc_count == program.shape[1] else _NO_PRESOLVE
        return _SMALL_OPTIONS if node_count <= _MAX_SMALL_DIMENSION and program.is_well_scaled else {}


def build_basis(columns: list[HighsBasisStatus], rows: list[HighsBasisStatus]) -> HighsBasis:
    basis = HighsBasis()
    basis.col_status, basis.row_status, basis.valid, basis.alien = columns, rows, True, False
    return basis


def _build_square_basis(program: LinearProgram) -> HighsBasis | None:
    """With one free variable for each row, as in policy evaluation, every row is active. Otherwise None."""
    if not program.is_large or program.shape[0] != program.shape[1]:
        return None
    has_lower, has_upper = np.isfinite(program.row_lower), np.isfinite(program.row_upper)
    is_free = np.isinf(program.lower) & np.isinf(program.upper) & ~program.integer
    if not (is_free & (has_lower | has_upper)).all():
        return None
    rows = [HighsBasisStatus.kLower if is_lower else HighsBasisStatus.kUpper for is_lower in has_lower]
    return build_basis([HighsBasisStatus.kBasic] * len(rows), rows)


def _are_equal(first: Sequence[Floats | Ints], second: Sequence[Floats | Ints]) -> bool:
    return all(map(np.array_equal, first, second, strict=True))


def _update_program(highs: Highs, old: LinearProgram | None, new: LinearProgram) -> None:
    """Make `highs` hold `new`, which has at least as many rows and columns as `old`, and keep its basis."""
    row_count, column_count = highs.getNumRow(), highs.getNumCol()
    offsets = new.row_offsets.astype(np.int32)
    start, statuses = offsets[row_count], []
    if column_count < new.shape[1]:
        highs.addVars(new.shape[1] - column_count, new.lower[column_count:], new.upper[column_count:])
    if row_count < new.shape[0]:
        bounds = new.row_lower[row_count:], new.row_upper[row_count:]
        entries = offsets[row_count:-1] - start, new.column[start:].astype(np.int32), new.coefficient[start:]
        statuses.append(highs.addRows(new.shape[0] - row_count, *bounds, len(new.row) - start, *entries))
    matrix = offsets[: row_count + 1], new.column[:start], new.coefficient[:start]
    if old is not None and _are_equal((old.row_offsets, old.column, old.coefficient), matrix):
        for change, old_data, data in (
            (highs.changeColsCost, [old.cost], [new.cost]),
            (highs.changeColsBounds, [old.lower, old.upper], [new.lower, new.upper]),
            (highs.changeRowsBounds, [old.row_lower, old.row_upper], [new.row_lower, new.row_upper]),
        ):
            if not _are_equal(old_data, data):
                statuses.append(change(len(data[0]), np.arange(len(data[0]), dtype=np.int32), *data))
        if HighsStatus.kError not in statuses:
            return
    basis = highs.getBasis()
    basis.alien = not basis.valid
    _pass_program(highs, new)
    highs.setBasis(basis)


def get_status(highs: Highs) -> TerminationStatus:
    return _STATUSES.get(highs.getModelStatus(), TerminationStatus.FAILED)


def _make_highs_error(highs: Highs, **evidence: Floats | float | None) -> ProgramError:
    cause = highs.modelStatusToString(highs.getModelStatus())
    return make_error(get_status(highs), f"highs: {cause}", **evidence)


def _read_solution(highs: Highs, program: LinearProgram | None) -> PrimalDualSolution:
    status = get_status(highs)
    if status == TerminationStatus.INFEASIBLE and highs.getDualRayExist()[1]:
        raise _make_highs_error(highs, multipliers=np.array(highs.getDualRay()[2]))
    if status != TerminationStatus.OPTIMAL:
        raise _make_highs_error(highs)
    solution, has_basis = highs.getSolution(), highs.getInfoValue("basis_validity")[1]
    duals = np.array(solution.row_dual) if solution.dual_valid else None
    basis = Basis(highs, program) if has_basis else None
    return PrimalDualSolution(np.array(solution.col_value), duals, basis)


def _read_mixed_integer_solution(highs: Highs, sense: float, constant: float) -> PrimalDualSolution:
    solution, info = highs.getSolution(), highs.getInfo()
    values = np.array(solution.col_value)
    if get_status(highs) != TerminationStatus.OPTIMAL:
        bound = sense * (info.mip_dual_bound - constant) if info.valid else -np.inf
        raise _make_highs_error(highs, values=values if solution.value_valid else None, bound=bound)
    return PrimalDualSolution(values, None, gap=abs(info.objective_function_value - info.mip_dual_bound))


def check_options(options: Options) -> None:
    _set_options(Highs(), options, None)


def _set_options(highs: Highs, options: Options, timeout: float | None) -> None:
    """The defaults are silence, tight tolerances and a zero MIP gap."""
    highs.resetOptions()
    # The time limit of an LP applies to the total over all solves of one instance.
    limit = {} if timeout is None else {"time_limit": highs.getRunTime() + timeout}
    for name, value in {**_DEFAULT_OPTIONS, **options, **limit}.items():
        try:
            is_accepted = highs.setOptionValue(name, value) == HighsStatus.kOk
        except TypeError:
            is_accepted = False
        if not is_accepted:
            raise InputError(f"HiGHS rejects the option {name}={value!r}. Check its name and value.")


def load_program(
    program: LinearProgram, options: Options, timeout: float | None, sense: float = 1.0, constant: float = 0.0
) -> Highs:
    """Return a new instance, whose timer starts at zero, with the objective `sense · cost · x + constant`."""
    _set_options(highs := Highs(), options, timeout)
    _pass_program(highs, program, sense, constant)
    return highs


def _pass_program(highs: Highs, program: LinearProgram, sense: float = 1.0, constant: float = 0.0) -> None:
    row_count, column_count = program.shape
    header = column_count, row_count, len(program.row), int(MatrixFormat.kRowwise), int(sense), constant
    vectors = sense * program.cost, program.lower, program.upper, program.row_lower, program.row_upper
    matrix = program.row_offsets.astype(np.int32), program.column.astype(np.int32), program.coefficient
    if highs.passModel(*header, *vectors, *matrix, program.integer.astype(np.int32)) == HighsStatus.kError:
        raise make_failure("highs rejected the model")


def run_program(highs: Highs, program: LinearProgram) -> None:
    """Solve `program`, which `highs` holds. For a small LP, a thread would cost more than the solve."""
    if program.is_large or program.integer.any() or highs.getOptionValue("threads")[1]:
        run_highs(highs)
    elif highs.getThreadSchedulerNumThreads():
        highs.run()
    else:
        # A scheduler left in the caller's thread would prevent another number of threads there.
        highs.setOptionValue("threads", 1)
        try:
            highs.run()
        finally:
            highs.resetThreadScheduler(True)
            highs.setOptionValue("threads", 0)


def run_highs(highs: Highs, task: Callable[[], None] | None = None) -> None:
    """Run `highs`, or a `task` that calls it, in a thread, so that Ctrl-C reaches the caller.

    HiGHS's workers belong to that thread and end with it, so the option `threads` may change between
    solves, and a later fork is safe.
    """
    # Presolve can overrun the time limit by far.
    timeout = highs.getOptionValue("time_limit")[1] + _CANCEL_TIMEOUT
    future = run_in_background(task or highs.run)
    try:
        if not wait([future], min(timeout, TIMEOUT_MAX)).done:
            raise make_error(TerminationStatus.LIMIT, "highs: Time limit reached")
    except BaseException:
        # Subscribed only now, since the callback would take the interpreter's lock at every pivot.
        highs.cancelSolve()
        highs.HandleUserInterrupt = True
        wait([future], _CANCEL_TIMEOUT)
        raise
    future.result()

"""The Clarabel backend: an interior-point method for linear, quadratic and conic programs."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from threading import Event

import clarabel
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dro_lp.core.arrays import Floats, expand_ranges, sum_by_group
from dro_lp.core.background import run_in_background
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError, TerminationStatus
from dro_lp.solvers.conic_program import ConicProgram
from dro_lp.solvers.options import Options
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution
from dro_lp.solvers.status import make_error

_DEFAULT_OPTIONS: Options = {"verbose": False, "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
_STATUSES = {
    "Solved": TerminationStatus.OPTIMAL,
    "PrimalInfeasible": TerminationStatus.INFEASIBLE,
    "DualInfeasible": TerminationStatus.UNBOUNDED,
    "MaxIterations": TerminationStatus.LIMIT,
    "MaxTime": TerminationStatus.LIMIT,
}


@dataclass(frozen=True)
class Cones:
    """A product of cones, in the order of the fields.

    `zero` and `nonnegative` count rows. `second_order` has the size of each cone ‖s[1:]‖ ≤ s[0].
    `semidefinite` has the order of each matrix, given as its upper triangle by columns with the off-diagonal
    entries multiplied by √2.
    """

    zero: int = 0
    nonnegative: int = 0
    second_order: Sequence[int] = ()
    semidefinite: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class ConicSolution:
    """x, s = rhs − matrix x, and z in the dual cone with hessian x + cost + matrixᵀ z = 0."""

    values: Floats
    slacks: Floats
    duals: Floats
    objective: float


def solve_conic_program(
    cost: Floats,
    matrix: ArrayLike | sparse.sparray,
    rhs: Floats,
    cones: Cones,
    hessian: ArrayLike | sparse.sparray | None = None,
    *,
    deadline: Deadline = NO_DEADLINE,
    options: Options | None = None,
) -> ConicSolution:
    """Minimise `cost · x + xᵀ hessian x / 2` subject to `rhs − matrix x` in `cones`.

    The data are not scaled and the solution is not checked; it may have Clarabel's reduced accuracy.
    `options` are Clarabel's settings. Raises `SolveError` if there is no solution.
    """
    settings = clarabel.DefaultSettings()
    timeout = {"time_limit": deadline.get_remaining_seconds() or np.inf}
    cone_types = [
        clarabel.ZeroConeT(int(cones.zero)),
        clarabel.NonnegativeConeT(int(cones.nonnegative)),
        *map(clarabel.SecondOrderConeT, cones.second_order),
        *map(clarabel.PSDTriangleConeT, cones.semidefinite),
    ]
    for name, value in {**_DEFAULT_OPTIONS, **timeout, **(options or {})}.items():
        try:
            setattr(settings, name, value)
        except AttributeError, TypeError, OverflowError:
            raise InputError(
                f"Clarabel rejects the option {name}={value!r}. Check its name and value."
            ) from None
    triangle = sparse.csc_array((len(cost),) * 2) if hessian is None else sparse.triu(hessian, format="csc")
    columns = sparse.csc_array(matrix, dtype=float)
    columns.sum_duplicates()
    try:
        solver = clarabel.DefaultSolver(triangle, cost, columns, rhs, cone_types, settings)
    except Exception as error:  # Clarabel raises the base class
        raise InputError(f"Clarabel rejects the options or the data: {error}") from None
    result = _run_solver(solver)
    status = _STATUSES.get(str(result.status).removeprefix("Almost"), TerminationStatus.FAILED)
    if status != TerminationStatus.OPTIMAL:
        raise make_error(status, f"clarabel: {result.status}")
    return ConicSolution(np.array(result.x), np.array(result.s), np.array(result.z), result.obj_val)


def _run_solver(solver: clarabel.DefaultSolver) -> clarabel.DefaultSolution:
    """Run in a thread, so that Ctrl-C reaches the caller and stops the next iteration."""
    is_cancelled = Event()
    solver.set_termination_callback(lambda _: is_cancelled.is_set())
    future = run_in_background(solver.solve)
    try:
        return future.result()
    finally:
        is_cancelled.set()
        wait([future], 1)


class ClarabelBackend:
    name = "clarabel"

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or {}

    def solve(
        self, program: LinearProgram, timeout: float | None, basis: Basis | None = None, strict: bool = False
    ) -> PrimalDualSolution:
        """Solve an LP, and round the interior solution to a complementary one."""
        solution, _ = self.solve_with_cones(program, timeout)
        assert solution.duals is not None
        values, duals = solution.values, solution.duals
        reduced_costs = program.cost - program.compute_column_sums(duals)[0]
        values = np.where(values - program.lower < reduced_costs, program.lower, values)
        values = np.where(program.upper - values < -reduced_costs, program.upper, values)
        activity = program.compute_row_sums(solution.values)[0]
        slack = np.where(duals > 0, activity - program.row_lower, program.row_upper - activity)
        return PrimalDualSolution(values, np.where(abs(duals) < slack, 0, duals))

    def solve_with_cones(
        self, program: LinearProgram, timeout: float | None, conic: ConicProgram | None = None
    ) -> tuple[PrimalDualSolution, Floats]:
        """Return the unchecked interior solution, and the duals of the cones of `conic`."""
        column_count, (lower, upper) = program.shape[1], program.bounds
        equal = np.flatnonzero(lower == upper)
        below, above = (np.flatnonzero(np.isfinite(bound) & (lower != upper)) for bound in (upper, lower))
        selected = np.concatenate((equal, below, above))
        sign = np.repeat([1.0, -1.0], [len(equal) + len(below), len(above)])
        # The bounds of the variables are rows of the identity matrix.
        offsets = np.append(np.arange(column_count), column_count + program.row_offsets)
        row, entry = expand_ranges(offsets[selected], np.diff(offsets)[selected])
        column = np.append(np.arange(column_count), program.column)[entry]
        data = sign[row] * np.append(np.ones(column_count), program.coefficient)[entry]
        rhs, sizes, hessian = np.concatenate((upper[equal], upper[below], -lower[above])), [], None
        if conic is not None:
            sizes, hessian = conic.cone_sizes.tolist(), conic.hessian if conic.hessian.nnz else None
            # The entries of −G, each also in the other head of its cone if it is in u or v.
            cones, (weight, other_weight, other) = conic.cone_rows, conic.rotation
            row = np.concatenate((row, len(rhs) + cones.row, len(rhs) + other[cones.row]))
            column = np.concatenate((column, cones.column, cones.column))
            weights = np.append(weight[cones.row], other_weight[cones.row])
            data = np.append(data, -weights * np.tile(cones.coefficient, 2))
            rhs = np.append(rhs, conic.rotate(conic.cone_constant))
        matrix = sparse.csc_array((data, (row, column)), (len(rhs), column_count))
        matrix.eliminate_zeros()
        product = Cones(len(equal), len(below) + len(above), sizes)
        solution = solve_conic_program(
            program.cost, matrix, rhs, product, hessian, deadline=Deadline(timeout), options=self.options
        )
        multipliers, z = np.split(solution.duals, [len(selected)])
        duals = -sum_by_group(selected, sign * multipliers, len(lower))
        return PrimalDualSolution(solution.values, duals[column_count:]), conic.rotate(z) if conic else z

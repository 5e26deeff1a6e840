"""An LP or MILP that stays in HiGHS between solves, for algorithms that solve many related problems.

The caller scales the problem. An LP's optimum is checked against its duals, and is not refined.
"""

from dataclasses import dataclass, replace

import numpy as np
from highspy import HighsBasisStatus

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.highs import get_status, load_program, run_program
from dro_lp.solvers.options import Options
from dro_lp.solvers.program import Basis, LinearProgram

_DEFINITE_STATUSES = (
    TerminationStatus.INFEASIBLE,
    TerminationStatus.UNBOUNDED,
    TerminationStatus.INFEASIBLE_OR_UNBOUNDED,
)
_MAX_GAP = 1e-9
# Rounding relative to the terms of one sum, and relative to the largest cost.
_ROUNDING, _SHARED_ROUNDING = 1e-12, 1e-14


@dataclass(frozen=True, eq=False)
class ArraySolution:
    """The result of one solve. The numbers are meaningful only if `status` is optimal.

    `bound` is the proven lower bound on the objective.
    """

    status: TerminationStatus
    objective: float
    bound: float
    values: Floats
    duals: Floats

    @property
    def is_optimal(self) -> bool:
        return self.status is TerminationStatus.OPTIMAL


class ArrayModel:
    """A minimisation whose costs and bounds can change. Each LP solve starts from the last basis."""

    def __init__(self, program: LinearProgram, options: Options | None = None) -> None:
        self._program, self._has_integers = program, bool(program.integer.any())
        self._cost, self._lower, self._upper = program.cost, program.lower.copy(), program.upper.copy()
        defaults: Options = {"mip_feasibility_tolerance": 1e-9} if self._has_integers else {"presolve": "off"}
        self._highs = load_program(program, {**defaults, **(options or {})}, None)
        self._columns = np.arange(program.shape[1], dtype=np.int32)

    def set_cost(self, cost: Floats) -> None:
        self._cost = cost
        self._highs.changeColsCost(len(cost), self._columns, cost)

    def set_column_bounds(self, columns: Ints, lower: Floats, upper: Floats) -> None:
        self._lower[columns], self._upper[columns] = lower, upper
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)

    def solve(self, deadline: Deadline = NO_DEADLINE, *, confirm: bool = True) -> ArraySolution:
        """Solve, and raise `SolveError` only at a limit.

        A solve that fails is repeated by `solve_linear_program`, which scales the problem and checks its
        answer. With `confirm`, so is one that ends infeasible or unbounded.
        """
        highs, seconds = self._highs, deadline.get_remaining_seconds()
        # The LP time limit of HiGHS applies to the total over all solves of one instance.
        elapsed = 0.0 if self._has_integers else highs.getRunTime()
        highs.setOptionValue("time_limit", np.inf if seconds is None else elapsed + seconds)
        run_program(highs, self._program)
        status = get_status(highs)
        if status is not TerminationStatus.OPTIMAL and (confirm or status not in _DEFINITE_STATUSES):
            highs.clearSolver()
            return self._solve_with_checks(deadline)
        solution, objective = highs.getSolution(), highs.getObjectiveValue()
        values, duals = np.array(solution.col_value), np.array(solution.row_dual)
        if status is not TerminationStatus.OPTIMAL or self._has_integers:
            return ArraySolution(status, objective, highs.getInfoValue("mip_dual_bound")[1], values, duals)
        if (gap := self._compute_duality_gap(values, duals)) > _MAX_GAP:
            return self._solve_with_checks(deadline)
        return ArraySolution(status, objective, objective - gap, values, duals)

    def _compute_duality_gap(self, values: Floats, duals: Floats) -> float:
        """HiGHS ignores a tiny reduced cost, which matters if its variable can move far."""
        program, duals = self._program, self._program.clip_duals(duals)
        sums, sizes = program.compute_column_sums(duals)
        reduced_costs, noise = self._cost - sums, _SHARED_ROUNDING * abs(self._cost).max()
        columns = abs(reduced_costs) > _ROUNDING * (sizes + abs(self._cost)) + noise
        bounds = np.where(reduced_costs > 0, self._lower, self._upper)[columns]
        rows, (activity, row_sizes) = abs(duals) > noise, program.compute_row_sums(values)
        slacks = np.where(duals > 0, activity - program.row_lower, program.row_upper - activity)
        slacks = (slacks - _SHARED_ROUNDING * row_sizes)[rows].clip(0)
        return float(abs(reduced_costs[columns]) @ abs(values[columns] - bounds) + abs(duals[rows]) @ slacks)

    def _solve_with_checks(self, deadline: Deadline) -> ArraySolution:
        program = replace(self._program, cost=self._cost, lower=self._lower, upper=self._upper)
        try:
            solution = solve_linear_program(program, deadline=deadline)
        except SolveError as error:
            if error.status is TerminationStatus.LIMIT:
                raise
            return ArraySolution(error.status, np.nan, np.nan, np.zeros(0), np.zeros(0))
        objective = float(self._cost @ solution.values)
        bound, duals = objective - solution.gap, np.zeros(0) if solution.duals is None else solution.duals
        return ArraySolution(TerminationStatus.OPTIMAL, objective, bound, solution.values, duals)


def get_basic_mask(basis: Basis) -> Bools:
    """Return which columns, and then which rows, are basic."""
    statuses = basis.highs.getBasis()
    return np.array(
        [status == HighsBasisStatus.kBasic for status in statuses.col_status + statuses.row_status]
    )

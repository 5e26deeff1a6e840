"""One LP with many right-hand sides, solved on one warm HiGHS instance and checked in batches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.highs import get_status, load_program, run_highs
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.scaling import generate_scalings

# Relative residuals above these send a problem to the slower solver, which rescales and refines.
_PRIMAL_TOLERANCE, _DUAL_TOLERANCE, _GAP_TOLERANCE = 1e-7, 1e-9, 1e-8
_ROUNDING = 1e-13
# Up to this size, dense products are faster than the overhead of sparse ones.
_MAX_DENSE_ENTRIES = 20_000


class ParametricSolutions(NamedTuple):
    """`intercepts[k] + gradients[k] · s` is a lower bound on the optimum at shift s, tight at shift k.

    `objectives[k]` is +inf where the LP is infeasible and −inf where it is unbounded.
    """

    objectives: Floats
    intercepts: Floats
    gradients: Floats


class ParametricProgram:
    """The LPs `min cost · y` subject to `row_lower ≤ A y + shift ≤ row_upper` and the bounds on y.

    `typical_shifts` determine the scaling.
    """

    def __init__(self, program: LinearProgram, typical_shifts: Floats) -> None:
        self._program, self._matrix = program, program.to_matrix()
        if program.shape[0] * program.shape[1] <= _MAX_DENSE_ENTRIES:
            self._matrix = self._matrix.toarray()
        self._magnitudes = abs(self._matrix)
        self._scaling = next(generate_scalings(self._shift_rows(abs(typical_shifts).mean(axis=0))))
        # Where all terms vanish, rounding errors remain relative to the units of the scaling.
        self._row_rounding = np.ldexp(_ROUNDING, -self._scaling.row)
        self._cost_rounding = np.ldexp(_ROUNDING, -self._scaling.column - self._scaling.objective)
        self._objective_rounding = np.ldexp(_ROUNDING, -self._scaling.objective)
        self._scaled = self._scaling.apply(program)
        self._highs = load_program(
            self._scaled, {"presolve": "off", "primal_feasibility_tolerance": 1e-8}, None
        )
        self._rows = np.arange(program.shape[0], dtype=np.int32)

    def solve(self, shifts: Floats, deadline: Deadline) -> ParametricSolutions:
        """Solve the LP for each row of `shifts`."""
        program, scaling = self._program, self._scaling
        objectives = np.full(len(shifts), np.nan)
        values, duals = np.zeros((len(shifts), len(program.cost))), np.zeros(shifts.shape)
        for k, shift in enumerate(np.ldexp(shifts, scaling.row)):
            status = self._run_highs(shift, deadline)
            if status is TerminationStatus.OPTIMAL:
                solution = self._highs.getSolution()
                objectives[k], values[k], duals[k] = 0, solution.col_value, solution.row_dual
            elif status is TerminationStatus.INFEASIBLE:
                objectives[k] = np.inf  # Callers confirm this with a phase-one LP.
        values = program.clip_values(np.ldexp(values, scaling.column))
        duals = program.clip_duals(np.ldexp(duals, scaling.row - scaling.objective))
        intercepts, is_accurate = self._check_optimality(shifts, values, duals)
        if len(retried := np.flatnonzero(np.isnan(objectives) | ((objectives == 0) & ~is_accurate))):
            for k in retried.tolist():
                objectives[k], values[k], duals[k] = self._solve_accurately(shifts[k], deadline)
            intercepts = self._check_optimality(shifts, values, duals)[0]
        return ParametricSolutions(objectives + values @ program.cost, intercepts, -duals)

    def _run_highs(self, scaled_shift: Floats, deadline: Deadline) -> TerminationStatus:
        highs, scaled = self._highs, self._scaled
        highs.changeRowsBounds(
            len(self._rows), self._rows, scaled.row_lower - scaled_shift, scaled.row_upper - scaled_shift
        )
        seconds = deadline.get_remaining_seconds()
        if scaled.is_large:
            # The time limit of HiGHS applies to the total over all solves of one instance.
            highs.setOptionValue("time_limit", np.inf if seconds is None else highs.getRunTime() + seconds)
            run_highs(highs)
        else:
            highs.run()  # A thread for Ctrl-C would take as long as the solve.
        return get_status(highs)

    def _shift_rows(self, shift: Floats) -> LinearProgram:
        return replace(
            self._program,
            row_lower=self._program.row_lower - shift,
            row_upper=self._program.row_upper - shift,
        )

    def _solve_accurately(
        self, shift: Floats, deadline: Deadline
    ) -> tuple[float, Floats | float, Floats | float]:
        """Return 0 or an infinite objective, the values and the duals."""
        try:
            solution = solve_linear_program(self._shift_rows(shift), deadline=deadline)
        except SolveError as error:
            if error.status not in (TerminationStatus.INFEASIBLE, TerminationStatus.UNBOUNDED):
                raise
            return np.inf if error.status == TerminationStatus.INFEASIBLE else -np.inf, 0, 0
        assert solution.duals is not None
        return 0, solution.values, self._program.clip_duals(solution.duals)

    def _check_optimality(self, shifts: Floats, values: Floats, duals: Floats) -> tuple[Floats, Bools]:
        """Return the dual objectives at shift 0, and which solutions are feasible and complementary."""
        program = self._program
        activities = values @ self._matrix.T + shifts
        magnitudes = abs(values) @ self._magnitudes.T + abs(shifts)
        violations = np.maximum(program.row_lower - activities, activities - program.row_upper)
        is_feasible = (violations <= _PRIMAL_TOLERANCE * magnitudes + self._row_rounding).all(axis=1)
        reduced_costs, cost_sizes = program.cost - duals @ self._matrix, abs(duals) @ self._magnitudes
        noise = _DUAL_TOLERANCE * (abs(program.cost) + cost_sizes) + self._cost_rounding
        reduced_costs[abs(reduced_costs) <= noise] = 0
        bounds = np.where(reduced_costs > 0, program.lower, np.where(reduced_costs < 0, program.upper, 0))
        row_bounds = np.where(duals > 0, program.row_lower, np.where(duals < 0, program.row_upper, 0))
        gaps = np.vecdot(abs(reduced_costs), abs(values - bounds))
        gaps += np.vecdot(abs(duals), abs(activities - row_bounds))
        terms = abs(values) @ abs(program.cost) + np.vecdot(abs(duals), magnitudes)
        bounds[np.isinf(bounds)] = 0
        intercepts = np.vecdot(duals, row_bounds) + np.vecdot(reduced_costs, bounds)
        return intercepts, is_feasible & (gaps <= _GAP_TOLERANCE * terms + self._objective_rounding)

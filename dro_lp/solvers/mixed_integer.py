"""Solve a MILP so that no solver sees a big M or an outlier.

Such a number can cut off the optimum, which no residual shows. Each M is first reduced to what the bounds
and the incumbent imply. One that remains is relaxed away, and enforced by branching on its variable.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.big_m import (
    BIG_M_RATIO,
    drop_small_terms,
    find_big_m_entries,
    propagate_bounds,
    round_integer_bounds,
    substitute_fixed_variables,
    tighten_big_m,
)
from dro_lp.solvers.continuous import solve_continuous
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.outliers import is_relaxation_exact, relax_huge_bounds, relax_huge_costs
from dro_lp.solvers.program import LinearProgram, PrimalDualSolution, SolverBackend, compute_lower_quartile
from dro_lp.solvers.residuals import PRECISION
from dro_lp.solvers.rounding import compute_objective_tolerance, solve_and_round, solve_with_fixed_integers
from dro_lp.solvers.status import ProgramError, make_error, make_failure
from dro_lp.solvers.summation import compute_exact_dot

MAX_BIG_M_NODES = 500
# Smaller than a big M, but large enough to leak. Such a coefficient is reduced where bounds allow.
_LARGE_M_RATIO = 1e3


def solve_mixed_integer(
    program: LinearProgram, backend: SolverBackend, deadline: Deadline
) -> PrimalDualSolution:
    """Return a solution whose integers are exact. At a limit, the error's `values` are feasible or None."""
    search = _Search(round_integer_bounds(program), backend, deadline)
    try:
        return search.run()
    except SolveError as error:
        if error.status != TerminationStatus.LIMIT:
            raise
        limit = ProgramError(str(error), error.status)
        if isinstance(error, ProgramError) and error.values is not None:
            with suppress(SolveError):
                search.try_integers(error.values, start_grace_period(deadline))
    limit.values, limit.bound = search.best, search.bound
    raise limit


def start_grace_period(deadline: Deadline) -> Deadline:
    """Return the deadline for checking an incumbent after a limit."""
    return Deadline(1 + deadline.get_elapsed_seconds() / 10)


class _Search:
    """A depth-first search over the variables of big Ms. Without any, it is one solve.

    `best` is the incumbent, and `bound` is a lower bound on cost · x.
    """

    def __init__(self, program: LinearProgram, backend: SolverBackend, deadline: Deadline) -> None:
        self._program, self._backend, self._deadline = program, backend, deadline
        self._magnitudes: Floats = np.ones(program.shape[1])
        self.best: Floats | None = None
        self._cutoff, self.bound, self._closed_bound = math.inf, -math.inf, math.inf

    def run(self) -> PrimalDualSolution:
        program = substitute_fixed_variables(self._program)
        if not program.is_well_scaled:
            self._estimate_magnitudes(program)
            self._try_small_m(self._tighten(program))
        nodes = [program]
        for node_count in range(MAX_BIG_M_NODES):
            nodes += self._solve_node(nodes.pop(), is_root=not node_count)
            if nodes:
                continue
            if self.best is None:
                raise make_error(TerminationStatus.INFEASIBLE, "no integer solution was found")
            return PrimalDualSolution(self.best, None, gap=max(self._cutoff - self._closed_bound, 0))
        raise ProgramError(
            f"The solve failed: {MAX_BIG_M_NODES} branches did not resolve the coefficients of integer "
            "variables that are over a million times the other terms of their rows. Reduce each big M, "
            "or bound those terms."
        )

    def try_integers(self, values: Floats, deadline: Deadline) -> None:
        """Update the incumbent if the integers of `values` have a better completion."""
        try:
            completion = solve_with_fixed_integers(self._program, values, HighsBackend(), deadline)
            self._update_incumbent(completion.values)
        except SolveError as error:
            if error.status in (TerminationStatus.LIMIT, TerminationStatus.UNBOUNDED):
                raise

    def _update_incumbent(self, values: Floats) -> None:
        if (objective := compute_exact_dot(self._program.cost, values)) < self._cutoff:
            self.best, self._cutoff = values, objective

    def _estimate_magnitudes(self, program: LinearProgram) -> None:
        """An M is big beside the values of the LP relaxation, whatever their units."""
        with suppress(ProgramError):
            if not program.integer.all():
                relaxation = program.relax_integers()
                values = abs(solve_continuous(relaxation, HighsBackend(), self._deadline).values)
                continuous = values[~program.integer]
                typical = compute_lower_quartile(continuous[continuous > PRECISION * continuous.max()])
                self._magnitudes = np.maximum(values, typical or 1)

    def _try_small_m(self, program: LinearProgram) -> None:
        """Seek an incumbent in a box around the relaxation's values, where each M is small."""
        if find_big_m_entries(program, self._magnitudes).any():
            radius = np.where(program.integer, np.inf, _LARGE_M_RATIO * self._magnitudes)
            is_large = find_big_m_entries(program, self._magnitudes, _LARGE_M_RATIO)
            box = program.lower.clip(min=-radius), program.upper.clip(max=radius)
            restriction = tighten_big_m(program, is_large, *box)
            try:
                values = self._solve_without_outliers(restriction).values
            except ProgramError as error:
                if error.status == TerminationStatus.LIMIT:
                    raise
                return
            self.try_integers(values, self._deadline)

    def _find_big_m(self, program: LinearProgram, ratio: float) -> Bools:
        if program.is_well_scaled:
            return np.zeros(len(program.row), bool)
        return find_big_m_entries(program, self._magnitudes, ratio)

    def _tighten(self, program: LinearProgram) -> LinearProgram:
        if not (is_large := self._find_big_m(program, _LARGE_M_RATIO)).any():
            return program
        cutoff = self._cutoff
        if self.best is not None:
            cutoff += compute_objective_tolerance(self._program, self.best)
        implied = propagate_bounds(program.append_rows(program.cost[None], -np.inf, cutoff))
        return tighten_big_m(program, is_large, implied.lower, implied.upper)

    def _solve_node(self, node: LinearProgram, is_root: bool) -> list[LinearProgram]:
        """Return the children, or none if the node is closed."""
        program = self._tighten(substitute_fixed_variables(node))
        is_big = self._find_big_m(program, BIG_M_RATIO)
        try:
            relaxation = drop_small_terms(program, is_big) if is_big.any() else program
            solution = self._solve_without_outliers(relaxation)
        except ProgramError as error:
            if error.status == TerminationStatus.INFEASIBLE:
                return []
            if error.status == TerminationStatus.LIMIT:
                self.bound = error.bound if is_root else self.bound
                raise
            if error.values is not None:  # a smaller coefficient has leaked
                self.try_integers(error.values, self._deadline)
                return _branch(node, program, program.integer[program.column], error.values)
            if not is_big.any():
                raise
            return _branch(node, program, is_big, program.clip_values(np.zeros(program.shape[1])))
        objective = compute_exact_dot(program.cost, solution.values)
        self.bound = objective - solution.gap if is_root else self.bound
        if is_big.any():
            self.try_integers(solution.values, self._deadline)
        else:
            self._update_incumbent(solution.values)
        if self._cutoff > objective + compute_objective_tolerance(program, solution.values):
            return _branch(node, program, is_big, solution.values)
        self._closed_bound = min(self._closed_bound, objective - solution.gap)
        return []

    def _solve_without_outliers(self, program: LinearProgram) -> PrimalDualSolution:
        """Relax the huge bounds and costs first."""
        relaxation, reference = relax_huge_bounds(program), compute_lower_quartile(program.cost)
        for candidate in dict.fromkeys((relax_huge_costs(relaxation, reference), relaxation)):
            if candidate is not program and (solution := self._solve_relaxation(program, candidate)):
                return solution
        solution = solve_and_round(program, self._backend, self._deadline)
        # The solution shows which costs are huge: those that dwarf its own objective.
        smallest_cost = abs(program.cost[program.cost != 0]).min(initial=np.inf)
        reference = abs(program.cost) @ abs(solution.values) or smallest_cost
        if (relaxation := relax_huge_costs(program, reference)) is program:
            return solution
        candidates = solution, self._solve_relaxation(program, relaxation) or solution
        return min(candidates, key=lambda candidate: compute_exact_dot(program.cost, candidate.values))

    def _solve_relaxation(
        self, program: LinearProgram, relaxation: LinearProgram
    ) -> PrimalDualSolution | None:
        try:
            solution = solve_and_round(relaxation, self._backend, self._deadline)
        except ProgramError as error:
            if error.status != TerminationStatus.LIMIT:
                return None
            error.bound += relaxation.offset - program.offset
            raise
        return solution if is_relaxation_exact(program, relaxation, solution.values) else None


def _branch(
    node: LinearProgram, program: LinearProgram, is_candidate: Bools, values: Floats
) -> list[LinearProgram]:
    """Split `node` on the largest candidate entry in the row that the rounded `values` violate most."""
    rounded = np.where(program.integer, program.clip_values(np.rint(values)), values)
    fixed = substitute_fixed_variables(program.fix_integers(rounded))
    activity = fixed.compute_row_sums(rounded)[0]
    violation = np.maximum(fixed.row_lower - activity, activity - fixed.row_upper)
    entries = np.flatnonzero(is_candidate)
    if not len(entries):
        raise make_failure("the solver's solution violates a row without integer variables")
    rows: Ints = program.row[entries]
    sizes: Floats = abs(program.coefficient[entries])
    order: Ints = np.lexsort((sizes, violation[rows]))
    column = int(program.column[int(entries[order[-1]])])
    children = []
    for low, high in ((0, 0), (-np.inf, -1), (1, np.inf)):
        lower, upper = node.lower.copy(), node.upper.copy()
        lower[column] = max(lower[column], rounded[column] + low)
        upper[column] = min(upper[column], rounded[column] + high)
        if lower[column] <= upper[column]:
            children.append(replace(node, lower=lower, upper=upper))
    return children

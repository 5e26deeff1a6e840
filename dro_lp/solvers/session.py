"""Solving a Pyomo model, once or repeatedly, with the cuts and the hooks that its blocks declare."""

from functools import partial

from pyomo.core.base.block import BlockData

from dro_lp.core.deadline import Deadline
from dro_lp.core.progress import report_progress
from dro_lp.solvers.compiler import Changes
from dro_lp.solvers.cut_generator import deactivate_original_constraints, find_cut_declarations
from dro_lp.solvers.cut_loop import CutLoop
from dro_lp.solvers.hooks import run_solve_hooks
from dro_lp.solvers.last_solve import discard_last_solve
from dro_lp.solvers.loading import restore_values_on_error
from dro_lp.solvers.model_solver import ModelSolver
from dro_lp.solvers.options import Algorithm, Options, PyomoSolver
from dro_lp.solvers.solution import Solution
from dro_lp.solvers.time_limit import limit_time


class Session:
    """Repeated solves of one model, which may be edited in any way between them.

    HiGHS starts each solve from the previous basis, and `algorithm` is its method for the first.
    `time_limit` applies to each call, and covers compilation and all rounds of cuts.
    """

    def __init__(
        self,
        model: BlockData,
        solver: str | PyomoSolver = "highs",
        *,
        time_limit: float | None = None,
        options: Options | None = None,
        algorithm: str = Algorithm.AUTO,
    ) -> None:
        self._model, self._time_limit = model, time_limit
        self._solver = ModelSolver(model, solver, options, algorithm)

    def solve(self, *, only_parameters_changed: bool = False) -> Solution:
        """Load an optimum into the model, or raise and leave its values as they were.

        `only_parameters_changed` asserts that bounds, domains and fixed values are as in the last solve.
        """
        with limit_time(self._time_limit) as deadline:
            return self._solve(deadline, Changes.PARAMETERS if only_parameters_changed else Changes.ANY)

    def solve_with_hooks(self) -> Solution:
        """Solve a user's model inside the hooks that its blocks declare."""
        with limit_time(self._time_limit) as deadline:
            return run_solve_hooks(self._model, partial(self._solve, deadline, Changes.ANY))

    def _solve(self, deadline: Deadline, changes: Changes) -> Solution:
        model, declarations = self._model, find_cut_declarations(self._model)
        try:
            with restore_values_on_error(model), report_progress("Solving") as report_step:
                if not declarations:
                    compiled = self._solver.compiler.compile(deadline, changes)
                    return self._solver.solve(compiled, deadline).get_solution()
                with deactivate_original_constraints(model):
                    return CutLoop(self._solver, declarations, deadline, changes, report_step).run()
        except BaseException:
            discard_last_solve(model)
            raise

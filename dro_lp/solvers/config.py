"""The solver, its options and the deadline, shared by all the solves of one call."""

import math
from typing import TYPE_CHECKING, TypedDict

from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError
from dro_lp.solvers.options import Algorithm, Options, PyomoSolver

if TYPE_CHECKING:
    from pyomo.core.base.block import BlockData

    from dro_lp.solvers.solution import Solution

type SolverLike = str | PyomoSolver
type SolverOptions = Options | None


class SolverSettings(TypedDict):
    solver: SolverLike
    time_limit: float | None
    options: SolverOptions


class SolverConfig:
    """A solver, its options, and one time limit over all solves. Pyomo is imported by the first solve."""

    def __init__(
        self, solver: SolverLike = "highs", time_limit: float | None = None, options: SolverOptions = None
    ) -> None:
        self.solver, self.options, self.deadline = solver, options, Deadline(time_limit)

    @property
    def requests_lp(self) -> bool:
        """Whether the caller chose a solver or options, which a closed form would ignore."""
        return self.solver != "highs" or bool(self.options)

    @property
    def settings(self) -> SolverSettings:
        """The keywords that pass this configuration, with the remaining time, to another call."""
        return {
            "solver": self.solver,
            "time_limit": self.deadline.get_remaining_seconds(),
            "options": self.options,
        }

    def solve(
        self,
        model: BlockData,
        algorithm: str = Algorithm.AUTO,
    ) -> Solution:
        """Solve one of the library's own models, with its cuts."""
        from dro_lp.solvers.session import Session

        try:
            return Session(model, **self.settings, algorithm=algorithm).solve()
        except SolveError as error:
            error.incumbent = None  # the caller has neither this model nor its units
            raise

    def solve_with_duals(self, model: BlockData, algorithm: str = Algorithm.AUTO) -> Solution:
        """Like `solve`. If the solver gives no duals, the model is solved again by HiGHS."""
        solution = self.solve(model, algorithm=algorithm)
        if solution.has_duals:
            return solution
        highs = SolverConfig(time_limit=self.deadline.get_remaining_seconds())
        return highs.solve(model, algorithm)

    def solve_user_model(self, model: BlockData, notes: list[str]) -> float:
        """Return the optimum of a user's model. If it has none, return NaN and add the reason to `notes`."""
        from dro_lp.solvers.session import Session

        try:
            return Session(model, **self.settings).solve_with_hooks().objective
        except SolveError as error:
            notes.append(f"Your model has no value. {error}")
            return math.nan

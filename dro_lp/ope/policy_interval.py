"""One policy's interval: the two bound problems that its interval method plans."""

import math
from copy import replace
from functools import cached_property
from typing import TYPE_CHECKING

from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.core.progress import report_progress
from dro_lp.core.verification import Check, Verification, compute_tolerance, require_checks
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import Bounds, IntervalPlan
from dro_lp.ope.intervals.model_check import ModelCheck, check_model
from dro_lp.ope.intervals.registry import INTERVAL_METHODS
from dro_lp.ope.methods import BoundProblem
from dro_lp.ope.robust_mdp import SIGN
from dro_lp.ope.verification import verify_bounds
from dro_lp.ope.worst_case import WorstCase
from dro_lp.solvers.config import SolverConfig

if TYPE_CHECKING:
    from pyomo.environ import ConcreteModel

    from dro_lp.ope.model_verification import ModelBuilder


class PolicyInterval:
    """The interval that `plan` gives for `value`, as one of `policy_count` simultaneous intervals."""

    def __init__(self, value: Estimand, plan: IntervalPlan, policy_count: int = 1) -> None:
        self.value, self.evaluator, self._policy_count = value, value.evaluator, policy_count
        self.refinement, self._model_bounds = plan.refinement, plan.model_bounds
        self.problems = {
            x: BoundProblem(
                self.evaluator, x, budget, slack=plan.slack.get(x, 0.0), fixed_point=plan.fixed_points.get(x)
            )
            for x, budget in plan.budget.items()
        }

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator, alpha: float, policy_count: int = 1) -> PolicyInterval:
        value, guarantee = Estimand.from_evaluator(evaluator), evaluator.data.arguments.guarantee
        with report_progress("Finding the radii"):
            return cls(value, INTERVAL_METHODS[guarantee].plan_interval(value, alpha), policy_count)

    def solve(
        self,
        bound_type: str,
        method: str = "fixed_point",
        config: SolverConfig | None = None,
        form: str | None = None,
    ) -> WorstCase:
        """Return one certified bound."""
        problem, config = self.problems[bound_type], config or SolverConfig()
        solution = problem.solve(method, config, form)
        bound = self.refinement.compute_bound(bound_type) if self.refinement else solution.value
        if self.refinement and SIGN[bound_type] * (bound - solution.value) < 0:
            if solution.method.endswith("lp"):
                gap = config.solve(self.refinement.build_model(bound_type)).objective - bound
                tolerance = compute_tolerance(abs(bound - solution.value) + abs(bound), bound)
                require_checks([Check("the refinement's LP matches its closed form", gap, tolerance)])
            solution = replace(solution, value=bound)
        return WorstCase(problem, solution)

    def compute_bound(self, bound_type: str) -> float:
        return self.solve(bound_type).value

    def verify(
        self, config: SolverConfig, model: ConcreteModel | ModelBuilder | None, bound_type: str | None
    ) -> Verification:
        balls = verify_bounds(self.problems, config, model, bound_type)
        if self.refinement is None:
            return balls
        refined = self.refinement.verify(config)
        return Verification(
            *(
                [*first, *second]
                for first, second in zip(vars(balls).values(), vars(refined).values(), strict=True)
            )
        )

    @cached_property
    def model_check(self) -> ModelCheck:
        with report_progress("Testing the model"):
            bounds = self._model_bounds or Bounds(*map(self._locate_bound, SIGN))
            return check_model(self.value, bounds, self._policy_count)

    def _locate_bound(self, bound_type: str) -> float:
        """Return a bound without certifying it. An unbounded one is infinite."""
        problem, sign = self.problems[bound_type], SIGN[bound_type]
        try:
            bounds = [problem.solve_fixed_point().value + problem.slack]
        except SolveError as error:
            if error.status != TerminationStatus.UNBOUNDED:
                raise
            bounds = [sign * math.inf]
        bounds += [self.refinement.compute_bound(bound_type)] if self.refinement else []
        return min(bounds, key=lambda bound: sign * bound)

    def enforce_model_check(self, subject: str = "the interval") -> ModelCheck | None:
        """Run the specification tests if there is a coverage claim, and raise if they refute it."""
        arguments = self.evaluator.data.arguments
        if arguments.confidence is None:
            return None
        if not arguments.assume_markov:
            self.model_check.raise_if_rejected(subject)
        return self.model_check

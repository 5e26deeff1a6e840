"""The methods that compute one bound. Every result is certified before it is returned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError
from dro_lp.core.validation import validate_choice
from dro_lp.core.verification import require_checks
from dro_lp.ope.arcs import count_lp_rows
from dro_lp.ope.bellman.fixed_point import FixedPoint, solve_fixed_point
from dro_lp.ope.certificate.check import Certificate
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.robust_mdp import SIGN, RobustMDP
from dro_lp.solvers.config import SolverConfig

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

METHODS = ("auto", "lp", "occupancy_lp", "fixed_point", "value_iteration")
# Past these numbers of rows, constraint generation and the interior-point method are several times faster.
_MIN_GENERATED_ROWS, LARGE_LP_ROWS = 500, 5_000


@dataclass(frozen=True)
class BoundSolution:
    value: float
    method: str
    certificate: Certificate


class BoundProblem:
    """One bound of one policy at given budgets. `slack` ≥ 0 moves the reported bound outwards."""

    def __init__(
        self,
        evaluator: Evaluator,
        bound_type: str,
        budget: Floats,
        *,
        slack: float = 0.0,
        fixed_point: FixedPoint | None = None,
    ) -> None:
        self.evaluator, self.bound_type, self.budget = evaluator, bound_type, budget
        self.slack, self._fixed_point = SIGN[bound_type] * slack, fixed_point and fixed_point.release_memory()

    def solve_fixed_point(self, deadline: Deadline = NO_DEADLINE) -> FixedPoint:
        if self._fixed_point is None:
            point = self.evaluator.solve(self.bound_type, self.budget, deadline=deadline)
            self._fixed_point = point.release_memory()
        return self._fixed_point

    @cached_property
    def certificate(self) -> Certificate:
        """The certificate of the fixed point, without `slack`. It may contain failed checks."""
        return self._compute_certificate(self.solve_fixed_point())

    def _compute_certificate(self, point: FixedPoint) -> Certificate:
        return self.evaluator.compute_certificate(point, self.bound_type, self.budget)

    def solve(
        self, method: str = "auto", config: SolverConfig | None = None, form: str | None = None
    ) -> BoundSolution:
        """Return a certified value, or raise `SolveError`."""
        config = config or SolverConfig()
        if validate_choice("method", method, METHODS) == "auto":
            method = "lp" if config.requests_lp or form else "fixed_point"
        if method in ("fixed_point", "value_iteration") and form is not None:
            raise InputError(f"form={form!r} selects an LP, but method={method!r} solves none. Omit form.")
        if method == "value_iteration":
            point = self.run_value_iteration(config.deadline)
            value, certificate = point.value, self._compute_certificate(point)
        else:
            value, certificate = self.solve_fixed_point(config.deadline).value, self.certificate
        require_checks(certificate.checks)
        if method in ("lp", "occupancy_lp"):
            value = self.solve_lp(config, form, occupancy=method == "occupancy_lp")
            certificate = certificate.check_value(value, "the LP's optimum")
            require_checks(certificate.checks)
        return BoundSolution(value + self.slack, method, certificate)

    def run_value_iteration(self, deadline: Deadline) -> FixedPoint:
        operator, budget = self.evaluator.operator, self.budget
        return solve_fixed_point(operator, self.bound_type, budget, value_iteration=True, deadline=deadline)

    @property
    def smallest_form(self) -> str:
        return "compact" if self.evaluator.mdp.cost is None else "full"

    @cached_property
    def row_count(self) -> int:
        """The approximate number of rows of the value LP in its smallest form."""
        return count_lp_rows(self.evaluator.mdp, self.smallest_form == "compact")

    @property
    def solver_mdp(self) -> RobustMDP:
        """The MDP without the value offset or budget that cannot be spent. Both would harm the scaling."""
        data = self.evaluator.data
        budget = self.budget.clip(max=3 * (data.distances.diameter + (data.arguments.action_cost or 0)))
        return replace(self.evaluator.mdp, budget=budget, value_offset=0.0)

    def solve_lp(self, config: SolverConfig, form: str | None = None, *, occupancy: bool = False) -> float:
        """Return the LP's optimum, uncertified and without `slack`."""
        from dro_lp.ope.generated_lp import solve_generated_lp

        mdp, can_generate = self.evaluator.mdp, not occupancy and self.row_count > _MIN_GENERATED_ROWS
        if form is None and can_generate and not (mdp.joint or mdp.horizon or mdp.is_undiscounted):
            form = "generated"
        if form == "generated" and not occupancy:
            return solve_generated_lp(self.solve_fixed_point(config.deadline), config) + mdp.value_offset
        form = self.smallest_form if form is None else form
        # The compact occupancy LP is degenerate, which slows the simplex method.
        is_degenerate = occupancy and form == "compact" and self.row_count > LARGE_LP_ROWS
        model = _build_model(self.solver_mdp, self.bound_type, form, occupancy)
        solution = config.solve(model, "interior" if is_degenerate else "auto")
        return float(solution.objective) + mdp.value_offset

    def build_model(self, form: str, *, occupancy: bool = False) -> ConcreteModel:
        """Build the value or occupancy LP with the user's rewards, whose objective is the reported bound."""
        mdp = self.evaluator.mdp
        mdp = replace(mdp, budget=self.budget, value_offset=mdp.value_offset + self.slack)
        return _build_model(mdp.restore_reward_offset(), self.bound_type, form, occupancy)


def _build_model(mdp: RobustMDP, bound_type: str, form: str, occupancy: bool) -> ConcreteModel:
    from dro_lp.ope.formulations.occupancy_lp import build_occupancy_model
    from dro_lp.ope.formulations.value_lp import build_value_model

    return (build_occupancy_model if occupancy else build_value_model)(mdp, bound_type, form)

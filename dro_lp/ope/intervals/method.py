"""The interface between a confidence level and the bounds that evaluation solves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import Verification
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.solvers.config import SolverConfig

if TYPE_CHECKING:
    from pyomo.environ import ConcreteModel


class Refinement(Protocol):
    """Bounds that are not the worst case over a Wasserstein ball. They are intersected with the ball's."""

    @property
    def description(self) -> str:
        """The construction, as a noun phrase for the report."""

    def compute_bound(self, bound_type: str) -> float:
        """Return the "lower" or "upper" bound by a closed form, in the reported units."""

    def build_model(self, bound_type: str) -> ConcreteModel:
        """Return an LP whose optimal value is that bound."""

    def verify(self, config: SolverConfig) -> Verification:
        """Compare the LPs with the closed form."""


class Bounds(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True)
class IntervalPlan:
    """The budget of each state by bound type, and any fixed points that were solved to find the budgets.

    Each bound moves outwards by its `slack`. `model_bounds` omit any allowance for violations of the
    Markov model, so that this allowance does not weaken the specification tests.
    """

    budget: Mapping[str, Floats]
    fixed_points: Mapping[str, FixedPoint] = field(default_factory=dict)
    slack: Mapping[str, float] = field(default_factory=dict)
    refinement: Refinement | None = None
    model_bounds: Bounds | None = None


class DifferencePlan(NamedTuple):
    """The two policies' intervals are subtracted, and then intersected with any `direct` bounds.

    The two plans are None if `direct` is known to be the tighter.
    """

    target: IntervalPlan | None
    baseline: IntervalPlan | None
    direct: Bounds | None = None
    model_bounds: Bounds | None = None


class IntervalMethod(Protocol):
    """A construction of intervals that miss the true value with probability at most `alpha`."""

    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        """Return the balls whose worst cases bound one policy's `value`."""

    def plan_difference(self, difference: Estimand, alpha: float) -> DifferencePlan:
        """Return the plan for target − baseline. By default, each gets an interval at `alpha / 2`."""
        target, baseline = (self.plan_interval(value, alpha / 2) for value in difference.operands)
        return DifferencePlan(target, baseline)

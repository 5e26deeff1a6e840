"""One scenario's second stage as a Pyomo block, and its solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.report import Records, Report
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.losses import Ambiguity, validate_expression
from dro_lp.modeling.reformulations.epigraph import add_epigraphs
from dro_lp.modeling.rule_free_block import RuleFreeBlock
from dro_lp.modeling.specification import find_external_variables
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.editing import build_minimization, get_objectives, set_active
from dro_lp.solvers.session import Session

HARD_REQUIREMENT_HINT = (
    "Every point that the set can reach is a hard requirement: add a penalised slack to the recourse, or "
    "shrink the support."
)


@dataclass(frozen=True, eq=False, repr=False)
class Recourse(Report):
    """The optimal second stage at one point, as returned by a block's `recourse(point)`.

    Attributes
    ----------
    value : float
        The cost of the second stage, or its profit for `sense="min"`.
    block : pyomo Block
        A solved copy of the block that the `recourse` function filled.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> def add_purchase(stage, demand):
    ...     stage.bought = pyo.Var(bounds=(demand, None))
    ...     return 3 * stage.bought
    >>> result = dro.worst_case(dro.WassersteinBall([2], 1, dro.Box(0, 9)), recourse=add_purchase).recourse(5)
    >>> result.value, result.variables
    (15.0, {'bought': 5.0})
    """

    value: float
    block: BlockData

    @property
    def variables(self) -> dict[str, float | None]:
        """The value of each second-stage variable, by its name in `block`.

        Examples
        --------
        >>> def add_purchase(stage, demand):
        ...     stage.bought = pyo.Var(bounds=(demand, None))
        ...     return stage.bought
        >>> dro.worst_case(dro.DivergenceBall([2, 3], 0), recourse=add_purchase).recourse(3).variables
        {'bought': 3.0}
        """
        variables = self.block.component_data_objects(pyo.Var)
        return {var.getname(fully_qualified=True, relative_to=self.block): var.value for var in variables}

    def sections(self) -> list[str | Records]:
        return [f"Second stage: {self.value:.10g}", Records(("variable", "value"), [*self.variables.items()])]


def fill_stage(
    stage: BlockData,
    cost: VarData,
    function: Callable[..., object],
    point: object,
    analyzer: ConvexityAnalyzer,
) -> Coefficient:
    """Add the second stage at `point`, bound its signed cost by `cost`, and return its expression."""
    stage.recourse = RuleFreeBlock(doc="The variables and constraints that recourse= added")
    expression = validate_expression("recourse", function(stage.recourse, point))
    if get_objectives(stage):
        raise InputError("recourse added an Objective. Return the cost of the second stage instead.")
    bound = add_epigraphs(stage, [analyzer.convert_expression(expression, {})])[0]
    stage.cost_is_counted = pyo.Constraint(
        expr=bound <= cost, doc="The stage cost is at least what recourse= returned"
    )
    return expression


def find_decisions(block: BlockData, stages: Sequence[BlockData]) -> list[VarData]:
    """Return the variables in the constraints of `stages` that do not belong to `block`."""
    constraints = (row for stage in stages for row in stage.component_data_objects(pyo.Constraint))
    return find_external_variables(block, [row.expr for row in constraints])


def find_support_index(ambiguity: Ambiguity, point: object) -> int:
    """Return the index of `point` in a finite support."""
    if ambiguity.points is None or ambiguity.layout is None:
        distances = abs(np.arange(ambiguity.size or 0) - np.asarray(point))
    else:
        target = ambiguity.layout.align("point", [ambiguity.layout.align_vector("point", point)])
        unit = np.ptp(ambiguity.points, axis=0) + 1e-6 * abs(target) + 1e-300
        distances = (abs(ambiguity.points - target) / unit).max(axis=1)
    if distances.min() > 1e-9:
        raise InputError(f"point={point!r} is not in the support. Only support points have a second stage.")
    return int(distances.argmin())


def solve_stages(stages: Sequence[BlockData], cost: Coefficient, solver: SolverLike) -> None:
    """Minimise `cost` over `stages` alone. The caller fixes the decisions."""
    with set_active(stages, True):
        Session(build_minimization(cost, list(stages)), solver).solve()


def make_stage_error(location: str, cause: SolveError | str, status: str) -> SolveError:
    return SolveError(f"The second stage at {location} has no optimum at these decisions. {cause}", status)

"""The values and bounds that a reformulation copied, so that a later edit is detected."""

import math
from collections.abc import Iterable
from functools import partial

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numeric_expr import NPV_UnaryFunctionExpression, UnaryFunctionExpression

from dro_lp.modeling.constraints.relations import Expression, iterate_nodes
from dro_lp.modeling.specification import get_zero_variable


def get_range(variable: VarData) -> tuple[float, float]:
    """Return the least and the greatest value that `variable` can take."""
    lower, upper = (variable.value, variable.value) if variable.fixed else variable.bounds
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


class Snapshot:
    """The Params, variable ranges and named expressions inside some expressions, as they are now."""

    def __init__(self, expressions: Iterable[Expression]) -> None:
        nodes = list(iterate_nodes(expressions))
        self._ranges = [(node, *get_range(node)) for node in nodes if node.is_variable_type()]
        self._parameters = [(node, node()) for node in nodes if node.is_parameter_type()]
        self._bodies = [(node, node.expr) for node in nodes if node.is_named_expression_type()]

    def is_stale(self) -> bool:
        """Return whether anything has changed. A narrower range leaves every derived bound valid."""
        ranges = ((lower, *get_range(variable), upper) for variable, lower, upper in self._ranges)
        return (
            any(parameter() != value for parameter, value in self._parameters)
            or any(named.expr is not body for named, body in self._bodies)
            or any(lower < old_lower or upper > old_upper for old_lower, lower, upper, old_upper in ranges)
        )

    def add_guard(self, block: BlockData) -> None:
        """Add the row `is_current`, unless nothing can change."""
        if self._parameters or self._ranges or self._bodies:
            # Its argument makes the row nonlinear, so that it is refused, once a fixed variable is freed.
            fixed = [variable for variable, *_ in self._ranges if variable.fixed]
            node = UnaryFunctionExpression if fixed else NPV_UnaryFunctionExpression
            block.is_current = pyo.Constraint(
                expr=get_zero_variable(block) >= node((sum(fixed),), "is_stale", partial(_evaluate, self)),
                doc="Infeasible once a Param or a bound that the rows were derived from has changed",
            )


def _evaluate(snapshot: Snapshot, _: float) -> float:
    return float(snapshot.is_stale())

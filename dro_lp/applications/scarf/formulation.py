"""Scarf's newsvendor as an LP, on given demands d_k:

    max  −overage_cost · order − sup_P E[−(underage_cost + overage_cost) · sales]
    s.t. sales_k ≤ order,   sales_k ≤ d_k

The supremum is the moment set's dual, in the block `worst_case`.
"""

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import RelationalExpression

from dro_lp.ambiguity.expectation import add_dual
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.solvers.expressions import declare_constraint, pause_garbage_collection


@pause_garbage_collection()
def build_newsvendor_model(
    moments: MomentSet, underage_cost: float, overage_cost: float, origin: float = 0.0
) -> pyo.ConcreteModel:
    """Build the LP with the demands and the order measured from `origin`."""
    assert moments.points is not None
    check_limit(
        "The coefficients of the LP", 8 * len(moments.points), MAX_LP_COEFFICIENTS, "Use fewer demands."
    )
    demand = (moments.points[:, 0] - origin).tolist()
    model = pyo.ConcreteModel("Scarf's newsvendor", doc="order against the worst demand with these moments")
    model.demands = pyo.Set(initialize=range(len(demand)), doc="the demands that can occur")
    model.order = pyo.Var(bounds=(0 - origin, None), doc="the number of units bought")
    sales_bounds = {k: (None, demand[k]) for k in model.demands}
    model.sales = pyo.Var(model.demands, bounds=sales_bounds, doc="the units sold at each demand")

    @declare_constraint(model, model.demands, doc="sales_k ≤ order")
    def sales_are_in_stock(model: BlockData, k: int) -> RelationalExpression:
        return model.sales[k] - model.order <= 0

    model.worst_case = pyo.Block(doc="the dual of the largest expected loss, which is the negated revenue")
    losses = [-(underage_cost + overage_cost) * model.sales[k] for k in model.demands]
    worst_loss = add_dual(model.worst_case, moments, losses)
    model.profit = pyo.Objective(
        expr=-overage_cost * model.order - worst_loss, sense=pyo.maximize, doc="the worst expected profit"
    )
    return model

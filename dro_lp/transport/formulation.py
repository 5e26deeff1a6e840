"""The transport LP between weights a and b. Its optimum is the Wasserstein distance to the power p.

primal   min Σ_ij c_ij π_ij                s.t. Σ_j π_ij = a_i,  Σ_i π_ij = b_j,  π ≥ 0
dual     max Σ_i a_i u_i + Σ_j b_j v_j     s.t. u_i + v_j ≤ c_ij
"""

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr.relational_expr import RelationalExpression as Relation

from dro_lp.core.arrays import Floats
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.solvers.expressions import declare_constraint, pause_garbage_collection
from dro_lp.transport.cost import Cost


def _declare_data(model: pyo.ConcreteModel, cost: Cost, x_weights: Floats, y_weights: Floats) -> None:
    hint = "The result's value, plan and potentials need no LP."
    check_limit("The number of LP coefficients", 2 * cost.shape[0] * cost.shape[1], MAX_LP_COEFFICIENTS, hint)
    costs = cost.compute_block(np.arange(cost.shape[0]), np.arange(cost.shape[1]))
    model.samples = pyo.Set(initialize=range(len(x_weights)), doc="i: the points of x")
    model.points = pyo.Set(initialize=range(len(y_weights)), doc="j: the points of y")
    model.x_weight = pyo.Param(model.samples, initialize=dict(enumerate(x_weights.tolist())), doc="a_i")
    model.y_weight = pyo.Param(model.points, initialize=dict(enumerate(y_weights.tolist())), doc="b_j")
    cost_by_pair = dict(zip(np.ndindex(cost.shape), costs.ravel().tolist(), strict=True))
    model.cost = pyo.Param(
        model.samples, model.points, initialize=cost_by_pair, doc="c_ij = distance ** order"
    )


@pause_garbage_collection()
def build_primal(cost: Cost, x_weights: Floats, y_weights: Floats) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel("Wasserstein distance, primal", doc="The transport plan of minimum cost")
    _declare_data(model, cost, x_weights, y_weights)
    model.plan = pyo.Var(
        model.samples, model.points, within=pyo.NonNegativeReals, doc="π_ij: mass from i to j"
    )

    @declare_constraint(model, model.samples, doc="Σ_j π_ij = a_i")
    def mass_is_conserved(model: pyo.Block, i: int) -> Relation:
        return pyo.quicksum(model.plan[i, j] for j in model.points) == model.x_weight[i]

    @declare_constraint(model, model.points, doc="Σ_i π_ij = b_j")
    def mass_arrives(model: pyo.Block, j: int) -> Relation:
        return pyo.quicksum(model.plan[i, j] for i in model.samples) == model.y_weight[j]

    model.transport_cost = pyo.Objective(
        expr=pyo.sum_product(model.cost, model.plan), doc="min Σ_ij c_ij π_ij"
    )
    return model


@pause_garbage_collection()
def build_dual(cost: Cost, x_weights: Floats, y_weights: Floats) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel("Wasserstein distance, dual", doc="The Kantorovich potentials")
    _declare_data(model, cost, x_weights, y_weights)
    model.x_potential = pyo.Var(model.samples, doc="u_i: the dual of mass_is_conserved")
    model.y_potential = pyo.Var(model.points, doc="v_j: the dual of mass_arrives")

    @declare_constraint(model, model.samples, model.points, doc="u_i + v_j ≤ c_ij")
    def within_cost(model: pyo.Block, i: int, j: int) -> Relation:
        return model.x_potential[i] + model.y_potential[j] <= model.cost[i, j]

    model.transport_cost = pyo.Objective(
        expr=pyo.sum_product(model.x_weight, model.x_potential)
        + pyo.sum_product(model.y_weight, model.y_potential),
        sense=pyo.maximize,
        doc="max Σ_i a_i u_i + Σ_j b_j v_j",
    )
    return model

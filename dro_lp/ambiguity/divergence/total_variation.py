"""The worst-case expectation over a total-variation ball.

primal   max Σ_k l_k p_k          s.t. Σ_k p_k = 1,  p_k + r_k ≥ w_k,  Σ_k r_k ≤ θ,  p, r ≥ 0
dual     min λ θ + Σ_k w_k u_k    s.t. u_k ≥ l_k,  u_k + λ ≥ m,  m ≥ l_k,  λ ≥ 0
"""

import pyomo.core as pyo

from dro_lp.ambiguity.components import Relation, add_losses, add_radius, create_param, create_primal_model
from dro_lp.ambiguity.divergence.phi import DivergenceData
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats
from dro_lp.solvers.expressions import declare_constraint, get_values, pause_garbage_collection
from dro_lp.solvers.solution import Solution


@pause_garbage_collection()
def build_primal(ball: DivergenceData, loss: Floats, sense: Sense) -> pyo.ConcreteModel:
    model = create_primal_model(loss, range(len(loss)), sense, "Move at most θ of the samples' weight")
    add_radius(model, ball.radius)
    model.weight = create_param(model.points, ball.weights, "w_k: the weight")
    model.removed = pyo.Var(
        model.points, within=pyo.NonNegativeReals, doc="r_k: the weight that point k loses"
    )

    @declare_constraint(model, model.points, doc="p_k + r_k ≥ w_k")
    def weight_is_kept(model: pyo.Block, k: int) -> Relation:
        return model.probability[k] + model.removed[k] >= model.weight[k]

    model.within_radius = pyo.Constraint(
        expr=pyo.quicksum(model.removed.values()) <= model.radius, doc="Σ_k r_k ≤ θ"
    )
    return model


@pause_garbage_collection()
def add_dual(block: pyo.Block, ball: DivergenceData, losses: Losses) -> pyo.NumericValue:
    """Add the dual's variables and rows, and return its objective."""
    add_radius(block, ball.radius)
    add_losses(block, losses, range(len(losses)))
    block.weight = create_param(block.points, ball.weights, "w_k: the weight")
    block.multiplier = pyo.Var(within=pyo.NonNegativeReals, doc="λ: the dual of within_radius")
    block.largest_loss = pyo.Var(doc="m: an upper bound on every loss")
    block.best_gain = pyo.Var(block.points, doc="u_k = max(l_k, m − λ) at an optimum")

    @declare_constraint(block, block.points, doc="m ≥ l_k")
    def covers_every_loss(block: pyo.Block, k: int) -> Relation:
        return block.largest_loss >= block.loss[k]

    @declare_constraint(block, block.points, doc="u_k ≥ l_k")
    def covers_staying(block: pyo.Block, k: int) -> Relation:
        return block.best_gain[k] >= block.loss[k]

    @declare_constraint(block, block.points, doc="u_k + λ ≥ m")
    def covers_moving(block: pyo.Block, k: int) -> Relation:
        return block.best_gain[k] + block.multiplier - block.largest_loss >= 0

    return block.radius * block.multiplier + pyo.sum_product(block.weight, block.best_gain)


def read_multipliers_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return get_values([model.multiplier])


def read_multipliers_from_primal(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return solution.get_duals(model.within_radius).clip(0)


def read_distribution_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return solution.get_duals(model.covers_staying) + solution.get_duals(model.covers_every_loss)

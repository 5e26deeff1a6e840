"""Pyomo components that the formulations of a worst-case expectation share."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr.relational_expr import RelationalExpression

from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats
from dro_lp.solvers.expressions import declare_constraint

type Relation = RelationalExpression


def add_radius(block: pyo.Block, radius: float) -> pyo.Param:
    block.radius = pyo.Param(
        initialize=radius, mutable=True, within=pyo.NonNegativeReals, doc="θ: the radius"
    )
    return block.radius


def create_param(index: pyo.Set, values: Floats, doc: str) -> pyo.Param:
    """Return a Param that holds `values`, in the order of `index`."""
    entries = dict(zip(index, values.ravel().tolist(), strict=True))
    # A check of each float's domain would take a third of the time.
    return pyo.Param(index, initialize=entries, within=pyo.Any, doc=doc)


def add_losses(block: pyo.Block, losses: Losses | Floats, points: Iterable[int]) -> None:
    """Add the Set `points` and `loss[k]`: a Param for numbers, or else epigraph variables."""
    indices = list(points)
    block.points = pyo.Set(initialize=indices, doc="k: the support points")
    if isinstance(losses, np.ndarray) or all(isinstance(losses[k], Real) for k in block.points):
        block.loss = create_param(
            block.points, np.array([losses[k] for k in indices], float), "l_k: the loss"
        )
        return
    block.loss = pyo.Var(block.points, doc="l_k: an upper bound on the loss")

    @declare_constraint(block, block.points, doc="l_k ≥ the loss at point k")
    def loss_is_covered(block: pyo.Block, k: int) -> Relation:
        return block.loss[k] >= losses[k]


def add_objective(model: pyo.Block, expression: pyo.NumericValue, sense: Sense) -> None:
    direction = pyo.maximize if sense == "max" else pyo.minimize
    model.expected_loss = pyo.Objective(expr=expression, sense=direction, doc="The worst-case expected loss")


def create_primal_model(loss: Floats, points: Iterable[int], sense: Sense, doc: str) -> pyo.ConcreteModel:
    """Return the model that optimises `Σ_k p_k l_k` over the probability simplex."""
    model = pyo.ConcreteModel("worst-case expectation, primal", doc=doc)
    add_losses(model, loss, points)
    model.probability = pyo.Var(model.points, within=pyo.NonNegativeReals, doc="p_k: the probability")
    model.sums_to_one = pyo.Constraint(expr=pyo.quicksum(model.probability.values()) == 1, doc="Σ_k p_k = 1")
    add_objective(model, pyo.sum_product(model.loss, model.probability), sense)
    return model


def create_dual_model(sense: Sense) -> pyo.ConcreteModel:
    """Return an empty model, for a set's `add_dual` and then `add_dual_objective`."""
    note = "" if sense == "max" else "; for sense='min', l_k is the negated loss"
    return pyo.ConcreteModel("worst-case expectation, dual", doc=f"The Lagrangian dual{note}")


def add_dual_objective(model: pyo.Block, bound: pyo.NumericValue, sense: Sense) -> None:
    """Minimise an upper bound on a maximum, or maximise a lower bound on a minimum."""
    add_objective(model, bound if sense == "max" else -bound, "min" if sense == "max" else "max")


def get_loss_values(block: pyo.Block) -> Floats:
    """Return the current values of `block.loss`. A variable without a value counts as 0."""
    return np.array([pyo.value(loss, exception=False) or 0.0 for loss in block.loss.values()])

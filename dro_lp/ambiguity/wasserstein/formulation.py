"""The worst-case expectation over a Wasserstein ball on a finite support.

    primal   max Σ_ik l_k π_ik          s.t. Σ_k π_ik = w_i,  Σ_ik c_ik π_ik ≤ θ^p,  π ≥ 0
    dual     min λ θ^p + Σ_i w_i u_i    s.t. u_i + λ c_ik ≥ l_k,  λ ≥ 0

For order infinity, c_ik is 1 if the distance exceeds θ and otherwise 0, and the budget θ^p is replaced by 0.
Either LP can be restricted to some pairs (i, k). The restricted dual generates its missing rows.
"""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr import LinearExpression

from dro_lp.ambiguity.components import (
    Relation,
    add_losses,
    add_objective,
    add_radius,
    create_param,
    get_loss_values,
)
from dro_lp.ambiguity.deferred import add_deferred_original
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.ambiguity.wasserstein.transport_data import TransportData
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.expressions import declare_constraint, dot, get_values, pause_garbage_collection
from dro_lp.transport.cost import THRESHOLD_TOLERANCE, Cost, ThresholdCost
from dro_lp.transport.plan import Plan

# Sample indices, sorted, and point indices.
type Pairs = tuple[Ints, Ints]

# Up to this many pairs, a dual that generates its rows can write all of them, for plain Pyomo solvers.
MAX_WRITTEN_PAIRS = 100_000
# A row counts as satisfied if its violation is below this fraction of its terms.
_CUT_TOLERANCE = 1e-11


def enumerate_pairs(cost: Cost) -> Pairs:
    sample_count, point_count = cost.shape
    hint = "solve() and verify() do not need this model."
    check_limit("The number of LP coefficients", 2 * sample_count * point_count, MAX_LP_COEFFICIENTS, hint)
    return np.divmod(np.arange(sample_count * point_count), point_count)


def _declare_data(
    block: pyo.Block, data: TransportData, losses: Losses | Floats, pairs: Pairs
) -> pyo.NumericValue:
    """Add the sets and parameters, and return the budget."""
    add_radius(block, data.radius)
    add_losses(block, losses, range(data.cost.shape[1]))
    block.samples = pyo.Set(initialize=range(len(data.weights)), doc="i: the samples")
    block.weight = create_param(block.samples, data.weights, "w_i: the weight")
    block.pairs = pyo.Set(initialize=_list_pairs(pairs), dimen=2, doc="(i, k): sample and support point")
    if not isinstance(data.cost, ThresholdCost):
        block.cost = create_param(block.pairs, data.cost.compute_pairs(*pairs), "c_ik = distance ** order")
        return block.radius**data.order
    # An expression in the mutable radius. Several solver interfaces cannot read an Expr_if.
    overshoots = (
        d - (1 + THRESHOLD_TOLERANCE) * block.radius
        for d in data.cost.distance.compute_pairs(*pairs).tolist()
    )
    steps = {
        pair: (x + abs(x)) / (2 * abs(x) + 1e-300) for pair, x in zip(block.pairs, overshoots, strict=True)
    }
    block.cost = pyo.Expression(block.pairs, initialize=steps, doc="c_ik = 1 if distance > θ, else 0")
    return 0


@pause_garbage_collection()
def build_primal(data: TransportData, loss: Floats, sense: Sense, pairs: Pairs) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel("worst-case expectation, primal", doc="Transport the samples within the budget")
    budget = _declare_data(model, data, loss, pairs)
    model.plan = pyo.Var(model.pairs, within=pyo.NonNegativeReals, doc="π_ik: mass from sample i to point k")
    outflows = {i: [mass for _, mass in group] for i, group in groupby(model.plan.items(), lambda x: x[0][0])}

    @declare_constraint(model, model.samples, doc="Σ_k π_ik = w_i")
    def mass_is_conserved(model: pyo.Block, i: int) -> Relation:
        return LinearExpression(outflows[i]) == model.weight[i]

    model.transport_budget = pyo.Constraint(
        expr=pyo.sum_product(model.cost, model.plan) <= budget, doc="Σ_ik c_ik π_ik ≤ θ^p"
    )
    add_objective(model, dot(loss[pairs[1]], model.plan.values()), sense)
    return model


@pause_garbage_collection()
def add_dual(block: pyo.Block, data: TransportData, losses: Losses, pairs: Pairs) -> pyo.NumericValue:
    """Add the dual's variables and its rows for `pairs`, and return its objective."""
    budget = _declare_data(block, data, losses, pairs)
    block.multiplier = pyo.Var(within=pyo.NonNegativeReals, doc="λ: the dual of transport_budget")
    block.best_gain = pyo.Var(block.samples, doc="u_i: the dual of mass_is_conserved")

    @declare_constraint(block, block.pairs, doc="u_i + λ c_ik ≥ l_k")
    def covers_every_move(block: pyo.Block, i: int, k: int) -> Relation:
        return block.best_gain[i] + block.cost[i, k] * block.multiplier >= block.loss[k]

    return budget * block.multiplier + pyo.sum_product(block.weight, block.best_gain)


def declare_row_generation(block: pyo.Block, cost: Cost) -> None:
    """Make `dro.solve` generate the rows that `add_dual` omitted."""
    builder = partial(_add_all_rows, cost) if cost.shape[0] * cost.shape[1] <= MAX_WRITTEN_PAIRS else None
    declare_cuts(block, PairGenerator(cost), original=add_deferred_original(block, block.multiplier, builder))


def _add_all_rows(cost: Cost, exact: pyo.Block, block: pyo.Block) -> None:
    """Add the rows of all pairs of the dual in `block` to `exact`, for a plain Pyomo solver."""
    exact.covers_every_move = pyo.Constraint(pyo.Any, doc=block.covers_every_move.doc)
    _add_rows(block, exact.covers_every_move, cost, enumerate_pairs(cost))


@dataclass
class PairGenerator(CutGenerator):
    """Adds the most violated row of each sample."""

    cost: Cost

    def add_cuts(self, block: pyo.Block, context: CutContext) -> int:
        loss, multiplier = get_loss_values(block), block.multiplier.value or 0.0
        points, costs = self.cost.find_best_destinations(loss, multiplier)
        best_gain = get_values(block.best_gain.values())
        violation = loss[points] - multiplier * costs - best_gain
        scale = np.abs(loss[points] - np.median(loss[points])) + multiplier * costs
        violated = np.flatnonzero(violation > _CUT_TOLERANCE * scale).tolist()
        samples = np.array([i for i in violated if (i, int(points[i])) not in block.pairs], np.intp)
        block.pairs.update(_list_pairs((samples, points[samples])))
        _add_rows(block, block.covers_every_move, self.cost, (samples, points[samples]))
        return len(samples)


def _add_rows(block: pyo.Block, rows: pyo.Constraint, cost: Cost, pairs: Pairs) -> None:
    """Add rows like those of `covers_every_move`, for pairs that the Param `cost` lacks."""
    best_gain, loss, multiplier = list(block.best_gain.values()), list(block.loss.values()), block.multiplier
    for (i, k), unit_cost in zip(_list_pairs(pairs), cost.compute_pairs(*pairs).tolist(), strict=True):
        rows[i, k] = unit_cost * multiplier + best_gain[i] >= loss[k]


def read_plan(model: pyo.Block, mass: Floats) -> Plan:
    """Return the plan with `mass` on `model.pairs`."""
    samples, points = np.array(list(model.pairs)).T
    return Plan(samples, points, mass, (len(model.samples), len(model.points)))


def _list_pairs(pairs: Pairs) -> list[tuple[int, int]]:
    return list(zip(pairs[0].tolist(), pairs[1].tolist(), strict=True))

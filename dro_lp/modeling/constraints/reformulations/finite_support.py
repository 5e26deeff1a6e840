"""An exact chance constraint over an ambiguity set on finitely many points.

A binary `z_k` marks each point at which a row may be violated, and the set's own dual bounds the largest
expectation of `z` by ε. Every distribution in the set also gives the valid inequality `Σ_k p_k z_k ≤ ε`.

In a divergence ball, the largest probability of an event depends only on its nominal probability. The
constraint is then the sample average at a smaller ε, and needs no dual.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.expectation import WorstCaseExpectation, add_dual
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.modeling.constraints.reformulations.big_m import LinearMap, SampledRow, check_size
from dro_lp.modeling.constraints.reformulations.sample_average import add_sample_average
from dro_lp.modeling.constraints.uncertainty_sets import AmbiguitySet
from dro_lp.solvers.expressions import declare_constraint, dot

# The accuracy of a worst-case probability, relative to ε.
_PROBABILITY_ERROR = 1e-9


def add_finite_rows(
    block: BlockData, ambiguity: AmbiguitySet, rows: Sequence[SampledRow], risk: float
) -> None:
    """Limit the worst-case probability that any of `rows` is violated to `risk`, which is ε."""
    if isinstance(ambiguity, DivergenceBall):
        kept = ambiguity.support_indices
        samples = [
            LinearMap(r.samples.constants[kept], r.samples.matrix[kept], r.samples.variables) for r in rows
        ]
        rows = [SampledRow.from_samples(row.intercept, own) for row, own in zip(rows, samples, strict=True)]
        add_sample_average(block, rows, ambiguity.weights[kept], _compute_nominal_risk(ambiguity, risk))
        return
    quantiles = {
        p: _compute_worst_quantile(row.samples.constants, ambiguity, risk)
        for p, row in enumerate(rows)
        if row.has_constant_slopes
    }
    member = WorstCaseExpectation(np.zeros(ambiguity.size), ambiguity).solve().distribution
    add_sample_average(block, rows, member, risk * (1 + _PROBABILITY_ERROR), quantiles)
    if not block.component("is_violated"):
        return
    if isinstance(ambiguity, WassersteinBall):
        _add_transport_dual(block, ambiguity, risk)
        return
    block.dual = pyo.Block(concrete=True, doc="The dual of the largest expectation of z")
    indicators = [block.is_violated[k] if k in block.is_violated else 0.0 for k in range(len(member))]
    block.worst_case_is_rare = pyo.Constraint(
        expr=add_dual(block.dual, ambiguity, indicators) <= risk, doc="max E z ≤ ε, over the ambiguity set"
    )


def _add_transport_dual(block: BlockData, ball: WassersteinBall, risk: float) -> None:
    """Add `λ θ + Σ_i w_i u_i ≤ ε` and `u_i ≥ z_k − λ c_ik`, with costs measured from each sample's cheapest.

    Violating point `k` requires some `λ ≥ λ_k`, so only the samples with `λ_k c_ik < 1` need a row for it.
    """
    assert ball.cost is not None
    samples, points = np.flatnonzero(ball.weights), np.array(list(block.is_violated))
    check_size(len(samples) * len(points))
    weights, budget = ball.weights[samples], ball.budget - ball.min_budget
    costs = ball.cost.compute_block(samples, points) - ball.cost.compute_row_minima()[samples, None]
    order = np.argsort(costs, axis=0)
    excess_mass = np.cumsum(weights[order], axis=0) - risk * (1 + _PROBABILITY_ERROR)
    excess_cost = np.cumsum(weights[order] * np.take_along_axis(costs, order, 0), axis=0) - budget
    min_multipliers = divide_or_zero(excess_mass.clip(0), excess_cost.clip(0)).max(axis=0)
    move_costs = {
        (int(samples[i]), int(points[k])): float(costs[i, k])
        for i, k in np.argwhere(min_multipliers * costs < 1)
    }
    min_multiplier_of = dict(zip(points.tolist(), min_multipliers.tolist(), strict=True))
    block.multiplier = pyo.Var(domain=pyo.NonNegativeReals, doc="λ, the dual of the transport budget")
    block.best_gain = pyo.Var(samples.tolist(), domain=pyo.NonNegativeReals, doc="u, a sample's dual")
    block.worst_case_is_rare = pyo.Constraint(
        expr=budget * block.multiplier + dot(weights, block.best_gain.values()) <= risk, doc="λ θ + Σ w u ≤ ε"
    )

    @declare_constraint(block, block.is_violated.index_set(), doc="λ ≥ λ_k z_k")
    def multiplier_covers_point(block: BlockData, k: int) -> object:
        return block.multiplier >= min_multiplier_of[k] * block.is_violated[k]

    @declare_constraint(block, list(move_costs), doc="u_i + λ c_ik ≥ z_k")
    def covers_move(block: BlockData, i: int, k: int) -> object:
        return block.best_gain[i] + move_costs[i, k] * block.multiplier >= block.is_violated[k]


def _compute_worst_quantile(values: Floats, ambiguity: AmbiguitySet, risk: float) -> float:
    """Return the least of `values` that is exceeded with a worst-case probability of at most `risk`."""

    def is_rarely_exceeded(level: float) -> bool:
        probability = WorstCaseExpectation((values > level).astype(float), ambiguity).solve().value
        return probability <= risk * (1 + _PROBABILITY_ERROR)

    levels = np.unique(values).tolist()
    return levels[bisect_left(levels, True, hi=len(levels) - 1, key=is_rarely_exceeded)]


def _compute_nominal_risk(ball: DivergenceBall, risk: float) -> float:
    """Return the largest nominal probability that the ball raises to at most `risk`.

    It is negative if even an event of nominal probability 0 can exceed `risk`.
    """
    if not ball.is_smooth or ball.radius == 0:
        return risk - ball.radius
    low, high, worst = 0.0, risk, np.array([risk, 1 - risk])
    while high - low > 1e-15:
        nominal = (low + high) / 2
        two_points = DivergenceBall([0, 1], 0, ball.divergence, weights=[nominal, 1 - nominal])
        low, high = (nominal, high) if two_points.compute_divergence(worst) >= ball.radius else (low, nominal)
    return low

"""The worst-case expectation over a KL or χ² ball, whose divergence is Σ_k w_k φ(p_k / w_k).

    primal   max Σ_k l_k p_k              s.t. Σ_k p_k = 1,  Σ_k t_k ≤ θ,  t_k ≥ w_k φ(p_k / w_k)
    dual     min η + λ θ + Σ_k w_k u_k    s.t. u_k ≥ r (l_k − η) − λ φ(r)  for every ratio r ≥ 0,  λ ≥ 0

Both are LPs with a row for every ratio r; the primal's row is the tangent of φ at r. The cut generators
compare φ with the existing rows, not with the variables, so an inaccurate solver cannot make them loop.
"""

from abc import abstractmethod

import numpy as np
import pyomo.core as pyo

from dro_lp.ambiguity.components import (
    Relation,
    add_losses,
    add_radius,
    create_param,
    create_primal_model,
    get_loss_values,
)
from dro_lp.ambiguity.divergence.phi import DivergenceData
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts, find_cut_declarations
from dro_lp.solvers.expressions import declare_constraint, get_values, pause_garbage_collection
from dro_lp.solvers.solution import Solution

# Cut generation stops when the missing rows would change the objective by this fraction of the loss range.
_ACCURACY = 1e-9
# The slope of KL's φ is infinite at 0, so its tangents are taken at ratios of at least this.
_MIN_RATIO = 1e-12
# Two tangents at this relative offset from a ratio approximate φ there within the accuracy.
_TANGENT_OFFSET = 2e-5


@pause_garbage_collection()
def build_primal(
    ball: DivergenceData, loss: Floats, sense: Sense, guess: Floats | None = None
) -> pyo.ConcreteModel:
    model = create_primal_model(
        loss, ball.support_indices.tolist(), sense, "Reweight the samples within the radius"
    )
    add_radius(model, ball.radius)
    model.weight = create_param(model.points, ball.weights[ball.support_indices], "w_k: the weight")
    model.term = pyo.Var(model.points, within=pyo.NonNegativeReals, doc="t_k: a term of the divergence")
    model.within_radius = pyo.Constraint(
        expr=pyo.quicksum(model.term.values()) <= model.radius, doc="Σ_k t_k ≤ θ"
    )
    # Both divergences imply these bounds. They make radius 0 exact, which finitely many tangents cannot.
    max_change = 2 * model.radius**0.5
    for k, probability in model.probability.items():
        probability.bounds = model.weight[k] - max_change, model.weight[k] + max_change
        probability.set_value(model.weight[k], skip_validation=True)

    @declare_constraint(
        model, model.points, doc="t_k ≥ w_k φ(p_k / w_k); dro.solve uses above_tangent instead"
    )
    def exact(model: pyo.Block, k: int) -> Relation:
        p, w = model.probability[k], model.weight[k]
        return model.term[k] >= (p * pyo.log(p / w) - p + w if ball.divergence == "kl" else (p - w) ** 2 / w)

    model.above_tangent = pyo.ConstraintList(doc="t_k ≥ w_k φ(r) + φ'(r) (p_k − r w_k)")
    declare_cuts(model, _PrimalGenerator(model, ball, guess), original=model.exact)
    return model


@pause_garbage_collection()
def add_exact_dual(block: pyo.Block, ball: DivergenceData, losses: Losses) -> pyo.NumericValue:
    """Add the dual's variables and, as `block.exact`, its nonlinear rows. Return its objective."""
    add_radius(block, ball.radius)
    add_losses(block, losses, ball.support_indices.tolist())
    block.weight = create_param(block.points, ball.weights[ball.support_indices], "w_k: the weight")
    block.multiplier = pyo.Var(within=pyo.NonNegativeReals, initialize=1, doc="λ: the dual of within_radius")
    block.level = pyo.Var(initialize=0, doc="η: the dual of sums_to_one")
    block.best_gain = pyo.Var(block.points, doc="u_k = max over r of r (l_k − η) − λ φ(r) at an optimum")
    block.exact = pyo.Block(doc="The rows of all ratios in nonlinear form; dro.solve uses cuts instead")
    (_add_exponential_rows if ball.divergence == "kl" else _add_conic_rows)(block)
    return block.level + block.radius * block.multiplier + pyo.sum_product(block.weight, block.best_gain)


@pause_garbage_collection()
def add_dual(
    block: pyo.Block, ball: DivergenceData, losses: Losses, guess: Floats | None = None
) -> pyo.NumericValue:
    """Add the dual with generated linear rows, and return its objective."""
    objective = add_exact_dual(block, ball, losses)
    block.covers_ratio = pyo.ConstraintList(doc="u_k ≥ r (l_k − η) − λ φ(r)")
    declare_cuts(block, _DualGenerator(block, ball, guess), original=block.exact)
    return objective


def _add_exponential_rows(block: pyo.Block) -> None:
    @declare_constraint(block.exact, block.points, doc="u_k ≥ λ (exp((l_k − η) / λ) − 1)")
    def covers_best_ratio(_: pyo.Block, k: int) -> Relation:
        return block.best_gain[k] >= block.multiplier * (
            pyo.exp((block.loss[k] - block.level) / block.multiplier) - 1
        )


def _add_conic_rows(block: pyo.Block) -> None:
    block.exact.tilt = pyo.Var(
        block.points, within=pyo.NonNegativeReals, doc="s_k: λ times the optimal ratio"
    )
    block.exact.raised_gain = pyo.Var(block.points, within=pyo.NonNegativeReals, doc="g_k = u_k + λ")

    @declare_constraint(block.exact, block.points, doc="s_k ≥ λ + (l_k − η) / 2")
    def tilt_is_covered(exact: pyo.Block, k: int) -> Relation:
        return exact.tilt[k] >= block.multiplier + (block.loss[k] - block.level) / 2

    @declare_constraint(block.exact, block.points, doc="g_k = u_k + λ")
    def gain_is_raised(exact: pyo.Block, k: int) -> Relation:
        return exact.raised_gain[k] == block.best_gain[k] + block.multiplier

    @declare_constraint(block.exact, block.points, doc="s_k² ≤ λ g_k: a rotated cone")
    def covers_best_ratio(exact: pyo.Block, k: int) -> Relation:
        return exact.tilt[k] ** 2 <= block.multiplier * exact.raised_gain[k]


class _RatioGenerator(CutGenerator):
    """Records the sample (an index into `block.points`) and the ratio of each generated row."""

    def __init__(self, block: pyo.Block, ball: DivergenceData, guess: Floats | None) -> None:
        """Add initial rows around the distribution `guess`. Any guess is valid; a good one saves rounds."""
        self.ball, self.weights = ball, ball.weights[ball.support_indices]
        self.samples, self.ratios = np.empty(0, np.intp), np.empty(0)
        samples, step = np.arange(len(self.weights)), min(ball.radius, 1) ** 0.5
        for ratio in sorted({0.0, 1 / (1 + step), 1.0, 1 + step}) if guess is None else [1.0]:
            self.add_rows(block, samples, np.full(len(samples), ratio))
        if guess is not None and step:
            ratios = guess[ball.support_indices] / self.weights
            ratios[ratios < _MIN_RATIO] = 0
            self.add_rows(block, samples, ratios * (1 + _TANGENT_OFFSET * step))
            self.add_rows(block, samples[ratios > 0], ratios[ratios > 0] * (1 - _TANGENT_OFFSET * step))

    @abstractmethod
    def write_rows(self, block: pyo.Block, samples: Ints, ratios: Floats) -> None: ...

    def add_rows(self, block: pyo.Block, samples: Ints, ratios: Floats) -> int:
        self.write_rows(block, samples, ratios)
        self.samples, self.ratios = np.append(self.samples, samples), np.append(self.ratios, ratios)
        return len(samples)

    def find_violated_samples(self, exact_values: Floats, row_values: Floats, tolerance: float) -> Ints:
        """Return the samples that dominate the approximation error, if the total exceeds `tolerance`."""
        approximation = np.full(len(exact_values), -np.inf)
        np.maximum.at(approximation, self.samples, row_values)
        errors = self.weights * (exact_values - approximation)
        return np.flatnonzero((errors > errors.sum() / (10 * len(errors))) & (errors.sum() > tolerance))


class _PrimalGenerator(_RatioGenerator):
    def compute_tangents(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Return the slopes and intercepts of the tangents of φ."""
        if self.ball.divergence == "chi2":
            return 2 * (ratios - 1), 1 - ratios**2
        ratios = np.maximum(ratios, _MIN_RATIO)
        return np.log(ratios), 1 - ratios

    def write_rows(self, block: pyo.Block, samples: Ints, ratios: Floats) -> None:
        slopes, intercepts = self.compute_tangents(ratios)
        points, intercepts = self.ball.support_indices[samples], self.weights[samples] * intercepts
        for k, slope, intercept in zip(points.tolist(), slopes.tolist(), intercepts.tolist(), strict=True):
            block.above_tangent.add(block.term[k] - slope * block.probability[k] >= intercept)

    def add_cuts(self, block: pyo.Block, context: CutContext) -> int:
        ratios = np.maximum(get_values(block.probability.values()), 0) / self.weights
        slopes, intercepts = self.compute_tangents(self.ratios)
        row_values = slopes * ratios[self.samples] + intercepts
        slopes, intercepts = self.compute_tangents(ratios)
        # The multiplier of the radius is at most about the loss range divided by √radius.
        tolerance = max(_ACCURACY * min(block.radius.value, 1) ** 0.5, 1e-16)
        samples = self.find_violated_samples(slopes * ratios + intercepts, row_values, tolerance)
        return self.add_rows(block, samples, ratios[samples])


class _DualGenerator(_RatioGenerator):
    def write_rows(self, block: pyo.Block, samples: Ints, ratios: Floats) -> None:
        points, phis = self.ball.support_indices[samples], self.ball.compute_phi(ratios)
        for k, r, phi in zip(points.tolist(), ratios.tolist(), phis.tolist(), strict=True):
            block.covers_ratio.add(
                r * block.level + phi * block.multiplier + block.best_gain[k] >= r * block.loss[k]
            )

    def find_best_ratios(self, excess: Floats, multiplier: float) -> Floats:
        """Return, for each sample, the r in [0, 1 / w] that maximises `r · excess − multiplier · φ(r)`."""
        if multiplier <= 0:
            return (excess > 0) / self.weights
        with np.errstate(over="ignore"):
            slope = excess / multiplier
            return np.clip(
                1 + slope / 2 if self.ball.divergence == "chi2" else np.exp(slope), 0, 1 / self.weights
            )

    def add_cuts(self, block: pyo.Block, context: CutContext) -> int:
        if block.radius.value == 0:
            return 0  # The rows of ratio 1 give the sample average.
        (multiplier, level), loss = get_values([block.multiplier, block.level]), get_loss_values(block)
        excess, compute_phi = loss - level, self.ball.compute_phi
        ratios = self.find_best_ratios(excess, multiplier)
        row_values = self.ratios * excess[self.samples] - multiplier * compute_phi(self.ratios)
        # Only losses with positive probability set the scale, not an outlier that the worst case avoids.
        scale = min(np.ptp(loss), self.weights @ (ratios * np.abs(excess)))
        tolerance = _ACCURACY * scale + 1e-14 * abs(level) + 1e-20 * np.ptp(loss)
        samples = self.find_violated_samples(
            ratios * excess - multiplier * compute_phi(ratios), row_values, tolerance
        )
        return self.add_rows(block, samples, ratios[samples])


def read_multipliers_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return get_values([model.multiplier, model.level]) - [0, solution.objective]


def read_multipliers_from_primal(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    multiplier, level = (solution.get_duals(row).item() for row in (model.within_radius, model.sums_to_one))
    return np.array([max(multiplier, 0), level - solution.objective])


def read_distribution_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    """Return, for each sample, the sum of its rows' ratios weighted by their duals."""
    generator = find_cut_declarations(model)[0].generator
    assert isinstance(generator, _DualGenerator)
    return sum_by_group(
        generator.samples, generator.ratios * solution.get_duals(model.covers_ratio), len(model.points)
    )

"""Wasserstein logistic regression (Shafieezadeh-Abadeh, Mohajerin Esfahani and Kuhn, 2015).

    min  λθ + Σ_i w_i (loss_i + flip_i)
    s.t. margin_i = y_i (coefficients · x_i + intercept)
         loss_i ≥ log(1 + exp(−margin_i))
         flip_i ≥ margin_i − λκ,  flip_i ≥ 0         a flipped label adds the margin to the loss
         ‖coefficients‖_* ≤ λ

The loss is the maximum of its tangents, `entropy(p) − p · margin` for p in [0, 1], so any set of tangents
gives an LP whose optimum is a lower bound. Likewise flip_i ≥ q (margin_i − λκ) for any q in [0, 1].
The aggregated model sums such constraints over the samples, so it has no variable for a sample.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import NumericValue, RelationalExpression

from dro_lp.ambiguity.components import add_radius
from dro_lp.applications.logistic.ball import LabelledBall
from dro_lp.core.arrays import Floats
from dro_lp.core.labels import Label
from dro_lp.modeling.reformulations.norms import add_norm_bounds
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.expressions import dot, get_values

# Cut generation stops once the mean loss is underestimated by less than this.
_CUT_TOLERANCE = 1e-8
# On separable data the optimum is only approached. Below this loss, the zero tangent bounds that limit.
_NEGLIGIBLE_LOSS = 1e-9


def build_sample_model(ball: LabelledBall, feature_names: Sequence[Label]) -> pyo.ConcreteModel:
    """Build the model with constraints for each sample. `exact` holds the logarithms."""
    model, beta = _build_variables(ball, feature_names)
    model.samples = pyo.Set(initialize=range(len(ball.weights)), doc="the rows of X")
    model.margin = pyo.Var(model.samples, doc="the log-odds of the sample's own label")
    model.loss = pyo.Var(model.samples, within=pyo.NonNegativeReals, doc="the sample's log-loss")
    mean_loss = dot(ball.weights, model.loss.values())

    @model.Constraint(model.samples, doc="margin_i = y_i (coefficients · x_i + intercept)")
    def margin_is_defined(model: BlockData, i: int) -> RelationalExpression:
        return dot(ball.signed_features[i], beta) - model.margin[i] == 0

    @model.Constraint(model.samples, doc="loss_i ≥ log(1 + exp(−margin_i)); dro.solve uses its tangents")
    def exact(model: BlockData, i: int) -> RelationalExpression:
        return pyo.log(1 + pyo.exp(-model.margin[i])) <= model.loss[i]

    if (flip_cost := ball.flip_cost) is not None:
        model.flip = pyo.Var(model.samples, within=pyo.NonNegativeReals, doc="the net gain of a label flip")
        mean_loss += dot(ball.weights, model.flip.values())

        @model.Constraint(model.samples, doc="flip_i ≥ margin_i − λκ")
        def flip_is_priced(model: BlockData, i: int) -> RelationalExpression:
            return model.flip[i] - model.margin[i] + flip_cost * model.multiplier >= 0

    _add_norm(model, ball)
    model.tangent = pyo.ConstraintList(doc="loss_i ≥ entropy(p) − p · margin_i")
    add_sample_tangents(model, np.zeros(len(ball.weights)), model.samples)
    declare_cuts(model, _SampleTangents(ball.weights), original=model.exact)
    _add_objective(model, mean_loss)
    return model


def add_sample_tangents(model: BlockData, margins: Floats, samples: Iterable[int]) -> None:
    intercepts, slopes = (part.tolist() for part in _compute_tangents(margins))
    for i in samples:
        model.tangent.add(model.loss[i] + slopes[i] * model.margin[i] >= intercepts[i])


@dataclass(frozen=True, eq=False)
class _SampleTangents(CutGenerator):
    """Generates the tangent of each sample whose loss the LP underestimates."""

    weights: Floats

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        margins = get_values(block.margin.values())
        violation = np.logaddexp(0, -margins) - get_values(block.loss.values())
        if self.weights @ np.maximum(violation, 0) <= _CUT_TOLERANCE:
            return 0
        samples = np.flatnonzero(violation > _CUT_TOLERANCE / 2).tolist()
        add_sample_tangents(block, margins, samples)
        return len(samples)


class AggregatedRelaxation:
    """The aggregated model, and the points that its cuts were taken at."""

    def __init__(self, ball: LabelledBall) -> None:
        self._ball = ball
        self._tangent_points: list[Floats] = []
        self._flip_fractions: list[Floats] = []
        model, self.beta = _build_variables(ball, range(ball.feature_count))
        model.loss = pyo.Var(within=pyo.NonNegativeReals, doc="the mean log-loss")
        model.flip = pyo.Var(within=pyo.NonNegativeReals, doc="the mean net gain of label flips")
        model.tangent = pyo.ConstraintList(doc="loss ≥ Σ_i w_i (entropy(p_i) − p_i · margin_i)")
        model.flip_is_priced = pyo.ConstraintList(doc="flip ≥ Σ_i w_i q_i (margin_i − λκ)")
        model.steepness = pyo.ConstraintList(doc="direction · coefficients ≤ λ, a cut of the 2-norm")
        if ball.dual_norm != 2:
            _add_norm(model, ball)
        _add_objective(model, model.loss + model.flip)
        self.model = model

    def add_loss_cut(self, beta: Floats) -> None:
        ball = self._ball
        intercepts, slopes = _compute_tangents(ball.signed_features @ beta)
        linear_term = dot((ball.weights * slopes) @ ball.signed_features, self.beta)
        self.model.tangent.add(self.model.loss + linear_term >= float(ball.weights @ intercepts))
        self._tangent_points.append(beta)

    def add_flip_cut(self, fractions: Floats) -> None:
        ball, model = self._ball, self.model
        if ball.flip_cost is not None:
            mass = ball.weights * fractions
            penalty = ball.flip_cost * float(mass.sum()) * model.multiplier
            model.flip_is_priced.add(model.flip + penalty - dot(mass @ ball.signed_features, self.beta) >= 0)
            self._flip_fractions.append(fractions)

    def add_norm_cut(self, beta: Floats) -> None:
        """Add a tangent plane of the 2-norm. The other norms are polyhedral, and complete from the start."""
        coefficients, model = beta[: self._ball.feature_count], self.model
        if self._ball.dual_norm == 2 and coefficients.any():
            direction = coefficients / np.linalg.norm(coefficients)
            model.steepness.add(dot(direction, model.coefficient.values()) - model.multiplier <= 0)

    def decode_dual_point(self, loss_duals: Floats, flip_duals: Floats) -> tuple[Floats, Floats]:
        """Return each sample's p and q: those of the cuts, averaged with the cuts' duals as weights."""
        p, q = np.zeros((2, len(self._ball.weights)))
        for dual, beta in zip(loss_duals, self._tangent_points, strict=True):
            if dual:
                p += dual * _compute_tangents(self._ball.signed_features @ beta)[1]
        for dual, fractions in zip(flip_duals, self._flip_fractions, strict=True):
            q += dual * fractions
        return p, q


def _build_variables(
    ball: LabelledBall, feature_names: Sequence[Label]
) -> tuple[pyo.ConcreteModel, list[VarData]]:
    model = pyo.ConcreteModel("Wasserstein logistic regression", doc="minimise the worst mean log-loss")
    model.features = pyo.Set(initialize=feature_names, dimen=None, doc="the columns of X")
    model.coefficient = pyo.Var(model.features, doc="each feature's weight in the log-odds")
    beta = list(model.coefficient.values())
    if ball.signed_features.shape[1] > ball.feature_count:
        model.intercept = pyo.Var(doc="the log-odds where every feature is 0")
        beta.append(model.intercept)
    model.multiplier = pyo.Var(within=pyo.NonNegativeReals, doc="λ, the multiplier of the transport budget")
    add_radius(model, ball.radius)
    return model, beta


def _add_norm(model: BlockData, ball: LabelledBall) -> None:
    model.norm = pyo.Block(doc="‖coefficients‖_* ≤ λ")
    add_norm_bounds(model.norm, ball.dual_norm, [(list(model.coefficient.values()), model.multiplier)])


def _add_objective(model: BlockData, mean_loss: NumericValue) -> None:
    model.worst_log_loss = pyo.Objective(
        expr=model.radius * model.multiplier + mean_loss, doc="λθ + Σ_i w_i (loss_i + flip_i)"
    )


def _compute_tangents(margins: Floats) -> tuple[Floats, Floats]:
    """Return the intercept and the negated slope of the loss's tangent at each margin."""
    loss = np.logaddexp(0, -margins)
    slope = np.where(loss > _NEGLIGIBLE_LOSS, np.exp(-margins - loss), 0)
    return np.where(loss > _NEGLIGIBLE_LOSS, loss + slope * margins, 0), slope

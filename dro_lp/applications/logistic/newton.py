"""Wasserstein logistic regression without a solver.

With margins m_i, the loss ℓ(m) = log(1 + e^−m), and ℓ(−m) = ℓ(m) + m for a flipped label, it is

    min  λθ + Σ_i w_i [ℓ(m_i) + max(0, m_i − λκ)]     s.t. ‖coefficients‖_* ≤ λ.

It has few unknowns, so Newton's method with logarithmic barriers solves it in a few passes over the data.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit

from dro_lp.applications.logistic.ball import LabelledBall
from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.modeling.geometry import DUAL_NORM

_BARRIERS = 10.0 ** -np.arange(2, 11)
_MAX_STEPS = 100
# The relative error that a dual constraint may have.
_DUAL_NOISE = 1e-9


def compute_log_loss(margins: Floats) -> Floats:
    return np.maximum(-margins, 0) + np.log1p(np.exp(-abs(margins)))


def compute_worst_case(ball: LabelledBall, beta: Floats) -> float:
    """The worst mean log-loss of `beta`, by a fractional knapsack over the transport budget.

    Moving features adds the coefficients' dual norm for each unit of cost. A label flip adds the sample's
    margin, so samples flip by decreasing margin while that has the higher ratio.
    """
    margins = ball.signed_features @ beta
    lipschitz_constant = float(np.linalg.norm(beta[: ball.feature_count], ball.dual_norm))
    value = ball.weights @ compute_log_loss(margins) + ball.radius * lipschitz_constant
    if ball.flip_cost is not None:
        order = np.argsort(-margins)
        cumulative: Floats = ball.weights[order].cumsum().clip(max=ball.radius / ball.flip_cost)
        flipped: Floats = np.diff(cumulative, prepend=0)
        value += flipped @ np.maximum(margins[order] - lipschitz_constant * ball.flip_cost, 0)
    return float(value)


@dataclass(frozen=True, eq=False)
class NewtonFit:
    """An optimum, and for each sample its probability of error and the fraction whose label flips."""

    beta: Floats
    errors: Floats
    flips: Floats


def fit_by_newton(ball: LabelledBall, deadline: Deadline) -> NewtonFit:
    problem = _BarrierProblem(ball)
    point = problem.compute_start(_BARRIERS[0])
    for barrier in _BARRIERS if ball.radius else _BARRIERS[-1:]:
        deadline.get_remaining_seconds()
        point = _find_central_point(
            problem, point, barrier, barrier * (1e-3 if barrier == _BARRIERS[-1] else 1e-1)
        )
    beta, (_, flips, curvature) = point[: problem.beta_size], problem.smooth_hinge(point, _BARRIERS[-1])
    if ball.flip_cost is not None:
        # At the hinge, rounding the point changes a flip fraction. Linearising one more step corrects that.
        step, _ = _compute_newton_step(problem, point, _BARRIERS[-1])
        excess_step = ball.signed_features @ step[: len(beta)] - ball.flip_cost * step[len(beta)]
        flips = np.clip(flips + curvature * excess_step, 0, 1)
    return NewtonFit(beta, expit(-ball.signed_features @ beta), flips)


def estimate_gap(ball: LabelledBall, fit: NewtonFit, value: float) -> float:
    """Return `value` less the dual objective of the fit; infinity unless that dual point is feasible."""
    mass: Floats = ball.weights * (fit.errors - fit.flips)
    noise: Floats = _DUAL_NOISE * (ball.weights @ abs(ball.signed_features))
    gradient: Floats = abs(mass @ ball.signed_features)
    displacement: Floats = np.maximum(gradient - noise, 0)
    cost = np.linalg.norm(displacement[: ball.feature_count], DUAL_NORM[ball.dual_norm])
    cost += (ball.flip_cost or 0) * (ball.weights @ fit.flips - _DUAL_NOISE)
    if cost > ball.radius or displacement[ball.feature_count :].any():
        return math.inf
    entropy = ball.weights @ (entr(fit.errors) + entr(1 - fit.errors))
    return float(abs(value - entropy) + (gradient - displacement) @ abs(fit.beta))


def compute_probe_points(ball: LabelledBall, beta: Floats, increase: float) -> Floats:
    """Points on both sides of β along each eigenvector of the Hessian, where the loss grows by `increase`."""
    unit = np.sqrt(ball.weights @ ball.signed_features**2)
    unit[unit == 0] = 1
    hessian = _compute_loss_hessian(ball, expit(-ball.signed_features @ beta))
    curvature, axes = np.linalg.eigh(hessian / np.outer(unit, unit))
    is_curved = curvature > 1e-14 * curvature[-1]
    lengths: Floats = np.sqrt(2 * increase / curvature[is_curved])
    steps: Floats = (axes[:, is_curved] * lengths.clip(max=1)).T / unit
    return beta + np.vstack((steps, -steps))


def _compute_loss_hessian(
    ball: LabelledBall, error_probability: Floats, extra_curvature: Floats | float = 0.0
) -> Floats:
    weighted_features = (
        ball.signed_features
        * np.sqrt(ball.weights * (error_probability * (1 - error_probability) + extra_curvature))[:, None]
    )
    return weighted_features.T @ weighted_features


class _BarrierProblem:
    """A point is β, then λ, then under the 1-norm a bound on each coefficient. At radius 0 it is β."""

    def __init__(self, ball: LabelledBall) -> None:
        self.ball, self.beta_size = ball, ball.signed_features.shape[1]
        count = ball.feature_count
        self.variable_count = self.beta_size + (
            0 if not ball.radius else 1 + count if ball.dual_norm == 1 else 1
        )
        self.is_cone = ball.radius > 0 and ball.dual_norm == 2
        # Each row of `inequalities` times the point stays positive.
        unit = np.eye(self.variable_count)
        self.inequalities = unit[:0]
        if ball.radius and not self.is_cone:
            limits: Floats = (
                unit[self.beta_size + 1 :] if ball.dual_norm == 1 else unit[[self.beta_size] * count]
            )
            rows: list[Floats] = [limits - unit[:count], limits + unit[:count]]
            if ball.dual_norm == 1:
                rows.append(unit[self.beta_size] - limits.sum(axis=0))
            self.inequalities = np.vstack(rows)
        self.barrier_weight = 1 / max(len(self.inequalities), 2)

    def compute_start(self, barrier: float) -> Floats:
        point = np.zeros(self.variable_count)
        if self.ball.radius:
            point[self.beta_size :] = barrier / self.ball.radius
            point[self.beta_size + 1 :] /= 2 * self.ball.feature_count
        return point

    def smooth_hinge(
        self, point: Floats, barrier: float, margins: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """For each sample max(0, m − λκ), smoothed by its two barriers, and its two derivatives."""
        ball = self.ball
        if ball.flip_cost is None:
            return (np.zeros(len(ball.weights)),) * 3
        margins = ball.signed_features @ point[: self.beta_size] if margins is None else margins
        excess = margins - point[self.beta_size] * ball.flip_cost
        root = np.sqrt(excess**2 + 4 * barrier**2)
        large_slack = barrier + (root + abs(excess)) / 2
        small_slack = barrier + 2 * barrier**2 / (root + abs(excess))
        value = np.maximum(excess, 0) + small_slack - barrier * np.log(large_slack * small_slack)
        return (
            value,
            barrier / np.where(excess > 0, small_slack, large_slack),
            barrier / (large_slack**2 + small_slack**2),
        )

    def _compute_cone_slack(self, point: Floats) -> float:
        length = math.hypot(*point[: self.ball.feature_count])
        return float((point[self.beta_size] - length) * (abs(point[self.beta_size]) + length))

    def compute_value(self, point: Floats, barrier: float) -> float:
        ball = self.ball
        slack = np.array([self._compute_cone_slack(point)]) if self.is_cone else self.inequalities @ point
        if not (slack > 0).all():
            return math.inf
        margins = ball.signed_features @ point[: self.beta_size]
        value = ball.weights @ (compute_log_loss(margins) + self.smooth_hinge(point, barrier, margins)[0])
        transport_term = ball.radius * point[self.beta_size] if ball.radius else 0
        return float(value + transport_term - barrier * self.barrier_weight * np.log(slack).sum())

    def compute_derivatives(self, point: Floats, barrier: float) -> tuple[Floats, Floats]:
        ball, size, weight = self.ball, self.beta_size, barrier * self.barrier_weight
        margins = ball.signed_features @ point[:size]
        error_probability, (_, flips, curvature) = expit(-margins), self.smooth_hinge(point, barrier, margins)
        scaled_rows = self.inequalities / (self.inequalities @ point)[:, None]
        gradient, hessian = -weight * scaled_rows.sum(axis=0), weight * scaled_rows.T @ scaled_rows
        gradient[:size] += (ball.weights * (flips - error_probability)) @ ball.signed_features
        hessian[:size, :size] += _compute_loss_hessian(ball, error_probability, curvature)
        if ball.radius:
            gradient[size] += ball.radius
        if ball.flip_cost is not None:
            gradient[size] -= ball.flip_cost * ball.weights @ flips
            cross_term = -ball.flip_cost * (ball.weights * curvature) @ ball.signed_features
            hessian[:size, size] += cross_term
            hessian[size, :size] += cross_term
            hessian[size, size] += ball.flip_cost**2 * ball.weights @ curvature
        if self.is_cone:
            sign = np.zeros(self.variable_count)
            sign[: ball.feature_count], sign[size] = -2, 2
            slack = self._compute_cone_slack(point)
            cone_gradient = sign * point / slack
            gradient -= weight * cone_gradient
            hessian += weight * (np.outer(cone_gradient, cone_gradient) - np.diag(sign) / slack)
        return gradient, hessian


def _compute_newton_step(problem: _BarrierProblem, point: Floats, barrier: float) -> tuple[Floats, float]:
    """Return the step and the squared Newton decrement."""
    gradient, hessian = problem.compute_derivatives(point, barrier)
    unit = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    # The ridge term selects one step where the features are collinear.
    scaled_hessian = hessian / np.outer(unit, unit) + 1e-14 * np.eye(len(unit))
    step: Floats = -np.linalg.solve(scaled_hessian, gradient / unit) / unit
    return step, float(-gradient @ step)


def _find_central_point(problem: _BarrierProblem, point: Floats, barrier: float, tolerance: float) -> Floats:
    value = problem.compute_value(point, barrier)
    for _ in range(_MAX_STEPS):
        (step, decrement), length = _compute_newton_step(problem, point, barrier), 1.0
        while (
            next_value := problem.compute_value(point + length * step, barrier)
        ) > value - 0.1 * length * decrement:
            length /= 2
            if length < 1e-12:
                return point
        point, value = point + length * step, next_value
        if decrement <= tolerance * problem.barrier_weight:
            break
    return point

"""The certificate of a worst case over a Wasserstein ball on a continuous support.

The lower bound is the risk under a distribution that is checked to lie in the ball. The upper bound is

    λ θ^order + Σ_i w_i sup_ξ (loss(ξ) − λ cost(ξ̂_i, ξ))

for an expectation. For a CVaR at level β, the CVaR of the suprema replaces their mean, with `(1 − β) λ` in
place of λ inside them.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.modeling.certificate.bounds import Certificate, certify_value, compute_risk
from dro_lp.modeling.certificate.numeric_loss import (
    convexify_loss,
    evaluate_loss,
    tabulate_pieces,
)
from dro_lp.modeling.certificate.parser import Sum
from dro_lp.modeling.certificate.supremum import CONJUGATE_EXPONENT, BoxSupremum
from dro_lp.modeling.worst_case_solution import WorstCaseSolution

_EXPONENT = {"cityblock": 1.0, "chebyshev": math.inf}
# A multiplier that is short of a slope by rounding, times a distant bound, would spoil the upper bound.
_MULTIPLIER_MARGIN = 1 + 1e-9


class WassersteinCertifier:
    """`losses` has one function for each combination of the ball's categories, in lexicographic order."""

    def __init__(self, ball: WassersteinBall, losses: Sequence[Sum], level: float | None) -> None:
        assert ball.samples is not None and ball.scale is not None
        assert isinstance(ball.support, Box | Polyhedron)
        self._ball, self._losses, self._level = ball, losses, level
        self._all_samples, self._scale, self._support = ball.samples, ball.scale, ball.support
        has_weight = ball.weights > 0
        self._samples, self._weights = ball.samples.compress(has_weight, axis=0), ball.weights[has_weight]
        categories = ball.support.categories if isinstance(ball.support, Box) else {}
        self._categorical = sorted(categories)
        self._combinations = np.array(list(product(*(categories[j] for j in self._categorical))), float)
        self._is_numeric = ~np.isin(np.arange(len(ball.scale)), self._categorical)
        self._norm = _EXPONENT.get(str(ball.metric), 2.0) if self._is_numeric.sum() > 1 else ball.order

    def certify(self, solution: WorstCaseSolution) -> Certificate:
        losses, magnitudes = self._evaluate(solution.points)
        nominal_risk = compute_risk(self._evaluate(self._samples)[0], self._weights, self._level)
        return certify_value(
            solution.value,
            losses,
            magnitudes,
            solution.weights,
            self._level,
            upper_bound=self._compute_upper_bound(solution) if self._ball.radius else nominal_risk,
            nominal_risk=nominal_risk,
            membership=self._check_membership(solution),
        )

    def _evaluate(self, points: Floats) -> Floats:
        """Return the losses and their magnitudes; NaN at a point that has no category."""
        if not self._categorical:
            return np.array(evaluate_loss(self._losses[0], points))
        values = np.full((2, len(points)), np.nan)
        for loss, combination in zip(self._losses, self._combinations, strict=True):
            rows = (points[:, self._categorical] == combination).all(axis=1)
            values[:, rows] = evaluate_loss(loss, points[rows])
        return values

    def _compute_lengths(self, displacements: Floats) -> Floats:
        scale = self._scale * self._is_numeric
        changes = (displacements[:, self._categorical] != 0) @ self._scale[self._categorical]
        if self._norm == 1:
            return abs(displacements) @ scale + changes
        return np.linalg.norm(displacements * scale, self._norm, axis=1) + changes

    def _compute_faces(self) -> tuple[Floats, Floats]:
        if isinstance(self._support, Polyhedron):
            return self._support.C, self._support.d
        offsets, axes = np.concatenate((self._support.upper, -self._support.lower)), np.eye(len(self._scale))
        return np.vstack((axes, -axes))[np.isfinite(offsets)], offsets[np.isfinite(offsets)]

    def _compute_bounds(self) -> tuple[Floats, Floats]:
        """Return a box that contains the support. It is the support if each face is a bound."""
        if isinstance(self._support, Box):
            lower, upper = self._support.lower, self._support.upper
            return np.where(self._is_numeric, lower, -np.inf), np.where(self._is_numeric, upper, np.inf)
        lower, upper = np.full(len(self._scale), -np.inf), np.full(len(self._scale), np.inf)
        for normal, offset in zip(self._support.C, self._support.d, strict=True):
            if len(nonzero := np.flatnonzero(normal)) == 1:
                bounds, tighten = (upper, min) if normal[j := nonzero[0]] > 0 else (lower, max)
                bounds[j] = tighten(bounds[j], offset / normal[j])
        return lower, upper

    def _check_membership(self, solution: WorstCaseSolution) -> list[Check]:
        assert solution.sources is not None
        ball, points, weights = self._ball, solution.points, solution.weights
        if isinstance(self._support, Box):
            outside = self._compute_lengths(points - np.clip(points, *self._compute_bounds()))
        else:
            normals, offsets = self._compute_faces()
            lengths = np.linalg.norm(normals / self._scale, axis=1) + 1e-300
            outside = ((points @ normals.T - offsets) / lengths).max(axis=1, initial=0)
        lengths = self._compute_lengths(points - self._all_samples.take(solution.sources, axis=0))
        if ball.order == math.inf:
            excess = float(weights @ np.maximum(lengths - ball.radius, 0))
        else:
            excess = max(float(weights @ lengths**ball.order) ** (1 / ball.order) - ball.radius, 0)
        rounding = 1e-13 * float(weights @ self._compute_lengths(points * self._is_numeric))
        extent = float(weights @ lengths + self._compute_lengths(self._samples - self._samples[0]).max())
        misassigned = abs(np.bincount(solution.sources, weights, len(ball.weights)) - ball.weights).sum()
        support_tolerance = TOLERANCE * min(ball.radius, extent or ball.radius) + rounding
        return [
            Check("each sample's weight is conserved", float(misassigned), TOLERANCE),
            Check("the distribution lies in the support", float(weights @ outside), support_tolerance),
            Check("the distribution lies within the radius", excess, TOLERANCE * ball.radius + rounding),
        ]

    def _compute_upper_bound(self, solution: WorstCaseSolution) -> float:
        order, radius, tail_mass = self._ball.order, self._ball.radius, 1 - (self._level or 0)
        multiplier = radius if order == math.inf else tail_mass * abs(solution.multiplier or 0.0)
        losses, duals = [convexify_loss(loss) for loss in self._losses], solution.duals
        bound_suprema, slope = self._use_duals(losses[0], *duals) if duals else self._use_box(losses)

        def evaluate_dual(multiplier: float) -> float:
            penalty = 0.0 if order == math.inf else multiplier * radius**order / tail_mass
            return compute_risk(bound_suprema(multiplier), self._weights, self._level) + penalty

        if order == 1:
            return evaluate_dual(max(multiplier, slope) * _MULTIPLIER_MARGIN)
        if order == 2 and slope:
            # Where the radius does not bind, an inexact multiplier of 0 divides inexact residuals.
            return float(np.fmin(evaluate_dual(multiplier), evaluate_dual(multiplier + slope / (2 * radius))))
        return evaluate_dual(multiplier)

    def _use_box(self, losses: list[Sum]) -> tuple[Callable[[float], Floats], float]:
        """Return the suprema as a function of the multiplier, and the least multiplier at order 1."""
        box = BoxSupremum(self._samples, *self._compute_bounds(), self._scale, self._norm, self._ball.order)
        changes = self._samples[None, :, self._categorical] != self._combinations[:, None]
        costs = changes @ self._scale[self._categorical]

        def bound_suprema(multiplier: float) -> Floats:
            return ([box.compute_bound(loss, multiplier) for loss in losses] - multiplier * costs).max(axis=0)

        return bound_suprema, max(map(box.compute_recession_slope, losses)) if self._ball.order == 1 else 0.0

    def _use_duals(
        self, loss: Sum, dual_slopes: Floats, duals: Floats
    ) -> tuple[Callable[[float], Floats], float]:
        """The same by weak duality. Each piece takes the face duals that were given for the nearest slope."""
        slopes, constants = tabulate_pieces(loss, len(self._scale))
        unit = abs(slopes).max(axis=0) + 1e-300
        duals = np.maximum(duals[:, KDTree(np.clip(dual_slopes / unit, -2, 2)).query(slopes / unit)[1]], 0)
        normals, offsets = self._compute_faces()
        slack = np.maximum(offsets - self._samples @ normals.T, 0)
        values = self._samples @ slopes.T + constants + np.einsum("ipf,if->ip", duals, slack)
        gradients: Floats = (duals @ normals - slopes) / self._scale
        residuals = np.linalg.norm(gradients, CONJUGATE_EXPONENT[self._norm], axis=2)

        def bound_suprema(multiplier: float) -> Floats:
            if self._ball.order == 2:
                return (values + residuals**2 / (4 * multiplier + 1e-300)).max(axis=1)
            return (values + (multiplier * residuals if self._ball.order == math.inf else 0)).max(axis=1)

        return bound_suprema, float(residuals.max())

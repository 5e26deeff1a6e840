"""An upper bound on `sup_ξ loss(ξ) − λ cost(ξ̂, ξ)` over a box, for each sample ξ̂."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.modeling.certificate.numeric_loss import (
    enumerate_pieces,
    evaluate_loss,
    split_maximum,
    stack_pieces,
)
from dro_lp.modeling.certificate.parser import Max, Sum
from dro_lp.solvers.time_limit import get_deadline

CONJUGATE_EXPONENT = {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}


class BoxSupremum:
    """A displacement costs `‖scale · Δ‖_norm ** order`. At order ∞, `multiplier` stands for the radius."""

    def __init__(
        self, samples: Floats, lower: Floats, upper: Floats, scale: Floats, norm: float, order: float
    ) -> None:
        self._samples, self._bounds, self._scale = samples, {1: upper, -1: lower}, scale
        self._norm, self._order = norm, order

    def compute_recession_slope(self, loss: Sum) -> float:
        """Return the least multiplier at which the supremum is finite at order 1."""
        if self._norm == 1:
            axes = ((side, j, a) for side in (1, -1) for j, a in _compute_axis_slopes(loss, side, {}).items())
            rays = (a / self._scale[j] for side, j, a in axes if math.isinf(self._bounds[side][j]))
            return max([0.0, *rays])
        exponent = CONJUGATE_EXPONENT[self._norm]

        def compute_power(pieces: list[Sum]) -> Floats:
            coordinates, slopes, _ = stack_pieces(pieces)
            ends = np.where(slopes > 0, self._bounds[1][coordinates], self._bounds[-1][coordinates])
            powers = abs(np.isinf(ends) * slopes / self._scale[coordinates]) ** exponent
            return powers.sum(axis=1).max(keepdims=True)

        return float(self._decompose(loss, compute_power, None)[0]) ** (1 / exponent)

    def compute_bound(self, loss: Sum, multiplier: float) -> Floats:
        """At order 1, `multiplier` must exceed the recession slope."""
        if self._order == 1 and all(np.isinf(bounds).all() for bounds in self._bounds.values()):
            return evaluate_loss(loss, self._samples)[0]
        if self._norm != self._order:
            return self._bound_pieces(enumerate_pieces(loss), multiplier)
        corner_multiplier = multiplier if self._order == 1 else None
        return self._decompose(loss, lambda pieces: self._bound_pieces(pieces, multiplier), corner_multiplier)

    def _decompose(self, loss: Sum, bound: Callable[[list[Sum]], Floats], multiplier: float | None) -> Floats:
        """Extend `bound`, which is additive over disjoint coordinates, from affine pieces to `loss`.

        With a `multiplier`, a summand may instead be evaluated at every corner.
        """
        affine, *summands = _split_summands(loss)
        total = bound([affine])
        for summand in summands:
            nodes, tree_size = _find_nodes(summand), sum(maximum.leaf_count for maximum in summand.maxima)
            node_count = sum(len(maximum.branches) for maximum in nodes)
            piece_count = min(
                math.prod((maximum.piece_count for maximum in summand.maxima), start=1.0),
                math.prod((len(maximum.branches) for maximum in nodes), start=1.0),
            )
            split_cost = tree_size if len(summand.maxima) == 1 else math.inf
            stops = {j: self._list_stops(j) for maximum in summand.maxima for j in maximum.coordinates}
            corner_cost = math.prod(map(len, stops.values()), start=float(node_count))
            if multiplier is not None and corner_cost <= min(piece_count, split_cost):
                total = total + self._bound_corners(summand, stops, multiplier)
            elif piece_count <= split_cost:
                total = total + bound(enumerate_pieces(summand))
            else:
                branches = split_maximum(summand, *summand.maxima)
                total = total + np.max([self._decompose(b, bound, multiplier) for b in branches], axis=0)
        return total

    def _list_stops(self, j: int) -> list[float | None]:
        return [None, *(bounds[j] for bounds in self._bounds.values() if math.isfinite(bounds[j]))]

    def _bound_corners(self, loss: Sum, stops: dict[int, list[float | None]], multiplier: float) -> Floats:
        """The objective is convex on each orthant around a sample, so a corner is optimal."""
        best = np.full(len(self._samples), -np.inf)
        for corner in product(*stops.values()):
            get_deadline().get_remaining_seconds()
            points = self._samples.copy()
            for j, stop in zip(stops, corner, strict=True):
                points[:, j] = points[:, j] if stop is None else stop
            costs = abs(points - self._samples) @ self._scale
            best = np.maximum(best, evaluate_loss(loss, points)[0] - multiplier * costs)
        return best

    def _bound_pieces(self, pieces: list[Sum], multiplier: float) -> Floats:
        get_deadline().get_remaining_seconds()
        coordinates, slopes, constants = stack_pieces(pieces)
        samples, scale = self._samples.take(coordinates, axis=1), self._scale[coordinates]
        values, gains = (slopes @ samples.T + constants[:, None]).T, abs(slopes) / scale
        if not coordinates:
            return values.max(axis=1)
        if self._order == self._norm == 1:
            for side, bounds in self._bounds.items():
                net_gains, ends = np.maximum(side * slopes - multiplier * scale, 0), bounds[coordinates]
                used = np.isfinite(ends) & net_gains.any(axis=0)
                values += (side * net_gains[:, used] @ (ends[used] - samples.compress(used, axis=1)).T).T
            return values.max(axis=1)
        slack = {side: side * scale * (self._bounds[side][coordinates] - samples) for side in (1, -1)}
        norms = np.linalg.norm(gains, CONJUGATE_EXPONENT[self._norm], axis=1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            for p in np.flatnonzero(norms > (multiplier if self._order == 1 else 0)):
                get_deadline().get_remaining_seconds()
                distances = np.maximum(np.where(slopes[p] > 0, slack[1], slack[-1])[:, gains[p] > 0], 0)
                values[:, p] += self._bound_gain(gains[p, gains[p] > 0], distances, multiplier)
        return values.max(axis=1)

    def _bound_gain(self, gain: Floats, slack: Floats, multiplier: float) -> Floats:
        """Bound the maximum of `gain · step` less its penalty, over `0 ≤ step ≤ slack`.

        For any `0 ≤ z ≤ gain`, it is at most `slack · (gain − z)` plus the penalty's conjugate at z.
        """
        conjugate: Floats | float = 0.0
        if self._order == 2:
            z = np.fmin(gain, 2 * multiplier * slack) if multiplier else np.zeros(slack.shape)
            conjugate = (z**2).sum(axis=1) / (4 * multiplier) if multiplier else 0.0
        elif (self._order, self._norm) == (1, 2):
            z = _bisect(gain, slack, lambda t: _compute_clipped_norms(gain, t * slack) <= multiplier)
        elif self._order == 1:
            order, z = np.argsort(-slack, axis=1), np.empty(slack.shape)
            assigned = np.cumsum(gain[order], axis=1) - gain[order]
            np.put_along_axis(z, order, np.clip(multiplier - assigned, 0, gain[order]), axis=1)
        else:
            if self._norm == 2:
                z = _bisect(gain, slack, lambda t: _compute_clipped_norms(gain / t, slack) >= multiplier)
            elif self._norm == 1:
                order = np.argsort(-gain)
                is_reached = np.cumsum(slack[:, order], axis=1) >= multiplier
                z = np.minimum(gain, (is_reached * gain[order]).max(axis=1, keepdims=True))
            else:
                z = gain * (slack >= multiplier)
            conjugate = multiplier * np.linalg.norm(z, CONJUGATE_EXPONENT[self._norm], axis=1)
        return np.where(z < gain, slack * (gain - z), 0).sum(axis=1) + conjugate


def _compute_clipped_norms(first: Floats, second: Floats) -> Floats:
    return np.linalg.norm(np.minimum(first, second), axis=1)


def _bisect(gain: Floats, slack: Floats, is_below: Callable[[Floats], np.ndarray]) -> Floats:
    """Return `min(gain, t · slack)`, at each row's largest t in [2^-512, 2^512] that `is_below` accepts."""
    exponents = np.full((len(slack), 1), -512.0)
    for step in 2.0 ** np.arange(9, -46, -1):
        exponents += step * is_below(np.exp2(exponents + step))[:, None]
    return np.minimum(gain, np.exp2(exponents) * slack)


def _compute_axis_slopes(loss: Sum, side: int, cache: dict[Max, dict[int, float]]) -> dict[int, float]:
    """Return the limit of the slope along `side · ξ_j`, by coordinate."""
    slopes = {j: side * slope for j, slope in loss.slopes.items()}
    for maximum, weight in loss.maxima.items():
        if maximum not in cache:
            branches = [_compute_axis_slopes(branch, side, cache) for branch in maximum.branches]
            cache[maximum] = {j: max(branch.get(j, 0.0) for branch in branches) for j in maximum.coordinates}
        for j, slope in cache[maximum].items():
            slopes[j] = slopes.get(j, 0.0) + weight * slope
    return slopes


def _find_nodes(loss: Sum) -> set[Max]:
    nodes, pending = set(loss.maxima), list(loss.maxima)
    while pending:
        inner = {maximum for branch in pending.pop().branches for maximum in branch.maxima} - nodes
        nodes |= inner
        pending += inner
    return nodes


def _split_summands(loss: Sum) -> list[Sum]:
    """Return an affine function and further summands of `loss`, all with disjoint coordinates."""
    summands: list[Sum] = []
    index_of: dict[int, int] = {}
    for maximum, weight in loss.maxima.items():
        merged = Sum(0.0, 0.0, {}, {maximum: weight})
        for index in {index_of[j] for j in maximum.coordinates if j in index_of}:
            merged.maxima |= summands[index].maxima
            summands[index].maxima = {}
        index_of |= {j: len(summands) for member in merged.maxima for j in member.coordinates}
        summands.append(merged)
    affine = Sum(loss.constant, loss.size, {}, {})
    for j, slope in loss.slopes.items():
        (summands[index_of[j]] if j in index_of else affine).slopes[j] = slope
    return [affine, *(summand for summand in summands if summand.maxima)]

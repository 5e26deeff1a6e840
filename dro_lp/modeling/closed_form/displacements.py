"""Each sample's best displacement in a box: the maximizer of `loss(ξ̂ + Δ) − multiplier · cost(Δ)`.

It is explicit for an affine loss, and therefore for a maximum of affine pieces and for a separable sum. At
order ∞ the radius takes the place of the multiplier, and bounds the length of Δ.
"""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.modeling.geometry import DUAL_NORM, SupportGeometry
from dro_lp.modeling.piecewise import AffineBatch, PiecewiseLinear
from dro_lp.solvers.time_limit import get_deadline

# The maximum for each sample, and the maximizer by coordinate.
type Response = tuple[Floats, dict[int, Floats]]


def maximize_loss(loss: PiecewiseLinear, geometry: SupportGeometry, multiplier: float) -> Response:
    """At order 1, `multiplier` must exceed the slope of the steepest ray."""
    if loss.is_coupled:
        corners = geometry.iterate_corners(loss.coordinates)
        return select_best(_evaluate_corner(loss, geometry, multiplier, corner) for corner in corners)
    values, displacements = _maximize_batch(loss.affine_part, geometry, multiplier)
    for maximum, weight in loss.maxima.items():
        scaled = multiplier if geometry.order == math.inf else multiplier / weight
        responses = [maximize_loss(branch, geometry, scaled) for branch in maximum.nested_branches]
        if len(maximum.affine_branches.intercepts):
            responses.append(_maximize_batch(maximum.affine_branches, geometry, scaled))
        best_values, best_displacements = select_best(responses)
        values = values + weight * best_values
        displacements |= best_displacements
    return values, displacements


def select_best(responses: Iterable[Response]) -> Response:
    iterator = iter(responses)
    best_values, best = next(iterator)
    for values, candidate in iterator:
        is_better = values > best_values
        best = {j: np.where(is_better, candidate.get(j, 0.0), best.get(j, 0.0)) for j in best | candidate}
        best_values = np.maximum(best_values, values)
    return best_values, best


def _evaluate_corner(
    loss: PiecewiseLinear, geometry: SupportGeometry, multiplier: float, corner: dict[int, float]
) -> Response:
    get_deadline().get_remaining_seconds()
    displacements = {j: bound - geometry.samples[:, j] for j, bound in corner.items()}
    costs = sum(geometry.scale[j] * abs(step) for j, step in displacements.items())
    points = geometry.samples.copy()
    points[:, list(corner)] = list(corner.values())
    return loss.evaluate(points) - multiplier * costs, displacements


def _maximize_batch(batch: AffineBatch, geometry: SupportGeometry, multiplier: float) -> Response:
    if not batch.coordinates:
        return np.full(len(geometry.samples), batch.intercepts.max()), {}
    values = batch.evaluate(geometry.samples)
    if not len(_find_moving_pieces(batch, geometry, multiplier)):
        return values.max(axis=1), {}
    values += compute_net_gains(batch, geometry, multiplier)
    pieces = values.argmax(axis=1)
    displacements = compute_displacements(batch, geometry, multiplier, batch.slopes.take(pieces, axis=0))
    return values[np.arange(len(values)), pieces], dict(zip(batch.coordinates, displacements.T, strict=True))


def compute_dual_norms(batch: AffineBatch, geometry: SupportGeometry) -> Floats:
    if not batch.coordinates:
        return np.zeros(len(batch.intercepts))
    return np.linalg.norm(batch.slopes / geometry.scale[batch.coordinates], DUAL_NORM[geometry.norm], axis=1)


def _find_moving_pieces(batch: AffineBatch, geometry: SupportGeometry, multiplier: float) -> Ints:
    return np.flatnonzero(compute_dual_norms(batch, geometry) > (multiplier if geometry.order == 1 else 0))


def compute_net_gains(batch: AffineBatch, geometry: SupportGeometry, multiplier: float) -> Floats:
    """Return the largest gain from a displacement less its cost, with shape (samples, pieces)."""
    coordinates = batch.coordinates
    scale, samples = geometry.scale[coordinates], batch.select_columns(geometry.samples)
    if geometry.order == geometry.norm == 1:
        gains: Floats = np.zeros((len(batch.slopes), len(samples)))
        for side, bounds in (1, geometry.upper[coordinates]), (-1, geometry.lower[coordinates]):
            is_finite, net_slopes = np.isfinite(bounds), side * batch.slopes - multiplier * scale
            if (is_used := is_finite & (net_slopes > 0)).any():
                gains += (side * is_used * net_slopes) @ (np.where(is_finite, bounds, 0) - samples).T
        return gains.T
    gains = np.zeros((len(samples), len(batch.slopes)))
    for p in _find_moving_pieces(batch, geometry, multiplier):
        steps = compute_displacements(batch, geometry, multiplier, batch.slopes[np.full(len(samples), p)])
        gains[:, p] = steps @ batch.slopes[p]
        if geometry.order < math.inf:
            gains[:, p] -= multiplier * np.linalg.norm(steps * scale, geometry.norm, axis=1) ** geometry.order
    return gains


def compute_displacements(
    batch: AffineBatch, geometry: SupportGeometry, multiplier: float, slopes: Floats
) -> Floats:
    """Return the best displacement of each sample under its own row of `slopes`."""
    coordinates = batch.coordinates
    scale, points = geometry.scale[coordinates], batch.select_columns(geometry.samples)
    ends = np.where(slopes > 0, geometry.upper[coordinates], geometry.lower[coordinates])
    if geometry.order == geometry.norm == 1:  # A coordinate moves to its bound, or not at all.
        return np.where((abs(slopes) > multiplier * scale) & np.isfinite(ends), ends - points, 0.0)
    slack = abs(ends - points)
    compute_steps = _STEP_FUNCTIONS[geometry.order, geometry.norm]
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = compute_steps(abs(slopes) / scale, np.where(slopes == 0, 0, scale * slack), multiplier)
    return steps * np.sign(slopes) / scale


def _sum_suffixes(terms: Floats) -> Floats:
    return np.cumsum(terms[:, ::-1], axis=1)[:, ::-1]


def _sum_prefixes(terms: Floats) -> Floats:
    return np.hstack((np.zeros((len(terms), 1)), np.cumsum(terms[:, :-1], axis=1)))


def _sort_rows(keys: Floats, *arrays: Floats) -> list[Floats]:
    order = np.argsort(keys, axis=1)
    return [np.take_along_axis(array, order, axis=1) for array in (keys, *arrays)]


def _penalize_max_norm(gain: Floats, slack: Floats, multiplier: float) -> Floats:
    """All coordinates advance together while the total gain of the unsaturated exceeds the multiplier."""
    slacks, gains = _sort_rows(slack, gain)
    return np.minimum(slack, slacks.max(axis=1, where=_sum_suffixes(gains) > multiplier, initial=0)[:, None])


def _penalize_2_norm(gain: Floats, slack: Floats, multiplier: float) -> Floats:
    """The step is `min(t · gain, slack)`, at the t where `Σ min(gain, slack / t)² = multiplier²`."""
    ratios, squared_gains, squared_slacks = _sort_rows(divide_or_zero(slack, gain), gain**2, slack**2)
    squared_norms = _sum_prefixes(squared_slacks) / ratios**2 + _sum_suffixes(squared_gains)
    is_saturated = (ratios == 0) | ((squared_norms > multiplier**2) & np.isfinite(ratios))
    saturated = squared_slacks.sum(axis=1, where=is_saturated)
    remainder = np.maximum(multiplier**2 - squared_gains.sum(axis=1, where=~is_saturated), 0)
    return np.fmin(np.where(saturated > 0, np.sqrt(saturated / remainder), 0)[:, None] * gain, slack)


def _penalize_squared_2_norm(gain: Floats, slack: Floats, multiplier: float) -> Floats:
    return np.fmin(gain / (2 * multiplier), slack)


def _bound_1_norm(gain: Floats, slack: Floats, radius: float) -> Floats:
    """The radius is assigned to the coordinates in order of gain."""
    order, steps = np.argsort(-gain, axis=1), np.empty(gain.shape)
    slacks = np.take_along_axis(slack, order, axis=1)
    np.put_along_axis(steps, order, np.clip(radius - _sum_prefixes(slacks), 0, slacks), axis=1)
    return steps


def _bound_max_norm(gain: Floats, slack: Floats, radius: float) -> Floats:
    return np.minimum(slack, radius)


def _bound_2_norm(gain: Floats, slack: Floats, radius: float) -> Floats:
    """The step is `min(t · gain, slack)`, at the t where its norm is the radius."""
    _, squared_gains, squared_slacks = _sort_rows(divide_or_zero(slack, gain), gain**2, slack**2)
    candidates = (radius**2 - _sum_prefixes(squared_slacks)) / _sum_suffixes(squared_gains)
    return np.fmin(np.sqrt(np.fmax.reduce(candidates, axis=1, initial=0))[:, None] * gain, slack)


# By order and norm.
_STEP_FUNCTIONS = {
    (1.0, 2.0): _penalize_2_norm,
    (1.0, math.inf): _penalize_max_norm,
    (2.0, 2.0): _penalize_squared_2_norm,
    (math.inf, 1.0): _bound_1_norm,
    (math.inf, 2.0): _bound_2_norm,
    (math.inf, math.inf): _bound_max_norm,
}


def has_closed_form(geometry: SupportGeometry) -> bool:
    return geometry.is_separable or (geometry.is_box and (geometry.order, geometry.norm) in _STEP_FUNCTIONS)


def restrict_to_recession(batch: AffineBatch, geometry: SupportGeometry) -> AffineBatch:
    """Return `batch` with a zero in place of each slope that points at a finite bound."""
    bounds = np.where(batch.slopes > 0, geometry.upper[batch.coordinates], geometry.lower[batch.coordinates])
    return batch._replace(slopes=np.where(np.isinf(bounds), batch.slopes, 0))


def find_steepest_ray(loss: PiecewiseLinear, geometry: SupportGeometry) -> tuple[float, Floats]:
    """Return the greatest limit of the slope along a recession direction, and that direction at length 1."""
    gradient = _find_steepest_gradient(loss, geometry)
    slope = float(np.linalg.norm(gradient, DUAL_NORM[geometry.norm]))
    if geometry.norm == 1:
        gradient = gradient * (np.arange(len(gradient)) == abs(gradient).argmax())
    return slope, (gradient / (slope or 1) if geometry.norm == 2 else np.sign(gradient)) / geometry.scale


def _find_steepest_gradient(loss: PiecewiseLinear, geometry: SupportGeometry) -> Floats:
    """Return the scaled slopes with the largest dual norm, counting only those towards an infinite bound."""
    gradient, norm = np.zeros(len(geometry.scale)), DUAL_NORM[geometry.norm]
    if loss.is_coupled:
        for j, side in product(loss.coordinates, (1, -1)):
            if math.isinf(geometry.get_bound(j, side)):
                slope = loss.compute_recession_slope(j, side).evaluate(np.zeros((1, 0)))[0]
                gradient[j] = side * slope if slope > abs(gradient[j]) else gradient[j]
        return gradient / geometry.scale

    def select_steepest(batch: AffineBatch) -> Floats:
        steepest, batch = gradient.copy(), restrict_to_recession(batch, geometry)
        if batch.coordinates:
            steepest[batch.coordinates] = batch.slopes[compute_dual_norms(batch, geometry).argmax()]
        return steepest / geometry.scale

    total = select_steepest(loss.affine_part)
    for maximum, weight in loss.maxima.items():
        candidates = [_find_steepest_gradient(branch, geometry) for branch in maximum.nested_branches]
        candidates.append(select_steepest(maximum.affine_branches))
        total += weight * max(candidates, key=lambda candidate: float(np.linalg.norm(candidate, norm)))
    return total

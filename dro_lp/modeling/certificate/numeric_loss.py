"""Evaluating a parsed loss, and expanding it into affine pieces."""

import math

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.modeling.certificate.parser import Max, Sum, combine


def stack_pieces(pieces: list[Sum]) -> tuple[list[int], Floats, Floats]:
    """Return the coordinates, slopes and constants of the affine parts of `pieces`."""
    coordinates = sorted({j for piece in pieces for j in piece.slopes})
    slopes = np.array([[piece.slopes.get(j, 0.0) for j in coordinates] for piece in pieces])
    return coordinates, slopes, np.array([piece.constant for piece in pieces])


def evaluate_loss(loss: Sum, points: Floats) -> tuple[Floats, Floats]:
    """Return the loss at each point, and the sum of the absolute terms of the piece that is active there."""
    cache: dict[Max, Floats] = {}
    indices = np.arange(len(points))

    def evaluate_largest(branches: list[Sum]) -> Floats:
        coordinates, slopes, constants = stack_pieces(branches)
        columns = points.T if len(coordinates) == points.shape[1] else points.T[coordinates]
        sizes = np.array([branch.size for branch in branches])
        magnitudes: Floats = abs(slopes) @ abs(columns) + sizes[:, None]
        values = np.array((slopes @ columns + constants[:, None], magnitudes))
        for b, branch in enumerate(branches):
            for maximum, weight in branch.maxima.items():
                if maximum not in cache:
                    cache[maximum] = evaluate_largest(maximum.branches)
                values[:, b] += np.array([[weight], [abs(weight)]]) * cache[maximum]
        largest = values[:, 0]
        if len(branches) > 1:
            largest = values.reshape(2, -1).take(values[0].argmax(axis=0) * len(points) + indices, axis=1)
        return largest

    losses, magnitudes = evaluate_largest([loss])
    return losses, magnitudes


def convexify_loss(loss: Sum, cache: dict[Max, Max] | None = None) -> Sum:
    """Return a majorant of `loss` whose maxima all have positive weights.

    It equals `loss` if each concave hinge is outweighed by convex hinges with the same breakpoint.
    """
    cache = {} if cache is None else cache
    if min(loss.maxima.values(), default=0) < 0:
        loss = _cancel_hinges(loss)
    terms = [(1.0, loss.with_maxima({}))]
    for maximum, weight in loss.maxima.items():
        if weight < 0:
            terms.append((1.0, convexify_loss(combine([(weight, maximum.branches[0])]), cache)))
            continue
        if maximum not in cache:
            is_flat = maximum.depth == 1
            cache[maximum] = maximum if is_flat else Max([convexify_loss(b, cache) for b in maximum.branches])
        terms.append((weight, Sum(0.0, 0.0, {}, {cache[maximum]: 1.0})))
    return combine(terms) if loss.maxima else loss


def _cancel_hinges(loss: Sum) -> Sum:
    """Apply `max(a, b) = (a + b) / 2 + |a − b| / 2`, and collect the multiples of each absolute value."""
    terms = [(1.0, loss.with_maxima({}))]
    absolute_values: dict[frozenset[int], list[Max]] = {}
    for maximum, weight in loss.maxima.items():
        difference = combine(zip((1.0, -1.0), maximum.branches, strict=False))
        slopes = {j: slope for j, slope in difference.slopes.items() if slope}
        if maximum.depth > 1 or len(maximum.branches) != 2:
            terms.append((weight, Sum(0.0, 0.0, {}, {maximum: 1.0})))
            continue
        terms += [(weight / 2, branch) for branch in maximum.branches]
        if not slopes:
            terms.append((weight / 2, Sum(abs(difference.constant), difference.size, {}, {})))
            continue
        pivot, candidates = slopes[min(slopes)], absolute_values.setdefault(frozenset(slopes), [])
        unit = combine([(1 / pivot, difference)])
        match = next((other for other in candidates if _is_close(other.branches[0], unit)), None)
        if match is None:
            candidates.append(match := Max([unit, combine([(-1.0, unit)])]))
        terms.append((weight * abs(pivot) / 2, Sum(0.0, 0.0, {}, {match: 1.0})))
    return combine(terms)


def _is_close(first: Sum, second: Sum) -> bool:
    return abs(first.constant - second.constant) <= 1e-13 * (first.size + second.size) and all(
        math.isclose(slope, second.slopes.get(j, 0.0), rel_tol=1e-12) for j, slope in first.slopes.items()
    )


def split_maximum(loss: Sum, maximum: Max) -> list[Sum]:
    """Return `loss` with each branch of `maximum` in place of that maximum."""
    others = {other: weight for other, weight in loss.maxima.items() if other is not maximum}
    remainder = loss.with_maxima(others)
    return [combine([(1.0, remainder), (loss.maxima[maximum], branch)]) for branch in maximum.branches]


def enumerate_pieces(loss: Sum) -> list[Sum]:
    """Return the affine functions whose maximum is the convexified `loss`."""
    if not loss.maxima:
        return [loss]
    pieces: list[Sum] = []
    pending = [loss]
    for partial_sum in pending:
        for branch in split_maximum(partial_sum, max(partial_sum.maxima, key=lambda maximum: maximum.depth)):
            (pending if branch.maxima else pieces).append(branch)
    return pieces


def tabulate_pieces(loss: Sum, dimension: int) -> tuple[Floats, Floats]:
    """Return the slopes in all coordinates, and the constants, of the pieces of the convexified `loss`."""
    pieces = enumerate_pieces(loss)
    slopes = np.array([[piece.slopes.get(j, 0.0) for j in range(dimension)] for piece in pieces])
    return slopes, np.array([piece.constant for piece in pieces])

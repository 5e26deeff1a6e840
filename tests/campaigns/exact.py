"""Reference values in rational or 60-digit arithmetic, for small problems of mixed magnitudes."""

from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import combinations, product

import numpy as np


def to_fractions(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, float))


def compute_costs(x, y, metric, order):
    """Exact for cityblock and chebyshev at an integer order, and for euclidean at order 2."""
    differences = abs(to_fractions(x)[:, None] - to_fractions(y))
    if metric == "euclidean":
        return (differences**2).sum(axis=2)
    return (differences.sum(axis=2) if metric == "cityblock" else differences.max(axis=2)) ** order


def solve_transport(costs, x_counts, y_counts):
    """The weights are the counts divided by their common sum. Dynamic programming assigns one unit a step."""
    rows = np.repeat(np.arange(len(x_counts)), x_counts)

    @cache
    def complete_assignment(remaining):
        if not any(remaining):
            return 0
        row = costs[rows[-sum(remaining)]]
        return min(
            row[j] + complete_assignment((*remaining[:j], count - 1, *remaining[j + 1 :]))
            for j, count in enumerate(remaining)
            if count
        )

    return complete_assignment(tuple(map(int, y_counts))) / len(rows)


def solve_wasserstein(costs, weights, budget, loss):
    """Minimise the dual function over all its breakpoints."""
    loss, weights = to_fractions(loss), to_fractions(weights)
    slopes = {
        (loss[a] - loss[b]) / (row[a] - row[b])
        for row in costs
        for a, b in combinations(range(len(loss)), 2)
        if row[a] != row[b]
    }
    return min(
        slope * budget + weights @ (loss - slope * costs).max(axis=1) for slope in {0, *slopes} if slope >= 0
    )


def solve_mean_constraint(points, mean, loss):
    """On a line, a distribution on at most two points is optimal."""
    points, loss = to_fractions(points) - Fraction(mean), to_fractions(loss)
    return max(
        loss[a]
        if points[a] == points[b]
        else (loss[a] * points[b] - loss[b] * points[a]) / (points[b] - points[a])
        for a, b in product(range(len(points)), repeat=2)
        if points[a] <= 0 <= points[b]
    )


def solve_smooth_divergence(divergence, weights, radius, loss):
    """Bisect on the logarithm of the tilt."""
    with localcontext(prec=60):
        terms = [(Decimal(w), Decimal(value)) for w, value in zip(weights, loss, strict=True) if w]
        max_loss, low, high = max(value for _, value in terms), Decimal(-120), Decimal(120)
        for _ in range(90):
            middle = (low + high) / 2
            exponents = [max(middle.exp() * (value - max_loss), Decimal(-9999)) for _, value in terms]
            factors = [e.exp() if divergence == "kl" else max(1 + e, Decimal(0)) for e in exponents]
            total = sum(w * factor for (w, _), factor in zip(terms, factors, strict=True))
            rows = [(w, value, factor / total) for (w, value), factor in zip(terms, factors, strict=True)]
            used = sum(w * (r * r.ln() if divergence == "kl" else (r - 1) ** 2) for w, _, r in rows)
            low, high = (middle, high) if used < radius else (low, middle)
        return sum(w * value * r for w, value, r in rows)

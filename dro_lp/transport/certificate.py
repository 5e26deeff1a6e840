"""Optimality certificates for transport plans, computed from the raw inputs.

This module imports no other module of the package `transport`. It recomputes every cost from the points,
so an error in a method's costs cannot cancel in the check.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.verification import TOLERANCE, Check, Verification

# Past this many comparisons, dual feasibility is checked on a random sample of the origins.
MAX_COMPARISONS = 1_000_000_000

_NORM_ORDERS = {"cityblock": 1, "euclidean": 2, "chebyshev": np.inf}
_BATCH_ROWS, _BATCH_COLUMNS, _BATCH_ENTRIES = 64, 2048, 2**16


class SparsePlan(Protocol):
    """Mass `mass[t]` moves from `origins[t]` to `destinations[t]`."""

    origins: Ints
    destinations: Ints
    mass: Floats


@dataclass(frozen=True, eq=False)
class RawCost:
    """The cost `metric(x[i], y[k]) ** exponent`, or `table[i, k] ** exponent` if `table` is not None.

    With a `threshold`, the cost is 1 where that value exceeds it, and otherwise 0.
    """

    x: Floats
    y: Floats
    metric: str
    exponent: float
    table: Floats | None = None
    threshold: float | None = None

    @classmethod
    def from_table(cls, table: Floats, order: float = 1) -> RawCost:
        return cls(np.empty((table.shape[0], 0)), np.empty((table.shape[1], 0)), "", order, table)

    @classmethod
    def from_points(cls, x: Floats, y: Floats, metric: str, order: float, scale: Floats) -> RawCost:
        if metric in ("seuclidean", "mahalanobis"):
            points = np.vstack((x, y))
            mean, deviation = points.mean(axis=0), points.std(axis=0, ddof=1)
            transform = np.diag(1 / deviation)
            if metric == "mahalanobis":
                left, singular_values, right = np.linalg.svd(np.atleast_2d(np.corrcoef(points.T)))
                transform = transform @ (left / np.sqrt(singular_values)) @ right
            x, y = (np.einsum("ia,ab->ib", part - mean, transform) for part in (x, y))
        if metric in ("seuclidean", "mahalanobis", "minkowski", "sqeuclidean"):
            metric, order = "euclidean", order * (2 if metric == "sqeuclidean" else 1)
        return cls(x * scale, y * scale, metric, order)

    @property
    def is_norm(self) -> bool:
        return self.metric in _NORM_ORDERS

    def select_origins(self, rows: Ints) -> RawCost:
        return replace(self, x=self.x[rows], table=None if self.table is None else self.table[rows])

    def evaluate_block(self, rows: Ints, columns: Ints) -> Floats:
        if self.table is not None:
            return self._convert_distances(self.table[np.ix_(rows, columns)])
        return self._convert_distances(cdist(self.x[rows], self.y.take(columns, axis=0), self.metric))

    def evaluate_pairs(self, rows: Ints, columns: Ints) -> Floats:
        if self.table is not None:
            return self._convert_distances(self.table[rows, columns])
        if self.is_norm:
            differences = self.x.take(rows, axis=0) - self.y.take(columns, axis=0)
            return self._convert_distances(np.linalg.norm(differences, _NORM_ORDERS[self.metric], axis=1))
        batches = np.array_split(np.arange(len(rows)), 1 + len(rows) // 16)
        return np.concatenate(
            [self.evaluate_block(rows[batch], columns[batch]).diagonal() for batch in batches]
        )

    def compute_lower_bounds(self, rows: Ints) -> Floats:
        """Return a lower bound on the cost from any of `rows` to each destination (triangle inequality)."""
        if not self.is_norm:
            return np.zeros(len(self.y))
        centre = self.x[rows].mean(axis=0, keepdims=True)
        radius = cdist(centre, self.x[rows], self.metric).max()
        distances = cdist(centre, self.y, self.metric)[0]
        return self._convert_distances(np.maximum((1 - 1e-12) * distances - (1 + 1e-12) * radius, 0))

    def _convert_distances(self, distances: Floats) -> Floats:
        if self.threshold is not None:
            return (distances > self.threshold * (1 + 1e-12)).astype(float)
        return distances if self.exponent == 1 else distances**self.exponent


def compute_c_transform(
    cost: RawCost, values: Floats, multiplier: float, floors: Floats, max_comparisons: int = MAX_COMPARISONS
) -> tuple[Floats, list[str]]:
    """Return `max(floors[i], max_k values[k] − multiplier · cost[i, k])` for each origin, and notes.

    After `max_comparisons`, the remaining origins keep their floors, and a note reports the sample size.
    """
    maxima, comparison_count, checked_count = floors.copy(), 0, 0
    for rows in _iterate_random_batches(cost):
        if comparison_count >= max_comparisons:
            return maxima, [
                f"Dual feasibility is checked on a random sample of {checked_count:,} of the "
                f"{len(floors):,} origins, each against every destination."
            ]
        candidates = np.flatnonzero(
            ~(values - multiplier * cost.compute_lower_bounds(rows) <= floors[rows].min())
        )
        for start in range(0, len(candidates), _BATCH_COLUMNS):
            columns = candidates[start : start + _BATCH_COLUMNS]
            gains = cost.evaluate_block(rows, columns)
            gains *= -multiplier
            gains += values[columns]
            maxima[rows] = np.maximum(maxima[rows], gains.max(axis=1))
        comparison_count += len(values) + len(rows) * len(candidates)
        checked_count += len(rows)
    return maxima, []


def _iterate_random_batches(cost: RawCost) -> Iterator[Ints]:
    """Partition the origins into batches, of nearby points under a norm, in a seeded random order."""
    origin_count, batch_size = len(cost.x), max(_BATCH_ROWS, _BATCH_ENTRIES // len(cost.y))
    if origin_count <= 4 * batch_size:
        yield np.arange(origin_count)
        return
    order = (
        KDTree(cost.x, batch_size, compact_nodes=False).indices if cost.is_norm else np.arange(origin_count)
    )
    batches = np.array_split(order, 2 ** math.ceil(math.log2(origin_count / batch_size)))
    yield from (batches[index] for index in np.random.default_rng(0).permutation(len(batches)))


def compute_marginal_error(indices: Ints, mass: Floats, weights: Floats) -> float:
    """Return the 1-norm of the difference between a marginal of a plan and `weights`, plus negative mass."""
    return float(np.abs(np.bincount(indices, mass, len(weights)) - weights).sum() - mass[mass < 0].sum())


def certify_distance(
    cost: RawCost,
    weights: tuple[Floats, Floats],
    plan: SparsePlan,
    potentials: tuple[Floats, Floats],
    total_cost: float,
) -> Verification:
    """Check that `plan` is feasible, costs `total_cost`, and that the potentials prove it optimal.

    Each tolerance on a cost is relative to `total_cost`, so that an outlier cannot hide an error.
    """
    (x_weights, y_weights), (u, v) = weights, potentials
    costs = cost.evaluate_pairs(plan.origins, plan.destinations)
    tolerance = TOLERANCE * total_cost + _estimate_weight_rounding(cost, weights, plan, costs)
    if cost.is_norm and cost.x.shape[1] == 1:
        infeasibility, notes = _compute_infeasibility_on_line(cost, plan, costs, u, v), list[str]()
    else:
        maxima, notes = compute_c_transform(cost, v, 1, -u)
        infeasibility = float(x_weights @ (maxima + u))
    # Rounding in large potentials counts as part of the gap, not as part of the tolerance.
    x_terms, y_terms = x_weights * u, y_weights * v
    rounding_error = 2e-15 * (np.abs(x_terms).sum() + np.abs(y_terms).sum())
    gap = abs(total_cost - x_terms.sum() - y_terms.sum()) + rounding_error
    checks = [
        Check("marginal of x", compute_marginal_error(plan.origins, plan.mass, x_weights), TOLERANCE),
        Check("marginal of y", compute_marginal_error(plan.destinations, plan.mass, y_weights), TOLERANCE),
        Check("primal objective", float(plan.mass @ costs) - total_cost, tolerance),
        Check("dual feasibility", infeasibility, tolerance),
        Check("duality gap", float(gap), tolerance),
    ]
    return Verification([], checks, notes)


def _estimate_weight_rounding(
    cost: RawCost, weights: tuple[Floats, Floats], plan: SparsePlan, costs: Floats
) -> float:
    """Return the effect of rounding the weights, which dominates where the two distributions nearly coincide.

    An entry that is a small difference of weights inherits their absolute rounding error. The others count up
    to a multiple of the median cost between the points, which no outlier inflates.
    """
    is_difference = plan.mass < 1e-3 * np.minimum(weights[0][plan.origins], weights[1][plan.destinations])
    rows, columns = (np.arange(0, len(side), 1 + len(side) // 16) for side in weights)
    median_cost = np.median(cost.evaluate_block(rows, columns))
    return 2e-14 * float(costs @ is_difference + min(costs.sum(), 10 * median_cost))


def _compute_infeasibility_on_line(
    cost: RawCost, plan: SparsePlan, costs: Floats, u: Floats, v: Floats
) -> float:
    """Return the mass-weighted violation of `u + v ≤ cost` in linear time; infinity for an unsorted plan.

    A convex cost of sorted points is a Monge matrix. Potentials that are tight on a monotone plan and
    feasible at the two corners between consecutive entries are therefore feasible at all pairs.
    """
    i, j = plan.origins, plan.destinations
    if (np.diff(cost.x[i, 0]) < 0).any() or (np.diff(cost.y[j, 0]) < 0).any():
        return math.inf
    u, v, mass = u[i], v[j], np.minimum(plan.mass[1:], plan.mass[:-1])
    below = u[1:] + v[:-1] - cost.evaluate_pairs(i[1:], j[:-1])
    above = u[:-1] + v[1:] - cost.evaluate_pairs(i[:-1], j[1:])
    return float(plan.mass @ np.abs(u + v - costs) + mass @ np.maximum(np.maximum(below, above), 0))

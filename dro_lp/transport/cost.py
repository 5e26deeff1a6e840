"""Ground costs between origins and destinations, evaluated in blocks so that no dense matrix is stored."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dro_lp.core.arrays import Floats, Ints, find_run_starts, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_CALLS
from dro_lp.core.points import PointLayout, read_points
from dro_lp.core.validation import (
    check_limit,
    validate_array,
    validate_choice,
    validate_number,
)

type MetricFunction = Callable[..., float]
type Metric = str | MetricFunction

# Entries in one block of costs, chosen to fit the processor's cache.
BLOCK_ENTRIES = 2**16
# A distance that exceeds a threshold by at most this relative amount counts as equal to it.
THRESHOLD_TOLERANCE = 1e-12

# The metrics that are a power of a p-norm after a linear transformation: name -> (p, power).
_NORMS: dict[str, tuple[float, int]] = {
    "cityblock": (1, 1),
    "euclidean": (2, 1),
    "chebyshev": (np.inf, 1),
    "minkowski": (2, 1),
    "sqeuclidean": (2, 2),
    "seuclidean": (2, 1),
    "mahalanobis": (2, 1),
}
_NORM_NAMES = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}
METRICS = (
    *_NORMS,
    *("braycurtis", "canberra", "correlation", "cosine", "dice", "hamming", "jaccard", "jensenshannon"),
    *("rogerstanimoto", "russellrao", "sokalsneath", "yule"),
)
# In more dimensions, a k-d tree is slower than comparing all pairs.
_MAX_TREE_DIMENSION = 8


class Cost(ABC):
    """Finite, non-negative costs by origin and destination."""

    shape: tuple[int, int]

    @abstractmethod
    def compute_block(self, origins: Ints, destinations: Ints) -> Floats:
        """Return a new dense array of shape `(len(origins), len(destinations))`."""

    @abstractmethod
    def compute_pairs(self, origins: Ints, destinations: Ints) -> Floats:
        """Return the cost from `origins[t]` to `destinations[t]` for each `t`."""

    def select_origins(self, origins: Ints) -> Cost:
        """Return the cost restricted to `origins`."""
        return MatrixCost(self.compute_block(origins, np.arange(self.shape[1])))

    def iterate_blocks(
        self, origins: Ints | None = None, destinations: Ints | None = None
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield slices of `origins` with their blocks of costs. None selects all origins or destinations."""
        origins = np.arange(self.shape[0]) if origins is None else origins
        destinations = np.arange(self.shape[1]) if destinations is None else destinations
        row_count = max(16, BLOCK_ENTRIES // len(destinations))
        for start in range(0, len(origins), row_count):
            rows = slice(start, start + row_count)
            yield rows, self.compute_block(origins[rows], destinations)

    def compute_maximum(self) -> float:
        return max(float(block.max()) for _, block in self.iterate_blocks())

    def compute_row_minima(self) -> Floats:
        return np.concatenate([block.min(axis=1) for _, block in self.iterate_blocks()])

    def find_best_destinations(
        self, values: Floats, multiplier: float, origins: Ints | None = None, destinations: Ints | None = None
    ) -> tuple[Ints, Floats]:
        """Return each origin's first maximiser of `value − multiplier · cost`, and its cost."""
        candidate_values = values if destinations is None else values[destinations]
        columns, costs = [], []
        for _, block in self.iterate_blocks(origins, destinations):
            negated_gains = block * multiplier
            negated_gains -= candidate_values
            columns.append(negated_gains.argmin(axis=1))
            costs.append(block[np.arange(len(block)), columns[-1]])
        column = np.concatenate(columns)
        return column if destinations is None else destinations[column], np.concatenate(costs)


class MatrixCost(Cost):
    """Costs from a dense matrix. `name` is the parameter that error messages refer to."""

    def __init__(self, matrix: ArrayLike, name: str = "cost") -> None:
        self.matrix = np.ascontiguousarray(validate_array(name, matrix, ndim=[2], low=0))
        if self.matrix.size == 0:
            raise InputError(f"Expected {name} to have a row and a column, got shape {self.matrix.shape}.")
        self.shape = self.matrix.shape[0], self.matrix.shape[1]
        freeze_arrays(self)

    def compute_block(self, origins: Ints, destinations: Ints) -> Floats:
        if 8 * len(destinations) < self.shape[1]:
            return self.matrix[np.ix_(origins, destinations)]
        return self.matrix.take(origins, axis=0).take(destinations, axis=1)

    def compute_pairs(self, origins: Ints, destinations: Ints) -> Floats:
        return self.matrix[origins, destinations]


class ThresholdCost(Cost):
    """1 where `distance` exceeds `threshold`, and otherwise 0. With budget 0 it defines order infinity."""

    def __init__(self, distance: Cost, threshold: float) -> None:
        self.distance, self.shape = distance, distance.shape
        self._limit = threshold * (1 + THRESHOLD_TOLERANCE)

    def compute_block(self, origins: Ints, destinations: Ints) -> Floats:
        return (self.distance.compute_block(origins, destinations) > self._limit).astype(float)

    def compute_pairs(self, origins: Ints, destinations: Ints) -> Floats:
        return (self.distance.compute_pairs(origins, destinations) > self._limit).astype(float)


class PointCost(Cost):
    """The cost `metric(scale · origin, scale · destination) ** order`.

    For a metric that is a norm, the cost is `‖origin_points[i] − destination_points[k]‖_norm ** power`, on
    transformed points. For any other, `norm` is None. A callable metric is called once for each pair, with
    points in `layout`, and `table` stores its values.
    """

    def __init__(
        self,
        origin_points: ArrayLike,
        destination_points: ArrayLike,
        metric: Metric = "cityblock",
        order: float = 1,
        scale: object = None,
        layout: PointLayout | None = None,
    ) -> None:
        origins, origin_layout = read_points("origin_points", origin_points)
        layout = layout or origin_layout
        destinations = layout.align("destination_points", destination_points)
        self.shape = len(origins), len(destinations)
        points = np.concatenate((origins, destinations))
        name = "" if callable(metric) else validate_choice("metric", metric, METRICS)
        if name in ("seuclidean", "mahalanobis"):
            points = _standardize_points(points, name)
        points *= read_scale(scale, layout)
        self.origin_points, self.destination_points = points[: len(origins)], points[len(origins) :]
        norm, power = _NORMS.get(name, (None, 1))
        self.norm: float | None = norm
        self.power = power * validate_number("order", order, low=1)
        self._metric_name = name if self.norm is None else _NORM_NAMES[self.norm]
        self.table = self._tabulate_metric(metric, layout) if callable(metric) else None
        if self.norm is not None:
            with np.errstate(over="ignore"):
                max_cost = np.linalg.norm(np.ptp(points, axis=0), self.norm) ** self.power
            if not np.isfinite(max_cost):
                raise InputError(f"distance ** order overflows at order={order:g}. Reduce scale or order.")
        freeze_arrays(self)

    def _tabulate_metric(self, metric: MetricFunction, layout: PointLayout) -> MatrixCost:
        hint = "Pass the name of a SciPy metric instead of a function."
        check_limit("The number of calls to metric", self.shape[0] * self.shape[1], MAX_CALLS, hint)
        destinations = list(layout.iterate_points(self.destination_points))
        rows = [
            np.array([metric(x, y) for y in destinations]) for x in layout.iterate_points(self.origin_points)
        ]
        return MatrixCost(rows, "metric")

    def compute_distances(self, points: Floats, destinations: Ints | None = None) -> Floats:
        """Return the distances from transformed `points` to `destinations`. Requires a named metric."""
        targets = self.destination_points
        targets = targets if destinations is None else targets.take(destinations, axis=0)
        distances = cdist(points, targets, self._metric_name)
        if self.norm is None and not (np.isfinite(distances) & (distances >= 0)).all():
            raise InputError(
                f"metric={self._metric_name!r} is undefined for some points. Use another metric."
            )
        return distances

    def _apply_power(self, distances: Floats) -> Floats:
        return distances if self.power == 1 else distances**self.power

    def compute_block(self, origins: Ints, destinations: Ints) -> Floats:
        if self.table is not None:
            return self._apply_power(self.table.compute_block(origins, destinations))
        return self._apply_power(self.compute_distances(self.origin_points[origins], destinations))

    def compute_pairs(self, origins: Ints, destinations: Ints) -> Floats:
        if self.norm is not None:
            differences = self.origin_points.take(origins, 0) - self.destination_points.take(destinations, 0)
            return self._apply_power(np.linalg.norm(differences, self.norm, axis=-1))
        costs = np.empty(len(origins))
        order = np.argsort(origins, kind="stable")
        for pairs in np.split(order, find_run_starts(origins[order]))[1:]:
            costs[pairs] = self.compute_block(origins[pairs[:1]], destinations[pairs])[0]
        return costs

    def select_origins(self, origins: Ints) -> PointCost:
        cost = copy.copy(self)
        cost.origin_points, cost.shape = self.origin_points[origins], (len(origins), self.shape[1])
        cost.table = None if self.table is None else MatrixCost(self.table.matrix[origins])
        return cost

    def compute_maximum(self) -> float:
        if self.norm is None:
            return super().compute_maximum()
        # By the triangle inequality, only points far from the centre can exceed a known distance.
        centre = (self.origin_points.min(axis=0) + self.origin_points.max(axis=0)) / 2
        origin_radii = np.linalg.norm(self.origin_points - centre, self.norm, axis=1)
        destination_radii = np.linalg.norm(self.destination_points - centre, self.norm, axis=1)
        lower_bound = self.compute_distances(self.origin_points[[origin_radii.argmax()]]).max() * (1 - 1e-12)
        origins = np.flatnonzero(origin_radii + destination_radii.max() >= lower_bound)
        destinations = np.flatnonzero(destination_radii + origin_radii.max() >= lower_bound)
        return max(float(block.max()) for _, block in self.iterate_blocks(origins, destinations))

    def compute_row_minima(self) -> Floats:
        if self.norm is None:
            return super().compute_row_minima()
        if self.origin_points.shape[1] <= _MAX_TREE_DIMENSION:
            return self._apply_power(
                KDTree(self.destination_points).query(self.origin_points, p=self.norm)[0]
            )
        # An origin that is also a destination has cost 0, so only the other origins need a search.
        destinations = set(map(bytes, self.destination_points))
        origins = np.flatnonzero([bytes(point) not in destinations for point in self.origin_points])
        minima = np.zeros(self.shape[0])
        for rows, block in self.iterate_blocks(origins):
            minima[origins[rows]] = block.min(axis=1)
        return minima


def read_scale(scale: object, layout: PointLayout) -> Floats:
    """Return the weight of each coordinate in a distance."""
    if scale is None:
        return np.ones(layout.dimension)
    return validate_array("scale", layout.align_vector("scale", scale), low=0)


def _standardize_points(points: Floats, metric: str) -> Floats:
    """Return coordinates in which `metric` is Euclidean. As in SciPy, all points estimate the covariance."""
    centred = points - points.mean(axis=0)
    deviation = np.sqrt((centred**2).sum(axis=0) / max(1, len(points) - 1))
    if (np.ptp(points, axis=0) > 0).all():
        standard = centred / deviation
        if metric == "seuclidean":
            return standard
        variances, axes = np.linalg.eigh(standard.T @ standard / (len(points) - 1))
        if variances[0] > 1e-12:
            # Unlike a BLAS product, einsum maps equal points to equal points.
            return np.einsum("ia,ab->ib", standard, (axes / np.sqrt(variances)) @ axes.T)
    raise InputError(
        f"metric={metric!r} is undefined, because the covariance of the points is singular. "
        "Drop the redundant coordinate, or use another metric."
    )

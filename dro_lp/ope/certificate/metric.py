"""Distances between states, from the user's matrix or coordinates."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from dro_lp.core.arrays import Floats, Ints
from dro_lp.ope.certificate.box_tree import BoxTree
from dro_lp.ope.inputs.metric import Distances

# Metrics that are a power of a p-norm, after whitening where they need it: name -> (p, power).
_NORMS = {
    "cityblock": (1, 1),
    "chebyshev": (np.inf, 1),
    "sqeuclidean": (2, 2),
    **dict.fromkeys(("euclidean", "minkowski", "seuclidean", "mahalanobis"), (2, 1)),
}
_CDIST_NAMES = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}
# `cdist` has no paired form, so other metrics take the diagonals of blocks of this size.
_PAIRED_BLOCK = 32
_BLOCK_ENTRIES = 2**16


class Metric:
    """`base_index` is each state's named state. One without, such as END, is a diameter from all others."""

    def __init__(self, distances: Distances, metric: object, base_index: Ints) -> None:
        self.base_index, self._matrix = base_index, distances.matrix
        self._claimed_diameter = distances.diameter
        self._name = metric if isinstance(metric, str) else ""
        self.is_discrete = self._name == "discrete"
        self.norm: float | None
        self.norm, self._power = _NORMS.get(self._name, (None, 1))
        self.points = np.empty((0, 0)) if distances.points is None else _whiten(distances.points, self._name)
        # SciPy's other metrics may put equal points a rounding error apart.
        self.rounding = 1e-12 if len(self.points) and self.norm is None else 0.0

    def measure(self, differences: Floats) -> Floats:
        """Return the cost of coordinate differences of shape (dimension, count), under a norm."""
        sizes = np.abs(differences)
        if self.norm != 2:
            return sizes.sum(axis=0) if self.norm == 1 else sizes.max(axis=0)
        squares = np.square(sizes, out=sizes).sum(axis=0)
        return squares if self._power == 2 else np.sqrt(squares)

    def _compute_named_block(self, rows: Ints, columns: Ints) -> Floats:
        if self._matrix is not None:
            return self._matrix[np.ix_(rows, columns)]
        name = self._name if self.norm is None or self._power == 2 else _CDIST_NAMES[self.norm]
        return cdist(self.points[rows], self.points[columns], name)

    def compute_block(self, sources: Ints, destinations: Ints) -> Floats:
        rows, columns = self.base_index[sources], self.base_index[destinations]
        return self._fill_unlocated(self._compute_named_block(rows, columns), sources[:, None], destinations)

    def compute_pairs(self, sources: Ints, destinations: Ints) -> Floats:
        if self.is_discrete:
            return (sources != destinations).astype(float)
        rows, columns = self.base_index[sources], self.base_index[destinations]
        if self._matrix is not None:
            distances = self._matrix[rows, columns]
        elif self.norm is not None:
            distances = self.measure(self.points.T.take(rows, axis=1) - self.points.T.take(columns, axis=1))
        else:
            distances = np.empty(len(rows))
            for start in range(0, len(rows), _PAIRED_BLOCK):
                block = slice(start, start + _PAIRED_BLOCK)
                distances[block] = self._compute_named_block(rows[block], columns[block]).diagonal()
        return self._fill_unlocated(distances, sources, destinations)

    def _fill_unlocated(self, distances: Floats, sources: Ints, destinations: Ints) -> Floats:
        if self.base_index.min() >= 0:
            return distances
        is_unlocated = (self.base_index[sources] < 0) | (self.base_index[destinations] < 0)
        return np.where(is_unlocated, self.diameter * (sources != destinations), distances)

    @cached_property
    def tree(self) -> BoxTree:
        return BoxTree(self.points)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between named states, or 1 if that is 0."""
        if self.is_discrete:
            return 1.0
        if self._matrix is not None:
            return float(self._matrix.max()) or 1.0
        candidates = np.arange(len(self.points))
        if self.norm is not None:
            # The claimed diameter only prunes points. If it is wrong, the result differs from it.
            low, high = self.points.min(axis=0), self.points.max(axis=0)
            bounds = self.measure(np.maximum(self.points - low, high - self.points).T)
            candidates = np.flatnonzero(bounds >= min(self._claimed_diameter, bounds.max()) * (1 - 1e-9))
        blocks = np.array_split(candidates, min(len(candidates), 1 + len(candidates) ** 2 // _BLOCK_ENTRIES))
        return max(float(self._compute_named_block(block, candidates).max()) for block in blocks) or 1.0


def _whiten(points: Floats, name: str) -> Floats:
    """Like `cdist(points, points, name)`, estimate the covariance from two copies of the points."""
    if name not in ("seuclidean", "mahalanobis"):
        return points
    centered = points - points.mean(axis=0)
    standardized = centered / np.sqrt(np.square(centered).sum(axis=0) / (len(points) - 0.5))
    if name == "seuclidean":
        return standardized
    return np.linalg.qr(standardized).Q * np.sqrt(len(points) - 0.5)

"""A hierarchy of bounding boxes, for branch and bound over the destinations."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints

FAN_OUT = 4


class BoxTree:
    """A complete k-d tree. `low[level]` and `high[level]` have the shape (dimension, child, parent)."""

    def __init__(self, points: Floats) -> None:
        depth = max(1, int(np.ceil(np.log(len(points)) / np.log(FAN_OUT))))
        # Repeating points fills the tree without enlarging any box.
        order = np.arange(FAN_OUT**depth)[None] * len(points) // FAN_OUT**depth
        while order.shape[1] > 1:
            coordinates = points.T.take(order, axis=1)
            axis = np.ptp(coordinates, axis=2).argmax(axis=0)
            halves = coordinates[axis, np.arange(len(order))].argpartition(order.shape[1] // 2)
            order = np.take_along_axis(order, halves, 1).reshape(2 * len(order), -1)
        self._order, self._depth, self._point_count = order.ravel(), depth, len(points)
        self.low, self.high = (self._reduce(x, points.T[:, self._order]) for x in (np.minimum, np.maximum))

    def _reduce(self, operation: np.ufunc, by_leaf: Floats) -> list[Floats]:
        levels = []
        for _ in range(self._depth):
            levels.append(by_leaf.reshape(*by_leaf.shape[:-1], -1, FAN_OUT).swapaxes(-1, -2).copy())
            by_leaf = operation.reduce(levels[-1], axis=-2)
        return levels[::-1]

    def compute_maxima(self, point_index: Ints, targets: Floats) -> list[Floats]:
        """Return the largest target in each node, by level, in the shape (child, parent)."""
        by_point = np.full(self._point_count + 1, -np.inf)
        np.maximum.at(by_point, point_index, targets)
        return self._reduce(np.maximum, by_point[self._order])

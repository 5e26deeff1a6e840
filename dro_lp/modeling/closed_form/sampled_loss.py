"""A piecewise-linear loss at many samples, and its subgradient in the variables of its coefficients."""

from collections.abc import Callable

import numpy as np

from dro_lp.core.arrays import Floats, sum_by_group
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.piecewise import PiecewiseLinear

# Maps a weight for each sample to the subgradient of the weighted sum of the losses.
type Subgradient = Callable[[Floats], Floats]


class SampledLoss:
    """`function` is a tree with unit weights. `locate` maps a coefficient to `factor · values[index]`.

    The affine parts are numbered so that each branch follows the part that contains its maximum.
    """

    def __init__(
        self, function: PiecewiseLinear, samples: Floats, locate: Callable[[Coefficient], tuple[float, int]]
    ) -> None:
        parts, self._maxima = [function], []
        for index, part in enumerate(parts):
            for maximum in part.maxima:
                self._maxima.append((index, len(parts), len(parts) + len(maximum.branches)))
                parts += maximum.branches
        self._function, self._parts, self._coordinates = function, parts, sorted(function.coordinates)
        table = [
            [locate(part.intercept), *(locate(part.slopes.get(j, 0.0)) for j in self._coordinates)]
            for part in parts
        ]
        self._factors, indices = np.moveaxis(np.array(table, float), -1, 0)
        self._indices = indices.astype(np.intp)
        self._columns = np.vstack((np.ones(len(samples)), samples.T[self._coordinates]))

    def build_function(self, values: Floats) -> PiecewiseLinear:
        """Return the numeric loss at `values`."""
        rows = dict(zip(self._parts, (self._factors * values[self._indices]).tolist(), strict=True))
        columns = {j: column for column, j in enumerate(self._coordinates, 1)}
        return self._function.map_parts(
            lambda part: (rows[part][0], {j: rows[part][columns[j]] for j in part.slopes})
        )

    def evaluate(self, values: Floats, displacements: Floats | None = None) -> tuple[Floats, Subgradient]:
        """Return the losses at the displaced samples, and the subgradient from their active pieces."""
        steps = 0 if displacements is None else np.insert(displacements.T[self._coordinates], 0, 0, axis=0)
        return self._evaluate(values, self._columns if displacements is None else self._columns + steps)

    def differentiate_ray_slope(self, values: Floats, direction: Floats) -> Floats:
        """Return a subgradient of the limit of the slope along `direction`."""
        return self._evaluate(values, np.append(0, direction[self._coordinates])[:, None])[1](np.ones(1))

    def compute_initial_subgradients(self, weights: Floats) -> list[Floats]:
        """Return the gradients of the mean if every maximum takes its first branch, and its last."""
        priorities = np.outer(2.0 ** -np.arange(len(self._factors)), [1, -1])
        masks = self._combine_parts(priorities)[1].T
        return [self._sum_by_variable(np.outer(mask, self._columns @ weights)) for mask in masks]

    def _evaluate(self, values: Floats, columns: Floats) -> tuple[Floats, Subgradient]:
        losses, is_active = self._combine_parts((self._factors * values[self._indices]) @ columns)
        return losses, lambda weights: self._sum_by_variable((is_active * weights) @ columns.T)

    def _sum_by_variable(self, gradient: Floats) -> Floats:
        size = int(self._indices.max()) + 1
        return sum_by_group(self._indices.ravel(), (self._factors * gradient).ravel(), size)

    def _combine_parts(self, parts: Floats) -> tuple[Floats, Floats]:
        """Overwrite `parts[part, sample]`. Return the losses, and 1 where a part is in the active piece."""
        is_active = np.ones(parts.shape)
        for parent, start, stop in reversed(self._maxima):
            largest, is_unassigned = parts[start:stop].max(axis=0), is_active[stop - 1]
            for branch in range(start, stop - 1):
                is_active[branch] = is_unassigned * (parts[branch] == largest)
                is_unassigned -= is_active[branch]
            parts[parent] += largest
        for parent, start, stop in self._maxima:
            if parent:
                is_active[start:stop] *= is_active[parent]
        return parts[0], is_active

"""A lower confidence bound on the mean of a nonnegative variable Z, by empirical likelihood.

The smallest mean among the distributions whose log-likelihood is within c of the sample's is, by duality,

    max over a > 0 of   exp(mean log(a + Z) − c / n) − a.

Equivalently, a bet of a share 1 / (a + m) on Z − m gains c nats against any smaller mean m. Z enters through
its logarithm, so an outlier that dominates the sample variance has little effect.
"""

from collections.abc import Callable

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.ope.intervals.clusters import compute_normal_quantile

# A bin is the exponent and the first mantissa bit of a float64, so its values are within a factor of 1.5.
_BIN_SHIFT = 51
_GRID_SIZE, _REFINEMENT_COUNT = 24, 4


class Histogram:
    """The count, sum and sum of squares of the values in each bin. Its size is independent of the log's."""

    def __init__(self) -> None:
        self._moments = np.zeros((3, 1 << (63 - _BIN_SHIFT)))

    def add(self, values: Floats, count: Floats) -> None:
        """`values` may be negative only by rounding."""
        values = np.abs(values)
        bins = values.view(np.int64) >> _BIN_SHIFT
        for moment in self._moments:
            np.add.at(moment, bins, count)
            count = count * values

    def bound_mean(self, alpha: float, normal_margin: float, estimate: float) -> float:
        """Return the lower end of a two-sided interval at level `alpha`.

        c is z² / 2, times the design effect by which the cluster-robust `normal_margin` exceeds that of
        independent values. One further value of 0 allows for small values that the sample lacks. If a
        better `estimate` is below the sample mean, the likelihood is taken relative to that estimate's.
        """
        count, total, squares = self._moments[:, self._moments[0] > 0]
        if not total.any():
            return 0.0
        # Two equally likely values reproduce each bin's mean and variance.
        mean, size = total / count, count.sum()
        deviation = np.sqrt((squares / count - mean**2).clip(0))
        values, weights = np.append(mean - deviation, mean + deviation), np.tile(count / 2, 2)
        variance = weights @ (values - total.sum() / size) ** 2 / size**2
        is_constant = np.ptp(values) <= 1e-6 * values.max()
        threshold = (
            max(compute_normal_quantile(alpha) ** 2, 0 if is_constant else normal_margin**2 / variance) / 2
        )

        extent = values[values > 0].min() / (size + 1) / 100, values.max() * (size + 1)

        def sum_logarithms(shifts: Floats) -> Floats:
            ratios: Floats = values / shifts[:, None]
            logarithms: Floats = np.log1p(ratios)
            return logarithms @ weights

        threshold += _maximize(lambda a: sum_logarithms(a) - (size + 1) * np.log1p(estimate / a), *extent)
        return _maximize(lambda a: a * np.expm1((sum_logarithms(a) - threshold) / (size + 1)), *extent)


def _maximize(function: Callable[[Floats], Floats], low: float, high: float) -> float:
    """Return the maximum of a unimodal `function` on [`low`, `high`], or 0 if that is larger."""
    for _ in range(_REFINEMENT_COUNT):
        grid = np.geomspace(low, high, _GRID_SIZE)
        best = int((values := function(grid)).argmax())
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, _GRID_SIZE - 1)]
    return max(float(values[best]), 0.0)

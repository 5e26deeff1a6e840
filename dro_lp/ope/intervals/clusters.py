"""Cluster-robust variance. A cluster is a value of the log's cluster column, or otherwise an episode."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.mdp.log import Log
from dro_lp.mdp.row_batch import RowBatch

# A few long trajectories cannot determine the variance between episodes, so it gets no fewer than this.
_MIN_EPISODE_DEGREES = 4


def compute_normal_quantile(alpha: float) -> float:
    """Return the z with P(|Z| > z) = `alpha`."""
    return -NormalDist().inv_cdf(alpha / 2)


class ClusterVariance(NamedTuple):
    variance: float
    degrees_of_freedom: float

    def compute_margin(self, alpha: float, known_variance: float = 0.0) -> float:
        """Return a two-sided margin: a normal quantile on `known_variance`, a t quantile on any excess."""
        margin = compute_normal_quantile(alpha) * math.sqrt(known_variance)
        if self.variance <= known_variance:
            return margin
        from scipy.special import stdtrit

        quantile = float(stdtrit(self.degrees_of_freedom, alpha / 2))
        return math.hypot(margin, quantile * math.sqrt(self.variance - known_variance))


class ClusterSums:
    """Accumulates the sums of several columns within each cluster, and their second moments."""

    def __init__(self, log: Log, column_count: int) -> None:
        if log.cluster_count == 1:
            raise InputError("The cluster column has only one value. Read the log with cluster=None.")
        # The last column is the leverage.
        self._sums = np.zeros((column_count + 1, log.cluster_count))
        self._gram, self._fourth_moment = np.zeros((column_count + 1, column_count + 1)), 0.0
        self._min_degrees = 1 if log.cluster_count else _MIN_EPISODE_DEGREES

    def add(self, batch: RowBatch, columns: Sequence[Floats], leverage: Floats) -> None:
        """Add rows, already multiplied by `batch.count`. `leverage` is proportional to a row's deviation."""
        if batch.cluster is not None:
            for sums, column in zip(self._sums, (*columns, leverage), strict=True):
                np.add.at(sums, batch.cluster, column)
            return
        # A count on an episode's first row represents that many independent episodes.
        multiplicity = batch.count[batch.first_rows]
        sums = np.array([np.add.reduceat(column, batch.first_rows) for column in (*columns, leverage)])
        self._gram += sums / multiplicity @ sums.T
        self._fourth_moment += float((sums[-1] ** 2 / multiplicity) ** 2 @ (1 / multiplicity))

    def compute_variance(self, coefficients: Sequence[float] | Floats) -> ClusterVariance:
        """Return the variance of the total of a linear combination of the columns that has mean zero.

        The degrees of freedom come from the effective number of clusters, (Σ h²)² / Σ h⁴ for leverages h.
        """
        gram = self._gram + self._sums @ self._sums.T
        fourth_moment = self._fourth_moment + float((self._sums[-1] ** 4).sum())
        degrees = max(gram[-1, -1] ** 2 / fourth_moment - 1 if fourth_moment else 0, self._min_degrees)
        variance = max(float(coefficients @ gram[:-1, :-1] @ np.asarray(coefficients)), 0)
        return ClusterVariance(variance * (degrees + 1) / degrees, degrees)

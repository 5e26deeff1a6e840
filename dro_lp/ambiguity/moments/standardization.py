"""The input of the methods for a moment set: its conditions in standard coordinates."""

from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.validation import check_limit


class StandardMoments:
    """The conditions `‖E z‖ ≤ shift_bound` and `E z zᵀ ⪯ moment_bound · second_moment`.

    The coordinates are `z = (ξ − mean) @ transform`. If `is_exact`, both conditions are equalities.
    """

    def __init__(
        self, points: Floats, mean: Floats, covariance: Floats | None, gammas: tuple[float, float] | None
    ) -> None:
        self.size, self.dimension = points.shape
        self.is_exact, (gamma_1, gamma_2) = gammas is None, gammas or (0.0, 1.0)
        self.pairs = (
            [] if covariance is None else list(combinations_with_replacement(range(self.dimension), 2))
        )
        entry_count = self.size * (self.dimension + len(self.pairs))
        check_limit(
            "The number of support points × moments", entry_count, MAX_ARRAY_ENTRIES / 4, "Use fewer points."
        )
        # The mean of a constant coordinate has a rounding error, which scaling must not turn into data.
        centred, rounding = points - mean, 1e-14 * np.abs(mean)
        centred[np.abs(centred) <= rounding] = 0
        unit = np.zeros(self.dimension) if covariance is None else np.abs(covariance.diagonal()) ** 0.5
        for j in np.flatnonzero(unit <= rounding):
            unit[j] = np.median(np.abs(centred[centred[:, j] != 0, j])) if centred[:, j].any() else 1
        self.transform, self.second_moment = np.diag(1 / unit), np.empty((0, 0))
        if covariance is not None:
            self.second_moment = covariance / np.outer(unit, unit)
        if not self.is_exact:
            variances, axes = np.linalg.eigh(self.second_moment)
            self.transform = self.transform @ (axes / np.sqrt(variances)) @ axes.T
            self.second_moment = np.eye(self.dimension)
        self.points = centred / unit if self.is_exact else centred @ self.transform
        # A bound that no distribution can reach is reduced, which leaves the set unchanged.
        self.moment_bound = min(gamma_2, 1 + 2 * float((self.points**2).sum(axis=1).max()))
        self.shift_bound = min(gamma_1, 2 * self.moment_bound) ** 0.5
        freeze_arrays(self)

    @cached_property
    def features(self) -> Floats:
        """A row for each point: z, then z_a z_b for each of `pairs`."""
        z = self.points
        return np.column_stack([z, *(z[:, a] * z[:, b] for a, b in self.pairs)])

    @cached_property
    def targets(self) -> Floats:
        """The expectation of each feature: exact, or at the ellipsoid's centre and the matrix bound."""
        second_moments = [self.moment_bound * self.second_moment[pair] for pair in self.pairs]
        return np.concatenate((np.zeros(self.dimension), second_moments))

    def compute_psd_slack(self, distribution: Floats) -> Floats:
        """Return the bound on the second moment less the second moment of `distribution`."""
        return self.moment_bound * self.second_moment - self.points.T @ (distribution[:, None] * self.points)

    def convert_multipliers(self, multipliers: Floats) -> Floats:
        """Return q and the flattened Q of `q·x + xᵀ Q x = multipliers · features`, where x = ξ − mean."""
        matrix = np.zeros((self.dimension, self.dimension))
        for (a, b), multiplier in zip(self.pairs, multipliers[self.dimension :], strict=True):
            matrix[a, b] = matrix[b, a] = multiplier if a == b else multiplier / 2
        return np.append(
            self.transform @ multipliers[: self.dimension], self.transform @ matrix @ self.transform.T
        )


def make_empty_set_error() -> InputError:
    return InputError(
        "The MomentSet is empty: no distribution on support has this mean and covariance. "
        "Add points further from or nearer to the mean, or allow for error with gamma_1 and gamma_2."
    )

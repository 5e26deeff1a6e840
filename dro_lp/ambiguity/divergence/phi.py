"""The input of the methods for a divergence ball: the weights, the radius and the function φ."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints


class DivergenceData:
    """The distributions p with `Σ_k w_k φ(p_k / w_k) ≤ radius`."""

    weights: Floats
    radius: float
    divergence: str
    # The samples that can have positive probability.
    support_indices: Ints

    @property
    def is_smooth(self) -> bool:
        """Whether φ is differentiable and superlinear, as for KL and χ²."""
        return self.divergence != "total_variation"

    def compute_phi(self, ratio: Floats) -> Floats:
        """Evaluate a smooth φ."""
        if self.divergence == "chi2":
            return (ratio - 1) ** 2
        return ratio * np.log(np.maximum(ratio, np.finfo(float).tiny)) - (ratio - 1)

    def compute_divergence(self, distribution: Floats) -> float:
        """Return the divergence of `distribution` from `weights`."""
        if not self.is_smooth:
            return float(np.abs(distribution - self.weights).sum() / 2)
        if distribution[self.weights == 0].any():
            return np.inf
        weights = self.weights[self.support_indices]
        return float(weights @ self.compute_phi(distribution[self.support_indices] / weights))

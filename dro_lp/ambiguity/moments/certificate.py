"""Membership in a moment set, and its dual function, from the raw inputs.

With x_k = ξ_k − mean and covariance Σ, for every vector q and symmetric matrix Q (Q ⪰ 0 for Delage-Ye),

    max E[l] ≤ max_k (l_k − q·x_k − x_kᵀ Q x_k) + γ₂ ⟨Q, Σ⟩ + √(γ₁ qᵀ Σ q)

Exact moments have γ₁ = 0 and γ₂ = 1.
"""

import numpy as np

from dro_lp.ambiguity.certificate import SetCertificate
from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.transport.plan import Optimum


def certify_moments(
    points: Floats,
    mean: Floats,
    covariance: Floats | None,
    gammas: tuple[float, float] | None,
    loss: Floats,
    optimum: Optimum,
) -> SetCertificate:
    x, p = points - mean, optimum.distribution
    x[np.abs(x) <= 1e-14 * np.abs(mean)] = 0  # Equal to the mean up to rounding.
    q, Q = optimum.multipliers[: len(mean)], optimum.multipliers[len(mean) :].reshape(len(mean), -1)
    if covariance is not None and gammas is not None:
        return _certify_delage_ye(x, np.linalg.cholesky(covariance), gammas, loss, p, q, Q)
    # Each coordinate is measured against its mean absolute deviation under p, which no outlier inflates.
    deviations = np.abs(x)
    min_deviation = deviations.min(axis=0, where=deviations > 0, initial=np.inf)
    scale = np.maximum(
        p @ deviations, np.where(min_deviation < np.inf, min_deviation, np.abs(mean) + (mean == 0))
    )
    checks = [Check("mean", float(np.abs(p @ x / scale).max()), TOLERANCE)]
    if covariance is None:
        return SetCertificate(checks, float((loss - x @ q).max()))
    scale = np.maximum(scale, np.abs(covariance.diagonal()) ** 0.5)
    error = (x.T * p @ x - covariance) / np.outer(scale, scale)
    checks.append(Check("covariance", float(np.abs(error).max()), TOLERANCE))
    return SetCertificate(checks, _maximize_residual(x, loss, q, Q) + float(np.vdot(Q, covariance)))


def _certify_delage_ye(
    x: Floats, factor: Floats, gammas: tuple[float, float], loss: Floats, p: Floats, q: Floats, Q: Floats
) -> SetCertificate:
    """Work in the coordinates that the Cholesky `factor` of the covariance whitens."""
    z, q, Q = x @ np.linalg.inv(factor).T, factor.T @ q, factor.T @ Q @ factor
    # No distribution exceeds these caps, so they leave the set unchanged.
    gamma_2 = min(gammas[1], float(np.einsum("ka,ka->k", z, z).max()))
    max_shift = min(gammas[0], gamma_2) ** 0.5
    max_second_moment = np.linalg.eigvalsh(z.T * p @ z)[-1]
    checks = [
        Check("mean", max(float(np.linalg.norm(p @ z)) - max_shift, 0), TOLERANCE * max(1, max_shift)),
        Check("covariance", max(float(max_second_moment) - gamma_2, 0), TOLERANCE * max(1, gamma_2)),
    ]
    Q = Q + max(0, -np.linalg.eigvalsh(Q)[0]) * np.eye(len(q))
    bound = _maximize_residual(z, loss, q, Q) + gamma_2 * np.trace(Q) + max_shift * np.linalg.norm(q)
    return SetCertificate(checks, float(bound))


def _maximize_residual(x: Floats, loss: Floats, q: Floats, Q: Floats) -> float:
    return float((loss - np.einsum("ka,ka->k", x @ Q + q, x)).max())

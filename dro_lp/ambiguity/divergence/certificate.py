"""Membership in a divergence ball, and its dual function, from the raw inputs.

For every λ > 0 and η, `max E[l] ≤ λθ + g`, where g is

    KL                λ ln Σ_k w_k exp(l_k / λ)
    χ²                η + Σ_k w_k (e_k + e_k² / 4λ),   with e_k = max(l_k − η, −2λ)
    total variation   Σ_k w_k max(l_k, max l − λ)
"""

import math

import numpy as np

from dro_lp.ambiguity.certificate import MULTIPLIER_MARGIN, SetCertificate
from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.transport.plan import Optimum


def certify_distribution(
    divergence: str, weights: Floats, radius: float, loss: Floats, optimum: Optimum
) -> SetCertificate:
    p, multiplier = optimum.distribution, float(optimum.multipliers[0]) * MULTIPLIER_MARGIN
    checks, max_moved_mass = [], radius
    if divergence != "total_variation":
        max_moved_mass = math.sqrt(radius)  # By Pinsker's inequality, and since KL ≤ χ².
        if not (has_weight := weights > 0).all():
            checks.append(Check("probability of samples with weight 0", float(p[~has_weight].sum()), 0))
            p, weights, loss = p[has_weight], weights[has_weight], loss[has_weight]
    violation = np.maximum(_compute_divergence(divergence, p, weights) - radius, 0)
    checks.append(Check("divergence", float(violation), TOLERANCE * (radius + math.sqrt(radius)) + 1e-12))
    # These two bounds are the limits of the dual function as λ tends to 0 and to infinity.
    max_loss = float(loss.max())
    bound = min(max_loss, float(weights @ loss) + min(max_moved_mass, 1) * (max_loss - float(loss.min())))
    if 0 < multiplier < math.inf:
        with np.errstate(over="ignore"):
            inner = _maximize_lagrangian(
                divergence, weights, loss, multiplier, float(optimum.multipliers[-1])
            )
        bound = min(bound, multiplier * radius + inner)
    return SetCertificate(checks, bound)


def _compute_divergence(divergence: str, p: Floats, weights: Floats) -> float:
    if divergence == "kl":
        return float(p @ np.log(np.maximum(p / weights, 1e-300)) - p.sum() + weights.sum())
    difference = p - weights
    return float(
        difference @ (difference / weights) if divergence == "chi2" else np.abs(difference).sum() / 2
    )


def _maximize_lagrangian(
    divergence: str, weights: Floats, loss: Floats, multiplier: float, level: float
) -> float:
    """Return g. `level` is η, which only χ² uses."""
    max_loss = float(loss.max())
    if divergence == "total_variation":
        return float(weights @ np.maximum(loss, max_loss - multiplier))
    if divergence == "chi2":
        excess = np.maximum(loss - level, -2 * multiplier)
        return level + float(weights @ (excess * (1 + excess / (4 * multiplier))))
    # At a small radius λ is large, and the logarithm of a sum near 1 would lose precision.
    if max_loss < multiplier and (mean := float(weights @ np.expm1(loss / multiplier))) > -0.5:
        return multiplier * math.log1p(mean)
    return max_loss + multiplier * math.log(weights @ np.exp((loss - max_loss) / multiplier))

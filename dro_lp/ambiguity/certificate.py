"""The primal-dual certificate of a worst-case expectation, in the user's units.

A value is optimal if a distribution in the set attains it and the dual function, at some multipliers, does
not exceed it. Each set evaluates its own membership conditions and dual function.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check, Verification
from dro_lp.transport.plan import Optimum

DUALITY_GAP = "duality gap"
# Multipliers are inflated by this factor, so that rounding never makes a large, unaffordable loss profitable.
MULTIPLIER_MARGIN = 1 + 1e-11
# The relative rounding error of a weighted sum.
_ROUNDING = 2e-14


@dataclass(frozen=True)
class SetCertificate:
    """Membership checks, and an upper bound on `E[loss]` that is a sum of terms of size `bound_magnitude`."""

    checks: Sequence[Check]
    upper_bound: float
    bound_magnitude: float = 0.0
    notes: Sequence[str] = ()


def compute_value_tolerance(loss: Floats, distribution: Floats, value: float) -> float:
    """Return the allowed error of `value`. It depends only on the losses that have positive probability.

    The tolerance is relative to `value`, or to the median loss where the expectation cancels. An offset that
    all losses share is excluded, apart from its rounding error.
    """
    magnitudes = np.abs(loss)
    mean_magnitude, scale = float(distribution @ magnitudes), abs(value)
    if scale < mean_magnitude / 2:
        scale = max(scale, float(np.median(magnitudes[(distribution > 0) & (loss != 0)])))
    offset = min(max(0.0, loss.min()), loss.max())
    scale = min(scale, float(distribution @ np.abs(loss - offset)) if offset else mean_magnitude)
    min_magnitude = float(magnitudes.min(where=magnitudes > 0, initial=magnitudes.max()))
    return TOLERANCE * scale + _ROUNDING * mean_magnitude + 1e-12 * min_magnitude


def certify_expectation(
    loss: Floats, sense: str, optimum: Optimum, certify_set: Callable[[Floats, Optimum], SetCertificate]
) -> Verification:
    """Check that `optimum.value` is the maximum or minimum of `E[loss]`, as `sense` says."""
    distribution = optimum.distribution
    # Relative to the claimed value, both the primal and the dual objective should be 0.
    excess = loss - optimum.value if sense == "max" else optimum.value - loss
    certificate = certify_set(excess, optimum)
    tolerance = compute_value_tolerance(loss, distribution, optimum.value)
    gap = float(np.minimum(certificate.upper_bound, excess.max()))
    checks = [
        Check(
            "total probability", float(abs(distribution.sum() - 1) - min(distribution.min(), 0)), TOLERANCE
        ),
        *certificate.checks,
        Check("primal objective", float(distribution @ excess), tolerance),
        Check(DUALITY_GAP, abs(gap), tolerance + _ROUNDING * certificate.bound_magnitude),
    ]
    return Verification([], checks, certificate.notes)

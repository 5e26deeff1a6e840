"""The allowance for violations of the Markov model that are too weak for a specification test to reject.

Each test's shift is a noisy estimate of the bias. A bound moves outwards by a multiple of the part of the
shift that exceeds a threshold. No interval can be efficient under the model and also cover under every
violation, so the threshold fixes the expected increase in width on a log that satisfies the model.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist

from dro_lp.ope.intervals.specification import TestStatistic

# A shift corrects for one cause at a time, so the total bias is often three or four times as large.
SHIFT_MULTIPLE = 4.0
# As shares of the margin: one test's expected allowance under the model, and the shift that is negligible.
EXPECTED_ALLOWANCE, MIN_THRESHOLD = 0.125, 0.2
# A larger shift is rejected anyway. Allowing for it could make a bound infinite before the test reports it.
_MAX_Z = 5.0


def compute_allowance(tests: Iterable[TestStatistic], sign: float, margin: float) -> float:
    """Return the amount to add to `margin` for the bound in the direction `sign`."""
    excess = 0.0
    for test in tests:
        deviation = math.sqrt(test.variance)
        shift = min(sign * test.shift, max(_MAX_Z * deviation, margin))
        if test.widens_interval and shift > MIN_THRESHOLD * margin > 0:
            excess = max(excess, shift - _solve_threshold(deviation, margin))
    return SHIFT_MULTIPLE * excess


def _solve_threshold(deviation: float, margin: float) -> float:
    """Return the t at which SHIFT_MULTIPLE × E max(N(0, deviation²) − t, 0) = EXPECTED_ALLOWANCE × margin.

    That expectation is convex and decreasing, so Newton's method converges from below.
    """
    normal, threshold = NormalDist(0, deviation), MIN_THRESHOLD * margin
    for _ in range(20 * (deviation > 0)):
        tail = normal.cdf(-threshold)
        expectation = deviation**2 * normal.pdf(threshold) - threshold * tail
        excess = expectation - EXPECTED_ALLOWANCE * margin / SHIFT_MULTIPLE
        if excess <= 0:
            break
        threshold += excess / tail
    return threshold

"""When an iteration has converged, by ‖v − v*‖ ≤ amplification · ‖T v − v‖.

A state's residual must be negligible against the answer d0·v, or explained by the rounding error of that
state's own terms. One state with a huge value therefore loosens the test for no other state.
"""

from collections.abc import Callable

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.core.verification import TOLERANCE
from dro_lp.ope.robust_mdp import RobustMDP

ACCURACY = 1e-9
_EPSILON = float(np.finfo(float).eps)
# Relative rounding errors of one state's update: the usual one, and the largest that is accepted.
_ROUNDING, _MAX_ROUNDING = 4 * _EPSILON, 2e-13


class StoppingRule:
    """`expected_ratio` is the largest ratio of successive residuals that still counts as progress."""

    def __init__(self, mdp: RobustMDP, accuracy: float = ACCURACY, expected_ratio: float = 0.5) -> None:
        self._mdp, self._accuracy, self._expected_ratio = mdp, accuracy, expected_ratio
        self._rounding = _ROUNDING
        self.residual, self.tolerance = np.inf, 0.0

    def filter_residuals(
        self, change: Floats, values: Floats, amplification: float, compute_magnitude: Callable[[], Floats]
    ) -> Floats | None:
        """Return `change` = T v − v without the entries that rounding explains, or None on convergence.

        `compute_magnitude` returns the sum of the absolute terms of each state's update.
        """
        mdp, size = self._mdp, np.abs(change)
        answer = max(abs(float(mdp.initial @ values)), _EPSILON * mdp.smallest_reward / self._accuracy)
        previous, self.residual = self.residual, float(size.max())
        self.tolerance = self._accuracy * answer / amplification
        if self.residual <= self.tolerance:
            return None
        is_stalled = self.residual >= self._expected_ratio * previous
        if not is_stalled and self.residual > _MAX_ROUNDING * np.abs(values).max():
            return change

        magnitude = compute_magnitude()
        if is_stalled and size[size.argmax()] <= _MAX_ROUNDING * magnitude[size.argmax()]:
            self._rounding = _MAX_ROUNDING
        is_rounding = size <= self._rounding * magnitude
        if size.max(where=~is_rounding, initial=0) > self.tolerance:
            return np.where(is_rounding, 0, change)
        if (amplification * size > max(TOLERANCE, self._accuracy) * np.maximum(magnitude, answer)).any():
            raise SolveError(
                f"discount={mdp.discount!r} is too close to 1 to certify an answer in double precision. "
                "Use a smaller discount or a horizon."
            )
        return None

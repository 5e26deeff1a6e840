"""An asymptotic confidence sequence: the calibrated interval with a normal-mixture boundary in place of z."""

import math

from dro_lp.ope.intervals.calibrated import CalibratedMethod
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import DifferencePlan, IntervalMethod, IntervalPlan

# ρ², which must not depend on the data. The boundary is lowest near 800 rows, and flat far beyond that.
MIXTURE_VARIANCE = 0.01


class AnytimeMethod(IntervalMethod):
    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        row_count = value.evaluator.data.arguments.log.rows
        return CalibratedMethod().plan_interval(value, compute_pointwise_alpha(alpha, row_count))

    def plan_difference(self, difference: Estimand, alpha: float) -> DifferencePlan:
        row_count = difference.evaluator.data.arguments.log.rows
        return CalibratedMethod().plan_difference(difference, compute_pointwise_alpha(alpha, row_count))


def compute_pointwise_alpha(alpha: float, row_count: float) -> float:
    """Return the level whose normal quantile is sqrt((1 + 1 / nρ²) ln((1 + nρ²) / α²))."""
    information = max(row_count, 1) * MIXTURE_VARIANCE
    boundary = math.sqrt((1 + 1 / information) * math.log((1 + information) / alpha**2))
    return max(math.erfc(boundary / math.sqrt(2)), 1e-200)

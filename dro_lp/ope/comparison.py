"""An interval for the difference between the values of two policies."""

import math
from collections.abc import Sequence
from functools import partial

from dro_lp.core.report import Records
from dro_lp.ope.estimate import PointEstimate, compute_estimate
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.interval_report import IntervalReport, Json
from dro_lp.ope.intervals.doubly_robust.estimator import DoublyRobustEstimator
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import Bounds
from dro_lp.ope.intervals.model_check import check_model
from dro_lp.ope.intervals.registry import INTERVAL_METHODS
from dro_lp.ope.policy_interval import PolicyInterval


class Comparison(IntervalReport):
    """The target's value minus the baseline's. Print it for a report.

    Attributes
    ----------
    lower, estimate, upper : float
        In the same units as the problem's result.
    verdict : {"better", "worse", "undecided"}
        With costs, a negative difference is better.
    imputed_share : float
        The larger of the two policies' shares of steps whose outcome `estimate` imputes.
    notes : sequence of str
        Remarks on the construction and the specification tests.

    Examples
    --------
    >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
    >>> comparison = dro.OffPolicyEvaluation(log, [1], 0).compare([0])
    >>> comparison.estimate, comparison.verdict
    (0.5, 'better')
    """

    notes: Sequence[str] = ()

    @property
    def verdict(self) -> str:
        """Whether the target is "better" or "worse" than the baseline, or "undecided".

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [1], 0).compare([1]).verdict
        'undecided'
        """
        if self.lower <= 0 <= self.upper:
            return "undecided"
        return "better" if (self.lower > 0) == (self._data.arguments.quantity == "reward") else "worse"

    def sections(self) -> Sequence[str | Records]:
        verdict = f"The target is {self.verdict} than the baseline."
        if self.verdict == "undecided":
            verdict = "The interval contains 0, so the log does not show which policy is better."
        return [*self._format_summary("Target − baseline"), "\n".join([verdict, *self.notes])]

    def to_dict(self) -> dict[str, Json]:
        """Return the summary as plain values, ready for JSON.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [1], 0).compare([0]).to_dict()["verdict"]
        'better'
        """
        return super().to_dict() | {"verdict": self.verdict}


def compare_by_model(target: Evaluator, baseline: Evaluator) -> Comparison:
    arguments, notes = target.data.arguments, []
    difference = Estimand.from_evaluator(target).subtract(Estimand.from_evaluator(baseline))
    plan = INTERVAL_METHODS[arguments.guarantee].plan_difference(difference, arguments.alpha)
    bounds = plan.direct or Bounds(-math.inf, math.inf)
    if plan.target and plan.baseline:
        first, second = map(PolicyInterval, difference.operands, (plan.target, plan.baseline), strict=True)
        bounds = Bounds(
            max(bounds.lower, first.compute_bound("lower") - second.compute_bound("upper")),
            min(bounds.upper, first.compute_bound("upper") - second.compute_bound("lower")),
        )
    if plan.direct is None:
        notes.append("Each policy has its own worst case, so the noise that they share does not cancel.")
    if arguments.confidence is not None:
        model_check = check_model(difference, plan.model_bounds or bounds)
        if not arguments.assume_markov:
            model_check.raise_if_rejected("the interval for the difference")
        notes += [model_check.summarize()] if model_check.results else []
    comparison = Comparison(
        target.data, bounds, partial(_estimate_difference, target, baseline), is_tabular=True
    )
    comparison.notes = notes
    return comparison


def _estimate_difference(target: Evaluator, baseline: Evaluator) -> PointEstimate:
    first, second = compute_estimate(target), compute_estimate(baseline)
    return PointEstimate(first.value - second.value, max(first.imputed_share, second.imputed_share))


def compare_by_weighting(estimator: DoublyRobustEstimator) -> Comparison:
    return Comparison(
        estimator.data, estimator.compute_bounds(), estimator.compute_estimate, is_tabular=False
    )

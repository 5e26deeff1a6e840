"""The calibrated radius k / √n_s, with the smallest k that moves a bound by its statistical margin.

docs/guarantees.md gives the construction and its assumptions.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.errors import SolveError
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import OPPOSITE_BOUND_TYPE, Evaluator
from dro_lp.ope.intervals.clusters import compute_normal_quantile
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.given_radius import resolve_budget
from dro_lp.ope.intervals.influence import Term, compute_action_uncertainty, compute_uncertainty
from dro_lp.ope.intervals.method import Bounds, DifferencePlan, IntervalMethod, IntervalPlan
from dro_lp.ope.intervals.misspecification import compute_allowance
from dro_lp.ope.intervals.reward_range import check_inferred_range
from dro_lp.ope.robust_mdp import SIGN

# A Newton step aims slightly past the margin, so that a second one is seldom needed.
_NEWTON_TARGET, _MAX_OVERSHOOT = 1.005, 1.01
_MAX_ITERATIONS = 60


class Margin(NamedTuple):
    """`model` suffices if the Markov model holds. `total` also allows for weak violations of it."""

    total: float
    model: float


class CalibratedMethod(IntervalMethod):
    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        data = value.evaluator.data
        _check_reward_range(value)
        if data.arguments.radius is not None:
            value = replace(
                value, budget=resolve_budget(data.arguments.radius, data.space.named, data.sample_counts)
            )
        margins = {x: compute_margin(value, x, alpha) for x in SIGN}
        points = {x: calibrate_bound(value, x, margins[x].total) for x in SIGN}
        slack = {x: _compute_action_slack(value, points[x], x, margins[x].total, alpha) for x in SIGN}
        model_bounds = Bounds(
            *(value.solve_terms(x)[0].point.value + SIGN[x] * margins[x].model for x in SIGN)
        )
        return IntervalPlan({x: points[x].budget for x in SIGN}, points, slack, model_bounds=model_bounds)

    def plan_difference(self, difference: Estimand, alpha: float) -> DifferencePlan:
        """The two intervals are at the full level: the standard error of a difference is at most the sum."""
        if difference.evaluator.data.arguments.radius is not None:
            return super().plan_difference(difference, alpha)
        _check_reward_range(difference)
        margins = {x: compute_margin(difference, x, alpha) for x in SIGN}
        bounds = [difference.compute_value(x) + SIGN[x] * np.array(margins[x]) for x in SIGN]
        is_tighter = all(margins[x].total <= _bound_separate_margins(difference, x, alpha) for x in SIGN)
        target, baseline = (None if is_tighter else self.plan_interval(x, alpha) for x in difference.operands)
        return DifferencePlan(target, baseline, *map(Bounds, *bounds, strict=True))


def _bound_separate_margins(difference: Estimand, bound_type: str, alpha: float) -> float:
    """Return a lower bound on the sum of the distances that the two policies' own bounds would move."""
    parts = (compute_uncertainty([term], SIGN[bound_type]) for term in difference.solve_terms(bound_type))
    return sum(min(compute_normal_quantile(alpha) * math.sqrt(x.variance), x.reward_headroom) for x in parts)


def _check_reward_range(estimand: Estimand) -> None:
    if estimand.evaluator.data.rewards.inferred_assumption:
        for term in (term for bound_type in SIGN for term in estimand.solve_terms(bound_type)):
            check_inferred_range(term.evaluator.data, term.evaluator.compute_pair_occupancy(term.point))


def _compute_action_slack(
    value: Estimand, point: FixedPoint, bound_type: str, margin: float, alpha: float
) -> float:
    """Return the part of the logging policy's margin that no ball can supply, since balls fix the policy."""
    if not value.evaluator.is_logged:
        return 0.0
    (center,), sign, data = value.solve_terms(bound_type), SIGN[bound_type], value.evaluator.data
    distance = sign * (point.centered_value - center.point.centered_value)
    shortfall = margin * (1 - 1e-7) - distance
    if shortfall <= 0:
        return 0.0
    actions = compute_action_uncertainty(center, sign)
    sampling = compute_normal_quantile(alpha) * math.sqrt(actions.variance)
    slack = min(shortfall, math.hypot(sampling, math.log(2 / alpha) * actions.max_influence))
    # A policy with no actions compiles to the extreme over all policies and transitions.
    with suppress(SolveError):
        extreme = Evaluator(data, 0 * value.evaluator.policy).solve_nominal(bound_type)
        slack = min(slack, data.scale * float((sign * extreme.values).max()) - sign * point.centered_value)
    return max(slack, 0.0)


def compute_margin(estimand: Estimand, bound_type: str, alpha: float) -> Margin:
    """Return the allowance for sampling error, for rows that the log may lack, and for bias."""
    sign, analysis = SIGN[bound_type], estimand.analyze_rows(bound_type)
    uncertainty = compute_uncertainty(estimand.solve_terms(bound_type), sign)
    sampling = analysis.cluster_variance.compute_margin(alpha, uncertainty.variance)
    # The Cornish-Fisher term of a studentized mean, which matters most at the small levels of a ranking.
    skew_term = sign * analysis.skew * (2 * compute_normal_quantile(alpha) ** 2 + 1) / 6
    margin = max(math.hypot(sampling, math.log(2 / alpha) * uncertainty.max_influence), sampling + skew_term)
    if not estimand.bias.is_zero:
        # The second estimate follows a tangent, which overshoots without limit as the discount nears 1.
        # A singleton cannot be split, so its bias is taken to be the largest possible.
        quadratic, rare_exit = _estimate_bias(estimand, bound_type).tolist()
        margin += (
            max(0, quadratic, min(rare_exit, uncertainty.total_influence)) + uncertainty.singleton_influence
        )
    tests = () if estimand.evaluator.data.arguments.assume_markov else analysis.tests
    return Margin(margin + compute_allowance(tests, sign, margin), margin)


def _estimate_bias(estimand: Estimand, bound_type: str) -> Floats:
    """Return two estimates of how far the plug-in value is biased away from this bound."""
    target = -SIGN[bound_type] * estimand.bias.get_estimates(bound_type)
    if estimand.baseline is None:
        return target
    baseline = -SIGN[bound_type] * estimand.baseline.bias.get_estimates(OPPOSITE_BOUND_TYPE[bound_type])
    # The errors of the second estimates cancel only where both policies use the same pairs.
    occupancies = [x.evaluator.compute_pair_occupancy(x.point) for x in estimand.solve_terms(bound_type)]
    shared, difference = np.minimum(*occupancies).sum(), target - baseline
    return np.array([difference[0], shared * difference[1] + (1 - shared) * (target.max() - baseline.min())])


def calibrate_bound(value: Estimand, bound_type: str, margin: float) -> FixedPoint:
    """Return the fixed point at the smallest budgets that move the bound by `margin`."""
    evaluator = value.evaluator
    (center,), sample_counts = value.solve_terms(bound_type), evaluator.data.sample_counts
    origin, unit = center.point, divide_or_zero(np.ones(len(sample_counts)), np.sqrt(sample_counts))
    if margin <= origin.error_bound + 1e-13 * origin.mdp.scale * np.abs(origin.values).max():
        return evaluator.solve(bound_type, origin.budget)
    max_k = 2 * evaluator.data.distances.diameter * math.sqrt(sample_counts.max())
    k = _solve_first_order(center, bound_type, margin, unit, max_k)
    point = evaluator.solve(bound_type, origin.budget + k * unit)

    # The worst case has another occupancy than the plug-in model, so the bound may have moved too little.
    low_k, high_k, sufficient = 0.0, math.inf, None
    for _ in range(_MAX_ITERATIONS):
        distance = SIGN[bound_type] * (point.centered_value - origin.centered_value)
        slope = sum(
            float(d @ (x.multiplier * unit)) for d, x in zip(point.occupancies, point.kernels, strict=True)
        )
        if distance >= margin * (1 - 1e-7):
            high_k, sufficient = k, point
            if low_k == 0 or distance <= _MAX_OVERSHOOT * margin:
                break
        elif k >= max_k or not any(kernel.multiplier.any() for kernel in point.kernels):
            break
        else:
            low_k = k
        k = min(max_k, 8 * k, k + (_NEWTON_TARGET * margin - distance) / slope if slope > 0 else math.inf)
        k = k if low_k < k < high_k else (low_k + high_k) / 2
        point = evaluator.solve(bound_type, origin.budget + k * unit, point)
    return sufficient or point


def _solve_first_order(center: Term, bound_type: str, margin: float, unit: Floats, max_k: float) -> float:
    """Return the smallest k with Σ d · |T_k v − T_0 v| = `margin`, by Newton's method on that concave sum."""
    origin, operator = center.point, center.evaluator.operator
    targets = [
        kernel.apply(values) for kernel, values in zip(origin.kernels, origin.next_values, strict=True)
    ]
    k, kernel = 1e-12 * max_k, None
    for _ in range(_MAX_ITERATIONS):
        distance = slope = 0.0
        for occupancy, values, target in zip(origin.occupancies, origin.next_values, targets, strict=True):
            kernel = operator.compute_kernel(bound_type, values, origin.budget + k * unit, kernel)
            distance += SIGN[bound_type] * float(occupancy @ (kernel.apply(values) - target))
            slope += float(occupancy @ (kernel.multiplier * unit))
        step = (margin - distance) / slope if slope > 0 else 0.0
        k = min(max_k, k + max(step, 0))
        if step <= 1e-3 * k or k == max_k:
            break
    return k

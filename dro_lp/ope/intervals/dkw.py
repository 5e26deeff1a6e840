"""The finite-sample method: balls from the Dvoretzky–Kiefer–Wolfowitz inequality, and their refinement.

The radii allot α / (n (n + 1)) to each count n. A ball with ε(n) ≥ 1 contains every distribution, so if n₀ is
the first count with ε(n) < 1, the balls fail with probability at most α / n₀. The refinement gets the rest.
"""

import itertools
import math

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.errors import InputError
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.finite_sample.interval import build_refinement
from dro_lp.ope.intervals.method import Bounds, DifferencePlan, IntervalMethod, IntervalPlan
from dro_lp.ope.robust_mdp import SIGN


class FiniteSampleMethod(IntervalMethod):
    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        evaluator = value.evaluator
        budget, spent = _plan_balls(evaluator, alpha)
        policies = [(1, evaluator.policy)]
        refinement = (
            build_refinement(evaluator.data, policies, alpha - spent)
            if _can_refine(evaluator, alpha - spent)
            else None
        )
        return IntervalPlan(dict.fromkeys(SIGN, budget), refinement=refinement)

    def plan_difference(self, difference: Estimand, alpha: float) -> DifferencePlan:
        target, baseline = (value.evaluator for value in difference.operands)
        budgets, spent = zip(*(_plan_balls(x, alpha / 2) for x in (target, baseline)), strict=True)
        policies, remaining = [(1, target.policy), (-1, baseline.policy)], alpha - sum(spent)
        refinement = (
            build_refinement(target.data, policies, remaining) if _can_refine(target, remaining) else None
        )
        direct = Bounds(*map(refinement.compute_bound, SIGN)) if refinement else None
        first, second = (IntervalPlan(dict.fromkeys(SIGN, budget)) for budget in budgets)
        return DifferencePlan(first, second, direct)


def _can_refine(evaluator: Evaluator, alpha: float) -> bool:
    """The refinement needs a bound on the return, which discount 1 without a horizon does not give."""
    return alpha > 0 and not evaluator.data.arguments.is_undiscounted


def _check_premises(evaluator: Evaluator) -> None:
    data = evaluator.data
    if data.rewards.inferred_assumption and data.arguments.reward_range is None:
        raise InputError(
            'guarantee="finite_sample" requires rewards that are not inferred from the log, which only '
            f"suggests that {data.rewards.inferred_assumption}. Pass rewards= or reward_range=(lo, hi)."
        )
    if not data.has_all_states:
        raise InputError('guarantee="finite_sample" requires all states, observed or not. Pass states=.')
    if evaluator.is_logged:
        raise InputError('guarantee="finite_sample" requires a known policy, not "logged". Pass behavior=.')


def _plan_balls(evaluator: Evaluator, alpha: float) -> tuple[Floats, float]:
    """Return the budgets, by a union bound over the pairs in use, and their failure probability."""
    _check_premises(evaluator)
    data, statistics, is_used = evaluator.data, evaluator.data.statistics, evaluator.policy.ravel() > 0
    law_count = (is_used.sum() + data.estimates_start) * (data.arguments.horizon or 1)
    # With censored rows, a pair's reward, termination and next state are estimated from different rows.
    law_count *= 3 if len(statistics.censored) else 1

    def compute_epsilon(counts: Floats) -> Floats:
        counts = np.maximum(counts, 1e-9)
        log_term = np.log(np.maximum(2 * law_count * counts * (counts + 1) / alpha, math.e))
        return np.sqrt(log_term / (2 * counts))

    epsilon = compute_epsilon(statistics.counts)
    is_imputed = statistics.counts > statistics.row_counts - statistics.censored_counts
    is_imputed &= statistics.imputation_counts > 0
    epsilon[is_imputed] += compute_epsilon(statistics.imputation_counts[is_imputed])
    mass = (is_used * statistics.counts * epsilon.clip(max=1)).reshape(statistics.shape).sum(axis=1)
    budget = divide_or_zero(mass, statistics.state_counts) * (2 if data.rewards.bounds else 1)
    start_budget = compute_epsilon(data.sample_counts[len(budget) :]).clip(max=1)
    first_count = next(n for n in itertools.count(1) if compute_epsilon(np.array(float(n))) < 1)
    return data.distances.diameter * np.append(budget, start_budget), alpha / first_count

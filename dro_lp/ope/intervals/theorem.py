"""The radii of Theorem 2 of Wang, Gao and Zha (arXiv 2011.04102), for the joint ball."""

import math
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import divide_or_zero
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.compiler import compute_importance_weights
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import IntervalMethod, IntervalPlan
from dro_lp.ope.robust_mdp import SIGN


class TheoremMethod(IntervalMethod):
    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        """The theorem's slack involves the true kernel; this uses the logged one."""
        data, policy = value.evaluator.data, value.evaluator.policy
        (state_count, action_count), counts = data.space.shape, data.sample_counts
        max_value = max(map(abs, data.rewards.compute_range(policy.ravel() > 0))) * data.total_weight
        max_target = compute_importance_weights(data, policy.ravel()).max() * max_value
        grid_size = np.floor(counts * max_target * state_count).clip(1)
        tau = math.log(state_count / alpha) + np.log(action_count * (1 + np.log(grid_size)))
        diameter = data.distances.diameter + (data.arguments.action_cost or 0) * (action_count > 1)
        budget = diameter * np.sqrt(divide_or_zero(2 * tau, counts))

        conditional = Evaluator(replace(data, arguments=replace(data.arguments, action_cost=None)), policy)
        error = divide_or_zero(np.full(state_count, 6.0), counts)
        slack = max(float(conditional.solve_nominal(bound_type).occupancy @ error) for bound_type in SIGN)
        return IntervalPlan(dict.fromkeys(SIGN, budget), slack=dict.fromkeys(SIGN, slack))

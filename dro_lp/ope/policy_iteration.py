"""Robust policy iteration: the policy with the best worst case, with a certificate of optimality."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.progress import track_progress
from dro_lp.core.verification import require_checks
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.bellman.operator import BellmanOperator
from dro_lp.ope.bellman.policy_improvement import PolicyImprovement
from dro_lp.ope.bellman.stopping import ACCURACY, StoppingRule
from dro_lp.ope.certificate.check import Certificate, Certifier
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.compiler import compile_robust_mdp
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.robust_mdp import SIGN, RobustMDP
from dro_lp.ope.witness_export import build_transport_plan

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

_MAX_ITERATIONS = 1000


@dataclass(frozen=True, eq=False)
class OptimalPolicy:
    """`policy[state, action]` has the centered `values` at `budget`. It is within `gap` of the best."""

    policy: Floats
    values: Floats
    budget: Floats
    gap: float
    certificate: Certificate


class PolicyIteration:
    """Maximises the lower bound, or minimises the upper, over policies within `allowed[state, action]`."""

    def __init__(self, data: EvaluationData, bound_type: str, allowed: Bools | None = None) -> None:
        if data.arguments.is_undiscounted:
            raise InputError(
                "Policy optimisation needs discount < 1, got discount=1. Use a discount such as 0.9999."
            )
        self.data, self.bound_type = data, bound_type
        self._allowed = np.array(
            data.required_pair_mask.reshape(data.space.shape) if allowed is None else allowed
        )
        self._allowed[data.space.is_unobserved, 1:] = False
        self.operator = BellmanOperator(compile_robust_mdp(data, 1.0 * self._allowed), by_pair=True)

    def solve(self, budget: Floats, deadline: Deadline = NO_DEADLINE) -> OptimalPolicy:
        """Return a certified optimal policy, or raise `SolveError`."""
        improvement, values, point = self._iterate(budget, deadline)
        policy = self._break_ties(improvement, budget, deadline)
        evaluator = Evaluator(self.data, policy)
        point = evaluator.solve(self.bound_type, budget, point, deadline=deadline)
        certificate = evaluator.certify(point)
        # Weak duality twice: no policy beats `values` against one kernel, and this policy attains them.
        plan = build_transport_plan(improvement.build_saddle_kernel())
        certifier = Certifier(self.data, 1.0 * self._allowed)
        sign = SIGN[self.bound_type]
        checks, gap = certifier.check_no_better_action(sign, budget, values, plan, self._allowed)
        claimed = point.value + point.mdp.scale * float(point.mdp.initial @ (values - point.values))
        certificate = certificate.check_value(claimed, "the optimal value")
        certificate = replace(certificate, checks=[*certificate.checks, *checks])
        require_checks(certificate.checks)
        return OptimalPolicy(policy, point.values, budget, gap + certificate.error_bound, certificate)

    def _get_policy(self, improvement: PolicyImprovement) -> Floats:
        policy = improvement.policy[: len(self._allowed)].copy()
        policy[self.data.space.is_unobserved, 0] = 1
        return policy

    def _iterate(self, budget: Floats, deadline: Deadline) -> tuple[PolicyImprovement, Floats, FixedPoint]:
        """Alternate improvement and evaluation. Return the last improvement, its input, and their source."""
        mdp, stopping_rule = self.operator.mdp, StoppingRule(self.operator.mdp)
        values, is_start = np.zeros(mdp.state_count), np.arange(mdp.state_count) >= len(self._allowed)
        point: FixedPoint | None = None
        accuracy, policy = 1e-2, np.empty(0)
        for _ in track_progress(range(_MAX_ITERATIONS), "Improving the policy"):
            improvement = PolicyImprovement(self.operator, self.bound_type, values, budget)
            improved = np.where(is_start, values, improvement.values)
            amplification, magnitude = 1 / (1 - mdp.discount), improvement.magnitude
            change = stopping_rule.filter_residuals(improved - values, values, amplification, magnitude.copy)
            policy, previous_policy = self._get_policy(improvement), policy
            # If the policy repeats, another iteration cannot help, and the certificate decides.
            is_final = change is None or np.array_equal(policy, previous_policy)
            if is_final and point is not None and accuracy <= ACCURACY:
                return improvement, values, point
            deadline.get_remaining_seconds()
            # An evaluation needs to be only as accurate as the policy is close to optimal.
            if point is not None:
                answer = max(abs(float(mdp.initial @ values)), 1e-300)
                residual = 0.0 if change is None else float(np.abs(change).max())
                accuracy = min(residual / answer / 10, accuracy / 2)
                accuracy = accuracy if accuracy > 1e-6 else ACCURACY / 10
            warm_start = point and replace(point, values=improved)
            evaluator = Evaluator(self.data, policy)
            point = evaluator.solve(self.bound_type, budget, warm_start, accuracy=accuracy, deadline=deadline)
            values, point = point.values, point.release_memory()
        raise SolveError("Policy iteration did not converge. Use a smaller discount.", "limit")

    def _break_ties(self, improvement: PolicyImprovement, budget: Floats, deadline: Deadline) -> Floats:
        """Among actions with the same worst case, prefer the best at radius 0, and then the most logged."""
        policy, is_optimal = self._get_policy(improvement), improvement.is_optimal[: len(self._allowed)]
        states = np.flatnonzero(is_optimal.sum(axis=1) > 1)
        preference = self.data.estimate_logging_policy()
        if len(states) and budget.any():
            zero = 0 * budget
            preference += 2 * self._break_ties(self._iterate(zero, deadline)[0], zero, deadline)
        policy[states] = 0
        policy[states, np.where(is_optimal, preference, -1)[states].argmax(axis=1)] = 1
        return policy

    def get_mdp(self, optimum: OptimalPolicy) -> RobustMDP:
        """Return the MDP in which every allowed action has probability 1, at the budgets of `optimum`."""
        return replace(self.operator.mdp, budget=optimum.budget)

    def build_state_model(self, optimum: OptimalPolicy, state_index: int) -> ConcreteModel:
        """Return one state's LP over its action probabilities, at the optimal values."""
        from dro_lp.ope.formulations.state_lp import build_state_model

        mdp = self.get_mdp(optimum).restore_reward_offset()
        values = optimum.values + self.operator.mdp.state_value_offset
        return build_state_model(mdp, self.bound_type, state_index, values, optimize_policy=True)

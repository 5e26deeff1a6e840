"""Verify a user's own Pyomo formulation of a bound, given as a model or as a function that builds one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from pyomo.core import ConcreteModel

from dro_lp.analysis.equivalence.parameters import ParameterRange
from dro_lp.analysis.formulation_check import Reference, verify_formulation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.verification import MethodComparison, Verification, compute_tolerance
from dro_lp.ope.arcs import count_lp_rows
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.methods import BoundProblem
from dro_lp.solvers.config import SolverConfig

type ModelBuilder = Callable[..., ConcreteModel]

# Past this many rows, only the optimal values are compared.
_MAX_EQUIVALENCE_ROWS = 3_000


def verify_user_model(
    problems: Mapping[str, BoundProblem],
    config: SolverConfig,
    model: ConcreteModel | ModelBuilder,
    bound_type: str | None,
) -> Verification:
    notes = []
    if bound_type is None:
        bound_type = _find_nearest_bound(problems, config, model)
        notes = [
            f"Your model is compared with the {bound_type} bound, which is nearer. Pass side= to choose."
        ]
    family = _ProblemFamily(problems[bound_type])
    report = verify_formulation(model, family.build_reference, config, family.baseline, family.ranges)
    reference = family.build_reference(**family.baseline)  # type: ignore[arg-type]
    gap, checks = report.value - reference.value, [check.with_prefix(bound_type) for check in report.checks]
    comparison = MethodComparison(f"{bound_type}: your model", gap, reference.tolerance, report.value)
    return Verification([comparison], checks, notes + report.notes)


def _find_nearest_bound(
    problems: Mapping[str, BoundProblem], config: SolverConfig, model: ConcreteModel | ModelBuilder
) -> str:
    bounds = {name: problem.certificate.value + problem.slack for name, problem in problems.items()}
    is_tie = bounds["upper"] - bounds["lower"] <= problems["upper"].certificate.value_tolerance
    if is_tie and not isinstance(model, ConcreteModel):
        raise InputError(
            'Both bounds are equal here, so the builder could be either. Pass side="lower" or "upper".'
        )
    baseline = _ProblemFamily(problems["upper"]).baseline
    value = verify_formulation(model, lambda **_: Reference(0, 0), config, baseline).value
    return min(bounds, key=lambda name: abs(bounds[name] - value))


class _ProblemFamily:
    """One bound as a function of the keywords that a builder may take: `radius` and `rewards`."""

    def __init__(self, problem: BoundProblem) -> None:
        data, self._problem = problem.evaluator.data, problem
        budget, named_count = problem.budget[data.sample_counts > 0], len(data.space.named)
        is_uniform = len(np.unique(budget)) <= 1
        self.baseline: dict[str, float | Floats] = {
            "radius": float(budget.max(initial=0)) if is_uniform else problem.budget[:named_count].copy()
        }
        # Under the joint ball, a larger radius may have no finite bound.
        max_radius = budget.min(initial=np.inf) if data.arguments.joint else 1.5 * data.distances.diameter
        self.ranges: dict[str, ParameterRange] = {"radius": (0.0, float(max_radius))}
        if data.arguments.rewards is not None and not problem.evaluator.mdp.has_next_state_rewards:
            table = np.nan_to_num(data.rewards.base + data.rewards.offset).reshape(data.space.shape)
            self.baseline["rewards"] = rewards = table[:named_count]
            # With discount 1, other rewards could make a cycle profitable.
            if not data.arguments.is_undiscounted:
                spread = np.abs(rewards).max() or 1.0
                self.ranges["rewards"] = rewards - spread, rewards + spread

    def _vary(self, radius: float | Floats, rewards: Floats | None) -> BoundProblem:
        problem = self._problem
        evaluator, data, budget = problem.evaluator, problem.evaluator.data, problem.budget
        if rewards is not None and not np.array_equal(rewards, self.baseline["rewards"]):
            base = np.pad(np.ravel(rewards), (0, len(data.rewards.base) - np.size(rewards)))
            data = replace(data, rewards=replace(data.rewards, base=base, offset=0.0))
            evaluator = Evaluator(data, evaluator.policy)
        if not np.array_equal(radius, self.baseline["radius"]):
            budget = radius * (data.sample_counts > 0)
        if evaluator is problem.evaluator and budget is problem.budget:
            return problem
        return BoundProblem(evaluator, problem.bound_type, budget, slack=abs(problem.slack))

    def build_reference(self, radius: float | Floats, rewards: Floats | None = None) -> Reference:
        problem = self._vary(radius, rewards)
        mdp, solution = problem.evaluator.mdp, problem.solve()
        forms = list(dict.fromkeys(("full", problem.smallest_form)))
        forms = [form for form in forms if count_lp_rows(mdp, form == "compact") <= _MAX_EQUIVALENCE_ROWS]
        builders = [partial(problem.build_model, x, occupancy=flag) for flag in (False, True) for x in forms]
        # The user's model keeps the reward offset, whose rounding error grows with the number of steps.
        step_count = problem.evaluator.data.total_weight if mdp.reward_offset else 0
        rounding = compute_tolerance(0, mdp.scale * mdp.state_value_offset * step_count)
        return Reference(solution.value, solution.certificate.value_tolerance + rounding, builders)

"""`verify()`: the certificate's checks, and every practical method against the certified value."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.core.verification import Check, MethodComparison, Verification, compute_tolerance
from dro_lp.ope.arcs import count_arcs, count_lp_rows
from dro_lp.ope.bellman.kernel import Kernel
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.methods import LARGE_LP_ROWS, BoundProblem
from dro_lp.ope.policy_iteration import OptimalPolicy, PolicyIteration
from dro_lp.ope.robust_mdp import RobustMDP
from dro_lp.solvers.config import SolverConfig

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

    from dro_lp.ope.model_verification import ModelBuilder

# Up to this many rows, an LP takes seconds.
_MAX_LP_ROWS = 6 * LARGE_LP_ROWS
# Closer to 1, the LP's rows are too nearly dependent for a solver's tolerances.
_MAX_LP_DISCOUNT = 0.99999
_MAX_VALUE_ITERATION_WORK = 3e6
_SAMPLED_STATES = 10
# Up to this many states, the LP of every state is solved to verify an optimised policy.
_MAX_UNSAMPLED_STATES = 200


def verify_bounds(
    problems: Mapping[str, BoundProblem],
    config: SolverConfig,
    model: ConcreteModel | ModelBuilder | None,
    bound_type: str | None,
) -> Verification:
    comparisons: list[MethodComparison] = []
    checks: list[Check] = []
    notes: list[str] = []
    for name, problem in problems.items():
        values, certificate = _solve_by_each_method(problem, config), problem.certificate
        for method, value in values.items():
            gap, tolerance = value - certificate.value, certificate.value_tolerance
            comparisons.append(MethodComparison(f"{name}: {method}", gap, tolerance, value + problem.slack))
        checks += [check.with_prefix(name) for check in certificate.checks]
        if certificate.is_sampled:
            notes.append(f"The {name} bound: {certificate.summary}")
        if not _is_lp_practical(problem):
            checks.append(_check_sampled_states(problem, config).with_prefix(name))
    if not _is_lp_practical(problem):
        notes.append(
            "The whole LP is not practical at this size or discount, so a sample of states was solved by LPs."
        )
    if model is None:
        return Verification(comparisons, checks, notes)
    from dro_lp.ope.model_verification import verify_user_model

    user = verify_user_model(problems, config, model, bound_type)
    return Verification([*comparisons, *user.methods], [*checks, *user.checks], [*notes, *user.notes])


def _is_lp_practical(problem: BoundProblem) -> bool:
    mdp = problem.evaluator.mdp
    is_well_conditioned = mdp.horizon is not None or mdp.discount <= _MAX_LP_DISCOUNT or mdp.is_undiscounted
    return is_well_conditioned and problem.row_count <= _MAX_LP_ROWS


def _solve_by_each_method(problem: BoundProblem, config: SolverConfig) -> dict[str, float]:
    mdp, values = problem.evaluator.mdp, {"fixed point": problem.solve_fixed_point(config.deadline).value}
    work_per_step = 20 * (len(mdp.atoms.pair) + 1000)
    if mdp.horizon is None and work_per_step <= _MAX_VALUE_ITERATION_WORK * (1 - mdp.discount):
        values["value iteration"] = problem.run_value_iteration(config.deadline).value
    if _is_lp_practical(problem):
        forms = {problem.smallest_form, *["full"] * (count_lp_rows(mdp, False) <= 2 * LARGE_LP_ROWS)}
        values |= {f"value LP, {form}": problem.solve_lp(config, form) for form in sorted(forms)}
        values["occupancy LP"] = problem.solve_lp(config, occupancy=True)
    return values


def _sample_states(mdp: RobustMDP, occupancy: Floats) -> list[int]:
    """Return the most visited states and some random ones. Fewer if each has a very large LP."""
    active = np.flatnonzero(~mdp.terminal[: mdp.state_count - mdp.estimates_start])
    count = int(np.clip(2e6 * len(active) / count_arcs(mdp, True), 2, _SAMPLED_STATES))
    most_visited = active[np.argsort(-occupancy[active])[: count // 2]]
    return sorted({*most_visited.tolist(), *np.random.default_rng(0).choice(active, count // 2).tolist()})


def _compare_state_lps(
    name: str, optima: Floats, states: list[int], values: Floats, kernel: Kernel, next_values: Floats
) -> Check:
    """Compare each LP with its state's value, relative to the magnitude of that state's own terms."""
    magnitude = kernel.compute_magnitude(next_values)[states]
    magnitude = np.maximum(magnitude, abs(float(kernel.mdp.initial @ values)))
    tolerance = compute_tolerance(max(1 - kernel.mdp.discount, 1e-4), 1)
    error = np.abs(optima - values[states])
    return Check(name, float(np.max(error / np.where(magnitude > 0, magnitude, 1))), tolerance)


def _check_sampled_states(problem: BoundProblem, config: SolverConfig) -> Check:
    from dro_lp.ope.formulations.state_lp import build_state_model

    point, mdp = problem.solve_fixed_point(), problem.solver_mdp
    step = int(mdp.estimates_start and mdp.horizon is not None)
    values, next_values = (point.values, *point.next_values)[step], point.next_values[step]
    states = _sample_states(mdp, point.occupancy)
    try:
        models = (build_state_model(mdp, problem.bound_type, state, next_values) for state in states)
        optima = np.array([config.solve(model).objective for model in models])
    except SolveError as error:
        if error.status == "limit":
            raise
        optima = np.full(len(states), np.nan)
    name = f"{len(states)} states match their own LPs"
    return _compare_state_lps(name, optima, states, values, point.kernels[step], next_values)


def check_state_lps(iteration: PolicyIteration, optimum: OptimalPolicy, config: SolverConfig) -> Check:
    """Check that the LPs of the states, or of a sample of them, find no better policy."""
    from dro_lp.ope.formulations.state_lp import build_state_model

    mdp, bound_type = iteration.get_mdp(optimum), iteration.bound_type
    point = Evaluator(iteration.data, optimum.policy).solve(bound_type, optimum.budget)
    states = np.flatnonzero(~mdp.terminal[: len(iteration.data.space.named)]).tolist()
    states = states if len(states) <= _MAX_UNSAMPLED_STATES else _sample_states(mdp, point.occupancy)
    models = (build_state_model(mdp, bound_type, s, point.values, optimize_policy=True) for s in states)
    optima = np.array([config.solve(model).objective for model in models])
    name = f"no better policy in the LPs of {len(states):,} states"
    return _compare_state_lps(name, optima, states, point.values, point.kernels[0], point.values)

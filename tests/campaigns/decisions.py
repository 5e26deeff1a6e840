"""Random problems of off-policy evaluation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import dro_lp as dro
from tests.campaigns.draws import (
    TIME_LIMIT,
    Case,
    choose,
    draw_points,
    draw_radius,
    draw_weights,
    rescale,
    solve_objective,
)
from tests.ope.examples import make_mixed_magnitude_problem, make_random_log, make_random_problem
from tests.ope.reference import compute_exact_bound


def _draw_problem(rng: np.random.Generator) -> tuple[dro.Log, dict[str, Any], Sequence[float]]:
    counts, arguments = make_random_problem(rng.integers(2**32))
    rewards = arguments["rewards"] = rescale(rng, arguments["rewards"])
    arguments |= {"discount": choose(rng, 0, 0.5, 0.9, 0.999, 0.99999), "radius": draw_radius(rng)}
    largest = np.abs(rewards).max()
    spread = largest if "terminal" in arguments else np.ptp(rewards) or largest
    log = dro.Log.from_counts(counts * choose(rng, 1, 0.37, 1e6))
    return log, arguments, (spread, largest, 1 / (1 - arguments["discount"]))


def _build_case(problem: dro.OffPolicyEvaluation, side: str, discount: float, sizes: Sequence[float]) -> Case:
    def solve(method: str, form: str | None, solver: str = "highs") -> float:
        return problem.solve_side(side, method, solver, form=form, time_limit=TIME_LIMIT).value

    closed = {"auto": partial(solve, "auto", None)}
    if discount <= 0.9:
        closed["value_iteration"] = partial(solve, "value_iteration", None)
    lps = {"lp": partial(solve, "lp", "full"), "generated": partial(solve, "lp", "generated")}
    lps["occupancy_lp"] = partial(solve, "occupancy_lp", None)
    for name in "value_model", "occupancy_model":
        lps[name] = partial(solve_objective, partial(getattr(problem, name), side))
    return Case(closed, lps, *sizes)


def draw_evaluation(rng: np.random.Generator) -> Case:
    log, arguments, sizes = _draw_problem(rng)
    if rng.random() < 0.2:
        arguments |= {"horizon": rng.integers(1, 4), "discount": choose(rng, 1, arguments["discount"])}
    return _build_case(
        dro.OffPolicyEvaluation(log, **arguments), choose(rng, "lower", "upper"), arguments["discount"], sizes
    )


def draw_mixed_evaluation(rng: np.random.Generator) -> Case:
    """Outliers among the rewards, counts or distances. The tolerance follows the exact answer alone."""
    counts, arguments = make_mixed_magnitude_problem(int(rng.integers(2**32)))
    side, problem = (
        choose(rng, "lower", "upper"),
        dro.OffPolicyEvaluation(dro.Log.from_counts(counts), **arguments),
    )
    exact, magnitude = compute_exact_bound(side, counts, **arguments)
    # An answer of 0 is judged against the smallest reward.
    smallest = np.abs(arguments["rewards"]).min(where=arguments["rewards"] != 0, initial=1)
    sizes = max(abs(exact), 1e-3 * smallest), magnitude / (1 - arguments["discount"])
    case = _build_case(problem, side, arguments["discount"], sizes)
    return Case({"exact": lambda: exact} | case.closed_forms, case.lp_methods, *sizes)


def draw_episodic_evaluation(rng: np.random.Generator) -> Case:
    """Logged rewards, an estimated start, terminations and censored rows."""
    log, target, arguments = make_random_log(rng.integers(2**32))
    arguments |= choose(
        rng, {"radius": draw_radius(rng)}, {"confidence": choose(rng, 0.5, 0.95), "assume_markov": True}
    )
    arguments |= choose(rng, {}, {}, {"horizon": rng.integers(1, 4)})
    problem = dro.OffPolicyEvaluation(log, target, **arguments)
    return _build_case(problem, choose(rng, "lower", "upper"), arguments["discount"], (3, 3))


def draw_joint_evaluation(rng: np.random.Generator) -> Case:
    """The joint ball, with radii and discounts at which both bounds are finite."""
    state_count, action_count = rng.integers(1, 6), rng.integers(1, 4)
    counts = np.eye(state_count)[rng.integers(state_count, size=(state_count, action_count))]
    counts += rng.integers(0, 5, counts.shape)
    behavior = counts.sum(axis=2) / counts.sum(axis=(1, 2))[:, None]
    rewards = draw_points(rng, state_count, action_count) * 10.0 ** choose(rng, -9, 0, 0, 12)
    arguments = {"discount": choose(rng, 0, 0.3, 0.6), "radius": choose(rng, 0, 1e-7, 0.003, 0.02)}
    arguments |= {"behavior": behavior, "rewards": rewards, "initial": draw_weights(rng, state_count)}
    arguments |= {"action_cost": choose(rng, 0.5, 1, 3), "metric": choose(rng, "discrete", "cityblock")}
    target = (behavior + rng.dirichlet(np.ones(action_count), state_count)) / 2
    problem = dro.OffPolicyEvaluation(dro.Log.from_counts(counts), target, ambiguity="joint", **arguments)
    case = _build_case(
        problem, choose(rng, "lower", "upper"), arguments["discount"], [rewards.max() or 1] * 2
    )
    del case.lp_methods["generated"]
    return case


def draw_metric_evaluation(rng: np.random.Generator) -> Case:
    """Enough states for the searches by coordinates, against the same distances given as a matrix."""
    state_count = choose(rng, rng.integers(40, 90), rng.integers(40, 90), rng.integers(200, 450))
    metric = choose(rng, "cityblock", "euclidean", "chebyshev", "sqeuclidean")
    counts, arguments = make_random_problem(rng.integers(2**32), state_count)
    coordinates = choose(rng, np.round, np.array)(rng.uniform(0, 7, (state_count, rng.integers(1, 5))))
    arguments |= {"radius": draw_radius(rng), "metric": cdist(coordinates, coordinates, metric)}
    side, log = choose(rng, "lower", "upper"), dro.Log.from_counts(counts)

    def solve(method: str, solver: str = "highs", form: str | None = None, **changes: Any) -> float:
        problem = dro.OffPolicyEvaluation(log, **arguments | changes)
        return problem.solve_side(side, method, solver, form=form, time_limit=TIME_LIMIT).value

    closed = {"matrix": partial(solve, "fixed_point")}
    closed["coordinates"] = partial(solve, "fixed_point", metric=metric, coordinates=coordinates)
    return Case(closed, {"generated": partial(solve, "lp", form="generated")}, 8, 8)


def draw_policy_optimization(rng: np.random.Generator) -> Case:
    """The best policy's value in one state, against that state's LP."""
    log, arguments, sizes = _draw_problem(rng)
    del arguments["target"]
    problem, scale = dro.PolicyOptimization(log, **arguments | {"initial": {0: 1}}), 1 - arguments["discount"]
    return Case(
        {"closed_form": lambda: problem.solve("fixed_point").lower},
        {"state_model": lambda solver: scale * solve_objective(lambda: problem.state_model(0), solver)},
        *sizes,
    )

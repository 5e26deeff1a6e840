"""Confidence intervals from logged rows."""

from functools import partial

import numpy as np

import dro_lp as dro
from benchmarks.cliffs import Feature


def draw_problem(rng, rows, states, actions, episode_length):
    """Return a log of random rows with its propensities, and a random policy."""
    path = rng.integers(states, size=rows + 1)
    columns = {"state": path[:-1], "action": rng.integers(actions, size=rows), "next_state": path[1:]}
    columns |= {"episode": np.arange(rows) // episode_length, "reward": rng.random(rows)}
    log = dro.read_log(columns | {"propensity": np.full(rows, 1 / actions)})
    return log, rng.dirichlet(np.full(actions, 5.0), states)


def build_job(job, guarantee, rng, **sizes):
    log, policy = draw_problem(rng, **sizes)
    options = {"guarantee": guarantee, "reward_range": (0, 1), "assume_markov": True}
    return {"default": lambda: job(dro.OffPolicyEvaluation(log, policy, 0.9, **options))}


def solve(problem):
    result = problem.solve()
    return result.upper - result.estimate


def compare(problem):
    return problem.compare("logged").upper


SIZES = {"rows": (3_000, 300_000), "states": (10, 1_000), "actions": (2, 20), "episode_length": (2, 200)}
FEATURES = [
    Feature("calibrated interval", SIZES, partial(build_job, solve, "calibrated")),
    Feature("comparison with the logging policy", SIZES, partial(build_job, compare, "calibrated")),
    Feature("doubly robust interval", SIZES, partial(build_job, solve, "doubly_robust")),
]

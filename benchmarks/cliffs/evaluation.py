"""Off-policy evaluation: the default method against our other methods."""

from functools import partial

import numpy as np
from scipy import sparse

import dro_lp as dro
from benchmarks.cliffs import Feature


def draw_problem(rng, states, actions, successors):
    """Next states are drawn anywhere, or near the state, where the chain mixes slowly."""
    pair = np.repeat(np.arange(states * actions), successors)
    spread = states if rng.random() < 0.5 else 2 * successors
    next_state = (pair // actions + rng.integers(-spread // 2, spread // 2 + 1, len(pair))) % states
    counts = sparse.csr_array(
        (rng.integers(1, 20, len(pair)), (pair, next_state)), (states * actions, states)
    )
    arguments = {
        "target": rng.dirichlet(np.ones(actions), states),
        "rewards": rng.random((states, actions)),
        "initial": np.full(states, 1 / states),
        "discount": rng.choice([0.3, 0.9, 0.99]),
        "radius": 10 ** rng.uniform(-3, 0),
    }
    return counts, arguments


def list_methods(counts, arguments, lp_size):
    def solve(method):
        return (
            dro.OffPolicyEvaluation(dro.Log.from_counts(counts), **arguments)
            .solve_side("lower", method)
            .value
        )

    methods = [
        "auto",
        *["value_iteration"] * bool(arguments["discount"] <= 0.9),
        *["lp"] * (lp_size < 10_000),
    ]
    return {method: partial(solve, method) for method in methods}


def build_discrete(rng, states, actions, successors):
    counts, arguments = draw_problem(rng, states, actions, successors)
    return list_methods(counts, arguments, counts.nnz + 10 * states)


def build_metric(rng, states, dimensions, successors):
    counts, arguments = draw_problem(rng, states, 2, successors)
    arguments["metric"] = str(rng.choice(["cityblock", "euclidean"]))
    arguments["coordinates"] = rng.random((states, dimensions))
    return list_methods(counts, arguments, counts.nnz + 10 * states)


def build_joint(rng, states, actions):
    counts, arguments = draw_problem(rng, states, actions, 4)
    behavior = counts.sum(axis=1).reshape(states, actions)
    behavior = behavior / behavior.sum(axis=1, keepdims=True)
    arguments |= {"ambiguity": "joint", "behavior": behavior, "target": (behavior + arguments["target"]) / 2}
    return list_methods(counts, arguments | {"discount": 0.3, "radius": 0.02}, 10 * counts.nnz * actions)


FEATURES = [
    Feature(
        "policy evaluation", {"states": (20, 5000), "actions": (1, 20), "successors": (1, 30)}, build_discrete
    ),
    Feature(
        "policy evaluation with a metric",
        {"states": (15, 1500), "dimensions": (1, 8), "successors": (1, 30)},
        build_metric,
    ),
    Feature("the joint ball", {"states": (10, 1000), "actions": (2, 12)}, build_joint),
]

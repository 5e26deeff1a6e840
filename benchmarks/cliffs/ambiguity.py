"""Worst-case expectations and distances."""

from functools import partial

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed import distance, divergence


def build_wasserstein(rng, samples, points, dimensions):
    support = rng.standard_normal((samples + points, dimensions))
    loss = rng.choice([support[:, 0], (support**2).sum(axis=1), rng.random(len(support))])
    radius, order = 10 ** rng.uniform(-2, 0), rng.choice([1, 2])

    def solve(method):
        ball = dro.WassersteinBall(support[:samples], radius, support, order=order)
        return dro.WorstCaseExpectation(loss, ball).solve(method).value

    return {method: partial(solve, method) for method in ("auto", "primal", "dual")}


def build_other_set(rng, points, dimensions):
    kind, data = (
        str(rng.choice(list(divergence.NAMES))),
        divergence.generate_data(points, dimensions, rng=rng),
    )
    return {
        "default": partial(divergence.solve_with_dro_lp, kind, *data),
        "CVXPY with Clarabel": partial(divergence.solve_with_cvxpy, kind, *data),
    }


def build_distance(rng, points, dimensions):
    x, y = rng.standard_normal((2, points, dimensions))
    return {
        "default": partial(distance.solve_with_dro_lp, x, y),
        "POT": partial(distance.solve_with_pot, x, y),
    }


FEATURES = [
    Feature(
        "Wasserstein expectation",
        {"samples": (20, 2000), "points": (20, 2000), "dimensions": (1, 100)},
        build_wasserstein,
    ),
    Feature(
        "divergence and moment sets", {"points": (100, 10_000), "dimensions": (1, 8)}, build_other_set, 1e-5
    ),
    Feature("Wasserstein distance", {"points": (20, 2000), "dimensions": (1, 100)}, build_distance),
]

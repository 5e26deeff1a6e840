"""Logistic regression and the Stein discrepancy."""

from functools import partial

import numpy as np

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed import logistic


def build_logistic(rng, samples, features):
    X, y = logistic.generate_data(samples, features, rng)
    flip_cost = 1.0 if rng.random() < 0.5 else None
    return {
        "default": partial(logistic.solve_with_dro_lp, X, y, flip_cost),
        "CVXPY with Clarabel": partial(logistic.solve_with_cvxpy, X, y, flip_cost),
    }


def build_stein(rng, samples, dimensions):
    points = rng.standard_normal((samples, dimensions))

    def solve(method):
        return dro.SteinDiscrepancy(points, np.negative).solve(method).value

    return {method: partial(solve, method) for method in ("auto", "lp", "interior_point")}


FEATURES = [
    Feature("logistic regression", {"samples": (50, 5000), "features": (1, 100)}, build_logistic, 1e-5),
    Feature("Stein discrepancy", {"samples": (8, 800), "dimensions": (1, 4)}, build_stein),
]

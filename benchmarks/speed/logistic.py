"""Wasserstein logistic regression.

From the data to the optimum, on Gaussian features with noisy labels, at radius 0.01 under the 1-norm.
Our time includes the LP that certifies the gap. The peer has the smaller of the two usual conic forms,
with one exponential-cone term a sample.
"""

from collections.abc import Iterator
from functools import partial

import cvxpy as cp
import numpy as np

import dro_lp as dro
from benchmarks.timing import Row, agree, at_most, best_time, faster

RADIUS = 0.01


def generate_data(count, features, rng=None):
    rng = rng or np.random.default_rng(count)
    X = rng.standard_normal((count, features))
    return X, np.sign(X @ rng.standard_normal(features) + rng.logistic(size=count))


def solve_with_dro_lp(X, y, flip_cost):
    return dro.WassersteinLogisticRegression(RADIUS, flip_cost).fit(X, y).value_


def solve_with_cvxpy(X, y, flip_cost):
    w, b, price = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable()
    margin = cp.multiply(y, X @ w + b)
    loss = cp.logistic(-margin) + (0 if flip_cost is None else cp.pos(margin - price * flip_cost))
    return cp.Problem(cp.Minimize(RADIUS * price + cp.mean(loss)), [cp.abs(w) <= price]).solve("CLARABEL")


def run() -> Iterator[Row]:
    for flip_cost, kind in (None, ""), (1.0, ", with label flips"):
        for count, features in (1_000, 10), (10_000, 20):
            X, y = generate_data(count, features)
            ours, value = best_time(partial(solve_with_dro_lp, X, y, flip_cost))
            theirs, peer_value = best_time(partial(solve_with_cvxpy, X, y, flip_cost), repeats=3, budget=2)
            agree(value, peer_value)
            yield faster(f"logistic, {count:,} × {features}{kind}", ours, "CVXPY with Clarabel", theirs)
    larger, _ = best_time(partial(solve_with_dro_lp, *generate_data(100_000, 20), 1.0))
    yield at_most("logistic, 100,000 × 20, with label flips", larger, "a tenth of the samples", ours)

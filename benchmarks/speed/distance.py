"""Wasserstein distance.

Normal points with equal weights and a 1-norm cost, timed from the points to the value. In the plane we call
POT's network simplex, so POT itself shows what the certificate and decoding add. SciPy's linprog uses its
simplex without presolve, the fastest here. On a line we also return the plan and the potentials.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import ot
from scipy import sparse, stats
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import dro_lp as dro
from benchmarks.stopping import faster_within, time_within
from benchmarks.timing import Row, agree, at_most, best_time, faster

# The seconds after which linprog is stopped.
TIMEOUT = 10


def generate_points(*shape):
    return np.random.default_rng(7).standard_normal((2, *shape))


def solve_with_dro_lp(x, y):
    return dro.wasserstein_distance(x, y).value


def solve_with_linprog(x, y):
    identity, ones = sparse.eye(len(x)), np.ones((1, len(x)))
    marginals = sparse.vstack((sparse.kron(identity, ones), sparse.kron(ones, identity)))
    cost, weights = cdist(x, y, "cityblock").ravel(), np.full(2 * len(x), 1 / len(x))
    return linprog(cost, A_eq=marginals, b_eq=weights, method="highs-ds", options={"presolve": False}).fun


def solve_with_pot(x, y):
    return ot.emd2([], [], cdist(x, y, "cityblock"), numItermax=10**9)


def run() -> Iterator[Row]:
    time, value = best_time(partial(solve_with_dro_lp, *generate_points(1000, 2)))
    peer_time = time_within(
        TIMEOUT, solve_with_linprog, generate_points(5, 2), generate_points(1000, 2), value
    )
    yield faster_within(TIMEOUT, "1,000 × 1,000 in the plane", time, "SciPy linprog", peer_time)
    for job, data, name, peer in (
        ("1,000 × 1,000 in the plane", generate_points(1000, 2), "POT", solve_with_pot),
        ("100,000 × 100,000 on a line", generate_points(100_000), "SciPy stats", stats.wasserstein_distance),
    ):
        (time, value), (peer_time, peer_value) = (
            best_time(partial(solve, *data)) for solve in (solve_with_dro_lp, peer)
        )
        agree(value, peer_value)
        yield faster(job, time, name, peer_time)
    for job, small, large in (
        ("3,160 × 3,160 in the plane", generate_points(1000, 2), generate_points(3160, 2)),
        ("1,000,000 × 1,000,000 on a line", generate_points(100_000), generate_points(1_000_000)),
    ):
        base, large_time = (best_time(partial(solve_with_dro_lp, *data), 3)[0] for data in (small, large))
        yield at_most(job, large_time, "a tenth of the size", base)

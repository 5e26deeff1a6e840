"""Divergence balls and moment sets.

Normal points, timed from the points to the certified value, beside CVXPY with Clarabel on the primal
problem. The peer's variables are the ratios to the equal weights, which it solves more accurately.
"""

from collections.abc import Iterator
from functools import partial

import cvxpy as cp
import numpy as np

import dro_lp as dro
from benchmarks.timing import Row, agree, at_most, best_time, faster

RADIUS, GAMMA_1, GAMMA_2 = 0.1, 0.05, 1.2
NAMES = {"kl": "KL", "chi2": "χ²", "total_variation": "total variation", "delage_ye": "Delage-Ye"}


def generate_data(*shape, rng=7):
    z = np.random.default_rng(rng).standard_normal(shape)
    return z, np.maximum(z.sum(axis=1), 0) + np.abs(z[:, 0])


def solve_with_dro_lp(kind, z, loss, method="auto"):
    if kind == "delage_ye":
        ambiguity = dro.MomentSet(z, 0, np.eye(z.shape[1]), gamma_1=GAMMA_1, gamma_2=GAMMA_2)
    else:
        ambiguity = dro.DivergenceBall(z, RADIUS, kind)
    return dro.WorstCaseExpectation(loss, ambiguity).solve(method).value


def solve_with_cvxpy(kind, z, loss):
    (n, d), ratio = z.shape, cp.Variable(len(z), nonneg=True)
    if kind == "delage_ye":
        second = cp.reshape(ratio @ np.einsum("ka,kb->kab", z, z).reshape(n, -1), (d, d), "C")
        rows = [cp.norm(ratio @ z) <= n * GAMMA_1**0.5, second << n * GAMMA_2 * np.eye(d)]
    elif kind == "chi2":
        rows = [cp.norm(ratio - 1) <= (n * RADIUS) ** 0.5]
    else:
        rows = [(-cp.sum(cp.entr(ratio)) if kind == "kl" else cp.norm1(ratio - 1) / 2) <= n * RADIUS]
    return cp.Problem(cp.Maximize(ratio @ loss), [cp.sum(ratio) == n, *rows]).solve("CLARABEL") / n


def run() -> Iterator[Row]:
    for kind, name in NAMES.items():
        for shape in (100, 2), (10_000, 5):
            time, value = best_time(partial(solve_with_dro_lp, kind, *generate_data(*shape)))
            peer_time, peer_value = best_time(
                partial(solve_with_cvxpy, kind, *generate_data(*shape)), 3, budget=1
            )
            agree(value, peer_value)
            job = f"{name}, {shape[0]:,} points in {shape[1]} dimensions"
            yield faster(job, time, "CVXPY with Clarabel", peer_time)
        large_time = best_time(partial(solve_with_dro_lp, kind, *generate_data(100_000, 5)), 3)[0]
        yield at_most(f"{name}, 100,000 points", large_time, "a tenth of the points", time)
    for method in "primal", "dual":
        time, large_time = (
            best_time(partial(solve_with_dro_lp, "kl", *generate_data(n, 5), method), 3)[0]
            for n in (300, 3_000)
        )
        yield at_most(f"KL by the {method} LP, 3,000 points", large_time, "a tenth of the points", time)

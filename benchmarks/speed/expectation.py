"""Worst-case expectation over a Wasserstein ball.

Normal samples and support points in the plane, a squared norm as the loss, and a 1-norm cost, timed from
the points to the value. The peers get the full LP. On the small problem each is tried in the primal and the
dual form, and SciPy with its simplex and its interior-point method; the large one repeats each peer's best.
Our LP is a reduced one, on the pairs that a multiplier search selects. Our times include the certificate.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import dro_lp as dro
from benchmarks.stopping import faster_within, time_within
from benchmarks.timing import Row, agree, at_most, best_time, in_fresh_process, seconds

RADIUS = 0.5
# The seconds after which a peer is stopped.
SMALL_TIMEOUT, LARGE_TIMEOUT = 3, 8


def generate_data(n, size=None):
    rng = np.random.default_rng(7)
    samples, support = rng.standard_normal((n, 2)), rng.standard_normal((size or n, 2))
    return samples, support, (support**2).sum(axis=1)


def solve_with_dro_lp(samples, support, loss, method="auto", order=1):
    ball = dro.WassersteinBall(samples, RADIUS, support, order=order)
    return dro.WorstCaseExpectation(loss, ball).solve(method).value


def solve_with_scipy(samples, support, loss, dual, method):
    n, cost = len(samples), cdist(samples, support, "cityblock").reshape(1, -1)
    conserved, gains = sparse.kron(sparse.eye(n), np.ones((1, len(loss)))), np.tile(loss, n)
    weights, settings = np.full(n, 1 / n), {"method": method, "options": {"presolve": False}}
    if not dual:
        return -linprog(-gains, cost, [RADIUS], conserved, weights, **settings).fun
    rows, bounds = -sparse.vstack((cost, conserved)).T, [(0, None)] + [(None, None)] * n
    return linprog(np.append(RADIUS, weights), rows, -gains, bounds=bounds, **settings).fun


def solve_with_cvxpy(samples, support, loss, dual):
    import cvxpy as cp

    cost = cdist(samples, support, "cityblock")
    if dual:
        multiplier, gain = cp.Variable(nonneg=True), cp.Variable((len(cost), 1))
        problem = cp.Problem(
            cp.Minimize(RADIUS * multiplier + cp.mean(gain)), [gain + multiplier * cost >= loss[None]]
        )
    else:
        plan = cp.Variable(cost.shape, nonneg=True)
        rows = [cp.sum(plan, axis=1) == 1 / len(cost), cp.vdot(cost, plan) <= RADIUS]
        problem = cp.Problem(cp.Maximize(cp.sum(plan @ loss)), rows)
    return problem.solve("HIGHS", presolve="off", simplex_strategy=1 if dual else 4)


def solve_with_rsome(samples, support, loss, dual):
    from rsome import ro

    cost, model = cdist(samples, support, "cityblock"), ro.Model()
    if dual:
        multiplier, gain = model.dvar(), model.dvar((len(cost), 1))
        model.min(RADIUS * multiplier + gain.sum() * (1 / len(cost)))
        model.st(gain + multiplier * cost >= loss[None], multiplier >= 0)
    else:
        plan = model.dvar(cost.shape)
        model.max((plan @ loss).sum())
        model.st(plan.sum(axis=1) == 1 / len(cost), (cost * plan).sum() <= RADIUS, plan >= 0)
    model.solve(display=False)
    return model.get()


PEERS = {
    "SciPy": [
        partial(solve_with_scipy, dual=d, method=m) for d in (False, True) for m in ("highs-ds", "highs-ipm")
    ],
    "CVXPY": [partial(solve_with_cvxpy, dual=dual) for dual in (False, True)],
    "RSOME": [partial(solve_with_rsome, dual=dual) for dual in (False, True)],
}


def time_peer(peer, data, limit):
    return time_within(limit, peer, generate_data(10, 100), data, solve_with_dro_lp(*data))


def compare_with_peer(data, limit, peer, peer_time):
    for name, method in ("reduced LP", "primal"), ("closed form", "closed_form"):
        time, value = best_time(partial(solve_with_dro_lp, *data, method))
        agree(value, solve_with_dro_lp(*data))
        yield faster_within(limit, f"{len(data[0]):,} × {len(data[1]):,}, by {name}", time, peer, peer_time)


def solve_largest(on_line):
    samples, support, loss = generate_data(20_000)
    return (
        solve_with_dro_lp(samples[:, 0], support[:, 0], support[:, 0], order=2)
        if on_line
        else solve_with_dro_lp(samples, support, loss)
    )


def run() -> Iterator[Row]:
    small, large = generate_data(300), generate_data(1000)
    trials = {
        name: [time_peer(form, small, SMALL_TIMEOUT) for form in forms] for name, forms in PEERS.items()
    }
    yield from compare_with_peer(small, SMALL_TIMEOUT, "SciPy linprog", min(trials["SciPy"]))
    # A peer that is far behind on the small problem would take minutes on the large one.
    min_time = min(map(min, trials.values()))
    competitive_peers = {
        name: PEERS[name][np.argmin(times)] for name, times in trials.items() if min(times) < 3 * min_time
    }
    peer_time, peer = min(
        (time_peer(form, large, LARGE_TIMEOUT), name) for name, form in competitive_peers.items()
    )
    yield from compare_with_peer(large, LARGE_TIMEOUT, f"{peer}, the fastest peer", peer_time)
    for name, method in ("reduced LP", "primal"), ("closed form", "closed_form"):
        base, large_time = (
            best_time(partial(solve_with_dro_lp, *generate_data(n, 1000), method), 3)[0]
            for n in (1000, 10_000)
        )
        yield at_most(f"10,000 × 1,000, by {name}", large_time, "a tenth of the samples", base)
    for name, on_line in ("in the plane", False), ("on a line, order 2, linear loss", True):
        time, megabytes, _ = in_fresh_process(solve_largest, on_line)
        yield Row(f"20,000 × 20,000 {name}", seconds(time), "", f"{megabytes:.0f} MB")

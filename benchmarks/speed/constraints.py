"""Exact chance constraints.

The transport problem of Chen, Kuhn and Wiesemann: 5 factories must meet the demands of all centres jointly
with probability 0.9, under a Wasserstein ball. Our time runs from the data to the optimal value, building and
the certificate included. The peer is their basic big-M model, passed to HiGHS as arrays. It is stopped at 20
times our time or at 20 s, and its ratio is then a lower bound.
Smaller radii are harder for both.
"""

from functools import partial

import numpy as np
import pyomo.environ as pyo
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

import dro_lp as dro
from benchmarks.timing import agree, best_time, faster

RISK, FACTORY_COUNT = 0.1, 5


def create_transport(centre_count, sample_count, seed=0):
    rng = np.random.default_rng(seed)
    cost = 10 * np.linalg.norm(rng.random((FACTORY_COUNT, 1, 2)) - rng.random((centre_count, 2)), axis=2)
    demands = rng.uniform(0, 10, centre_count) * rng.uniform(0.8, 1.2, (sample_count, centre_count))
    shares = rng.random(FACTORY_COUNT)
    return cost, demands, 1.5 * (demands.sum(axis=1).max() + centre_count) * shares / shares.sum()


def solve_transport(cost, demands, capacity, radius, method="exact"):
    m = pyo.ConcreteModel()
    m.factories, m.centres = pyo.RangeSet(0, len(cost) - 1), pyo.RangeSet(0, cost.shape[1] - 1)
    m.shipped = pyo.Var(m.factories, m.centres, domain=pyo.NonNegativeReals)
    m.capacity = pyo.Constraint(m.factories, rule=lambda m, f: sum(m.shipped[f, :]) <= capacity[f])
    m.service = dro.ChanceConstraint(
        dro.WassersteinBall(demands, radius, dro.Box()),
        lambda xi: [xi[j] <= sum(m.shipped[f, j] for f in m.factories) for j in m.centres],
        1 - RISK,
        method=method,
    )
    m.cost = pyo.Objective(expr=sum(cost[key] * amount for key, amount in m.shipped.items()))
    return dro.solve(m).objective


def solve_big_m(cost, upper, own_rows, slack_matrix, slack_constants, radius_row, radius, big_m, timeout):
    """Solve the basic model, whose columns are x, t, r and z. Return None at the timeout.

    The slacks are `slack_matrix @ x + slack_constants`, and the transport budget `radius_row @ x + radius`.
    Where x multiplies ξ, the row Σ z ≤ ε N is needed to exclude x = 0.
    """
    sample_count, row_count = slack_constants.shape
    identity, ones = sparse.eye_array(sample_count), np.ones((sample_count, 1))
    repeated = sparse.kron(identity, np.ones((row_count, 1)))
    matrix = sparse.block_array(
        [
            [own_rows[0], None, None, None],
            [radius_row[None], [[-RISK]], ones.T / sample_count, None],
            [-slack_matrix, repeated @ ones, -repeated, -big_m * repeated],
            [None, ones, -identity, big_m * identity],
            [None, None, None, ones.T * radius_row.any()],
        ]
    )
    limits = np.concatenate(
        (own_rows[1], [-radius], slack_constants.ravel(), np.full(sample_count, big_m), [RISK * sample_count])
    )
    sizes = [len(cost), 1 + sample_count, sample_count]
    result = milp(
        np.pad(cost, (0, 1 + 2 * sample_count)),
        constraints=LinearConstraint(matrix, ub=limits),
        integrality=np.repeat([0, 0, 1], sizes),
        bounds=Bounds(0, np.repeat([upper, np.inf, 1], sizes)),
        options={"time_limit": timeout or np.inf, "mip_rel_gap": 1e-6},
    )
    return result.fun if result.success else None


def solve_transport_by_big_m(cost, demands, capacity, radius, timeout):
    sample_count, centre_count = demands.shape
    outflow = sparse.kron(sparse.eye_array(len(cost)), np.ones((1, centre_count)))
    supply = sparse.kron(np.ones((sample_count, len(cost))), sparse.eye_array(centre_count))
    big_m = max(demands.max(), capacity.sum() - demands.min())
    return solve_big_m(
        cost.ravel(),
        np.inf,
        (outflow, capacity),
        supply,
        -demands,
        np.zeros(cost.size),
        radius,
        big_m,
        timeout,
    )


def run():
    for centre_count, sample_count, radius in (10, 30, 0.03), *((50, 1000, r) for r in (0.1, 0.03, 0.01)):
        data = *create_transport(centre_count, sample_count), radius
        our_time, value = best_time(partial(solve_transport, *data), repeats=3)
        timeout = np.clip(20 * our_time, 3, 20)
        peer_time, peer_value = best_time(partial(solve_transport_by_big_m, *data, timeout), repeats=1)
        if peer_value is not None:
            agree(value, peer_value, 1e-5)
        peer = "basic big M" if peer_value is not None else "basic big M, stopped unfinished"
        name = f"{centre_count} rows × {sample_count:,} samples, radius {radius:g}"
        yield faster(name, our_time, peer, peer_time)

"""Small models, and reference solutions that do not use the package."""

from itertools import product

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import linprog

import dro_lp as dro

HOLDING_COST, SHORTAGE_COST = (1, 2, 1), (3, 3, 6)
DEMAND = np.random.default_rng(0).uniform(0, 100, (40, 3))


def draw_returns(samples, assets):
    rng, i = np.random.default_rng(0), np.arange(1, assets + 1) * 10 / assets
    return np.maximum(
        rng.normal(0, 0.02, (samples, 1)) + rng.normal(0.03 * i, 0.025 * i, (samples, assets)), -1
    )


def build_portfolio(ball, level=0.8, aversion=10, **options):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(ball.samples.shape[1]), domain=pyo.NonNegativeReals)
    m.t = pyo.Var()
    m.invested = pyo.Constraint(expr=sum(m.x.values()) == 1)

    def loss(xi):
        portfolio_loss = -(xi @ m.x)
        return portfolio_loss + aversion * (m.t + dro.maximum(portfolio_loss - m.t, 0) / (1 - level))

    m.cost = dro.worst_case(ball, loss=loss, **options)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def compute_newsvendor_loss(order, xi):
    return sum(
        dro.maximum(HOLDING_COST[j] * (order[j] - xi[j]), SHORTAGE_COST[j] * (xi[j] - order[j]))
        for j in range(len(xi))
    )


def build_newsvendor(ball, domain=pyo.NonNegativeReals, create_block=None, **options):
    m = pyo.ConcreteModel()
    m.order = pyo.Var(range(ball.layout.dimension), domain=domain)
    m.capacity = pyo.Constraint(expr=sum(m.order.values()) <= 180)
    m.cost = (create_block or dro.worst_case)(
        ball, loss=lambda xi: compute_newsvendor_loss(m.order, xi), **options
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def build_scalar_model(ball, loss, bounds=(0, 10), create_block=None, **options):
    """`loss(m, xi)` may use the variable `m.x` and the mutable Param `m.p`."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=bounds)
    m.p = pyo.Param(initialize=2.0, mutable=True)
    m.cost = (create_block or dro.worst_case)(ball, loss=lambda xi: loss(m, xi), **options)
    sense = pyo.maximize if options.get("sense") == "min" else pyo.minimize
    m.objective = pyo.Objective(expr=m.cost.expectation, sense=sense)
    return m


def solve_by_enumeration(loss, samples, radius, points, weights=None, scale=1, level=0):
    """The largest mean of a numeric loss's worst `1 − level` share, by the transport LP over `points`."""
    samples, points = (np.reshape(array, (len(array), -1)) for array in (samples, points))
    weights = np.full(len(samples), 1 / len(samples)) if weights is None else weights
    cost = (abs(samples[:, None] - points) * scale).sum(axis=2)
    gains = np.tile([loss(point) for point in points], len(samples))
    rows = np.vstack((np.kron(np.eye(len(samples)), np.ones(len(points))), cost.ravel()))
    result = linprog(-gains, rows, [*weights, radius], np.ones((1, cost.size)), [1 - level])
    return -result.fun / (1 - level)


def list_corner_points(samples, lower, upper):
    """Under the 1-norm, a coordinate of a worst point is a sample's or a bound."""
    return np.unique(
        [point for row in samples for point in product(*((lower, x, upper) for x in row))], axis=0
    )


def take_snapshot(m):
    m.nconstraints()  # Reading the constraints builds the deferred ones.
    return (
        [(v.name, v.value, v.fixed, v.bounds) for v in m.component_data_objects(pyo.Var)],
        [(c.name, c.active) for c in m.component_data_objects((pyo.Constraint, pyo.Objective, pyo.Block))],
        [(p.name, p.extract_values()) for p in m.component_objects(pyo.Param)],
        [str(e.expr) for e in m.component_data_objects(pyo.Expression)],
    )


def build_two_stage_model(ball, purchase_limit=None):
    """Order at 1 in advance, and buy the shortage at 3."""
    m = pyo.ConcreteModel()
    m.order = pyo.Var(bounds=(0, 10))

    def add_second_stage(stage, demand):
        stage.purchase = pyo.Var(bounds=(0, purchase_limit))
        stage.demand = pyo.Constraint(expr=m.order + stage.purchase >= demand)
        return m.order + 3 * stage.purchase

    m.cost = dro.worst_case(ball, recourse=add_second_stage)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m

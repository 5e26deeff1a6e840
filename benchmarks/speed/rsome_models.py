"""Robust constraints and decision rules against RSOME.

Three published models, from the data to the optimal value, building and our certificate included. RSOME runs
with its default solver, SciPy's HiGHS. The portfolio and the knapsack are those of Bertsimas and Sim (2004),
on a budget set. Production-inventory is that of Ben-Tal, Goryashko, Guslitzer and Nemirovski (2004), with
828 slopes in its decision rules. The values agree to 1e-6.
"""

import contextlib
import io
from functools import partial

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from benchmarks.timing import agree, best_time, faster
from models import inventory


def solve_with_rsome(model):
    with contextlib.redirect_stdout(io.StringIO()):
        model.solve(display=False)
    return model.get()


def create_portfolio(asset_count):
    rank = np.arange(1, asset_count + 1)
    deviation = 0.05 / (3 * asset_count) * np.sqrt(2 * rank * asset_count * (asset_count + 1))
    return 1.15 + 0.05 * rank / asset_count, deviation, 5


def solve_portfolio(mean, deviation, budget):
    m = pyo.ConcreteModel()
    m.x, m.worst_return = pyo.Var(range(len(mean)), domain=pyo.NonNegativeReals), pyo.Var()
    m.invested = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.guarantee = dro.RobustConstraint(
        dro.BudgetSet(mean, deviation, budget), lambda xi: xi @ m.x >= m.worst_return
    )
    m.objective = pyo.Objective(expr=m.worst_return, sense=pyo.maximize)
    return dro.solve(m).objective


def solve_rsome_portfolio(mean, deviation, budget):
    import rsome
    from rsome import ro

    model = ro.Model()
    x, z = model.dvar(len(mean)), model.rvar(len(mean))
    model.maxmin((mean + deviation * z) @ x, abs(z) <= 1, rsome.norm(z, 1) <= budget)
    model.st(x.sum() == 1, x >= 0)
    return solve_with_rsome(model)


def create_knapsack(item_count):
    rng = np.random.default_rng(item_count)
    return 2.0 * rng.integers(5, 10, item_count), 2.0 * rng.integers(10, 41, item_count), 40 * item_count, 3


def solve_knapsack(value, weight, capacity, budget):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(len(value)), domain=pyo.Binary)
    m.fits = dro.RobustConstraint(
        dro.BudgetSet(weight, 0.2 * weight, budget), lambda xi: xi @ m.x <= capacity
    )
    m.objective = pyo.Objective(expr=value @ m.x, sense=pyo.maximize)
    return dro.solve(m).objective


def solve_rsome_knapsack(value, weight, capacity, budget):
    import rsome
    from rsome import ro

    model = ro.Model()
    x, z = model.dvar(len(value), vtype="B"), model.rvar(len(value))
    model.max(value @ x)
    model.st(((weight + 0.2 * weight * z) @ x <= capacity).forall(abs(z) <= 1, rsome.norm(z, 1) <= budget))
    return solve_with_rsome(model)


def solve_inventory():
    m = inventory.build_plan(inventory.DEMAND_BOX)
    m.worst_cost = pyo.Var()
    m.covers_cost = dro.RobustConstraint(
        inventory.DEMAND_BOX, lambda xi: inventory.compute_cost(m, xi) <= m.worst_cost
    )
    m.objective = pyo.Objective(expr=m.worst_cost)
    return dro.solve(m).objective


def solve_rsome_inventory():
    from rsome import ro

    model, period_count = ro.Model(), inventory.PERIOD_COUNT
    demand, output = model.rvar(period_count), model.ldr(inventory.COST.shape)
    for t in range(1, period_count):
        output[:, t].adapt(demand[:t])
    box = demand >= 0.8 * inventory.FORECAST, demand <= 1.2 * inventory.FORECAST
    model.minmax((inventory.COST * output).sum(), box)
    stock = inventory.INITIAL_STOCK + np.tri(period_count) @ (output.sum(axis=0) - demand)
    model.st(output >= 0, output <= inventory.MAX_OUTPUT, output.sum(axis=1) <= inventory.MAX_TOTAL_OUTPUT)
    model.st(stock >= inventory.MIN_STOCK, stock <= inventory.MAX_STOCK)
    return solve_with_rsome(model)


def run():
    jobs = [
        *(
            (f"portfolio, {n:,} assets", solve_portfolio, solve_rsome_portfolio, create_portfolio(n))
            for n in (150, 3000)
        ),
        *(
            (f"knapsack, {n:,} items", solve_knapsack, solve_rsome_knapsack, create_knapsack(n))
            for n in (50, 500)
        ),
        ("production-inventory, 24 periods", solve_inventory, solve_rsome_inventory, ()),
    ]
    for name, solve, solve_peer, data in jobs:
        our_time, value = best_time(partial(solve, *data))
        peer_time, peer_value = best_time(partial(solve_peer, *data))
        agree(value, peer_value)
        yield faster(f"{name} (value {value:,.7g})", our_time, "RSOME", peer_time)

"""Chance constraints and robust constraints. The CVXPY peers get the counterpart derived by hand."""

from functools import partial

import numpy as np
import pyomo.environ as pyo
from scipy import sparse

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed.constraints import (
    RISK,
    create_transport,
    solve_big_m,
    solve_transport,
    solve_transport_by_big_m,
)
from benchmarks.speed.rsome_models import solve_with_rsome


def solve_transport_by_cvxpy(cost, demands, capacity, radius):
    import cvxpy as cp

    shipped, supply, threshold = (
        cp.Variable(cost.shape, nonneg=True),
        cp.Variable((1, cost.shape[1])),
        cp.Variable(),
    )
    excess = cp.Variable((len(demands), 1), nonneg=True)
    rows = [
        shipped.sum(axis=1) <= capacity,
        shipped.sum(axis=0) == supply[0],
        demands - supply - threshold <= excess,
        threshold + (radius + cp.mean(excess)) / RISK <= 0,
    ]
    return solve_with_cvxpy(cp.Minimize(cp.sum(cp.multiply(cost, shipped))), rows, "HIGHS")


def solve_with_cvxpy(objective, rows, solver):
    import cvxpy as cp

    problem = cp.Problem(objective, rows)
    problem.solve(solver=solver, canon_backend="SCIPY")
    return problem.value


def create_portfolio(rng, asset_count, sample_count):
    return rng.uniform(1, 2, asset_count), rng.uniform(0.8, 1.5, (sample_count, asset_count))


def solve_portfolio(cost, returns, radius):
    """The cheapest holdings that return at least 1."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(len(cost)), bounds=(0, 2))
    ball = dro.WassersteinBall(returns, radius, dro.Box())
    m.target = dro.ChanceConstraint(ball, lambda xi: xi @ m.x >= 1, 1 - RISK)
    m.cost = pyo.Objective(expr=cost @ m.x)
    return dro.solve(m).objective


def solve_portfolio_by_big_m(cost, returns, radius):
    """The last column of x is its largest entry."""
    size = len(cost)
    below_largest = np.column_stack((np.eye(size), -np.ones(size))), np.zeros(size)
    slacks = np.pad(returns, ((0, 0), (0, 1))), -np.ones((len(returns), 1))
    budget = radius * np.eye(size + 1)[-1], 0
    return solve_big_m(
        np.append(cost, 0), 2, below_largest, *slacks, *budget, 2 * returns.sum(axis=1).max(), None
    )


def create_packing(rng, item_count, size, kind):
    """Maximise the value of items with uncertain weights. `size` counts the rows, faces or points."""
    value, nominal = rng.uniform(1, 2, item_count), rng.uniform(1, 2, item_count)
    if kind in ("points", "polyhedron"):
        return value, nominal, rng.uniform(0.8, 1.2, (size, item_count)), kind
    return value, nominal, rng.uniform(0.5, 1.5, (size, item_count)), kind


def get_faces(nominal, factors):
    """A box around `nominal`, cut by one dense face for each row of `factors`."""
    identity = np.eye(len(nominal))
    return np.vstack((identity, -identity, factors)), np.concatenate(
        (1.2 * nominal, -0.8 * nominal, 1.05 * factors @ nominal)
    )


def solve_packing(value, nominal, factors, kind):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(len(value)), bounds=(-1, 1))
    if kind in ("points", "polyhedron"):
        uncertainty_set = (
            factors * nominal if kind == "points" else dro.Polyhedron(*get_faces(nominal, factors))
        )
        m.fits = dro.RobustConstraint(uncertainty_set, lambda xi: xi @ m.x <= len(value) / 4)
    else:
        uncertainty_set = {
            "box": dro.Box(0.8 * nominal, 1.2 * nominal),
            "budget set": dro.BudgetSet(nominal, 0.2 * nominal, 3),
            "ellipsoid": dro.Ellipsoid(nominal, 0.2 * nominal),
        }[kind]
        m.fits = dro.RobustConstraint(uncertainty_set, lambda xi: factors @ (xi * m.x) <= len(value) / 4)
    m.value = pyo.Objective(expr=value @ m.x, sense=pyo.maximize)
    return dro.solve(m).objective


def solve_packing_by_cvxpy(value, nominal, factors, kind):
    import cvxpy as cp

    x, weights, rows = cp.Variable(len(value), bounds=[-1, 1]), factors * nominal, []
    load, deviations = weights @ x, cp.multiply(0.2 * weights, x[None, :])
    if kind == "box":
        load += 0.2 * abs(weights) @ cp.abs(x)
    elif kind == "ellipsoid":
        load += cp.norm(deviations, axis=1)
    elif kind == "budget set":
        z, u = cp.Variable((len(weights), 1), nonneg=True), cp.Variable(weights.shape, nonneg=True)
        load, rows = load + 3 * z[:, 0] + u.sum(axis=1), [deviations <= z + u, -deviations <= z + u]
    elif kind == "polyhedron":
        normals, levels = get_faces(nominal, factors)
        y = cp.Variable(len(levels), nonneg=True)
        load, rows = levels @ y, [sparse.csr_array(normals.T) @ y == x]
    solver = "CLARABEL" if kind == "ellipsoid" else "HIGHS"
    return solve_with_cvxpy(cp.Maximize(value @ x), [*rows, load <= len(value) / 4], solver)


def solve_packing_by_rsome(value, nominal, factors, kind):
    import rsome
    from rsome import ro

    model = ro.Model()
    x, z = model.dvar(len(value)), model.rvar(len(value))
    sets = {
        "box": [abs(z) <= 1],
        "budget set": [abs(z) <= 1, rsome.norm(z, 1) <= 3],
        "polyhedron": [abs(z) <= 1, (factors * nominal) @ z <= 0.25 * factors @ nominal],
    }
    load = (nominal + 0.2 * nominal * z) * x
    model.max(value @ x)
    model.st(x >= -1, x <= 1)
    model.st(((load.sum() if kind == "polyhedron" else factors @ load) <= len(value) / 4).forall(sets[kind]))
    return solve_with_rsome(model)


def build_joint(rng, rows, samples):
    data = *create_transport(rows, samples, rng), rng.choice([0.03, 0.1])
    return {
        "default": partial(solve_transport, *data),
        "basic big M": partial(solve_transport_by_big_m, *data, None),
    }


def build_product(rng, decisions, samples):
    data = *create_portfolio(rng, decisions, samples), 0.005
    return {
        "default": partial(solve_portfolio, *data),
        "basic big M": partial(solve_portfolio_by_big_m, *data),
    }


def build_cvar(rng, rows, samples):
    data = *create_transport(rows, samples, rng), 0.03
    return {
        "default": partial(solve_transport, *data, "cvar"),
        "CVXPY": partial(solve_transport_by_cvxpy, *data),
    }


def build_robust(rng, coordinates, rows):
    """On a polyhedron, `rows` counts its dense faces. On points, there are 50 for each."""
    kind = rng.choice(["box", "budget set", "ellipsoid", "polyhedron", "points"]).item()
    data = create_packing(rng, coordinates, 50 * rows if kind == "points" else rows, kind)
    methods = {
        "default": partial(solve_packing, *data),
        f"CVXPY, {kind}": partial(solve_packing_by_cvxpy, *data),
    }
    if kind in ("box", "budget set", "polyhedron"):
        methods[f"RSOME, {kind}"] = partial(solve_packing_by_rsome, *data)
    return methods


FEATURES = [
    Feature("joint chance constraint", {"rows": (1, 100), "samples": (10, 1000)}, build_joint, 1e-5),
    Feature("chance constraint on ξ·x", {"decisions": (1, 100), "samples": (5, 60)}, build_product, 1e-5),
    Feature("chance constraint by CVaR", {"rows": (1, 100), "samples": (30, 3000)}, build_cvar),
    Feature("robust constraint", {"coordinates": (3, 300), "rows": (1, 100)}, build_robust, 1e-5),
]

"""Small models with known answers, and the solvers to run them on."""

from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.campaigns.linear_programs import build_model

INSTALLED = {row["name"] for row in dro.installed_solvers()}


def solvers(*names):
    missing = {name: pytest.mark.skipif(name not in INSTALLED, reason=f"needs {name}") for name in names}
    return pytest.mark.parametrize("solver", [pytest.param(name, marks=missing[name]) for name in names])


OPEN_SOURCE, COMMERCIAL = ("highs", "glpk", "cbc", "scip_direct"), ("gurobi_direct", "cplex_direct", "xpress")
every_solver = solvers(*OPEN_SOURCE)
milp_solvers = solvers(*OPEN_SOURCE, *COMMERCIAL)
lp_solvers = solvers(*OPEN_SOURCE, *COMMERCIAL, "clarabel")
dual_solvers = solvers("highs", "glpk", "cbc", *COMMERCIAL, "clarabel")


def get_solve_error(model, solver="highs", **settings):
    with pytest.raises(dro.SolveError) as error:
        dro.solve(model, solver, **settings)
    return error.value


def build_production_model(cost_unit=1.0, quantity_unit=1.0):
    """The optimum is 36 at (2, 6), and the duals are 0, 1.5 and 1, each in its units."""
    m = pyo.ConcreteModel("workshop", doc="What to make this week.")
    m.hours = pyo.Param(initialize=18 * quantity_unit, mutable=True, doc="Hours of assembly")
    m.make = pyo.Var(["doors", "windows"], within=pyo.NonNegativeReals, doc="Batches to make")
    doors, windows = m.make.values()
    m.metal = pyo.Constraint(expr=doors <= 4 * quantity_unit, doc="Metal in stock")
    m.wood = pyo.Constraint(expr=2 * windows <= 12 * quantity_unit, doc="Wood in stock")
    m.assembly = pyo.Constraint(expr=3 * doors + 2 * windows <= m.hours, doc="Assembly fits the week")
    m.profit = pyo.Objective(expr=cost_unit * (3 * doors + 5 * windows), sense=pyo.maximize, doc="Profit")
    return m


def build_lp_with_known_optimum(seed, row_count=8, column_count=12, units=0.0):
    """An LP built around a chosen optimum, with each row and column in units up to 10^±units."""
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-4, 5, (row_count, column_count)) * (rng.random((row_count, column_count)) < 0.5)
    x = rng.integers(0, 5, column_count) * (rng.random(column_count) < 0.7)
    y = rng.integers(-3, 4, row_count) * (rng.random(row_count) < 0.7)
    cost = matrix.T @ y + rng.integers(0, 4, column_count) * (x == 0)
    equal = rng.random(row_count) < 0.3
    row_lower = np.where(equal | (y > 0), matrix @ x, -np.inf)
    row_upper = np.where(equal | (y < 0), matrix @ x, matrix @ x + rng.integers(1, 9, row_count))
    lower = np.where((x > 0) & (rng.random(column_count) < 0.3), -np.inf, 0)
    row, column, cost_unit = (
        10 ** rng.uniform(-units, units, size) for size in (row_count, column_count, None)
    )
    scaled = cost * column * cost_unit, matrix * row[:, None] * column, row_lower * row, row_upper * row
    return build_model(*scaled, lower, np.full(column_count, np.inf)), float(cost @ x), cost_unit


def build_market_split(rows=6):
    """A MILP that no solver finishes in hours."""
    weights = np.random.default_rng(0).integers(0, 100, (rows, 10 * (rows - 1)))
    column_count, half = weights.shape[1], weights.sum(axis=1) // 2
    matrix = np.hstack([weights, np.eye(rows), -np.eye(rows)])
    cost = np.r_[np.zeros(column_count), np.ones(2 * rows)]
    return build_model(cost, matrix, half, half, 0 * cost, np.where(cost > 0, np.inf, 1), range(column_count))


def build_transport_lps(weight, loss, cost, radius):
    """A worst-case expectation's primal and dual, each a minimisation, and its value in exact arithmetic."""
    n, k = cost.shape
    matrix = np.vstack([np.kron(np.eye(n), np.ones(k)), cost.ravel()])
    losses, budget, infinity = np.tile(loss, n), np.r_[weight, radius], np.full(n * k, np.inf)
    primal = build_model(-losses, matrix, np.r_[weight, -np.inf], budget, np.zeros(n * k), infinity)
    dual = build_model(
        budget, matrix.T, losses, infinity, np.r_[np.full(n, -np.inf), 0], np.full(n + 1, np.inf)
    )
    rows = [[(Fraction(high), Fraction(far)) for high, far in zip(loss, row, strict=True)] for row in cost]
    multipliers = {(a - b) / (c - d) for row in rows for a, c in row for b, d in row if a > b and c > d}
    value = min(
        multiplier * Fraction(radius)
        + sum(
            Fraction(w) * max(a - multiplier * c for a, c in row) for w, row in zip(weight, rows, strict=True)
        )
        for multiplier in multipliers | {0}
    )
    return primal, dual, float(value)

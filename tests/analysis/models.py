"""LPs with known structure."""

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro

INSTALLED_SOLVERS = {row["name"] for row in dro.installed_solvers()}


def parametrize_solvers(*names):
    marks = {
        name: pytest.mark.skipif(name not in INSTALLED_SOLVERS, reason=f"needs {name}") for name in names
    }
    return pytest.mark.parametrize("solver", [pytest.param(name, marks=marks[name]) for name in names])


def build_production_model(hours=18):
    """Hillier and Lieberman's example. The optimum is 36 at (2, 6), with the duals 0, 1.5 and 1."""
    model = pyo.ConcreteModel("workshop", doc="What to make this week.")
    model.hours = pyo.Param(initialize=hours, mutable=True, doc="Hours of assembly")
    model.make = pyo.Var(["doors", "windows"], within=pyo.NonNegativeReals, doc="Batches to make")
    doors, windows = model.make.values()
    model.metal = pyo.Constraint(expr=doors <= 4, doc="Metal in stock")
    model.wood = pyo.Constraint(expr=2 * windows <= 12, doc="Wood in stock")
    model.assembly = pyo.Constraint(expr=3 * doors + 2 * windows <= model.hours, doc="Assembly fits the week")
    model.profit = pyo.Objective(expr=3 * doors + 5 * windows, sense=pyo.maximize, doc="Profit")
    return model


def build_random_lp(seed, row_count=6, column_count=8, is_degenerate=False):
    """A feasible and bounded LP with every kind of row and bound, and a mutable shift of each number."""
    generator, model = np.random.default_rng(seed), pyo.ConcreteModel()
    rows, columns, sign = range(row_count), range(column_count), int(generator.choice([-1, 1]))
    matrix = generator.integers(-3, 4, (row_count, column_count)) * (
        generator.random((row_count, column_count)) < 0.6
    )
    point = generator.integers(0, 3, column_count)

    def draw_margins(count):
        return generator.integers(0, 2, count) if is_degenerate else generator.uniform(0.5, 2, count).round(3)

    def draw_bounds(centers):
        """Return lower and upper bounds, and multipliers whose signs suit them."""
        kinds = generator.choice(
            ["lower", "upper", "both", "equal", "free"], len(centers), p=[0.3, 0.3, 0.2, 0.1, 0.1]
        )
        widths = [draw_margins(len(centers)) * (kinds != "equal") for _ in range(2)]
        lower = np.where(np.isin(kinds, ["upper", "free"]), -np.inf, centers - widths[0])
        upper = np.where(np.isin(kinds, ["lower", "free"]), np.inf, centers + widths[1])
        multipliers = draw_margins(len(centers)) * np.isfinite(lower) - draw_margins(
            len(centers)
        ) * np.isfinite(upper)
        return lower.tolist(), upper.tolist(), multipliers

    def shift_bounds(lower, upper, shift):
        return [None if np.isinf(bound) else bound + shift for bound in (lower, upper)]

    (row_lower, row_upper, duals), (lower, upper, reduced_costs) = (
        draw_bounds(matrix @ point),
        draw_bounds(point),
    )
    cost = (sign * (duals @ matrix + reduced_costs)).tolist()
    model.rhs_shift, model.cost_shift = (
        pyo.Param(index, initialize=0, mutable=True) for index in (rows, columns)
    )
    model.bound_shift, model.entry_shift = (
        pyo.Param(initialize=0, mutable=True),
        pyo.Param(initialize=0, mutable=True),
    )
    model.x = pyo.Var(
        columns, bounds=lambda m, j: tuple(shift_bounds(lower[j], upper[j], m.bound_shift * int(j == 0)))
    )

    @model.Constraint(rows)
    def row(model, i):
        body = (
            sum(int(matrix[i, j]) * model.x[j] for j in columns)
            + int(i == 1) * model.entry_shift * model.x[1]
        )
        low, high = shift_bounds(row_lower[i], row_upper[i], model.rhs_shift[i])
        return body == low if row_lower[i] == row_upper[i] else (low, body, np.inf if low is high else high)

    model.cost = pyo.Objective(
        expr=7 + sum((cost[j] + model.cost_shift[j]) * model.x[j] for j in columns), sense=sign
    )
    return model

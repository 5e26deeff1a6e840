"""LPs and MILPs with mixed magnitudes within one problem, and optima from exact arithmetic."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from tests.campaigns.draws import TIME_LIMIT, Case, choose


def build_model(cost, matrix, row_lower, row_upper, lower, upper, integer=()):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(len(cost)), bounds=lambda _, j: (float(lower[j]), float(upper[j])))
    for j in integer:
        model.x[j].domain = pyo.Integers

    def dot(weights):
        return pyo.quicksum(float(weight) * model.x[j] for j, weight in enumerate(weights) if weight or not j)

    model.rows = pyo.Constraint(
        range(len(matrix)), rule=lambda _, i: (float(row_lower[i]), dot(matrix[i]), float(row_upper[i]))
    )
    model.cost = pyo.Objective(expr=dot(cost))
    return model


def draw_huge_number(random):
    return 10.0 ** choose(random, 6, 9, 12, 15, 18)


def draw_lp_with_outliers(random):
    """An LP built around a complementary pair. Slack bounds and reduced costs are huge, and units differ."""
    row_count, column_count = random.integers(2, 12, 2)
    matrix = random.integers(-4, 5, (row_count, column_count)) * (
        random.random((row_count, column_count)) < 0.6
    )
    x = random.integers(1, 5, column_count) * (random.random(column_count) < 0.7)
    y = random.integers(-3, 4, row_count) * (random.random(row_count) < 0.7)

    def draw_slacks(count):
        return np.where(random.random(count) < 0.3, draw_huge_number(random), random.integers(0, 4, count))

    cost = matrix.T @ y + draw_slacks(column_count) * (x == 0)
    row_lower = matrix @ x - draw_slacks(row_count) * (y <= 0)
    row_upper = matrix @ x + draw_slacks(row_count) * (y >= 0)
    upper = x + np.where(
        random.random(column_count) < 0.5, choose(random, np.inf, 1e30), draw_slacks(column_count)
    )
    # Powers of two keep the optimum exact.
    spread = choose(random, 0, 0, 10, 25)
    row, column = (2.0 ** random.integers(-spread, spread + 1, count) for count in matrix.shape)
    arrays = (
        cost * column,
        matrix * row[:, None] * column,
        row_lower * row,
        row_upper * row,
        0 * x,
        upper / column,
    )
    return arrays, float(y @ matrix @ x)


def draw_assignment_with_outliers(random):
    """The primal or the dual LP of an assignment between points, of which some share a huge coordinate."""
    count = random.integers(3, 7)
    x, y = random.uniform(0, 10, (2, count, 2)).round(1)
    outlier_count = choose(random, 1, 1, 2)
    x[:outlier_count, 1] = y[:outlier_count, 1] = 10.0 ** random.integers(3, 10)
    cost = ((x[:, None] - y) ** 2).sum(axis=2)
    optimum = min(cost[range(count), order].sum() for order in itertools.permutations(range(count))) / count
    matrix = np.vstack([np.kron(np.eye(count), np.ones(count)), np.kron(np.ones(count), np.eye(count))])
    mass, infinity = np.full(2 * count, 1 / count), np.full(count**2, np.inf)
    if random.random() < 0.5:
        return (cost.ravel(), matrix, mass, mass, np.zeros(count**2), infinity), optimum
    return (-mass, matrix.T, -infinity, cost.ravel(), -infinity, infinity), -optimum


def draw_binary_program_with_big_m(random):
    """Knapsack rows that a binary variable switches off, and some huge costs. Solved by enumeration."""
    count, row_count = random.integers(3, 9), random.integers(1, 5)
    matrix = random.integers(0, 800, (row_count, count)) / 8
    rhs = np.floor(matrix.sum(axis=1) * random.uniform(0, 0.7, row_count))
    for row in range(row_count):
        for switch in random.choice(count, choose(random, 0, 1, 1, 2), replace=False):
            matrix[row, switch] = big_m = min(draw_huge_number(random), 1e14)
            rhs[row] += big_m
    cost = -random.uniform(1, 9, count)
    cost[random.random(count) < 0.15] = draw_huge_number(random)
    points = np.array(list(itertools.product([0, 1], repeat=count)))
    optimum = (points @ cost)[(points @ matrix.T <= rhs).all(axis=1)].min()
    return (cost, matrix, -np.inf * (rhs + 1), rhs, np.zeros(count), np.ones(count), range(count)), optimum


def draw_fixed_charge_problem(random):
    """Plants that open at a fixed cost, with `made ≤ M · open`, meet a demand that can also be bought."""
    count, demand = random.integers(2, 6), random.integers(5, 50)
    fixed_cost, unit_cost = random.integers(20, 200, count), random.integers(1, 20, count)
    capacity, price = random.integers(5, 40, count), choose(random, 30, 1e9)
    big_m = np.array([draw_huge_number(random) for _ in range(count)]).clip(max=1e12)
    has_bounds = random.random() < 0.5

    def compute_cost(is_open):
        total, remaining = Fraction(int(fixed_cost @ is_open)), int(demand)
        for plant in np.argsort(unit_cost):
            made = min(remaining, int(capacity[plant]) if has_bounds else remaining) * is_open[plant]
            total, remaining = total + made * int(unit_cost[plant]), remaining - made
        return total + remaining * Fraction(price)

    matrix = np.block(
        [[-np.diag(big_m), np.eye(count), np.zeros((count, 1))], [np.zeros(count), np.ones(count + 1)]]
    )
    row_bounds = np.r_[np.full(count, -np.inf), demand], np.r_[np.zeros(count), np.inf]
    upper = np.r_[np.ones(count), capacity if has_bounds else np.full(count, np.inf), np.inf]
    arrays = (
        np.r_[fixed_cost, unit_cost, price],
        matrix,
        *row_bounds,
        np.zeros(2 * count + 1),
        upper,
        range(count),
    )
    return arrays, float(min(map(compute_cost, itertools.product([0, 1], repeat=count))))


FAMILIES = (
    draw_lp_with_outliers,
    draw_assignment_with_outliers,
    draw_binary_program_with_big_m,
    draw_fixed_charge_problem,
)


def solve_and_check_rows(arrays, solver):
    """Return the objective, or NaN if the loaded values violate a row in exact arithmetic.

    Integer terms give no tolerance. A continuous variable may be off by 1e-7 of its value, and by 1e-12 of
    the value at which its largest term would equal that row's smallest bound.
    """
    model = build_model(*arrays)
    objective = dro.solve(model, solver, time_limit=TIME_LIMIT).objective
    matrix, row_bounds = abs(arrays[1]), abs(np.array(arrays[2:4]))
    values = np.array([variable.value for variable in model.x.values()])
    smallest_bound = np.where(row_bounds > 0, row_bounds, np.inf).min(axis=0)
    with np.errstate(divide="ignore"):
        unit = np.nan_to_num((smallest_bound[:, None] / matrix).min(axis=0), posinf=0)
    is_continuous = [variable.is_continuous() for variable in model.x.values()]
    tolerances = matrix @ ((1e-7 * abs(values) + 1e-12 * unit) * is_continuous)
    for row, lower, upper, tolerance in zip(*arrays[1:4], tolerances, strict=True):
        activity = sum(Fraction(float(a)) * Fraction(x) for a, x in zip(row, values, strict=True))
        if activity + Fraction(tolerance) < float(lower) or activity - Fraction(tolerance) > float(upper):
            return np.nan
    return objective


def draw_mixed_program(random):
    arrays, optimum = choose(random, *FAMILIES)(random)
    size = abs(optimum) or 1.0
    return Case({"exact": lambda: optimum}, {"lp": partial(solve_and_check_rows, arrays)}, size, size)

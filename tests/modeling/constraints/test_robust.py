import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import dro_lp as dro
from benchmarks.cliffs.constraints import create_packing, solve_packing, solve_packing_by_cvxpy
from benchmarks.speed import rsome_models
from tests.campaigns.constraints import draw_robust_constraint


def build_model(uncertainty_set, rule, dimension=2):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(dimension), bounds=(0, 10))
    m.limit = dro.RobustConstraint(uncertainty_set, lambda xi: rule(m, xi))
    m.profit = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    return m


def fit_capacity(m, xi):
    return xi @ m.x <= 20


@pytest.mark.parametrize("seed", range(30))
def test_optimum_matches_vertex_enumeration(seed):
    case = draw_robust_constraint(np.random.default_rng(seed))
    assert case.lp_methods["counterpart"]("highs") == pytest.approx(
        case.closed_forms["enumeration"](), abs=1e-6
    )


def test_published_optima():
    assert rsome_models.solve_portfolio(*rsome_models.create_portfolio(150)) == pytest.approx(
        1.170890, abs=5e-7
    )
    assert rsome_models.solve_inventory() == pytest.approx(44_272.83, abs=5e-3)


@pytest.mark.parametrize(
    ("uncertainty_set", "point"),
    [
        (dro.Box([0, 1], [2, 3]), [2, 3]),
        (dro.Box(None, [2, 3]), [2, 3]),
        (dro.BudgetSet([1, 1], [2, 1], 1.5), [3, 1.5]),
        (dro.Ellipsoid([1, 1], 5), [4, 5]),
        (dro.Ellipsoid([1, 1], [[2], [-1]]), [3, 0]),
        (dro.Polyhedron([[-1, 0], [0, -1], [1, 1]], [0, 0, 2]), [0, 2]),
        ([[1, 1], [0, 3], [2, 0]], [0, 3]),
    ],
)
def test_worst_point_at_decisions_set_by_hand(uncertainty_set, point):
    m = build_model(uncertainty_set, lambda m, xi: [m.x[0] <= 100, fit_capacity(m, xi)])
    m.x.set_values({0: 3, 1: 4})
    worst = m.limit.compute_worst_point()
    assert worst.point == pytest.approx(point)
    assert (worst.slack, worst.index) == (pytest.approx(20 - np.dot(point, [3, 4])), 1)
    assert dro.verify(m).ok == (worst.slack >= 0)


@pytest.mark.parametrize(
    "uncertainty_set", [dro.Box([0, 0], [None, 4]), dro.Polyhedron([[0, 1], [-1, 0]], [4, 0])]
)
def test_unbounded_set_forces_a_zero_slope(uncertainty_set):
    m = build_model(uncertainty_set, fit_capacity)
    assert dro.solve(m).objective == pytest.approx(5)
    m.x[0] = 1e-3
    assert m.limit.compute_worst_point().slack == -np.inf
    assert not dro.verify(m).ok


def test_knapsack_matches_enumeration():
    value, weight, capacity, budget = rsome_models.create_knapsack(10)
    choices = np.array(list(itertools.product([0, 1], repeat=10)))
    loads = choices @ weight + np.sort(0.2 * choices * weight)[:, -budget:].sum(axis=1)
    expected = (choices @ value)[loads <= capacity].max()
    assert rsome_models.solve_knapsack(value, weight, capacity, budget) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["box", "budget set", "ellipsoid"])
def test_rows_that_share_slopes_match_cvxpy(kind):
    value, nominal, factors, _ = create_packing(np.random.default_rng(3), 6, 4, kind)
    factors[1, :3] *= -1
    factors[2, 0] = 1e-5
    expected = solve_packing_by_cvxpy(value, nominal, factors, kind)
    assert solve_packing(value, nominal, factors, kind) == pytest.approx(expected, rel=1e-6)


def test_hinges_that_cancel_are_convex_as_a_whole():
    m = build_model(dro.Box(1, 2), lambda m, xi: 3 * abs(xi - m.x[0]) - abs(2 * m.x[0] - 2 * xi) <= 4, 1)
    assert dro.solve(m).objective == pytest.approx(5)
    assert dro.verify(m).ok


def test_rows_at_many_points_are_generated():
    points = np.random.default_rng(0).normal(0.2, 1, (3000, 5))
    m = build_model(points, fit_capacity, 5)
    m.x.setlb(None)
    m.x.setub(None)
    expected = -linprog(-np.ones(5), points, np.full(3000, 20), bounds=(None, None)).fun
    assert dro.solve(m).objective == pytest.approx(expected, rel=1e-9)
    assert len(m.limit.counterpart) < 300
    assert dro.verify(m).ok
    m.x.set_values({j: 0.1 * j for j in m.x})
    assert dro.verify(m).ok


def test_budget_and_params_are_mutable():
    m = pyo.ConcreteModel()
    m.x, m.capacity = pyo.Var(), pyo.Param(initialize=12, mutable=True)
    m.limit = dro.RobustConstraint(dro.BudgetSet([1, 1], 1, 1), lambda xi: xi.sum() * m.x <= m.capacity)
    m.profit = pyo.Objective(expr=m.x, sense=pyo.maximize)
    assert dro.solve(m).objective == pytest.approx(4)
    m.limit.budget, m.capacity = 2, 20
    pyo.SolverFactory("highs").solve(m)
    assert m.x.value == pytest.approx(5)


def test_rule_forms_are_equivalent():
    rules = [
        lambda m, xi: [xi[0] - m.x[0] >= -3, xi[0] - m.x[0] <= 3, xi[1] - m.x[1] >= -3],
        lambda m, xi: abs(xi - m.x) <= 3,
        lambda m, xi: [(-1e30, m.x[j] - xi[j] + 1, 4) for j in m.x],
        lambda m, xi: {j: (-3, xi[j] - m.x[j], None) for j in m.x},
        lambda m, xi: (pyo.inequality(-3, xi[j] - m.x[j], np.inf) for j in m.x),
        lambda m, xi: [dro.maximum(m.x[0] - xi[0], m.x[1] - xi[1]) <= 3, pyo.Constraint.Skip],
        lambda m, xi: 3 + dro.minimum(xi[0] - m.x[0], xi[1] - m.x[1]) >= 0,
    ]
    for rule in rules:
        assert dro.solve(build_model(dro.Box([1, 2], [4, 5]), rule)).objective == pytest.approx(9)


def test_any_function_of_xi_on_points():
    m = build_model([1, 4, 9], lambda m, xi: np.sqrt(xi) * m.x[0] <= 6 if xi < 5 else pyo.Constraint.Skip, 1)
    assert dro.solve(m).objective == pytest.approx(3)
    assert m.limit.compute_worst_point().point == 4
    assert dro.verify(m).ok


@pytest.mark.parametrize(
    "uncertainty_set",
    [
        dro.Box({"oil": 0, "gas": 0}, pd.Series({"gas": 4, "oil": 2})),
        dro.BudgetSet(pd.Series({"oil": 1, "gas": 1}), pd.Series({"gas": 3, "oil": 1}), 1),
        dro.Ellipsoid(pd.Series({"oil": 1, "gas": 1}), pd.DataFrame([[3, 0], [0, 1]], index=["gas", "oil"])),
        dro.Ellipsoid(1, {"gas": 3, "oil": 1}),
        dro.Polyhedron(pd.DataFrame({"gas": [1, 0], "oil": [0, 1]}), [4, 2]),
        pd.DataFrame({"gas": [4, 1], "oil": [1, 2]}),
    ],
)
def test_labels_align_coordinates(uncertainty_set):
    m = build_model(uncertainty_set, lambda m, xi: [xi["oil"] * m.x[0] <= 8, xi["gas"] * m.x[1] <= 4])
    dro.solve(m)
    assert [m.x[0].value, m.x[1].value] == pytest.approx([4, 1], abs=1e-6)


def test_equality_holds_on_a_flat_set():
    line = dro.Polyhedron([[1, 1], [-1, -1], [-1, 0], [0, -1]], [2, -2, 0, 0])
    for uncertainty_set in line, dro.Ellipsoid([1, 1], [[1], [-1]]), [[0, 2], [2, 0], [1, 1]]:
        m = build_model(uncertainty_set, lambda m, xi: xi @ m.x == 6)
        assert dro.solve(m).objective == pytest.approx(6)
        assert dro.verify(m).ok


def test_equality_with_constant_slope_is_rejected():
    with pytest.raises(
        dro.InputError, match=r"Equality 0 of rule cannot hold for every outcome.*coordinate 1"
    ):
        build_model(dro.Box([1, 1], [1, 2]), lambda m, xi: m.x[0] == xi.sum())


@pytest.mark.parametrize("uncertainty_set", [dro.Box(1, 2), [1, 2], dro.Polyhedron([[1], [-1]], [2, -1])])
def test_infeasible_equality_is_named(uncertainty_set):
    m = build_model(uncertainty_set, lambda m, xi: xi * m.x[1] == 0)
    m.demand = dro.RobustConstraint(uncertainty_set, lambda xi: xi * m.x[0] == 3)
    with pytest.raises(dro.SolveError, match="an equality of demand cannot hold for every outcome"):
        dro.solve(m)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: build_model(dro.Box(0, None), lambda m, xi: xi <= m.x[0]), "Box is open on that side"),
        (
            lambda: build_model(dro.Polyhedron([[1, 0], [-1, 0]], [0, -1]), fit_capacity),
            "Polyhedron is empty",
        ),
        (lambda: build_model(dro.Box([2, 2], [1, 3]), fit_capacity), "Box is empty"),
        (lambda: build_model(dro.Box(0, 1), fit_capacity), "one coordinate"),
        (lambda: build_model(dro.DivergenceBall([1, 2], 1), fit_capacity), "use ChanceConstraint"),
        (
            lambda: build_model(dro.Box(0, 1), lambda m, xi: xi * m.x[0]),
            "Expected rule to return an inequality",
        ),
        (lambda: build_model(dro.Box(0, 1), lambda m, xi: xi < m.x[0]), "strict inequality"),
        (
            lambda: build_model(dro.Box(0, 1), lambda m, xi: xi**2 <= m.x[0]),
            "not convex and piecewise linear",
        ),
        (lambda: build_model(dro.Box(0, 1), lambda m, xi: abs(xi) >= m.x[0]), "not convex"),
        (lambda: build_model(dro.Box(0, 1), lambda m, xi: abs(xi - m.x[0]) == 1), "equality"),
        (
            lambda: build_model(dro.Box(0, 1), lambda m, xi: xi * m.x[0] * m.x[1] <= 1),
            "product of two decisions",
        ),
        (lambda: dro.RobustConstraint(dro.Box(0, 1), "xi <= 1"), "Expected rule to be a function"),
        (lambda: dro.BudgetSet([1, 2], [1, -1], 1), r"deviation\[1\]"),
        (lambda: dro.BudgetSet([1, 2], 1, -1), "budget"),
        (lambda: dro.BudgetSet(np.ma.array([1, 2], mask=[0, 1]), 1, 1), "masked"),
        (lambda: dro.Ellipsoid(np.ma.array([1, 2], mask=[0, 1]), 1), "masked"),
        (lambda: dro.Ellipsoid([1, 2], np.eye(3)), "one row for each of the 2 coordinates"),
        (lambda: build_model(dro.Box(0, np.ma.array([1, 2], mask=[0, 1])), fit_capacity), "masked"),
        (lambda: build_model(dro.Box([0, 0], 1), fit_capacity).limit.compute_worst_point(), "has no value"),
    ],
)
def test_invalid_input_names_the_cause(create, message):
    with pytest.raises(dro.InputError, match=message):
        create()

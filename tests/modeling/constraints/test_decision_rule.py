import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import dro_lp as dro

LOW, HIGH, COST = np.array([2, 4, 1]), np.array([6, 9, 8]), np.array([1, 3, 2])


def build_inventory(depends_on):
    """Orders keep the stock between 0 and 12. The objective is the worst cost."""
    m = pyo.ConcreteModel()
    m.order, m.worst_cost = dro.DecisionRule(range(3), dimension=3, depends_on=depends_on), pyo.Var()

    def list_limits(xi):
        stock = np.cumsum(m.order(xi) - xi)
        return [m.order(xi) >= 0, stock >= 0, stock <= 12, COST @ m.order(xi) <= m.worst_cost]

    m.limits = dro.RobustConstraint(dro.Box(LOW, HIGH), list_limits)
    m.objective = pyo.Objective(expr=m.worst_cost)
    return m


def solve_at_vertices(mask):
    """The columns are the worst cost, and each period's intercept and slopes."""
    rows, limits = [], []
    for demand in map(np.array, itertools.product(*zip(LOW, HIGH, strict=True))):
        order = np.column_stack((np.zeros(3), np.kron(np.eye(3), [1, *demand])))
        total = np.cumsum(order, axis=0)
        rows += [*-order, *-total, *total, COST @ order - np.eye(13)[0]]
        limits += [0, 0, 0, *-demand.cumsum(), *(12 + demand.cumsum()), 0]
    is_free = [True, *np.column_stack((np.ones(3), mask)).ravel()]
    return linprog(
        np.eye(13)[0], rows, limits, bounds=[(None, None) if free else (0, 0) for free in is_free]
    ).fun


@pytest.mark.parametrize(
    ("depends_on", "mask"),
    [(lambda t: range(t), np.tri(3, k=-1)), (lambda t: range(t + 1), np.tri(3)), (None, np.ones((3, 3)))],
)
def test_optimum_matches_vertex_enumeration(depends_on, mask):
    assert dro.solve(build_inventory(depends_on)).objective == pytest.approx(solve_at_vertices(mask))


def test_decisions_do_not_anticipate():
    m = build_inventory(lambda t: range(t))
    dro.solve(m)
    orders = m.order.evaluate([[3, 5, 2], [3, 9, 7], [6, 5, 2]])
    assert orders[0, :2].tolist() == orders[1, :2].tolist()
    assert orders[0, 0] == orders[2, 0]
    assert orders[2].tolist() == pytest.approx([pyo.value(order) for order in m.order([6, 5, 2])])


def test_static_decisions_are_infeasible_where_a_rule_is_not():
    with pytest.raises(dro.SolveError, match="infeasible"):
        dro.solve(build_inventory(lambda t: []))


@pytest.mark.parametrize("support", [dro.Box(0, 10), np.arange(11)])
def test_rule_in_a_loss_and_in_both_kinds_of_constraint(support):
    m, ball = pyo.ConcreteModel(), dro.WassersteinBall([2, 4, 6], 1, support)
    m.purchase = dro.DecisionRule(dimension=1)
    m.balance = dro.RobustConstraint(dro.Box(0, 10), lambda xi: m.purchase(xi) == xi + 1)
    m.capacity = pyo.Var()
    m.fits = dro.ChanceConstraint(ball, lambda xi: m.purchase(xi) <= m.capacity, 0.95, method="cvar")
    m.cost = dro.worst_case(ball, lambda xi: 2 * m.purchase(xi))
    m.objective = pyo.Objective(expr=m.cost.expectation + m.capacity)
    assert dro.solve(m).objective == pytest.approx(2 * (4 + 1 + 1) + 11)
    assert dro.verify(m).ok


def test_rule_in_an_exact_chance_constraint():
    m = pyo.ConcreteModel()
    m.reserve = dro.DecisionRule(dimension=1)
    m.reserve.slope.setlb(0)
    m.reserve.slope.setub(0.5)
    ball = dro.WassersteinBall([10, 20, 30, 40], 1, dro.Box())
    m.covers = dro.ChanceConstraint(ball, lambda xi: m.reserve(xi) >= xi, 0.5)
    m.cost = pyo.Objective(expr=m.reserve(25))
    # The rule must cross the diagonal at 34, and is lowest at 25 with the steepest slope.
    assert dro.solve(m).objective == pytest.approx(34 - 0.5 * 9)


def test_labelled_coordinates_and_two_index_sets():
    m = pyo.ConcreteModel()
    m.flow = dro.DecisionRule(
        ["a", "b"], [1, 2], dimension=["oil", "gas"], depends_on=lambda site, t: ["gas"]
    )
    demands = pd.DataFrame({"gas": [1, 2, 4], "oil": [7, 5, 9]})
    m.balance = dro.RobustConstraint(
        demands, lambda xi: [flow == t * xi["gas"] + (site == "b") for (site, t), flow in m.flow(xi).items()]
    )
    dro.solve(m)
    assert m.flow.slope["b", 2, "gas"].value == pytest.approx(2)
    assert m.flow.evaluate(demands)[2] == pytest.approx(np.array([[4, 8], [5, 9]]))
    assert pyo.value(sum(m.flow(demands.iloc[0]))) == pytest.approx(8)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: dro.DecisionRule(range(2), dimension=0), "dimension"),
        (lambda: dro.DecisionRule(range(3), dimension=2, depends_on=lambda t: [t]), "got 2 for 2"),
        (lambda: dro.DecisionRule(range(3), dimension=3, depends_on=lambda t: [t - 1]), "got -1 for 0"),
        (lambda: dro.DecisionRule(range(2), dimension=2, depends_on=lambda t: [True, False]), "got True"),
        (lambda: dro.DecisionRule(range(2), dimension=2, depends_on=lambda t: t), "list of coordinates"),
        (lambda: dro.DecisionRule(range(2), dimension=2, depends_on=[0]), "to be a function"),
        (lambda: dro.DecisionRule(dimension=3)([1, 2]), "dimension=3"),
        (lambda: dro.DecisionRule(dimension=1).evaluate([1]), "has no value"),
        (lambda: dro.DecisionRule(dimension=2)(np.ma.array([1, 2], mask=[0, 1])), "masked"),
    ],
)
def test_invalid_input_names_the_cause(create, message):
    with pytest.raises(dro.InputError, match=message):
        create()


def test_unobserved_coordinate_in_an_equality_is_named():
    order = dro.DecisionRule(range(2), dimension=2, depends_on=lambda t: range(t))
    with pytest.raises(dro.InputError, match="depends_on includes that coordinate"):
        dro.RobustConstraint(dro.Box([0, 0], 1), lambda xi: order(xi)[1] == xi[1])

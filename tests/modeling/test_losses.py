"""Valid and invalid loss expressions."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import (
    DEMAND,
    build_scalar_model,
    compute_newsvendor_loss,
    solve_by_enumeration,
    take_snapshot,
)

SAMPLES, GRID = [1.0, 4.0, 6.0], np.arange(11.0)
BALLS = {
    "box": dro.WassersteinBall(SAMPLES, 1.5, dro.Box(0, 10)),
    "points": dro.WassersteinBall(SAMPLES, 1.5, GRID),
}
parametrize_supports = pytest.mark.parametrize("ball", BALLS.values(), ids=BALLS)
H, B = np.array([1, 2, 1]), np.array([3, 3, 6])

EXPRESSIONS = {
    "elementwise": lambda x, xi: dro.maximum(H * (x - xi), B * (xi - x)).sum(),
    "dot and hinges": lambda x, xi: np.dot(H, dro.maximum(x - xi, 0)) + B @ dro.maximum(0, xi - x),
    "abs": lambda x, xi: (H + B) / 2 @ np.abs(xi - x) + (B - H) / 2 @ (xi - x),
    "minimum": lambda x, xi: pyo.quicksum(
        H[j] * x[j] + B[j] * xi[j] - (H[j] + B[j]) * dro.minimum([x[j], xi[j]]) for j in range(3)
    ),
    "terms that bend run_tuning ways": lambda x, xi: sum(
        B[j] * (xi[j] - dro.minimum(x[j], xi[j]))
        + (H[j] + 1) * dro.maximum(x[j] - xi[j], 0)
        - dro.maximum(2 * x[j] - 2 * xi[j], 0) / 2
        for j in range(3)
    ),
    "names": lambda x, xi: compute_newsvendor_loss(x, [xi["tea"], xi["$milk"], xi[2]]),
    "unpacked": lambda x, xi: -dro.minimum(-compute_newsvendor_loss(x, [*xi]), 1),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_equivalent_expressions_match_published_newsvendor(name):
    frame = pytest.importorskip("pandas").DataFrame(DEMAND, columns=["tea", "$milk", "jam"])
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), domain=pyo.NonNegativeReals)
    m.capacity = pyo.Constraint(expr=sum(m.x.values()) <= 180)
    m.cost = dro.worst_case(
        dro.WassersteinBall(frame, 40, dro.Box(0, 100)), lambda xi: EXPRESSIONS[name](m.x, xi)
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    assert dro.solve(m).objective == approx(297.3126357)
    assert dro.verify(m).ok
    assert m.cost.distribution().records().columns[:3] == ("tea", "$milk", "jam")


LOSSES = {
    "constant": lambda x, xi: 3,
    "no decision": lambda x, xi: xi,
    "no xi": lambda x, xi: abs(x - 2),
    "nested": lambda x, xi: dro.maximum(abs(xi - x) - 1, 0.5 * abs(x - 9), xi / 4),
    "many breakpoints": lambda x, xi: (
        sum(dro.maximum(xi - strike * x / 4, 0) for strike in range(1, 19)) + 9 * x
    ),
    "decision times maximum": lambda x, xi: x * dro.maximum(xi - 3, 0) - 2 * x,
}


@parametrize_supports
@pytest.mark.parametrize("name", LOSSES)
def test_losses_against_enumeration(name, ball):
    loss = LOSSES[name]
    m = build_scalar_model(ball, lambda m, xi: loss(m.x, xi))
    optimum = dro.solve(m).objective
    assert optimum == approx(solve_by_enumeration(lambda xi: loss(m.x.value, xi[0]), SAMPLES, 1.5, GRID))
    assert all(
        optimum <= solve_by_enumeration(lambda xi, x=x: loss(x, xi[0]), SAMPLES, 1.5, GRID) + 1e-9
        for x in (0, 4, 10)
    )
    assert dro.verify(m).ok


def test_any_function_of_xi_on_a_finite_support(caplog):
    def loss(x, xi):
        return math.sin(pyo.value(xi)) * x + dro.maximum(xi**2 - 9 * x, 0) + (5 if xi > 7 else min(xi, 2))

    m = build_scalar_model(BALLS["points"], lambda m, xi: loss(m.x, xi))
    assert dro.solve(m).objective == approx(
        solve_by_enumeration(lambda xi: loss(m.x.value, xi[0]), SAMPLES, 1.5, GRID)
    )
    assert dro.verify(m).ok and not caplog.records


@parametrize_supports
def test_profit_equals_negated_cost(ball):
    def profit(m, xi):
        return 10 * dro.minimum(m.x, xi) + m.p * dro.maximum(m.x - xi, 0) - 4 * m.x

    m = build_scalar_model(ball, profit, sense="min")
    cost = build_scalar_model(ball, lambda m, xi: dro.maximum(-6 * m.x, 2 * m.x - 8 * xi))
    assert dro.solve(m).objective == approx(-dro.solve(cost).objective) == m.cost.value()
    worst = m.cost.distribution()
    assert worst.weights @ worst.losses == approx(m.cost.value())
    assert dro.verify(m).ok


@parametrize_supports
def test_params_remain_mutable_across_zero(ball):
    def loss(p, x, xi):
        return dro.maximum(p * (xi - x), x - xi / (3 + p), abs(p)) + dro.maximum(p, 1) * x / 10

    m = build_scalar_model(ball, lambda m, xi: loss(m.p, m.x, xi))
    for p in (2, -1.5, 0):
        m.p = p
        pyo.SolverFactory("highs").solve(m)
        plain = pyo.value(m.objective)
        fresh = build_scalar_model(ball, lambda m, xi, p=p: loss(p, m.x, xi))
        assert dro.solve(m).objective == approx(dro.solve(fresh).objective) == plain


@parametrize_supports
def test_negative_param_weight_fails_with_every_solver(ball):
    m = build_scalar_model(ball, lambda m, xi: m.p * abs(xi - m.x))
    at_two = dro.solve(m).objective
    m.p = 6
    assert dro.solve(m).objective == approx(3 * at_two)
    m.p = -1
    for call in (lambda: dro.solve(m), m.cost.value):
        with pytest.raises(dro.InputError, match="no longer convex"):
            call()
    assert not pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m, load_solutions=False))


@parametrize_supports
def test_fixed_variables_and_named_expressions_remain_mutable(ball):
    def model(price, shift):
        m = pyo.ConcreteModel()
        m.x, m.price = pyo.Var(bounds=(0, 10)), pyo.Var()
        m.price.fix(price)
        m.stock = pyo.Expression(expr=m.x + shift)
        m.cost = dro.worst_case(ball, lambda xi: m.price * (m.x + dro.maximum(xi - m.stock, 0) * 4) + xi)
        m.objective = pyo.Objective(expr=m.cost.expectation)
        return m

    m = model(1, 0)
    dro.solve(m)
    m.price.fix(3)
    m.stock.expr = m.x + 2
    assert dro.solve(m).objective == approx(dro.solve(model(3, 2)).objective) == m.cost.value()


@pytest.mark.parametrize(
    ("loss", "cause", "applies_to_points"),
    [
        (lambda m, xi: dro.minimum(xi, m.x), "not convex.*min.*sense", True),
        (lambda m, xi: -m.p * abs(xi - m.x), "not convex", True),
        (lambda m, xi: m.y * abs(xi), "either sign", False),
        (lambda m, xi: (xi - m.x) ** 2, "not convex and piecewise linear", False),
        (lambda m, xi: xi * xi, "not convex and piecewise linear", False),
        (lambda m, xi: m.x * m.y * (xi + 1), "product of two decisions", True),
        (lambda m, xi: m.x * dro.maximum(m.y, xi), "product of two decisions", True),
        (lambda m, xi: xi + pyo.exp(m.x), "nonlinear function of the decisions", True),
        (lambda m, xi: max(xi - m.x, 0), r"max\(\).*dro.maximum", True),
        (lambda m, xi: np.maximum(xi - m.x, 0), "dro.maximum", True),
        (lambda m, xi: m.x if xi > 3 else 0, "comparison", False),
        (lambda m, xi: math.exp(xi), "math", False),
        (lambda m, xi: pyo.Expr_if(xi >= 3, m.x, 0), "piecewise linear", False),
        (lambda m, xi: xi + math.nan * m.x, "nan, not a finite number", True),
        (lambda m, xi: [xi, m.x], "returned list", True),
        (lambda m, xi: m.x <= xi, "returned Inequality", True),
        (lambda m, xi: None, "returned NoneType", True),
    ],
)
def test_invalid_loss_names_cause_and_leaves_model_unchanged(loss, cause, applies_to_points, caplog):
    m = pyo.ConcreteModel()
    m.x, m.y, m.p = pyo.Var(bounds=(0, 10)), pyo.Var(), pyo.Param(initialize=2, mutable=True)
    before = take_snapshot(m)
    for ball in list(BALLS.values())[: 1 + applies_to_points]:
        with pytest.raises(dro.InputError, match=cause):
            m.cost = dro.worst_case(ball, lambda xi: loss(m, xi))
    assert take_snapshot(m) == before and not caplog.records


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dro.WassersteinBall([1, 11], 1, dro.Box(0, 10)), "outside the support"),
        (lambda: dro.WassersteinBall([1, None], 1, dro.Box()), r"samples\[1\] is nan"),
        (lambda: dro.worst_case(dro.WassersteinBall([1], 1, dro.Box(), order=3), abs), "got order=3"),
        (lambda: dro.worst_case(dro.WassersteinBall([1], 1, dro.Box(), metric="cosine"), abs), "cosine"),
        (lambda: dro.worst_case(dro.WassersteinBall([1], 1, dro.Box(), scale=0), abs), "scale of 0"),
        (lambda: dro.worst_case(BALLS["box"]), "either loss"),
        (lambda: dro.worst_case(BALLS["box"], [1, 2]), "Pass a function"),
        (lambda: dro.worst_case(SAMPLES, abs), "Pass a WassersteinBall"),
        (lambda: dro.worst_case(BALLS["box"], abs, sense="up"), "sense"),
        (lambda: dro.worst_case_cvar(BALLS["box"], abs, level=95), "level"),
        (lambda: dro.solve(3), "Pass a Pyomo"),
        (lambda: dro.maximum([]), "no terms"),
        (lambda: dro.maximum([1, 2], [1, 2, 3]), "lengths"),
        (
            lambda: dro.worst_case(
                dro.WassersteinBall(np.eye(40), 1, dro.Box(0, 1)), lambda xi: sum(abs(np.cumsum(xi)))
            ),
            "pieces.*past the limit",
        ),
        (
            lambda: dro.worst_case(
                dro.WassersteinBall(np.zeros((5000, 10)), 1, dro.Box(0, 1), metric="chebyshev"),
                lambda xi: sum(abs(xi)),
            ),
            "coefficients.*past the limit",
        ),
    ],
)
def test_invalid_arguments_raise(call, cause):
    with pytest.raises(dro.InputError, match=cause):
        call()


def test_negative_param_on_decision_weight_is_infeasible():
    m = build_scalar_model(BALLS["box"], lambda m, xi: m.p * m.x * dro.maximum(xi - 3, 0) - 9 * m.x)
    assert dro.solve(m).objective == approx(10 * (2 * (4 / 3 + 1.5) - 9))
    m.p = -1
    assert not pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m, load_solutions=False))


@parametrize_supports
def test_edit_of_named_maximum_raises(ball):
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    m.fee = pyo.Expression(expr=abs(m.x - 2))
    m.cost = dro.worst_case(ball, lambda xi: xi + m.fee)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    assert dro.solve(m).objective == approx(11 / 3 + 1.5) == dro.solve(m.clone()).objective
    m.fee.expr = abs(m.x - 3)
    with pytest.raises(dro.InputError, match="fee held a maximum"):
        dro.solve(m)


def test_deep_recurrence_raises():
    def compute_decayed_stock(m, xi):
        stock = m.x
        for _ in range(2000):
            stock = 0.9 * stock + xi
        return stock

    with pytest.raises(dro.InputError, match="nested too deeply"):
        build_scalar_model(BALLS["box"], compute_decayed_stock)


@pytest.mark.parametrize("support", [dro.Box(0, 9), [[2], [6]]], ids=["box", "points"])
@pytest.mark.parametrize("add_up", [sum, pyo.quicksum, lambda terms: terms.sum()])
def test_arrays_of_length_one(add_up, support):
    m = pyo.ConcreteModel()
    m.x = pyo.Var([0], initialize=3)
    block = dro.worst_case(
        dro.WassersteinBall([[2], [6]], 0, support),
        lambda xi: add_up(dro.maximum(m.x - xi, 3 * (xi - m.x))) - add_up(dro.minimum(m.x - xi, 0)),
    )
    assert block.value() == approx((1 + 9 + 3) / 2)

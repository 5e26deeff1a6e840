"""Orders 2 and infinity, categorical coordinates, moment sets on a box, and quadratic costs."""

import math
from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import DEMAND, build_newsvendor, build_scalar_model

NORMS = {"cityblock": 1, "euclidean": 2, "chebyshev": np.inf}
SAMPLES = DEMAND[:4, :2] / 25
SLOPES, INTERCEPTS = np.array([[2.0, 1], [-1, 0.5], [0, -3]]), np.array([-4.0, 1, 3])
# Each support with its faces.
SUPPORTS = {
    "whole space": (dro.Box(), np.zeros((1, 2)), [0]),
    "box": (dro.Box(0, 4), np.vstack((np.eye(2), -np.eye(2))), [4, 4, 0, 0]),
    "polyhedron": (dro.Polyhedron([[1, 1], [0, -1]], [7.1, 0]), np.array([[1, 1], [0, -1]]), [7.1, 0]),
}


def maximize_with_cvxpy(slopes, intercepts, support, radius, norm, order, level):
    """Solve the primal problem, with one atom for each sample and piece."""
    cp, (_, normals, offsets) = pytest.importorskip("cvxpy"), SUPPORTS[support]
    shares, constraints, costs, risk = cp.Variable((4, len(slopes)), nonneg=True), [], [], 0
    for (i, sample), p in product(enumerate(SAMPLES), range(len(slopes))):
        move, length = cp.Variable(2), cp.Variable(nonneg=True)
        moment = shares[i, p] * sample + move
        constraints += [cp.norm(move, norm) <= length, normals @ moment <= shares[i, p] * np.array(offsets)]
        constraints += [length <= radius * shares[i, p]] if order == math.inf else []
        costs.append(cp.quad_over_lin(length, shares[i, p]))
        risk += (slopes[p] @ moment + intercepts[p] * shares[i, p]) / 4 / (1 - level)
    constraints += [cp.sum(shares, axis=1) <= 1, cp.sum(shares) == 4 * (1 - level)]
    constraints += [sum(costs) / 4 <= radius**2] if order == 2 else []
    return cp.Problem(cp.Maximize(risk), constraints).solve("CLARABEL")


@pytest.mark.parametrize("order", [2, math.inf])
@pytest.mark.parametrize(("support", "metric"), list(product(SUPPORTS, NORMS)))
def test_order_matches_cvxpy_primal(support, metric, order):
    level = 0.6 * ((list(SUPPORTS).index(support) + list(NORMS).index(metric)) % 2)
    options = {"create_block": dro.worst_case_cvar, "level": level} if level else {}
    ball = dro.WassersteinBall(SAMPLES, 1.2, SUPPORTS[support][0], metric=metric, order=order)
    signs = np.array([-1, 1, 0.5])
    m = build_scalar_model(ball, lambda m, xi: dro.maximum(SLOPES @ xi + INTERCEPTS + signs * m.x), **options)

    def compute_expected(x):
        return maximize_with_cvxpy(SLOPES, INTERCEPTS + signs * x, support, 1.2, NORMS[metric], order, level)

    optimum = dro.solve(m).objective
    assert optimum == approx(compute_expected(m.x.value), rel=1e-6)
    assert optimum <= compute_expected(m.x.value + 0.1) + 1e-6
    m.cost.radius = 0
    nominal = np.sort((SAMPLES @ SLOPES.T + INTERCEPTS + signs * m.x.value).max(axis=1))
    assert m.cost.value() == approx((nominal[3] + 0.6 * nominal[2]) / 1.6 if level else nominal.mean())


@pytest.mark.parametrize(("order", "metric"), [(2, "euclidean"), (math.inf, "chebyshev")])
def test_separable_loss_is_not_expanded(order, metric):
    samples = np.random.default_rng(0).normal(size=(3, 30))
    m = pyo.ConcreteModel()
    m.cost = dro.worst_case(
        dro.WassersteinBall(samples, 0.5, dro.Box(), metric=metric, order=order), lambda xi: sum(abs(xi))
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    rate = 30 if order == math.inf else 30**0.5
    assert dro.solve(m).objective == approx(abs(samples).sum(axis=1).mean() + 0.5 * rate)
    assert m.cost.price() == approx(rate, rel=1e-5) and dro.verify(m).ok


@pytest.mark.parametrize("upper", [4, None])
@pytest.mark.parametrize("level", [None, 0.5])
def test_categories_match_finite_support(level, upper):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"demand": [1, 2.5, 3, 0.5], "weather": [0, 0, 2, 1]})
    options = {"create_block": dro.worst_case_cvar, "level": level} if level else {}

    def compute_loss(m, xi):
        penalty = {0: 2, 1: 9, 2: 3}[xi["weather"]]
        return m.x + penalty * dro.maximum(xi["demand"] - m.x, 0) + xi["weather"] ** 2

    ball = dro.WassersteinBall(
        frame, 0.3, dro.Box(0, upper, categories={"weather": [0, 1, 2]}), scale=[1, 0.7]
    )
    points = pd.DataFrame(product([0, upper or 1e8, *frame.demand], range(3)), columns=frame.columns)
    finite = dro.WassersteinBall(
        frame, 0.3, points, metric=lambda a, b: abs(a[0] - b[0]) + 0.7 * (a[1] != b[1])
    )
    m, reference = (build_scalar_model(ambiguity, compute_loss, **options) for ambiguity in (ball, finite))
    assert dro.solve(m).objective == approx(dro.solve(reference).objective, rel=1e-6)
    assert set(m.cost.distribution().points[:, 1]) <= {0, 1, 2} and dro.verify(m).ok


@pytest.mark.parametrize("support", [dro.Box(), dro.Box(0), dro.Box(0, 400)])
def test_exact_moments_match_scarf_formula(support):
    m = build_scalar_model(
        dro.MomentSet(support, 100, 400),
        lambda m, xi: 10 * dro.minimum(xi, m.x) - 4 * m.x,
        (0, 400),
        sense="min",
    )
    assert dro.solve(m).objective == approx(6 * 100 - 20 * math.sqrt(6 * 4), rel=1e-7)
    assert m.x.value == approx(100 + 10 * (math.sqrt(6 / 4) - math.sqrt(4 / 6)), rel=1e-3)
    m.x = 0
    distribution = m.cost.distribution()
    assert distribution.weights @ (distribution.points - 100) ** 2 == approx(400, rel=1e-6)


def test_mean_on_box_matches_edmundson_madansky_bound():
    m = build_scalar_model(
        dro.MomentSet(dro.Box(0, 10), 3), lambda m, xi: dro.maximum(m.x - xi, 4 * (xi - m.x))
    )
    assert dro.solve(m).objective == approx(min(0.3 * 4 * 10, 0.7 * 10)) and dro.verify(m).ok


def test_portfolio_cvar_matches_chebyshev_bound():
    mean, covariance = np.array([0.05, 0.1, 0.02]), np.array([[4, 1, 0], [1, 9, -1], [0, -1, 1]]) / 100
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(0, 1))
    m.budget = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.risk = dro.worst_case_cvar(
        dro.MomentSet(dro.Box(), mean, covariance), lambda xi: -(xi @ m.x), level=0.9
    )
    m.objective = pyo.Objective(expr=m.risk.expectation)
    cp = pytest.importorskip("cvxpy")
    x = cp.Variable(3, nonneg=True)
    bound = -mean @ x + 3 * cp.norm(np.linalg.cholesky(covariance).T @ x)
    assert dro.solve(m).objective == approx(
        cp.Problem(cp.Minimize(bound), [cp.sum(x) == 1]).solve(), rel=1e-6
    )


def test_delage_ye_on_box_is_limit_of_grids():
    def compute_value(support):
        moments = dro.MomentSet(support, [2, 1], [[1, 0.3], [0.3, 0.8]], gamma_1=0.1, gamma_2=1.3)
        return dro.worst_case(moments, lambda xi: dro.maximum(SLOPES @ xi + INTERCEPTS)).value()

    on_box, on_grid = (
        compute_value(dro.Box(0, 4)),
        compute_value(list(product(np.linspace(0, 4, 41), repeat=2))),
    )
    assert on_grid - 1e-7 <= on_box == approx(on_grid, rel=2e-3)


@pytest.mark.parametrize(
    ("create_set", "cause"),
    [
        (lambda: dro.MomentSet(dro.Box(0), [1, 1]), "bounded Box"),
        (lambda: dro.MomentSet(dro.Box(0, 4), [1, 1], np.eye(2)), "gamma_2=1"),
        (lambda: dro.MomentSet(dro.Box(0, 4), [1], [[9]]), "empty"),
        (lambda: dro.MomentSet(dro.Box(), [1, 1], np.ones((2, 2))), "positive definite"),
        (
            lambda: dro.WassersteinBall([[1, 1]], 1, dro.Box(categories={1: [0, 1]}), order=2),
            "with categories",
        ),
    ],
)
def test_intractable_set_raises(create_set, cause):
    with pytest.raises(dro.InputError, match=cause):
        dro.worst_case(create_set(), lambda xi: abs(xi[0]))


@pytest.mark.parametrize(
    "ambiguity",
    [
        dro.WassersteinBall(DEMAND[:12, :2], 20, dro.Box(0, 100)),
        dro.WassersteinBall(DEMAND[:12, :2], 20, dro.Box(0, 100), metric="euclidean"),
        dro.WassersteinBall(DEMAND[:12, :2], 9, dro.Box(), metric="euclidean", order=2),
        dro.WassersteinBall(DEMAND[:, :2], 9, DEMAND[:, :2]),
        dro.DivergenceBall(DEMAND[:12, :2], 0.1),
        dro.DivergenceBall(DEMAND[:12, :2], 0.1, "chi2"),
        dro.MomentSet(dro.Box(0, 100), [50, 40], 300 * np.eye(2), gamma_2=1),
    ],
)
def test_quadratic_cost_reaches_minimum(ambiguity):
    m = build_newsvendor(ambiguity)
    m.objective.expr += 0.02 * (m.order[0] + m.order[1]) ** 2 + 0.01 * m.order[0] ** 2

    def compute_cost(orders):
        m.order.set_values(dict(enumerate(orders)))
        return m.cost.value() + 0.02 * sum(orders) ** 2 + 0.01 * orders[0] ** 2

    optimum = dro.solve(m).objective
    orders = np.array([m.order[0].value, m.order[1].value])
    assert optimum == approx(compute_cost(orders), rel=1e-6)
    assert all(
        optimum <= compute_cost(orders + step) + 1e-4 for step in ([0.2, 0], [-0.2, 0], [0, 0.2], [0, -0.2])
    )

"""Blocks that `dro.solve` bounds by cutting planes, against their textbook forms."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import (
    build_newsvendor,
    build_portfolio,
    build_scalar_model,
    compute_newsvendor_loss,
    draw_returns,
)

RNG = np.random.default_rng(2)
DEMAND = RNG.uniform(0, 100, (210, 2))
# Few samples have weight, so that the textbook forms are fast.
WEIGHTS = RNG.random(210) * (np.arange(210) % 17 == 0)
WEIGHTS /= WEIGHTS.sum()


def create_euclidean_ball(support, radius=3, samples=DEMAND, weights=WEIGHTS):
    return dro.WassersteinBall(samples, radius, support, metric="euclidean", weights=weights, scale=[1, 2])


SETS = {
    "kl": dro.DivergenceBall(DEMAND, 0.3, "kl", weights=WEIGHTS),
    "chi2": dro.DivergenceBall(DEMAND, 0.3, "chi2", weights=WEIGHTS),
    "box": create_euclidean_ball(dro.Box(0, 100), 30),
    "half-open box": create_euclidean_ball(dro.Box([0, 0], [100, np.inf]), 30),
}


@pytest.mark.parametrize("name", SETS)
def test_planes_remain_valid_at_other_radii(name):
    m, radii = pickle.loads(pickle.dumps(build_newsvendor(SETS[name]))), [SETS[name].radius, 0, 1e3, 1e-6]
    by_sample = dro.sweep_radius(build_newsvendor(SETS[name], form="textbook"), radii).promised
    assert dro.sweep_radius(m, radii).promised == approx(by_sample, rel=1e-7)
    assert dro.solve(m).objective == approx(m.cost.value(), rel=1e-8)
    assert dro.verify(m).ok and (name == "chi2" or len(m.cost.above_plane) > 2)


@pytest.mark.parametrize("name", SETS)
def test_cvar_constraint_from_block_rule_with_integers(name):
    def minimize_stock(form):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(2), domain=pyo.NonNegativeIntegers)
        m.short = pyo.Block(
            [0],
            rule=lambda *_: dro.worst_case_cvar(
                SETS[name], lambda xi: dro.maximum(xi[0] - m.x[0], xi[1] - m.x[1]), level=0.4, form=form
            ),
        )
        m.service = pyo.Constraint(expr=m.short[0].expectation <= 10.3)
        m.stock = pyo.Objective(expr=2 * m.x[0] + 3 * m.x[1])
        return dro.solve(m).objective, m.short[0].value()

    stock, shortage = minimize_stock("auto")
    assert stock == minimize_stock("textbook")[0] and shortage <= 10.3 + 1e-7


@pytest.mark.parametrize(
    ("name", "count"), [("kl", 250), ("chi2", 250), ("chi2", 400), ("whole space", 250), ("whole space", 800)]
)
def test_portfolio_matches_cvxpy(name, count):
    cp, data = pytest.importorskip("cvxpy"), draw_returns(count, 5)
    x, t, price, level = cp.Variable(5, nonneg=True), cp.Variable(), cp.Variable(nonneg=True), cp.Variable()
    loss, gain = -data @ x + 10 * t + 50 * cp.pos(-data @ x - t), cp.Variable(count)
    if name == "whole space":
        ball = dro.WassersteinBall(data, 0.01, dro.Box(), metric="euclidean")
        worst, rows = cp.mean(loss) + 0.01 * 51 * cp.norm(x), []
    elif name == "kl":
        ball, worst = dro.DivergenceBall(data, 0.1), level + 0.1 * price + cp.mean(gain)
        rows = [loss - level + cp.rel_entr(price, gain + price) <= 0]
    else:
        ball, worst = dro.DivergenceBall(data, 0.1, "chi2"), level + (1.1 / count) ** 0.5 * cp.norm(gain)
        rows = [gain >= 0, gain >= loss - level]
    expected = cp.Problem(cp.Minimize(worst), [cp.sum(x) == 1, *rows]).solve(
        "CLARABEL", tol_feas=1e-10, tol_gap_abs=1e-10, tol_gap_rel=1e-10
    )
    m = build_portfolio(ball)
    assert dro.solve(m).objective == approx(expected, rel=1e-6)
    assert name != "kl" or len(m.cost.above_plane) < 200


def test_profit_follows_mutable_param():
    ball = dro.DivergenceBall(DEMAND[:, 0] / 10, 0.3, weights=WEIGHTS)
    models = [
        build_scalar_model(ball, lambda m, xi: m.p * dro.minimum(xi, m.x) - m.x, sense="min", form=form)
        for form in ("auto", "textbook")
    ]
    for price in 2, 7, 1.5:
        for m in models:
            m.p = price
        assert dro.solve(models[0]).objective == approx(dro.solve(models[1]).objective, rel=1e-7)


def test_loss_nonlinear_in_xi_is_exact_for_plain_solver():
    pytest.importorskip("pyscipopt")
    m = pyo.ConcreteModel()
    m.order = pyo.Var(range(2))
    m.cost = dro.worst_case(SETS["chi2"], lambda xi: compute_newsvendor_loss(m.order, xi**2 / 100))
    m.objective = pyo.Objective(expr=m.cost.expectation)
    optimum = dro.solve(m).objective
    pyo.SolverFactory("scip_direct").solve(m)
    assert pyo.value(m.objective) == approx(optimum, rel=1e-5)


def test_plain_solver_is_exact_after_radius_decreases():
    pytest.importorskip("pyscipopt")
    m = build_newsvendor(create_euclidean_ball(dro.Box(), weights=None))
    dro.solve(m)
    m.cost.radius = 1
    pyo.SolverFactory("scip_direct").solve(m)
    assert pyo.value(m.objective) == approx(
        dro.solve(build_newsvendor(create_euclidean_ball(dro.Box(), 1, weights=None))).objective
    )
    with pytest.raises(Exception, match="degree"):
        pyo.SolverFactory("highs").solve(build_newsvendor(SETS["kl"]))


@pytest.mark.parametrize("name", ["kl", "box"])
def test_description_lists_binding_planes(name, caplog):
    m = build_newsvendor(SETS[name])
    assert "cost.exact" in str(dro.describe(m))
    dro.solve(m)
    caplog.clear()
    assert any("above_plane" in row for row, _ in dro.describe(m).binding.rows) and not caplog.records


def test_unbounded_model_and_time_limit_raise():
    with pytest.raises(dro.SolveError, match="unbounded"):
        dro.solve(build_scalar_model(SETS["kl"], lambda m, xi: abs(xi[0] - m.x) - 2 * m.x, bounds=None))
    with pytest.raises(dro.SolveError, match="limit"):
        dro.solve(build_portfolio(dro.DivergenceBall(draw_returns(20_000, 40), 0.1)), time_limit=0.05)


def build_integer_model(ball, form):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(domain=pyo.Integers, bounds=(0, 4))
    m.cost = dro.worst_case_cvar(
        ball,
        lambda xi: dro.maximum(xi[0] * (m.x - 1), 3 * (xi[1] - m.x), xi[0] - xi[1]),
        level=0.5,
        form=form,
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


@pytest.mark.parametrize("form", ["auto", "textbook"])
@pytest.mark.parametrize(
    "ball",
    [
        *(dro.DivergenceBall(DEMAND[:count] / 25, 0) for count in (49, 210)),
        dro.DivergenceBall(DEMAND[:30] / 25, 0.01, "chi2"),
        dro.WassersteinBall(DEMAND[:12] / 25, 0.01, dro.Box(0, 4), metric="euclidean"),
    ],
)
def test_integer_optimum_matches_enumeration(ball, form):
    m = build_integer_model(ball, form)
    solution, chosen = dro.solve(m), m.x.value
    values = [m.x.set_value(x) or m.cost.value() for x in range(5)]
    assert solution.objective == approx(min(values), rel=1e-7) and chosen == np.argmin(values)
    assert solution.duals(next(m.component_objects(pyo.Constraint))) is None


def test_large_unit_with_integer_variable_scales_optimum():
    ball = dro.WassersteinBall(
        [[1, 1], [0, 2]], 2, dro.Box(), metric="euclidean", weights=[0.09073089, 0.90926911]
    )

    def solve_optimum(unit):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(bounds=(-2, 2), domain=pyo.Integers)
        m.cost = dro.worst_case(
            ball,
            lambda xi: (
                unit * (dro.maximum(m.x - 1 - xi[0], 2 + xi[0], 1 - m.x - 2 * xi[1]) + abs(xi[0] - m.x))
            ),
        )
        m.objective = pyo.Objective(expr=m.cost.expectation)
        return dro.solve(m, time_limit=120).objective / unit

    assert solve_optimum(1e12) == approx(solve_optimum(1), rel=1e-7)

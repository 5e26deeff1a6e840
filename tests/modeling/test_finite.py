"""Finite supports, under every kind of set."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import (
    DEMAND,
    build_newsvendor,
    build_scalar_model,
    compute_newsvendor_loss,
    list_corner_points,
    solve_by_enumeration,
)

POINTS = DEMAND[:15, :2]


@pytest.mark.parametrize("level", [0, 0.75])
@pytest.mark.parametrize("dimension", [1, 2])
def test_corner_points_match_box(dimension, level):
    samples, weights = DEMAND[:5, :dimension], np.array([0.4, 0, 0.1, 0.2, 0.3])
    points, options = (
        list_corner_points(samples, 0, 100),
        {"create_block": dro.worst_case_cvar, "level": level} if level else {},
    )
    answers = []
    for support, form in ((points, "auto"), (points, "textbook"), (dro.Box(0, 100), "auto")):
        m = build_newsvendor(
            dro.WassersteinBall(samples, 4, support, weights=weights, scale=0.5), form=form, **options
        )
        answers.append(dro.solve(m).objective)
        assert dro.verify(m).ok, dro.verify(m)
    order = [x.value for x in m.order.values()]
    expected = solve_by_enumeration(
        lambda xi: compute_newsvendor_loss(order, xi), samples, 4, points, weights, 0.5, level
    )
    assert answers == approx([expected] * 3)


def test_line_form_matches_textbook_with_samples_off_support():
    ball = dro.WassersteinBall(DEMAND[:, 0], 3, np.arange(101))
    m, textbook = (
        build_scalar_model(ball, lambda m, xi: abs(xi - 9 * m.x), form=form) for form in ("auto", "textbook")
    )
    assert dro.solve(m).objective == approx(dro.solve(textbook).objective)
    assert 5 * m.nconstraints() < textbook.nconstraints()
    m.cost.radius = 0
    with pytest.raises(dro.InputError, match="ball is empty"):
        dro.solve(m)


def test_order_2_matches_metric_function_and_cost_matrix():
    squares = ((POINTS[:6, None] - POINTS) ** 2).sum(axis=2)
    named = build_newsvendor(dro.WassersteinBall(POINTS[:6], 9, POINTS, metric="euclidean", order=2))
    function = build_newsvendor(
        dro.WassersteinBall(POINTS[:6], 81, POINTS, metric=lambda a, b: ((a - b) ** 2).sum())
    )
    m = pyo.ConcreteModel()
    m.order = pyo.Var(range(2))
    m.cost = dro.worst_case(
        dro.WassersteinBall.from_cost(squares, 81), lambda k: compute_newsvendor_loss(m.order, POINTS[k])
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    assert dro.solve(named).objective == approx(dro.solve(m).objective) == dro.solve(function).objective
    assert dro.verify(m).ok and m.cost.distribution().points.tolist() == list(range(15))
    named.order.set_values({0: 50, 1: 50})
    price, before = named.cost.price(), named.cost.value()
    named.cost.radius = 9 + 1e-6
    assert price == approx((named.cost.value() - before) / 1e-6, rel=1e-4)


def test_many_pairs_are_generated_and_rejected_by_plain_solver():
    samples = np.random.default_rng(1).uniform(0, 100, (120, 2))
    big = build_newsvendor(
        dro.WassersteinBall(np.tile(samples, (2, 1)), 3, list_corner_points(samples, 0, 100))
    )
    box = build_newsvendor(dro.WassersteinBall(samples, 3, dro.Box(0, 100)))
    assert dro.solve(big).objective == approx(dro.solve(box).objective)
    assert big.nconstraints() < 5000
    with pytest.raises(Exception, match="NeedsDroSolve"):
        pyo.SolverFactory("highs").solve(big)


LINE = DEMAND[:25, 0] / 10
SETS = {
    "kl": dro.DivergenceBall(LINE, 0.1, "kl"),
    "chi2": dro.DivergenceBall(LINE, 0.1, "chi2"),
    "total_variation": dro.DivergenceBall(LINE, 0.1, "total_variation"),
    "moments": dro.MomentSet(LINE, 5, 4),
    "delage-ye": dro.MomentSet(LINE, 5, 4, gamma_1=0.05, gamma_2=1.2),
}


def solve_with_cvxpy(name, losses, level):
    cp = pytest.importorskip("cvxpy")
    p, tail, w = cp.Variable(25, nonneg=True), cp.Variable(25, nonneg=True), np.full(25, 1 / 25)
    inside = {
        "kl": [cp.sum(cp.rel_entr(p, w)) <= 0.1],
        "chi2": [25 * cp.sum_squares(p - w) <= 0.1],
        "total_variation": [cp.norm1(p - w) <= 0.2],
        "moments": [p @ LINE == 5, p @ (LINE - 5) ** 2 == 4],
        "delage-ye": [cp.square(p @ LINE - 5) <= 0.05 * 4, p @ (LINE - 5) ** 2 <= 1.2 * 4],
    }[name]
    rows = [cp.sum(p) == 1, cp.sum(tail) == 1, (1 - level) * tail <= p, *inside]
    return cp.Problem(cp.Maximize(tail @ losses), rows).solve(solver="CLARABEL")


@pytest.mark.parametrize("level", [0, 0.6])
@pytest.mark.parametrize("name", SETS)
def test_divergence_and_moment_sets_match_cvxpy(name, level):
    options = {"create_block": dro.worst_case_cvar, "level": level} if level else {}
    m = build_scalar_model(SETS[name], lambda m, xi: dro.maximum(m.x - xi, 3 * (xi - m.x)), **options)
    optimum = dro.solve(m).objective

    def compute_expected(x):
        return solve_with_cvxpy(name, np.maximum(x - LINE, 3 * (LINE - x)), level)

    assert optimum == approx(compute_expected(m.x.value), rel=1e-6) == m.cost.value()
    assert optimum <= min(compute_expected(m.x.value - 0.01), compute_expected(m.x.value + 0.01)) + 1e-6
    assert dro.verify(m).ok, dro.verify(m)


@pytest.mark.parametrize("name", SETS)
def test_plain_solver_is_exact_or_raises(name):
    m = build_scalar_model(SETS[name], lambda m, xi: -abs(xi - m.x), sense="min")
    optimum = dro.solve(m.clone()).objective
    if name in ("total_variation", "moments"):
        pyo.SolverFactory("highs").solve(m)
        assert pyo.value(m.objective) == approx(optimum)
    else:
        dro.solve(m)
        with pytest.raises(Exception, match=r"degree|NeedsDroSolve"):
            pyo.SolverFactory("highs").solve(m)


def test_generated_pairs_match_full_dual_in_plain_solver():
    m = build_newsvendor(dro.WassersteinBall(DEMAND[:30], 9, DEMAND))
    plain = m.clone()
    pyo.SolverFactory("highs").solve(plain)
    assert dro.solve(m).objective == approx(pyo.value(plain.objective))
    assert len(m.cost.covers_every_move) < len(m.cost.exact.covers_every_move) / 4

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.answers import PUBLISHED
from tests.modeling.examples import (
    DEMAND,
    build_newsvendor,
    build_portfolio,
    build_scalar_model,
    draw_returns,
    list_corner_points,
    solve_by_enumeration,
)

NORM = {"cityblock": 1, "euclidean": 2, "chebyshev": np.inf}


@pytest.mark.parametrize("case", PUBLISHED["mean_cvar"]["cases"])
def test_published_mean_cvar(case):
    support = dro.Box() if case["support"] == "everywhere" else dro.Box(-1)
    m = build_portfolio(dro.WassersteinBall(draw_returns(case["n"], case["m"]), case["radius"], support))
    assert dro.solve(m).objective == approx(case["value"], rel=1e-7)
    assert m.cost.value() == approx(case["value"], rel=1e-7)
    assert dro.verify(m).ok


def test_published_sp500():
    datasets = pytest.importorskip("skfolio.datasets")
    frame = datasets.load_sp500_dataset().pct_change().loc["2022"]
    for case in PUBLISHED["sp500"]["cases"]:
        m = build_portfolio(dro.WassersteinBall(frame, case["radius"], dro.Box(-1)), level=0.95, aversion=1)
        assert dro.solve(m).objective == approx(case["value"], abs=5e-8)


@pytest.mark.parametrize("form", ["auto", "textbook"])
@pytest.mark.parametrize("case", PUBLISHED["newsvendor"]["cases"])
def test_published_newsvendor(case, form):
    m = build_newsvendor(dro.WassersteinBall(DEMAND, case["radius"], dro.Box(0, 100)), form=form)
    assert dro.solve(m).objective == approx(case["value"], rel=1e-8)
    assert dro.verify(m).ok


def test_binary_maximum_has_one_constraint_per_distinct_sample():
    m = build_newsvendor(dro.WassersteinBall(np.vstack((DEMAND, DEMAND)), 2, dro.Box(0, 100)))
    assert len(m.cost.excess_covers_piece) == 3 * len(DEMAND)
    assert m.nconstraints() < 3 * len(DEMAND) + 25


def draw_loss(rng, depth):
    """A convex function of three coordinates and two decisions, for numbers and expressions alike."""
    slopes = rng.integers(-3, 4, (3, 3)) * (rng.random((3, 1)) < 0.45) * (rng.random((3, 3)) < 0.6)
    constant = rng.integers(-3, 4, 3)
    maxima = [
        [draw_loss(rng, depth - 1) for _ in range(rng.integers(2, 4 if depth == 1 else 3))]
        for _ in range(rng.integers(depth - 1, 3) if depth else 0)
    ]

    def loss(x, xi):
        terms = [1, x[0], x[1]]
        affine = sum(int(c) * term for c, term in zip(constant, terms, strict=True))
        affine += sum(int(slopes[j, k]) * terms[k] * xi[j] for j, k in np.argwhere(slopes).tolist())
        return affine + sum(0.5 * dro.maximum(branch(x, xi) for branch in branches) for branches in maxima)

    return loss


def draw_model(seed, support, metric="cityblock", level=None, size=4, **options):
    rng = np.random.default_rng(seed)
    loss, samples = draw_loss(rng, 2), rng.integers(-2, 4, (size, 3)) / 1.0
    weights, scale = rng.dirichlet(np.ones(size)), rng.choice([0.5, 1, 2], 3)
    ball = dro.WassersteinBall(
        samples, rng.choice([0, 0.1, 1, 3, 50]), support, metric=metric, weights=weights, scale=scale
    )
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(-1, 2))
    create_block, options = (
        (dro.worst_case_cvar, {"level": level, **options}) if level else (dro.worst_case, options)
    )
    m.cost = create_block(ball, lambda xi: loss(m.x, xi), **options)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m, ball, loss


@pytest.mark.parametrize("seed", range(24))
def test_random_nested_losses_on_a_box_against_enumeration(seed):
    level = 0.7 * (seed % 3 == 0)
    m, ball, loss = draw_model(seed, dro.Box(-2, 3), level=level)
    points = list_corner_points(ball.samples, -2, 3)

    def compute_expected(x):
        return solve_by_enumeration(
            lambda xi: loss(x, xi), ball.samples, ball.radius, points, ball.weights, ball.scale, level
        )

    optimum = dro.solve(m).objective
    assert optimum == approx(compute_expected([x.value or 0 for x in m.x.values()]), abs=1e-8)
    other_decision = np.random.default_rng(seed).uniform(-1, 2, 2).tolist()
    m.x[0].fix(other_decision[0]), m.x[1].fix(other_decision[1])
    assert m.cost.value() == approx(compute_expected(other_decision), abs=1e-8)
    assert optimum - 1e-8 <= dro.solve(m).objective == approx(m.cost.value(), abs=1e-8)
    assert dro.verify(m).ok


SUPPORTS = {
    "whole": dro.Box(),
    "half open": dro.Box([-2, None, -2], [None, None, 3]),
    "box": dro.Box(-2, 3),
    "wedge": dro.Polyhedron([[1, 1, 0], [0, -1, 2], [-1, 0, 0]], [6, 8, 2]),
}


@pytest.mark.parametrize("metric", NORM)
@pytest.mark.parametrize("support", SUPPORTS)
def test_compact_forms_match_textbook_form(support, metric):
    for seed in (1, 7):
        level = 0.6 if seed == 7 else None
        m = draw_model(seed, SUPPORTS[support], metric, level, size=3)[0]
        textbook = draw_model(seed, SUPPORTS[support], metric, level, size=3, form="textbook")[0]
        assert dro.solve(m).objective == approx(dro.solve(textbook).objective, abs=1e-7, rel=1e-8)
        assert dro.verify(m).ok, dro.verify(m)


@pytest.mark.parametrize("metric", NORM)
def test_polyhedron_matches_cvxpy(metric):
    cp = pytest.importorskip("cvxpy")
    samples = draw_returns(8, 3)
    C, d = np.vstack((-np.eye(3), -np.ones(3))), np.array([0.6, 0.6, 0.6, 0.7])
    x, t, price, u = cp.Variable(3, nonneg=True), cp.Variable(), cp.Variable(), cp.Variable(8)
    rows = [cp.sum(x) == 1]
    for a, b in ((-x, 10 * t), (-51 * x, -40 * t)):
        for i, sample in enumerate(samples):
            g = cp.Variable(4, nonneg=True)
            dual = {1: np.inf, 2: 2, np.inf: 1}[NORM[metric]]
            rows += [b + a @ sample + g @ (d - C @ sample) <= u[i], cp.norm(C.T @ g - a, dual) <= price]
    expected = cp.Problem(cp.Minimize(0.15 * price + cp.sum(u) / 8), rows).solve(solver="CLARABEL")
    m = build_portfolio(dro.WassersteinBall(samples, 0.15, dro.Polyhedron(C, d), metric=metric))
    assert dro.solve(m).objective == approx(expected, rel=1e-6)
    assert m.cost.value() == approx(expected, rel=1e-6)


def test_cone_is_exact_for_conic_solver_and_rejected_by_lp_solver():
    ball = dro.WassersteinBall(draw_returns(20, 4), 0.05, dro.Box(), metric="euclidean")
    m = build_portfolio(ball)
    optimum = dro.solve(m).objective
    x = np.array([v.value for v in m.x.values()])
    portfolio_loss = -ball.samples @ x
    average = np.maximum(portfolio_loss + 10 * m.t.value, 51 * portfolio_loss - 40 * m.t.value).mean()
    assert optimum - average == approx(0.05 * 51 * np.linalg.norm(x), rel=2e-8)
    with pytest.raises(Exception, match=r"degree|quadratic|nonlinear"):
        pyo.SolverFactory("highs").solve(m)
    pytest.importorskip("pyscipopt")
    fresh = build_portfolio(ball)
    pyo.SolverFactory("scip_direct").solve(fresh)
    assert pyo.value(fresh.objective) == approx(optimum, rel=1e-5)


def test_model_bounded_only_by_cone_is_solved():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3))
    ball = dro.WassersteinBall([[0.9, 0.1, 0.1]], 1, dro.Box(), metric="euclidean")
    m.cost = dro.worst_case(ball, lambda xi: 5 - xi @ m.x)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    assert dro.solve(m).objective == approx(5)
    m.cost.radius = 0.9
    with pytest.raises(dro.SolveError, match="unbounded"):
        dro.solve(m)


def test_overlapping_maxima_are_not_expanded_on_whole_space():
    demand = np.random.default_rng(0).uniform(0, 10, (5, 30))
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(30), bounds=(0, 10))
    ball = dro.WassersteinBall(demand, 0.5, dro.Box())
    m.cost = dro.worst_case(ball, lambda xi: sum(abs(np.cumsum(xi - np.array(list(m.x.values()))))))
    m.objective = pyo.Objective(expr=m.cost.expectation)
    optimum = dro.solve(m).objective
    stock = np.cumsum(demand - [x.value for x in m.x.values()], axis=1)
    assert optimum == approx(abs(stock).sum(axis=1).mean() + 0.5 * 30) == m.cost.value()


def test_unattained_supremum_is_reported():
    m = build_scalar_model(
        dro.WassersteinBall([0, 1], 0.5, dro.Box()), lambda m, xi: dro.maximum(xi - 5, 0) + m.x
    )
    dro.solve(m)
    worst = m.cost.distribution()
    assert not worst.attained and "limit" in str(worst) and "limit" in str(dro.verify(m))
    assert worst.weights @ np.maximum(worst.points - 5, 0) == approx(0.5, rel=1e-8) == m.cost.value()
    reached = build_scalar_model(
        dro.WassersteinBall([0, 7], 0.5, dro.Box()), lambda m, xi: dro.maximum(xi - 5, 0)
    )
    assert reached.cost.distribution().attained
    assert reached.cost.distribution().points.tolist() == approx([0, 8])


@pytest.mark.parametrize("metric", NORM)
@pytest.mark.parametrize("radius", [0, 3.3, 1e4])
def test_price_is_derivative_in_radius(metric, radius):
    support = (
        dro.Polyhedron([[1, 1], [-1, 0], [0, -1]], [200, 0, 0]) if metric == "chebyshev" else dro.Box(0, 100)
    )
    m = build_newsvendor(dro.WassersteinBall(DEMAND[:6, :2], radius, support, metric=metric))
    m.order.set_values({0: 60, 1: 45})
    price, before = m.cost.price(), m.cost.value()
    m.cost.radius = radius + 1e-4
    assert price == approx((m.cost.value() - before) / 1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("unit", "offset", "cost_unit"), [(1e-9, 0, 1), (1e12, 0, 1), (1, 1e9, 1), (1, 0, 1e-9), (1, 1e6, 1e12)]
)
def test_optimum_is_invariant_to_units_and_offsets(unit, offset, cost_unit):
    def solve_optimum(unit, offset, cost_unit):
        ball = dro.WassersteinBall(
            DEMAND[:, 0] * unit + offset, 20 * unit, dro.Box(offset, offset + 100 * unit)
        )
        m = build_scalar_model(
            ball, lambda m, xi: cost_unit * dro.maximum(m.x - xi, 3 * (xi - m.x)), bounds=(None, None)
        )
        result = dro.solve(m).objective
        assert dro.verify(m).ok, dro.verify(m)
        return result / unit / cost_unit

    assert solve_optimum(unit, offset, cost_unit) == approx(solve_optimum(1, 0, 1), rel=1e-7)


def test_degenerate_samples_weights_and_boxes():
    def solve_optimum(*ball, **options):
        m = build_scalar_model(dro.WassersteinBall(*ball, **options), lambda m, xi: abs(xi - m.x))
        result = dro.solve(m).objective
        assert dro.verify(m).ok, dro.verify(m)
        return result

    assert solve_optimum([0.1], 0, dro.Box()) == approx(0)
    assert solve_optimum([3, 9], 1, dro.Box(0, 10), weights=[1, 0]) == approx(1)
    assert solve_optimum([3, 3], 1e9, dro.Box(3, 3)) == approx(0)
    assert solve_optimum([3, 4], 1e9, dro.Polyhedron([[3], [-1]], [18, 0])) == approx(3)


@pytest.mark.parametrize(
    ("sample", "slopes", "intercepts"),
    [
        ([0.3, 1.0], [[2, 0], [2, 2], [-1, 2]], [-2, -2, 0]),
        ([1.4, 1.6], [[-2, 2], [0, -1], [0, -1]], [0, 0, -1]),
        ([0.8, 0.1], [[1, 0], [1, 1], [-2, -1]], [0, 2, -2]),
    ],
)
def test_zero_radius_on_polyhedron_returns_sample_loss(sample, slopes, intercepts):
    wedge = dro.Polyhedron([[-1, 0], [0, -1], [1, 1]], [0, 0, 6])
    m = pyo.ConcreteModel()
    m.cost = dro.worst_case_cvar(
        dro.WassersteinBall([sample], 0, wedge, metric="euclidean"),
        loss=lambda xi: dro.maximum(*(np.array(slopes) @ xi + intercepts)) + abs(xi[0] - 1),
    )
    assert m.cost.value() == approx(max(np.dot(slopes, sample) + intercepts) + abs(sample[0] - 1))

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import dro_lp as dro
from benchmarks.speed.constraints import create_transport, solve_transport, solve_transport_by_big_m
from tests.campaigns.constraints import draw_chance_constraint
from tests.modeling.constraints import reference

DEMAND = np.random.default_rng(0).uniform(10, 20, (20, 3))
RETURNS = np.random.default_rng(1).uniform(0.8, 1.5, (15, 3))
COST = np.array([1, 2, 1.5])


def build_supply(ambiguity, probability=0.8, **keywords):
    m = pyo.ConcreteModel()
    m.supply = pyo.Var(range(3))
    m.service = dro.ChanceConstraint(ambiguity, lambda xi: xi <= m.supply, probability, **keywords)
    m.cost = pyo.Objective(expr=COST @ m.supply)
    return m


def build_portfolio(ambiguity, upper=5, **keywords):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(0, upper))
    m.service = dro.ChanceConstraint(ambiguity, lambda xi: xi @ m.x >= 1, 0.8, **keywords)
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    return m


@pytest.mark.parametrize("seed", range(40))
def test_optimum_matches_enumeration(seed):
    case = draw_chance_constraint(np.random.default_rng(seed))
    assert case.lp_methods["exact"]("highs") == pytest.approx(case.closed_forms["enumeration"](), abs=1e-6)


@pytest.mark.parametrize("metric", reference.DUAL_NORMS)
@pytest.mark.parametrize(("build", "samples"), [(build_supply, DEMAND), (build_portfolio, RETURNS)])
def test_violation_probability_is_at_its_limit_and_cvar_is_conservative(build, samples, metric):
    ball = dro.WassersteinBall(samples, 0.002, dro.Box(), metric=metric)
    exact, approximate = build(ball), build(ball, method="cvar")
    assert dro.solve(exact).objective < dro.solve(approximate).objective - 1e-3
    assert exact.service.compute_violation_probability() == pytest.approx(0.2, abs=1e-6)
    assert approximate.service.compute_violation_probability() < 0.2
    assert dro.verify(exact).ok and dro.verify(approximate).ok


def test_path_inequalities_keep_the_optimum_of_the_basic_model():
    data = *create_transport(3, 40), 0.001
    assert solve_transport(*data) == pytest.approx(solve_transport_by_big_m(*data, None), rel=1e-5)
    assert solve_transport(*data) < solve_transport(*data, "cvar") - 1e-3


def test_cvar_matches_its_textbook_lp():
    m = pyo.ConcreteModel()
    m.supply, factors = pyo.Var(range(3)), np.array([1, 1000, 0.01])
    ball = dro.WassersteinBall(DEMAND, 0.1, dro.Box())
    m.service = dro.ChanceConstraint(ball, lambda xi: factors * (xi - m.supply) <= 0, 0.8, method="cvar")
    m.cost = pyo.Objective(expr=COST @ m.supply)
    supply, threshold = cp.Variable(3), cp.Variable()
    tail = cp.mean(cp.pos(cp.max(DEMAND - supply[None, :], axis=1) - threshold))
    problem = cp.Problem(cp.Minimize(COST @ supply), [threshold + (0.1 + tail) / 0.2 <= 0])
    assert dro.solve(m).objective == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("metric", reference.DUAL_NORMS)
@pytest.mark.parametrize(("is_box", "order"), [(True, 1), (True, 2), (False, 1)])
def test_violation_probability_on_a_bounded_support_matches_conic_projections(metric, is_box, order):
    rng = np.random.default_rng(2)
    samples, slopes, scale = (
        rng.uniform(0, 1, (6, 3)),
        np.array([[3, 1, 0.5], [-1, 2, 0], [0, 0, 1]]),
        np.array([1, 2, 0.5]),
    )
    limits, normals = (
        np.array([3.9, 1.5, 1.1]),
        np.vstack((np.eye(3), -np.eye(3), [[1, 1, 0]] * (1 - is_box) or np.empty((0, 3)))),
    )
    levels = np.array([1, 1, 1, 0, 0, 0, 1.7])[: len(normals)]
    support = dro.Box(0, 1) if is_box else dro.Polyhedron(normals, levels)
    ball = dro.WassersteinBall(samples, 0.2, support, metric=metric, scale=scale, order=order)
    constraint = dro.ChanceConstraint(ball, lambda xi: slopes @ xi <= limits, method="cvar")
    point, distances = cp.Variable(3), np.full(len(samples), np.inf)
    for (i, sample), (row, limit) in itertools.product(enumerate(samples), zip(slopes, limits, strict=True)):
        length = cp.norm(
            cp.multiply(scale, point - sample), {"cityblock": 1, "euclidean": 2, "chebyshev": "inf"}[metric]
        )
        problem = cp.Problem(cp.Minimize(length), [normals @ point <= levels, row @ point >= limit])
        distances[i] = min(distances[i], problem.solve(solver="CLARABEL"))
    expected = reference.compute_moved_mass(distances, ball.weights, 0.2, order)
    assert 0.1 < expected < 0.99
    assert constraint.compute_violation_probability() == pytest.approx(expected, abs=1e-5)


def test_row_at_the_bound_of_the_box_cannot_be_violated():
    m = build_supply(dro.WassersteinBall(DEMAND, 0.3, dro.Box(0, 20)))
    on_whole_space = build_supply(dro.WassersteinBall(DEMAND, 0.3, dro.Box()))
    assert dro.solve(m).objective == pytest.approx(20 * COST.sum())
    assert dro.solve(on_whole_space).objective > 20 * COST.sum()
    assert m.service.compute_violation_probability() == 0
    assert dro.verify(m).ok


@pytest.mark.parametrize(("probability", "expected"), [(0.9, 90), (0.95, 95), (0.7, 70), (0.905, 91)])
def test_sample_average_admits_exactly_its_share(probability, expected):
    m = pyo.ConcreteModel()
    m.stock = pyo.Var()
    ball = dro.WassersteinBall(np.arange(1, 101), 0, dro.Box())
    m.service = dro.ChanceConstraint(ball, lambda xi: [xi <= m.stock, 2 * xi <= 2 * m.stock], probability)
    m.cost = pyo.Objective(expr=m.stock)
    assert dro.solve(m).objective == pytest.approx(expected)


def test_outlier_does_not_hide_a_violation():
    m = build_supply(dro.WassersteinBall(np.vstack((DEMAND, [1e12, 15, 15])), 0.01, dro.Box()))
    nearby = build_supply(dro.WassersteinBall(np.vstack((DEMAND, [1e3, 15, 15])), 0.01, dro.Box()))
    assert dro.solve(m).objective == pytest.approx(dro.solve(nearby).objective, rel=1e-9)
    m.supply.set_values({j: variable.value - 1e-3 for j, variable in m.supply.items()})
    assert not dro.verify(m).ok


def test_moment_set_matches_its_primal_lp():
    grid = np.arange(21.0)
    m = pyo.ConcreteModel()
    m.low, m.high = pyo.Var(), pyo.Var()
    m.inside = dro.ChanceConstraint(dro.MomentSet(grid, 8, 4), lambda xi: (m.low, xi, m.high), 0.7)
    m.width = pyo.Objective(expr=m.high - m.low)

    def compute_probability(low, high):
        return -linprog(
            -1.0 * ((grid < low) | (grid > high)), A_eq=[grid**0, grid, (grid - 8) ** 2], b_eq=[1, 8, 4]
        ).fun

    expected = min(b - a for a in range(9) for b in range(8, 15) if compute_probability(a, b) <= 0.3 + 1e-9)
    assert dro.solve(m).objective == pytest.approx(expected)
    assert m.inside.compute_violation_probability() == pytest.approx(
        compute_probability(m.low.value, m.high.value)
    )


@pytest.mark.parametrize("method", ["exact", "cvar"])
def test_any_function_of_xi_on_a_finite_support(method):
    objectives = []
    for samples, transform in (
        (np.sqrt(DEMAND), lambda value: float(value) ** 2),
        (DEMAND, lambda value: value),
    ):
        m = pyo.ConcreteModel()
        m.supply = pyo.Var(range(3))
        m.service = dro.ChanceConstraint(
            dro.DivergenceBall(samples, 0.02, "chi2"),
            lambda xi, m=m, transform=transform: [transform(xi[j]) <= m.supply[j] for j in range(3)],
            0.7,
            method=method,
        )
        m.cost = pyo.Objective(expr=COST @ m.supply)
        objectives.append(dro.solve(m).objective)
        assert dro.verify(m).ok
    assert objectives[0] == pytest.approx(objectives[1])


def test_frame_columns_and_weights_are_aligned_by_label():
    frame = pd.DataFrame({"north": [1, 2, 9], "south": [5, 6, 7]}, index=["a", "b", "c"])
    ball = dro.WassersteinBall(frame, 0, dro.Box(), weights=pd.Series({"c": 0.1, "a": 0.5, "b": 0.4}))
    m = pyo.ConcreteModel()
    m.stock = pyo.Var(["south", "north"])
    m.service = dro.ChanceConstraint(
        ball,
        lambda xi, site: xi[site] <= m.stock[site],
        {"north": 0.9, "south": 0.5},
        index=["south", "north"],
    )
    m.cost = pyo.Objective(expr=sum(m.stock.values()))
    dro.solve(m)
    assert m.stock.extract_values() == pytest.approx({"north": 2, "south": 5})
    assert m.service["north"].compute_violation_probability() == pytest.approx(0.1)


def test_cvar_needs_no_bounds():
    ball = dro.WassersteinBall(RETURNS, 0.01, dro.Box())
    expected = dro.solve(build_portfolio(ball, method="cvar")).objective
    assert dro.solve(build_portfolio(ball, None, method="cvar")).objective == pytest.approx(expected)


def create_constraint(rule, ball=None, **keywords):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(0, 1))
    return dro.ChanceConstraint(
        ball or dro.WassersteinBall(RETURNS, 0.01, dro.Box()), lambda xi: rule(m, xi), **keywords
    )


@pytest.mark.parametrize(
    ("create", "message"),
    [
        *(
            (lambda p=p: build_supply(dro.DivergenceBall(DEMAND, 0), p), "probability")
            for p in (0, 1, 95, np.nan)
        ),
        (
            lambda: build_portfolio(dro.WassersteinBall(RETURNS, 0.01, dro.Box()), None),
            r"bounds on x\[0\].*big M",
        ),
        (lambda: build_portfolio(dro.DivergenceBall(RETURNS - 1.1, 0.01), None), r"bounds on x\[0\].*big M"),
        (lambda: build_portfolio(dro.WassersteinBall(RETURNS, 0.01, dro.Box(0))), 'support.*method="cvar"'),
        (
            lambda: build_supply(dro.WassersteinBall(DEMAND, 1, dro.Box(), order=2)),
            'order is 2.*method="cvar"',
        ),
        (lambda: create_constraint(lambda m, xi: xi * m.x <= 1), 'inequalities 0 and 1.*method="cvar"'),
        (lambda: create_constraint(lambda m, xi: xi @ m.x == 1), "got an equality"),
        (lambda: create_constraint(lambda m, xi: xi @ m.x <= 1, method="milp"), "method"),
        (lambda: create_constraint(lambda m, xi: xi @ m.x <= 1, dro.Box(0, 1)), "use RobustConstraint"),
        (lambda: build_supply(dro.WassersteinBall(DEMAND, 1, dro.Box(), metric="cosine")), "metric"),
        (lambda: build_supply({0: dro.DivergenceBall(DEMAND, 0)}, index=[1]), "entry for each member"),
    ],
)
def test_invalid_input_names_the_cause(create, message):
    with pytest.raises(dro.InputError, match=message):
        create()

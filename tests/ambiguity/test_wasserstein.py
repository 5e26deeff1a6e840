import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import dro_lp as dro
from models import transport
from tests.answers import PUBLISHED

METHODS = ["auto", "primal", "dual", "closed_form"]


def build_published_problem(n, sense="max"):
    samples, support = (np.random.default_rng(seed).standard_normal((n, 2)) for seed in (0, 1))
    ball = dro.WassersteinBall(samples, 0.5 if n >= 100 else 1.2, support=support)
    return dro.WorstCaseExpectation(lambda z: z @ z, ball, sense)


def solve_with_scipy(cost, weights, budget, loss):
    n, size = cost.shape
    conserved = np.kron(np.eye(n), np.ones(size))
    return -linprog(-np.tile(loss, n), cost.reshape(1, -1), [budget], conserved, weights).fun


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", PUBLISHED["finite_support"]["cases"], ids=lambda case: str(case["n"]))
def test_published_values(case, method):
    result = build_published_problem(case["n"]).solve(method)
    assert result.value == pytest.approx(case["value"], rel=1e-9)
    assert result.gap < 1e-9 and result.binds
    assert result.method == method.replace("auto", "closed_form")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("sense", "radius", "value", "distribution", "multiplier"),
    [
        ("max", 0.25, 1.25, [0.5, 0.25, 0.25], 3),
        ("max", 1, 3, [0.25, 0, 0.75], 2),
        ("max", 1e200, 4, [0, 0, 1], 0),
        ("min", 0.25, 0.25, [0.75, 0.25, 0], 1),
        ("min", 2, 0, [1, 0, 0], 0),
    ],
)
def test_analytic_example(method, sense, radius, value, distribution, multiplier):
    ball = dro.WassersteinBall([0, 1], radius, support=[0, 1, 2])
    result = dro.WorstCaseExpectation(lambda z: z**2, ball, sense).solve(method)
    assert (result.value, result.multiplier) == pytest.approx((value, multiplier))
    assert result.distribution == pytest.approx(distribution)
    assert result.plan.sum(axis=1) == pytest.approx([0.5, 0.5])
    assert result.binds == (multiplier > 0) == ("no longer binds" not in str(result))


@given(
    st.integers(0, 10**6), st.sampled_from([0, 0.1, 1, 50]), st.sampled_from([1e-9, 1, 1e12]), st.booleans()
)
def test_methods_agree_with_scipy_in_any_units(seed, slack, unit, minimise):
    rng = np.random.default_rng(seed)
    n, size = rng.integers(1, 8, 2)
    cost, loss, weights = rng.integers(0, 4, (n, size)), rng.integers(-3, 4, size), rng.integers(0, 3, n)
    weights[0] += 1
    weights = weights / weights.sum()
    budget, sign, cost_unit = (
        weights @ cost.min(axis=1) + slack,
        -1 if minimise else 1,
        10.0 ** rng.integers(-9, 10),
    )
    ball = dro.WassersteinBall.from_cost(cost * cost_unit, budget * cost_unit, weights=weights)
    problem = dro.WorstCaseExpectation((loss + 1e6) * unit, ball, "min" if minimise else "max")
    expected = sign * solve_with_scipy(cost, weights, budget, sign * loss)
    for method in METHODS:
        assert problem.solve(method).value / unit - 1e6 == pytest.approx(expected, abs=1e-8)
    assert problem.verify().ok


def test_multiplier_is_supergradient_in_radius():
    problem = build_published_problem(100)
    radii = np.linspace(0.35, 6, 30)
    results = [
        dro.WorstCaseExpectation(problem.loss, problem.ambiguity.with_radius(r)).solve() for r in radii
    ]
    slopes = np.diff([result.value for result in results]) / np.diff(radii)
    multipliers = np.array([result.multiplier for result in results])
    assert (multipliers[:-1] + 1e-9 >= slopes).all() and (slopes >= multipliers[1:] - 1e-9).all()
    assert results[-1].value == pytest.approx(problem.loss.max()) and not results[-1].binds
    assert all(len(result.plan.mass) <= 101 for result in results)


@pytest.mark.parametrize("sense", ["max", "min"])
@pytest.mark.parametrize("builder", ["primal_model", "dual_model"])
def test_models_are_plain_documented_and_editable(builder, sense):
    problem = build_published_problem(12, sense)
    model = getattr(problem, builder)()
    assert all(component.doc for component in model.component_objects())
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.expected_loss) == pytest.approx(problem.solve().value)
    model.radius = 1.5
    wider = dro.WorstCaseExpectation(problem.loss, problem.ambiguity.with_radius(1.5), sense)
    assert dro.solve(model.clone()).objective == pytest.approx(wider.solve().value)


def flip_objective_sign(model):
    model.expected_loss.expr -= 2 * model.radius * model.multiplier


def drop_binding_row(model):
    dro.solve(model)
    min(model.covers_every_move.values(), key=lambda row: row.slack()).deactivate()


@pytest.mark.parametrize(
    ("builder", "mutate"),
    [
        ("dual_model", flip_objective_sign),
        ("dual_model", drop_binding_row),
        ("dual_model", lambda model: model.radius.set_value(1.201)),
        ("primal_model", lambda model: model.expected_loss.set_sense(pyo.minimize)),
        ("primal_model", lambda model: model.transport_budget.deactivate()),
        ("primal_model", lambda model: model.mass_is_conserved[3].deactivate()),
        ("primal_model", lambda model: model.radius.set_value(1.199)),
    ],
)
def test_verify_rejects_modified_model(builder, mutate):
    problem = build_published_problem(12)
    model = getattr(problem, builder)()
    assert problem.verify(model=model).ok
    mutate(model)
    failures = [failure.name for failure in problem.verify(model=model).failures]
    assert "your model" in failures and all(name.startswith("your model") for name in failures)


@pytest.mark.parametrize(
    ("loss", "ball", "message"),
    [
        ([1, 2], dro.WassersteinBall([0], 1, [0, 1, 2]), r"got shape \(2,\)"),
        (lambda z: np.nan, dro.WassersteinBall([0], 1, [0]), r"loss\[0\] is nan"),
        (abs, dro.WassersteinBall.from_cost([[0]], 1), "no points"),
        (abs, dro.WassersteinBall([0], 1, dro.Box()), r"dro\.worst_case"),
        (abs, [0, 1], "got a list"),
    ],
)
def test_invalid_input_raises_input_error(loss, ball, message):
    with pytest.raises(dro.InputError, match=message):
        dro.WorstCaseExpectation(loss, ball)


def test_long_envelopes_agree_with_analytic_value():
    """A linear loss under order 2 makes nearly every point a vertex. All mass shifts by the radius."""
    grid = np.arange(4000) / 1000
    result = dro.WorstCaseExpectation(grid, dro.WassersteinBall(grid[:2000:4], 0.5, grid, order=2)).solve()
    assert result.value == pytest.approx(grid[:2000:4].mean() + 0.5, abs=1e-12)
    assert result.multiplier == pytest.approx(1, rel=2e-3)
    assert len(result.plan.mass) <= 501


def test_large_problem_skips_lps_and_refuses_full_model():
    problem = build_published_problem(5100)
    report = problem.verify()
    assert report.ok and "LPs are skipped" in str(report)
    with pytest.raises(dro.InputError, match="limit"):
        problem.primal_model()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("radius", "expected"), [(0.4, 8), (1, 13), (2.5, 20)])
def test_order_infinity_moves_each_sample_at_most_radius(method, radius, expected):
    ball = dro.WassersteinBall([0.25, 4], radius, range(8), order=np.inf)
    problem = dro.WorstCaseExpectation(lambda z: z**2, ball)
    assert problem.solve(method).value == pytest.approx(expected)


def test_order_infinity_models_follow_radius_param():
    problem = dro.WorstCaseExpectation(lambda z: z**2, dro.WassersteinBall([0, 4], 0, range(8), order=np.inf))
    for model in problem.primal_model(), problem.dual_model():
        model.radius = 2
        assert dro.solve(model).objective == pytest.approx(20)
    with pytest.raises(dro.InputError, match=r"ball is empty.*0\.5"):
        dro.WassersteinBall([0, 4.5], 0.4, range(8), order=np.inf)


def test_solve_is_thread_safe():
    problem = build_published_problem(100)
    with ThreadPoolExecutor(4) as pool:
        values = [result.value for result in pool.map(problem.solve, METHODS * 2)]
    assert values == pytest.approx([problem.solve().value] * 8)


def test_closed_form_does_not_import_pyomo():
    code = "import sys, dro_lp as d; d.WorstCaseExpectation([1], d.WassersteinBall([0], 1, [0])).solve()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'pyomo' not in sys.modules"], check=True)


def test_transport_example():
    # From an average of 5.2, 0.2 km are worth 9 each (km 4 to 5), and 0.4 km are worth 7 (km 2 to 5).
    assert transport.main() == pytest.approx(dict.fromkeys(["primal", "dual", "one dimension"], 9.8))

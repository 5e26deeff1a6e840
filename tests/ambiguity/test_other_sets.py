"""Divergence balls and moment sets, and what all the sets share."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dro_lp as dro
from dro_lp.ambiguity.expectation import add_dual
from dro_lp.transport.plan import Optimum
from tests.answers import PUBLISHED
from tests.solvers.lps import every_solver

METHODS = ["closed_form", "primal", "dual"]
DIVERGENCES = ["kl", "chi2", "total_variation"]
POINTS = np.random.default_rng(0).standard_normal((100, 2))
SUPPORT = POINTS[:20]
SETS = {
    "wasserstein": dro.WassersteinBall(SUPPORT[:8], 0.3, SUPPORT),
    **{name: dro.DivergenceBall(SUPPORT, 0.1, name) for name in DIVERGENCES},
    "mean": dro.MomentSet(SUPPORT, [0, 0]),
    "exact": dro.MomentSet(SUPPORT, SUPPORT.mean(axis=0), np.cov(SUPPORT.T)),
    "delage-ye": dro.MomentSet(SUPPORT, [0, 0], [[0.5, 0.2], [0.2, 0.4]], gamma_1=0.05, gamma_2=1.2),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", PUBLISHED["divergence"]["cases"], ids=lambda case: case["divergence"])
def test_published_divergences(case, method):
    ball = dro.DivergenceBall(POINTS, case["radius"], case["divergence"])
    result = dro.WorstCaseExpectation(lambda z: z @ z, ball).solve(method)
    p, w = result.distribution, 0.01
    divergences = {
        "kl": p @ np.log(p / w + 1e-300),
        "chi2": ((p - w) ** 2).sum() / w,
        "total_variation": abs(p - w).sum() / 2,
    }
    assert result.value == pytest.approx(case["value"], rel=1e-6) and result.gap < 1e-7
    assert divergences[case["divergence"]] == pytest.approx(case["radius"], rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_published_moments(method):
    moments = dro.MomentSet(POINTS, [0, 0], np.eye(2), gamma_1=0.05, gamma_2=1.2)
    result = dro.WorstCaseExpectation(lambda z: max(z.sum(), 0), moments).solve(method)
    assert result.value == pytest.approx(PUBLISHED["moments"]["cases"][0]["value"], rel=1e-6)
    assert result.gap < 1e-7 and result.multiplier is None


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_extreme_radii_with_zero_weight_sample(divergence, method):
    def solve(radius, sense):
        ball = dro.DivergenceBall([1, 3, 9], radius, divergence, weights=[0.75, 0.25, 0])
        return dro.WorstCaseExpectation(float, ball, sense).solve(method)

    assert [solve(0, "max").value, solve(0, "min").value, solve(1e30, "min").value] == pytest.approx(
        [1.5, 1.5, 1]
    )
    result = solve(1e30, "max")
    assert result.value == pytest.approx(9 if divergence == "total_variation" else 3) and not result.binds


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_multiplier_is_derivative_in_radius(divergence):
    ball = dro.DivergenceBall(POINTS, 0.105, divergence)
    low, middle, high = (
        dro.WorstCaseExpectation(1e3 * POINTS[:, 0], ball.with_radius(0.105 + step), "min").solve()
        for step in (-1e-5, 0, 1e-5)
    )
    assert middle.multiplier == pytest.approx((low.value - high.value) / 2e-5, rel=1e-6)


@given(st.integers(0, 10**6), st.sampled_from(DIVERGENCES), st.sampled_from([1e-9, 1e-3, 0.3, 2]))
def test_divergence_methods_agree(seed, divergence, radius):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(rng.integers(1, 9), 0.5))
    loss = (rng.integers(0, 5, len(weights)) + 1e5) * rng.choice([1e-9, 1e12])
    ball = dro.DivergenceBall(loss, radius, divergence, weights=weights)
    assert dro.WorstCaseExpectation(loss, ball, rng.choice(["max", "min"])).verify().ok


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.2]), st.sampled_from([1e-6, 1, 1e6]))
def test_delage_ye_against_a_conic_solver_in_other_units(seed, gamma_1, unit):
    cp = pytest.importorskip("cvxpy")
    rng = np.random.default_rng(seed)
    points, loss = rng.normal(size=(25, 3)) @ rng.normal(size=(3, 3)), rng.normal(size=25)
    mean, covariance, p = points.mean(axis=0), np.cov(points.T), cp.Variable(25, nonneg=True)
    z = (points - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    conditions = [cp.sum(p) == 1, cp.norm(p @ z) <= gamma_1**0.5, z.T @ cp.diag(p) @ z << 1.1 * np.eye(3)]
    expected = cp.Problem(cp.Maximize(p @ loss), conditions).solve("CLARABEL")
    moments = dro.MomentSet(points * unit, mean * unit, covariance * unit**2, gamma_1=gamma_1, gamma_2=1.1)
    problem = dro.WorstCaseExpectation(loss, moments)
    assert problem.solve().value == pytest.approx(expected, abs=1e-6) and problem.verify().ok


@pytest.mark.parametrize("method", METHODS)
def test_exact_moments_give_cantelli_bound_with_constant_column(method):
    support = pd.DataFrame({"x": np.arange(-40, 41) / 4, "constant": 0.1})
    covariance = pd.DataFrame({"constant": [0, 0], "x": [0, 1]})
    moments = dro.MomentSet(support, {"constant": 0.3 - 0.2, "x": 0}, covariance)
    assert dro.WorstCaseExpectation(support.x >= 2, moments).solve(method).value == pytest.approx(1 / 5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "moments",
    [dro.MomentSet([0, 1], 2), dro.MomentSet([0, 1], 0.5, 0.1), dro.MomentSet([0, 1], 0.5, 0.1, gamma_2=2)],
)
def test_empty_moment_set_raises_input_error(moments, method):
    with pytest.raises(dro.InputError, match="MomentSet is empty"):
        dro.WorstCaseExpectation([0, 1], moments).solve(method)


@pytest.mark.parametrize(
    ("create_set", "message"),
    [
        (lambda: dro.DivergenceBall([1], 1, "hellinger"), "divergence.*'hellinger'"),
        (lambda: dro.DivergenceBall([1], -1), "radius.*-1"),
        (lambda: dro.MomentSet(SUPPORT, [0, 0, 0]), "mean.*shape"),
        (lambda: dro.MomentSet(SUPPORT, 0, [1, 1]), "covariance to have shape"),
        (lambda: dro.MomentSet(SUPPORT, 0, [[1, 0], [0.5, 1]]), "not symmetric"),
        (lambda: dro.MomentSet(SUPPORT, 0, [[1, 2], [2, 1]]), "negative variance"),
        (lambda: dro.MomentSet(SUPPORT, 0, np.ones((2, 2)), gamma_1=1), "singular"),
        (lambda: dro.MomentSet(SUPPORT, 0, gamma_2=2), "Pass covariance"),
    ],
)
def test_invalid_input_raises_input_error(create_set, message):
    with pytest.raises(dro.InputError, match=message):
        create_set()


@pytest.mark.parametrize("sense", ["max", "min"])
@pytest.mark.parametrize("name", SETS)
def test_models_keep_sign_and_units(name, sense):
    problem = dro.WorstCaseExpectation(lambda z: 1e3 * abs(z).max() - 5e3, SETS[name], sense)
    for model in problem.primal_model(), problem.dual_model():
        assert all(component.doc for component in model.component_objects())
        copy = pickle.loads(pickle.dumps(model.clone()))
        assert dro.solve(copy).objective == pytest.approx(problem.solve().value, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", SETS)
def test_avoided_outlier_does_not_reduce_accuracy(name, method):
    def solve(penalty, method):
        loss = np.where(np.arange(20) == 0, penalty, abs(SUPPORT).sum(axis=1))
        return dro.WorstCaseExpectation(loss, SETS[name]).solve(method).value

    assert solve(-1e10, method) == pytest.approx(solve(-1e3, "primal"), rel=1e-6)


@pytest.mark.parametrize("name", ["kl", "chi2", "delage-ye"])
def test_plain_lp_solver_rejects_model_with_cuts(name):
    problem = dro.WorstCaseExpectation(SUPPORT[:, 0], SETS[name])
    for model in problem.primal_model(), problem.dual_model():
        with pytest.raises(Exception, match=r"(?i)nonlinear|degree|NeedsDroSolve"):
            pyo.SolverFactory("highs").solve(model)


@pytest.mark.parametrize("name", ["kl", "chi2"])
def test_nonlinear_rows_are_active_at_optimum(name):
    problem = dro.WorstCaseExpectation(SUPPORT[:, 0], SETS[name])
    primal, dual = problem.primal_model(), problem.dual_model()
    dro.solve(primal)
    dro.solve(dual)
    for k in dual.points if name == "chi2" else []:
        dual.exact.tilt[k] = max(0, dual.multiplier.value + (SUPPORT[k, 0] - dual.level.value) / 2)
        dual.exact.raised_gain[k] = dual.best_gain[k].value + dual.multiplier.value
    for row in *primal.exact.values(), *dual.exact.covers_best_ratio.values():
        assert row.slack() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", SETS)
def test_dual_in_block_minimises_worst_case(name):
    def compute_worst_case(share):
        return dro.WorstCaseExpectation(SUPPORT**3 @ [share, 1 - share], SETS[name]).solve().value

    model = pyo.ConcreteModel()
    model.share, model.risk = pyo.Var(bounds=(0, 1)), pyo.Block()
    losses = [a * model.share + b * (1 - model.share) for a, b in (SUPPORT**3).tolist()]
    model.objective = pyo.Objective(expr=add_dual(model.risk, SETS[name], losses, lazy=True))
    optimum = dro.solve(model).objective
    assert optimum == pytest.approx(compute_worst_case(model.share.value), abs=1e-7)
    assert optimum <= min(map(compute_worst_case, np.linspace(0, 1, 11))) + 1e-7


@pytest.mark.parametrize("solver", ["glpk", "cbc", "scip_direct"])
@pytest.mark.parametrize("name", ["wasserstein", "total_variation", "exact"])
def test_other_solvers(name, solver):
    if solver not in [row["name"] for row in dro.installed_solvers()]:
        pytest.skip(f"{solver} is not installed")
    problem = dro.WorstCaseExpectation(abs(SUPPORT[:, 0]), SETS[name])
    assert problem.solve(solver=solver).method == "primal"
    assert problem.verify(solver=solver).ok


@every_solver
@pytest.mark.parametrize("sense", ["max", "min"])
@pytest.mark.parametrize("seed", [1, 45])
def test_dual_with_unbounded_optimal_face_is_accurate(seed, sense, solver):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 30)
    loss = rng.normal(size=count) * 10.0 ** rng.integers(-9, 12) + rng.choice([0, 1e6])
    weights = rng.random(count) ** 6 * (rng.random(count) < 0.8) + 1e-3 * (np.arange(count) == 0)
    weights /= weights.sum()
    model = dro.WorstCaseExpectation(loss, dro.DivergenceBall(loss, 0, weights=weights), sense).dual_model()
    assert abs(dro.solve(model, solver).objective - weights @ loss) <= 1e-7 * np.ptp(loss)


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_lps_do_not_depend_on_initial_tangents(method, monkeypatch):
    loss = np.random.default_rng(0).normal(size=20)
    problem = dro.WorstCaseExpectation(loss, dro.DivergenceBall(loss, 0.2))
    expected, incorrect_optimum = problem.solve().value, Optimum(0.0, np.arange(20) / 190, np.zeros(2))
    monkeypatch.setattr(
        "dro_lp.ambiguity.divergence.closed_form.maximize_expectation", lambda *_: incorrect_optimum
    )
    assert problem.solve(method).value == pytest.approx(expected, rel=1e-7)
    assert not problem.verify().ok

"""Shared maxima, and constraints that `dro.solve` generates as they bind."""

import pickle
import time
from functools import partial

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from benchmarks.speed import block, block_models
from dro_lp.modeling.certificate.parser import parse_loss
from models import appointments
from tests.modeling.examples import build_scalar_model, draw_returns, list_corner_points, solve_by_enumeration

DURATIONS = np.random.default_rng(0).uniform(20, 60, (5, 4))


@pytest.mark.parametrize("form", ["auto", "textbook"])
def test_nested_maxima_with_param_weights_match_enumeration(form):
    def compute_cost(slot, weight, durations):
        return weight * appointments.compute_cost([slot] * 4, durations)

    ball = dro.WassersteinBall(DURATIONS, 6, dro.Box(20, 60))
    m = build_scalar_model(ball, lambda m, xi: compute_cost(m.x, m.p, xi) + 9 * m.x, (0, 60), form=form)
    m.p = 3
    optimum, points = dro.solve(m).objective, list_corner_points(DURATIONS, 20, 60)
    assert optimum == approx(
        solve_by_enumeration(lambda xi: compute_cost(m.x.value, 3, xi), DURATIONS, 6, points) + 9 * m.x.value
    )


def test_appointments_match_rsome():
    pytest.importorskip("rsome")
    data = block_models.create_appointments(patient_count=4, sample_count=6)
    assert block_models.solve_appointments(*data) == approx(block_models.solve_appointments_with_rsome(*data))


def test_eight_nested_maxima_generate_few_of_their_constraints():
    m = block_models.build_appointments(*block_models.create_appointments(8, 20))
    assert dro.solve(m).objective == approx(m.delay.value())
    assert len(m.delay.excess_covers_piece) < 20 * 256 / 5


def test_exponentially_shared_maxima_stay_small_on_whole_space():
    def compute_makespan(m, durations):
        first = second = 0
        for k in range(0, 40, 2):
            first, second = (
                dro.maximum(first + durations[k], second),
                dro.maximum(first, second + durations[k + 1]),
            )
        return m.p * dro.maximum(first - m.x, second - m.x, 0) + m.x

    samples = np.random.default_rng(1).uniform(0, 1, (3, 40))
    m = build_scalar_model(dro.WassersteinBall(samples, 0.5, dro.Box()), compute_makespan, (0, 50))
    optimum = dro.solve(m).objective
    numbers = type("Numbers", (), {"p": 2, "x": m.x.value})
    assert optimum == approx(np.mean([compute_makespan(numbers, sample) for sample in samples]) + 2 * 0.5)
    assert m.nconstraints() < 1000


def test_dispatch_matches_lazy_rows_in_highspy():
    data = block_models.create_dispatch(hour_count=2, sample_count=30, unit_count=8, line_count=6)
    m = block_models.build_dispatch(data)
    plain = m.clone()
    assert dro.solve(m).objective == approx(block_models.solve_dispatch_with_highspy(data))
    assert len(m.violation[0].excess_covers_piece) < 30 * 28 / 3
    pyo.SolverFactory("highs").solve(plain)
    assert pyo.value(plain.cost) == approx(pyo.value(m.cost))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
@pytest.mark.parametrize("lower", [-1, -0.35], ids=["interior", "binding"])
def test_generated_face_duals_match_cvxpy(metric, lower):
    pytest.importorskip("cvxpy")
    returns = np.maximum(draw_returns(25, 15), -0.35)
    m = pickle.loads(pickle.dumps(block_models.build_cvar_portfolio(returns, metric, lower, 0.05)))
    assert dro.solve(m).objective == approx(
        block_models.solve_cvar_portfolio_with_cvxpy(returns, metric, lower, 0.05), rel=1e-6
    )
    name = "face_price" if metric == "euclidean" else "part"
    assert any(cuts.component(name) is not None for cuts in m.risk.generated.values()) == (lower > -1)


@pytest.mark.parametrize("solver", ["highs", "glpk", "gurobi_direct", "file"])
def test_original_constraints_are_built_for_plain_solver(solver, tmp_path):
    m = block_models.build_cvar_portfolio(np.maximum(draw_returns(20, 18), -0.3), "chebyshev", -0.3, 0.1)
    expected = dro.solve(m.clone()).objective
    if solver == "file":
        dro.export(m, tmp_path / "model.mps")
        assert dro.solve(dro.read_model(tmp_path / "model.mps")).objective == approx(expected)
        return
    if not pyo.SolverFactory(solver).available(exception_flag=False):
        pytest.skip(f"{solver} is not installed")
    pyo.SolverFactory(solver).solve(m)
    assert pyo.value(m.cost) == approx(expected) == dro.solve(m).objective


def test_sparse_tail_generates_few_samples():
    returns = draw_returns(1600, 20)
    m = block_models.build_cvar_portfolio(returns, "cityblock", None, 0.01)
    optimum, weights = dro.solve(m).objective, np.array([weight.value for weight in m.weight.values()])
    assert optimum == approx(np.sort(-returns @ weights)[-160:].mean() + 0.1 * weights.max())
    assert len(m.risk.excess_covers_piece) < 800


@pytest.mark.parametrize("metric", ["cityblock", "euclidean", "chebyshev"])
@pytest.mark.parametrize("piece_count", [1, 2, 9])
def test_generation_matches_textbook_form_for_any_base(metric, piece_count, monkeypatch):
    monkeypatch.setattr("dro_lp.modeling.continuous._MIN_GENERATED_SIZE", -1)
    rng = np.random.default_rng(piece_count)
    ball = dro.WassersteinBall(rng.uniform(0, 1, (8, 3)), 0.4, dro.Box(0, [1, 1, np.inf]), metric=metric)
    slopes = rng.normal(size=(piece_count, 2, 3))

    def compute_loss(m, xi):
        return dro.maximum([m.x * (a @ xi) + b @ xi - m.x for a, b in slopes])

    generated, textbook = (build_scalar_model(ball, compute_loss, form=form) for form in ("auto", "textbook"))
    assert dro.solve(generated).objective == approx(dro.solve(textbook).objective)
    assert generated.cost.component("covers_mean") is not None


def test_integer_model_gets_every_row_before_its_first_round():
    m = block_models.build_cvar_portfolio(block_models.create_returns(4, 800), "cityblock", max_assets=2)
    dro.solve(m)
    assert len(m.risk.excess) == 800


def test_time_limit_covers_building_of_large_block():
    start = time.process_time()
    samples, holding_cost, shortage_cost = block.draw_market(50_000, 28)
    m = block.build_newsvendor(dro.WassersteinBall(samples, 2, dro.Box(0, 100)), holding_cost, shortage_cost)
    with pytest.raises(dro.SolveError, match="limit"):
        dro.solve(m, time_limit=0.2)
    assert time.process_time() - start < 5 and not m.cost.generated.component_map()


def test_deferred_dual_matches_immediate_dual(monkeypatch):
    expected = block.solve_newsvendor(*(market := block.draw_market(9, 3)))
    monkeypatch.setattr("dro_lp.modeling.continuous._MAX_IMMEDIATE_SIZE", 0)
    m = block.build_newsvendor(dro.WassersteinBall(market[0], 2, dro.Box(0, 100)), *market[1:])
    assert dro.solve(m).objective == approx(expected) == dro.solve(pickle.loads(pickle.dumps(m))).objective
    pyo.SolverFactory("highs").solve(m)
    assert pyo.value(m.objective) == approx(expected)


def test_time_limit_covers_certificate(monkeypatch):
    def parse_slowly(*arguments):
        time.sleep(1)
        return parse_loss(*arguments)

    monkeypatch.setattr("dro_lp.modeling.continuous.parse_loss", parse_slowly)
    m = build_scalar_model(dro.WassersteinBall([1, 4], 1, dro.Box(0, 9)), lambda m, xi: abs(xi - m.x))
    for solve in dro.solve, partial(dro.sweep_radius, radii=[1]):
        with pytest.raises(dro.SolveError, match="limit"):
            solve(m, time_limit=1)
    assert m.x.value is None


def test_time_limit_covers_generation_of_large_block():
    m = block_models.build_dispatch(block_models.create_dispatch(hour_count=4, sample_count=5000))
    start = time.process_time()
    with pytest.raises(dro.SolveError, match="limit"):
        dro.solve(m, time_limit=0.2)
    assert time.process_time() - start < 5

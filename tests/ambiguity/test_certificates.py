"""A fault in any module that the methods use makes the default call raise."""

import pkgutil
from dataclasses import replace

import numpy as np
import pytest

import dro_lp as dro
from dro_lp.transport.certificate import RawCost, compute_c_transform
from dro_lp.transport.plan import Plan, Potentials
from tests.campaigns.distributions import draw_mixed_distance, draw_mixed_expectation

X, Y = np.random.default_rng(0).standard_normal((2, 600, 2))
LOSS = np.abs(Y).sum(axis=1) ** 2
GRID = np.indices((25, 24)).reshape(2, -1).T


def solve_expectation(create_set, loss=LOSS):
    return lambda: dro.WorstCaseExpectation(loss, create_set()).solve().value


CALLS = {
    "plane": solve_expectation(lambda: dro.WassersteinBall(Y, 0.3, Y)),
    "scaled": solve_expectation(lambda: dro.WassersteinBall(Y, 0.3, Y, metric="mahalanobis", scale=[1, 2])),
    "line": solve_expectation(lambda: dro.WassersteinBall(Y[:, 0], 0.01, Y[:, 0])),
    "grid": solve_expectation(lambda: dro.WassersteinBall(GRID, 1, GRID)),
    "search": solve_expectation(lambda: dro.WassersteinBall(Y[:, 0], 0.5, Y[:, 0], order=2), Y[:, 0]),
    "matrix": solve_expectation(lambda: dro.WassersteinBall.from_cost(abs(X[:9, :1] - Y[:, 0]), 0.3)),
    "infinity": solve_expectation(lambda: dro.WassersteinBall(Y, 0.3, Y, order=np.inf)),
    "kl": solve_expectation(lambda: dro.DivergenceBall(Y, 0.1)),
    "chi2": solve_expectation(lambda: dro.DivergenceBall(Y, 0.1, "chi2")),
    "variation": solve_expectation(lambda: dro.DivergenceBall(Y, 0.1, "total_variation")),
    "moments": solve_expectation(lambda: dro.MomentSet(Y[:40], 0, np.eye(2)), LOSS[:40]),
    "delage-ye": solve_expectation(lambda: dro.MomentSet(Y[:40], 0, np.eye(2), gamma_1=0.1), LOSS[:40]),
    "distance": lambda: dro.wasserstein_distance(X[:30], Y[:20]).value,
    "sorting": lambda: dro.wasserstein_distance(X[:, 0], Y[:99, 0]).value,
}


def scale_result(factor):
    return lambda function, *arguments: factor * function(*arguments)


def scale_argument(index, factor):
    def call_with_fault(function, *arguments):
        return function(*(factor * value if i == index else value for i, value in enumerate(arguments)))

    return call_with_fault


def scale_frontier_costs(function, *arguments):
    return (frontier._replace(cost=2 * frontier.cost) for frontier in function(*arguments))


def scale_line_costs(function, *arguments):
    offsets, destinations, costs = function(*arguments)
    return offsets, destinations, 2 * costs


def reverse_destinations(function, *arguments):
    plan, potentials = function(*arguments)
    return Plan(plan.origins, plan.shape[1] - 1 - plan.destinations, plan.mass, plan.shape), potentials


def shift_potentials(function, *arguments):
    plan, (u, v) = function(*arguments)
    return plan, Potentials(np.roll(u, 1), v)


def inflate_value(function, *arguments):
    optimum = function(*arguments)
    return replace(optimum, value=1.0001 * optimum.value)


FAULTS = [
    ("plane", "transport.cost.PointCost._apply_power", scale_result(2)),
    ("plane", "transport.cost.PointCost._apply_power", scale_result(0.999)),
    ("distance", "transport.cost.PointCost._apply_power", scale_result(2)),
    ("sorting", "transport.cost.PointCost._apply_power", scale_result(0.5)),
    ("scaled", "transport.cost._standardize_points", scale_result(1.01)),
    ("scaled", "transport.cost.read_scale", scale_result(1.01)),
    ("matrix", "transport.cost.MatrixCost.compute_block", scale_result(2)),
    ("infinity", "transport.cost.ThresholdCost.__init__", scale_argument(2, 0.5)),
    ("infinity", "transport.cost.ThresholdCost.__init__", scale_argument(2, 2)),
    ("plane", "transport.knapsack.Knapsacks.solve", scale_argument(3, 0.5)),
    ("plane", "transport.knapsack.Knapsacks.solve", scale_argument(3, 1.001)),
    ("plane", "transport.concave_envelope.compute_upper_hulls", scale_argument(1, 2)),
    ("grid", "transport.pareto_frontier._iterate_grid_frontiers", scale_frontier_costs),
    ("line", "transport.line_envelope.LineHulls.compute_envelopes", scale_line_costs),
    ("search", "ambiguity.wasserstein.closed_form.find_optimal_segments", scale_argument(3, 0.5)),
    ("plane", "transport.plan.Plan.__init__", scale_argument(3, 1.001)),
    ("distance", "transport.plan.Plan.__init__", scale_argument(3, 0.999)),
    ("distance", "transport.network_simplex._run_network_simplex", reverse_destinations),
    ("distance", "transport.network_simplex._run_network_simplex", shift_potentials),
    ("sorting", "transport.distance.solve_by_sorting", reverse_destinations),
    ("sorting", "transport.distance.solve_by_sorting", shift_potentials),
    ("plane", "ambiguity.wasserstein.ball.TransportData", scale_argument(4, 0.5)),
    ("plane", "ambiguity.expectation.WorstCaseExpectation._run_method", inflate_value),
    ("kl", "ambiguity.divergence.closed_form._compute_kl_tilt", scale_argument(0, 1.001)),
    ("chi2", "ambiguity.divergence.closed_form.maximize_expectation", inflate_value),
    ("variation", "ambiguity.divergence.closed_form._move_mass", scale_argument(1, 0.5)),
    ("variation", "ambiguity.divergence.closed_form._move_mass", scale_argument(1, 2)),
    ("moments", "ambiguity.moments.moment_set.StandardMoments", scale_argument(2, 1.01)),
    ("delage-ye", "ambiguity.moments.moment_set.StandardMoments", scale_argument(2, 0.99)),
    ("delage-ye", "ambiguity.moments.moment_set.StandardMoments", scale_argument(2, 1.01)),
]


@pytest.mark.parametrize(
    ("name", "target", "fault"), FAULTS, ids=[f"{name}-{target}" for name, target, _ in FAULTS]
)
def test_injected_fault_makes_default_call_raise(name, target, fault, monkeypatch):
    assert CALLS[name]() > 0
    function = pkgutil.resolve_name(f"dro_lp.{target}")
    monkeypatch.setattr(f"dro_lp.{target}", lambda *arguments: fault(function, *arguments))
    with pytest.raises(dro.SolveError, match="certificate"):
        CALLS[name]()


@pytest.mark.parametrize("outlier", [-1e9, -1e15])
def test_avoided_outlier_does_not_hide_fault(outlier, monkeypatch):
    problem = dro.WorstCaseExpectation([0, 1, 4, outlier], dro.WassersteinBall([0, 1], 0.5, [0, 1, 2, 3]))
    assert problem.solve().value == 2
    function = pkgutil.resolve_name(target := "dro_lp.transport.knapsack.Knapsacks.solve")
    monkeypatch.setattr(target, lambda *arguments: scale_argument(3, 0.9999)(function, *arguments))
    with pytest.raises(dro.SolveError, match="duality gap"):
        problem.solve()


def test_cancelling_losses_are_summed_exactly():
    ball = dro.WassersteinBall(range(5), 0, range(5))
    assert dro.WorstCaseExpectation([1e15, 1, 2, 4, -1e15], ball).solve().value == pytest.approx(
        1.4, rel=1e-12
    )


@pytest.mark.parametrize("create_case", [draw_mixed_expectation, draw_mixed_distance])
def test_mixed_magnitudes_match_exact_arithmetic(create_case):
    for seed in range(100):
        expected, actual = (
            solve() for solve in create_case(np.random.default_rng(seed)).closed_forms.values()
        )
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-12), seed


@pytest.mark.parametrize("metric", ["cityblock", "sqeuclidean", "cosine"])
def test_pruned_c_transform_is_exact_and_reports_sampling(metric):
    cost, rows = RawCost.from_points(X, Y, metric, 1, np.ones(2)), np.arange(600)
    expected = (LOSS - 9 * cost.evaluate_block(rows, rows)).max(axis=1)
    maxima, notes = compute_c_transform(cost, LOSS, 9, expected - 0.01)
    assert maxima == pytest.approx(expected) and not notes
    maxima, notes = compute_c_transform(cost, LOSS, 9, expected - 0.01, max_comparisons=1)
    assert f"random sample of {np.isclose(maxima, expected).sum()} of the 600 origins" in notes[0]

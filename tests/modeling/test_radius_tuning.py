from functools import partial

import joblib
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import (
    DEMAND,
    build_newsvendor,
    build_scalar_model,
    build_two_stage_model,
    compute_newsvendor_loss,
    take_snapshot,
)
from tests.modeling.test_component import build_service_model

BALL = dro.WassersteinBall(DEMAND[:20], 2, dro.Box(0, 100))
RADII = [0, 40, 5]


def compute_mean_loss(m, samples):
    order = [x.value for x in m.order.values()]
    return np.mean([compute_newsvendor_loss(order, xi) for xi in samples])


@pytest.mark.parametrize(
    ("build", "ball"),
    [
        (build_newsvendor, BALL),
        (build_newsvendor, dro.DivergenceBall(DEMAND[:10], 1)),
        (build_two_stage_model, dro.WassersteinBall([1, 4, 6], 1, range(11))),
    ],
)
def test_sweep_matches_cold_solves_and_leaves_model_unchanged(build, ball):
    m, radii = build(ball), [0.5, 0, 30, 0.1]
    before = take_snapshot(m)
    sweep = dro.sweep_radius(m, radii)
    assert sweep.promised == approx([dro.solve(build(ball.with_radius(r))).objective for r in radii])
    assert take_snapshot(m) == before


def test_sweep_scores_decisions_and_plots(tmp_path):
    sweep = dro.sweep_radius(build_newsvendor(BALL), RADII, score=lambda m: compute_mean_loss(m, DEMAND[20:]))
    delivered = [
        np.mean([compute_newsvendor_loss([*x.values()], xi) for xi in DEMAND[20:]]) for x in sweep.decisions
    ]
    assert list(sweep.decisions[0]) == ["order[0]", "order[1]", "order[2]"]
    assert sweep.delivered == approx(delivered) and sweep.best_radius == RADII[np.argmin(delivered)]
    pytest.importorskip("matplotlib")
    promised_line = sweep.plot(tmp_path / "sweep.png").axes[0].lines[0]
    assert list(promised_line.get_ydata()) == sorted(sweep.promised) and (tmp_path / "sweep.png").exists()


def test_sweep_varies_selected_block_and_names_failing_radius():
    m = build_service_model(0.6)
    m.other = dro.worst_case(BALL, lambda xi: xi[0])
    with pytest.raises(dro.InputError, match="shortage, other"):
        dro.sweep_radius(m, [1])
    assert dro.sweep_radius(m, [0, 0.7], block=m.shortage).promised.tolist() == [5, 7]
    with pytest.raises(dro.SolveError, match="At radius 9"):
        dro.sweep_radius(m, [0, 9], block=m.shortage)


def test_time_ordered_folds_match_direct_solves():
    result = dro.cross_validate_radius(build_newsvendor, BALL, RADII, folds=3, time_ordered=True)
    for fold, end in enumerate((5, 10, 15)):
        m = build_newsvendor(dro.WassersteinBall(DEMAND[:end], 40, dro.Box(0, 100)))
        assert result.promised_by_fold[fold, 1] == approx(dro.solve(m).objective)
        # The optimal order is not unique, and a sweep reaches the same one by the same warm starts.
        score = partial(compute_mean_loss, samples=DEMAND[end : end + 5])
        assert result.delivered_by_fold[fold] == approx(dro.sweep_radius(m, RADII, score=score).delivered)
    assert result.delivered == approx(result.delivered_by_fold.mean(axis=0))
    assert result.reliability[1] == 1 and "best out-of-sample" in str(result)


@pytest.mark.parametrize(
    "ball",
    [
        BALL,
        dro.WassersteinBall(DEMAND[:20], 60, DEMAND[20:]),
        dro.DivergenceBall(DEMAND[:20], 1, "total_variation"),
    ],
)
def test_each_sample_is_held_out_once(ball):
    seen = []

    def score(m, samples):
        seen.extend(samples[:, 0])
        return compute_mean_loss(m, samples)

    by_score = dro.cross_validate_radius(build_newsvendor, ball, [70], score=score)
    assert sorted(seen) == sorted(DEMAND[:20, 0])
    assert dro.cross_validate_radius(build_newsvendor, ball, [70]).delivered == approx(by_score.delivered)


def test_best_radius_maximizes_profit_and_avoids_infeasible_recourse():
    def build_seller(ball):
        return build_scalar_model(ball, lambda m, xi: 3 * dro.minimum(xi, m.x) - m.x, sense="min")

    result = dro.cross_validate_radius(
        build_seller, dro.WassersteinBall(DEMAND[:, 0] / 10, 1, dro.Box(0, 10)), [99, 0]
    )
    assert result.best_radius == 0 and result.delivered[0] == 0 < result.delivered[1]
    ball = dro.WassersteinBall([1, 1, 1, 7], 0, range(8))
    result = dro.cross_validate_radius(
        lambda ball: build_two_stage_model(ball, purchase_limit=0), ball, [0, 0.1], folds=4
    )
    assert result.delivered[0] == np.inf and result.best_radius == 0.1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((build_newsvendor, BALL, []), "empty"),
        ((build_newsvendor, BALL, [-1]), "radii"),
        ((build_newsvendor, DEMAND, [1]), "WassersteinBall"),
        ((pyo.ConcreteModel(), BALL, [1]), "not a function"),
        ((lambda _: build_newsvendor(BALL), BALL, [1]), "no block from the ball"),
        ((build_newsvendor, BALL.with_samples([0, 1]), [1]), "fewer folds"),
    ],
)
def test_invalid_validation_arguments_raise(arguments, cause):
    with pytest.raises(dro.InputError, match=cause):
        dro.cross_validate_radius(*arguments)


def test_dask_cluster_matches_serial_results(cluster):
    def run_tuning():
        result = dro.cross_validate_radius(lambda ball: build_newsvendor(ball), BALL, RADII)
        sweep = dro.sweep_radius(build_newsvendor(BALL), np.linspace(0, 50, 25))
        return (
            result.promised_by_fold.tolist(),
            result.delivered_by_fold.tolist(),
            sweep.promised.tolist(),
            sweep.decisions,
        )

    def count_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = count_tasks()
    with joblib.parallel_config(backend="dask", n_jobs=2):
        on_cluster = run_tuning()
    assert count_tasks() > before and on_cluster == run_tuning()


def test_sweep_follows_variable_bound_that_depends_on_radius():
    m = build_scalar_model(dro.WassersteinBall([1], 0, dro.Box()), lambda m, xi: xi + m.x)
    m.x.setlb(2 * m.cost.radius)
    assert dro.sweep_radius(m, [0, 1, 2]).promised == approx([1, 4, 7])

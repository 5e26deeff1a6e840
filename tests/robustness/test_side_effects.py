"""Each feature leaves its arguments unchanged, prints nothing, and agrees across threads and workers."""

import copy
import io
import os
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.core.output import write_atomically
from tests.solvers.lps import build_production_model


def build_arguments():
    random = np.random.default_rng(0)
    rows = {"episode": np.arange(200) // 10, "step": np.arange(200) % 10, "reward": random.random(200)}
    return {
        "points": random.random((8, 2)),
        "others": random.random((5, 2)),
        "weights": np.full(8, 0.1250001),
        "loss": random.random(8),
        "labels": np.array([0, 1] * 4),
        "counts": random.integers(1, 30, (3, 2, 3)).astype(float),
        "policy": np.full((3, 2), 0.5000001),
        "rewards": random.random((3, 2)),
        "start": np.array([0.5, 0.25, 0.25]),
        "radii": np.array([0.2, 0.0, 0.1]),
        "metric": np.abs(np.subtract.outer([0.0, 1, 3], [0.0, 1, 3])),
        "frame": pd.DataFrame(
            rows | {"state": random.integers(3, size=200), "action": random.integers(2, size=200)}
        )[::-1],
    }


def build_ball(a, support=None):
    return dro.WassersteinBall(a["points"], 0.1, support or a["points"], weights=a["weights"])


def verify_and_solve(problem, read=lambda result: result.value):
    assert problem.verify().ok
    return read(problem.solve())


def build_newsvendor(ball):
    m = pyo.ConcreteModel()
    m.order = pyo.Var(bounds=(0, 2))
    m.cost = dro.worst_case(ball, lambda xi: dro.maximum(m.order - xi[0], 3 * (xi[0] + xi[1] - m.order)))
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def solve_block(a):
    m = build_newsvendor(build_ball(a, dro.Box(0, 1)))
    dro.solve(m)
    assert dro.verify(m).ok
    return m.cost.value()


def build_log(a):
    given = {"rewards": a["rewards"], "initial": a["start"], "radius": a["radii"], "metric": a["metric"]}
    return dro.Log.from_counts(a["counts"]), given


def evaluate_policy(a):
    log, given = build_log(a)
    return verify_and_solve(
        dro.OffPolicyEvaluation(log, a["policy"], 0.9, **given), lambda result: result.lower
    )


def optimize_policy(a):
    log, given = build_log(a)
    return verify_and_solve(dro.PolicyOptimization(log, 0.9, **given), lambda best: best.lower)


def evaluate_frame(a):
    problem = dro.OffPolicyEvaluation(dro.read_log(a["frame"]), a["policy"], 0.9, reward_range=(0, 1))
    return problem.solve().upper + problem.compare("logged").lower


def compute_true_value(a):
    mdp = dro.MDP(a["counts"] / a["counts"].sum(axis=2, keepdims=True), a["rewards"], a["start"])
    return mdp.value(a["policy"], 0.9)


TASKS = {
    "expectation": lambda a: verify_and_solve(dro.WorstCaseExpectation(a["loss"], build_ball(a))),
    "costs": lambda a: verify_and_solve(
        dro.WorstCaseExpectation(a["start"], dro.WassersteinBall.from_cost(a["metric"], 0.1))
    ),
    "divergence": lambda a: verify_and_solve(
        dro.WorstCaseExpectation(a["loss"], dro.DivergenceBall(a["points"], 0.1, weights=a["weights"]))
    ),
    "moments": lambda a: verify_and_solve(
        dro.WorstCaseExpectation(a["loss"], dro.MomentSet(a["points"], a["points"].mean(axis=0)))
    ),
    "distance": lambda a: dro.wasserstein_distance(a["points"], a["others"], x_weights=a["weights"]).value,
    "stein": lambda a: verify_and_solve(
        dro.SteinDiscrepancy(a["points"], lambda x: -x, weights=a["weights"])
    ),
    "logistic": lambda a: (
        dro.WassersteinLogisticRegression(0.01).fit(a["points"], a["labels"]).predict_proba(a["others"])[0, 0]
    ),
} | {
    "block": solve_block,
    "evaluation": evaluate_policy,
    "optimization": optimize_policy,
    "frame": evaluate_frame,
    "simulation": compute_true_value,
}


def run_task(name):
    return TASKS[name](build_arguments())


@pytest.mark.parametrize("name", TASKS)
def test_nothing_is_changed_printed_or_warned(name, capfd, caplog):
    given = build_arguments()
    before, random_state = copy.deepcopy(given), np.random.get_state()[1].copy()  # noqa: NPY002
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert np.isfinite(TASKS[name](given))
    for key, value in given.items():
        assert np.array_equal(value, before[key]), key
        assert isinstance(value, pd.DataFrame) or value.flags.writeable, key
    assert np.array_equal(random_state, np.random.get_state()[1])  # noqa: NPY002
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_later_changes_to_the_arguments_change_no_problem():
    given = build_arguments()
    log, settings = build_log(given)
    problems = [
        (dro.OffPolicyEvaluation(log, given["policy"], 0.9, **settings), "lower", "evaluation"),
        (dro.PolicyOptimization(log, 0.9, **settings), "lower", "optimization"),
        (dro.WorstCaseExpectation(given["loss"], build_ball(given)), "value", "expectation"),
    ]
    for value in given.values():
        value[:] = 0
    for problem, field, name in problems:
        assert getattr(problem.solve(), field) == pytest.approx(run_task(name))


def test_threads_and_workers_solve_at_once(capfd):
    names = [*TASKS] * 2
    serial_results = pytest.approx([run_task(name) for name in TASKS] * 2, rel=1e-9)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(run_task, names)) == serial_results
    assert joblib.Parallel(2)(map(joblib.delayed(run_task), names)) == serial_results
    assert not capfd.readouterr().out


def format_model(model):
    model.pprint(text := io.StringIO())
    return [line.replace("True", "").replace("False", "").split() for line in text.getvalue().splitlines()]


@pytest.mark.parametrize("error", [dro.SolveError, KeyboardInterrupt])
def test_a_sweep_that_fails_leaves_the_model_as_it_was(error):
    m = build_newsvendor(build_ball(build_arguments(), dro.Box(0, 1)))
    dro.solve(m)
    before, scores = format_model(m), []

    def score(model):
        scores.append(model.order.value)
        if len(scores) == 2:
            raise error("stop")
        return 0.0

    with pytest.raises(error):
        dro.sweep_radius(m, [0.0, 0.3, 0.5], score=score)
    assert format_model(m) == before


def test_rejected_block_leaves_the_model_unchanged():
    m = build_newsvendor(build_ball(build_arguments(), dro.Box(0, 1)))
    before, ball = format_model(m), build_ball(build_arguments(), dro.Box(0, 1))
    with pytest.raises(dro.InputError):
        m.risk = dro.worst_case(ball, lambda xi: m.order * m.order * xi[0])
    assert format_model(m) == before


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "values.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise KeyboardInterrupt
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
def test_a_private_file_stays_private_and_a_pipe_stays_a_pipe(tmp_path):
    (private := tmp_path / "private.lp").touch(0o600)
    dro.export(build_production_model(), private)
    assert "assembly" in private.read_text()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    os.mkfifo(pipe := tmp_path / "pipe.lp")
    with pytest.raises(dro.InputError, match="not a regular file"):
        dro.export(build_production_model(), pipe)
    assert pipe.is_fifo()


def test_a_saved_policy_never_overwrites_an_input(tmp_path):
    build_arguments()["frame"].to_csv(log := tmp_path / "log.csv")
    (rewards := tmp_path / "rewards.csv").write_text("action,reward\n0,1\n1,2\n")
    best = dro.PolicyOptimization(dro.read_log(log), 0.9, rewards=rewards, radius=0.1).solve()
    for path in (log, rewards):
        with pytest.raises(dro.InputError, match="one of the inputs"):
            best.save(path)

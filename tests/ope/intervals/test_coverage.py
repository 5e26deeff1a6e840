"""Coverage studies, and a seeded slice of the table in docs/coverage.md."""

import joblib
import numpy as np
import pytest

import dro_lp as dro
from benchmarks.coverage.measure import Run, run_measures, summarize_cell
from benchmarks.coverage.problems import PROBLEMS
from benchmarks.coverage.scenarios import SCENARIOS
from benchmarks.coverage.tables import build_cell_tables, build_scenario_tables
from benchmarks.coverage.truth import compute_efficient_width

MDP = dro.MDP([[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]], [[1, 0.5], [0, 0.2]], noise=0.1)
UNIFORM = np.full((2, 2), 0.5)


def run_study(**options):
    settings = {"episodes": 20, "steps": 20, "runs": 12, "reward_range": MDP.reward_range} | options
    return dro.coverage_study(MDP, [0, 0], UNIFORM, 0.9, **settings)


def test_workers_and_a_cluster_give_the_serial_result(cluster):
    def count_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    serial, before = run_study().records(), count_tasks()
    with joblib.parallel_config(backend="dask"):
        assert run_study().records() == serial
    assert count_tasks() > before
    assert run_study(workers=2).records() == serial != run_study(seed=1).records()


@pytest.mark.parametrize("baseline", [None, [1, 1], "logged"])
def test_coverage_matches_a_low_confidence_level(baseline):
    result = run_study(
        episodes=200, runs=100, confidence=0.6, baseline=baseline, normalize=False, assume_markov=True
    )
    assert result.coverage == pytest.approx(0.6, abs=0.14)
    assert result.estimate.mean() == pytest.approx(result.truth, abs=result.width / 5)
    assert f"{result.covers.sum()} of 100 intervals contain it" in str(result)


def test_refusals_are_counted_and_other_errors_are_raised():
    result = run_study(episodes=262, steps=10, runs=20, reward_range=None)
    assert 0 < result.refused < 20
    assert result.coverage == result.covers.sum() / (20 - result.refused)
    known = {"rewards": [[1, 0.5], [0, 0.2]], "reward_range": None, "ambiguity": "joint"}
    assert "2 of 2 runs were refused" in str(run_study(runs=2, radius=1, **known))
    with pytest.raises(dro.InputError, match="Widen it"):
        run_study(reward_range=(0, 0.1))
    with pytest.raises(dro.InputError, match="runs is 0"):
        run_study(runs=0)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in ("sepsis", "cab")])
def test_a_slice_of_the_table_covers(name):
    problem = PROBLEMS[name]()
    value, runs = problem.value(problem.target), [Run(name, problem.sizes[0], index) for index in range(6)]
    truths = {"calibrated": value, "policy": value - problem.value(problem.baseline)}
    truths["logged"] = value - problem.value(problem.behavior)
    for key, truth in truths.items():
        lower, upper = np.transpose([getattr(run, f"measure_{key}")() for run in runs])
        # At 95%, two misses in six have a probability of 3%.
        assert ((lower > truth) | (upper < truth)).sum() < 2, key


@pytest.mark.parametrize("name", ["machine_replacement", "horizon", "short_episodes", "random_model"])
def test_a_large_markov_log_gives_the_efficient_width(name):
    problem, size = PROBLEMS[name](), 3 * PROBLEMS[name]().sizes[-1]
    options = {"horizon": problem.horizon, "reward_range": problem.mdp.reward_range, **problem.arguments}
    log = problem.sample(size, 0).to_log()
    evaluation = dro.OffPolicyEvaluation(log, problem.target, assume_markov=True, **options)
    for baseline in None, problem.baseline, "logged":
        result = evaluation.solve() if baseline is None else evaluation.compare(baseline)
        assert 0.93 < (result.upper - result.lower) / compute_efficient_width(problem, size, baseline) < 1.15


def test_the_benchmark_builds_its_tables():
    keys = "held_out", "in_sample", "bootstrap"
    runs = [run_measures("bandit", 10, (index, keys)) for index in range(3)]
    cell = summarize_cell("bandit", 10, {key: [run[key] for run in runs] for key in keys})
    assert cell.studies["bootstrap"].width == pytest.approx(cell.efficient_widths["bootstrap"], rel=0.2)
    tables = build_cell_tables([cell])
    assert "| Bandit | 10 a pair | 3/3 | 0/3 |" in tables["optimiser"]
    assert "intervals" not in tables
    outcomes = dict.fromkeys(SCENARIOS, ((0, 1.0), (1, 3.0), (np.nan, np.nan), (0, 2.0)))
    assert "| 4 | 25.0% | 25.0% | 2 |" in build_scenario_tables(outcomes)["misspecified"]

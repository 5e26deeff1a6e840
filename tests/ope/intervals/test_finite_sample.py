import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import dro_lp as dro
from benchmarks.coverage.problems import PROBLEMS
from benchmarks.coverage.truth import compute_efficient_width

TRANSITIONS = [[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]]
MDP = dro.MDP(TRANSITIONS, [[1, 0.5], [0, 0.2]], noise=0.1)
UNIFORM = np.full((2, 2), 0.5)
FACTS = {"guarantee": "finite_sample", "reward_range": (-0.1, 1.1), "states": [0, 1]}


def build_study_problem(name, multiple, **options):
    study = PROBLEMS[name]()
    size = multiple * study.sizes[2]
    rewards = (
        {"reward_range": study.mdp.reward_range} if study.rewards is None else {"rewards": study.rewards}
    )
    problem = dro.OffPolicyEvaluation(
        study.sample(size, 100).to_log(),
        study.target,
        horizon=study.horizon,
        guarantee="finite_sample",
        states=range(len(study.target)),
        **study.arguments | rewards | options,
    )
    return study, size, problem


@pytest.mark.parametrize("name", ["machine_replacement", "lake", "catastrophe", "horizon", "short_episodes"])
def test_interval_is_near_the_efficient_width_and_verifies(name):
    study, size, problem = build_study_problem(name, 10)
    result = problem.solve()
    assert result.lower < study.value(study.target) < result.upper
    assert 1.3 < (result.upper - result.lower) / compute_efficient_width(study, size) < 1.7
    assert problem.verify().ok


@pytest.mark.parametrize("name", ["lake", "random_model"])
def test_moderate_log_with_long_paths_is_within_three_times_the_efficient_width(name):
    study, size, problem = build_study_problem(
        name, 1, rewards=None, reward_range=PROBLEMS[name]().mdp.reward_range
    )
    result = problem.solve()
    assert result.lower < study.value(study.target) < result.upper
    assert result.upper - result.lower < 3 * compute_efficient_width(study, size)


def test_comparison_cancels_shared_noise():
    study, _, problem = build_study_problem("inventory", 10)
    result, difference = problem.solve(), problem.compare(study.baseline)
    assert difference.lower < study.value(study.target) - study.value(study.baseline) < difference.upper
    assert difference.upper - difference.lower < (result.upper - result.lower) / 2


@pytest.mark.parametrize("options", [{}, {"horizon": 3}], ids=["discounted", "horizon"])
def test_coverage_where_the_bound_is_tight(options):
    truth = MDP.value([0, 0], 0.5, **options)
    logs = (MDP.simulate(UNIFORM, episodes=2000, steps=3, seed=seed) for seed in range(20))
    settings = FACTS | options | {"confidence": 0.5, "behavior": UNIFORM}
    results = [dro.OffPolicyEvaluation(log, [0, 0], 0.5, **settings).solve() for log in logs]
    assert sum(result.lower <= truth <= result.upper for result in results) >= 14


def test_coverage_when_the_logger_stops_sampling_each_state_on_a_winning_streak():
    """Every state's sample mean is biased upwards, so independent-sampling intervals miss."""
    rng, state_count, rows = np.random.default_rng(0), 300, []
    totals = np.zeros(state_count)
    for _ in range(200):
        for state in np.flatnonzero(totals < 3):
            reward = rng.integers(2)
            totals[state] += 2 * reward - 1
            rows.append((state, 0, reward))
    frame = pd.DataFrame(rows, columns=["state", "action", "reward"])
    assert frame.groupby("state").reward.mean().mean() > 0.6
    result = dro.OffPolicyEvaluation(
        dro.read_log(frame),
        np.ones((state_count, 1)),
        0,
        initial=np.full(state_count, 1 / state_count),
        guarantee="finite_sample",
        reward_range=(0, 1),
    ).solve()
    assert result.lower <= 0.5 <= result.upper


def test_counts_give_the_kl_ball_of_a_conic_solver():
    counts, rewards = np.array([300, 80, 20, 0]), np.array([0.0, 0.2, 0.5, 1.0])
    table = np.zeros((4, 1, 4))
    table[0, 0] = counts
    problem = dro.OffPolicyEvaluation(
        dro.Log.from_counts(table),
        np.ones((4, 1)),
        0,
        rewards=lambda state, action, next_state: rewards[next_state],
        initial=[1, 0, 0, 0],
        guarantee="finite_sample",
    )
    # Five cells, in two directions. The DKW ball spends a fifth of alpha.
    radius = (np.log(2 * 5 / 0.04) + np.log(2 * np.sqrt(401))) / 400
    p = cp.Variable(4, nonneg=True)
    ball = [cp.sum(p) == 1, cp.sum(cp.rel_entr(counts[:3] / 400, p[:3])) <= radius]
    expected = [
        cp.Problem(sense(rewards @ p), ball).solve("CLARABEL") for sense in (cp.Minimize, cp.Maximize)
    ]
    result = problem.solve()
    assert [result.lower, result.upper] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_and_offsets_change_nothing(unit, offset):
    frame = MDP.sample(UNIFORM, 500, 20).to_frame()

    def solve_bounds(unit, offset):
        log = dro.read_log(frame.assign(reward=frame.reward * unit + offset))
        reward_range = (offset - 0.1 * unit, offset + 1.1 * unit)
        result = dro.OffPolicyEvaluation(log, [0, 0], 0.9, **FACTS | {"reward_range": reward_range}).solve()
        return (np.array([result.lower, result.upper]) - offset) / unit

    assert solve_bounds(unit, offset) == pytest.approx(solve_bounds(1, 0), abs=1e-5)


def test_certificate_rejects_a_wrong_knapsack(monkeypatch):
    from dro_lp.ope.intervals.finite_sample import closed_form

    class HalvedKnapsacks(closed_form.Knapsacks):
        def solve(self, ratio, weight, capacity):
            return super().solve(ratio, weight, 0.9 * capacity)

    monkeypatch.setattr(closed_form, "Knapsacks", HalvedKnapsacks)
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.OffPolicyEvaluation(MDP.simulate(UNIFORM, episodes=500, steps=20), [0, 0], 0.9, **FACTS).solve()

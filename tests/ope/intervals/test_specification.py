"""Logs that violate the tabular model give an interval that covers, or an error that names the cause."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dro_lp as dro
from benchmarks.coverage import generators
from benchmarks.coverage.scenarios import count_outcomes, make_policy, read_glucose, simulate_value

MDP = dro.MDP([[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]], [[1, 0.5], [0, 0.2]], noise=0.1)
UNIFORM = np.full((2, 2), 0.5)


def get_failures(problem):
    return {check.name.partition(":")[0] for check in problem.check_assumptions().failures}


@pytest.fixture(scope="module")
def orders_log():
    return dro.read_log(generators.stack_steps(generators.simulate_orders(np.random.default_rng(0), 0.3)))


@pytest.mark.parametrize(
    "claim",
    [
        lambda problem: problem.solve(),
        lambda problem: problem.solve_side("lower"),
        lambda problem: problem.value_model("upper"),
        lambda problem: problem.compare("logged"),
        lambda problem: problem.rank_policies({"often": make_policy(0.6)}),
        lambda problem: problem.plot(),
    ],
)
def test_every_coverage_claim_runs_the_tests(orders_log, claim):
    with pytest.raises(dro.InputError, match=r"rejects the Markov model \(history.*assume_markov=True"):
        claim(dro.OffPolicyEvaluation(orders_log, make_policy(0.6), 0.9, reward_range=(-1, 4)))


def test_assume_markov_keeps_the_interval_and_reports_the_rejection(orders_log):
    problem = dro.OffPolicyEvaluation(orders_log, make_policy(0.6), 0.9, assume_markov=True)
    result, truth = problem.solve(), simulate_value(generators.simulate_orders, 0.6, 0.9)
    assert not result.lower < truth < result.upper
    assert "WARNING: the log rejects the Markov model" in str(result)
    assert "WARNING" in result.to_dict()["specification_tests"]
    assert "WARNING" in str(problem.compare("logged"))
    assert not problem.check_assumptions().ok


def test_a_radius_without_confidence_runs_no_test(orders_log):
    result = dro.OffPolicyEvaluation(orders_log, make_policy(0.6), 0.9, radius=0.01).solve()
    assert result.to_dict()["specification_tests"] is None


def test_coarse_bins_are_rejected_and_finer_ones_cover():
    coarse, fine = (read_glucose(np.random.default_rng(0), bins) for bins in ([70, 180], range(100, 240, 5)))
    assert "history, lag 1" in get_failures(dro.OffPolicyEvaluation(coarse, make_policy(0.7), 0.9))
    result = dro.OffPolicyEvaluation(fine, make_policy(0.7), 0.9).solve()
    assert result.lower < simulate_value(generators.simulate_glucose, 0.7, 0.9) < result.upper


def test_confounding_within_a_bin_is_rejected_until_the_bins_are_finer():
    """Older patients are treated more often and recover less often. The treatment has no effect."""
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 100, 20_000)
    rows = {
        "age": age,
        "action": 1 * (rng.random(len(age)) < 0.1 + age / 125),
        "reward": 1 * (rng.random(len(age)) > age / 100),
    }
    coarse, fine = (
        dro.OffPolicyEvaluation(dro.read_log(rows, state="age", bins=x), lambda state: 1, 0) for x in (2, 20)
    )
    assert get_failures(coarse) == {"bins of age"}
    with pytest.raises(dro.InputError, match="Use more bins"):
        coarse.compare(lambda state: 0)
    assert fine.compare(lambda state: 0).verdict == "undecided"


def test_drift_is_rejected_and_propensities_correct_it():
    frame = generators.simulate_adaptive_logger(np.random.default_rng(0))
    with pytest.raises(dro.InputError, match=r"drift.*propensity="):
        dro.OffPolicyEvaluation(dro.read_log(frame.drop(columns="propensity_score")), [1], 0).compare([0])
    problem = dro.OffPolicyEvaluation(dro.read_log(frame), [1], 0)
    assert problem.compare([0]).verdict == problem.compare("logged").verdict == "undecided"
    rows = frame[frame.action == 1]
    assert problem.solve().estimate == pytest.approx(
        np.average(rows.reward, weights=1 / rows.propensity_score)
    )
    assert problem.solve().values()[0]["rows"] < 0.7 * len(frame)
    assert problem.verify().ok


def test_the_drift_statistic_matches_its_formula():
    frame = generators.simulate_adaptive_logger(np.random.default_rng(1)).drop(columns="propensity_score")
    rows = frame[frame.action == 1]
    contrast = 0.25 / rows.groupby(rows.index // 5000).reward.transform("size") - 1 / len(rows)
    residual = rows.reward - rows.reward.mean()
    variance = max((contrast**2 * residual**2).sum(), (contrast**2).sum() * (residual**2).mean())
    (check,) = dro.OffPolicyEvaluation(dro.read_log(frame), [1], 0).check_assumptions().checks
    assert f"z = {abs(contrast @ residual) / math.sqrt(variance):.1f}," in check.name


def test_the_history_shift_is_the_doubly_robust_correction():
    """With one state, δ is the reward minus its pair's mean."""
    steps = generators.simulate_notifications(np.random.default_rng(0), 0.3, step_count=5)
    frame = generators.stack_steps(steps).assign(state=0, next_state=0).drop(columns="propensity")
    frame = frame.sort_values(["episode", "step"], ignore_index=True)
    by_action = frame.groupby("action").reward
    ratio = np.where(frame.action, 0.8, 0.2) * len(frame) / by_action.transform("size")
    weight = ratio / len(frame)
    lagged = ratio * np.where(frame.step == 0, 0.5 / 1000, 0.5 * weight.shift())
    shift = (lagged - weight) @ (frame.reward - by_action.transform("mean"))
    problem = dro.OffPolicyEvaluation(dro.read_log(frame), [[0.2, 0.8]], 0.5, assume_markov=True)
    result = problem.solve()
    half_width = (result.upper if shift > 0 else result.lower) - result.estimate
    name = next(check.name for check in problem.check_assumptions().checks if "lag 1:" in check.name)
    assert f"shift = {shift / half_width:.2g} half" in name


def test_a_shift_that_is_not_rejected_widens_only_its_own_side():
    """Fatigue lowers the target's value, and this log shows it at under 3.5 standard errors."""
    steps = generators.simulate_notifications(np.random.default_rng(4), 0.3, fatigue_effect=0.1)
    log = dro.read_log(generators.stack_steps(steps))
    default, markov = (
        dro.OffPolicyEvaluation(log, make_policy(0.8), 0.9, assume_markov=x) for x in (False, True)
    )
    truth = simulate_value(generators.simulate_notifications, 0.8, 0.9, fatigue_effect=0.1)
    assert default.solve().lower < truth < markov.solve().lower
    assert default.solve().upper == markov.solve().upper
    assert str(default.check_assumptions()) == str(markov.check_assumptions())
    assert default.verify().ok


def test_the_order_of_a_stationary_log_does_not_change_the_interval():
    frame = pd.DataFrame({"action": [0, 1] * 20, "reward": [0, 1, 1, 1, 0] * 8})
    logs = (dro.read_log(frame.sample(frac=1, random_state=seed)) for seed in range(10))
    assert np.ptp([dro.OffPolicyEvaluation(log, [1], 0).solve().lower for log in logs]) < 1e-12


def test_a_right_skewed_mean_gets_the_cornish_fisher_term_on_its_upper_side():
    rewards = 1.0 * (np.arange(10_000) % 10 == 0)
    result = dro.OffPolicyEvaluation(
        dro.read_log({"action": [0] * 10_000, "reward": rewards}), [0], 0
    ).solve()
    z, error = stats.norm.ppf(0.975), stats.sem(rewards)
    expected = error * (z + stats.skew(rewards) * (2 * z**2 + 1) / (6 * 100))
    assert result.upper - 0.1 == pytest.approx(expected, rel=1e-4)
    assert 0.1 - result.lower == pytest.approx(z * error, rel=1e-4)


def test_constant_propensities_change_nothing():
    frame = MDP.sample([[0.7, 0.3], [0.4, 0.6]], 40, 10).to_frame()
    propensity = np.array([[0.7, 0.3], [0.4, 0.6]])[frame.state, frame.action]
    plain, weighted = (
        dro.OffPolicyEvaluation(dro.read_log(x), [0, 1], 0.9, reward_range=MDP.reward_range).solve()
        for x in (frame, frame.assign(propensity=propensity))
    )
    assert weighted.per_step == plain.per_step


def test_behavior_that_contradicts_the_propensities_is_rejected():
    log = dro.read_log(generators.simulate_adaptive_logger(np.random.default_rng(0), 100))
    with pytest.raises(dro.InputError, match="propensities vary within"):
        dro.OffPolicyEvaluation(log, [1], 0, behavior=[[0.5, 0.5]])


@pytest.mark.parametrize("role", ["episode", "cluster"])
def test_the_margin_is_that_of_the_cluster_means(role):
    rng = np.random.default_rng(0)
    means = rng.uniform(0.2, 0.8, 30)
    frame = pd.DataFrame({role: np.repeat(range(30), 200), "action": 0})
    frame["reward"] = means[frame[role]] + rng.uniform(-0.01, 0.01, len(frame))
    log = dro.read_log(frame, **{role: role})
    result = dro.OffPolicyEvaluation(log, [0], 0, reward_range=(0, 1)).solve()
    expected = stats.t.interval(0.95, 29, means.mean(), stats.sem(means))
    assert (result.lower, result.upper) == pytest.approx(expected, abs=5e-4)


def test_a_count_column_gives_the_interval_of_the_repeated_rows():
    frame = generators.simulate_adaptive_logger(np.random.default_rng(0), 4000)
    counted = frame.value_counts().reset_index().sample(frac=1, random_state=0)
    rows, counts = (
        dro.OffPolicyEvaluation(dro.read_log(x), [1], 0, assume_markov=True).compare("logged")
        for x in (frame, counted)
    )
    assert counts.per_step == pytest.approx(rows.per_step)


def test_a_single_cluster_is_rejected():
    log = dro.read_log({"action": [0] * 20, "reward": [0, 1] * 10, "site": [7] * 20}, cluster="site")
    with pytest.raises(dro.InputError, match="only one value"):
        dro.OffPolicyEvaluation(log, [0], 0).solve()


@pytest.mark.parametrize("options", [{}, {"horizon": 5}, {"initial": [0, 1]}])
def test_markov_logs_are_not_refused(options):
    study = dro.coverage_study(
        MDP, [0, 1], UNIFORM, 0.9, episodes=100, steps=20, runs=20, reward_range=MDP.reward_range, **options
    )
    assert study.refused == 0


def test_a_large_state_space_is_tested_like_a_small_one():
    """Listing 2,000 states makes the lookup of transitions sparse."""
    log = MDP.simulate(UNIFORM, 100, 20)
    possible = {state: {0: [0, 1], 1: [0, 1]} for state in range(2000)}
    small, large = (
        dro.OffPolicyEvaluation(
            log,
            lambda state: 0,
            0.9,
            reward_range=MDP.reward_range,
            states=range(size),
            possible=possible,
            initial={0: 1},
        ).check_assumptions()
        for size in (2, 2000)
    )
    assert [check.name for check in large.checks] == [check.name for check in small.checks]


def test_a_log_of_several_batches_gives_the_shift_of_its_formula():
    """These rows are tested on two threads. With one state, δ is the reward minus its pair's mean."""
    rng = np.random.default_rng(0)
    action, noise = rng.integers(2, size=(2, 10_000, 15))
    reward = 1.0 * (noise & np.roll(action, 1, axis=1))
    rows = {"action": action.ravel(), "reward": reward.ravel(), "episode": np.repeat(range(10_000), 15)}
    log = dro.read_log(rows | {"state": 0 * rows["action"], "next_state": 0 * rows["action"]})
    ratio = np.where(action, 0.8 / action.mean(), 0.2 / (1 - action.mean()))
    residual = reward - np.where(action, reward[action == 1].mean(), reward[action == 0].mean())
    trace = sum(0.7 ** (m - 1) * np.pad(ratio - 1, ((0, 0), (m, 0)))[:, :15] for m in range(1, 9))
    terms = trace * ratio * residual
    checks = dro.OffPolicyEvaluation(log, [[0.2, 0.8]], 0.5).check_assumptions().checks
    name = next(check.name for check in checks if "earlier actions" in check.name)
    z = float(name.split("z = ")[1].split(",")[0])
    variance = np.where(action, reward[action == 1].var(), reward[action == 0].var())
    expected_variance = max((terms**2).sum(), ((trace * ratio) ** 2 * variance).sum())
    assert z == pytest.approx(terms.sum() / math.sqrt(expected_variance), abs=0.051)


def test_a_log_of_counts_has_no_tests():
    problem = dro.OffPolicyEvaluation(
        dro.Log.from_counts([[[9, 1]], [[5, 5]]]), [0, 0], 0.5, rewards=[1, 0], initial=[1, 0]
    )
    assert "No test applies" in str(problem.check_assumptions())


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("cartpole_4", 2),
        ("notifications", 4),
        ("machines", 4),
        ("customers", 20),
        ("rare_loss_100", 20),
        ("lognormal_30", 20),
    ],
)
def test_misspecified_logs_cover_or_are_refused(name, runs):
    assert count_outcomes(name, runs)[1] <= runs // 8

"""Rankings, repeated looks, the logging policy, undiscounted returns, and a radius with confidence."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dro_lp as dro

MDP = dro.MDP([[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]], [[1, 0.5], [0, 0.2]], noise=0.1)
BEHAVIOR = np.array([[0.7, 0.3], [0.4, 0.6]])


def read_bandit(row_count, action_count, quantity="reward"):
    rng = np.random.default_rng(0)
    action = np.arange(row_count) % action_count
    return dro.read_log({"action": action, quantity: rng.random(row_count) * 0.9 + 0.1 * (action == 2)})


def get_margin(interval):
    return (interval.upper - interval.lower) / 2


@pytest.mark.parametrize(
    ("actions", "quantile"),
    [(range(10), stats.norm.isf(0.05 / 20)), ([3] * 10, stats.norm.ppf(0.98))],
    ids=["independent", "identical"],
)
def test_ranking_uses_the_max_t_quantile(actions, quantile):
    """The level is 4%, since a fifth of it is reserved, but the quantile never exceeds Bonferroni's."""
    problem = dro.OffPolicyEvaluation(read_bandit(40_000, 10), [3], 0, reward_range=(0, 1))
    rows = list(problem.rank_policies({index: [action] for index, action in enumerate(actions)}))
    row = next(row for row in rows if row["name"] == 3)
    assert (row["upper"] - row["lower"]) / 2 / get_margin(problem.solve()) == pytest.approx(
        quantile / 1.96, rel=0.015
    )
    assert row["estimate"] == pytest.approx(problem.solve().estimate)


@pytest.mark.parametrize(("quantity", "index"), [("reward", 0), ("cost", -1)])
def test_ranking_puts_the_best_policy_first(quantity, index):
    problem = dro.OffPolicyEvaluation(read_bandit(4000, 4, quantity), "logged", 0, reward_range=(0, 1))
    ranking = problem.rank_policies({"a": [0], "c": [2], "old": "logged"})
    assert ranking[index]["name"] == "c"
    assert ranking.columns == ("name", "lower", "estimate", "upper")


def test_ranking_names_an_invalid_policy():
    problem = dro.OffPolicyEvaluation(read_bandit(40, 2), [0], 0, reward_range=(0, 1))
    with pytest.raises(dro.InputError, match=r"policies\['bad'\].*sum to 0.5"):
        problem.rank_policies({"bad": [[0.25, 0.25]]})
    with pytest.raises(dro.InputError, match="nonempty dict"):
        problem.rank_policies([[0], [1]])


def test_anytime_replaces_z_by_the_mixture_boundary():
    log = read_bandit(20_000, 2)
    fixed, anytime = (dro.OffPolicyEvaluation(log, [0], 0, guarantee=x) for x in (None, "anytime"))
    ratio = math.sqrt((1 + 1 / 200) * math.log(201 / 0.05**2)) / 1.96
    assert get_margin(anytime.solve()) / get_margin(fixed.solve()) == pytest.approx(ratio, rel=0.01)
    assert get_margin(anytime.compare([1])) / get_margin(fixed.compare([1])) == pytest.approx(ratio, rel=0.01)


def test_the_logging_policys_one_step_value_is_the_sample_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"state": rng.integers(3, size=5000), "action": rng.integers(2, size=5000)})
    frame["reward"] = frame.state + 3 * frame.action + rng.random(5000)
    result = dro.OffPolicyEvaluation(dro.read_log(frame), "logged", 0).solve()
    assert result.estimate == pytest.approx(frame.reward.mean())
    assert get_margin(result) == pytest.approx(1.96 * frame.reward.sem(), rel=0.01)


def test_the_logging_policys_interval_allows_for_random_actions_with_known_rewards():
    log = dro.read_log({"action": [0, 1, 1, 1] * 1000})
    problem = dro.OffPolicyEvaluation(log, "logged", 0, rewards=[[0, 1]])
    assert get_margin(problem.solve()) == pytest.approx(1.96 * math.sqrt(0.75 * 0.25 / 4000), rel=0.01)
    assert problem.verify().ok


def test_the_logging_policys_interval_has_the_nominal_coverage():
    options = {"episodes": 100, "steps": 20, "runs": 80, "confidence": 0.6, "reward_range": MDP.reward_range}
    assert dro.coverage_study(MDP, "logged", BEHAVIOR, 0.9, **options).coverage == pytest.approx(
        0.63, abs=0.15
    )


def test_discount_1_gives_the_expected_return():
    mdp = dro.MDP([[[0.8, 0.2]], [[0, 0]]], [1, 0], terminal=[1])
    frame = mdp.sample([0, 0], 2000, 500).to_frame()
    problem = dro.OffPolicyEvaluation(dro.read_log(frame), [0, 0], 1, rewards=1)
    result, lengths = problem.solve(), frame.groupby("episode").size()
    assert result.estimate == pytest.approx(lengths.mean())
    assert get_margin(result) == pytest.approx(1.96 * lengths.sem(), rel=0.06)
    assert result.discounted_return.lower == result.lower
    assert result.to_dict()["per_step"] is None
    assert problem.verify().ok
    assert len(problem.plot().axes) == 3
    with pytest.raises(dro.InputError, match="no value per step"):
        _ = result.per_step


def test_a_radius_with_confidence_bounds_the_true_worst_case():
    known = {"rewards": [[1, 0.5], [0, 0.2]], "initial": [0.5, 0.5], "radius": 0.05}
    transitions = np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.2, 0.8]]])
    truth = dro.OffPolicyEvaluation(
        dro.Log.from_counts(transitions * BEHAVIOR[..., None]), [0, 1], 0.9, **known
    ).solve()
    covered = 0
    for seed in range(30):
        log = MDP.simulate(BEHAVIOR, 100, 20, seed=seed)
        problem = dro.OffPolicyEvaluation(log, [0, 1], 0.9, confidence=0.95, **known)
        result = problem.solve()
        covered += result.lower <= truth.lower and truth.upper <= result.upper
    assert covered >= 27
    assert result.upper - result.lower < 1.7 * (truth.upper - truth.lower)
    assert "within radius 0.05" in str(result)
    assert problem.verify().ok

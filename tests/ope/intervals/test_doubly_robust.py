"""The doubly robust interval, against importance sampling by hand and against known values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dro_lp as dro
from benchmarks.coverage import generators
from benchmarks.coverage.scenarios import count_outcomes

UNIFORM, TARGET = np.full((3, 2), 0.5), np.array([[0.3, 0.7], [0.6, 0.4], [0.5, 0.5]])
TRANSITIONS = [[[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]], [[0.4, 0.2, 0.4], [0.2, 0.6, 0.2]], np.zeros((2, 3))]
MDP = dro.MDP(TRANSITIONS, [[1, 0.5], [0, 2], [0, 0]], terminal=[2])


def read_contexts(**options):
    frame = generators.simulate_contexts(np.random.default_rng(0), **options)
    return frame, dro.read_log(frame)


def read_episodes(step_count=200, hide_state=False):
    frame = MDP.sample(UNIFORM, 3000, step_count).to_frame()
    frame = frame.assign(propensity=0.5, target_probability=TARGET[frame.state, frame.action])
    return dro.read_log(frame.assign(state=0, next_state=0) if hide_state else frame)


def test_a_per_row_target_is_about_as_wide_as_inverse_propensity_weighting():
    frame, log = read_contexts(row_count=20_000)
    result = dro.OffPolicyEvaluation(log, discount=0).solve()
    terms = frame.reward * frame.target_probability / frame.propensity
    assert result.lower < 0.45 < result.upper
    assert 0.7 < (result.upper - result.lower) / (2 * 1.96 * terms.sem()) < 1.05
    assert result.max_weight == pytest.approx((frame.target_probability / frame.propensity).max())
    assert result.to_dict()["guarantee"] == "doubly_robust"
    assert "need not be Markov" in str(result)


@pytest.mark.parametrize("hide_state", [False, True])
@pytest.mark.parametrize(("discount", "horizon"), [(0.8, None), (1, 3), (0.5, 1), (1, None)])
def test_episodes_cover_whatever_the_state_omits(discount, horizon, hide_state):
    options = {"horizon": horizon, "normalize": False}
    log = read_episodes(hide_state=hide_state)
    result = dro.OffPolicyEvaluation(
        log, discount=discount, reward_range=(0, 2), confidence=0.999, **options
    ).solve()
    truth = (
        MDP.value(TARGET, discount, **options)
        if horizon or discount < 1
        else MDP.value(TARGET, 1, horizon=200, normalize=False)
    )
    assert result.lower < truth < result.upper
    assert result.estimate == pytest.approx(truth, rel=0.08)


def test_truncated_episodes_leave_the_remaining_return_unknown():
    result = dro.OffPolicyEvaluation(read_episodes(2), discount=0.8, reward_range=(0, 2)).solve()
    kernel = np.einsum("sa,sax->sx", TARGET, TRANSITIONS)[:2, :2]
    remaining = 0.8**2 * (MDP.initial[:2] @ kernel @ kernel).sum()
    assert result.imputed_share == pytest.approx(remaining, rel=0.1)
    assert result.upper - result.lower > 2 * 0.9 * remaining
    assert result.lower < MDP.value(TARGET, 0.8) < result.upper


def test_a_table_with_known_behavior_matches_the_columns():
    log, options = read_episodes(), {"discount": 0.8, "guarantee": "doubly_robust", "reward_range": (0, 2)}
    by_columns = dro.OffPolicyEvaluation(log, **options).solve()
    by_table = dro.OffPolicyEvaluation(
        MDP.simulate(UNIFORM, 3000, 200), TARGET, behavior=UNIFORM, **options
    ).solve()
    assert by_table.per_step == pytest.approx(by_columns.per_step, rel=0.01)
    known = dro.OffPolicyEvaluation(log, discount=0.8, rewards=[[1, 0.5], [0, 2], [0, 0]]).solve()
    assert known.per_step == pytest.approx(by_columns.per_step)


def test_target_actions_that_are_never_logged_count_as_unknown():
    _, log = read_contexts(row_count=20_000, min_propensity=0.3)
    problem = dro.OffPolicyEvaluation(log, discount=0)
    result = problem.solve()
    assert result.imputed_share == pytest.approx(0.2, abs=0.03)
    assert result.upper - result.lower > result.imputed_share
    assert result.lower < 0.45 < result.upper
    assert not problem.check_assumptions().ok


def test_the_upper_bound_with_missing_weight_is_the_empirical_likelihood_bound():
    """Z = weight × (1 − reward) is 0 or 1.6, so the likelihood is binomial, with one further row of 0."""
    rows = {"action": [0] * 1000, "reward": [0] * 400 + [1] * 600, "propensity": [0.5] * 1000}
    log = dro.read_log(rows | {"target_probability": [0.8] * 400 + [0.1] * 600})
    result = dro.OffPolicyEvaluation(log, discount=0).solve()
    log_likelihoods = stats.binom.logpmf(
        400, 1001, [(1 - result.estimate) / 1.6, 400 / 1001, (1 - result.upper) / 1.6]
    )
    assert 1 - result.estimate > 1.6 * 400 / 1001
    assert 2 * (log_likelihoods[1] - log_likelihoods[2]) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=0.01)


@pytest.mark.parametrize("weight", [2e4, 1e9])
def test_one_very_large_weight_does_not_make_the_interval_vacuous(weight):
    frame, truth = generators.simulate_lognormal_weights(np.random.default_rng(0), 0.004, deviation=1.0)
    frame.loc[0, ["reward", "propensity", "target_probability"]] = 0, 1 / weight, 1
    result = dro.OffPolicyEvaluation(dro.read_log(frame), discount=0).solve()
    assert 0 <= result.lower < truth < result.upper < 0.1


def test_propensities_that_are_too_small_are_rejected():
    frame, _ = read_contexts()
    with pytest.raises(dro.InputError, match=r"weights average \d"):
        dro.OffPolicyEvaluation(
            dro.read_log(frame.assign(propensity=frame.propensity / 2)), discount=0
        ).solve()


def test_comparison_and_ranking_use_the_same_rows():
    frame, log = read_contexts(row_count=5000)
    problem = dro.OffPolicyEvaluation(log, discount=0)
    comparison, result = problem.compare("logged"), problem.solve()
    assert comparison.verdict == "better"
    assert comparison.estimate == pytest.approx(result.estimate - frame.reward.mean())
    logged = dro.OffPolicyEvaluation(log, "logged", 0, guarantee="doubly_robust").solve()
    assert result.lower - logged.upper <= comparison.lower < comparison.upper <= result.upper - logged.lower
    ranking = {row["name"]: row for row in problem.rank_policies({"old": "logged", "first": [0]})}
    assert ranking["old"]["lower"] < logged.lower < logged.upper < ranking["old"]["upper"]


def test_offsets_and_costs_only_move_the_interval():
    frame, log = read_contexts()
    plain = dro.OffPolicyEvaluation(log, discount=0).solve()
    costs = dro.read_log(frame.assign(reward=1e9 - frame.reward).rename(columns={"reward": "cost"}))
    problem = dro.OffPolicyEvaluation(costs, discount=0, reward_range=(1e9 - 1, 1e9))
    assert 1e9 - np.array(problem.solve().per_step)[::-1] == pytest.approx(plain.per_step, abs=1e-6)
    assert problem.compare("logged").verdict == "better"


def test_a_sparse_one_step_table_with_propensities_is_reweighted():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"state": rng.integers(500, size=5000), "action": rng.integers(20, size=5000)})
    log = dro.read_log(frame.assign(reward=(rng.random(5000) < 0.01).astype(int), propensity=0.05))
    default, tabular = (
        dro.OffPolicyEvaluation(log, np.full((500, 20), 0.05), 0, guarantee=guarantee).solve()
        for guarantee in (None, "calibrated")
    )
    assert default.lower < 0.01 < default.upper < 0.02 < 0.5 < tabular.upper


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: dro.OffPolicyEvaluation(log, discount=0, radius=0.1), "radius= requires the tabular"),
        (lambda log: dro.OffPolicyEvaluation(log, discount=0).solve("lp"), "requires the tabular"),
        (lambda log: dro.OffPolicyEvaluation(log, discount=0).solve().values(), "requires the tabular"),
        (lambda log: dro.OffPolicyEvaluation(log, discount=0).sweep([0]), "requires the tabular"),
        (lambda log: dro.OffPolicyEvaluation(log), "discount= is required"),
        (lambda _: dro.OffPolicyEvaluation(MDP.simulate(UNIFORM, 5, 5), discount=0), "target= is required"),
        (
            lambda _: dro.OffPolicyEvaluation(
                MDP.simulate(UNIFORM, 5, 5), TARGET, 0, rewards=1, guarantee="doubly_robust"
            ),
            "propensity=",
        ),
    ],
)
def test_unsupported_uses_are_rejected(call, message):
    with pytest.raises(dro.InputError, match=message):
        call(read_contexts(row_count=50)[1])


@pytest.mark.parametrize("name", ["few_contexts", "heavy_weights", "rare_clicks", "reweighted_riverswim"])
def test_difficult_weights_cover(name):
    refused, errors = count_outcomes(name, 40)
    assert refused == 0
    assert errors <= 4

"""The best robust policy."""

import numpy as np
import pandas as pd
import pytest

import dro_lp as dro
from tests.ope.examples import TWO_STATES, make_random_problem

# From "start", both actions reach "good". One budget cannot degrade both, so it is best to mix them.
FORK = dro.Log.from_counts(
    [[[0, 5, 0], [0, 5, 0]], np.zeros((2, 3)), np.zeros((2, 3))],
    states=["start", "good", "=bad"],
    actions=["l", "r"],
)
FORK_ARGUMENTS = {
    "discount": 0,
    "rewards": lambda state, action, next_state: float(next_state == "good"),
    "terminal": ["good", "=bad"],
    "initial": {"start": 1},
    "radius": 0.2,
}


def test_the_policy_is_randomised_where_that_is_better(tmp_path):
    best = dro.PolicyOptimization(FORK, **FORK_ARGUMENTS).solve()
    assert best.policy["start"] == pytest.approx({"l": 0.5, "r": 0.5})
    assert best.lower == pytest.approx(0.8)
    assert dro.OffPolicyEvaluation(FORK, {"start": "l"}, **FORK_ARGUMENTS).solve().lower == pytest.approx(0.6)
    best.save(tmp_path / "best.csv")
    assert dro.OffPolicyEvaluation(FORK, tmp_path / "best.csv", **FORK_ARGUMENTS).solve().lower == best.lower


def test_the_state_lp_gives_the_same_policy():
    model = dro.PolicyOptimization(FORK, **FORK_ARGUMENTS).state_model("start")
    assert dro.solve(model).objective == pytest.approx(0.8)
    assert model.probability["l"].value == pytest.approx(0.5)


def test_costs_are_minimised():
    arguments = {name: value for name, value in TWO_STATES[1].items() if name not in ("target", "rewards")}
    log, costs = dro.Log.from_counts(TWO_STATES[0]), np.array(TWO_STATES[1]["rewards"])
    cheapest = dro.PolicyOptimization(log, costs=costs, **arguments).solve()
    assert cheapest.upper == pytest.approx(
        -dro.PolicyOptimization(log, rewards=-costs, **arguments).solve().lower
    )


@pytest.mark.parametrize("seed", range(3))
def test_larger_problems_match_their_state_lps(seed):
    counts, arguments = make_random_problem(seed, states=30)
    del arguments["target"]
    assert dro.PolicyOptimization(dro.Log.from_counts(counts), **arguments).verify().ok


def test_ties_are_broken_by_the_nominal_value():
    log = dro.Log.from_counts(
        [[[0, 1, 9], [0, 9, 1]], np.zeros((2, 3)), np.zeros((2, 3))], states=FORK.states
    )
    assert dro.PolicyOptimization(log, **FORK_ARGUMENTS | {"radius": 5}).solve().policy["start"] == {1: 1}


def test_with_a_confidence_the_interval_comes_from_other_episodes():
    rng = np.random.default_rng(0)
    action = rng.integers(3, size=900)
    rows = pd.DataFrame({"state": 0, "action": action, "reward": rng.random(900) < (0.2 + 0.3 * action)})
    log = dro.read_log(rows.astype(int))
    problem = dro.PolicyOptimization(log, discount=0, reward_range=(0, 1), seed=4)
    best = problem.solve()
    held_out = dro.OffPolicyEvaluation(log.split(seed=4)[1], best.policy, 0, reward_range=(0, 1)).solve()
    assert best.policy[0] == {2: 1}
    assert (best.lower, best.upper) == (held_out.lower, held_out.upper)
    assert problem.verify().ok


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 3}, "changes with the step"),
        ({"ambiguity": "joint"}, "conditional"),
        ({"radius": None}, "split"),
    ],
)
def test_unsupported_arguments_are_rejected(changes, message):
    with pytest.raises(dro.InputError, match=message):
        dro.PolicyOptimization(FORK, **FORK_ARGUMENTS | changes)


def test_logged_costs_are_minimized():
    frame = pd.DataFrame({"state": 0, "action": ["cheap", "expensive"] * 50, "cost": [10, 100] * 50})
    best = dro.PolicyOptimization(dro.read_log(frame), 0, radius=0).solve()
    assert best.policy[0] == {"cheap": 1}
    assert best.evaluation.compare({0: "expensive"}).verdict == "better"


@pytest.mark.parametrize("quantity", ["reward", "cost"])
def test_a_baseline_changes_only_where_an_action_is_significantly_better(quantity):
    """Action 2 is better in state 0, equal in state 1, and seen too rarely in state 2."""
    rng = np.random.default_rng(0)
    state = np.repeat([0, 1, 2], [2000, 2000, 12])
    frame = pd.DataFrame({"state": rng.permutation(state), "action": rng.integers(3, size=len(state))})
    success = rng.random(len(frame)) < 0.3 + 0.3 * ((frame.action == 2) & (frame.state != 1))
    frame[quantity] = (success if quantity == "reward" else ~success).astype(int)
    problem = dro.PolicyOptimization(dro.read_log(frame), 0, baseline=[0, 1, 0])
    best = problem.solve()
    assert dict(best.policy) == {0: {2: 1}, 1: {1: 1}, 2: {0: 1}}
    assert (best.changed_states, best.comparison.verdict, best.gap) == ([0], "better", None)
    assert best.to_dict()["comparison"]["verdict"] == "better"
    assert problem.verify().ok


def test_a_baseline_is_improved_through_delayed_rewards():
    """Only moving right twice pays, and moving right costs."""
    rows = [(s, 0, 0, 1, 0.1) for s in range(3)] + [(s, 1, min(s + 1, 2), 1, float(s == 2)) for s in range(3)]
    mdp = dro.MDP.from_table(rows, {0: 1}, noise=0.2)
    log = mdp.simulate(np.full((3, 2), 0.5), 400, 20)
    best = dro.PolicyOptimization(log, 0.9, baseline="logged", reward_range=mdp.reward_range).solve()
    assert np.asarray(best.policy).tolist() == [[0, 1]] * 3
    gain = mdp.value([1, 1, 1], 0.9) - mdp.value(np.full((3, 2), 0.5), 0.9)
    assert 0 < best.comparison.lower < gain < best.comparison.upper


def test_too_many_pairs_are_rejected_before_they_are_allocated():
    log = dro.read_log({"state": range(7000), "action": range(7000), "reward": np.arange(7000) % 2})
    with pytest.raises(dro.InputError, match="pairs to optimize would be 49,000,000"):
        dro.PolicyOptimization(log, 0, radius=0)


def test_at_discount_1_a_terminating_policy_is_preferred_to_an_equal_loop():
    """Action 0 stays for ever. Action 1 wins at once with probability 0.5; action 2 wins later with 0.6."""
    counts = np.zeros((3, 3, 3))
    counts[0] = [[100, 0, 0], [0, 50, 50], [90, 6, 4]]
    known = {"rewards": lambda s, a, x: x == 1, "terminal": [1, 2], "initial": {0: 1}, "radius": 0}
    problem = dro.PolicyOptimization(dro.Log.from_counts(counts), 1, **known)
    best = problem.solve()
    assert (best.policy[0], best.lower, best.gap) == ({2: 1.0}, pytest.approx(0.6, abs=1e-9), None)
    assert "At discount 0.999999" in str(best)
    assert problem.verify().ok


@pytest.mark.parametrize("baseline", [None, "logged"])
def test_at_discount_1_the_interval_holds_the_selected_policys_return(baseline):
    mdp = dro.MDP([[[0.8, 0.2], [0.5, 0.5]], np.zeros((2, 2))], [[1, 1.5], [0, 0]], terminal=[1])
    log = mdp.simulate(np.full((2, 2), 0.5), 2000, 500)
    best = dro.PolicyOptimization(log, 1, rewards=[[1, 1.5], [0, 0]], baseline=baseline).solve()
    assert best.policy[0] == {0: 1.0}
    assert 4 < best.lower < 1 / 0.2 < best.upper < 6

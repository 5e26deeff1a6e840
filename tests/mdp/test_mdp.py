"""Known models: their values against sums done by hand, and their logs against `read_log`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dro_lp as dro
from tests.answers import DATA, PUBLISHED

RNG = np.random.default_rng(0)
TRANSITIONS, REWARDS = RNG.dirichlet(np.ones(4), (4, 2)), RNG.normal(size=(4, 2, 4))
POLICY, INITIAL = RNG.dirichlet(np.ones(2), 4), np.array([0.5, 0.3, 0.2, 0])
STATES, ACTIONS = ["well", "ill", "007", "gone"], ["wait", "act"]
NAMED_POLICY = {
    state: dict(zip(ACTIONS, row, strict=True)) for state, row in zip(STATES, POLICY, strict=True)
}


def build_mdp(**options):
    return dro.MDP(TRANSITIONS, REWARDS, INITIAL, states=STATES, actions=ACTIONS, **options)


def sum_rewards_forward(discount, steps, continues):
    probability, total = INITIAL, 0
    for step in range(steps):
        flow = probability[:, None, None] * POLICY[:, :, None] * TRANSITIONS
        probability, total = (
            flow.sum(axis=(0, 1)) * continues,
            total + discount**step * (flow * REWARDS).sum(),
        )
    return total


@pytest.mark.parametrize("terminal", [[], [3]])
@pytest.mark.parametrize("transitions", [TRANSITIONS, sparse.csr_array(TRANSITIONS.reshape(8, 4))])
def test_value_equals_forward_sum(transitions, terminal):
    mdp, continues = dro.MDP(transitions, REWARDS, INITIAL, terminal=terminal), [1, 1, 1, not terminal]
    assert mdp.value(POLICY, 0.8) == pytest.approx(0.2 * sum_rewards_forward(0.8, 200, continues))
    assert mdp.value(POLICY, 1, horizon=7) == pytest.approx(sum_rewards_forward(1, 7, continues) / 7)
    assert mdp.value(POLICY, 0.5, horizon=3, normalize=False) == pytest.approx(
        sum_rewards_forward(0.5, 3, continues)
    )


def test_value_of_large_sparse_models():
    size, first = 3000, np.arange(3000) == 0
    cycle = sparse.coo_array((np.ones(size), (np.arange(size), (np.arange(size) + 1) % size)))
    assert dro.MDP(cycle, first, first).value([0] * size, 0.9999) == pytest.approx(1e-4 / (1 - 0.9999**size))
    shuffles = [sparse.eye_array(size, format="csr")[RNG.permutation(size)] for _ in range(5)]
    # The uniform start is stationary.
    assert dro.MDP(sum(shuffles) / 5, first).value([0] * size, 0.99) == pytest.approx(1 / size)


def test_policy_representations_agree():
    mdp, actions = build_mdp(terminal=["gone"]), ["act", "wait", "act", "act"]
    table = dict(zip(STATES[:3], actions, strict=False))
    forms = [actions, table, table.get, mdp.policy(table), {s: {a: 1} for s, a in table.items()}]
    assert {mdp.value(form, 0.9) for form in forms} == {mdp.value([[0, 1], [1, 0], [0, 1], [0, 0]], 0.9)}


def test_from_table_matches_published_value():
    mdp = dro.MDP.from_table(pd.read_csv(DATA / "machine_replacement_mdp.csv"))
    policy = [[0.8, 0.2]] * 7 + [[0, 1], [0, 1], [1, 0]]
    published = PUBLISHED["machine_replacement"]["cases"][1]["value"]
    assert mdp.value(policy, 0.8, normalize=False) == pytest.approx(published, abs=5e-4)


def test_from_gymnasium_handles_repeated_and_nonabsorbing_outcomes():
    start = [(0.25, 0, -1, False), (0.25, 0, -3, False), (0.5, 1, 10, True)]
    table = {0: {0: start}, 1: {0: [(1, 0, 99, False)]}, 2: {0: [(1, 1, 0, False)]}}
    mdp = dro.MDP.from_gymnasium(table, {0: 1})
    assert (mdp.terminal, mdp.reachable) == ([1], [0, 1])
    assert mdp.value({0: 0}, 0.5, normalize=False) == pytest.approx(4 / (1 - 0.25))
    assert set(mdp.sample({0: 0}, 100, 50).reward) == {-1, -3, 10}


def test_simulated_returns_average_to_the_value():
    mdp = build_mdp(terminal=["gone"], noise=0.5)
    rows = mdp.sample(NAMED_POLICY, 20_000, 5)
    returns = np.bincount(rows.episode, 0.9**rows.step * rows.reward)
    truth = mdp.value(NAMED_POLICY, 0.9, horizon=5, normalize=False)
    assert abs(returns.mean() - truth) < 3 * returns.std() / np.sqrt(20_000)
    low, high = mdp.reward_range
    assert low < rows.reward.min() < low + 0.25 and high - 0.25 < rows.reward.max() < high
    assert rows.step.max() == 4


@pytest.mark.parametrize("next_state", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"terminal": ["gone"]}, {"terminal": ["gone"], "noise": 0.3}], ids=str
)
def test_simulate_matches_read_log(options, next_state, tmp_path):
    mdp = build_mdp(**options)
    mdp.sample(NAMED_POLICY, 60, 6, seed=4, next_state=next_state).to_frame().to_csv(
        tmp_path / "log.csv", index=False
    )
    logs = (
        mdp.simulate(NAMED_POLICY, 60, 6, seed=4, next_state=next_state),
        dro.read_log(tmp_path / "log.csv"),
    )
    assert logs[0].transitions() == logs[1].transitions()
    assert logs[0].starts.tolist() == logs[1].starts.tolist()
    problems = (
        dro.OffPolicyEvaluation(log, NAMED_POLICY.get, 0.9, reward_range=mdp.reward_range) for log in logs
    )
    simulated, read = (problem.solve("fixed_point").per_step for problem in problems)
    assert simulated == pytest.approx(read, rel=1e-9)


def test_simulated_log_splits_by_episode_reproducibly():
    mdp = build_mdp()
    log = pickle.loads(pickle.dumps(mdp.simulate(NAMED_POLICY, 30, 7, seed=1)))
    first, rest = log.split(0.3)
    assert [(part.starts.sum(), part.rows) for part in (first, *rest.split(1 / 3))] == [
        (9, 63),
        (7, 49),
        (14, 98),
    ]
    assert (
        (first + rest).transitions()
        == log.transitions()
        == mdp.simulate(NAMED_POLICY, 30, 7, seed=1).transitions()
    )
    assert log.transitions() != mdp.simulate(NAMED_POLICY, 30, 7, seed=2).transitions()
    assert log.split(0.3, seed=1)[0].transitions() != first.transitions()


def test_input_arrays_are_not_modified():
    given = TRANSITIONS.copy(), REWARDS.copy(), INITIAL.copy(), POLICY.copy()
    dro.MDP(*given[:3], terminal=[3]).simulate(given[3], 3, 3)
    for array, original in zip(given, (TRANSITIONS, REWARDS, INITIAL, POLICY), strict=True):
        assert array.flags.writeable and (array == original).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: dro.MDP(TRANSITIONS / 2, REWARDS), "state 0, action 0 sum to 0.5"),
        (lambda: dro.MDP(TRANSITIONS, REWARDS[:3]), "rewards of shape"),
        (lambda: dro.MDP(TRANSITIONS, REWARDS * np.nan), r"rewards\[0, 0, 0\] is nan"),
        (lambda: build_mdp(terminal=["Gone"]), "terminal names 'Gone'"),
        (lambda: build_mdp(terminal=["ill"]), "initial gives probability to a terminal state"),
        (lambda: build_mdp(terminal=STATES), "Every state is terminal"),
        (lambda: dro.MDP.from_table("table.csv"), "Expected rows of"),
        (lambda: dro.MDP.from_table(7), "Expected rows of"),
        (lambda: dro.MDP.from_gymnasium(object()), "Gymnasium environment"),
        (lambda: dro.MDP.from_table([(0, 0, 1, 1, 0)]).value([0, 0], 0.5), "state 1, action 0, which has no"),
        (lambda: build_mdp().value({"well": "act"}, 0.5), "do not sum to 1 in 'ill'"),
        (lambda: build_mdp().value(["go"] * 4, 0.5), "policy names 'go'"),
        (lambda: build_mdp().value(np.ones((4, 1)), 0.5), "policy of shape"),
        (lambda: build_mdp().value(NAMED_POLICY, 1), "no episode terminates from.*Pass horizon="),
        (lambda: build_mdp().simulate(NAMED_POLICY, 0, 5), "episodes is 0"),
        (lambda: build_mdp().simulate(NAMED_POLICY, 10**6, 10**6), "past the limit"),
        (lambda: build_mdp().simulate(NAMED_POLICY, 1, 5).split(), "only one episode"),
    ],
)
def test_invalid_input_is_rejected(function, message):
    with pytest.raises(dro.InputError, match=message):
        function()


def test_undiscounted_value_of_terminating_episodes():
    expected = sum_rewards_forward(1, 2000, [1, 1, 1, 0])
    assert build_mdp(terminal=["gone"]).value(POLICY, 1) == pytest.approx(expected)
    # The cycle at state 2 is reached only by action 1.
    rows = [(0, 0, 0, 0.5, 1), (0, 0, 1, 0.5, 1), (0, 1, 2, 1, 0), (2, 0, 2, 1, 1)]
    mdp = dro.MDP.from_table(rows, {0: 1}, terminal=[1])
    assert mdp.value({0: 0, 2: 0}, 1) == pytest.approx(2)
    with pytest.raises(dro.InputError, match="no episode terminates from 2"):
        mdp.value({0: {0: 0.5, 1: 0.5}, 2: 0}, 1)


def test_pandas_arguments_align_by_label():
    rewards = REWARDS[:, :, 0]
    expected = dro.MDP(TRANSITIONS, rewards, INITIAL).value(POLICY, 0.9)
    reversed_rewards, reversed_policy = (
        pd.DataFrame(array, STATES, ACTIONS).iloc[::-1, ::-1] for array in (rewards, POLICY)
    )
    initial = pd.Series(INITIAL, STATES).iloc[::-1]
    mdp = dro.MDP(TRANSITIONS, reversed_rewards, initial, states=STATES, actions=ACTIONS)
    assert mdp.value(reversed_policy, 0.9) == pytest.approx(expected)
    with pytest.raises(dro.InputError, match="masked"):
        mdp.value(np.ma.masked_less(POLICY, 0.5), 0.9)

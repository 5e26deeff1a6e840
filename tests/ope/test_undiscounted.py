"""discount=1 without a horizon: bounds over the kernels under which every episode terminates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dro_lp as dro
from tests.ope.examples import build_evaluation, solve_bounds

# One state that terminates with probability 1/4, and pays 1 for each step.
GEOMETRIC = np.array([[[3, 1]], [[0, 0]]])
ARGUMENTS = {"target": [0, 0], "rewards": [1, 0], "initial": [1, 0], "terminal": [1], "discount": 1}


@pytest.mark.parametrize("method", ["auto", "lp", "occupancy_lp", "value_iteration"])
def test_expected_length_of_a_geometric_episode(method):
    problem = build_evaluation(GEOMETRIC, ARGUMENTS, radius=0.05)
    assert solve_bounds(problem, method) == pytest.approx((1 / 0.3, 1 / 0.2))


def test_profitable_cycle_is_unbounded():
    problem = build_evaluation(GEOMETRIC, ARGUMENTS, radius=0.3)
    assert problem.solve_side("lower").value == pytest.approx(1 / 0.55)
    with pytest.raises(dro.SolveError, match="upper bound is unbounded") as error:
        problem.solve_side("upper")
    assert error.value.status == "unbounded"


def test_logged_state_that_never_terminates_is_named():
    counts = np.array([[[0, 1, 1]], [[0, 2, 0]], [[0, 0, 0]]])
    arguments = {"target": [0] * 3, "rewards": [1, 1, 0], "initial": [1, 0, 0], "terminal": [2], "radius": 0}
    with pytest.raises(dro.SolveError, match="never terminate from the states 1"):
        build_evaluation(counts, ARGUMENTS | arguments).solve()


def make_absorbing_problem(seed, state_count):
    """Only entering the last state pays, so cycles cost nothing and tie with terminating."""
    rng = np.random.default_rng(seed)
    shape = state_count, 2, state_count
    counts = rng.integers(1, 9, shape) * (rng.random(shape) < 3 / state_count)
    counts[np.arange(state_count), :, rng.choice([-2, -1], state_count)] += 1
    counts *= rng.random((state_count, 2, 1)) < 0.7
    rewards = np.zeros(shape)
    rewards[..., -1] = 1
    arguments = {
        "target": rng.integers(2, size=state_count),
        "rewards": rewards,
        "initial": {0: 1},
        "discount": 1,
    }
    return counts, arguments | {
        "terminal": [state_count - 2, state_count - 1],
        "radius": rng.choice([0, 0.05, 0.5, 2]),
    }


@given(st.integers(0, 10**6), st.sampled_from([4, 9]))
def test_cycles_without_reward_match_the_lp(seed, state_count):
    problem = build_evaluation(*make_absorbing_problem(seed, state_count))
    expected = [dro.solve(problem.value_model(side)).objective for side in ("lower", "upper")]
    assert solve_bounds(problem) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_problem_matches_the_lp(seed):
    problem = build_evaluation(*make_absorbing_problem(seed, 200))
    assert solve_bounds(problem) == pytest.approx(solve_bounds(problem, "lp"), abs=1e-8)

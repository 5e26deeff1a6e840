"""Every input type of every argument matches the arrays, and invalid input is rejected by name."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import dro_lp as dro
from tests.ope.examples import TWO_STATES, build_evaluation, solve_bounds

COUNTS, ARGUMENTS = TWO_STATES
WARDS, CARE = ["007", "Süd, 2"], ["wait", "=treat"]
LABELED = {
    "target": {"007": {"wait": 0.25, "=treat": 0.75}, "Süd, 2": "wait"},
    "rewards": {"007": {"wait": 1, "=treat": 2}, "Süd, 2": {"wait": 4}},
    "initial": {"007": 0.5, "Süd, 2": 0.5},
}
LONG_FORMAT = {"state": ["007", "007", "Süd, 2"], "action": ["wait", "=treat", "wait"]}


def build_labeled_evaluation(**changes):
    log = dro.Log.from_counts(COUNTS, states=WARDS, actions=CARE)
    return dro.OffPolicyEvaluation(log, **ARGUMENTS | LABELED | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"target": LABELED["target"].get},
        {"target": pd.DataFrame(LONG_FORMAT | {"probability": [0.25, 0.75, 1]})},
        {"target": pl.DataFrame({"state": WARDS, "wait": [0.25, 1], "=treat": [0.75, 0]})},
        {"rewards": lambda state, action: LABELED["rewards"][state][action]},
        {"rewards": lambda state, action, next_state: LABELED["rewards"][state][action]},
        {"rewards": {("007", "wait"): 1, ("007", "=treat"): 2, ("Süd, 2", "wait"): 4}},
        {"rewards": pd.DataFrame(LONG_FORMAT | {"reward": [1, 2, 4]})},
        {"rewards": None, "costs": pd.DataFrame(LONG_FORMAT | {"cost": [1, 2, 4]})},
        {"initial": pd.Series([0.5, 0.5], WARDS)},
        {"initial": pd.DataFrame({"state": WARDS, "probability": 0.5})},
        {"radius": dict.fromkeys(WARDS, 0.1)},
        {"radius": lambda state: 0.1},
        {"possible": lambda state, action, next_state: True},
        {"possible": {ward: dict.fromkeys(CARE, WARDS) for ward in WARDS}},
        {"possible": pd.DataFrame({"action": CARE * 2, "next_state": np.repeat(WARDS, 2)})},
        {"metric": "euclidean", "coordinates": {"007": [0, 0], "Süd, 2": [0.6, 0.8]}},
        {"metric": lambda x, y: abs(x - y).sum(), "coordinates": {"007": 3, "Süd, 2": 4}},
        {"metric": {"007": {"Süd, 2": 1}}},
        {"states": WARDS[::-1]},
    ],
    ids=lambda changes: ",".join(changes),
)
def test_every_input_type_matches_the_arrays(changes):
    assert solve_bounds(build_labeled_evaluation(**changes), "auto") == pytest.approx(
        solve_bounds(build_evaluation(*TWO_STATES))
    )


@pytest.mark.parametrize(
    "counts",
    [
        sparse.coo_array(COUNTS),
        sparse.csr_array(COUNTS.reshape(4, 2)),
        [sparse.csr_matrix(COUNTS[:, action]) for action in range(2)],
        COUNTS / 7,
    ],
)
def test_counts_may_be_sparse_or_fractions(counts):
    assert solve_bounds(build_evaluation(counts, ARGUMENTS)) == pytest.approx(
        solve_bounds(build_evaluation(*TWO_STATES))
    )


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ({"target": [1, 0]}, {"target": [[0, 1], [1, 0]]}),
        ({"rewards": [3, 5]}, {"rewards": [[3, 3], [5, 5]]}),
        (
            {"rewards": pd.DataFrame({"next_state": [0, 1], "reward": [3, 5]})},
            {"rewards": [[[3, 5]] * 2] * 2},
        ),
        ({"rewards": pd.DataFrame({"action": [0, 1], "reward": [3, 5]})}, {"rewards": [[3, 5]] * 2}),
        ({"initial": {1: 1}}, {"initial": [0, 1]}),
        ({"metric": "cityblock"}, {"metric": [[0, 1], [1, 0]]}),
        ({"possible": sparse.coo_array(COUNTS)}, {"possible": COUNTS > 0}),
    ],
)
def test_an_abbreviated_argument_equals_the_full_one(short, full):
    assert solve_bounds(build_evaluation(*TWO_STATES, **short)) == pytest.approx(
        solve_bounds(build_evaluation(*TWO_STATES, **full))
    )


def test_an_array_is_indexed_by_label_and_names_the_states_that_the_log_lacks():
    rows = pd.DataFrame({"state": [2, 0], "action": [1, 1], "next_state": [0, 2]})
    problem = dro.OffPolicyEvaluation(
        dro.read_log(rows), [[0, 1]] * 3, 0.5, rewards=[[0, 3], [0, 100], [0, 6]], initial=[1, 0, 0], radius=0
    )
    assert problem.states == [0, 1, 2]
    assert problem.solve().upper == pytest.approx((3 + 6 / 2) / (1 + 1 / 2))


def test_arguments_are_copied_and_not_modified():
    arguments = {name: np.array(value, float) for name, value in ARGUMENTS.items()}
    counts, before = COUNTS.astype(float), copy.deepcopy(arguments)
    problem = build_evaluation(counts, arguments)
    np.testing.assert_equal(arguments, before)
    for array in counts, *arguments.values():
        array *= 0
    assert solve_bounds(problem) == solve_bounds(build_evaluation(*TWO_STATES))
    assert problem.compare([0, 0]).lower == build_evaluation(*TWO_STATES).compare([0, 0]).lower


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [[1, np.nan], [4, 0]]}, r"rewards\[0, 1\] is nan"),
        ({"rewards": {0: {0: 1, 1: np.inf}, 1: {0: 4}}}, r"rewards\[0\]\[1\] is inf"),
        ({"rewards": lambda state, action: None}, r"rewards\(0, 0\) is None"),
        ({"rewards": lambda state, action: 1 / state}, r"rewards\(0, 0\) failed: ZeroDivisionError"),
        ({"rewards": {0: {0: 1}, 1: {0: 4}}}, "rewards has no value for state 0, action 1"),
        ({"rewards": {0: {0: {0: 1}}}}, "no value for state 0, action 0, next_state 1.*possible="),
        ({"rewards": np.ones((3, 2))}, r"rewards has shape \(3, 2\)"),
        ({"rewards": None}, "no reward column"),
        ({"costs": [1, 2]}, "not both"),
        ({"reward_range": (0, 1)}, "reward_range"),
        ({"radius": -0.1}, "radius is -0.1"),
        ({"radius": [0.1, -1]}, "radius is -1 for state 1"),
        ({"radius": {0: 0.1}}, r"radius has no entry for the state\(s\) 1"),
        ({"radius": np.nan}, "radius is nan"),
        ({"guarantee": "finite_sample"}, "radius= cannot be combined"),
        ({"radius": None, "confidence": 95}, "confidence is 95"),
        ({"radius": None, "guarantee": "exact"}, "guarantee is 'exact'"),
        ({"target": [[0.3, 0.3], [1, 0]]}, "sum to 0.6, not 1, in state 0"),
        ({"target": [[1.5, -0.5], [1, 0]]}, "negative probability -0.5 for state 0, action 1"),
        ({"target": {0: 1}}, r"target does not cover the state\(s\) 1"),
        ({"target": np.ones((2, 3)) / 3}, r"target has shape \(2, 3\)"),
        ({"target": [0.5, 0.5]}, r"target has shape \(2,\)"),
        ({"target": {0: "1", 1: "0"}}, "label '0' where the log has 0"),
        ({"initial": [0.5, 0.6]}, "initial.* sums to 1.1"),
        ({"initial": {5: 1}}, "initial names 5"),
        ({"initial": None}, "where episodes start"),
        ({"discount": 1}, "horizon"),
        ({"discount": 1.5}, "discount is 1.5"),
        ({"horizon": 2.5}, "horizon is 2.5"),
        ({"horizon": 10**9}, "past the limit"),
        ({"possible": lambda s, a, x: x == 0}, "contradicts possible: state 0, action 0 leads to 1 in 2 row"),
        ({"metric": [[1, 1], [1, 0]]}, "distance 0 from itself"),
        ({"metric": [[0, -1], [1, 0]]}, r"metric\[0, 1\] is -1"),
        ({"metric": "manhatan"}, "metric is 'manhatan'"),
        ({"coordinates": [0, 1]}, "requires a metric"),
        ({"terminal": [7]}, "terminal= names .* 7"),
        ({"terminal": [0, 1]}, "Every state is terminal"),
        ({"states": [0]}, "lacks the log's 1"),
        ({"action_cost": 2}, "joint ball"),
        ({"ambiguity": "joint"}, "Pass behavior="),
        ({"ambiguity": "joint", "radius": None}, "no calibrated"),
        ({"ambiguity": "joint", "behavior": [0, 0]}, "probability 0 to state 0, action 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_is_rejected_by_name(changes, message):
    with pytest.raises(dro.InputError, match=message):
        build_evaluation(*TWO_STATES, **changes)


@pytest.mark.parametrize(
    ("counts", "message"),
    [(-COUNTS, r"counts\[0, 0, 0\] is -6"), (np.ones((2, 2, 3)), "shape"), (np.ones((2, 2)), "shape")],
)
def test_invalid_counts_are_rejected_by_name(counts, message):
    with pytest.raises(dro.InputError, match=message):
        dro.Log.from_counts(counts)


def test_an_array_requires_integer_labels():
    with pytest.raises(dro.InputError, match="requires the states to be 0, 1, 2"):
        build_labeled_evaluation(target=ARGUMENTS["target"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"method": "simplex"}, "method is"), ({"form": "tiny"}, "form is"), ({"solver": "nonesuch"}, "highs")],
)
def test_invalid_settings_are_rejected_by_name(settings, message):
    with pytest.raises((dro.InputError, dro.SolveError), match=message):
        build_evaluation(*TWO_STATES).solve(**settings)


def read_two_action_log():
    return dro.read_log({"state": [0, 1] * 50, "action": [0, 0, 1, 1] * 25, "reward": [0, 0, 1, 1] * 25})


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        (np.array([1]), 1),
        (np.array([0]), 0),
        (np.array([[1]]), 1),
        (np.array(1), 1),
        ([1], 1),
        (np.array([1.0]), 1),
        (np.array([[0.25, 0.75]]), 0.75),
        (pd.Series({1: 0.75, 0: 0.25}), 0.75),
        (pl.Series([0.25, 0.75]), 0.75),
    ],
)
def test_a_policy_may_return_a_prediction(prediction, expected):
    result = dro.OffPolicyEvaluation(read_two_action_log(), lambda state: prediction, 0).solve()
    assert result.estimate == pytest.approx(expected)


def test_a_policy_may_return_a_predicted_string():
    log = dro.read_log({"action": ["a", "b"] * 20, "reward": [0, 1] * 20})
    assert dro.OffPolicyEvaluation(log, lambda state: np.array(["b"]), 0).solve().estimate == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {"target": np.array([[0, 0, 1]])},
        {"target": lambda state: [0, 0, 1]},
        {"target": {0: np.array([0, 0, 1])}},
        {"target": {0: 2}, "rewards": [[1, 5, 9]]},
    ],
)
def test_an_array_that_omits_a_logged_action_is_rejected(arguments):
    log = dro.read_log({"state": [0] * 60, "action": [0, 2, 3] * 20, "reward": [1, 5, 9] * 20})
    with pytest.raises(dro.InputError, match=r"none for the logged action\(s\) 3"):
        dro.OffPolicyEvaluation(log, discount=0, radius=0, **arguments)


def test_a_positional_array_over_states_that_start_at_1_is_rejected():
    log = dro.read_log({"state": [1, 2], "action": [0, 0], "next_state": [2, 1]})
    with pytest.raises(dro.InputError, match=r"initial.*none for the logged state\(s\) 2"):
        dro.OffPolicyEvaluation(log, lambda state: 0, 0.5, rewards=1, initial=[0, 1], radius=0)


@pytest.mark.parametrize(
    ("reward", "bound"),
    [(np.float32(0.1), 0.1), (float(np.float32(0.1)), 0.1), (0.7, np.float32(0.7)), (0.1 + 0.2, 0.3)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_rounded_reward_may_equal_its_bound(reward, bound, sign):
    log = dro.read_log(
        pd.DataFrame({"state": 0, "action": 0, "reward": np.array([0 * reward, sign * reward] * 50)})
    )
    result = dro.OffPolicyEvaluation(log, {0: 0}, 0, reward_range=sorted((0, sign * bound))).solve()
    assert result.estimate == pytest.approx(sign * reward / 2)


def test_a_reward_beyond_its_bound_is_rejected_at_a_large_offset():
    log = dro.read_log({"action": [0, 0], "reward": [1e9, 1e9 + 5]})
    with pytest.raises(dro.InputError, match="Widen it"):
        dro.OffPolicyEvaluation(log, [0], 0, reward_range=(1e9, 1e9 + 1))


@pytest.mark.parametrize(
    ("indexed", "positional"),
    [
        ({"target": pd.Series({1: 0, 0: 1})}, {"target": [1, 0]}),
        ({"target": pd.DataFrame({1: [0, 0.75], 0: [1, 0.25]}, index=[1, 0])}, {}),
        ({"target": pd.Series({(1, 0): 1, (0, 1): 0.75, (0, 0): 0.25})}, {}),
        ({"target": [pd.Series({1: 0.75, 0: 0.25}), pd.Series({0: 1})]}, {}),
        ({"rewards": pd.Series({1: 5, 0: 3})}, {"rewards": [3, 5]}),
        ({"rewards": pd.Series({(1, 0): 4, (0, 1): 2, (0, 0): 1})}, {}),
        ({"rewards": pd.DataFrame({1: [0, 2], 0: [4, 1]}, index=[1, 0])}, {}),
        ({"initial": pd.Series({1: 0.9, 0: 0.1})}, {"initial": [0.1, 0.9]}),
        ({"radius": pd.Series({1: 0.3, 0: 0.1})}, {"radius": [0.1, 0.3]}),
        ({"metric": pd.DataFrame({1: [0, 2], 0: [3, 0]}, index=[1, 0])}, {"metric": [[0, 2], [3, 0]]}),
        ({"terminal": pd.Series([1], index=[0])}, {"terminal": [1]}),
    ],
)
def test_a_pandas_object_is_aligned_by_its_index(indexed, positional):
    expected = solve_bounds(build_evaluation(*TWO_STATES, **positional))
    assert solve_bounds(build_evaluation(*TWO_STATES, **indexed)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("target", [0, 1]),
        ("target", [[1, 0], [0, 1]]),
        ("behavior", [[0.5, 0.5]] * 2),
        ("rewards", [1, 2]),
        ("initial", [0, 1]),
        ("radius", [0.1, 0.2]),
        ("possible", np.ones((2, 2, 2))),
        ("states", [0, 1]),
        ("terminal", [1]),
        ("metric", [[0, 1], [1, 0]]),
    ],
)
def test_masked_entries_are_rejected(name, value):
    masked = np.ma.array(value)
    masked[(0,) * masked.ndim] = np.ma.masked
    with pytest.raises(dro.InputError, match=f"{name}.*masked"):
        build_evaluation(*TWO_STATES, **{name: masked})


def test_bins_have_edges_for_a_policy_and_midpoints_for_a_metric():
    rng = np.random.default_rng(0)
    rows = {
        "age": rng.uniform(0, 40, 400),
        "action": rng.integers(2, size=400),
        "episode": np.arange(400) // 10,
    }
    log = dro.read_log(rows, state="age", bins=[10, 20, 30])
    arguments = {"rewards": lambda state: state.mid, "radius": 0.5, "metric": "cityblock"}
    by_edges = dro.OffPolicyEvaluation(log, lambda state: int(state.left >= 20), 0.9, **arguments)
    coordinates = dict(zip(log.states, [5, 15, 25, 35], strict=True))
    by_table = dro.OffPolicyEvaluation(
        log, dict(zip(log.states, [0, 0, 1, 1], strict=True)), 0.9, coordinates=coordinates, **arguments
    )
    assert solve_bounds(by_edges) == pytest.approx(solve_bounds(by_table))

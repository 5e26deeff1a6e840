"""How rows become transitions: termination, censoring and unobserved states. Expected values are exact."""

import pandas as pd
import pytest

import dro_lp as dro


def solve_rows(columns, rows, **arguments):
    frame = pd.DataFrame(rows, columns=columns.split())
    frame["action"] = frame.get("action", "go")
    defaults = {"target": lambda state: "go", "discount": 0.5, "radius": 0, "normalize": False}
    problem = dro.OffPolicyEvaluation(dro.read_log(frame), **defaults | arguments)
    assert problem.verify().ok
    return problem.solve()


def approximate_bounds(result):
    return pytest.approx((result.lower, result.upper), abs=1e-12)


def test_a_censored_last_row_counts_as_nonterminal():
    rows = [(1, "a", False), (1, "a", True), (2, "a", False), (2, "a", False)]
    result = solve_rows("episode state terminated", rows, rewards=1)
    assert approximate_bounds(result) == (1 / (1 - 0.5 * 3 / 4),) * 2
    assert "without a successor (1) count" in str(result)


def test_a_fully_censored_pair_may_lead_to_any_nonterminal_state():
    rows = [(1, "a", False), (2, "b", True)]
    arguments = {"rewards": {"a": 1, "b": 10}, "initial": {"a": 1}}
    assert approximate_bounds(solve_rows("episode state terminated", rows, **arguments)) == (2, 6)
    assert solve_rows("episode state terminated", rows, **arguments, radius=1).lower == pytest.approx(1)


def test_without_termination_a_censored_row_gives_only_its_reward():
    rows = [(1, "a", 0), (1, "a", 0), (1, "a", 3)]
    assert approximate_bounds(solve_rows("episode state reward", rows)) == (2, 2)


def test_a_truncated_row_is_an_ordinary_transition():
    rows = [("a", "a", False, True)]
    assert approximate_bounds(solve_rows("state next_state terminated truncated", rows, rewards=1)) == (2, 2)


def test_termination_is_possible_even_if_never_logged():
    rows = [("a", "a", False)]
    assert solve_rows("state next_state terminated", rows, rewards=1, radius=0.5).lower == pytest.approx(
        4 / 3
    )
    by_next_state = solve_rows("state next_state terminated", rows, rewards=lambda s, a, x: 1, radius=0.5)
    assert by_next_state.lower == pytest.approx(4 / 3)


def test_a_reward_function_may_name_types_that_exist_only_for_a_type_checker():
    def reward(state: Unimported, action: str) -> float:  # noqa: F821
        return 1

    assert approximate_bounds(solve_rows("episode state next_state", [(1, "a", "a")], rewards=reward)) == (
        2,
        2,
    )


def test_terminating_in_a_state_with_outgoing_rows_does_not_make_it_terminal():
    rows = [(1, "a", "b", True), (2, "a", "b", False), (2, "b", "b", False)]
    result = solve_rows(
        "episode state next_state terminated", rows, rewards=lambda s, a, x: {"a": 0, "b": 4}[x]
    )
    assert approximate_bounds(result) == (4 + 0.5 * 0.5 * 8,) * 2


def test_rows_that_start_in_a_terminal_state_are_counted_in_the_report():
    rows = [(1, "a"), (1, "z"), (2, "a"), (2, "z")]
    result = solve_rows("episode state", rows, rewards={"a": 5}, terminal=["z"], target={"a": "go"})
    assert approximate_bounds(result) == (5, 5)
    assert "start in a terminal state (2)" in str(result)


def test_an_inferred_terminal_reward_is_collected_once():
    rows = [(1, "a", "a", 0, False), (1, "a", "won", 1, True), (2, "a", "lost", 0, True)]
    result = solve_rows("episode state next_state reward terminated", rows, radius=9, discount=0.999)
    assert approximate_bounds(result) == (0, 1)
    assert "inferred" in str(result)


def test_an_unlogged_action_may_lead_to_an_unobserved_state():
    rows = [(1, "a", "go", "b", 1), (1, "b", "go", "b", 1)]
    arguments = {"target": {"a": "jump", "b": "go"}, "reward_range": (-1, 1)}
    columns, stay = "episode state action next_state reward", {"a": ["b"], "b": ["b"]}
    result = solve_rows(columns, rows, **arguments, possible=lambda s, a, x: x in stay[s])
    assert approximate_bounds(result) == (-2, 2)
    assert dro.ELSEWHERE in [row["next_state"] for row in result.sides["lower"].transitions()]
    assert result.sides["lower"].share_without_data == pytest.approx(1)
    assert result.widest_pairs()[0] == {"state": "a", "action": "jump", "rows": 0, "width": 4, "share": 1}
    assert solve_rows(
        columns, rows, **arguments, possible=lambda s, a, x: x in stay[s], states=["a", "b"]
    ).lower == pytest.approx(0)


def test_a_one_step_log_needs_no_episodes():
    rows = [("a", "go", 1), ("a", "go", 3), ("a", "stop", 9), ("b", "go", 6)]
    assert (
        approximate_bounds(solve_rows("state action reward", rows, discount=0)) == (0.75 * 2 + 0.25 * 6,) * 2
    )
    with pytest.raises(dro.InputError, match="discount=0"):
        solve_rows("state action reward", rows)


def test_states_of_several_columns_keep_their_labels():
    frame = pd.DataFrame(
        {"x": [0, 0, 1], "y": [0, 2, 2], "action": "go", "episode": 1, "terminated": [0, 0, 1]}
    )
    log = dro.read_log(frame, state=["x", "y"])
    problem = dro.OffPolicyEvaluation(
        log, lambda s: "go", 0.5, rewards=lambda s, a: s[1], radius=0.1, metric="cityblock"
    )
    assert problem.verify().ok
    assert list(problem.solve().sides["upper"].values) == [(0, 0), (0, 2), (1, 2)]
    assert (0, 2) in problem.value_model("upper").value

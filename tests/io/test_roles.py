"""A column that changes the meaning of a log is used or rejected, never ignored."""

import numpy as np
import pandas as pd
import pytest

import dro_lp as dro
from tests.io.reference import assert_counts, count_moves, drop_columns, simulate_rows

ROWS = simulate_rows(5, episodes=40)
NAMES = {
    "Gymnasium": {
        "state": "observation",
        "next_state": "next_observation",
        "terminated": "is_terminated",
        "truncated": "TimeLimit.truncated",
    },
    "D4RL": {
        "state": "observations",
        "action": "actions",
        "reward": "rewards",
        "next_state": "next_observations",
        "terminated": "terminals",
        "truncated": "timeouts",
    },
    "Minari": {
        "state": "observations",
        "next_state": "next_observations",
        "terminated": "terminations",
        "truncated": "truncations",
    },
    "RLlib": {
        "state": "obs",
        "next_state": "new_obs",
        "terminated": "terminateds",
        "truncated": "truncateds",
        "episode": "eps_id",
        "step": "t",
    },
}


def simulate_hazard_log(hazard, max_steps):
    """Reward 1 for each step, until termination or a timeout."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(1000):
        for step in range(max_steps):
            terminated = rng.random() < hazard
            rows.append((episode, step, 0, "wait", terminated, step == max_steps - 1 and not terminated))
            if terminated:
                break
    return pd.DataFrame(rows, columns=["episode", "step", "state", "action", "terminated", "truncated"])


def estimate_value(log, **options):
    return dro.OffPolicyEvaluation(log, lambda state: "wait", 0.9, radius=0, **options).solve().estimate


@pytest.mark.parametrize("library", NAMES)
def test_library_column_names_are_recognized(library):
    log = dro.read_log(pd.DataFrame(ROWS).rename(columns=NAMES[library]).sample(frac=1, random_state=0))
    assert_counts(log, ROWS)
    assert log.ignored_columns == ()


def test_timeouts_separate_episodes():
    frame = pd.DataFrame(
        {"state": [0, 1, 1] * 30, "action": 0, "terminated": False, "timeouts": [0, 0, 1] * 30}
    )
    assert count_moves(dro.read_log(frame)) == {(0, 0, 1): 30, (1, 0, 1): 30, (1, 0, None): 30}


@pytest.mark.parametrize(
    ("dropped", "options"), [("terminated", {}), ("terminated", {"terminated": "done"}), ("truncated", {})]
)
def test_done_that_includes_timeouts_is_not_a_termination_there(dropped, options):
    frame = simulate_hazard_log(0.02, 20)
    expected = dro.read_log(frame).transitions()
    frame = frame.assign(done=frame["terminated"] | frame["truncated"]).drop(columns=dropped)
    log = dro.read_log(frame.drop(columns=["episode", "step"]), **options)
    assert log.transitions() == expected
    assert estimate_value(log, rewards=1) == pytest.approx(0.1 / (1 - 0.9 * 0.98), abs=0.03)


def test_termination_at_a_timeout_is_kept_if_other_timeouts_do_not_terminate():
    log = dro.read_log({"state": [0, 1], "action": [0, 0], "done": [0, 1], "truncated": [1, 1]})
    assert log.transition_counts.terminated.tolist() == [False, True]


@pytest.mark.parametrize("spelling", [bool, int, {True: "yes", False: "no"}.get])
@pytest.mark.parametrize("dropped", [[], ["step"]])
def test_unused_flag_on_last_rows_is_rejected(spelling, dropped):
    frame = simulate_hazard_log(0.2, 200).drop(columns=["truncated", *dropped])
    frame["died"] = frame.pop("terminated").map(spelling)
    with pytest.raises(dro.InputError, match=r'"died" that is true only.*terminated="died".*terminated=None'):
        dro.read_log(frame)
    assert dro.read_log(frame, terminated=None).ignored_columns == ("died",)
    value = estimate_value(dro.read_log(frame, terminated="died"), rewards=1)
    assert value == pytest.approx(0.1 / (1 - 0.9 * 0.8), abs=0.01)


def test_negated_flag_and_flag_among_bare_transitions_are_rejected():
    frame = simulate_hazard_log(0.2, 200).drop(columns="truncated")
    with pytest.raises(dro.InputError, match='"alive" that is false only'):
        dro.read_log(frame.assign(alive=~frame["terminated"]).drop(columns="terminated"))
    bare = pd.DataFrame(
        {"state": [0, 1, 2] * 9, "action": 0, "next_state": [1, 2, 3] * 9, "won": [0, 0, 1] * 9}
    )
    with pytest.raises(dro.InputError, match='"won" that is true only'):
        dro.read_log(bare)


def test_unrelated_columns_are_ignored_and_reported():
    frame = pd.DataFrame(drop_columns(ROWS, "terminated", "truncated"))
    frame = frame.assign(
        smoker=frame["episode"] % 2, weekend=frame["step"] == 1, never=False, note="1-2 days"
    )
    frame["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.pop("step") // 2, "D")
    log = dro.read_log(frame)
    assert log.ignored_columns == ("smoker", "weekend", "never", "note", "date")
    assert "Ignored columns: 'smoker', 'weekend'" in str(log)
    one_step = {"episode": range(99), "state": [0] * 99, "action": [0] * 99, "clicked": [0, 0, 1] * 33}
    assert dro.read_log(one_step).ignored_columns == ("clicked",)


@pytest.mark.parametrize(
    ("name", "format_step"),
    [
        ("visited", "2024-01-0{}".format),
        ("visited", "1{}/01/2024 08:00".format),
        ("visited", "Jan {}, 2024".format),
        ("visited", lambda step: pd.Timestamp(2024, 1, step)),
        ("Time", int),
        ("t", float),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_newest_first_log_is_rejected(name, format_step, suffix, tmp_path):
    rows = [
        (episode, format_step(t + 1), "ill" if t else "well", "wait")
        for episode in range(5)
        for t in range(4)
    ]
    frame, path = (
        pd.DataFrame(rows[::-1], columns=["episode", name, "state", "action"]),
        tmp_path / f"log{suffix}",
    )
    frame.to_csv(path) if suffix == ".csv" else frame.to_parquet(path)
    with pytest.raises(dro.InputError, match=f'"{name}" decreases.*step="{name}".*step=None'):
        dro.read_log(path)
    assert estimate_value(dro.read_log(path, step=name), rewards={"well": 1, "ill": 0}) == pytest.approx(0.1)
    assert ("ill", "wait", "well") in count_moves(dro.read_log(path, step=None))


def test_time_reversal_is_found_across_missing_dates(save):
    with pytest.raises(dro.InputError, match='row 4: the unused column "date" decreases'):
        dro.read_log(save("episode,state,action,date\n1,a,x,2024-01-05\n1,a,x,\n1,a,x,2024-01-03\n"))


def test_count_equals_repeating_the_rows():
    frame = pd.DataFrame(drop_columns(ROWS, "episode", "step", "truncated"))
    counts = np.random.default_rng(0).integers(0, 40, len(frame))
    actual, expected = (
        dro.read_log(frame.assign(count=counts)),
        dro.read_log(frame.loc[frame.index.repeat(counts)]),
    )
    assert actual.transitions() == expected.transitions()
    assert actual.starts is None
    for name in ("mean", "squares", "low", "high"):
        values = [getattr(log.transition_counts.rewards, name) for log in (actual, expected)]
        assert values[0] == pytest.approx(values[1])


def test_split_divides_counts():
    log = dro.read_log({"state": [0, 0], "action": [0, 0], "next_state": [0, 1], "count": [9500, 500]})
    first, second = log.split(0.3)
    assert first.transition_counts.count == pytest.approx([2850, 150], rel=0.2)
    assert (first + second).transitions() == log.transitions()


def test_ambiguous_count_must_be_named():
    frame = pd.DataFrame({"episode": [1, 1, 2], "state": [0, 1, 0], "action": 0, "count": [3, 3, 2]})
    for name in ("count", "sample_weight"):
        with pytest.raises(dro.InputError, match=f'count="{name}".*count=None'):
            dro.read_log(frame.rename(columns={"count": name}))
    log = dro.read_log(frame, count="count")
    assert (log.rows, log.starts.tolist(), dro.read_log(frame, count=None).rows) == (8, [5, 0], 3)
    assert dro.read_log(frame, state=["state", "count"]).rows == 3
    with pytest.raises(dro.InputError, match="row 2: count changes within an episode"):
        dro.read_log(frame.assign(count=[3, 4, 2]), count="count")


def test_logged_cost_is_minimized():
    frame = pd.DataFrame({"state": 0, "action": ["cheap", "expensive"] * 50, "cost": [10, 100] * 50})
    best = dro.PolicyOptimization(dro.read_log(frame), 0, radius=0).solve()
    assert (best.policy[0], best.estimate) == ({"cheap": 1}, pytest.approx(10))
    both = frame.assign(reward=1)
    with pytest.raises(dro.InputError, match="cost=None or reward=None"):
        dro.read_log(both)
    choices = [{"cost": "cost"}, {"reward": None}, {"reward": "reward"}, {"cost": None}]
    assert [dro.read_log(both, **choice).has_costs for choice in choices] == [True, True, False, False]
    with pytest.raises(dro.InputError, match="Only one of the two logs"):
        dro.read_log(frame) + dro.read_log(both, cost=None)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, "Float32", "float32[pyarrow]"])
def test_narrow_float_reward_at_its_bound(dtype):
    log = dro.read_log(
        pd.DataFrame({"state": 0, "action": 0, "reward": pd.Series([0, 0.1] * 50, dtype=dtype)})
    )
    assert log.transition_counts.rewards.high.tolist() == [0.1]
    assert dro.OffPolicyEvaluation(log, {0: 0}, 0, reward_range=(0, 0.1)).solve().estimate == pytest.approx(
        0.05
    )


@pytest.mark.parametrize(
    ("role", "value"),
    [("propensity", 0), ("propensity", 1.5), ("target_probability", -0.1), ("count", -1), ("cluster", None)],
)
def test_invalid_values_are_rejected(role, value):
    with pytest.raises(dro.InputError, match=f"row 2: {role} is"):
        dro.read_log({"state": [0, 0], "action": [0, 1], role: [1, value]})


@pytest.mark.parametrize("batch_size", [6, 10_000])
def test_optional_columns_replay_with_their_rows(batch_size):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(ROWS)[["episode", "step", "action", "reward"]]
    frame = frame.assign(
        age=rng.normal(size=len(frame)),
        action_logp=-rng.random(len(frame)),
        target_probability=rng.random(len(frame)),
        customer="c" + (frame["episode"] % 7).astype(str),
    )
    options = {"state": "age", "bins": [0], "cluster": "customer", "batch_size": batch_size}
    log = dro.read_log(frame.sample(frac=1, random_state=0), **options)
    replayed = pd.concat(
        pd.DataFrame(
            {"episode": batch.episode_id[batch.episode], "step": batch.step, "age": batch.raw_values["age"]}
            | {"propensity": batch.propensity, "target": batch.target_probability, "cluster": batch.cluster}
            | {"is_positive": [state.left == 0 for state in log.states.take(batch.state)]}
        )
        for batch in log.iterate_batches()
    ).sort_values(["episode", "step"], ignore_index=True)
    assert replayed[["episode", "step", "age"]].equals(frame[["episode", "step", "age"]])
    assert replayed["is_positive"].equals(frame["age"] >= 0)
    assert replayed["propensity"].equals(np.exp(frame["action_logp"]))
    assert replayed["target"].equals(frame["target_probability"])
    assert len(set(zip(replayed["cluster"], frame["customer"], strict=True))) == log.cluster_count == 7


def test_clusters_span_added_logs_and_stay_whole_in_a_split():
    first, second = (
        dro.read_log({"action": [0] * 40, "reward": [*ids] * 10, "cluster": [*ids] * 10})
        for ids in ([1, 2, 3, 4], [3, 4, 5, 6])
    )
    log = first + second
    assert log.cluster_count == 6
    assert all((batch.cluster + 1 == batch.reward).all() for batch in log.iterate_batches())
    parts = [{reward for batch in part.iterate_batches() for reward in batch.reward} for part in log.split()]
    assert (len(parts[0]), len(parts[1]), parts[0] & parts[1]) == (3, 3, set())


def test_logging_order_follows_timestamps():
    days = pd.to_datetime(["2024-03-01", "2024-03-02", "2024-01-01", "2024-01-02"])
    log = dro.read_log({"episode": [1, 1, 2, 2], "step": days, "action": [0] * 4}, state=None)
    assert log.has_timestamps
    assert next(log.iterate_batches()).order == pytest.approx([2 / 3, 1, 0, 1 / 3])


def test_bandit_log_needs_no_state():
    frame = pd.DataFrame({"action": ["a", "b"] * 5, "reward": [1, 0] * 5})
    with_features = frame.assign(ward="icu")
    for ambiguous in (with_features, frame.assign(step=range(10), pscore=0.5)):
        with pytest.raises(dro.InputError, match=r'no column "state".*state=None'):
            dro.read_log(ambiguous)
    logs = (
        dro.read_log(frame),
        dro.read_log(with_features, state=None),
        dro.read_log(with_features.assign(pscore=0.5)),
    )
    for log in logs:
        assert count_moves(log) == {(0, "a", None): 5, (0, "b", None): 5}
        target = pd.DataFrame({"action": ["a", "b"], "probability": [0.3, 0.7]})
        assert dro.OffPolicyEvaluation(log, target, 0, radius=0).solve().estimate == pytest.approx(0.3)

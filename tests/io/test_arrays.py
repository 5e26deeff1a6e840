"""Logs as reinforcement-learning tools hold them, against the same rows in a data frame."""

import pickle
from collections import namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import dro_lp as dro
from tests.io.reference import count_moves, get_contents

EDGES = [-0.5, 0.5]
Step = namedtuple("Step", ["obs", "action", "reward", "next_obs", "terminated", "truncated"])


def simulate_episodes():
    """Minari's layout: one more observation than actions."""
    rng = np.random.default_rng(0)
    for index, length in enumerate(rng.integers(1, 9, 30)):
        is_last = np.arange(length) == length - 1
        yield {
            "id": index,
            "observations": rng.normal(size=(length + 1, 2)).astype(np.float32),
            "actions": rng.integers(3, size=length),
            "rewards": rng.random(length),
            "terminations": is_last & (index % 2 == 0),
            "truncations": is_last & (index % 2 == 1),
            "infos": {},
        }


EPISODES = list(simulate_episodes())
STEPS = [
    [
        Step(*values)
        for values in zip(
            episode["observations"][:-1],
            *(episode["actions"], episode["rewards"], episode["observations"][1:]),
            *(episode["terminations"], episode["truncations"]),
            strict=True,
        )
    ]
    for episode in EPISODES
]
FLAT = [step for steps in STEPS for step in steps]
D4RL_NAMES = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts"]
D4RL = dict(zip(D4RL_NAMES, map(np.array, zip(*FLAT, strict=True)), strict=True))
SOURCES = {
    "dict of arrays": lambda path: D4RL | {"metadata": {"algorithm": "SAC", "weights": np.zeros(3)}},
    "dict of lists": lambda path: {name: array.tolist() for name, array in D4RL.items()},
    "column vectors": lambda path: (
        D4RL | {"actions": D4RL["actions"][:, None], "rewards": D4RL["rewards"][:, None]}
    ),
    "npz": lambda path: np.savez_compressed(path / "log.npz", **D4RL) or path / "log.npz",
    "episode dicts": lambda path: EPISODES,
    "episode generator": lambda path: (SimpleNamespace(**episode) for episode in EPISODES),
    "episode dataclasses": lambda path: [
        make_dataclass("Episode", episode)(**episode) for episode in EPISODES
    ],
    "scalar flags": lambda path: [
        episode | {name: bool(episode[name][-1]) for name in ("terminations", "truncations")}
        for episode in EPISODES
    ],
    "lists of steps": lambda path: STEPS,
    "lists of step dicts": lambda path: [[step._asdict() for step in steps] for steps in STEPS],
    "steps": lambda path: FLAT,
    "pandas": lambda path: pd.DataFrame(FLAT),
    "polars": lambda path: pl.DataFrame(D4RL),
    "parquet": lambda path: pd.DataFrame(FLAT).to_parquet(path / "log.parquet") or path / "log.parquet",
    "json lines": lambda path: pl.DataFrame(D4RL).write_ndjson(path / "log.jsonl") or path / "log.jsonl",
}


def read_scalar_columns(**options):
    rows = [(*step.obs, *step.next_obs, *step[1:3], *step[4:]) for step in FLAT]
    columns = ["x", "y", "next_x", "next_y", "action", "reward", "terminated", "truncated"]
    return dro.read_log(pd.DataFrame(rows, columns=columns), **{"state": ["x", "y"]} | options)


@pytest.mark.parametrize("name", SOURCES)
def test_vector_observations_match_scalar_columns(name, tmp_path):
    log = dro.read_log(SOURCES[name](tmp_path), bins=EDGES)
    assert get_contents(log) == get_contents(read_scalar_columns(bins=EDGES))
    assert (log.rows, log.starts.sum()) == (len(FLAT), 30)


@pytest.mark.parametrize(
    ("options", "scalar_options"),
    [
        ({"bins": 3}, {"bins": 3}),
        ({"bins": {"observations": 3}}, {"bins": 3}),
        ({"bins": [[0], [-1, 1]]}, {"bins": {"x": [0], "y": [-1, 1]}}),
        ({"bins": {"observations[0]": 2, "observations[1]": [1]}}, {"bins": {"x": 2, "y": [1]}}),
        ({"state": "observations[1]", "bins": [0]}, {"state": "y", "bins": [0]}),
    ],
)
def test_bins_by_coordinate(options, scalar_options):
    log = dro.read_log(D4RL, **options)
    assert get_contents(log) == get_contents(read_scalar_columns(**scalar_options))
    assert log.ignored_columns == ()


def test_vectors_without_bins_are_tuples():
    log = dro.read_log([{"obs": np.array([[0, 1], [2, 3]]), "action": [0]}])
    assert count_moves(log) == {((0, 1), 0, (2, 3)): 1}


def test_action_argument_distinguishes_steps_from_episodes():
    steps = [{"cell": (0, 1), "move": "up"}, {"cell": (0, 2), "move": "down"}]
    episodes = [{"cell": [0, 1], "move": ["up", "down"]}]
    assert dro.read_log(steps, state="cell", action="move").states == [(0, 1), (0, 2)]
    assert (0, "up", 1) in count_moves(dro.read_log(episodes, state="cell", action="move"))


def test_structured_array_and_binary_columns():
    assert dro.read_log(np.array([(3, b"go")], [("state", int), ("action", "S2")])).actions == ["go"]
    frame = pl.DataFrame({"state": [b"a", b"b"], "action": 0, "episode": b"\xff", "image": b"\xfe"})
    assert set(count_moves(dro.read_log(frame))) == {("a", 0, "b"), ("b", 0, None)}


def test_dict_observations():
    episode = {"observations": {"cell": [0, 1, 2], "goal": [2, 2, 2]}, "actions": [0, 1]}
    log = dro.read_log([episode], state=["observations.cell", "observations.goal"])
    assert count_moves(log) == {((0, 2), 0, (1, 2)): 1, ((1, 2), 1, (2, 2)): 1}


def test_gymnasium_rollouts():
    environment, episodes = pytest.importorskip("gymnasium").make("CartPole-v1", max_episode_steps=15), []
    environment.action_space.seed(0)
    for seed in range(20):
        observation, steps = environment.reset(seed=seed)[0], []
        while not steps or not (steps[-1].terminated or steps[-1].truncated):
            action = environment.action_space.sample()
            next_observation, reward, terminated, truncated, _ = environment.step(action)
            steps.append(Step(observation, action, reward, next_observation, terminated, truncated))
            observation = next_observation
        episodes.append(steps)
    log = dro.read_log(episodes, bins=3)
    assert (log.rows, log.starts.sum(), len(log.states[0])) == (sum(map(len, episodes)), 20, 4)
    counts = log.transition_counts
    assert counts.count[counts.terminated].sum() == sum(steps[-1].terminated for steps in episodes) > 0


def test_series_align_by_index_and_masked_entries_are_missing():
    state, action = pd.Series({"a": 0, "b": 1}), pd.Series({"b": "y", "a": "x"})
    assert set(count_moves(dro.read_log({"state": state, "action": action}))) == {
        (0, "x", None),
        (1, "y", None),
    }
    with pytest.raises(dro.InputError, match="row 2: reward is missing"):
        dro.read_log({"state": [0, 0], "action": [0, 0], "reward": np.ma.masked_equal([1, -999], -999)})
    with pytest.raises(dro.InputError, match="row 3: rewards is missing"):
        dro.read_log(
            [{"actions": [0, 0], "rewards": np.ma.masked_equal([value, 1], -999)} for value in (1, -999)]
        )


def test_log_does_not_share_memory_with_its_source():
    arrays = {"state": np.arange(4), "action": np.zeros(4, np.int8), "reward": np.ones(4)}
    log = dro.read_log(arrays)
    arrays["reward"][:] = 5
    assert (
        next(log.iterate_batches()).reward.tolist() == log.transition_counts.rewards.mean.tolist() == [1] * 4
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({}, {}, "has no arrays"),
        ({"state": [0, 1, 2, 3], "action": [0, 1]}, {}, "Expected 2 entries in 'state'"),
        ({"action": [0, 1], "reward": [1]}, {}, "Expected 2 entries in 'reward'"),
        ({"state": [], "action": []}, {}, "no rows"),
        ([{"action": [0], "reward": [1]}, {"action": [0]}], {}, "'reward' in every episode"),
        ([{"action": [0.5, 0.1], "reward": 1}], {}, "one 'reward' for each action"),
        ([[(0, 1, 2)]], {}, "named tuples"),
        ({"state": [[0, 1], [0]], "action": [0, 0]}, {"bins": 2}, r"row 2: state\[0\] is missing"),
        ({"state": np.zeros((2, 84, 84)), "action": [0, 0]}, {"bins": 2}, "coordinates of state.*7,056"),
        (D4RL, {"bins": [[0], [0], [0]]}, "edges for 2 state columns"),
        ({"action": [0]}, {"bins": 2}, "no state column"),
    ],
)
def test_invalid_arrays_are_rejected(source, options, message):
    with pytest.raises(dro.InputError, match=message):
        dro.read_log(source, **options)


def test_npz_with_pickled_objects_is_rejected(tmp_path):
    np.savez(tmp_path / "log.npz", state=np.array([{}], object), action=[0])
    with pytest.raises(dro.InputError, match="cannot be read"):
        dro.read_log(tmp_path / "log.npz")


def test_bin_labels_are_strings_with_edges():
    log = pickle.loads(
        pickle.dumps(dro.read_log({"state": [-5, 0, 2.5, 99], "action": [0] * 4}, bins=[0, 2.5, 10]))
    )
    assert {label: (label.left, label.mid, label.right) for label in log.states} == {
        "[-inf, 0)": (-np.inf, -1.25, 0),
        "[0, 2.5)": (0, 1.25, 2.5),
        "[2.5, 10)": (2.5, 6.25, 10),
        "[10, inf)": (10, 13.75, np.inf),
    }


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_quantile_bins_have_equal_counts_and_are_reusable(scale):
    first, second = (
        {"state": values, "action": 0}
        for values in scale * np.random.default_rng(0).lognormal(size=(2, 1000))
    )
    log = dro.read_log(first, bins=8, bin_strategy="quantile")
    assert log.starts == pytest.approx([125] * 8, abs=1)
    other = dro.read_log(second, bins=log.bins)
    expected = np.histogram(second["state"], [-np.inf, *log.bins["state"], np.inf])[0]
    assert [
        count for _, count in sorted(zip([state.left for state in other.states], other.starts, strict=True))
    ] == expected.tolist()
    assert (log + other).rows == 2000


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0] * 9 + [1], ["[-inf, 1)", "[1, inf)"]),
        ([3, 3], ["[-inf, inf)"]),
        (np.float32([0, 0.7]), ["[-inf, 0.7)", "[0.7, inf)"]),
    ],
)
def test_quantile_bins_with_ties(values, expected):
    log = dro.read_log({"state": values, "action": 0}, bins=4, bin_strategy="quantile")
    assert log.states == expected == dro.read_log({"state": values, "action": 0}, bins=log.bins).states

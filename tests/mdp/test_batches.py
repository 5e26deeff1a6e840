"""Replayed batches against the data frame of the same rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import dro_lp as dro

POLICY = np.full((4, 2), 0.5)


def build_mdp(states=("well", "ill", "007", "gone")):
    transitions = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))
    return dro.MDP(transitions, [1, 2, 3, 4], states=states, terminal=[states[3]], noise=0.5)


def replay(log):
    frames = [
        pd.DataFrame(
            {
                "episode": batch.episode_id[batch.episode],
                "step": batch.step,
                "state": log.states.take(batch.state),
                "action": log.actions.take(batch.action),
                "reward": batch.reward,
                "next_state": log.states.take(batch.next_state),
                "terminated": batch.terminated,
                "hash": batch.episode_hash[batch.episode],
                "order": batch.order,
                "follows_previous": batch.follows_previous,
            }
        )
        for batch in log.iterate_batches()
    ]
    return pd.concat(frames, ignore_index=True)


def test_simulated_log_replays_whole_episodes():
    rows = build_mdp().sample(POLICY, 40_000, 6)
    log, expected = pickle.loads(pickle.dumps(rows.to_log())), rows.to_frame()
    actual = replay(log)
    assert len(list(log.iterate_batches())) > 1
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert actual["follows_previous"].equals(expected["step"] > 0)
    assert actual["hash"].nunique() == 40_000


def test_sum_replays_both_logs_under_the_merged_labels():
    samples = build_mdp().sample(POLICY, 30, 6), build_mdp(("z", "ill", "a", "gone")).sample(POLICY, 50, 6)
    actual = replay(samples[0].to_log() + samples[1].to_log())
    expected = pd.concat([rows.to_frame() for rows in samples], ignore_index=True)
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert actual["hash"].nunique() == 80
    assert actual["order"].to_numpy() == pytest.approx(np.arange(len(expected)) / len(expected))


def test_split_replays_disjoint_whole_episodes():
    rows = build_mdp().sample(POLICY, 50, 6)
    expected = rows.to_frame()
    parts = [replay(part) for part in rows.to_log().split(0.3)]
    assert [part["episode"].nunique() for part in parts] == [15, 35]
    actual = pd.concat(parts).sort_values(["episode", "step"], ignore_index=True)
    pd.testing.assert_frame_equal(actual[expected.columns], expected)


def test_log_from_counts_has_no_rows():
    log = dro.Log.from_counts(np.ones((2, 1, 2)))
    assert not log.has_rows
    with pytest.raises(dro.InputError, match="only counts"):
        log.iterate_batches()

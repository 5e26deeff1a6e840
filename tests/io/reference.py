"""Random logs, and their expected counts, computed one row at a time."""

import csv
import io
import random
from collections import Counter, defaultdict
from statistics import fmean, pvariance

import pytest

STATES = ["007", "7", "NA", "Süd, 2", 'say "hi"', "=1+1", "España", "1.10", "1.1"]


def simulate_rows(seed, episodes=12, states=STATES, actions=("keep", "go on")):
    """Episodes of unequal length with gaps in their ids. Each is terminated, truncated or just stops."""
    rng, rows = random.Random(seed), []
    for episode in sorted(rng.sample(range(10 * episodes), episodes)):
        state, length, end_type = rng.choice(states), rng.randint(1, 8), rng.randrange(3)
        for step in range(length):
            next_state, is_last = rng.choice(states), step == length - 1
            rows.append(
                {"episode": episode, "step": step, "state": state, "action": rng.choice(actions)}
                | {
                    "reward": rng.choice([0.0, -2.5, 1234.75, round(rng.random(), 2)]),
                    "next_state": next_state,
                }
                | {"terminated": is_last and end_type == 1, "truncated": is_last and end_type == 2}
            )
            state = next_state
    return rows


def drop_columns(rows, *names):
    return [{name: cell for name, cell in row.items() if name not in names} for row in rows]


def map_columns(rows, **changes):
    return [
        row | {name: change(row[name]) for name, change in changes.items() if name in row} for row in rows
    ]


def shuffle_rows(rows, seed=0):
    return random.Random(seed).sample(rows, len(rows))


def format_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def compute_expected_counts(rows):
    """The rewards of each transition, and the first states, for rows with an episode and a step."""
    rows_by_key = {(row["episode"], row["step"]): row for row in rows}
    rewards, first = defaultdict(list), {}
    for (episode, step), row in sorted(rows_by_key.items()):
        first.setdefault(episode, row["state"])
        successor_row = (
            {} if row["terminated"] or row["truncated"] else rows_by_key.get((episode, step + 1), {})
        )
        successor = row.get("next_state", successor_row.get("state"))
        rewards[row["state"], row["action"], successor, row["terminated"]].append(row["reward"])
    return rewards, Counter(first.values())


def assert_counts(log, rows):
    rewards, first = compute_expected_counts(rows)
    keys = [row[:4] for row in log.transitions().rows]
    assert len(keys) == len(rewards)
    assert set(keys) == set(rewards)
    groups, logged = [rewards[key] for key in keys], log.transition_counts.rewards
    assert log.transition_counts.count.tolist() == list(map(len, groups))
    assert (logged.low.tolist(), logged.high.tolist()) == (list(map(min, groups)), list(map(max, groups)))
    assert logged.mean.tolist() == pytest.approx(list(map(fmean, groups)), rel=1e-12)
    assert logged.squares.tolist() == pytest.approx(
        [pvariance(group) * len(group) for group in groups], rel=1e-9
    )
    assert {state: n for state, n in zip(log.states, log.starts, strict=True) if n} == first


def count_moves(log):
    return {row[:3]: row[4] for row in log.transitions().rows}


def get_contents(log):
    """Everything that a log holds, to the last bit."""
    rewards = [column.tolist() for column in vars(log.transition_counts.rewards).values()]
    return list(log.states), list(log.actions), log.transitions().rows, rewards, log.starts.tolist()

"""Small random problems with ties, zeros, unobserved pairs and states at distance 0."""

import numpy as np
import pandas as pd

import dro_lp as dro


def make_random_problem(seed, states=None):
    """Counts, and the arguments of OffPolicyEvaluation as arrays."""
    rng = np.random.default_rng(seed)
    states, actions = states or int(rng.integers(1, 7)), int(rng.integers(1, 4))
    shape = states, actions, states
    counts = rng.integers(1, 9, shape) * (rng.random(shape) < min(0.6, 4 / states))
    counts *= rng.random((states, actions, 1)) < rng.choice([0.8, 1])
    target = rng.random((states, actions)) * (rng.random((states, actions)) < 0.7)
    target[np.arange(states), rng.integers(actions, size=states)] += 0.5
    arguments = {
        "target": target / target.sum(axis=1, keepdims=True),
        "rewards": rng.integers(-3, 6, shape[: rng.integers(2, 4)]).astype(float),
        "initial": rng.dirichlet(np.ones(states)),
        "discount": float(rng.choice([0, 0.5, 0.9, 0.99])),
        "radius": float(rng.choice([0, 0.01, 0.1, 0.4, 50])),
    }
    if rng.random() < 0.5:
        coordinates = rng.integers(0, max(4, states // 2), (states, 2))
        arguments["metric"] = np.abs(coordinates[:, None] - coordinates).sum(axis=2).astype(float)
    if rng.random() < 0.4:
        arguments["possible"] = (counts > 0) | (rng.random(shape) < 0.5) | np.eye(states, dtype=bool)[:, None]
    if states > 1 and rng.random() < 0.3:
        arguments["terminal"] = [states - 1]
    return counts, arguments


def make_random_log(seed):
    """A short log of episodes, with rewards and with any of the optional columns, and a policy for it."""
    rng = np.random.default_rng(seed)
    states, actions, size = rng.integers(1, 6), rng.integers(1, 4), rng.choice([4, 20, 200])
    path = rng.integers(states, size=size + 1)
    rows = pd.DataFrame(
        {"state": path[:-1], "action": rng.integers(actions, size=size), "next_state": path[1:]}
    )
    rows["reward"] = rng.integers(0, 4, size) * (rng.random(size) < rng.choice([0, 0.2, 1]))
    is_last = (rng.random(size) < 0.25) & (rows.index > 0)
    rows["episode"], rows["terminated"] = is_last.cumsum() - is_last, is_last & (rng.random(size) < 0.7)
    rows = rows.drop(columns=[name for name in ("next_state", "terminated") if rng.random() < 0.5])
    arguments = {"discount": rng.choice([0, 0.9, 0.99]), "reward_range": (0, 3)}
    arguments |= {"metric": "cityblock"} if rng.random() < 0.3 else {}
    return dro.read_log(rows), rng.dirichlet(np.ones(actions), states), arguments


def build_evaluation(counts, arguments, **changes):
    return dro.OffPolicyEvaluation(dro.Log.from_counts(counts), **arguments | changes)


def solve_bounds(problem, method="fixed_point", **options):
    result = problem.solve(method, **options)
    return result.lower, result.upper


TWO_STATES = (
    np.array([[[6, 2], [1, 3]], [[2, 2], [0, 5]]]),
    {
        "target": [[0.25, 0.75], [1, 0]],
        "rewards": [[1, 2], [4, 0]],
        "initial": [0.5, 0.5],
        "discount": 0.9,
        "radius": 0.1,
    },
)


def make_mixed_magnitude_problem(seed):
    """A random problem in which a few rewards, counts or distances are up to 1e15 times the rest."""
    rng = np.random.default_rng([seed, 1])
    counts, arguments = make_random_problem(seed, states=int(rng.integers(2, 7)))
    rewards = arguments["rewards"] + rng.random(arguments["rewards"].shape) * rng.integers(2)
    outlier = rng.choice([-1, 1]) * 10.0 ** rng.choice([6, 9, 12, 15, -12])
    state = rng.integers(len(counts))
    if rng.random() < 0.4:
        rewards[rng.random(rewards.shape) < 0.15] = outlier
    elif rewards.ndim == 3 and rng.random() < 0.5:
        rewards[..., state] = outlier
    else:
        rewards[state] = outlier
    if rng.random() < 0.5:
        # The outlier's state is reached only through the ball, or not at all.
        counts[..., state] *= np.arange(len(counts))[:, None] == state
        arguments["initial"] = np.eye(len(counts))[state - 1]
    if rng.random() < 0.2:
        counts = counts * np.where(rng.random(counts.shape) < 0.2, 1e9, 1)
    if "metric" in arguments and rng.random() < 0.3:
        is_far = np.arange(len(counts)) == rng.integers(len(counts))
        arguments["metric"] += 1e9 * (is_far[:, None] != is_far)
    # These radii never end exactly on a breakpoint, where the problem itself would be ill-conditioned.
    radius = rng.choice([0, 1.1e-7, 0.0137, 0.4321, 51.3])
    return counts, arguments | {"rewards": rewards, "radius": float(radius)}

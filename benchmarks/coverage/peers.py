"""The usual 95% intervals, on the same rows. docs/coverage.md lists what else they are given."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import t as student

from benchmarks.coverage.problems import Problem
from dro_lp.mdp.simulation import SimulatedRows

RESAMPLES = 200


def _accumulate(row: np.ndarray, column: np.ndarray, value: Any, shape: tuple[int, int]) -> csr_array:
    return csr_array((value * np.ones(len(row)), (row, column)), shape)


def bootstrap_model(problem: Problem, rows: SimulatedRows, seed: Any) -> tuple[float, float]:
    """Percentiles of the fitted model's value, over resamples of the episodes."""
    (states, actions), episodes = problem.target.shape, int(rows.episode[-1]) + 1
    outcomes, outcome_index = np.unique(rows.outcome, return_inverse=True)
    transitions = problem.mdp.outcomes.take(outcomes)
    resamples = np.random.default_rng(seed).integers(episodes, size=(RESAMPLES, episodes))
    weights = np.array([np.bincount(resample, minlength=episodes) for resample in resamples])
    counts, reward_sums = (
        weights @ _accumulate(rows.episode, outcome_index, x, (episodes, len(outcomes)))
        for x in (1, rows.reward)
    )
    starts = weights @ _accumulate(
        np.arange(episodes), transitions.state[outcome_index[rows.step == 0]], 1, (episodes, states)
    )
    starts = np.tile(problem.mdp.initial, (RESAMPLES, 1)) if problem.is_balanced else starts / episodes

    pair, indices = transitions.state * actions + transitions.action, np.arange(len(outcomes))
    pair_counts = counts @ _accumulate(indices, pair, 1, (len(outcomes), states * actions))
    policy = 1.0 * problem.target * (pair_counts > 0).reshape(-1, states, actions)
    policy /= policy.sum(axis=2, keepdims=True).clip(1e-300)
    share = (policy.reshape(RESAMPLES, -1) / pair_counts.clip(1))[:, pair]
    rewards = (share * reward_sums) @ _accumulate(indices, transitions.state, 1, (len(outcomes), states))
    probabilities, cell = (
        problem.discount * share * counts * ~transitions.terminated,
        transitions.state * states + transitions.next_state,
    )

    values = []
    for start, reward, probability in zip(starts, rewards, probabilities, strict=True):
        kernel, value = np.bincount(cell, probability, states**2).reshape(states, states), reward
        if problem.horizon:
            for _ in range(problem.horizon - 1):
                value = reward + kernel @ value
        elif problem.discount:
            value = np.linalg.solve(np.eye(states) - kernel, reward)
        values.append(start @ value / _sum_discounts(problem))
    return tuple(np.quantile(values, [0.025, 0.975]))


def _sum_discounts(problem: Problem) -> float:
    return (
        sum(problem.discount**t for t in range(problem.horizon))
        if problem.horizon
        else 1 / (1 - problem.discount)
    )


def compute_truncated_value(problem: Problem) -> float:
    """Importance sampling uses only the logged steps, so its truth is the value of those."""
    total = problem.mdp.value(problem.target, problem.discount, horizon=problem.steps, normalize=False)
    return total / _sum_discounts(problem)


def _compute_returns(problem: Problem, rows: SimulatedRows) -> np.ndarray:
    """Each episode's per-decision importance-sampled return."""
    pair = problem.mdp.outcomes.state[rows.outcome], problem.mdp.outcomes.action[rows.outcome]
    ratios, rewards = np.zeros((2, rows.episode[-1] + 1, rows.step.max() + 1))
    ratios[rows.episode, rows.step] = problem.target[pair] / problem.behavior[pair]
    rewards[rows.episode, rows.step] = rows.reward
    return (ratios.cumprod(axis=1) * rewards) @ _compute_step_weights(problem)[: ratios.shape[1]]


def _compute_step_weights(problem: Problem) -> np.ndarray:
    return float(problem.discount) ** np.arange(problem.steps) / _sum_discounts(problem)


def compute_t_interval(problem: Problem, rows: SimulatedRows) -> tuple[float, float]:
    returns = _compute_returns(problem, rows)
    margin = student.ppf(0.975, len(returns) - 1) * returns.std(ddof=1) / np.sqrt(len(returns))
    return returns.mean() - margin, returns.mean() + margin


def compute_hoeffding_interval(problem: Problem, rows: SimulatedRows) -> tuple[float, float]:
    """Clipped to the range that the rewards allow, which is nearly always all that is left of it."""
    returns, weights = _compute_returns(problem, rows), _compute_step_weights(problem)
    low, high = min(problem.mdp.reward_range[0], 0), max(problem.mdp.reward_range[1], 0)
    max_ratio = (problem.target / np.where(problem.behavior > 0, problem.behavior, np.inf)).max()
    with np.errstate(over="ignore"):
        span = (high - low) * weights @ max_ratio ** np.arange(1.0, problem.steps + 1)
    margin = span * np.sqrt(np.log(2 / 0.05) / (2 * len(returns)))
    return tuple(
        np.clip([returns.mean() - margin, returns.mean() + margin], *weights.sum() * np.array([low, high]))
    )

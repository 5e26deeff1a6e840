"""Quantities of the true model: its optimal policy, and the width of the efficient normal interval.

Nothing here calls the evaluation code.
"""

from statistics import NormalDist
from typing import Any

import numpy as np

import dro_lp as dro


class Model:
    """Sums over an MDP's outcomes."""

    def __init__(self, mdp: dro.MDP) -> None:
        self.mdp, self.outcomes = mdp, mdp.outcomes
        self.shape = len(mdp.states), len(mdp.actions)
        self.pair = np.ravel_multi_index((self.outcomes.state, self.outcomes.action), self.shape)

    def compute_mean(self, by_outcome: Any) -> np.ndarray:
        """The expectation in each pair."""
        return np.bincount(self.pair, self.outcomes.count * by_outcome, np.prod(self.shape)).reshape(
            self.shape
        )

    def broadcast(self, by_pair: np.ndarray) -> np.ndarray:
        return by_pair.ravel()[self.pair]

    def get_next_values(self, values: np.ndarray) -> np.ndarray:
        return values[self.outcomes.next_state] * ~self.outcomes.terminated

    def build_kernel(self, policy: np.ndarray) -> np.ndarray:
        size, outcomes = self.shape[0], self.outcomes
        probability = self.broadcast(policy) * outcomes.count * ~outcomes.terminated
        return np.bincount(outcomes.state * size + outcomes.next_state, probability, size * size).reshape(
            size, size
        )

    def compute_visits(self, policy: np.ndarray, steps: int) -> np.ndarray:
        """The probability of each state at each step."""
        kernel, layers = self.build_kernel(policy), [self.mdp.initial]
        for _ in range(steps - 1):
            layers.append(layers[-1] @ kernel)
        return np.array(layers)

    def compute_scores(
        self, policy: np.ndarray, discount: float, horizon: int | None
    ) -> tuple[np.ndarray, ...]:
        """The value's derivatives, without the factor π: by outcome, by reward and by first state."""
        kernel, reward = (
            discount * self.build_kernel(policy),
            (policy * self.compute_mean(self.mdp.rewards)).sum(axis=1),
        )
        if horizon is None:
            system = np.eye(len(kernel)) - kernel
            values = [np.linalg.solve(system, reward)] * 2
            occupancies, total = np.linalg.solve(system.T, self.mdp.initial)[None], 1 / (1 - discount)
        else:
            values = [0 * reward]
            for _ in range(horizon):
                values.insert(0, reward + kernel @ values[0])
            weights = float(discount) ** np.arange(horizon)
            occupancies, total = weights[:, None] * self.compute_visits(policy, horizon), weights.sum()
        score = sum(
            occupancy[self.outcomes.state] * (self.mdp.rewards + discount * self.get_next_values(next_values))
            for occupancy, next_values in zip(occupancies, values[1:], strict=True)
        )
        return score / total, occupancies.sum(axis=0) / total, values[0] / total


def find_optimal_policy(mdp: dro.MDP, discount: float) -> np.ndarray:
    """The best policy, by value iteration."""
    model, values = Model(mdp), np.zeros(len(mdp.states))
    for _ in range(1000):
        action_values = model.compute_mean(mdp.rewards + discount * model.get_next_values(values))
        values = action_values.max(axis=1)
    return np.eye(len(mdp.actions))[action_values.round(9).argmax(axis=1)]


def compute_efficient_width(problem: Any, size: int, baseline: Any = None) -> float:
    """2 z σ, where σ² is the least asymptotic variance of any regular estimator from such a log."""
    model, mdp, episodes = Model(problem.mdp), problem.mdp, problem.count_episodes(size)
    visits = episodes * model.compute_visits(problem.behavior, problem.steps)
    rows = visits.sum(axis=0)[:, None] * problem.behavior
    is_logged = isinstance(baseline, str)
    terms = [(1, problem.target)] + [(-1, problem.behavior if is_logged else baseline)] * (
        baseline is not None
    )
    score = reward_weight = start = 0
    for sign, policy in terms:
        policy_score, occupancy, values = model.compute_scores(policy, problem.discount, problem.horizon)
        score += sign * model.broadcast(policy) * policy_score
        reward_weight += sign * occupancy[:, None] * policy
        start += sign * values

    squares = (
        model.compute_mean((score - model.broadcast(model.compute_mean(score))) ** 2)
        + (reward_weight * mdp.noise) ** 2 / 3
    )
    if not problem.next_state:
        # A last row shows whether the episode continued, but not its next state.
        is_nonterminal = ~mdp.outcomes.terminated
        imputed_score = _divide(
            model.compute_mean(score * is_nonterminal), model.compute_mean(is_nonterminal)
        )
        censoring_ratio = _divide(visits[-1], visits[:-1].sum(axis=0))[:, None]
        squares += censoring_ratio * model.compute_mean(
            is_nonterminal * (score - model.broadcast(imputed_score)) ** 2
        )
    variance = _divide(squares, rows).sum()
    if not problem.is_balanced:
        variance += mdp.initial @ (start - mdp.initial @ start) ** 2 / episodes
    if is_logged and not problem.is_balanced:
        action_values = model.compute_mean(policy_score)
        gap = action_values - (problem.behavior * action_values).sum(axis=1, keepdims=True)
        variance += _divide((problem.behavior * gap**2).sum(axis=1), rows.sum(axis=1)).sum()
    if (rows[np.abs(reward_weight) > 1e-12] == 0).any():
        return np.inf
    return 2 * NormalDist().inv_cdf(0.975) * float(np.sqrt(variance))


def _divide(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.inf)

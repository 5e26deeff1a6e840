"""The known models of the study, each with a target, a baseline, a logging policy and three log sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

import dro_lp as dro
from benchmarks.coverage.truth import find_optimal_policy
from dro_lp.mdp.simulation import SimulatedRows
from models.frozen_lake import frozen_lake
from models.icu_sepsis import icu_sepsis
from models.machine_replacement import HISTORICAL, read_mdp
from models.taxi import taxi


@dataclass(frozen=True, eq=False)
class Problem:
    """`sizes` count episodes of up to `steps` steps or, if `is_balanced`, the rows of every pair.

    `runs` is for our intervals, and `bootstrap_runs` for the bootstrap, which costs more on large models.
    At `large` times the last size, every needed pair has many rows; 0 says that no such log is practical.
    `rewards` is the known reward, in the problems that pay only on ending.
    """

    title: str
    mdp: dro.MDP
    target: np.ndarray
    baseline: np.ndarray
    behavior: np.ndarray
    discount: float
    steps: int
    sizes: tuple[int, int, int]
    horizon: int | None = None
    next_state: bool = True
    is_balanced: bool = False
    names_states: bool = True
    runs: int = 500
    bootstrap_runs: int = 500
    large: int = 10
    rewards: Any = None

    @property
    def all_sizes(self) -> tuple[int, ...]:
        return (*self.sizes, self.large * self.sizes[-1]) if self.large else self.sizes

    def count_episodes(self, size: int) -> int:
        return (
            size * int(self.mdp.policy(self.behavior).probabilities.astype(bool).sum())
            if self.is_balanced
            else size
        )

    def sample(self, size: int, seed: Any) -> SimulatedRows:
        if not self.is_balanced:
            return self.mdp.sample(self.behavior, size, self.steps, seed=seed, next_state=self.next_state)
        # Each pair's outcomes fill one unit of a line.
        edges = self.mdp.outcomes.count.cumsum()
        pair = np.repeat(np.arange(round(edges[-1])), size)
        outcome = edges.searchsorted(pair + np.random.default_rng(seed).random(len(pair)))
        return SimulatedRows(
            self.mdp, np.arange(len(pair)), 0 * pair, outcome, self.mdp.rewards[outcome], True
        )

    def value(self, policy: Any) -> float:
        return self.mdp.value(policy, self.discount, horizon=self.horizon)

    def to_argument(self, policy: np.ndarray) -> Any:
        """A table names every reachable state to the evaluation. A function names none."""
        if not self.names_states:
            return lambda state: dict(enumerate(policy[state]))
        states = self.mdp.reachable
        return policy if len(states) == len(policy) else {s: dict(enumerate(policy[s])) for s in states}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        initial = self.mdp.initial if self.is_balanced else None
        return {"discount": self.discount, "initial": initial, "terminal": self.mdp.terminal}


PROBLEMS: dict[str, Callable[[], Problem]] = {}


def register_problem(build: Callable[[], Problem]) -> Callable[[], Problem]:
    PROBLEMS[build.__name__] = cache(build)
    return build


def build_binary_policy(probabilities: Any, states: int) -> np.ndarray:
    """The policy over two actions that takes the second with these probabilities."""
    probabilities = np.broadcast_to(probabilities, states)
    return np.column_stack((1 - probabilities, probabilities))


def add_exploration(policy: np.ndarray, share: float) -> np.ndarray:
    return (1 - share) * policy + share / policy.shape[1]


def build_goal_reward(state: int, states: int) -> pd.DataFrame:
    return pd.DataFrame({"next_state": range(states), "reward": 1.0 * (np.arange(states) == state)})


def build_near_optimal_problem(
    title: str, mdp: dro.MDP, discount: float, logged: float, **options: Any
) -> Problem:
    """The target explores on 10% of its steps, the baseline on 20%, and the log on the share `logged`."""
    best = find_optimal_policy(mdp, discount)
    return Problem(
        title, mdp, *(add_exploration(best, share) for share in (0.1, 0.2, logged)), discount, **options
    )


def build_machine_problem(title: str, discount: float, **options: Any) -> Problem:
    mdp = read_mdp("machine_replacement_mdp.csv")
    return Problem(
        title,
        mdp,
        find_optimal_policy(mdp, 0.9),
        HISTORICAL,
        build_binary_policy(0.3, 10),
        discount,
        **options,
    )


@register_problem
def machine_replacement() -> Problem:
    return build_machine_problem("Machine replacement", 0.9, steps=50, sizes=(6, 60, 600))


@register_problem
def riverswim() -> Problem:
    policies = (build_binary_policy(upstream, 6) for upstream in (0.95, 0.85, 0.7))
    return Problem("RiverSwim", read_mdp("riverswim_mdp.csv"), *policies, 0.9, 50, (6, 60, 600))


@register_problem
def lake() -> Problem:
    options = {"steps": 100, "sizes": (30, 300, 3000), "rewards": build_goal_reward(15, 16)}
    return build_near_optimal_problem("FrozenLake", frozen_lake(), 0.99, 0.4, **options)


@register_problem
def bandit() -> Problem:
    """100 contexts and 3 actions, each with its own probability of a click."""
    clicks = np.random.default_rng(1).beta(2, 5, (100, 3))
    rows = [(s, a, s, p if r else 1 - p, r) for (s, a), p in np.ndenumerate(clicks) for r in (0, 1)]
    mdp = dro.MDP.from_table(rows)
    return build_near_optimal_problem(
        "Bandit", mdp, 0, 1, steps=1, sizes=(1, 10, 100), is_balanced=True, bootstrap_runs=200
    )


@register_problem
def self_loops() -> Problem:
    """200 states that pay 1 until they are left. The plug-in's bias has one sign in all of them."""
    stays = enumerate((0.9, 0.8))
    rows = [(s, a, *way, 1) for a, p in stays for s in range(200) for way in ((s, p), (200, 1 - p))]
    mdp, policies = (
        dro.MDP.from_table(rows, terminal=[200]),
        (build_binary_policy(p, 201) for p in (0, 1, 0.5)),
    )
    return Problem(
        "Self-looping states",
        mdp,
        *policies,
        0.95,
        1,
        (3, 10, 30),
        is_balanced=True,
        bootstrap_runs=20,
        large=300,
    )


@register_problem
def sepsis() -> Problem:
    """The clinicians' commonest treatment, against none, from the clinicians' logs."""
    mdp, clinicians = icu_sepsis()
    commonest, none = np.eye(25)[clinicians.argmax(axis=1)], np.eye(25)[[0] * 716]
    options = {"runs": 20, "bootstrap_runs": 5, "large": 0, "rewards": build_goal_reward(714, 716)}
    return Problem("ICU-Sepsis", mdp, commonest, none, clinicians, 0.99, 200, (200, 2000, 20_000), **options)


@register_problem
def cab() -> Problem:
    sizes = (300, 3000, 30_000)
    return build_near_optimal_problem(
        "Taxi", taxi(), 0.95, 0.4, steps=100, sizes=sizes, runs=100, bootstrap_runs=10, large=4
    )


def build_ring_problem(title: str, failure_rate: float, shares: tuple[float, ...], **options: Any) -> Problem:
    """Five states in a ring. The second action pays more, but may fall into a state that costs for ever."""
    rows = [(5, action, 5, 1, -1) for action in (0, 1)]
    for s in range(5):
        rows += [(s, 0, s, 0.5, s / 10), (s, 0, (s + 1) % 5, 0.5, s / 10)]
        rows += [(s, 1, (s + 1) % 5, 1 - failure_rate, 0.6 + s / 10), (s, 1, 5, failure_rate, 0.6 + s / 10)]
    mdp, policies = dro.MDP.from_table(rows, {0: 1}), (build_binary_policy(share, 6) for share in shares)
    return Problem(title, mdp, *policies, 0.95, 50, (6, 60, 600), **options)


@register_problem
def catastrophe() -> Problem:
    return build_ring_problem("Rare catastrophe", 0.002, (0.9, 0.1, 0.5))


@register_problem
def trap() -> Problem:
    """The logs take the second action once in 5,000 steps, and no argument names the absorbing state."""
    return build_ring_problem("Untried action into a trap", 1, (0.1, 0, 0.0002), names_states=False, large=0)


@register_problem
def horizon() -> Problem:
    return build_machine_problem("Horizon 10, no discount", 1, steps=10, sizes=(30, 300, 3000), horizon=10)


@register_problem
def short_episodes() -> Problem:
    """Eight states, each pair with its own hazard. Logging stops after three steps."""
    random = np.random.default_rng(2)
    hazard = random.uniform(0.05, 0.3, (9, 2, 1))
    transitions = np.concatenate(((1 - hazard) * random.dirichlet(np.full(8, 0.5), (9, 2)), hazard), axis=2)
    mdp = dro.MDP(transitions, random.random((9, 2)), terminal=[8], noise=0.2)
    sizes = (100, 1000, 10_000)
    return build_near_optimal_problem(
        "Short episodes, no next_state", mdp, 0.95, 0.8, steps=3, sizes=sizes, next_state=False
    )


@register_problem
def inventory() -> Problem:
    """Up to 10 in stock; order 0, 3 or 6 at 1 each; sell at 3; hold at 0.1. Demand is binomial."""
    from scipy.stats import binom

    rows = []
    for stock, action, demand in np.ndindex(11, 3, 9):
        held = min(stock + 3 * action, 10)
        left = max(held - demand, 0)
        rows.append((stock, action, left, binom.pmf(demand, 8, 0.4), 3 * (held - left - action) - 0.1 * left))
    return build_near_optimal_problem(
        "Inventory", dro.MDP.from_table(rows, {0: 1}), 0.95, 0.7, steps=60, sizes=(10, 100, 1000)
    )


@register_problem
def random_model() -> Problem:
    """30 states, 3 actions, 4 successors a pair, noisy rewards, and a discount near 1."""
    random, transitions = np.random.default_rng(3), np.zeros((30, 3, 30))
    for pair in np.ndindex(30, 3):
        transitions[pair][random.choice(30, 4, replace=False)] = random.dirichlet(np.ones(4))
    mdp = dro.MDP(transitions, random.random((30, 3)), noise=0.5)
    return build_near_optimal_problem(
        "Random model", mdp, 0.99, 0.8, steps=100, sizes=(10, 100, 1000), bootstrap_runs=200
    )


@register_problem
def queue() -> Problem:
    """A queue of up to 7. Fast service costs 1, and once in 100 steps a claim of 50: a skewed reward."""
    rows = []
    for length, fast in np.ndindex(8, 2):
        serves = 0.6 if fast else 0.3
        for change, probability in (1, 0.35), (-1, serves), (0, 0.65 - serves):
            for claim, risk in (50, 0.01 * fast), (0, 1 - 0.01 * fast):
                next_length = min(max(length + change, 0), 7)
                rows.append((length, fast, next_length, probability * risk, -0.3 * length - fast - claim))
    return build_near_optimal_problem(
        "Queue with rare claims", dro.MDP.from_table(rows), 0.9, 0.8, steps=50, sizes=(10, 100, 1000)
    )

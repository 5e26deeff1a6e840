"""The random draws that all kinds of problem share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import dro_lp as dro

type Method = Callable[..., float]

# GLPK can cycle for ever on a degenerate LP.
TIME_LIMIT = 20


@dataclass(frozen=True)
class Case:
    """`closed_forms` need no solver, and each of `lp_methods` takes one.

    The answer could vary over `spread`, and is computed from numbers as large as `magnitude`. A model that
    is handed out keeps the offset, whose rounding error grows by `conditioning`.
    """

    closed_forms: dict[str, Method]
    lp_methods: dict[str, Method]
    spread: float
    magnitude: float
    conditioning: float = 1


def choose(random: np.random.Generator, *choices: Any) -> Any:
    return choices[random.integers(len(choices))]


def rescale(random: np.random.Generator, numbers: np.ndarray) -> np.ndarray:
    """In a unit from 1e-9 to 1e12, often with an offset far larger than the spread."""
    return 10.0 ** choose(random, -9, -4, 0, 0, 5, 12) * (numbers + choose(random, 0, 0, 1e3, -1e6))


def draw_points(random: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    """Integers give ties and duplicates."""
    return choose(random, np.round, np.array)(random.uniform(0, 3, (count, dimension)))


def draw_weights(random: np.random.Generator, count: int) -> np.ndarray:
    weight = random.random(count) * (random.random(count) < 0.7)
    weight[random.integers(count)] += 0.1
    return weight / weight.sum()


def draw_radius(random: np.random.Generator) -> float:
    return choose(random, 0, 1e-7, 0.01, 0.1, 0.5, 2, 1e9)


def solve_objective(build: Callable[[], Any], solver: str) -> float:
    return dro.solve(build(), solver, time_limit=TIME_LIMIT).objective

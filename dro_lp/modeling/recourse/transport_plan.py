"""The worst transport plan of weighted samples, from an oracle that is given the multiplier.

    max Σ_i w_i E v(ξ_i')   s.t.   Σ_i w_i E c(ξ_i, ξ_i') ≤ budget

At a multiplier λ, each sample moves to a maximiser of `v − λ c`. An optimal plan mixes two such assignments,
one on each side of the budget. The search replaces one of the two by the best assignment at the λ where they
tie. The pair of the previous search is a warm start, from which it takes two or three steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import SolveError

MAX_SEARCH_ROUNDS = 1000
_ROUNDING = 1e-14


class Assignment[T: np.generic](NamedTuple):
    """One destination for each sample, along the first axis."""

    destinations: NDArray[T]
    values: Floats
    costs: Floats


class Plan[T: np.generic](NamedTuple):
    """Sample `sources[k]` sends `masses[k]` to `destinations[k]`."""

    sources: Ints
    destinations: NDArray[T]
    masses: Floats
    multiplier: float
    unused_budget: float


class PlanSearch[T: np.generic]:
    """`start` is an assignment within the budget."""

    def __init__(self, weights: Floats, budget: float, start: NDArray[T]) -> None:
        self._weights, self._budget, self._pair = weights, budget, (start, start)

    def maximize(
        self,
        evaluate: Callable[[NDArray[T]], Assignment[T]],
        assign: Callable[[float], NDArray[T]],
        min_multiplier: float = 0.0,
    ) -> Plan[T]:
        """`assign(λ)` maximises `v − λ c` for each sample, at any λ of at least `min_multiplier`."""
        weights, (within, beyond) = self._weights, map(evaluate, self._pair)
        for _ in range(MAX_SEARCH_ROUNDS):
            extra_cost = weights @ (beyond.costs - within.costs)
            slope = weights @ (beyond.values - within.values) / extra_cost if extra_cost > 0 else 0.0
            multiplier = max(float(slope), min_multiplier)
            best = evaluate(assign(multiplier))
            is_affordable = weights @ best.costs <= self._budget
            # At this multiplier `within` is at least as good as `beyond`, so it is the one to improve on.
            is_optimal = not self._is_better(best, within, multiplier)
            if multiplier == min_multiplier and (is_affordable or is_optimal):
                within = beyond = best if is_affordable else within
            elif not is_optimal and self._is_better(best, beyond, multiplier):
                within, beyond = (best, beyond) if is_affordable else (within, best)
                continue
            self._pair = within.destinations, beyond.destinations
            return self._mix(within, beyond, multiplier)
        raise SolveError(
            f"The search for a worst-case plan did not converge in {MAX_SEARCH_ROUNDS:,} rounds."
        )

    def _is_better(self, first: Assignment[T], second: Assignment[T], multiplier: float) -> bool:
        gains = first.values - second.values - multiplier * (first.costs - second.costs)
        sizes = (abs(first.values) + abs(second.values) + multiplier * first.costs) * (gains != 0)
        return bool(self._weights @ gains > _ROUNDING * (self._weights @ sizes))

    def _mix(self, within: Assignment[T], beyond: Assignment[T], multiplier: float) -> Plan[T]:
        """Every sample is indifferent between the two. They switch in order, so that at most one splits."""
        steps = self._weights * (beyond.costs - within.costs)
        slack = self._budget - self._weights @ within.costs
        switched = np.flatnonzero(steps > 0)
        shares, earlier = np.zeros(len(steps)), np.append(0, np.cumsum(steps[switched]))
        shares[switched] = np.clip((slack - earlier[:-1]) / steps[switched], 0, 1)
        masses = np.concatenate((self._weights * (1 - shares), self._weights * shares))
        used = np.flatnonzero(masses)
        destinations = np.concatenate((within.destinations, beyond.destinations))
        return Plan(used % len(steps), destinations[used], masses[used], multiplier, slack - earlier[-1])

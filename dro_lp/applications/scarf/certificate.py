"""A saddle-point certificate of a newsvendor's order and worst-case demand, from the user's arguments."""

import math
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check, compute_tolerance


@dataclass(frozen=True)
class Market:
    """The arguments of `ScarfNewsvendor`."""

    mean: float
    std: float
    price: float
    cost: float
    salvage: float

    @property
    def tolerance(self) -> float:
        """The tolerance of a profit."""
        return (self.price - self.salvage) * compute_tolerance(self.std, self.mean)

    def compute_profits(self, order: float, demands: Floats) -> Floats:
        return (self.price - self.salvage) * np.minimum(order, demands) - (self.cost - self.salvage) * order


def certify_upper_bound(market: Market, profit: float, demands: Floats, probabilities: Floats) -> list[Check]:
    """Check that the distribution has the given moments, and that no order earns more against it."""
    deviations, tolerance = demands - market.mean, compute_tolerance(market.std, market.mean)
    # The expected profit is piecewise linear in the order, with its breakpoints at the demands.
    best_profit = max(probabilities @ market.compute_profits(order, demands) for order in (0, *demands))
    return [
        Check("the probabilities sum to one", abs(probabilities).sum() - 1, TOLERANCE),
        Check("the worst demand is nonnegative", min(demands.min(), 0), tolerance),
        Check("the worst demand has the mean", probabilities @ deviations, tolerance),
        Check(
            "the worst demand has the deviation",
            (probabilities @ deviations**2) ** 0.5 - market.std,
            tolerance,
        ),
        Check("no order earns more against the worst demand", best_profit - profit, market.tolerance),
    ]


def certify_lower_bound(market: Market, profit: float, order: float) -> Check:
    """Check that the order earns the profit against every demand, by the Cauchy-Schwarz inequality."""
    excess = order - market.mean
    max_unsold = min((math.hypot(market.std, excess) + excess) / 2, order)
    guaranteed = (market.price - market.cost) * order - (market.price - market.salvage) * max_unsold
    return Check("the order earns the profit against every demand", guaranteed - profit, market.tolerance)

"""Scarf's newsvendor: the best order against every demand with a given mean and standard deviation."""

import numpy as np

from dro_lp.core.arrays import Floats


def compute_best_order(
    mean: float, std: float, underage_cost: float, overage_cost: float
) -> tuple[float, float, Floats, Floats]:
    """Return the order, its worst expected profit, and the worst-case demands and their probabilities."""
    if std == 0:
        return mean, underage_cost * mean, np.array([mean]), np.ones(1)
    ratio = (underage_cost / overage_cost) ** 0.5
    low, high = mean - std / ratio, mean + std * ratio
    if low <= 0:
        # Demand can be 0 with a probability at which every order loses.
        high = mean + std**2 / mean
        return 0.0, 0.0, np.array([0, high]), np.array([1 - mean / high, mean / high])
    probabilities = np.array([underage_cost, overage_cost]) / (underage_cost + overage_cost)
    return (low + high) / 2, underage_cost * low, np.array([low, high]), probabilities

"""Comparing a claimed worst case with a lower and an upper bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check, compute_tolerance


@dataclass(frozen=True)
class Certificate:
    """The `checks` of a worst case, the `tolerance` of its value, and the median size of the loss's terms."""

    checks: list[Check]
    tolerance: float
    term_size: float


def compute_tail_weights(losses: Floats, weights: Floats, level: float | None) -> Floats:
    """Return the distribution conditional on the worst `1 − level` of its mass."""
    if level is None:
        return weights
    order, tail_weights = np.argsort(-losses), np.empty(len(weights))
    mass_above = np.append(0, np.cumsum(weights[order])[:-1])
    tail_weights[order] = np.clip(1 - level - mass_above, 0, weights[order])
    return tail_weights / tail_weights.sum()


def compute_risk(losses: Floats, weights: Floats, level: float | None) -> float:
    """Return the mean, or with `level` the CVaR."""
    return math.fsum((compute_tail_weights(losses, weights, level) * losses).tolist())


def _compute_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])


def certify_value(
    value: float,
    losses: Floats,
    magnitudes: Floats,
    weights: Floats,
    level: float | None,
    *,
    upper_bound: float | None = None,
    nominal_risk: float | None = None,
    sensitivity: float = 0.0,
    membership: Sequence[Check] = (),
) -> Certificate:
    """Check that the distribution `weights` attains `value`, and that `upper_bound` meets it.

    The tolerance is relative to the smaller of the losses' deviation and the size of the value or the median
    loss, so neither an offset nor an outlier inflates it. It also allows for the gain over `nominal_risk`,
    and for `sensitivity`, the change of the loss over the extent of the ambiguity set.
    """
    tail_weights = compute_tail_weights(losses, weights, level)
    risk = math.fsum((tail_weights * losses).tolist())
    gain = 0.0 if nominal_risk is None else abs(risk - nominal_risk)
    deviation = float((weights + tail_weights) @ abs(losses - weights @ losses))
    size = max(abs(risk), _compute_median(abs(losses), weights))
    tolerance = compute_tolerance(min(deviation, size) + gain + sensitivity, float(tail_weights @ magnitudes))
    mass_error = abs(weights.sum() - 1) - weights[weights < 0].sum()
    checks = [Check("the weights are a distribution", mass_error, TOLERANCE), *membership]
    checks.append(Check("the distribution attains the value", risk - value, tolerance))
    if upper_bound is not None:
        checks.append(Check("the dual bound meets the value", upper_bound - value, tolerance))
    return Certificate(checks, tolerance, _compute_median(magnitudes, weights))

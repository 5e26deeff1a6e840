"""The maximum expectation over a divergence ball.

Under total variation, mass moves from the smallest losses to the largest. Otherwise the weights are tilted,
by exp(t · loss) for KL and by max(0, 1 + t · loss) for χ², and a root search sets t to meet the radius.
"""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from dro_lp.ambiguity.divergence.phi import DivergenceData
from dro_lp.core.arrays import Floats
from dro_lp.transport.plan import Optimum

# Below this radius, a tilt changes no weight by more than its rounding error.
_NEGLIGIBLE_RADIUS = 1e-28
# Bounds that keep the arithmetic finite.
_MAX_LOG_T, _MIN_EXPONENT = 700.0, -1e100
# The maximum Newton step in log(t), and the number of steps after which only bisection is used.
_MAX_STEP, _MAX_NEWTON_STEPS = 3.0, 30


class _Tilt(NamedTuple):
    """The ratios p / w, their normalising constant, their divergence, and its derivative in log(t)."""

    ratio: Floats
    normalizer: float
    divergence: float
    derivative: float


def maximize_expectation(ball: DivergenceData, loss: Floats) -> Optimum:
    """For KL and χ², the second multiplier is the dual of `Σ p = 1` less the optimal value."""
    if not ball.is_smooth:
        return _move_mass(ball.weights, ball.radius, loss)
    indices = slice(None) if len(ball.support_indices) == len(loss) else ball.support_indices
    distribution = np.zeros(len(loss))
    distribution[indices], multiplier, level = _tilt_weights(ball, ball.weights[indices], loss[indices])
    value = float(distribution @ loss)
    return Optimum(value, distribution, np.array([multiplier, level - value]))


def _move_mass(weights: Floats, radius: float, loss: Floats) -> Optimum:
    sources = np.flatnonzero(loss < loss.max())
    sources = sources[np.argsort(loss[sources])]
    remaining = radius - np.concatenate(([0], np.cumsum(weights[sources])))
    distribution, moved = weights.copy(), np.clip(remaining[:-1], 0, weights[sources])
    distribution[sources] -= moved
    distribution[loss.argmax()] += moved.sum()
    multiplier = loss.max() - loss[sources[remaining[1:] < 0]].min(initial=loss.max())
    return Optimum(float(distribution @ loss), distribution, np.array([multiplier]))


def _tilt_weights(ball: DivergenceData, weights: Floats, loss: Floats) -> tuple[Floats, float, float]:
    """Return the distribution, the multiplier of the radius, and the dual of `Σ p = 1`."""
    max_loss, radius = loss.max(), ball.radius
    shifted_loss = loss - max_loss
    is_maximum, is_kl = shifted_loss == 0, ball.divergence == "kl"
    maximum_weight = weights @ is_maximum
    if is_maximum.all() or (-math.log(maximum_weight) if is_kl else 1 / maximum_weight - 1) <= radius:
        return weights * is_maximum / maximum_weight, 0.0, max_loss
    if radius < _NEGLIGIBLE_RADIUS:
        return weights, np.inf, float(weights @ loss)
    # Safeguarded Newton's method on log(divergence) against log(t), which is nearly linear.
    compute_tilt, low, high = _compute_kl_tilt if is_kl else _compute_chi2_tilt, -math.inf, _MAX_LOG_T
    unit = -(weights @ shifted_loss)
    with np.errstate(over="ignore"):
        scaled_loss = np.maximum(shifted_loss / unit, _MIN_EXPONENT)
        log_t = math.log((1 + is_kl) * radius / max(weights @ (scaled_loss + 1) ** 2, 1e-32)) / 2
        for step in count():
            t = math.exp(log_t)
            ratio, normalizer, divergence, derivative = compute_tilt(
                weights, np.maximum(t * scaled_loss, _MIN_EXPONENT)
            )
            residual = math.log(max(divergence / radius, 1e-300))
            low, high = (low, log_t) if residual > 0 else (log_t, high)
            if abs(divergence - radius) <= 1e-14 * radius + 1e-16 * radius**0.5:
                break
            if high - low <= 1e-15 * max(abs(log_t), 1):
                break
            log_t -= (
                min(max(residual * divergence / derivative, -_MAX_STEP), _MAX_STEP)
                if derivative > 0
                else math.inf
            )
            if step > _MAX_NEWTON_STEPS or not low < log_t < high:
                log_t = (max(low, high - 2 * _MAX_LOG_T) + high) / 2
    temperature = unit / t
    if is_kl:
        return weights * ratio, temperature, max_loss + temperature * math.log(normalizer)
    return weights * ratio, temperature * normalizer / 2, max_loss + temperature * (normalizer - 1)


def _compute_kl_tilt(weights: Floats, exponent: Floats) -> _Tilt:
    factor = np.exp(exponent)
    normalizer = float(weights @ factor)
    ratio, log_ratio = factor / normalizer, exponent - math.log(normalizer)
    terms = ratio * log_ratio
    divergence = float(weights @ (terms - (ratio - 1)))
    return _Tilt(ratio, normalizer, divergence, float(weights @ (terms * log_ratio)) - divergence**2)


def _compute_chi2_tilt(weights: Floats, exponent: Floats) -> _Tilt:
    factor = np.maximum(1 + exponent, 0)
    normalizer = float(weights @ factor)
    ratio, change = factor / normalizer, np.where(factor > 0, exponent, 0)
    weighted = weights * (ratio - 1)
    divergence = float(weighted @ (ratio - 1))
    return _Tilt(
        ratio,
        normalizer,
        divergence,
        2 * float(weighted @ change - divergence * (weights @ change)) / normalizer,
    )

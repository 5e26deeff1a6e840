"""Sums of products in twice the working precision, for terms that cancel."""

import math

import numpy as np

from dro_lp.core.arrays import Floats, Ints, sum_by_group

_SPLITTER = 2.0**27 + 1


def multiply_exactly(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Return the rounded products and their rounding errors (Dekker's TwoProduct)."""
    with np.errstate(over="ignore", invalid="ignore"):
        product, (left_high, left_low), (right_high, right_low) = left * right, _split(left), _split(right)
        error = left_high * right_high - product + left_high * right_low + left_low * right_high
        error += left_low * right_low
    return product, np.where(np.isfinite(error), error, 0.0)


def _split(numbers: Floats) -> tuple[Floats, Floats]:
    scaled = _SPLITTER * numbers
    high = scaled - (scaled - numbers)
    return high, numbers - high


def sum_products_by_group(
    group: Ints, left: Floats, right: Floats, group_count: int
) -> tuple[Floats, Floats]:
    """Return Σ left · right in each group as an unevaluated sum `high + low`.

    The products are split at a power of two above each group's Σ |product|, so that the high parts add
    without rounding (Rump, Ogita and Oishi's ExtractVector).
    """
    nonzero = np.flatnonzero(right)
    group, (product, error) = group[nonzero], multiply_exactly(left[nonzero], right[nonzero])
    pivot = np.ldexp(2.0, np.frexp(sum_by_group(group, abs(product), group_count))[1])[group]
    high = (pivot + product) - pivot
    return sum_by_group(group, high, group_count), sum_by_group(group, product - high + error, group_count)


def compute_exact_dot(left: Floats, right: Floats, constant: float = 0.0) -> float:
    """Return `left · right + constant`, with one rounding."""
    nonzero = np.flatnonzero((left != 0) & (right != 0))
    product, error = multiply_exactly(left[nonzero], right[nonzero])
    return math.fsum((*product.tolist(), error.sum(), constant)) if np.isfinite(product.sum()) else math.nan

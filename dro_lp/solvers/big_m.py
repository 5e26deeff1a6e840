"""Reformulations that keep a big M from hiding the other terms of its row from a solver."""

from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Bools, Floats, sum_by_group
from dro_lp.solvers.program import LinearProgram, max_by_group, min_by_group
from dro_lp.solvers.residuals import NEARLY_PRECISE, PRECISION
from dro_lp.solvers.summation import sum_products_by_group

# With a larger ratio, an integer within a solver's tolerance of zero can still switch a row on.
BIG_M_RATIO = 1e6
_MAX_PROPAGATION_ROUNDS = 20


def find_big_m_entries(program: LinearProgram, magnitudes: Floats, ratio: float = BIG_M_RATIO) -> Bools:
    """Mark the coefficients of integer variables that exceed the rest of their row by `ratio`.

    The rest is the largest continuous term, where the variables have these `magnitudes`. In a row of
    integers only, it is the smallest coefficient.
    """
    row, count, is_integer = program.row, program.shape[0], program.integer[program.column]
    terms = abs(program.coefficient) * np.where(is_integer, 1, magnitudes[program.column])
    rest = max_by_group(row[~is_integer], terms[~is_integer], count)
    return is_integer & (terms > ratio * np.where(rest > 0, rest, min_by_group(row, terms, count))[row])


def round_integer_bounds(program: LinearProgram) -> LinearProgram:
    if not program.integer.any():
        return program
    lower = np.where(program.integer, np.ceil(program.lower - NEARLY_PRECISE), program.lower)
    upper = np.where(program.integer, np.floor(program.upper + NEARLY_PRECISE), program.upper)
    return replace(program, lower=lower, upper=upper)


def substitute_fixed_variables(program: LinearProgram) -> LinearProgram:
    """Move the terms of fixed variables to the right-hand sides, by compensated sums.

    A remainder that is only rounding, as in 0.1 + 0.2 − 0.3, becomes zero. One that is comparable to any
    single term is kept, however large the other terms are.
    """
    if not (is_fixed := (program.lower == program.upper)[program.column]).any():
        return program
    row, count = program.row[is_fixed], program.shape[0]
    coefficient, value = program.coefficient[is_fixed], program.lower[program.column[is_fixed]]
    high, low = sum_products_by_group(row, coefficient, value, count)
    terms = abs(coefficient * value)
    rounding = np.minimum(PRECISION * sum_by_group(row, terms, count), min_by_group(row, terms, count) / 4)
    remainders = np.array((program.row_lower, program.row_upper)) - high - low
    row_lower, row_upper = np.where(abs(remainders) <= rounding, 0.0, remainders)
    return replace(program.select_entries(~is_fixed), row_lower=row_lower, row_upper=row_upper)


def _compute_extreme_terms(program: LinearProgram, sign: float | Floats) -> Floats:
    """Return the maximum of `sign · coefficient · x` for each entry, within the variables' bounds."""
    coefficient = sign * program.coefficient
    lower, upper = program.lower[program.column], program.upper[program.column]
    return coefficient * np.where(coefficient > 0, upper, lower)


def propagate_bounds(program: LinearProgram) -> LinearProgram:
    """Tighten the bounds of the continuous variables to those that the rows imply, rounded outwards."""
    row, column, count = program.row, program.column, program.shape[0]
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        lower, upper = program.lower.copy(), program.upper.copy()
        for sign, rhs in ((1, program.row_upper), (-1, -program.row_lower)):
            terms = -_compute_extreme_terms(program, -sign)
            is_infinite = np.isinf(terms)
            terms[is_infinite] = 0
            slack = rhs - sum_by_group(row, terms, count)
            slack += PRECISION * (abs(slack) + sum_by_group(row, abs(terms), count))
            implied = (slack[row] + terms) / (sign * program.coefficient)
            is_valid = np.bincount(row[is_infinite], minlength=count)[row] == is_infinite
            is_valid &= ~program.integer[column]
            is_upper = sign * program.coefficient > 0
            np.minimum.at(upper, column[is_valid & is_upper], implied[is_valid & is_upper])
            np.maximum.at(lower, column[is_valid & ~is_upper], implied[is_valid & ~is_upper])
        has_converged = bool((upper - lower >= (program.upper - program.lower) / 2).all())
        if (lower > upper).any():
            break
        bounds, previous = np.append(lower, upper), np.append(program.lower, program.upper)
        has_converged &= np.array_equal(np.isinf(bounds), np.isinf(previous))
        program = replace(program, lower=lower, upper=upper)
        if has_converged:
            break
    return program


def tighten_big_m(program: LinearProgram, is_big: Bools, lower: Floats, upper: Floats) -> LinearProgram:
    """Reduce each big M of a one-sided row to the least that makes the row redundant when it is off.

    A row is on where all its big-M variables are at their worst bounds, and is unchanged there. Only
    points outside the bounds `lower` and `upper` can be lost, and none is gained.
    """
    row, column, count = program.row, program.column, program.shape[0]
    sign = np.where(np.isinf(program.row_lower), 1.0, -1.0)
    coefficient, rhs = sign[row] * program.coefficient, np.minimum(program.row_upper, -program.row_lower)
    terms = np.where(is_big, 0, _compute_extreme_terms(replace(program, lower=lower, upper=upper), sign[row]))
    high, low = sum_products_by_group(row, coefficient, is_big * (coefficient > 0) * 1.0, count)
    active_rhs = rhs - high - low
    with np.errstate(invalid="ignore"):
        excess = sum_by_group(row, terms + NEARLY_PRECISE * abs(terms), count) - active_rhs
    is_switch = np.where(coefficient > 0, program.upper[column] == 1, program.lower[column] == 0)
    is_tightened = np.isinf(program.row_lower) != np.isinf(program.row_upper)
    is_tightened &= np.bincount(row[is_big], minlength=count) > 0
    is_tightened[row[is_big & ~(is_switch & (excess[row] < abs(coefficient)))]] = False
    is_changed = is_big & is_tightened[row]
    magnitude: Floats = excess.clip(0)[row]
    smaller: Floats = np.copysign(magnitude, coefficient)
    coefficient = np.where(is_changed, smaller, coefficient)
    rhs = active_rhs + sum_by_group(row, is_changed * np.maximum(coefficient, 0), count)
    row_lower = np.where(is_tightened & (sign < 0), -rhs, program.row_lower)
    row_upper = np.where(is_tightened & (sign > 0), rhs, program.row_upper)
    tightened = replace(
        program, coefficient=sign[row] * coefficient, row_lower=row_lower, row_upper=row_upper
    )
    return tightened.select_entries(coefficient != 0)


def drop_small_terms(program: LinearProgram, is_big: Bools) -> LinearProgram:
    """Return the relaxation in which each term beside a big M takes its most favourable value."""
    row, count = program.row, program.shape[0]
    is_small = ~is_big & (np.bincount(row[is_big], minlength=count) > 0)[row]
    max_rest, negative_min_rest = (
        sum_by_group(row[is_small], _compute_extreme_terms(program, sign)[is_small], count)
        for sign in (1, -1)
    )
    relaxation = replace(
        program, row_lower=program.row_lower - max_rest, row_upper=program.row_upper + negative_min_rest
    )
    return relaxation.select_entries(~is_small)

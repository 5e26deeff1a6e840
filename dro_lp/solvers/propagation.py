"""Infeasibility by bound propagation, which follows a long chain of rows far faster than pivoting does."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.solvers.program import LinearProgram

# The search ends after this many visits of each entry, on average.
_MAX_VISITS = 5
# A smaller relative improvement of a bound is ignored.
_MIN_IMPROVEMENT = 1e-7


class _Deduction(NamedTuple):
    """`multiplier` times a row, plus each earlier deduction in `premises` times its weight."""

    row: int
    multiplier: float
    premises: list[tuple[int, float]]


def propagate_to_conflict(program: LinearProgram) -> Floats | None:
    """Return unverified Farkas multipliers if tightening bounds row by row ends in a violated row."""
    entries = list(zip(program.column.tolist(), program.coefficient.tolist(), strict=True))
    rows = [entries[start:end] for start, end in pairwise(program.row_offsets.tolist())]
    rows_of: list[list[int]] = [[] for _ in program.cost]
    for row, column in zip(program.row.tolist(), program.column.tolist(), strict=True):
        rows_of[column].append(row)
    # Index 0 is a lower bound and 1 an upper bound. A source is the deduction that gave a bound, or −1.
    bounds = [program.lower.tolist(), program.upper.tolist()]
    sources = [[-1] * len(rows_of) for _ in range(2)]
    row_bounds = list(zip(program.row_lower.tolist(), (-program.row_upper).tolist(), strict=True))
    deductions: list[_Deduction] = []
    queue, is_queued, budget = deque(range(len(rows))), [True] * len(rows), _MAX_VISITS * len(entries)
    while queue and budget > 0:
        row = queue.popleft()
        is_queued[row], budget = False, budget - len(rows[row])
        for sign, rhs in zip((1, -1), row_bounds[row], strict=True):
            if rhs == -math.inf:
                continue
            # Σ a x ≥ rhs, with each term at its maximum.
            terms = [(column, sign * a, sign * a * bounds[sign * a > 0][column]) for column, a in rows[row]]
            unbounded = [term for term in terms if term[2] == math.inf]
            surplus = math.fsum(term for *_, term in terms if term < math.inf) - rhs
            premises = [(sources[a > 0][column], abs(a)) for column, a, _ in terms]
            size = abs(rhs) + sum(abs(term) for *_, term in terms)
            if not unbounded and surplus < -_MIN_IMPROVEMENT * size:
                return _combine_deductions([*deductions, _Deduction(row, sign, premises)], len(rows))
            for index, (column, a, term) in enumerate(terms if len(unbounded) < 2 else ()):
                bound, side = ((0 if unbounded else term) - surplus) / a, a < 0
                improvement = math.copysign(1, a) * (bound - bounds[side][column])
                is_tighter = improvement > _MIN_IMPROVEMENT * abs(bound)
                if is_tighter and (term == math.inf or not unbounded) and budget > 0:
                    others = [(source, weight / abs(a)) for source, weight in premises]
                    del others[index]
                    bounds[side][column], sources[side][column] = bound, len(deductions)
                    deductions.append(_Deduction(row, sign / abs(a), others))
                    budget -= len(others)
                    for neighbor in rows_of[column]:
                        if not is_queued[neighbor] and neighbor != row:
                            is_queued[neighbor] = True
                            queue.append(neighbor)
    return None


def _combine_deductions(deductions: list[_Deduction], row_count: int) -> Floats:
    """Expand the last deduction into rows."""
    multipliers, weights = np.zeros(row_count), [0.0] * (len(deductions) - 1) + [1.0]
    for index in reversed(range(len(deductions))):
        if weight := weights[index]:
            row, multiplier, premises = deductions[index]
            multipliers[row] += weight * multiplier
            for source, premise_weight in premises:
                if source >= 0:
                    weights[source] += weight * premise_weight
    return multipliers

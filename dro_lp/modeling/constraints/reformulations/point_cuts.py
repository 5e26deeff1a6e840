"""The rows `b + a·ξ_k ≤ 0` of a robust constraint on points. Many are generated as they are violated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.deferred import add_deferred_original
from dro_lp.core.arrays import Floats
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.modeling.constraints.reformulations.rows import (
    AffineRow,
    Term,
    add_coefficient_variables,
    build_row,
)
from dro_lp.modeling.constraints.relations import Expression
from dro_lp.modeling.specification import get_zero_variable
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.expressions import declare_constraint, get_values

# A row that is violated by less than this share of its absolute terms is within rounding.
_ROUNDING = 1e-13
# A round adds this many points for each coefficient of a row, since a vertex needs at most one.
_POINTS_PER_COEFFICIENT = 2
_MIN_POINTS_PER_ROUND = 30


class _RowAtPoints:
    """Relation `index` at point k is `matrix[k] @ symbols ≤ 0`."""

    def __init__(self, index: int, points: Floats, terms: Sequence[Term]) -> None:
        factors, self.symbols = zip(*terms, strict=True)
        self.index, self.matrix = index, np.column_stack((points, np.ones(len(points)))) * factors
        self.batch_size = max(_POINTS_PER_COEFFICIENT * len(terms), _MIN_POINTS_PER_ROUND)
        self.is_missing = np.ones(len(points), bool)

    def build_value(self, block: BlockData, k: int) -> Expression:
        return build_row(block, zip(self.matrix[k].tolist(), self.symbols, strict=True))

    def add_points(self, block: BlockData, indices: Sequence[int]) -> None:
        self.is_missing[indices] = False
        for k in indices:
            block.counterpart[self.index, len(block.counterpart)] = self.build_value(block, k) <= 0


@dataclass(eq=False)
class PointCutGenerator(CutGenerator):
    rows: Sequence[_RowAtPoints]

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        previous_count = len(block.counterpart)
        for row in self.rows:
            values = get_values(row.symbols)
            violations = row.matrix @ values - _ROUNDING * (abs(row.matrix) @ abs(values))
            violated = np.flatnonzero((violations > 0) & row.is_missing)
            row.add_points(block, violated[np.argsort(-violations[violated])[: row.batch_size]].tolist())
        return len(block.counterpart) - previous_count


def add_rows_at_points(block: BlockData, points: Floats, rows: Sequence[AffineRow]) -> None:
    """Fill `block.counterpart`. `dro.solve` generates the missing rows, and any other solver gets all."""
    varying, incomplete = [], []
    for row in rows:
        if all(isinstance(slope, Real) for slope in row.slopes.values()):
            worst = points[(points[:, list(row.slopes)] @ np.array([*row.slopes.values()])).argmax()]
            value = build_row(block, row.list_terms(worst.tolist()))
            block.counterpart[row.relation.index, len(block.counterpart)] = value <= 0
        else:
            varying.append(row)
    coefficients = [entry for row in varying for entry in (*row.slopes.values(), row.intercept)]
    terms = iter(add_coefficient_variables(block, coefficients))
    for row in varying:
        own = points[:, list(row.slopes)]
        sampled = _RowAtPoints(row.relation.index, own, [next(terms) for _ in range(len(row.slopes) + 1)])
        # All points if two rounds would add them, and otherwise each coordinate's extremes.
        if len(points) <= 2 * sampled.batch_size:
            sampled.add_points(block, range(len(points)))
        else:
            sampled.add_points(block, np.union1d(own.argmin(axis=0), own.argmax(axis=0)).tolist())
            incomplete.append(sampled)
    if incomplete:
        original = add_deferred_original(block, get_zero_variable(block), partial(_add_all_rows, incomplete))
        declare_cuts(block, PointCutGenerator(incomplete), original=original)


def _add_all_rows(rows: Sequence[_RowAtPoints], original: BlockData, block: BlockData) -> None:
    size = sum(row.matrix.size for row in rows)
    check_limit("The coefficients of this robust constraint", size, MAX_LP_COEFFICIENTS, "Use dro.solve.")

    @declare_constraint(original, range(len(rows)), range(len(rows[0].matrix)), doc="b + a·ξ_k ≤ 0")
    def holds_at_point(_: BlockData, p: int, k: int) -> object:
        return rows[p].build_value(block, k) <= 0

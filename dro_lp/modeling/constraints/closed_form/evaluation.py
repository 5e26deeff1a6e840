"""A raw rule at the current decisions, as numeric functions that are affine in ξ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.verification import TOLERANCE
from dro_lp.modeling.certificate.numeric_loss import convexify_loss, enumerate_pieces
from dro_lp.modeling.certificate.parser import Parser, combine
from dro_lp.modeling.constraints.relations import RawRule, Relation
from dro_lp.solvers.expressions import pause_garbage_collection

# The relative rounding error of a term.
_ROUNDING = 1e-12
# A solver's absolute error in a decision. It is scaled down when all decisions are below 1.
_DECISION_ERROR = 1e-8


@dataclass(frozen=True, eq=False)
class NumericRows:
    """The inequalities `slopes[p] @ ξ + intercepts[p] ≤ 0`, with a bound on each coefficient's error."""

    relation_index: Ints
    slopes: Floats
    intercepts: Floats
    slope_errors: Floats
    intercept_errors: Floats

    def compute_values(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each inequality's value and tolerance at each point, with shape (points, rows)."""
        values = points @ self.slopes.T + self.intercepts
        return values, _compute_tolerances(values, abs(points) @ self.slope_errors.T + self.intercept_errors)


def _create_parser(rule: RawRule) -> Parser:
    largest = 0.0
    for decision in rule.iterate_decisions():
        if (largest := max(largest, abs(decision.value or 0))) >= 1:
            break
    return Parser(rule.symbols.xi, _DECISION_ERROR * min(largest or 1, 1) / _ROUNDING)


def _evaluate(parser: Parser, relations: Sequence[Relation], dimension: int) -> NumericRows:
    """Multiply out the maxima, and split each equality into two inequalities."""
    pieces = []
    for relation in relations:
        function = parser.parse(relation.expression)
        for side in (function, combine([(-1.0, function)])) if relation.is_equality else (function,):
            pieces += [(relation.index, piece) for piece in enumerate_pieces(convexify_loss(side))]
    slopes, sizes = np.zeros((2, len(pieces), dimension))
    for p, (_, piece) in enumerate(pieces):
        slopes[p, list(piece.slopes)] = list(piece.slopes.values())
        sizes[p, list(piece.slope_sizes)] = list(piece.slope_sizes.values())
    slopes[abs(slopes) <= _ROUNDING * sizes] = 0
    table = np.array([(index, piece.constant, piece.size) for index, piece in pieces]).reshape(-1, 3).T
    return NumericRows(table[0].astype(np.intp), slopes, table[1], _ROUNDING * sizes, _ROUNDING * table[2])


@pause_garbage_collection()
def evaluate_rule(rule: RawRule) -> NumericRows:
    """Evaluate a rule that was called on symbols."""
    return _evaluate(_create_parser(rule), rule.relations, len(rule.symbols.xi))


def evaluate_at_points(rule: RawRule, points: Floats) -> tuple[Floats, Floats, Ints]:
    """Return the value, the tolerance and the relation index of each inequality at each point.

    Each array has shape (points, rows). A point with fewer inequalities than another is padded with −∞.
    """
    if rule.relations_by_point is None:
        rows = evaluate_rule(rule)
        values, tolerances = rows.compute_values(points)
        return values, tolerances, np.broadcast_to(rows.relation_index, values.shape)
    parser = _create_parser(rule)
    by_point = [_evaluate(parser, relations, 0) for relations in rule.relations_by_point]
    shape = len(points), max(len(rows.intercepts) for rows in by_point)
    values, errors, indices = np.full(shape, -np.inf), np.zeros(shape), np.zeros(shape, np.intp)
    for k, rows in enumerate(by_point):
        used = k, slice(len(rows.intercepts))
        values[used], errors[used] = rows.intercepts, rows.intercept_errors
        indices[used] = rows.relation_index
    return values, _compute_tolerances(values, errors), indices


def _compute_tolerances(values: Floats, errors: Floats) -> Floats:
    """Add a share of each column's median absolute deviation, which no single outlier can inflate."""
    finite = np.where(np.isfinite(values), values, 0.0)
    return errors + TOLERANCE * np.median(abs(finite - np.median(finite, axis=0)), axis=0)

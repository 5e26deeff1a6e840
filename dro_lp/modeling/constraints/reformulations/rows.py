"""A raw rule as rows that are affine in ξ, with coefficients that are affine in the decisions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import numeric_expr as nodes
from pyomo.core.expr.numvalue import NumericValue, is_potentially_variable

from dro_lp.core.errors import InputError
from dro_lp.modeling.coefficients import decompose_coefficient
from dro_lp.modeling.constraints.relations import Expression, RawRule, Relation
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.expansion import expand_pieces
from dro_lp.modeling.specification import get_zero_variable
from dro_lp.solvers.expressions import declare_constraint
from dro_lp.solvers.time_limit import get_deadline


@dataclass(frozen=True, eq=False)
class AffineRow:
    """`intercept + Σ_j slopes[j] ξ_j ≤ 0`, or `= 0`: one affine piece of `relation`."""

    relation: Relation
    intercept: Expression
    slopes: Mapping[int, Expression]

    def negate(self) -> AffineRow:
        return AffineRow(self.relation, -self.intercept, {j: -slope for j, slope in self.slopes.items()})

    def list_terms(self, point: Sequence[float]) -> list[Term]:
        """Return the terms of the row's value at `point`."""
        return [(1.0, self.intercept), *[(point[j], slope) for j, slope in self.slopes.items()]]


# A weight and an expression.
type Term = tuple[float, Expression]
# The rows of a rule: one list, or one list for each point at which the rule was called.
type TracedRows = list[list[AffineRow]]


def is_certain(row: AffineRow, rule: RawRule) -> bool:
    """Return whether `row` is the same for every ξ."""
    return rule.relations_by_point is None and not row.slopes


def trace_rule(rule: RawRule) -> TracedRows:
    """Return the affine pieces of each relation. A maximum gives one row for each of its pieces."""
    analyzer = ConvexityAnalyzer(1.0)

    def trace_relation(relation: Relation) -> list[AffineRow]:
        get_deadline().get_remaining_seconds()
        try:
            pieces = expand_pieces(analyzer.convert_expression(relation.expression, rule.symbols.xi))
        except InputError as error:
            raise InputError(str(error).replace("The loss", "The rule", 1)) from None
        if len(pieces) > 1 and relation.is_equality:
            raise InputError(f"Expected equality {relation.index} of rule to be affine, got a maximum.")
        return [AffineRow(relation, piece.intercept, piece.slopes) for piece in pieces]

    parts = rule.relations_by_point or [rule.relations]
    return [[row for relation in relations for row in trace_relation(relation)] for relations in parts]


def add_terms(terms: Iterable[Term]) -> Expression:
    """Return `Σ weight · expression` as one flat sum, which Pyomo compiles fastest.

    Constants that cancel leave no residue, which would cut off an integer decision of 0.
    """
    monomials, constants, others, pending = [], [], [], list(terms)
    for weight, node in pending:
        if not weight:
            continue
        if isinstance(node, VarData):
            monomials.append(nodes.MonomialTermExpression((weight, node)))
        elif isinstance(node, nodes.ProductExpression) and isinstance(factor := node.args[0], (float, int)):
            pending.append((weight * factor, node.args[1]))
        elif isinstance(node, nodes.ProductExpression) and isinstance(factor := node.args[1], (float, int)):
            pending.append((weight * factor, node.args[0]))
        elif not isinstance(node, NumericValue):
            constants.append(weight * node)
        elif isinstance(node, (nodes.SumExpression, nodes.NegationExpression)):
            sign = -1 if isinstance(node, nodes.NegationExpression) else 1
            pending += [(sign * weight, term) for term in node.args]
        else:
            others.append(weight * node)
    if constants and abs(constant := math.fsum(constants)) > 1e-14 * max(map(abs, constants)):
        monomials.append(constant)
        if len(monomials) == 1:
            return sum(others, constant)
    return sum(others, nodes.LinearExpression(monomials) if monomials else 0.0)


def build_row(block: BlockData, terms: Iterable[Term]) -> NumericValue:
    """Return `add_terms(terms)` with a variable in it, so that every writer keeps its constraint."""
    return body if is_potentially_variable(body := add_terms(terms)) else body + get_zero_variable(block)


def add_coefficient_variables(block: BlockData, expressions: Sequence[Expression]) -> list[Term]:
    """Return each expression as a number times a variable or 1.

    An expression that is not one gets a variable, which keeps the many rows that use it short.
    """
    terms, defined = list[Term](), []
    for k, expression in enumerate(expressions):
        (factor, symbol), *others = decompose_coefficient(expression).values() or [(0.0, None)]
        terms.append((factor, 1.0 if symbol is None else symbol))
        if others or not isinstance(symbol, VarData | None):
            defined.append(k)
    if defined:
        block.coefficient = pyo.Var(defined, doc="A slope or an intercept that many rows share")

        @declare_constraint(block, defined, doc="A shared coefficient equals its expression")
        def coefficient_is_defined(block: BlockData, k: int) -> object:
            terms[k] = 1.0, block.coefficient[k]
            return add_terms([terms[k], (-1.0, expressions[k])]) == 0

    return terms

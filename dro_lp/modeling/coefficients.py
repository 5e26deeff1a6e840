"""Coefficients of a loss: floats, or Pyomo expressions that are linear in the decisions."""

from collections.abc import Hashable, Iterable, Sequence

import pyomo.core as pyo
from pyomo.core.base.var import VarData
from pyomo.core.expr import numeric_expr as nodes
from pyomo.core.expr.numvalue import NumericValue, polynomial_degree

type Coefficient = float | NumericValue
# A factor and a symbol: a variable, a mutable Param, any other expression, or None for the constant 1.
type Term = tuple[float, NumericValue | None]


_LINEAR_TYPES = float, int, VarData, nodes.MonomialTermExpression, nodes.LinearExpression


def decompose_coefficient(coefficient: Coefficient) -> dict[int, Term]:
    """Return the nonzero terms of `coefficient` by symbol identity.

    Params, fixed variables and named expressions remain symbols, so the result survives edits to them.
    """
    node: NumericValue = coefficient
    if type(node) is nodes.MonomialTermExpression and type(node.args[0]) is float:
        factor, variable = node.args
        return {id(variable): (factor, variable)} if factor else {}
    terms: dict[int, Term] = {}
    _collect_terms(coefficient, 1.0, terms)
    return {key: term for key, term in terms.items() if term[0]}


def _collect_terms(node: Coefficient, factor: float, terms: dict[int, Term]) -> None:
    if isinstance(node, nodes.ProductExpression):
        left, right = node.args
        if isinstance(left, (float, int)):
            return _collect_terms(right, factor * left, terms)
        if isinstance(right, (float, int)):
            return _collect_terms(left, factor * right, terms)
    elif isinstance(node, nodes.SumExpression):
        for term in node.args:
            _collect_terms(term, factor, terms)
        return None
    elif isinstance(node, nodes.NegationExpression):
        return _collect_terms(node.args[0], -factor, terms)
    symbol, factor = (node, factor) if isinstance(node, NumericValue) else (None, factor * node)
    key = 0 if symbol is None else id(symbol)
    terms[key] = (terms[key][0] + factor if key in terms else factor), symbol
    return None


def get_constant_term(coefficient: Coefficient) -> float:
    return decompose_coefficient(coefficient).get(0, (0.0, None))[0]


def compute_key(coefficient: Coefficient) -> Hashable:
    """Return a key that equal coefficients share."""
    return frozenset((key, term[0]) for key, term in decompose_coefficient(coefficient).items())


def evaluate_coefficient(node: Coefficient) -> float:
    """Return `pyo.value(node)`, several times faster for sums and products."""
    if type(node) is float:
        return node
    if isinstance(node, nodes.ProductExpression):
        left, right = node.args
        if type(left) is float and type(right) is VarData:
            return left * right.value
        return evaluate_coefficient(left) * evaluate_coefficient(right)
    if isinstance(node, nodes.SumExpression):
        return sum(map(evaluate_coefficient, node.args))
    if isinstance(node, nodes.NegationExpression):
        return -evaluate_coefficient(node.args[0])
    return float(node() if isinstance(node, NumericValue) else node)


def multiply(first: Coefficient, second: Coefficient) -> Coefficient:
    """Return `first * second`, bypassing Pyomo's operator dispatch for a factor of 1 and for a variable."""
    if type(first) is float and first and type(second) is VarData:
        return nodes.MonomialTermExpression((first, second))
    return first if isinstance(second, float) and second == 1 else first * second


def is_linear(node: Coefficient) -> bool:
    """Return whether `node` is at most linear in the variables that are not fixed."""
    if isinstance(node, _LINEAR_TYPES):
        return True
    if isinstance(node, nodes.ProductExpression) and isinstance(node.args[0], float):
        return is_linear(node.args[1])
    if isinstance(node, (nodes.SumExpression, nodes.NegationExpression)):
        return all(map(is_linear, node.args))
    return polynomial_degree(node) in (0, 1)


def is_zero(coefficient: Coefficient) -> bool:
    return isinstance(coefficient, float) and coefficient == 0


def build_terms(factors: Iterable[float], symbols: Iterable[NumericValue | None]) -> list[Coefficient]:
    """Return each product `factor · symbol`. For a variable, this bypasses Pyomo's operator dispatch."""
    return [
        factor
        if symbol is None
        else nodes.MonomialTermExpression((factor, symbol))
        if symbol.is_variable_type()
        else factor * symbol
        for factor, symbol in zip(factors, symbols, strict=True)
    ]


def is_linear_term(term: Coefficient) -> bool:
    return isinstance(term, (nodes.MonomialTermExpression, float))


def build_sum(terms: Sequence[Coefficient]) -> NumericValue:
    """Return the sum of terms from `build_terms`."""
    return nodes.LinearExpression(list(terms)) if all(map(is_linear_term, terms)) else pyo.quicksum(terms)

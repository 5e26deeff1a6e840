"""Tracing a Pyomo expression into a linear combination of 1, the coordinates of ξ, and maxima."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

from pyomo.core.base.expression import ExpressionData
from pyomo.core.base.var import VarData
from pyomo.core.expr import numeric_expr as nodes
from pyomo.core.expr.numvalue import NumericValue

from dro_lp.core.errors import InputError
from dro_lp.modeling.coefficients import Coefficient, is_zero, multiply


@dataclass(frozen=True, eq=False)
class MaxTerm:
    """The maximum of `branches`. `source` is the user's expression, for error messages."""

    branches: tuple[LinearCombination, ...]
    source: NumericValue


# The key is None for the constant, a coordinate index, or a maximum. No weight depends on ξ or on a maximum.
type LinearCombination = dict[int | MaxTerm | None, Coefficient]


def format_expression(expression: object) -> str:
    text = str(expression)
    return text if len(text) <= 120 else f"{text[:117]}..."


def scale_combination(combination: LinearCombination, factor: Coefficient) -> LinearCombination:
    return {} if is_zero(factor) else {atom: multiply(factor, weight) for atom, weight in combination.items()}


def add_combinations(terms: Iterable[tuple[float, LinearCombination]]) -> LinearCombination:
    """Return the sum of the combinations, each times its factor."""
    total: LinearCombination = {}
    for factor, combination in terms:
        for atom, weight in combination.items():
            weight = weight if factor == 1 else multiply(factor, weight)
            total[atom] = total[atom] + weight if atom in total else weight
    return {atom: weight for atom, weight in total.items() if not is_zero(weight)}


def _convert_constant(node: Coefficient) -> Coefficient:
    return node if isinstance(node, NumericValue) else float(node)


class Tracer:
    """Traces expressions in which the variables `xi` stand for the coordinates.

    `inlined` lists the named expressions that hold ξ or a maximum, each with its body.
    """

    def __init__(self, xi: Mapping[int, VarData]) -> None:
        self.xi, self._roots = xi, list[Coefficient]()
        self.inlined: list[tuple[ExpressionData, NumericValue]] = []
        # Keyed by identity, so that a maximum which is used twice is one MaxTerm.
        self._cache: dict[int, LinearCombination | None] = {
            id(variable): {j: 1.0} for j, variable in xi.items()
        }

    def trace(self, node: Coefficient) -> LinearCombination:
        self._roots.append(node)  # Keeps the identities in the cache unique.
        combination = self._visit(node)
        return {None: _convert_constant(node)} if combination is None else combination

    def _visit(self, node: Coefficient) -> LinearCombination | None:
        """Return None for a node without ξ or a maximum. It is kept whole, so its Params stay mutable."""
        if not isinstance(node, NumericValue):
            if not isinstance(node, (float, int, Real)) or not math.isfinite(node):
                raise InputError(f"The loss holds {format_expression(node)}, not a finite number.")
            return None
        if (key := id(node)) not in self._cache:
            is_operator = node.is_expression_type() and node.is_potentially_variable()
            self._cache[key] = self._combine(node) if is_operator else None
        return self._cache[key]

    def _combine_sum(self, node: nodes.SumExpression) -> LinearCombination | None:
        """A term `number · node` is scaled as it is added, which saves a combination for each term."""
        terms: list[tuple[float, LinearCombination]] = []
        is_plain = True
        for term in node.args:
            is_scaled = isinstance(term, nodes.ProductExpression) and type(term.args[0]) is float
            factor, operand = term.args if is_scaled and 0 < abs(term.args[0]) < math.inf else (1.0, term)
            if (traced := self._cache.get(id(operand)) or self._visit(operand)) is None:
                terms.append((1.0, {None: _convert_constant(term)}))
            else:
                terms.append((factor, traced))
                is_plain = False
        return None if is_plain else add_combinations(terms)

    def _combine(self, node: NumericValue) -> LinearCombination | None:
        if isinstance(node, nodes.SumExpression):
            return self._combine_sum(node)
        if isinstance(node, nodes.MaxExpression):
            return {MaxTerm(tuple(map(self.trace, node.args)), node): 1.0}
        if isinstance(node, nodes.MinExpression):
            return {MaxTerm(tuple(scale_combination(self.trace(arg), -1.0) for arg in node.args), node): -1.0}
        if isinstance(node, nodes.AbsExpression):
            argument = self.trace(node.args[0])
            return {MaxTerm((argument, scale_combination(argument, -1.0)), node): 1.0}
        operands = node.args
        if isinstance(node, nodes.Expr_ifExpression):
            operands = (*getattr(node.args[0], "args", ()), *node.args[1:])
        traced = list(map(self._visit, operands))
        if traced.count(None) == len(traced):
            return None
        if isinstance(node, nodes.ProductExpression):
            if traced[0] is None or traced[1] is None:
                factor = operands[0] if traced[0] is None else operands[1]
                return scale_combination(traced[0] or traced[1] or {}, _convert_constant(factor))
        elif isinstance(node, nodes.NegationExpression):
            return scale_combination(traced[0] or {}, -1.0)
        elif isinstance(node, nodes.DivisionExpression) and traced[1] is None:
            return scale_combination(traced[0] or {}, 1 / _convert_constant(operands[1]))
        elif node.is_named_expression_type():
            self.inlined.append((node, node.expr))
            return traced[0]
        raise InputError(
            f"The loss is not convex and piecewise linear in xi and in the decisions: it holds "
            f"{format_expression(node)}. Write it with +, *, dro.maximum, dro.minimum and abs. On a finite "
            "support, any function of xi alone is allowed."
        )

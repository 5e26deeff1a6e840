"""The certificates' own reading of a user's expression: a numeric function of ξ, at the current decisions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyomo.core as pyo
from pyomo.core.base.var import VarData
from pyomo.core.expr import numeric_expr as nodes
from pyomo.core.expr.numvalue import NumericValue
from pyomo.core.expr.visitor import identify_variables

from dro_lp.core.errors import InputError, SolveError


@dataclass(eq=False, slots=True)
class Sum:
    """`constant + Σ_j slopes[j] ξ_j + Σ_m maxima[m] m(ξ)`.

    `size` and `slope_sizes` sum the absolute terms of `constant` and of each slope.
    """

    constant: float
    size: float
    slopes: dict[int, float]
    maxima: dict[Max, float]
    slope_sizes: dict[int, float] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return not (self.slopes or self.maxima)

    def with_maxima(self, maxima: dict[Max, float]) -> Sum:
        return Sum(self.constant, self.size, self.slopes, maxima, self.slope_sizes)


class Max:
    """The maximum of `branches`. `leaf_count` and `piece_count` are those of its expansion as a tree."""

    def __init__(self, branches: list[Sum]) -> None:
        self.branches = branches
        inner = [maximum for branch in branches for maximum in branch.maxima]
        self.coordinates: set[int] = {j for branch in branches for j in branch.slopes}
        self.coordinates.update(*(maximum.coordinates for maximum in inner))
        self.depth: int = 1 + max((maximum.depth for maximum in inner), default=0)
        self.leaf_count: float = sum(sum(m.leaf_count for m in branch.maxima) or 1.0 for branch in branches)
        self.piece_count: float = sum(
            math.prod((m.piece_count for m in branch.maxima), start=1.0) for branch in branches
        )


def combine(terms: Iterable[tuple[float, Sum]]) -> Sum:
    """Return the weighted sum of `terms`."""
    return _add_terms([(weight, abs(weight), term) for weight, term in terms if weight])


def _add_terms(terms: Iterable[tuple[float, float, Sum]]) -> Sum:
    """Each term has a weight, and the size of that weight."""
    total = Sum(0.0, 0.0, {}, {}, {})
    slopes, slope_sizes, maxima = total.slopes, total.slope_sizes, total.maxima
    for weight, size, term in terms:
        if term.size or term.constant:
            total.constant += weight * term.constant
            total.size += size * term.size
        if term.slopes:
            for j, slope in term.slopes.items():
                slopes[j] = slopes.get(j, 0.0) + weight * slope
            for j, slope_size in term.slope_sizes.items():
                slope_sizes[j] = slope_sizes.get(j, 0.0) + size * slope_size
        if term.maxima and weight:
            for maximum, inner_weight in term.maxima.items():
                maxima[maximum] = maxima.get(maximum, 0.0) + weight * inner_weight
    return total


def _build_maximum(branches: list[Sum]) -> Sum:
    if all(branch.is_constant for branch in branches):
        return max(branches, key=lambda branch: branch.constant)
    return Sum(0.0, 0.0, {}, {Max(branches): 1.0})


class Parser:
    """Parses expressions in the variables `xi`. A subexpression that they share is parsed once.

    In a size, a decision that is not fixed counts as its absolute value plus `decision_size`.
    """

    def __init__(self, xi: Mapping[int, VarData], decision_size: float = 0.0) -> None:
        self._cache = {id(variable): Sum(0.0, 0.0, {j: 1.0}, {}, {j: 1.0}) for j, variable in xi.items()}
        self._coordinate_ids, self._decision_size = set(self._cache), decision_size

    def parse(self, node: NumericValue | float) -> Sum:
        """The caller keeps `node` alive, and does not modify the result."""
        if (result := self._cache.get(id(node))) is not None:
            return result
        if not isinstance(node, NumericValue):
            return Sum(float(node), abs(float(node)), {}, {}, {})
        result = self._cache[id(node)] = self._parse_node(node)
        return result

    def _split_product(self, node: NumericValue | float) -> tuple[float, float, Sum]:
        """Return a constant factor of `node`, that factor's size, and the other factor."""
        if not isinstance(node, nodes.ProductExpression):
            return 1.0, 1.0, self.parse(node)
        left, right = node.args
        if type(left) is float:
            return left, abs(left), self.parse(right)
        first, second = self.parse(left), self.parse(right)
        if not (first.slopes or first.maxima):
            return first.constant, first.size, second
        if not (second.slopes or second.maxima):
            return second.constant, second.size, first
        raise _make_nonlinear_error()

    def _parse_node(self, node: NumericValue) -> Sum:
        if isinstance(node, nodes.ProductExpression):
            return _add_terms([self._split_product(node)])
        if node.is_variable_type():
            if (value := node.value) is None:
                raise InputError(f"{node.name} has no value. Solve the model first, or set its value.")
            return Sum(value, abs(value) + (0.0 if node.fixed else self._decision_size), {}, {}, {})
        if isinstance(node, nodes.SumExpression) or node.is_named_expression_type():
            return _add_terms(map(self._split_product, node.args))
        if isinstance(node, nodes.NegationExpression):
            return combine([(-1.0, self.parse(node.args[0]))])
        if isinstance(node, nodes.DivisionExpression) and self.parse(node.args[1]).is_constant:
            return combine([(1 / self.parse(node.args[1]).constant, self.parse(node.args[0]))])
        if isinstance(node, nodes.MaxExpression):
            return _build_maximum([self.parse(term) for term in node.args])
        if isinstance(node, nodes.MinExpression):
            negated = [combine([(-1.0, self.parse(term))]) for term in node.args]
            return combine([(-1.0, _build_maximum(negated))])
        if isinstance(node, nodes.AbsExpression):
            return _build_maximum([combine([(side, self.parse(node.args[0]))]) for side in (1.0, -1.0)])
        if node.is_expression_type() and not self._coordinate_ids.isdisjoint(
            map(id, identify_variables(node))
        ):
            raise _make_nonlinear_error()
        return self.parse(pyo.value(node))


def _make_nonlinear_error() -> SolveError:
    return SolveError("The result has no certificate, because the loss is not piecewise linear in xi.")


def parse_loss(expression: NumericValue | float, xi: Mapping[int, VarData], sign: float) -> Sum:
    """Return `sign · expression` as a function of the variables `xi`."""
    return combine([(sign, Parser(xi).parse(expression))])

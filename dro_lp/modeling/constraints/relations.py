"""What a user's rule returned, as a flat list of relations."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core import expr as nodes
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import NumericValue, is_potentially_variable

from dro_lp.core.errors import InputError

type Rule = Callable[..., object]
type Expression = NumericValue | float


class ExpressionArray(np.ndarray):
    """An array of Pyomo expressions, whose comparisons are inequalities and are not cast to booleans."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:  # type: ignore[override]
        if "out" in keywords:
            keywords["out"] = tuple(map(np.asarray, keywords["out"]))
        result = getattr(ufunc, method)(*map(np.asarray, inputs), **(keywords | {"dtype": object}))
        return result.view(ExpressionArray) if isinstance(result, np.ndarray) else result


@dataclass(frozen=True, eq=False)
class Relation:
    """`lower ≤ upper`, or `lower = upper`. `index` is its position in the list that the rule returned."""

    index: int
    lower: Expression
    upper: Expression
    is_equality: bool

    @cached_property
    def expression(self) -> Expression:
        """`lower − upper`. Both sides stay whole, so that a side which two relations share is read once."""
        if not any(map(is_potentially_variable, (self.lower, self.upper))):
            return self.lower - self.upper
        negated = (
            nodes.NegationExpression((self.upper,)) if is_potentially_variable(self.upper) else -self.upper
        )
        return nodes.SumExpression([self.lower, negated])


@dataclass(frozen=True, eq=False)
class RawRule:
    """The relations of one constraint, before any reformulation.

    Either `relations` holds expressions in the variables `symbols.xi`, or else the rule was called once at
    each point of a finite set and `relations_by_point` holds the results.
    """

    symbols: BlockData
    relations: list[Relation]
    relations_by_point: list[list[Relation]] | None = None

    def iterate_relations(self) -> Iterator[Relation]:
        for relations in self.relations_by_point or [self.relations]:
            yield from relations

    def iterate_decisions(self) -> Iterator[VarData]:
        for node in iterate_nodes(relation.expression for relation in self.iterate_relations()):
            if node.is_variable_type() and node.parent_block() is not self.symbols:
                yield node


def iterate_nodes(expressions: Iterable[Expression]) -> Iterator[NumericValue]:
    """Yield each distinct node once. Pyomo's own walkers revisit a shared subexpression."""
    stack, visited = list(expressions), set()
    while stack:
        node = stack.pop()
        if id(node) not in visited and isinstance(node, NumericValue):
            visited.add(id(node))
            yield node
            if node.is_expression_type():
                stack += node.args


def call_rule(rule: Rule, xi: object, member: Hashable) -> list[Relation]:
    """Call `rule`, which returns a relation, a tuple `(lower, body, upper)`, or a collection of them."""
    if type(xi) is np.ndarray and xi.dtype == object:
        xi = xi.view(ExpressionArray)
    entries = enumerate(_flatten(rule(xi, *as_arguments(member))))
    return [Relation(index, *sides) for index, entry in entries for sides in _normalize(entry)]


def as_arguments(member: Hashable) -> tuple[Hashable, ...]:
    """Return the arguments by which Pyomo passes an index member to a rule."""
    return () if member is None else member if isinstance(member, tuple) else (member,)


def _flatten(returned: object) -> Iterator[object]:
    if isinstance(returned, np.ndarray):
        returned = returned.tolist()
    if isinstance(returned, str | NumericValue) or not isinstance(returned, Iterable) or _is_range(returned):
        yield returned
    else:
        for entry in returned.values() if isinstance(returned, Mapping) else returned:
            yield from _flatten(entry)


def _is_range(entry: object) -> bool:
    if not isinstance(entry, tuple) or len(entry) != 3:
        return False
    return all(isinstance(part, NumericValue | Real | None) and not isinstance(part, bool) for part in entry)


def _normalize(entry: object) -> list[tuple[Expression, Expression, bool]]:
    if entry is pyo.Constraint.Skip:
        return []
    if isinstance(entry, bool | np.bool_):
        return [(0.0 if entry else 1.0, 0.0, False)]
    if isinstance(entry, nodes.EqualityExpression):
        return [(entry.args[0], entry.args[1], True)]
    if isinstance(entry, nodes.InequalityExpression | nodes.RangedExpression):
        if np.any(entry.strict):
            raise InputError(f"Expected <= or >= in rule, got the strict inequality {entry}.")
        sides = entry.args
    elif isinstance(entry, tuple):
        sides = entry
    else:
        raise InputError(
            "Expected rule to return an inequality, such as xi @ m.x <= 100, or a list of inequalities, got "
            f"{type(entry).__name__}."
        )
    pairs = pairwise(sides)
    return [(a, b, False) for a, b in pairs if not (_is_absent(a, -math.inf) or _is_absent(b, math.inf))]


def _is_absent(bound: object, infinity: float) -> bool:
    return bound is None or (isinstance(bound, Real) and bound == infinity)

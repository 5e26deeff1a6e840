"""The epigraph of a piecewise-linear function at many points.

    max_p f_p(ξ_i) = f_0(ξ_i) + excess_i,    excess_i ≥ f_p(ξ_i) − f_0(ξ_i) for p > 0,    excess_i ≥ 0

A maximum of two therefore takes one constraint a point. Each coefficient of `f_p − f_0` that is an expression
becomes one variable, which keeps those constraints short and free of Params. Points that are equal in the
coordinates of a maximum share its constraints.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import InequalityExpression, LinearExpression
from pyomo.core.expr.numvalue import NumericValue

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.modeling.coefficients import (
    Coefficient,
    build_sum,
    build_terms,
    compute_key,
    decompose_coefficient,
    get_constant_term,
    is_linear_term,
)
from dro_lp.modeling.piecewise import Maximum, PiecewiseLinear, add_mappings
from dro_lp.solvers.expressions import declare_constraint
from dro_lp.solvers.time_limit import get_deadline

CANCELLATION_RATIO = 1e4


class Column(NamedTuple):
    """At point i, the term `factors[i] · symbols[indices[i]]`."""

    symbols: Sequence[NumericValue]
    indices: Ints
    factors: Floats

    def build_terms(self, points: Ints) -> list[Coefficient]:
        symbols = map(self.symbols.__getitem__, self.indices[points].tolist())
        return build_terms(self.factors[points].tolist(), symbols)


@dataclass(frozen=True, eq=False)
class SampleExpression:
    """At point i, the expression `intercept + Σ_j slopes[j] · ξ_ij`, plus one term from each column."""

    intercept: Coefficient = 0.0
    slopes: Mapping[int, Coefficient] = field(default_factory=dict)
    columns: tuple[Column, ...] = ()

    def add(self, other: SampleExpression, weight: Coefficient = 1.0) -> SampleExpression:
        """Return `self + weight · other`."""
        slopes = add_mappings(self.slopes, {j: weight * slope for j, slope in other.slopes.items()})
        columns = (
            column._replace(factors=weight * column.factors)
            if isinstance(weight, float)
            else column._replace(symbols=[weight * symbol for symbol in column.symbols])
            for column in other.columns
        )
        return SampleExpression(self.intercept + weight * other.intercept, slopes, (*self.columns, *columns))


class Epigraph:
    """Collects the maxima of functions at `points`, whose indices in the block are `labels`.

    Call `declare_constraints` once, after the last of the other methods.
    """

    def __init__(self, block: BlockData, points: Floats, labels: Sequence[int] | None = None) -> None:
        self.block, self._points = block, points
        self._labels = np.arange(len(points)) if labels is None else np.array(labels)
        self._maxima: dict[Maximum, SampleExpression] = {}
        self._maximum_count = 0
        # By (maximum, piece, point): f_p(ξ_i) − f_0(ξ_i).
        self._differences: dict[tuple[int, int, int], NumericValue] = {}
        self._definitions: list[NumericValue] = []
        self._coefficient_indices: dict[Hashable, int] = {}

    def add_function(
        self, function: PiecewiseLinear, substitutes: Mapping[PiecewiseLinear, SampleExpression] | None = None
    ) -> SampleExpression:
        """Return an upper bound on `function`. `substitutes` replace its affine and coupled parts."""
        total = (substitutes or {}).get(function) or SampleExpression(function.intercept, function.slopes)
        if function.is_coupled and substitutes and function in substitutes:
            return total
        for maximum, weight in function.maxima.items():
            if maximum not in self._maxima:
                branches = [self.add_function(branch, substitutes) for branch in maximum.branches]
                self._maxima[maximum] = self.add_maximum(branches)
            total = total.add(self._maxima[maximum], weight)
        return total

    def add_maximum(self, branches: Sequence[SampleExpression]) -> SampleExpression:
        """Return an upper bound on the maximum of `branches`."""
        if all(isinstance(b.intercept, float) and not (b.slopes or b.columns) for b in branches):
            return max(branches, key=lambda branch: branch.intercept)
        base = self._select_base(branches)
        differences = [branch.add(base, -1.0) for branch in branches if branch is not base]
        if not differences:
            return base
        block, m = self.block, self._maximum_count
        if m == 0:
            block.maximum_points = keys = pyo.Set(dimen=2, doc="(maximum, point)")
            doc = "max_p f_p(ξ_i) − f_0(ξ_i)"
            block.excess = pyo.Var(keys, within=pyo.NonNegativeReals, dense=False, doc=doc)
        self._maximum_count += 1
        distinct, indices = self._find_distinct_points(differences)
        labels = self._labels[distinct].tolist()
        block.maximum_points.update((m, i) for i in labels)
        excess = [block.excess[m, i] for i in labels]
        for p, difference in enumerate(differences, 1):
            rows = self.build_rows(difference, distinct)
            self._differences.update(((m, p, i), row) for i, row in zip(labels, rows, strict=True))
        if len(excess) == 1:
            return base.add(SampleExpression(excess[0]))
        return base.add(SampleExpression(columns=(Column(excess, indices, np.ones(len(indices))),)))

    def _select_base(self, branches: Sequence[SampleExpression]) -> SampleExpression:
        """Return the sparsest branch, unless its constant is so far below the others that the sum cancels."""
        candidates = sorted(branches, key=lambda branch: (len(branch.columns), len(branch.slopes)))
        if get_constant_term(candidates[0].intercept) >= 0:
            return candidates[0]
        extent = abs(self._points[:100]).max(axis=0)
        sizes = (
            _sum_factors(branch.intercept)
            + sum(extent[j] * _sum_factors(a) for j, a in branch.slopes.items())
            for branch in branches
        )
        floor = -CANCELLATION_RATIO * min(filter(None, sizes))
        return next(branch for branch in candidates if get_constant_term(branch.intercept) >= floor)

    def declare_constraints(self) -> None:
        block, differences, definitions = self.block, self._differences, self._definitions
        if differences:
            block.maximum_piece_points = pyo.Set(
                initialize=list(differences), dimen=3, doc="(maximum, piece, point)"
            )

            @declare_constraint(block, block.maximum_piece_points, doc="f_p(ξ_i) − f_0(ξ_i) ≤ excess[m, i]")
            def excess_covers_piece(block: BlockData, m: int, p: int, i: int) -> InequalityExpression:
                return differences[m, p, i] <= block.excess[m, i]

        if definitions:

            @declare_constraint(block, block.coefficients, doc="A shared coefficient equals its expression")
            def coefficient_is_defined(block: BlockData, k: int) -> NumericValue:
                return block.coefficient[k] == definitions[k]

    def _find_distinct_points(self, differences: Sequence[SampleExpression]) -> tuple[Ints, Ints]:
        """Return one point of each class that `differences` distinguish, and the class of each point."""
        coordinates = sorted({j for difference in differences for j in difference.slopes})
        arrays = [array for term in differences for column in term.columns for array in column[1:]]
        if len(self._points) == 1 or not (coordinates or arrays):
            return np.zeros(1, np.intp), np.zeros(len(self._points), np.intp)
        keys = np.ascontiguousarray(np.column_stack((self._points[:, coordinates], *arrays)))
        _, first, classes = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), True, True)
        order = np.argsort(first)
        return first[order], np.argsort(order)[classes]

    def build_rows(self, expression: SampleExpression, indices: Ints) -> list[NumericValue]:
        """Return `expression` at each of the points `indices`."""
        if len(indices) == 1:
            return [self.build_mean(expression, 1.0 * (np.arange(len(self._points)) == indices[0]))]
        points, constants = self._points[indices], np.zeros(len(indices))
        terms = [column.build_terms(indices) for column in expression.columns]
        products = [(slope, points[:, j]) for j, slope in expression.slopes.items()]
        for coefficient, values in (*products, (expression.intercept, np.ones(len(indices)))):
            get_deadline().get_remaining_seconds()
            factor, variable = self.convert_to_monomial(coefficient)
            if variable is None:
                constants += factor * values
            else:
                terms.append(build_terms((factor * values).tolist(), [variable] * len(indices)))
        if constants.any() or not terms:
            terms.append(constants.tolist())
        build = LinearExpression if all(is_linear_term(column[0]) for column in terms) else build_sum
        return [build(list(row)) for row in zip(*terms, strict=True)]

    def build_mean(self, expression: SampleExpression, weights: Floats) -> Coefficient:
        terms = []
        for symbols, indices, factors in expression.columns:
            totals = sum_by_group(indices, weights * factors, len(symbols))
            nonzero = np.flatnonzero(totals).tolist()
            terms += build_terms(totals[nonzero].tolist(), map(symbols.__getitem__, nonzero))
        means = (weights @ self._points[:, list(expression.slopes)]).tolist()
        products = (mean * slope for mean, slope in zip(means, expression.slopes.values(), strict=True))
        return sum(products, build_sum(terms) + expression.intercept if terms else expression.intercept)

    def convert_to_monomial(self, coefficient: Coefficient) -> tuple[float, VarData | None]:
        """Return a factor and a variable (None for a constant) whose product equals `coefficient`."""
        terms = list(decompose_coefficient(coefficient).values()) or [(0.0, None)]
        if len(terms) == 1 and (terms[0][1] is None or terms[0][1].is_variable_type()):
            return terms[0]
        block = self.block
        if not self._definitions:
            block.coefficients = pyo.Set(dimen=1, doc="The shared coefficients")
            block.coefficient = pyo.Var(block.coefficients, dense=False, doc="A shared slope or intercept")
        k = self._coefficient_indices.setdefault(compute_key(coefficient), len(self._definitions))
        if k == len(self._definitions):
            block.coefficients.add(k)
            self._definitions.append(coefficient)
        return 1.0, block.coefficient[k]


def _sum_factors(coefficient: Coefficient) -> float:
    return sum(abs(factor) for factor, _ in decompose_coefficient(coefficient).values())


def add_epigraphs(block: BlockData, functions: Sequence[PiecewiseLinear]) -> list[Coefficient]:
    """Return a linear upper bound on each function of no coordinate. Call this once for `block`."""
    epigraph = Epigraph(block, np.empty((1, 0)))
    bounds = [epigraph.add_function(function).intercept for function in functions]
    epigraph.declare_constraints()
    return bounds

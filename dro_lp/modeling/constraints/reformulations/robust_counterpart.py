"""The robust counterpart of `b + a·ξ ≤ 0` for every ξ in a set, by LP or conic duality.

    box          b + Σ_j (upper_j a⁺_j − lower_j a⁻_j) ≤ 0     a_j = a⁺_j − a⁻_j,  a⁺, a⁻ ≥ 0
    budget set   b + a·nominal + Γ z + Σ_j u_j ≤ 0             z + u_j ≥ ±deviation_j a_j,  z, u ≥ 0
    polyhedron   b + d·y ≤ 0                                   Cᵀy = a,  y ≥ 0
    ellipsoid    b + a·center + s ≤ 0                          ‖matrixᵀ a‖₂ ≤ s
    points       b + a·ξ_k ≤ 0 for each k

The coefficients `a` and `b` are affine in the decisions. Each function below adds the auxiliary components
for one kind of set, and returns the terms of each left-hand side.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from numbers import Real

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import PowExpression, ProductExpression, SumExpression

from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.modeling.coefficients import decompose_coefficient
from dro_lp.modeling.constraints.reformulations.point_cuts import add_rows_at_points
from dro_lp.modeling.constraints.reformulations.rows import (
    AffineRow,
    Term,
    add_coefficient_variables,
    add_terms,
    build_row,
)
from dro_lp.modeling.constraints.relations import Expression
from dro_lp.modeling.constraints.uncertainty_sets import BudgetSet, Ellipsoid, UncertaintySet
from dro_lp.solvers.expressions import declare_constraint
from dro_lp.solvers.time_limit import get_deadline

# A solver may drop the square of a smaller coefficient, so such an entry of a cone gets its own variable.
_MIN_SQUARED_COEFFICIENT = 1e-3

type Rows = Sequence[AffineRow]


def add_counterpart(
    block: BlockData, uncertainty_set: UncertaintySet, rows: Rows, budget: Expression
) -> None:
    """Add the constraints under which `rows` hold on the whole set.

    `counterpart[r, p]` is row `p`, which comes from relation `r`. `budget` is a BudgetSet's Param.
    """
    equalities = [row for row in rows if row.relation.is_equality]
    if isinstance(uncertainty_set, Polyhedron | np.ndarray):
        rows = [*rows, *(row.negate() for row in equalities)]
    elif equalities:
        _add_equalities(block, uncertainty_set, equalities)
        rows = [row for row in rows if not row.relation.is_equality]
    block.counterpart = pyo.Constraint(pyo.Any, doc="The inequality holds at the worst point of the set")
    match uncertainty_set:
        case Box():
            maxima = _maximize_on_box(block, uncertainty_set, rows)
        case BudgetSet():
            maxima = _maximize_on_budget_set(block, uncertainty_set, rows, budget)
        case Polyhedron():
            maxima = _maximize_on_polyhedron(block, uncertainty_set, rows)
        case Ellipsoid():
            maxima = _maximize_on_ellipsoid(block, uncertainty_set, rows)
        case points:
            return add_rows_at_points(block, points, rows)
    for p, (row, terms) in enumerate(zip(rows, maxima, strict=True)):
        block.counterpart[row.relation.index, p] = build_row(block, terms) <= 0


class _Splits:
    """Adds `a = a⁺ − a⁻` for slopes. Multiples of each other share one split, as the sides of a range do."""

    def __init__(self, block: BlockData) -> None:
        block.splits = pyo.Set(doc="The distinct slopes")
        block.positive_part = pyo.Var(block.splits, domain=pyo.NonNegativeReals, doc="a⁺, of a slope a")
        block.negative_part = pyo.Var(block.splits, domain=pyo.NonNegativeReals, doc="a⁻, of a slope a")
        block.slope_is_split = pyo.Constraint(block.splits, doc="a = a⁺ − a⁻")
        self._block, self._parts = block, dict[Hashable, tuple[Expression, Expression]]()

    def split_slope(self, slope: Expression, factor: float, key: Hashable) -> tuple[Expression, Expression]:
        """Return the positive and the negative part of `slope / |factor|`."""
        if (parts := self._parts.get(key)) is None:
            block, k = self._block, len(self._parts)
            block.splits.add(k)
            self._parts[key] = parts = block.positive_part[k], block.negative_part[k]
            block.slope_is_split[k] = add_terms([(1 / factor, slope), (-1, parts[0]), (1, parts[1])]) == 0
        return parts if factor > 0 else parts[::-1]


def _factorize(slope: Expression) -> tuple[float, Hashable]:
    """Return a factor of `slope`, and a key that its multiples share. The key of a number is 0."""
    terms = decompose_coefficient(slope)
    for first_key, (factor, _) in terms.items():
        if len(terms) == 1:
            return factor, first_key
        return factor, frozenset([(key, own / factor) for key, (own, _) in terms.items()])
    return 0.0, 0


def _maximize_on_box(block: BlockData, box: Box, rows: Rows) -> list[list[Term]]:
    splits, bounds = _Splits(block), list(zip(box.lower.tolist(), box.upper.tolist(), strict=True))
    block.is_bounded = pyo.Constraint(pyo.Any, doc="No row increases towards an open side of the box")
    maxima = [[(1.0, row.intercept)] for row in rows]
    for p, (row, maximum) in enumerate(zip(rows, maxima, strict=True)):
        get_deadline().get_remaining_seconds()
        for j, slope in row.slopes.items():
            (lower, upper), (factor, key) = bounds[j], _factorize(slope)
            if not key:
                maximum.append((factor and _get_finite_bound(box, row, j, factor), factor))
            elif 0 < upper - lower < math.inf:
                positive, negative = splits.split_slope(slope, factor, key)
                maximum += (abs(factor) * upper, positive), (-abs(factor) * lower, negative)
            else:
                maximum.append((next(filter(math.isfinite, (lower, upper, 0.0))), slope))
                for sign in [sign for sign, bound in ((1, upper), (-1, lower)) if math.isinf(bound)]:
                    block.is_bounded[p, j, sign] = build_row(block, [(sign, slope)]) <= 0
    return maxima


def _get_finite_bound(box: Box, row: AffineRow, j: int, slope: float) -> float:
    if math.isinf(bound := float(box.upper[j] if slope > 0 else box.lower[j])):
        raise InputError(
            f"Inequality {row.relation.index} of rule cannot hold for every outcome: its slope in coordinate "
            f"{j} is {slope:g} whatever the decisions, and the Box is open on that side. Bound the Box."
        )
    return bound


def _maximize_on_budget_set(
    block: BlockData, budget_set: BudgetSet, rows: Rows, budget: Expression
) -> list[list[Term]]:
    """A slope that several rows share is split, and then takes one row for each of them in place of two."""
    splits, nominal, deviation = _Splits(block), budget_set.nominal.tolist(), budget_set.deviation.tolist()
    factors = [{j: _factorize(slope) for j, slope in row.slopes.items() if deviation[j]} for row in rows]
    counts = Counter(key for own in factors for _, key in own.values())
    block.budget_dual = pyo.Var(range(len(rows)), domain=pyo.NonNegativeReals, doc="z, the budget's dual")
    block.deviation_dual = pyo.Var(pyo.Any, dense=False, domain=pyo.NonNegativeReals, doc="u, of |z_j| ≤ 1")
    block.covers_deviation = pyo.Constraint(pyo.Any, doc="z + u_j ≥ ±deviation_j a_j")
    maxima = [row.list_terms(nominal) for row in rows]
    for p, z in block.budget_dual.items():
        get_deadline().get_remaining_seconds()
        maxima[p].append((1.0, budget * z))
        for j, (factor, key) in factors[p].items():
            slope, u = rows[p].slopes[j], block.deviation_dual[p, j]
            maxima[p].append((1.0, u))
            if key and counts[key] > 1:
                parts = splits.split_slope(slope, factor, key)
                sides = {1: [(abs(factor) * deviation[j], part) for part in parts]}
            else:
                sides = {sign: [(sign * deviation[j], slope)] for sign in (1, -1)}
            for sign, terms in sides.items():
                block.covers_deviation[p, j, sign] = add_terms([*terms, (-1.0, z), (-1.0, u)]) <= 0
    return maxima


def _maximize_on_polyhedron(block: BlockData, polyhedron: Polyhedron, rows: Rows) -> list[list[Term]]:
    normals, levels = polyhedron.C, polyhedron.d.tolist()
    uncertain, faces = [p for p, row in enumerate(rows) if row.slopes], range(len(levels))
    _check_size(len(uncertain) * (int(np.count_nonzero(normals)) + len(faces)))
    block.face_dual = pyo.Var(uncertain, faces, domain=pyo.NonNegativeReals, doc="y, a face's dual")
    y = {p: [block.face_dual[p, f] for f in faces] for p in uncertain}
    columns = [_list_nonzeros(column) for column in normals.T]

    @declare_constraint(block, uncertain, range(len(columns)), doc="Cᵀy = a")
    def duals_match_slope(block: BlockData, p: int, j: int) -> object:
        terms = [(entry, y[p][f]) for f, entry in columns[j]]
        return build_row(block, [*terms, (-1.0, rows[p].slopes.get(j, 0.0))]) == 0

    return [[(1.0, row.intercept), *zip(levels, y.get(p, ()), strict=False)] for p, row in enumerate(rows)]


def _maximize_on_ellipsoid(block: BlockData, ellipsoid: Ellipsoid, rows: Rows) -> list[list[Term]]:
    @cache
    def list_columns(coordinates: tuple[int, ...]) -> list[list[tuple[int, float]]]:
        matrix = ellipsoid.matrix[list(coordinates)]
        matrix = matrix[:, matrix.any(axis=0)]
        if matrix.shape[1] > len(matrix):
            matrix = np.linalg.qr(matrix.T, "r").T  # The same norm, with one entry a slope.
        return [_list_nonzeros(column) for column in matrix.T]

    row_sizes, center = np.count_nonzero(ellipsoid.matrix, axis=1), ellipsoid.center.tolist()
    _check_size(sum(int(row_sizes[list(row.slopes)].sum()) for row in rows))
    terms = iter(add_coefficient_variables(block, [slope for row in rows for slope in row.slopes.values()]))
    block.protection = pyo.VarList(domain=pyo.NonNegativeReals, doc="s ≥ ‖matrixᵀ a‖₂, rescaled")
    block.entry = pyo.VarList(doc="An entry of matrixᵀ a, rescaled")
    block.entry_is_defined = pyo.ConstraintList(doc="An entry equals its expression")
    block.exact = pyo.Constraint(pyo.Any, doc="‖matrixᵀ a‖₂² ≤ s², a second-order cone")

    def build_square(entry: list[Term], unit: float) -> Expression:
        factor, symbol = entry[0][0] / unit, entry[0][1]
        if len(entry) > 1 or isinstance(symbol, float) or abs(factor) < _MIN_SQUARED_COEFFICIENT:
            factor, symbol = 1.0, block.entry.add()
            block.entry_is_defined.add(add_terms([(1, symbol), *[(a / unit, x) for a, x in entry]]) == 0)
        return ProductExpression((factor**2, PowExpression((symbol, 2))))

    maxima = [row.list_terms(center) for row in rows]
    for p, row in enumerate(rows):
        get_deadline().get_remaining_seconds()
        slopes, columns = [next(terms) for _ in row.slopes], list_columns(tuple(row.slopes))
        entries = [[(a * slopes[j][0], slopes[j][1]) for j, a in column] for column in columns if column]
        if not entries or all(isinstance(symbol, float) for _, symbol in slopes):
            maxima[p].append((1.0, math.hypot(*map(add_terms, entries))))
            continue
        # The cone is stated in a unit of its own, whatever that of the row.
        unit, s = max(abs(a) for entry in entries for a, _ in entry) or 1.0, block.protection.add()
        maxima[p].append((unit, s))
        if len(entries) > 1:
            block.exact[p] = SumExpression([build_square(entry, unit) for entry in entries]) <= s**2
        for sign in (1, -1) if len(entries) == 1 else ():
            block.exact[p, sign] = add_terms([(sign / unit, add_terms(entries[0])), (-1, s)]) <= 0
    return maxima


def _add_equalities(block: BlockData, uncertainty_set: Box | BudgetSet | Ellipsoid, rows: Rows) -> None:
    """An equality holds on a set if it holds at one point and is constant along each direction of the set."""
    match uncertainty_set:
        case Box(lower=lower, upper=upper):
            point, axes = np.clip(0.0, lower, upper), lower < upper
        case BudgetSet():
            point, axes = uncertainty_set.nominal, uncertainty_set.deviation * uncertainty_set.budget > 0
        case Ellipsoid(center=point, matrix=matrix):
            axes = matrix.any(axis=1)
    block.equality = pyo.Constraint(pyo.Any, doc="An equality holds at one point, and its slopes are 0")
    for row in rows:
        moving = [j for j in row.slopes if axes[j]]
        derivatives = [[(1.0, row.slopes[j])] for j in moving]
        if isinstance(uncertainty_set, Ellipsoid) and np.linalg.matrix_rank(matrix[moving]) < len(moving):
            derivatives = [row.list_terms(direction)[1:] for direction in matrix.T.tolist()]
        elif fixed := [j for j in moving if isinstance(row.slopes[j], Real) and row.slopes[j]]:
            raise InputError(
                f"Equality {row.relation.index} of rule cannot hold for every outcome: it changes with "
                f"coordinate {fixed[0]} of xi, and no decision offsets that. Use an inequality, or a "
                "DecisionRule whose depends_on includes that coordinate."
            )
        for k, terms in enumerate([row.list_terms(point.tolist()), *derivatives]):
            block.equality[row.relation.index, k] = build_row(block, terms) == 0


def _list_nonzeros(vector: Floats) -> list[tuple[int, float]]:
    indices = np.flatnonzero(vector)
    return list(zip(indices.tolist(), vector[indices].tolist(), strict=True))


def _check_size(coefficient_count: int) -> None:
    hint = "Use fewer points or faces, or a Box or a BudgetSet."
    check_limit("The coefficients of this robust counterpart", coefficient_count, MAX_LP_COEFFICIENTS, hint)

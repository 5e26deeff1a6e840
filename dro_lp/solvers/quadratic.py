"""Recognising convex quadratic objectives and second-order cones in Pyomo expressions."""

import math
from array import array
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from pyomo.repn.quadratic import QuadraticRepn
from scipy import sparse
from scipy.sparse.linalg import splu, spsolve_triangular

from dro_lp.core.arrays import Floats
from dro_lp.solvers.residuals import ROUNDING
from dro_lp.solvers.standard_form import DATA_ERRORS, ExpressionReader, make_data_error

# Added to a unit diagonal, so that a singular positive semidefinite matrix has a Cholesky factor.
_REGULARIZATION = 1e-12
# A row of that factor with a smaller squared norm comes from the regularisation.
_NULL_ROW = 1e-9

type Products = dict[tuple[int, int], float]


class Affine(NamedTuple):
    """Σ coefficient · variable + constant. The keys are the variables' ids."""

    coefficients: dict[int, float]
    constant: float = 0.0

    def multiply(self, factor: float) -> Affine:
        coefficients = {key: factor * value for key, value in self.coefficients.items()}
        return Affine(coefficients, factor * self.constant)


@dataclass(frozen=True)
class Cone:
    """The rotated cone ‖w‖² ≤ u v with u, v ≥ 0, for `rows` = (u, v, *w).

    `‖w‖² − u v` is `sign` times the constraint's body less its bound.
    """

    rows: list[Affine]
    sign: float


@dataclass(frozen=True)
class ConvexObjective:
    """Σ costs · variables + constant + Σ products, to be minimised. `keys` holds the variables' ids.

    The products are the sum of the squares of `factor`.
    """

    keys: list[int]
    costs: Floats
    constant: float
    products: Products
    factor: list[Affine]


def read_objective(objective: ObjectiveData | None, reader: ExpressionReader) -> ConvexObjective | None:
    """Return None unless the objective, as a minimisation, is convex and at most quadratic."""
    if objective is None:
        return ConvexObjective([], np.zeros(0), 0.0, {}, [])
    try:
        form, _ = reader.read(objective.expr)
    except DATA_ERRORS as error:
        raise make_data_error(objective, error) from None
    if form.nonlinear is not None:
        return None
    products, costs, constant = _read_terms(objective, form, float(objective.sense))
    squares = _complete_squares(products, Affine({}))
    return squares and ConvexObjective(list(form.linear), costs, constant, products, squares[0])


def read_cone(
    constraint: ConstraintData,
    form: QuadraticRepn,
    lower: float | None,
    upper: float | None,
    variables: dict[int, VarData],
) -> Cone | None:
    """Return None unless the constraint is convex quadratic, or ‖w‖² ≤ u v with u, v ≥ 0 by bounds."""
    if form.nonlinear is not None or (lower is None) == (upper is None):
        return None
    sign = 1.0 if lower is None else -1.0
    products, costs, constant = _read_terms(constraint, form, sign)
    slopes = {key: slope for key, slope in zip(form.linear, costs.tolist(), strict=True) if slope}
    linear = Affine(slopes, constant - sign * (lower or upper or 0))
    heads: list[Affine] = []
    for (first, second), value in products.items():
        if value < 0 if first == second else (first, first) not in products:
            if not (heads := _extract_heads(products, linear, first, second, variables)):
                return None
            break
    if (squares := _complete_squares(products, linear)) is None:
        return None
    rows, remainder = squares
    if heads:
        constant = _drop_rounding(remainder.constant, heads[0].constant * heads[1].constant, ROUNDING)
        if remainder.coefficients or constant < 0:
            return None
        return Cone([*heads, *rows, *([Affine({}, math.sqrt(constant))] if constant else [])], sign)
    if remainder.coefficients:
        return Cone([Affine({}, 1.0), remainder.multiply(-1), *rows], sign)
    radius = Affine({}, math.copysign(math.sqrt(abs(remainder.constant)), -remainder.constant))
    return Cone([radius, radius, *rows], sign)


def _read_terms(component: ComponentData, form: QuadraticRepn, sign: float) -> tuple[Products, Floats, float]:
    """Return the products, the linear coefficients and the constant, each times `sign`."""
    products: Products = {}
    try:
        for (first, second), value in (form.quadratic or {}).items():
            pair = (second, first) if (second, first) in products else (first, second)
            products[pair] = products.get(pair, 0.0) + sign * float(value)
        costs, constant = sign * np.array(array("d", form.linear.values())), sign * float(form.constant)
    except DATA_ERRORS as error:
        raise make_data_error(component, error) from None
    if not np.isfinite(costs).all() or not all(map(math.isfinite, (*products.values(), constant))):
        raise make_data_error(component, "it holds NaN or an infinite number")
    return {pair: value for pair, value in products.items() if value}, costs, constant


def _extract_heads(
    products: Products, linear: Affine, first: int, second: int, variables: dict[int, VarData]
) -> list[Affine]:
    """Remove the terms of −u v with variables, and return u and v if bounds make them nonnegative."""

    def is_nonnegative(affine: Affine) -> bool:
        ((key, coefficient),) = affine.coefficients.items()
        bound = variables[key].bounds[coefficient < 0]
        return bound is not None and _drop_rounding(affine.constant, coefficient * bound, ROUNDING) >= 0

    weight = -products.pop((first, second))
    if any(first in pair or second in pair for pair in products):
        return []
    slopes = [linear.coefficients.pop(key, 0.0) for key in (second, first)]
    slopes = [slopes[0] / 2] * 2 if first == second else slopes
    for scale in (math.sqrt(abs(weight)), -math.sqrt(abs(weight))):
        heads = [
            Affine({key: 1.0}, -slope / weight).multiply(factor)
            for key, slope, factor in zip((first, second), slopes, (scale, weight / scale), strict=True)
        ]
        if all(map(is_nonnegative, heads)):
            return heads
    return []


def _drop_rounding(first: float, second: float, precision: float) -> float:
    """Return the sum, or zero where it cancels to `precision`."""
    return first + second if abs(first + second) > precision * abs(first) else 0.0


def _complete_squares(products: Products, linear: Affine) -> tuple[list[Affine], Affine] | None:
    """Write Σ products + linear as ‖w‖² + remainder, or return None if it is not convex."""
    diagonal = {first: value for (first, second), value in products.items() if first == second}
    if min(diagonal.values(), default=0) < 0 or not diagonal.keys() >= set(chain.from_iterable(products)):
        return None
    rows: list[Affine] | None
    if len(diagonal) == len(products):
        roots, precision = {key: math.sqrt(value) for key, value in diagonal.items()}, ROUNDING
        rows = [
            Affine({key: root}, linear.coefficients.get(key, 0.0) / 2 / root) for key, root in roots.items()
        ]
    else:
        rows, precision = _factorize(products, diagonal, linear), 100 * _REGULARIZATION
    if rows is None:
        return None
    explained = dict.fromkeys(linear.coefficients, 0.0)
    size = explained.copy()
    for row in filter(lambda row: row.constant, rows):
        for key, value in row.coefficients.items():
            explained[key] = explained.get(key, 0.0) + 2 * row.constant * value
            size[key] = size.get(key, 0.0) + abs(2 * row.constant * value)
    slopes = {key: linear.coefficients.get(key, 0.0) - value for key, value in explained.items()}
    constant = _drop_rounding(-math.fsum(row.constant**2 for row in rows), linear.constant, precision)
    remaining = {key: slope for key, slope in slopes.items() if abs(slope) > precision * size[key]}
    return rows, Affine(remaining, constant)


def _factorize(products: Products, diagonal: dict[int, float], linear: Affine) -> list[Affine] | None:
    """Return the rows of a sparse Cholesky factor: an LU factorisation with pivots on the diagonal."""
    keys, scale = np.array(list(diagonal)), np.sqrt(list(diagonal.values()))
    index_of = {key: index for index, key in enumerate(diagonal)}
    first, second = np.array([(index_of[first], index_of[second]) for first, second in products]).T
    values = np.array(list(products.values())) / scale[first] / scale[second] / 2
    half = sparse.csc_array((values, (first, second)), (len(keys), len(keys)))
    matrix = half + half.T + _REGULARIZATION * sparse.eye_array(len(keys))
    try:
        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:  # singular even with the regularisation
        return None
    if (lu.perm_r != lu.perm_c).any() or (lu.U.diagonal() <= 0).any():
        return None
    order = np.argsort(lu.perm_c)
    keys, scale = keys[order], scale[order]
    factor = sparse.csr_array(sparse.diags_array(lu.U.diagonal() ** -0.5) @ lu.U)
    slopes = np.array([linear.coefficients.get(key, 0.0) for key in keys.tolist()])
    constants = spsolve_triangular(factor.T, slopes / scale / 2, lower=True)
    rows = []
    for index in np.flatnonzero((factor**2).sum(axis=1) > _NULL_ROW):
        entries = slice(*factor.indptr[index : index + 2])
        columns = factor.indices[entries]
        coefficients = (factor.data[entries] * scale[columns]).tolist()
        terms = dict(zip(keys[columns].tolist(), coefficients, strict=True))
        rows.append(Affine(terms, float(constants[index])))
    return rows

"""Any polyhedron `Cξ ≤ d`, any norm, and order 1, 2 or ∞: the textbook form, with duals for each sample.

For an affine part `a·ξ + b` and sample ξ̂, let `g ≥ 0` be the duals of the faces, and let
`r = (Cᵀg − a) / scale`. The part's maximum, less the transport penalty, is the least

    order 1   a·ξ̂ + b + g·(d − Cξ̂)                     with  ‖r‖_* ≤ λ
    order 2   a·ξ̂ + b + g·(d − Cξ̂) + θ move_gain / 4   with  ‖r‖_* ≤ steepness,  steepness² ≤ μ move_gain
    order ∞   a·ξ̂ + b + g·(d − Cξ̂) + θ steepness       with  ‖r‖_* ≤ steepness

Order 1 is the form of Mohajerin Esfahani and Kuhn (2018). At order 2 the variable `multiplier` is μ = λθ, so
that the minimum is attained at θ = 0. The finite bounds of a box are faces.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import InequalityExpression
from pyomo.core.expr.numvalue import NumericValue

from dro_lp.core.arrays import Ints
from dro_lp.modeling.coefficients import Coefficient, build_sum, build_terms
from dro_lp.modeling.geometry import DUAL_NORM, SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.epigraph import Column, Epigraph, SampleExpression
from dro_lp.modeling.reformulations.norms import add_norm_bounds
from dro_lp.solvers.expressions import declare_constraint


def reformulate_on_polyhedron(
    epigraph: Epigraph,
    parts: Sequence[PiecewiseLinear],
    geometry: SupportGeometry,
    multiplier: VarData | None,
    radius: NumericValue,
) -> list[SampleExpression]:
    """Return, for each affine part, a bound on its maximum less the transport penalty at each sample."""
    samples = np.arange(len(geometry.samples))
    moving = {p: (part, samples) for p, part in enumerate(parts) if part.slopes}
    columns = add_face_duals(epigraph, moving, geometry, multiplier, radius)
    return [SampleExpression(part.intercept, part.slopes, columns.get(p, ())) for p, part in enumerate(parts)]


def add_face_duals(
    epigraph: Epigraph,
    parts: Mapping[int, tuple[PiecewiseLinear, Ints]],
    geometry: SupportGeometry,
    multiplier: VarData | None,
    radius: NumericValue,
) -> dict[int, tuple[Column, ...]]:
    """For each part and its list of samples, return the terms that follow `a·ξ̂ + b` at those samples."""
    block, (normals, slack) = epigraph.block, geometry.compute_faces()
    labels, scale = np.array(geometry.sample_indices), geometry.scale.tolist()
    # In a box, a coordinate that the part ignores does not move.
    coordinates = {
        p: sorted(part.slopes) if geometry.is_box else list(range(len(scale)))
        for p, (part, _) in parts.items()
    }
    faces = {p: np.flatnonzero(normals[:, coordinates[p]].any(axis=1)).tolist() for p in parts}
    # Without faces, all samples have the same r.
    samples = {p: labels[indices[: None if faces[p] else 1]].tolist() for p, (_, indices) in parts.items()}
    block.part_samples = pyo.Set(
        initialize=[(p, i) for p in parts for i in samples[p]], dimen=2, doc="(part, sample)"
    )
    block.part_sample_faces = pyo.Set(
        initialize=[(p, i, f) for p, i in block.part_samples for f in faces[p]],
        dimen=3,
        doc="(part, sample, face)",
    )
    block.face_price = pyo.Var(
        block.part_sample_faces, within=pyo.NonNegativeReals, doc="g, the dual of a face"
    )
    slopes = {}
    for p, (part, _) in parts.items():
        for j in coordinates[p]:
            factor, variable = epigraph.convert_to_monomial(part.slopes.get(j, 0.0))
            slopes[p, j] = build_terms([-factor / scale[j]], [variable])
    incident = [np.flatnonzero(column).tolist() for column in normals.T]
    factors = [(normals[incident[j], j] / scale[j]).tolist() for j in range(len(scale))]

    def build_residual(p: int, i: int) -> list[Coefficient]:
        prices = ((j, (block.face_price[p, i, f] for f in incident[j])) for j in coordinates[p])
        return [build_sum(slopes[p, j] + build_terms(factors[j], duals)) for j, duals in prices]

    limit, move_gain = _add_order_terms(block, geometry.order, multiplier, radius)
    norms = [(build_residual(*key), limit[key]) for key in block.part_samples]
    add_norm_bounds(block, DUAL_NORM[geometry.norm], norms)
    columns = {}
    for p, (_, indices) in parts.items():
        rows = np.arange(len(indices)) % len(samples[p])
        prices = {f: [block.face_price[p, i, f] for i in samples[p]] for f in faces[p]}
        terms = [Column(prices[f], rows, slack[indices, f]) for f in faces[p]]
        if move_gain:
            terms.append(Column([move_gain[p, i] for i in samples[p]], rows, np.ones(len(rows))))
        columns[p] = tuple(terms)
    return columns


type PairValues = Mapping[tuple[int, int], NumericValue]


def _add_order_terms(
    block: BlockData, order: float, multiplier: VarData | None, radius: NumericValue
) -> tuple[PairValues, PairValues]:
    """Return the bound on `‖r‖_*`, and the term that depends on the order, by part and sample."""
    if order == 1:
        return dict.fromkeys(block.part_samples, multiplier), {}
    block.steepness = pyo.Var(block.part_samples, within=pyo.NonNegativeReals, doc="‖r‖_*")
    if order == math.inf:
        return block.steepness, {key: radius * variable for key, variable in block.steepness.items()}
    block.move_gain = pyo.Var(block.part_samples, within=pyo.NonNegativeReals, doc="‖r‖_*² / μ")

    @declare_constraint(block, block.part_samples, doc="steepness² ≤ μ move_gain, a rotated cone")
    def move_gain_covers_steepness(block: BlockData, p: int, i: int) -> InequalityExpression:
        return block.steepness[p, i] ** 2 <= multiplier * block.move_gain[p, i]

    return block.steepness, {key: radius / 4 * variable for key, variable in block.move_gain.items()}

"""Order 1, a box and the 1-norm: one dual variable for each bound, shared by all samples.

For an affine part `a·ξ + b` of a separable loss, the maximum of `a·ξ + b − λ ‖scale · (ξ − ξ̂)‖₁` is the least

    a·ξ̂ + b + Σ_j up_j (upper_j − ξ̂_j) + down_j (ξ̂_j − lower_j)
    subject to  a_j − up_j ≤ λ scale_j,   −a_j − down_j ≤ λ scale_j,   up, down ≥ 0,

with no variable for an infinite bound. That is again affine in ξ̂. Equal slopes share their variables.

A coupled part is convex between a sample and the bounds, so each coordinate stays or moves to a bound. It
becomes the maximum over those corners, and its recession slope towards each infinite bound is at most λ.
"""

import math
from collections.abc import Hashable, Sequence

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import InequalityExpression

from dro_lp.modeling.coefficients import Coefficient, compute_key
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.epigraph import Epigraph, SampleExpression
from dro_lp.solvers.expressions import declare_constraint

# A part, a coordinate and a side (±1).
type Direction = tuple[int, int, int]


def reformulate_on_box(
    epigraph: Epigraph, parts: Sequence[PiecewiseLinear], geometry: SupportGeometry, multiplier: VarData
) -> list[SampleExpression]:
    """Return, for each part, a bound on its maximum less the transport penalty at each sample."""
    block = epigraph.block
    slope, directions_by_part = _collect_slopes(epigraph, parts, geometry)
    block.coordinates = pyo.RangeSet(0, len(geometry.scale) - 1, doc="The coordinates of ξ")
    block.directions = pyo.Set(initialize=list(slope), dimen=3, doc="(part, coordinate, side)")
    block.bounded_directions = pyo.Set(
        initialize=[(p, j, side) for p, j, side in slope if _has_dual(parts[p], geometry, j, side)],
        dimen=3,
        doc="The directions that end at a finite bound",
    )
    block.scale = pyo.Param(
        block.coordinates, initialize=dict(enumerate(geometry.scale.tolist())), doc="The cost of a unit step"
    )
    block.bound_price = pyo.Var(block.bounded_directions, within=pyo.NonNegativeReals, doc="up_j and down_j")

    @declare_constraint(block, block.directions, doc="side · a_j − bound_price ≤ λ scale_j")
    def slope_is_paid(block: BlockData, p: int, j: int, side: int) -> InequalityExpression:
        dual = block.bound_price[p, j, side] if (p, j, side) in block.bounded_directions else 0
        return slope[p, j, side] - dual <= block.scale[j] * multiplier

    def bound_affine_part(part: PiecewiseLinear, directions: list[Direction]) -> SampleExpression:
        intercept, slopes = part.intercept, dict(part.slopes)
        for p, j, side in filter(block.bounded_directions.__contains__, directions):
            intercept = intercept + side * geometry.get_bound(j, side) * block.bound_price[p, j, side]
            slopes[j] = slopes[j] - side * block.bound_price[p, j, side]
        return SampleExpression(intercept, slopes)

    def bound_at_corner(part: PiecewiseLinear, corner: dict[int, float]) -> SampleExpression:
        rates = {j: block.scale[j] * (1 if bound == geometry.upper[j] else -1) for j, bound in corner.items()}
        cost_at_origin = sum(rates[j] * bound for j, bound in corner.items())
        slopes = {j: -rate * multiplier for j, rate in rates.items()}
        penalty = SampleExpression(cost_at_origin * multiplier, slopes)
        return epigraph.add_function(part.fix_coordinates(corner)).add(penalty, -1.0)

    return [
        epigraph.add_maximum([bound_at_corner(part, c) for c in geometry.iterate_corners(part.coordinates)])
        if part.is_coupled
        else bound_affine_part(part, directions)
        for part, directions in zip(parts, directions_by_part, strict=True)
    ]


def _has_dual(part: PiecewiseLinear, geometry: SupportGeometry, j: int, side: int) -> bool:
    return not part.is_coupled and math.isfinite(geometry.get_bound(j, side))


def _collect_slopes(
    epigraph: Epigraph, parts: Sequence[PiecewiseLinear], geometry: SupportGeometry
) -> tuple[dict[Direction, Coefficient], list[list[Direction]]]:
    """Return the distinct slopes that can be positive, and the directions that each part uses."""
    slopes: dict[Direction, Coefficient] = {}
    representatives: dict[Hashable, Direction] = {}
    directions_by_part: list[list[Direction]] = [[] for _ in parts]
    for p, part in enumerate(parts):
        for j in sorted(part.coordinates) if part.is_coupled else part.slopes:
            for side in (1, -1):
                is_bounded = math.isfinite(geometry.get_bound(j, side))
                if part.is_coupled and is_bounded:
                    continue
                if part.is_coupled:
                    slope = epigraph.add_function(part.compute_recession_slope(j, side)).intercept
                else:
                    slope = side * part.slopes[j]
                if isinstance(slope, float) and slope <= 0:
                    continue
                key = (j, side) if is_bounded else geometry.scale[j], compute_key(slope)
                direction = representatives.setdefault(key, (p, j, side))
                slopes.setdefault(direction, slope)
                directions_by_part[p].append(direction)
    return slopes, directions_by_part

"""The dual of a Wasserstein ball on a continuous support.

    min  λθ + Σ_i w_i max_c (sup_ξ (loss_c(ξ) − λ cost(ξ̂_i, ξ)) − λ category_cost(ξ̂_i, c))

c runs over the combinations of categories; without categorical coordinates there is one. The modules `box`,
`whole_space` and `polyhedron` write the supremum. At order ∞ there is no λ.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.expansion import flatten_function, separate_function
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.box import reformulate_on_box
from dro_lp.modeling.reformulations.epigraph import Column, Epigraph, SampleExpression
from dro_lp.modeling.reformulations.polyhedron import reformulate_on_polyhedron
from dro_lp.modeling.reformulations.whole_space import bound_lipschitz_constant


class Reformulation(Enum):
    BOX = auto()
    WHOLE_SPACE = auto()
    # The polyhedron's constraints, on each part of a separable loss or on each piece of an expanded one.
    SEPARABLE_POLYHEDRON = auto()
    POLYHEDRON = auto()

    @classmethod
    def select_smallest(cls, geometry: SupportGeometry) -> Reformulation:
        if geometry.is_separable:
            return cls.BOX if geometry.order == 1 else cls.SEPARABLE_POLYHEDRON
        return cls.WHOLE_SPACE if geometry.is_whole_space and geometry.order == 1 else cls.POLYHEDRON

    def canonicalize(self, loss: PiecewiseLinear, geometry: SupportGeometry) -> PiecewiseLinear:
        if self is Reformulation.POLYHEDRON:
            return flatten_function(loss)
        return separate_function(loss, geometry.count_corners)

    def estimate_row_width(self, loss: PiecewiseLinear, geometry: SupportGeometry) -> float:
        """Return the approximate number of nonzeros for each sample."""
        if self in (Reformulation.BOX, Reformulation.WHOLE_SPACE):
            return sum(
                (geometry.count_corners(part.coordinates) if part.is_coupled else 1)
                * (len(maximum.branches) - 1)
                * (2 + max(len(branch.coordinates) for branch in maximum.branches))
                for part in loss.iterate_parts()
                for maximum in (part.find_maxima() if part.is_coupled else part.maxima)
            )
        if not geometry.is_box:
            return loss.part_count * float(3 * np.count_nonzero(geometry.normals) + 6 * len(geometry.scale))
        return sum(len(part.slopes) for part in loss.iterate_parts()) * (1 if geometry.is_whole_space else 12)


def add_wasserstein_dual(
    reformulation: Reformulation,
    losses: Sequence[PiecewiseLinear],
    geometry: SupportGeometry,
    block: BlockData,
    owner: BlockData,
) -> Coefficient:
    """Add the dual of the canonical `losses` to `block`, and return its objective.

    `owner` holds `radius` and `multiplier`.
    """
    epigraph = Epigraph(block, geometry.samples, geometry.sample_indices)
    multiplier = None if geometry.order == math.inf else owner.multiplier
    parts = [part for loss in losses for part in loss.iterate_parts()]
    if reformulation is Reformulation.WHOLE_SPACE:
        bound_lipschitz_constant(block, losses, geometry, multiplier)
        bounds = [SampleExpression(part.intercept, part.slopes) for part in parts]
    elif reformulation is Reformulation.BOX:
        bounds = reformulate_on_box(epigraph, parts, geometry, multiplier)
    else:
        bounds = reformulate_on_polyhedron(epigraph, parts, geometry, multiplier, owner.radius)
    substitutes = dict(zip(parts, bounds, strict=True))
    suprema = [epigraph.add_function(loss, substitutes) for loss in losses]
    if geometry.categorical_coordinates:
        for c, costs in enumerate(geometry.compute_category_costs(geometry.samples).T):
            penalty = Column([multiplier], np.zeros(len(costs), np.intp), costs)
            suprema[c] = suprema[c].add(SampleExpression(columns=(penalty,)), -1.0)
    mean = epigraph.build_mean(epigraph.add_maximum(suprema), geometry.weights)
    epigraph.declare_constraints()
    return mean if multiplier is None else owner.radius * multiplier + mean

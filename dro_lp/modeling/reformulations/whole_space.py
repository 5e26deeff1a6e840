"""Order 1, the whole space and any norm: the sample average, plus θ times the Lipschitz constant.

The Lipschitz constant of `a·ξ + b` is `‖a / scale‖_*`, and that of a maximum is its branches' largest.
The terms of a separable sum have disjoint coordinates, so their constants combine by the same dual norm. The
constraints bound the constant of the whole loss by λ.
"""

from collections.abc import Sequence

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.modeling.geometry import DUAL_NORM, SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.norms import NormBound, add_norm_bounds


def bound_lipschitz_constant(
    block: BlockData, losses: Sequence[PiecewiseLinear], geometry: SupportGeometry, multiplier: VarData
) -> None:
    """Require each separable loss to be `multiplier`-Lipschitz, so that no sample gains from a move."""
    scale = geometry.scale.tolist()
    parts = [part for loss in losses for part in loss.iterate_parts()]
    summands = [m for part in parts if len(part.maxima) > 1 or part.slopes for m in part.maxima]
    block.summands = pyo.Set(initialize=range(len(summands)), doc="The maxima that are terms of a sum")
    block.steepness = pyo.Var(
        block.summands, within=pyo.NonNegativeReals, doc="A maximum's Lipschitz constant"
    )
    steepness = dict(zip(summands, block.steepness.values(), strict=True))
    limits = dict.fromkeys(losses, multiplier)
    bounds: list[NormBound] = []
    for part in parts:
        entries = [slope / scale[j] for j, slope in part.slopes.items()]
        entries += [steepness[maximum] for maximum in part.maxima if maximum in steepness]
        bounds += [(entries, limits[part])] if entries else []
        for maximum in part.maxima:
            limits |= dict.fromkeys(maximum.branches, steepness.get(maximum, limits[part]))
    add_norm_bounds(block, DUAL_NORM[geometry.norm], bounds)

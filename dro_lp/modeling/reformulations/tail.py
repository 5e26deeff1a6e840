"""The CVaR at level β on a finite support (Rockafellar and Uryasev).

It is the least expectation of `threshold + beyond_k / (1 − β)`, where
`beyond_k ≥ max(loss_k − threshold, 0)`.
"""

from collections.abc import Sequence

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import InequalityExpression

from dro_lp.modeling.coefficients import Coefficient
from dro_lp.solvers.expressions import declare_constraint


def add_tail_losses(
    block: BlockData, losses: Sequence[Coefficient], threshold: VarData, level: float
) -> list[Coefficient]:
    """Return the losses whose worst expectation is the worst CVaR of `losses`."""
    block.tail_points = pyo.RangeSet(0, len(losses) - 1, doc="The support points")
    block.beyond = pyo.Var(block.tail_points, within=pyo.NonNegativeReals, doc="max(loss_k − threshold, 0)")

    @declare_constraint(block, block.tail_points, doc="loss_k ≤ threshold + beyond_k")
    def beyond_covers_loss(block: BlockData, k: int) -> InequalityExpression:
        return losses[k] <= threshold + block.beyond[k]

    return [threshold + block.beyond[k] / (1 - level) for k in block.tail_points]

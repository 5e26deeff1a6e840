"""A χ² ball as one second-order cone: a mean plus √θ standard deviations.

    min  Σ_k w_k loss_k + √θ · deviation    subject to  ‖√w_k (loss_k − level)‖₂ ≤ deviation

`loss_k` is at least the loss at sample k. Raising it is the dual of `p_k ≥ 0`.
"""

from collections.abc import Sequence

import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.components import add_losses, add_radius, create_param
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.reformulations.norms import add_norm_bounds


def add_chi_squared_dual(
    block: BlockData, ball: DivergenceBall, losses: Sequence[Coefficient]
) -> Coefficient:
    """Add the dual for losses that are not all constant, and return its objective."""
    add_radius(block, ball.radius)
    add_losses(block, losses, ball.support_indices.tolist())
    block.weight = create_param(block.points, ball.weights[ball.support_indices], "w_k: the weight")
    block.level = pyo.Var(doc="The loss at which a sample keeps its weight")
    block.deviation = pyo.Var(within=pyo.NonNegativeReals, doc="The standard deviation of the loss")
    residuals = [block.weight[k] ** 0.5 * (block.loss[k] - block.level) for k in block.points]
    add_norm_bounds(block, 2, [(residuals, block.deviation)])
    return pyo.sum_product(block.weight, block.loss) + block.radius**0.5 * block.deviation

"""A finite support on a line, at order 1: constraints between neighbours, in place of samples × points.

With the samples and the support points sorted together into nodes `t_0 < t_1 < …`,

    envelope_s ≥ loss_k at the node of point k,    |envelope_s − envelope_{s+1}| ≤ λ (t_{s+1} − t_s)

imply `envelope_s ≥ loss_k − λ |t_s − t_k|` for every k. The objective is `λθ + Σ_s mass_s envelope_s`.
"""

from collections.abc import Sequence

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import InequalityExpression

from dro_lp.core.arrays import Floats, sum_by_group
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.solvers.expressions import declare_constraint


def add_line_dual(
    block: BlockData, samples: Floats, weights: Floats, points: Floats, losses: Sequence[Coefficient]
) -> Coefficient:
    """Add the dual to `block`, which holds `radius` and `multiplier`, and return its objective."""
    positions, node_indices = np.unique(np.concatenate((samples, points)), return_inverse=True)
    node = node_indices[len(samples) :].tolist()
    mass = sum_by_group(node_indices[: len(samples)], weights, len(positions)).tolist()
    block.points = pyo.RangeSet(0, len(points) - 1, doc="The support points")
    block.nodes = pyo.RangeSet(0, len(positions) - 1, doc="The distinct samples and support points, in order")
    block.edges = pyo.Set(initialize=range(len(positions) - 1), doc="The edge from node s to node s + 1")
    block.sides = pyo.Set(initialize=(1, -1), doc="The two directions along an edge")
    block.length = pyo.Param(
        block.edges, initialize=dict(enumerate(np.diff(positions).tolist())), doc="t_{s+1} − t_s"
    )
    block.envelope = pyo.Var(block.nodes, doc="max_k loss_k − λ |t_s − t_k|")

    @declare_constraint(block, block.points, doc="loss_k ≤ envelope at the node of point k")
    def envelope_covers_loss(block: BlockData, k: int) -> InequalityExpression:
        return losses[k] <= block.envelope[node[k]]

    @declare_constraint(block, block.edges, block.sides, doc="±(envelope_{s+1} − envelope_s) ≤ λ length_s")
    def slope_is_paid(block: BlockData, s: int, side: int) -> InequalityExpression:
        return side * block.envelope[s + 1] - side * block.envelope[s] <= block.length[s] * block.multiplier

    mean = pyo.quicksum(mass[s] * block.envelope[s] for s in block.nodes if mass[s])
    return block.radius * block.multiplier + mean

"""Constraints for `‖r‖ ≤ limit`.

∞-norm   ±r_j ≤ limit
1-norm   ±r_j ≤ size_j,   Σ_j size_j ≤ limit
2-norm   entry_j = r_j,   Σ_j entry_j² ≤ limit²
"""

from collections.abc import Sequence

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import EqualityExpression, InequalityExpression

from dro_lp.modeling.coefficients import Coefficient
from dro_lp.solvers.expressions import declare_constraint

# The entries of a vector, and a nonnegative variable that bounds its norm.
type NormBound = tuple[Sequence[Coefficient], VarData]


def add_norm_bounds(block: BlockData, norm: float, bounds: Sequence[NormBound]) -> None:
    """Declare all of `bounds` on `block`. Call this once for `block`."""
    vector, limit = [entries for entries, _ in bounds], [variable for _, variable in bounds]
    entries = [(k, j) for k in range(len(vector)) for j in range(len(vector[k]))]
    # In one dimension every norm is the absolute value.
    cones = {k: None for k in range(len(vector)) if norm == 2 and len(vector[k]) > 1}
    sums = {k: None for k in range(len(vector)) if norm == 1 and len(vector[k]) > 1}
    if sums:
        block.sums = pyo.Set(initialize=list(sums), doc="The vectors with a 1-norm")
        block.sum_entries = pyo.Set(
            initialize=[e for e in entries if e[0] in sums], dimen=2, doc="(vector, entry)"
        )
        block.size = pyo.Var(block.sum_entries, within=pyo.NonNegativeReals, doc="|r_j|")

        @declare_constraint(block, block.sums, doc="Σ_j size_j ≤ limit")
        def sizes_fit(block: BlockData, k: int) -> InequalityExpression:
            return pyo.quicksum(block.size[k, j] for j in range(len(vector[k]))) <= limit[k]

    if signed_entries := [(k, j, sign) for k, j in entries if k not in cones for sign in (1, -1)]:
        block.signed_entries = pyo.Set(initialize=signed_entries, dimen=3, doc="(vector, entry, sign)")

        @declare_constraint(block, block.signed_entries, doc="±r_j ≤ size_j, or ±r_j ≤ limit")
        def entry_fits(block: BlockData, k: int, j: int, sign: int) -> InequalityExpression:
            return sign * vector[k][j] <= (block.size[k, j] if k in sums else limit[k])

    if cones:
        block.cones = pyo.Set(initialize=list(cones), doc="The vectors with a 2-norm")
        block.cone_entries = pyo.Set(
            initialize=[e for e in entries if e[0] in cones], dimen=2, doc="(vector, entry)"
        )
        block.entry = pyo.Var(block.cone_entries, doc="r_j")

        @declare_constraint(block, block.cone_entries, doc="entry_j = r_j")
        def entry_is_defined(block: BlockData, k: int, j: int) -> EqualityExpression:
            return block.entry[k, j] == vector[k][j]

        @declare_constraint(block, block.cones, doc="Σ_j entry_j² ≤ limit², a second-order cone")
        def exact(block: BlockData, k: int) -> InequalityExpression:
            return pyo.quicksum(block.entry[k, j] ** 2 for j in range(len(vector[k]))) <= limit[k] ** 2

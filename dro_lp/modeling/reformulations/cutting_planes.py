"""One constraint for each supporting plane of a block's worst case, in place of constraints for each sample.

    KL or χ²      bound ≥ Σ_k p_k piece_k + λ (θ − divergence(p))    for every distribution p
    a box         bound ≥ Σ_k w_k (piece_k − λ ‖Δ_k‖) + λθ           for all displacements Δ within it
    whole space   bound ≥ Σ_k w_k piece_k + θ · slope                for every slope of the loss
    moments       bound ≥ Σ_k p_k piece_k                            for every distribution p in the set

`piece_k` is any affine piece of the loss at atom k. On a box, a plane may add `2θ (slope − λ)` for a
recession slope. A plane is valid at every radius, so the planes of one solve serve the next.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.ambiguity.deferred import add_deferred_original
from dro_lp.modeling.coefficients import Coefficient, build_sum, build_terms
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.cutting_plane import CuttingPlane
from dro_lp.solvers.expressions import pause_garbage_collection

# A picklable function that adds a dual to its first argument, and returns the objective. The second argument
# is the block that holds `radius` and `multiplier`.
type DualBuilder = Callable[[BlockData, BlockData], Coefficient]


def add_plane_constraint(block: BlockData, variables: Sequence[VarData], plane: CuttingPlane) -> None:
    symbols = [None, *variables]
    terms = build_terms(plane.fixed.tolist(), symbols)
    rates = zip(plane.per_radius.tolist(), symbols, strict=True)
    for rate, variable in (pair for pair in rates if pair[0]):
        terms.append(rate * block.radius * (1 if variable is None else variable))
    block.above_plane.add(build_sum(terms) <= block.bound)


def add_bound(block: BlockData, add_dual: DualBuilder | None) -> tuple[VarData, BlockData]:
    """Return the new `block.bound`, and the sub-block that bounds it by the dual for a plain solver."""
    block.bound = pyo.Var(doc="An upper bound on the worst case")
    return block.bound, add_deferred_original(block, block.bound, add_dual and partial(_cover_dual, add_dual))


def _cover_dual(add_dual: DualBuilder, block: BlockData, owner: BlockData) -> None:
    block.covers_dual = pyo.Constraint(expr=add_dual(block, owner) <= owner.bound, doc="objective ≤ bound")


class DeferredDual(CutGenerator):
    """Builds the whole dual at the start of the first solve. An interrupted build leaves no component."""

    def __init__(self, block: BlockData, add_dual: DualBuilder) -> None:
        self._add_dual, (self.bound, exact) = add_dual, add_bound(block, add_dual)
        block.generated = pyo.Block(doc="Holds the dual from the first solve on")
        declare_cuts(block, self, original=exact)

    def prepare(self, block: BlockData) -> None:
        if block.generated.component("dual") is None:
            with pause_garbage_collection():
                _cover_dual(self._add_dual, dual := pyo.Block(concrete=True), block)
            block.generated.dual = dual

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        return 0

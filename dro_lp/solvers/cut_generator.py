"""The interface between the cutting-plane loop and blocks that generate their own constraints."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from pyomo.core import Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.solvers.cutting_plane import CuttingPlane
from dro_lp.solvers.declarations import Declaration, find_declarations
from dro_lp.solvers.editing import set_active


@dataclass(frozen=True)
class CutContext:
    """The objective value of the relaxation that was just solved, and the deadline of the whole solve."""

    objective: float
    deadline: Deadline


class CutGenerator(Protocol):
    """A separation routine: lazy constraints, tangents, or Benders optimality and feasibility cuts."""

    def prepare(self, block: BlockData) -> None:
        """Remove the cuts that a change of the model has invalidated. Called before each solve."""
        return

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        """Add constraints that the loaded values violate to `block`, and return their number.

        Returning 0 asserts that the loaded values are feasible for the block. Cuts must be globally
        valid. New variables are allowed, but parameters, bounds and fixed values must not change.
        """
        ...


class SubgradientOracle(Protocol):
    """A convex function f of `variables`, with the epigraph constraint `bound` ≥ f(variables).

    The loop stabilises a generator that has an oracle by the in-out method, which evaluates f at
    points other than the loaded one. `constraints` holds the planes that `add_plane` has added.
    """

    @property
    def variables(self) -> Sequence[VarData]: ...

    @property
    def bound(self) -> VarData: ...

    @property
    def constraints(self) -> Constraint: ...

    @property
    def radius(self) -> float: ...

    def compute_plane(self, values: Floats) -> CuttingPlane:
        """Return a supporting plane of f at `values`, which holds 1 and then the values of `variables`."""
        ...

    def add_plane(self, plane: CuttingPlane) -> None:
        """Add a plane from `compute_plane` to `constraints`."""
        ...


class CutDeclaration(Declaration):
    """The arguments of `declare_cuts`."""

    generator: CutGenerator
    original: BlockData | Constraint | None
    oracle: SubgradientOracle | None


def declare_cuts(
    block: BlockData,
    generator: CutGenerator,
    *,
    original: BlockData | Constraint | None = None,
    oracle: SubgradientOracle | None = None,
) -> None:
    """Make every solve of a model that contains `block` call `generator` until it adds no cut.

    `original` holds the constraints that the cuts replace, or the guard from `require_cuts`. It is
    deactivated during our solves only, so a plain Pyomo solver is exact or fails. The generator and the
    oracle are cloned and pickled with the block, and may refer to its components.
    """
    declaration = CutDeclaration(doc="Generates constraints during dro.solve")
    declaration.generator, declaration.original, declaration.oracle = generator, original, oracle
    declaration.attach_to(block, "cut_generator")


def find_cut_declarations(model: BlockData) -> list[CutDeclaration]:
    """Return the cut declarations of the active blocks of `model`."""
    return find_declarations(model, CutDeclaration)


def deactivate_original_constraints(model: BlockData) -> AbstractContextManager[None]:
    """Within the context, `model` is the relaxation that its current cuts define."""
    originals = [declaration.original for declaration in find_cut_declarations(model)]
    return set_active([original for original in originals if original is not None], False)

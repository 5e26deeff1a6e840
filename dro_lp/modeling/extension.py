"""How a component under uncertainty takes part in `dro.solve` and `dro.verify`.

A component is a Pyomo block that holds one `SolveParticipant` as an attribute. It is recognised by
that attribute's type and not by the block's class, because a Block rule that returns a block transfers its
components and attributes only.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from pyomo.core.base.block import BlockData

from dro_lp.core.verification import Check, Verification
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.options import Algorithm
from dro_lp.solvers.solution import Solution


class SolveParticipant:
    """The arguments of one block. It holds no function of the user's, so the block clones and pickles."""

    def prepare_solve(self, block: BlockData) -> AbstractContextManager[object]:
        """Validate and update `block` before each solve. The context exits with the solve's error, if any."""
        return nullcontext()

    def choose_algorithm(self, block: BlockData) -> Algorithm:
        """Return the method of HiGHS that suits `block`. The first that is not `AUTO` solves the model."""
        return Algorithm.AUTO

    def diagnose_infeasibility(
        self, block: BlockData, model: BlockData, is_feasible: Callable[[], bool]
    ) -> str | None:
        """Return an error message if `block` makes `model` infeasible. `is_feasible` solves `model` again."""
        return None


class ComponentSpecification(SolveParticipant, ABC):
    """A participant that is a constraint by itself, and so needs no context to be certified."""

    @abstractmethod
    def certify(self, block: BlockData, solution: Solution) -> list[Check]:
        """Check the loaded solution against the raw inputs. `dro.solve` raises if any check fails."""

    @abstractmethod
    def verify(self, block: BlockData, solver: SolverLike) -> Verification:
        """Compare independent methods at the current decisions. `dro.verify` prefixes the block's name."""


def find_components[T](
    model: BlockData, kind: type[T], active: bool | None = True
) -> list[tuple[BlockData, T]]:
    """Return each block of `model` that holds a specification of type `kind`, with that specification."""
    return [
        (block, attribute)
        for block in model.block_data_objects(active=active)
        for attribute in vars(block).values()
        if kind in type(attribute).__mro__
    ]


def bind_methods(block: BlockData, anchor: object, *methods: Callable[..., object]) -> None:
    """Store `methods` as attributes that act on whichever block owns the component `anchor`.

    Unlike the methods of the block's class, these survive the transfer from a Block rule.
    """
    for method in methods:
        bound = partial(_call_on_owner, method, anchor, block)
        bound.__doc__ = method.__doc__
        setattr(block, method.__name__, bound)


def _call_on_owner(
    method: Callable[..., object], anchor: BlockData, _: BlockData, *args: object, **kwargs: object
) -> object:
    """The third argument keeps an unassigned block alive, since `anchor` refers to its parent weakly."""
    return method(anchor.parent_block(), *args, **kwargs)

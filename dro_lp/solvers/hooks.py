"""The hook by which a block checks its use in a model, before and after a solve."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from pyomo.core.base.block import BlockData

from dro_lp.solvers.declarations import Declaration, find_declarations
from dro_lp.solvers.solution import Solution


class SolveHook(Protocol):
    """A wrapper around the solve of a user's model, usually a module-level function."""

    def __call__(self, model: BlockData, solve: Callable[[], Solution], /) -> Solution:
        """Check `model`, call `solve` one or more times, and return the solution or raise."""
        ...


class HookDeclaration(Declaration):
    """The argument of `declare_solve_hook`."""

    hook: SolveHook


def declare_solve_hook(block: BlockData, hook: SolveHook) -> None:
    """Wrap `hook` around solves of a user's model that contains `block`. Equal hooks run once."""
    declaration = HookDeclaration(doc="Checks the use of the block during dro.solve")
    declaration.hook = hook
    declaration.attach_to(block, "solve_hook")


def run_solve_hooks(model: BlockData, solve: Callable[[], Solution]) -> Solution:
    """Call `solve` inside the hooks of the active blocks of `model`."""
    for hook in dict.fromkeys(declaration.hook for declaration in find_declarations(model, HookDeclaration)):
        solve = partial(hook, model, solve)
    return solve()

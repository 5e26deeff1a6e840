"""A block whose constraints are built only when a solver or a writer needs them.

`dro.solve` replaces a block's original constraints by cuts, and building them can take longer than the whole
solve. Any other consumer must ask whether a block is active before it reads the block's constraints, and that
query builds them. Until then the block holds a constraint that no solver accepts, so none solves a
relaxation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pyomo.core.base.block import BlockData, ScalarBlock
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.var import VarData

from dro_lp.solvers.expressions import pause_garbage_collection, require_cuts

# A picklable function that adds components to its first argument. The second is the parent of that block.
type Builder = Callable[[BlockData, BlockData], None]

_is_suspended = ContextVar("is_suspended", default=False)


class DeferredBlock(ScalarBlock):
    """Calls its builder on the first query of `active` that is true, or on access to a missing component."""

    builder: Builder | None = None

    @property
    def active(self) -> bool:
        is_active = super().active
        if is_active:
            self._build()
        return is_active

    def __getattr__(self, name: str) -> object:
        if not name.startswith("_") and name not in ModelComponentFactory and self._build():
            return getattr(self, name)
        return super().__getattr__(name)

    def _build(self) -> bool:
        if self.builder is None or _is_suspended.get():
            return False
        builder, self.builder = self.builder, None
        guard = self.unbuilt
        with pause_garbage_collection():
            builder(self, super().parent_block())
        super().del_component(guard)
        return True


def add_deferred_original(block: BlockData, variable: VarData, builder: Builder | None) -> DeferredBlock:
    """Add and return `block.exact`. Without a `builder`, every plain solver refuses it."""
    block.exact = original = DeferredBlock(doc="The original constraints, which dro.solve replaces by cuts")
    original.unbuilt = ScalarBlock(doc="Stands for constraints that are not built")
    require_cuts(original.unbuilt, variable, "the original constraints")
    original.builder = builder
    return original


@contextmanager
def suspend_building() -> Iterator[None]:
    """Within the context, traversing a model builds no deferred block."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)

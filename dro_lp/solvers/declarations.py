"""Typed metadata on Pyomo blocks."""

from pyomo.common.modeling import unique_component_name
from pyomo.core import Suffix
from pyomo.core.base.block import BlockData


class Declaration(Suffix):
    """A local `Suffix`: it is cloned and pickled with its block, and writers and solvers ignore it."""

    def attach_to(self, block: BlockData, name: str) -> None:
        block.add_component(unique_component_name(block, name), self)

    @property
    def block(self) -> BlockData:
        return self.parent_block()


def find_declarations[T: Declaration](model: BlockData, declaration_type: type[T]) -> list[T]:
    """Return the declarations of one type on the active blocks of `model`."""
    suffixes = model.component_objects(Suffix, active=True)
    return [suffix for suffix in suffixes if isinstance(suffix, declaration_type)]

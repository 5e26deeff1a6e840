"""A block that pickles although the user declares its components with lambdas or local functions.

A Pyomo component keeps the rules that it was declared with. This block lets them run, and then initialises
the component again from their results, before any expression can refer to its members. The component remains
the same object, so the user's own references to it stay valid.
"""

import pyomo.core as pyo
from pyomo.core.base.block import ScalarBlock
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.param import ParamData


class RuleFreeBlock(ScalarBlock):
    def add_component(self, name: str, component: IndexedComponent) -> None:
        is_new = not component.is_constructed()
        super().add_component(name, component)
        if is_new and (keywords := _read_data(component)):
            has_index = component.is_indexed() and not isinstance(component, pyo.ConstraintList)
            index = [component.index_set()] if has_index else []
            self.del_component(component)
            type(component).__init__(component, *index, doc=component.doc, **keywords)
            super().add_component(name, component)


def _read_data(component: IndexedComponent) -> dict[str, object] | None:
    """Return the keywords that declare `component` without rules, or None if members may still be added."""
    if not isinstance(component, IndexedComponent) or isinstance(component, pyo.VarList):
        return None
    members = dict(component.items())
    is_complete = component.index_set().isfinite() and len(members) == len(component.index_set())
    match component:
        case pyo.ConstraintList():
            return {"rule": [member.expr for member in members.values()]} if members else None
        case pyo.Constraint() | pyo.Expression():
            return {"rule": {key: member.expr for key, member in members.items()} or None}
        case pyo.Set() if not component.is_indexed() and len(component):
            return {"initialize": list(component), "dimen": component.dimen}
        case pyo.Param() if is_complete:
            return {
                "initialize": {key: m.value if isinstance(m, ParamData) else m for key, m in members.items()},
                "mutable": component.mutable,
                "domain": component.domain,
                "units": component.get_units(),
            }
        case pyo.Var() if is_complete:
            return {
                "initialize": {key: member.value for key, member in members.items()},
                "bounds": {key: (member.lower, member.upper) for key, member in members.items()},
                "domain": {key: member.domain for key, member in members.items()},
                "units": component.get_units(),
            }
    return None

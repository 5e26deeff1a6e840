"""Temporary changes to a user's model, as context managers."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import pyomo.core as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent, ActiveComponentData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import NumericValue
from pyomo.core.expr.relational_expr import RelationalExpression

from dro_lp.solvers.loading import get_import_suffixes


@contextmanager
def restore_values(block: BlockData) -> Iterator[None]:
    """Restore the values of the variables in `block` on exit. Variables created meanwhile keep theirs."""
    saved = [(variable, variable.value, variable.stale) for variable in block.component_data_objects(pyo.Var)]
    try:
        yield
    finally:
        for variable, value, is_stale in saved:
            variable.set_value(value, True)
            variable.stale = is_stale


@contextmanager
def preserve_duals(model: BlockData) -> Iterator[None]:
    """Restore the import suffixes of `model` on exit, unless there is an error."""
    saved = [(suffix, list(suffix.items())) for suffix in get_import_suffixes(model)]
    yield
    for suffix, items in saved:
        suffix.clear()
        suffix.update(items)


@contextmanager
def set_fixed(variables: Iterable[VarData], fixed: bool) -> Iterator[None]:
    changed = [variable for variable in variables if variable.fixed != fixed]
    try:
        for variable in changed:
            variable.fixed = fixed
        yield
    finally:
        for variable in changed:
            variable.fixed = not fixed


def fix_variables(variables: Iterable[VarData]) -> AbstractContextManager[None]:
    """Fix variables at their current values."""
    return set_fixed(variables, True)


@contextmanager
def set_active(components: Iterable[ActiveComponent | ActiveComponentData], active: bool) -> Iterator[None]:
    changed = [component for component in components if component.active != active]
    try:
        for component in changed:
            component.activate() if active else component.deactivate()
        yield
    finally:
        for component in changed:
            component.deactivate() if active else component.activate()


@contextmanager
def add_temporary_constraints(model: BlockData, relations: Iterable[RelationalExpression]) -> Iterator[None]:
    constraints = pyo.Constraint(pyo.Any)
    model.add_component(unique_component_name(model, "temporary"), constraints)
    try:
        for index, relation in enumerate(relations):
            constraints[index] = relation
        yield
    finally:
        model.del_component(constraints)


def get_objectives(model: BlockData) -> list[ObjectiveData]:
    return list(model.component_data_objects(pyo.Objective, active=True))


def build_minimization(expression: NumericValue, blocks: list[BlockData]) -> pyo.ConcreteModel:
    """Return a model that refers to some blocks of another model, and minimises `expression`."""
    model = pyo.ConcreteModel()
    model.part = pyo.Reference(blocks)
    model.objective = pyo.Objective(expr=expression)
    return model

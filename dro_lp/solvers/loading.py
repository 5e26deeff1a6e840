"""Loading a solution into a model, and restoring the model after a failure."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from pyomo.core import Suffix, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.var import VarData
from pyomo.core.staleflag import StaleFlagManager

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import Incumbent

_SOLUTION_SUFFIXES = ("dual", "rc", "slack")


def get_variables(model: BlockData) -> list[VarData]:
    components = model.component_objects(Var, active=True)
    return [variable for var in components for variable in (var.values() if var.is_indexed() else (var,))]


def get_import_suffixes(model: BlockData) -> list[Suffix]:
    return [suffix for suffix in model.component_objects(Suffix, active=True) if suffix.import_enabled()]


def get_loaded_values(variables: Iterable[VarData]) -> Floats:
    return np.array([variable.value or 0.0 for variable in variables], float)


def load_values(variables: Sequence[VarData], values: Floats) -> None:
    for variable, value in zip(variables, values.tolist(), strict=True):
        variable.set_value(value, True)


def load_unused_variables(variables: Iterable[VarData]) -> None:
    """Give each variable that is in no row a value in its domain, since any such value is optimal."""
    for variable in variables:
        if not variable.fixed:
            (lower, upper), value, is_integer = variable.bounds, variable.value or 0.0, variable.is_integer()
            if lower is not None and value < lower:
                value = math.ceil(lower) if is_integer else lower
            if upper is not None and value > upper:
                value = math.floor(upper) if is_integer else upper
            variable.set_value(value, True)


def load_suffixes(model: BlockData, tables: Mapping[str, tuple[Sequence[ComponentData], Floats]]) -> None:
    """Fill the import suffixes that `tables` names, and clear the others, so that none is out of date."""
    for suffix in get_import_suffixes(model):
        # A suffix that is also exported, such as a scaling factor, holds the user's input.
        if suffix.local_name in _SOLUTION_SUFFIXES or not suffix.export_enabled():
            suffix.clear()
        if suffix.local_name in tables:
            components, values = tables[suffix.local_name]
            suffix.update(zip(components, values.tolist(), strict=True))


def make_incumbent(model: BlockData, objective: float, bound: float) -> Incumbent:
    """Return an incumbent that holds the values that are loaded now."""
    variables = [variable for variable in get_variables(model) if not variable.fixed]
    return Incumbent(objective, bound, partial(load_values, variables, get_loaded_values(variables)))


@contextmanager
def restore_values_on_error(model: BlockData) -> Iterator[None]:
    """After any error the variables have their previous values, marked stale, and no duals remain."""
    variables = get_variables(model)
    values = [variable.value for variable in variables]
    StaleFlagManager.mark_all_as_stale()
    try:
        yield
    except BaseException:
        value_of = dict(zip(map(id, variables), values, strict=True))
        for variable in get_variables(model):
            if not variable.fixed:
                variable.set_value(value_of.get(id(variable)), True)
                variable.stale = True
        load_suffixes(model, {})
        raise

"""Error messages that name a conflict or a ray in the model's own components."""

from collections.abc import Sequence

import numpy as np
from pyomo.core.base.component import ComponentData

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.core.labels import format_labels
from dro_lp.solvers.big_m import round_integer_bounds
from dro_lp.solvers.certificates import combine_rows
from dro_lp.solvers.compiler import CompiledModel
from dro_lp.solvers.program import compute_max_norm
from dro_lp.solvers.status import ProgramError

_MAX_NAMES = 8


def explain_error(error: ProgramError, compiled: CompiledModel) -> SolveError:
    """Return the error for the user, with its certificate in the names of `compiled`."""
    program = round_integer_bounds(compiled.program)
    if error.status == TerminationStatus.INFEASIBLE:
        rows = np.flatnonzero(program.row_lower > program.row_upper)[:1]
        columns = np.flatnonzero(program.lower > program.upper)[: 1 - len(rows)]
        if error.multipliers is not None:
            rows = np.flatnonzero(error.multipliers)
            columns = np.flatnonzero(combine_rows(program, error.multipliers))
        parts = [f"the rows {_format_names(compiled.constraints, rows)}"] if len(rows) else []
        parts += [f"the bounds of {_format_names(compiled.variables, columns)}"] if len(columns) else []
        if parts:
            conflict = "; ".join(parts)
            message = f"The model is infeasible. These cannot all hold: {conflict}. Relax one of them."
            return SolveError(message, error.status)
    if error.ray is not None:
        return SolveError(
            "The model is unbounded. Its objective improves without limit along the ray "
            f"{_format_ray(compiled, error.ray)}. "
            "Bound one of these variables, add the missing constraint, or check the objective's sense.",
            error.status,
        )
    return SolveError(str(error), error.status, error.incumbent)


def _order_by_component(components: Sequence[ComponentData], indices: Ints) -> list[int]:
    """One member of each indexed component comes first, so that a single row is not lost among many."""
    first_of = {id(components[index].parent_component()): index for index in reversed(indices.tolist())}
    leaders = set(first_of.values())
    return sorted(indices.tolist(), key=lambda index: index not in leaders)


def _format_names(components: Sequence[ComponentData], indices: Ints) -> str:
    order = _order_by_component(components, indices)
    names = [components[index].name for index in order[:_MAX_NAMES]]
    return format_labels(names + order[_MAX_NAMES:], _MAX_NAMES)


def _format_ray(compiled: CompiledModel, ray: Floats) -> str:
    variables, rates = compiled.variables, ray / compute_max_norm(ray)
    order = _order_by_component(variables, np.flatnonzero(ray))
    steps = ", ".join(f"{variables[index].name}: {rates[index]:+.4g}" for index in order[:_MAX_NAMES])
    return f"({steps})" if len(order) <= _MAX_NAMES else f"({steps} and {len(order) - _MAX_NAMES:,} more)"

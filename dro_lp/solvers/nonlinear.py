"""Models with SOS constraints or nonlinear terms. A solver gets them unscaled, and its values are checked."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pyomo.core import Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData

from dro_lp.core.arrays import Bools
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.big_m import substitute_fixed_variables
from dro_lp.solvers.compiler import CompiledModel, get_active_objective
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.loading import (
    get_loaded_values,
    get_variables,
    load_unused_variables,
    load_values,
    make_incumbent,
)
from dro_lp.solvers.mixed_integer import start_grace_period
from dro_lp.solvers.pyomo_solver import PyomoBackend
from dro_lp.solvers.residuals import compute_slacks
from dro_lp.solvers.rounding import solve_with_fixed_integers
from dro_lp.solvers.standard_form import DATA_ERRORS
from dro_lp.solvers.status import make_error, make_failure

# Nonlinear solvers work to an absolute tolerance of 1e-6.
NONLINEAR_TOLERANCE = 1e-5


def solve_as_written(
    model: BlockData, compiled: CompiledModel, backend: PyomoBackend, deadline: Deadline
) -> float:
    """Load an optimum, and return its objective."""
    outcome = backend.solve_model(model, deadline.get_remaining_seconds(), backend.options)
    if outcome.status == TerminationStatus.OPTIMAL:
        return _check_loaded_values(model, compiled, backend.name, deadline)
    error = make_error(outcome.status, outcome.cause)
    if outcome.has_values:
        with suppress(SolveError):
            objective = _check_loaded_values(model, compiled, backend.name, start_grace_period(deadline))
            bound = -compiled.sign * math.inf if math.isnan(outcome.bound) else outcome.bound
            error.incumbent = make_incumbent(model, objective, bound)
    raise error


def is_satisfied(constraint: ConstraintData) -> bool:
    """Whether a constraint holds at the loaded values, as closely as nonlinear solvers work."""
    try:
        sides = [float(side() if callable(side) else side) for side in constraint.expr.args]
    except DATA_ERRORS:
        return False
    tolerance = NONLINEAR_TOLERANCE * max(1.0, *(abs(side) for side in sides if np.isfinite(side)))
    differences = np.diff(sides)
    return bool(((abs(differences) if constraint.equality else -differences) <= tolerance).all())


def _check_loaded_values(model: BlockData, compiled: CompiledModel, solver: str, deadline: Deadline) -> float:
    """Round the integers, check every constraint, and return the objective."""
    load_unused_variables(variables := get_variables(model))
    objective = get_active_objective(model)
    claimed = 0.0 if objective is None else float(objective())
    for variable in variables:
        if variable.is_integer() and not variable.fixed:
            variable.set_value(float(round(variable.value)), skip_validation=True)
    program, values = compiled.program, get_loaded_values(compiled.variables)
    is_zero = _find_sos_zeros(compiled, solver)
    lower, upper = np.where(is_zero, 0, (program.lower, program.upper))
    program = replace(program, lower=lower, upper=upper)
    if not compiled.nonlinear:
        # With the integers and the zeros of the SOS constraints fixed, an LP remains.
        with suppress(SolveError):
            values = solve_with_fixed_integers(program, values, HighsBackend(), deadline).values
    load_values(compiled.variables, values := program.clip_values(values))
    violated = [row for row in compiled.nonlinear if row.ctype is Constraint and not is_satisfied(row)]
    remainder = substitute_fixed_variables(program.fix_integers(values))
    slacks = compute_slacks(remainder, values, np.zeros(program.shape[0]), compensated=False)
    is_violated = slacks.violation > NONLINEAR_TOLERANCE * np.maximum(slacks.activity_size, 1)
    violated += [compiled.constraints[row] for row in np.flatnonzero(is_violated[program.shape[1] :])]
    if violated:
        raise make_failure(f"{solver} reported a solution that violates {violated[0].name}")
    value = 0.0 if objective is None else float(objective())
    if compiled.sign * (value - claimed) > NONLINEAR_TOLERANCE * max(abs(claimed), 1):
        raise make_failure(f"rounding the integers from {solver} loses its optimum")
    return value


def _find_sos_zeros(compiled: CompiledModel, solver: str) -> Bools:
    """Mark the columns outside the largest run of adjacent members that each SOS constraint allows."""
    zeros = set()
    for constraint in compiled.special:
        members = [variable for variable, _ in sorted(constraint.get_items(), key=lambda item: item[1])]
        magnitudes = abs(get_loaded_values(members))
        start = int(np.convolve(magnitudes, np.ones(constraint.level), "valid").argmax()) if members else 0
        for variable in members[:start] + members[start + constraint.level :]:
            if abs(variable.value) > NONLINEAR_TOLERANCE * max(magnitudes.max(), 1):
                raise make_failure(f"{solver} reported a solution that violates {constraint.name}")
            zeros.add(id(variable))
    return np.array([id(variable) in zeros for variable in compiled.variables], bool)

"""One model solved by several solvers, with residuals that are recomputed from the model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.analysis.backend import NonlinearModelError, StandardForm, compile_linear_model, get_domain
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.core.report import Records
from dro_lp.core.verification import TOLERANCE
from dro_lp.solvers.session import Session
from dro_lp.solvers.solution import Solution

_COLUMNS = ("solver", "status", "objective", "seconds", "primal_residual", "dual_residual", "gap")


@dataclass(frozen=True)
class SolverComparison:
    """One row of `results` for each solver, the first optimal `values`, and each failure or disagreement."""

    results: Records
    values: Records
    errors: list[str]


def compare_solvers(model: BlockData, solvers: Sequence[str], time_limit: float | None) -> SolverComparison:
    """Residuals are absolute, in the model's units. Without duals, `dual_residual` and `gap` are None."""
    sessions = [(solver, Session(model, solver, time_limit=time_limit)) for solver in solvers]
    form = None
    with suppress(NonlinearModelError):
        form = compile_linear_model(model)
    rows: list[tuple[object, ...]] = []
    values: list[tuple[str, float]] = []
    errors, objectives = [], {}
    for solver, session in sessions:
        timer = Deadline()
        try:
            solution = session.solve_with_hooks()
        except SolveError as error:
            objective = None if error.incumbent is None else error.incumbent.objective
            rows.append(
                (solver, str(error.status), objective, _round(timer.get_elapsed_seconds()), None, None, None)
            )
            errors.append(f"{solver}: {error}")
            continue
        numbers = (
            timer.get_elapsed_seconds(),
            _compute_primal_residual(model),
            *_compute_dual_residuals(form, solution),
        )
        rows.append((solver, str(TerminationStatus.OPTIMAL), solution.objective, *map(_round, numbers)))
        values = values or [
            (variable.name, variable.value) for variable in model.component_data_objects(pyo.Var)
        ]
        objectives[solver] = solution.objective
    if objectives and not isclose(
        min(objectives.values()), max(objectives.values()), rel_tol=TOLERANCE, abs_tol=1e-9
    ):
        errors.append(f"The solvers disagree on the optimum: {objectives}.")
    return SolverComparison(Records(_COLUMNS, rows), Records(("variable", "value"), values), errors)


def _round(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.2g}")


def _compute_primal_residual(model: BlockData) -> float:
    """Return the largest violation of a constraint or a bound at the loaded values."""
    slacks = [
        min(row.lslack(), row.uslack()) for row in model.component_data_objects(pyo.Constraint, active=True)
    ]
    for variable in model.component_data_objects(pyo.Var, active=True):
        lower, upper, _ = get_domain(variable)
        slacks.append(min(variable.value - lower, upper - variable.value))
    return max(0.0, -min(slacks))


def _compute_dual_residuals(
    form: StandardForm | None, solution: Solution
) -> tuple[float | None, float | None]:
    """Return the largest multiplier of an infinite bound, and the complementarity gap of the others."""
    if form is None or not solution.has_duals:
        return None, None
    rows = [solution.get_duals(row) for row in form.constraints]
    duals, values = (
        form.sign * np.ravel(np.array(rows)),
        np.array([variable.value for variable in form.variables]),
    )
    multipliers = np.append(form.sign * form.cost - duals @ form.matrix, duals)
    bounds = np.where(
        multipliers > 0, np.append(form.lower, form.row_lower), np.append(form.upper, form.row_upper)
    )
    slacks, is_finite = abs(np.append(values, form.matrix @ values) - bounds), np.isfinite(bounds)
    return float(abs(multipliers[~is_finite]).max(initial=0)), float(
        abs(multipliers[is_finite]) @ slacks[is_finite]
    )

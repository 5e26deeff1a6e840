"""`compute_sensitivity`: the sensitivity report of an LP."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose

import numpy as np
from pyomo.core import Param
from pyomo.core.base.block import BlockData

from dro_lp.analysis.backend import StandardForm, compile_continuous_model, solve_for_basis
from dro_lp.analysis.sensitivity.derivatives import DirectionalDerivatives, differentiate_data
from dro_lp.analysis.sensitivity.ranging import Vertex
from dro_lp.core.deadline import Deadline
from dro_lp.core.progress import report_progress, track_progress
from dro_lp.core.report import Records, Report

_MAX_DISPLAYED_ROWS = 20


@dataclass(frozen=True, repr=False)
class Sensitivity(Report):
    """The result of `compute_sensitivity`. Every rate is a change of the model's own objective.

    Attributes
    ----------
    objective : float
    constraints : Records
        "constraint", "activity", "rhs" and "dual". The dual is valid from "rhs_lower" to "rhs_upper".
    variables : Records
        "variable", "value", "cost" and "reduced_cost". The values stay optimal from "cost_lower" to
        "cost_upper".
    parameters : Records
        "parameter", "value", and the "left_derivative" and "right_derivative" of the optimum.
        "derivative" is their common value, or None at a kink.
    is_degenerate : bool
        Whether other optimal values or duals may exist. A range may then extend beyond its ends.
    """

    objective: float
    constraints: Records
    variables: Records
    parameters: Records
    is_degenerate: bool

    def sections(self) -> Sequence[str | Records]:
        tables = filter(len, (self.constraints, self.variables, self.parameters))
        sections = [
            f"Objective: {self.objective:.10g}",
            *(s for table in tables for s in table.truncate(_MAX_DISPLAYED_ROWS)),
        ]
        note = "The optimum is degenerate: each range is valid, and may extend beyond its ends."
        return [*sections, note] if self.is_degenerate else sections


def compute_sensitivity(model: BlockData, *, time_limit: float | None = None) -> Sensitivity:
    """Solve an LP, and report its duals, reduced costs, their ranges, and each parameter's derivative.

    Each range is for a change of one number, with all others fixed. The right-hand side of a constraint
    is its bound after constants are moved to the right; a two-sided one has its nearer bound.

    Parameters
    ----------
    model : ConcreteModel
        An LP. It is not changed, and its variables are not loaded.
    time_limit : float, optional
        Seconds until `SolveError` is raised.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.hours = pyo.Param(initialize=10, mutable=True)
    >>> model.make = pyo.Var(bounds=(0, 8))
    >>> model.capacity = pyo.Constraint(expr=2 * model.make <= model.hours)
    >>> model.profit = pyo.Objective(expr=3 * model.make, sense=pyo.maximize)
    >>> sensitivity = dro.compute_sensitivity(model)
    >>> row = sensitivity.constraints[0]
    >>> row["dual"], row["rhs_lower"], row["rhs_upper"], sensitivity.parameters[0]["derivative"]
    (1.5, 0.0, 16.0, 1.5)
    """
    deadline, form = Deadline(time_limit), compile_continuous_model(model, "duals and ranges")
    count, sign = len(form.variables), form.sign
    with report_progress("Computing ranges"):
        bounds = np.append(form.lower, form.row_lower), np.append(form.upper, form.row_upper)
        vertex = Vertex.from_solution(
            form.matrix, sign * form.cost, bounds, *solve_for_basis(model, form, deadline)
        )
        rhs, rhs_lower, rhs_upper = vertex.compute_rhs_ranges(deadline)
        cost_lower, cost_upper = np.sort(sign * np.array(vertex.compute_cost_ranges(deadline)), axis=0) + 0.0
    values, rates = vertex.values + 0.0, sign * vertex.reduced_costs + 0.0
    return Sensitivity(
        float(form.cost @ values[:count] + form.constant),
        Records.from_columns(
            constraint=[constraint.name for constraint in form.constraints],
            activity=values[count:],
            dual=rates[count:],
            rhs=rhs + 0.0,
            rhs_lower=rhs_lower + 0.0,
            rhs_upper=rhs_upper + 0.0,
        ),
        Records.from_columns(
            variable=[variable.name for variable in form.variables],
            value=values[:count],
            reduced_cost=rates[:count],
            cost=form.cost + 0.0,
            cost_lower=cost_lower,
            cost_upper=cost_upper,
        ),
        _tabulate_parameters(model, form, DirectionalDerivatives(vertex, deadline)),
        vertex.is_degenerate,
    )


def _tabulate_parameters(model: BlockData, form: StandardForm, solver: DirectionalDerivatives) -> Records:
    components = model.component_objects(Param, active=True)
    parameters = [entry for component in components if component.mutable for entry in component.values()]
    derivatives, rows = differentiate_data(form) if parameters else {}, []
    for parameter in track_progress(parameters, "Differentiating", len(parameters)):
        rates = solver.compute(derivatives[id(parameter)]) if id(parameter) in derivatives else (0, 0)
        left, right = (float(form.sign * rate) + 0.0 for rate in rates)
        common = right if isclose(left, right, rel_tol=1e-7) else None
        rows.append((parameter.name, parameter(exception=False), common, left, right))
    return Records(("parameter", "value", "derivative", "left_derivative", "right_derivative"), rows)

"""A one-screen summary of a model."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from textwrap import shorten

import numpy as np
from pyomo.core import Constraint, Param, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData

from dro_lp.analysis.formatting import format_linear_terms, format_relation
from dro_lp.core.report import Records, Report, format_cell, format_count
from dro_lp.solvers.compiler import CompiledModel, Compiler, check_model, get_active_objective
from dro_lp.solvers.cut_generator import deactivate_original_constraints
from dro_lp.solvers.last_solve import get_last_solve, was_solved
from dro_lp.solvers.nonlinear import is_satisfied

_MAX_DISPLAYED_ROWS, _MAX_DISPLAYED_BINDING_ROWS, _MAX_DISPLAYED_TERMS = 12, 8, 3
_LINE_WIDTH = 90
_BINDING_TOLERANCE = 1e-7


@dataclass(frozen=True, repr=False)
class Description(Report):
    """The result of `describe`. It prints on one screen, and its tables are complete.

    Attributes
    ----------
    heading, status : str
    variables, constraints, parameters : Records
        One row for each component. Only mutable parameters are listed.
    ranges : Records
        The smallest and largest nonzero magnitudes of the coefficients and bounds.
    binding : Records or None
        The constraints that hold with equality, by decreasing absolute shadow price. None unless the
        model is unchanged since `solve`.
    """

    heading: str
    variables: Records
    constraints: Records
    parameters: Records
    ranges: Records
    status: str
    binding: Records | None = None

    def sections(self) -> Sequence[str | Records]:
        def abridge(table: Records | None, row_count: int = _MAX_DISPLAYED_ROWS) -> list[str | Records]:
            return table.truncate(row_count) if table else []

        examples = [
            f"{format_cell(name)} ({count:,})  {doc}".rstrip() + f"\n    {example}"
            for name, count, doc, example in self.constraints.head(_MAX_DISPLAYED_ROWS).rows
        ]
        return [
            *(self.heading, *abridge(self.variables), *abridge(self.parameters)),
            *("\n".join(["Rows", *examples]), *abridge(self.constraints)[1:], *abridge(self.ranges)),
            *(self.status, *abridge(self.binding, _MAX_DISPLAYED_BINDING_ROWS)),
        ]


def describe(model: BlockData) -> Description:
    """Summarise a model's components and coefficient ranges and, after a solve, its shadow prices.

    A model that was solved by cutting planes is shown with its cuts, not the constraints they replace.

    Parameters
    ----------
    model : ConcreteModel

    Returns
    -------
    Description

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.make = pyo.Var(within=pyo.NonNegativeReals)
    >>> model.capacity = pyo.Constraint(expr=2 * model.make <= 10)
    >>> model.profit = pyo.Objective(expr=3 * model.make, sense=pyo.maximize)
    >>> _ = dro.solve(model)
    >>> description = dro.describe(model)
    >>> description.constraints[0]["example"], description.binding.rows
    ('2 make ≤ 10', [('capacity', 1.5)])
    """
    check_model(model)
    with deactivate_original_constraints(model) if was_solved(model) else nullcontext():
        compiled = Compiler(model).compile()
        variables = _group_by_component(model.component_data_objects(Var, active=True))
        constraints = _group_by_component(model.component_data_objects(Constraint, active=True))
    mutable = [component for component in model.component_objects(Param, active=True) if component.mutable]
    parameters = _group_by_component(entry for component in mutable for entry in component.values())
    row_indices = {id(row): index for index, row in enumerate(compiled.constraints)}
    counts = sum(map(len, variables.values())), sum(map(len, constraints.values())), len(compiled.program.row)
    return Description(
        _format_heading(model, counts),
        Records(
            ("variable", "count", "domain", "meaning"),
            [
                (name, len(group), _format_domain(group), _format_doc(group[0]))
                for name, group in variables.items()
            ],
        ),
        Records(
            ("constraint", "count", "meaning", "example"),
            [
                (
                    name,
                    len(group),
                    _format_doc(group[0]),
                    _format_row(group[0], compiled, row_indices.get(id(group[0]))),
                )
                for name, group in constraints.items()
            ],
        ),
        Records(
            ("mutable parameter", "value", "meaning"),
            [
                (
                    name,
                    f"{len(group):,} values" if group[1:] else group[0](exception=False),
                    _format_doc(group[0]),
                )
                for name, group in parameters.items()
            ],
        ),
        _tabulate_ranges(compiled),
        *_describe_solution(model, compiled),
    )


def _format_heading(model: BlockData, counts: tuple[int, int, int]) -> str:
    sizes = map(format_count, counts, ("variable", "row", "coefficient"), strict=True)
    lines = [f"{format_cell(model.local_name)}: {', '.join(sizes)}"]
    if model.doc:
        lines.append(_format_doc(model, 3 * _LINE_WIDTH))
    if (objective := get_active_objective(model)) is not None:
        verb = "Minimise" if objective.is_minimizing() else "Maximise"
        lines.append(f"{verb} {format_cell(objective.name)}: {_format_doc(objective)}".rstrip(": "))
    return "\n".join(lines)


def _describe_solution(model: BlockData, compiled: CompiledModel) -> tuple[str, Records | None]:
    if not was_solved(model):
        return "Solve it with dro.solve for the binding rows and shadow prices.", None
    # The record of a solve covers the linear part only, so the other rows must hold at the loaded values.
    is_current = all(row.ctype is Constraint and is_satisfied(row) for row in compiled.nonlinear)
    if not is_current or (last_solve := get_last_solve(model, compiled)) is None:
        return "Changed since it was solved. Solve it again for shadow prices.", None
    (solution, solver), program = last_solve, compiled.program
    activity, size = program.compute_row_sums(solution.values)
    slack = np.minimum(activity - program.row_lower, program.row_upper - activity)
    binding = np.flatnonzero(slack <= _BINDING_TOLERANCE * size).tolist()
    prices = (
        [None] * len(slack) if solution.duals is None else (compiled.sign * solution.duals + 0.0).tolist()
    )
    rows = sorted(
        ((compiled.constraints[row].name, prices[row]) for row in binding), key=lambda row: -abs(row[1] or 0)
    )
    objective = compiled.compute_objective(solution.values)
    status = f"Solved by {solver}: objective {objective:.10g}; {format_count(len(rows), 'binding row')}."
    if solution.duals is None:
        status += " There are no shadow prices, because of integer variables or the solver."
    return status, Records(("binding row", "shadow price"), rows)


def _group_by_component[T: ComponentData](entries: Iterable[T]) -> dict[str, list[T]]:
    """Components of the same name in the members of an indexed block form one group."""
    groups: dict[str, list[T]] = {}
    for _, group in groupby(entries, lambda entry: id(entry.parent_component())):
        members = list(group)
        groups.setdefault(_format_group_name(members[0]), []).extend(members)
    return groups


def _format_group_name(entry: ComponentData) -> str:
    name, block = str(entry.parent_component().local_name), entry.parent_block()
    if block.parent_block() is None:
        return name
    return f"{_format_group_name(block)}{'[*]' if block.parent_component().is_indexed() else ''}.{name}"


def _format_doc(entry: ComponentData, width: int = _LINE_WIDTH) -> str:
    return format_cell(shorten(entry.parent_component().doc or "", width, placeholder=" …"))


def _format_domain(variables: list[VarData]) -> str:
    domains = {"fixed" if entry.fixed else (entry.is_continuous(), *entry.bounds) for entry in variables}
    if len(domains) > 1 or "fixed" in domains:
        return "varies" if len(domains) > 1 else "fixed"
    lower, upper = variables[0].bounds
    if lower is None:
        text = "free" if upper is None else f"≤ {upper:g}"
    else:
        text = f"≥ {lower:g}" if upper is None else f"[{lower:g}, {upper:g}]"
    return text if variables[0].is_continuous() else f"integer, {text}"


def _format_row(constraint: ConstraintData, compiled: CompiledModel, row: int | None) -> str:
    """Write a constraint with its variables on the left. `row` is None if it is not linear."""
    if row is None:
        return format_cell(shorten(str(constraint.expr), _LINE_WIDTH, placeholder=" …"))
    program = compiled.program
    start, end = np.searchsorted(program.row, [row, row + 1])
    entries = range(start, end)[:_MAX_DISPLAYED_TERMS]
    body = format_linear_terms(
        ((program.coefficient[k], compiled.variables[program.column[k]].name) for k in entries), 4
    )
    if end - start > _MAX_DISPLAYED_TERMS:
        body += f" + … ({end - start:,} terms)"
    return format_cell(format_relation(program.row_lower[row], body, program.row_upper[row]))


def _tabulate_ranges(compiled: CompiledModel) -> Records:
    program = compiled.program
    parts = {
        "rows": program.coefficient,
        "objective": program.cost,
        "right-hand sides": np.concatenate((program.row_lower, program.row_upper)),
        "bounds": np.concatenate((program.lower, program.upper)),
    }
    magnitudes = {name: abs(part[np.isfinite(part) & (part != 0)]) for name, part in parts.items()}
    rows = [(name, float(part.min()), float(part.max())) for name, part in magnitudes.items() if len(part)]
    return Records(("numbers in", "smallest", "largest"), rows)

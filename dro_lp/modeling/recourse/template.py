"""A second stage that is traced once, with mutable Params in place of ξ, and compiled to arrays."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import MaxExpression, MinExpression
from pyomo.core.expr.visitor import ExpressionReplacementVisitor
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.points import PointLayout
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.recourse.second_stage import SecondStage
from dro_lp.modeling.recourse.stage import fill_stage
from dro_lp.solvers.program import LinearProgram

# A bound of at least this magnitude means no bound, as it does to solvers.
_INFINITE_BOUND = 1e30


class NotDecomposableError(InputError):
    """The second stage is not an LP whose right-hand sides alone depend on ξ and on the decisions."""


def trace_template(
    template: BlockData, function: Callable[..., object], layout: PointLayout, analyzer: ConvexityAnalyzer
) -> Coefficient:
    """Fill `template`, and return its cost. `xi` has no value, so using it as a number raises."""
    template.xi = pyo.Param(range(layout.dimension), mutable=True, within=pyo.Reals, doc="ξ: the scenario")
    template.cost = pyo.Var(doc="Q: the signed cost of the second stage")
    coordinates = [template.xi[j] for j in range(layout.dimension)]
    point = coordinates[0] if layout.scalar else next(layout.iterate_points(np.array([coordinates], object)))
    try:
        with _suppress_rule_logging():
            return fill_stage(template, template.cost, function, point, analyzer)
    except Exception as error:
        summary = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise NotDecomposableError(f"it fails when xi is symbolic ({summary})") from error


def set_scenario(template: BlockData, point: Floats) -> None:
    template.xi.store_values(dict(enumerate(point.tolist())))


@contextmanager
def _suppress_rule_logging() -> Iterator[None]:
    """Pyomo logs an error for a rule that raises. Other threads' messages still pass."""
    loggers = [logging.getLogger(name) for name in ("pyomo.core", pyo.value.__module__)]
    thread = threading.get_ident()

    def filter_record(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno < logging.ERROR

    for logger in loggers:
        logger.addFilter(filter_record)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(filter_record)


def compile_template(template: BlockData, decisions: list[VarData]) -> tuple[SecondStage, list[str]]:
    """Return the arrays of `template` at the current values of the Params, and the row names."""
    for component in template.component_objects(active=True):
        if isinstance(component, ActiveComponent) and component.ctype not in (pyo.Block, pyo.Constraint):
            raise NotDecomposableError(f"it has a {component.ctype.__name__}, {component.local_name}")
    try:
        return _TemplateCompiler(template, decisions, keep_fixed=False).compile()
    except NotDecomposableError:
        # A product with a fixed decision is linear, once that decision counts as a number.
        if not any(decision.fixed for decision in decisions):
            raise
        return _TemplateCompiler(template, decisions, keep_fixed=True).compile()


class _TemplateCompiler:
    """Replaces ξ and the decisions by placeholder variables, so that Pyomo keeps their terms apart."""

    def __init__(self, template: BlockData, decisions: list[VarData], *, keep_fixed: bool) -> None:
        self._template, self._decision_count = template, len(decisions)
        coordinates = list(template.xi.values())
        placeholders = pyo.Var(range(len(decisions) + len(coordinates)))
        placeholders.construct()
        # The indices of each placeholder into (1, x) and (1, ξ).
        indices = [(1 + a, 0) for a in range(len(decisions))] + [(0, 1 + b) for b in range(len(coordinates))]
        self._indices = dict(zip(map(id, placeholders.values()), indices, strict=True))
        substitutes = {
            id(symbol): placeholder
            for symbol, placeholder in zip((*decisions, *coordinates), placeholders.values(), strict=True)
            if not (keep_fixed and symbol.is_variable_type() and symbol.fixed)
        }
        self._replacer = ExpressionReplacementVisitor(substitutes, remove_named_expressions=True)
        variables = template.component_data_objects(pyo.Var)
        self._variables = [var for var in variables if not var.fixed and var is not template.cost]
        self._columns = {id(variable): column for column, variable in enumerate(self._variables)}
        self._names, self._row_bounds = list[str](), list[tuple[float, float]]()
        self._entries, self._shifts = list[tuple[int, int, float]](), list[tuple[int, int, int, float]]()

    def compile(self) -> tuple[SecondStage, list[str]]:
        template = self._template
        self._add_row("the cost", template.cost_is_counted.expr.args[0], -np.inf, np.inf)
        for constraint in template.component_data_objects(pyo.Constraint, active=True):
            if constraint is not template.cost_is_counted:
                self._add_constraint(constraint)
        # The last column, fixed at 0, lets a second stage have no variable.
        lower, upper = np.array([*map(self._read_bounds, self._variables), (0, 0)], float).T
        rows, columns, coefficients = np.array(self._entries, float).reshape(-1, 3).T
        shape, row_bounds = (len(self._names), len(lower)), np.array(self._row_bounds).T
        matrix = sparse.csr_array((coefficients, (rows.astype(int), columns.astype(int))), shape)
        cost = matrix[0].toarray()
        matrix.data[: matrix.indptr[1]] = 0
        program = LinearProgram.from_matrix(cost, matrix, *row_bounds, lower=lower, upper=upper)
        shifts = np.array(self._shifts, float).reshape(-1, 4)
        if not (np.isfinite(shifts).all() and np.isfinite(coefficients).all()):
            raise InputError("The second stage has a coefficient that is NaN or infinite. Check its data.")
        row, decision, coordinate = shifts[:, :3].astype(np.intp).T
        sizes = self._decision_count, len(template.xi)
        return SecondStage(program, row, decision, coordinate, shifts[:, 3], *sizes), self._names

    def _get_name(self, component: ConstraintData | VarData) -> str:
        return component.getname(fully_qualified=True, relative_to=self._template).removeprefix("recourse.")

    def _add_constraint(self, constraint: ConstraintData) -> None:
        lower, body, upper = constraint.to_bounded_expression()
        if constraint.equality:
            self._add_row(self._get_name(constraint), body - upper, 0, 0)
            return
        for bound, row_bounds in (lower, (0, np.inf)), (upper, (-np.inf, 0)):
            if bound is not None and abs(self._evaluate_constant(bound) or 0) < _INFINITE_BOUND:
                self._add_row(self._get_name(constraint), body - bound, *row_bounds)

    def _read_bounds(self, variable: VarData) -> tuple[float, float]:
        """Return the constant bounds. A bound that depends on ξ becomes a row."""
        if not variable.is_continuous():
            raise NotDecomposableError(f"its variable {self._get_name(variable)} is integer")
        bounds = []
        for bound, default in (variable.lower, -np.inf), (variable.upper, np.inf):
            value = default if bound is None else self._evaluate_constant(bound)
            if value is None:
                # Pyomo merges a domain's bound with the variable's own by a maximum or a minimum.
                is_merged = isinstance(bound, MaxExpression if default < 0 else MinExpression)
                name = f"the bound of {self._get_name(variable)}"
                for part in bound.args if is_merged else [bound]:
                    self._add_row(name, variable - part, *sorted((0, -default)))
            bounds.append(default if value is None or abs(value) >= _INFINITE_BOUND else value)
        return bounds[0], bounds[1]

    def _evaluate_constant(self, expression: Coefficient) -> float | None:
        """Return the value of `expression`, or None if it depends on ξ or on a decision."""
        if isinstance(expression, int | float):
            return expression
        terms = generate_standard_repn(self._replacer.walk_expression(expression))
        return terms.constant if terms.is_constant() else None

    def _add_row(self, name: str, expression: Coefficient, lower: float, upper: float) -> None:
        row, terms = len(self._names), generate_standard_repn(self._replacer.walk_expression(expression))
        if terms.nonlinear_expr is not None:
            raise NotDecomposableError(f"{name} is nonlinear in xi or in the variables")
        self._names.append(name)
        self._row_bounds.append((lower, upper))
        self._shifts.append((row, 0, 0, terms.constant))
        for variable, coefficient in zip(terms.linear_vars, terms.linear_coefs, strict=True):
            if id(variable) in self._columns:
                self._entries.append((row, self._columns[id(variable)], coefficient))
            elif id(variable) in self._indices:
                self._shifts.append((row, *self._indices[id(variable)], coefficient))
            else:
                raise NotDecomposableError(f"{name} uses {variable.name}, which is new to the block")
        for pair, coefficient in zip(terms.quadratic_vars, terms.quadratic_coefs, strict=True):
            (a, b), (c, d) = (self._indices.get(id(variable), (-1, -1)) for variable in pair)
            if a * c or b * d or min(a, c) < 0:
                raise NotDecomposableError(f"{name} has a product other than decision * xi")
            self._shifts.append((row, a + c, b + d, coefficient))

"""Pyomo's standard-form compiler and its expression visitor, applied to a list of constraints."""

import math
from array import array
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from itertools import batched, count, groupby, islice
from typing import NamedTuple

import numpy as np
from pyomo.common.errors import InfeasibleConstraintException, InvalidExpressionError
from pyomo.common.numeric_types import native_types
from pyomo.core import ConcreteModel, Constraint
from pyomo.core.base.component import ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.core.expr.numvalue import NumericValue
from pyomo.repn.plugins.standard_form import BoundType, LinearStandardFormCompiler, StandardFormFormat
from pyomo.repn.quadratic import QuadraticRepn, QuadraticRepnVisitor
from pyomo.repn.util import FileDeterminism

from dro_lp.core.arrays import Floats, Ints, compute_offsets, expand_ranges
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError
from dro_lp.solvers.editing import set_fixed
from dro_lp.solvers.time_limit import ROWS_PER_DEADLINE_CHECK

DATA_ERRORS = (ValueError, TypeError, ArithmeticError)


class RowKind(IntEnum):
    """A linear row is unexamined until a later compilation needs to know whether its data can change."""

    UNEXAMINED = 0
    CONSTANT = 1
    MUTABLE = 2
    NONLINEAR = 3


class Rows(NamedTuple):
    """`lower ≤ A x ≤ upper`. The entries are sorted by row, and `positions` refers to a `VariableIndex`."""

    kinds: Ints
    sizes: Ints
    lower: Floats
    upper: Floats
    positions: Ints
    coefficients: Floats

    def select(self, rows: Ints) -> Rows:
        entries = expand_ranges(compute_offsets(self.sizes)[rows], self.sizes[rows])[1]
        by_row = self.kinds[rows], self.sizes[rows], self.lower[rows], self.upper[rows]
        return Rows(*by_row, self.positions[entries], self.coefficients[entries])


class VariableIndex:
    """Variables in the order of their addition. It is also a `var_recorder` for Pyomo's visitors.

    Pyomo's own recorders add all the members of a variable, even fixed ones. The keys are ids.
    """

    def __init__(self) -> None:
        self.variables: list[VarData] = []
        self.var_map: dict[int, VarData] = {}
        self.var_order: dict[int, int] = {}

    def add(self, variable: VarData) -> None:
        self.var_map[id(variable)], self.var_order[id(variable)] = variable, len(self.variables)
        self.variables.append(variable)

    def extend(self, variables: Sequence[VarData]) -> None:
        """Add the variables that are new."""
        self.var_map.update(zip(map(id, variables), variables, strict=True))
        old_count = len(self.variables)
        self.var_order.update(zip(islice(self.var_map, old_count, None), count(old_count)))
        self.variables += islice(self.var_map.values(), len(self.variables), None)

    def find_positions(self, keys: Collection[int]) -> Ints:
        return np.fromiter(map(self.var_order.__getitem__, keys), np.intp, len(keys))


class _Visitor(QuadraticRepnVisitor):
    """Leaves zero coefficients in a linear result, since NumPy removes them far faster."""

    def finalizeResult(self, result: tuple[int, object]) -> QuadraticRepn:
        form = result[1]
        if isinstance(form, QuadraticRepn) and form.quadratic is None and form.multiplier == 1:
            return form
        return super().finalizeResult(result)


class _ConstraintView(ConcreteModel):
    """A model whose constraints belong to another model."""

    selected: Iterator[ConstraintData]

    def component_data_objects(
        self, ctype: object = None, *_: object, **__: object
    ) -> Iterator[ComponentData]:
        return self.selected if ctype is Constraint else iter(())


class ExpressionReader:
    """Reads expressions at the current values of the parameters.

    A fixed variable in `index` stays a variable, so that it has a reduced cost and can be named in a
    conflict. It is a constant only in an expression that would otherwise be nonlinear.
    """

    def __init__(self) -> None:
        self.index, self._deadline = VariableIndex(), NO_DEADLINE
        self._visitor = _Visitor({}, var_recorder=self.index)
        self._substituting_visitor: _Visitor | None = None
        self._fixed: list[VarData] = []
        # Each nonlinear constraint that was read since `reset`, with its body and its bounds.
        self.nonlinear: list[tuple[ConstraintData, QuadraticRepn, float | None, float | None]] = []

    def reset(self, deadline: Deadline, declared: list[VarData] | None) -> None:
        """Start a compilation. Pass the model's variables if any may have been fixed or freed."""
        if declared is not None:
            self.index.extend(declared)
            self._fixed = [variable for variable in self.index.variables if variable.fixed]
        self._deadline, self.nonlinear, self._visitor.subexpression_cache = deadline, [], {}
        self._substituting_visitor = _Visitor({}, var_recorder=VariableIndex()) if self._fixed else None

    def read(self, expression: object) -> tuple[QuadraticRepn, RowKind]:
        """Return the terms of `expression`. It is mutable if only its fixed variables make it linear."""
        form = self._visitor.walk_expression(expression)
        if form.quadratic is None and form.nonlinear is None:
            return form, RowKind.UNEXAMINED
        if self._substituting_visitor:
            form = self._substituting_visitor.walk_expression(expression)
        return form, RowKind.NONLINEAR if form.quadratic or form.nonlinear is not None else RowKind.MUTABLE

    def read_rows(self, constraints: Sequence[ConstraintData]) -> Rows:
        """Visit each constraint. A nonlinear one gets an empty row, and an entry in `nonlinear`."""
        kinds, sizes, keys, coefficients, bounds = [], [], [], array("d"), array("d")
        for constraint in self._iterate_until_deadline(constraints):
            try:
                lower, body, upper = constraint.to_bounded_expression(True)
                form, kind = self.read(body)
                terms, constant = form.linear, float(form.constant)
                if kind is RowKind.NONLINEAR:
                    self.nonlinear.append((constraint, form, lower, upper))
                    terms = {}
                coefficients.extend(terms.values())
                bounds.append(-math.inf if lower is None else lower - constant)
                bounds.append(math.inf if upper is None else upper - constant)
            except DATA_ERRORS as error:
                raise make_data_error(constraint, error) from None
            keys += terms
            kinds.append(kind)
            sizes.append(len(terms))
        entries = self.index.find_positions(keys), np.array(coefficients)
        sides = np.array(bounds[::2]), np.array(bounds[1::2])
        return Rows(np.fromiter(kinds, np.intp), np.array(sizes, np.intp), *sides, *entries)

    def compile_rows(self, constraints: Sequence[ConstraintData]) -> Rows:
        """Like `read_rows`, by the compiler. That stops at a nonlinear, invalid or violated constant row."""
        view = _ConstraintView()
        view.selected = self._iterate_until_deadline(constraints)
        try:
            for _, group in groupby(constraints, lambda constraint: id(constraint.parent_component())):
                if not all(map(_is_linear, next(group).expr.args)):
                    return self.read_rows(constraints)
            # The extended format would store a range's lower bound as a difference, which loses digits.
            with set_fixed(self._fixed, False):
                form = LinearStandardFormCompiler().write(
                    view, format=StandardFormFormat.MIXED_STANDARD_FORM, file_determinism=FileDeterminism.NONE
                )
        except (InvalidExpressionError, InfeasibleConstraintException, *DATA_ERRORS):
            return self.read_rows(constraints)
        self.index.extend(form.columns)
        positions, row_count = self.index.find_positions(list(map(id, form.columns))), len(constraints)
        index_of = dict(zip(map(id, constraints), range(row_count), strict=True))
        index = np.array([index_of[id(constraint)] for constraint, _ in form.rows], np.intp)
        side, rhs = np.fromiter([side for _, side in form.rows], int), np.fromiter(form.rhs, float)
        lower, upper = np.full(row_count, -np.inf), np.full(row_count, np.inf)
        kinds, sizes = np.full(row_count, RowKind.UNEXAMINED), np.zeros(row_count, np.intp)
        lower[index[side != BoundType.UPPER]] = rhs[side != BoundType.UPPER]
        upper[index[side != BoundType.LOWER]] = rhs[side != BoundType.LOWER]
        # A range is two consecutive rows with the same coefficients.
        is_first = np.diff(index, prepend=-1) > 0
        matrix = form.A.tocsr()[is_first]
        sizes[index[is_first]] = np.diff(matrix.indptr)
        return Rows(kinds, sizes, lower, upper, positions[matrix.indices], matrix.data)

    def _iterate_until_deadline(self, constraints: Sequence[ConstraintData]) -> Iterator[ConstraintData]:
        for batch in batched(constraints, ROWS_PER_DEADLINE_CHECK, strict=False):
            self._deadline.get_remaining_seconds()
            yield from batch


def _is_linear(side: NumericValue) -> bool:
    is_flat = side.__class__ in native_types or side.__class__ is LinearExpression
    return is_flat or side.polynomial_degree() in (0, 1)


def has_constant_data(expression: NumericValue, variables: dict[int, VarData]) -> bool:
    """Whether `expression` has no mutable parameter, no named expression, and only these variables."""
    stack = [expression]
    while stack:
        node = stack.pop()
        if node.__class__ is MonomialTermExpression:
            coefficient, node = node.args
            if coefficient.__class__ not in native_types:
                return False
        if id(node) in variables or node.__class__ in native_types:
            continue
        if not node.is_expression_type() or node.is_named_expression_type():
            return False
        stack += node.args
    return True


def make_data_error(component: ComponentData, cause: Exception | str) -> InputError:
    kind, reason = component.ctype.__name__.lower(), " ".join(str(cause).split()).rstrip(".")
    return InputError(f"The {kind} {component.name} cannot be evaluated: {reason}. Check its data.")

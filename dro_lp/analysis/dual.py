"""The dual of an LP, named and indexed like the primal.

    minimise  c·x  subject to  A x ≥ b,  x ≥ 0        maximise  b·y  subject to  Aᵀy ≤ c,  y ≥ 0

Pyomo's `core.lp_dual` numbers its rows and columns, evaluates parameters and ignores a bound of zero that is
not part of a domain, so it is not used.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import pyomo.core as pyo
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import Component, ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    LinearExpression,
    identify_mutable_parameters,
    identify_variables,
    replace_expressions,
)
from pyomo.core.expr.numvalue import NumericValue, is_constant
from pyomo.repn import generate_standard_repn

from dro_lp.analysis.backend import INFINITE_BOUND, compile_continuous_model
from dro_lp.solvers.expressions import pause_garbage_collection

type Coefficient = float | NumericValue


def build_dual(model: BlockData) -> pyo.ConcreteModel:
    """Build the dual of an LP.

    Each constraint becomes a variable with the same name and index, whose optimal value is the
    derivative of the objective with respect to the right-hand side. Each variable becomes a
    constraint. Mutable parameters are copied and stay symbolic, and fixed variables are constants.

    A bound other than zero on a variable `x` adds the variable `x_lower` or `x_upper`. A two-sided
    constraint `c` adds the variable `c_upper`, its upper side's part of `c`, and the constraint `c_lower`.

    Parameters
    ----------
    model : ConcreteModel
        An LP. It is not changed.

    Returns
    -------
    ConcreteModel

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.make = pyo.Var(within=pyo.NonNegativeReals)
    >>> model.capacity = pyo.Constraint(expr=2 * model.make <= 10)
    >>> model.profit = pyo.Objective(expr=3 * model.make, sense=pyo.maximize)
    >>> dual = dro.build_dual(model)
    >>> dro.solve(dual).objective, dual.capacity.value
    (15.0, 1.5)
    """
    with pause_garbage_collection():
        return DualBuilder(model).dual


@dataclass
class _Column:
    """A primal variable's cost, and the terms of its dual constraint."""

    cost: Coefficient = 0
    terms: list[NumericValue] = field(default_factory=list)


class DualBuilder:
    """Builds `dual`. `multipliers` maps each active primal constraint to its dual variable."""

    def __init__(self, model: BlockData) -> None:
        form = compile_continuous_model(model, "a dual")
        self._model, self._sign = model, form.sign
        self.dual = pyo.ConcreteModel(f"dual of {model.local_name}")
        self._copies: dict[tuple[int, str], Component] = {}
        self._substitutions: dict[int, Coefficient] = {}
        self._objective_terms: list[Coefficient] = []
        self._columns: defaultdict[int, _Column] = defaultdict(_Column)

        if form.objective is not None:
            terms, constant = self._read_terms(form.objective.expr)
            self._objective_terms.append(constant)
            for variable, cost in terms:
                self._columns[id(variable)].cost = cost
        self.multipliers = ComponentMap(
            (row, self._add_constraint_multiplier(row)) for row in form.constraints
        )
        # Declared order first, then the variables that belong to another model.
        for variable in ComponentSet([*model.component_data_objects(pyo.Var), *form.variables]):
            if id(variable) in self._columns:
                self._add_dual_constraint(variable)
        name = "objective" if form.objective is None else form.objective.parent_component().local_name
        objective = pyo.Objective(expr=pyo.quicksum(self._objective_terms), sense=-int(form.sign))
        self.dual.add_component(unique_component_name(self.dual, name), objective)

    def _add_constraint_multiplier(self, constraint: ConstraintData) -> VarData:
        lower, body, upper = constraint.to_bounded_expression()
        lower, upper = self._read_bound(lower), self._read_bound(upper)
        terms, constant = self._read_terms(body)
        multiplier = self._create_multiplier(constraint, "")
        for variable, coefficient in terms:
            self._columns[id(variable)].terms.append(coefficient * multiplier)
        if (rhs := upper if lower is None else lower) is None:
            multiplier.bounds = 0, 0
            return multiplier
        self._objective_terms.append((rhs - constant) * multiplier)
        if lower is None or upper is None:
            multiplier.domain = self._get_domain(is_lower=upper is None)
        elif not constraint.equality:
            upper_part = self._create_multiplier(constraint, "_upper")
            upper_part.domain = self._get_domain(is_lower=False)
            self._objective_terms.append((upper - lower) * upper_part)
            self._add_row(constraint, "_lower", self._sign * (multiplier - upper_part) >= 0)
        return multiplier

    def _add_dual_constraint(self, variable: VarData) -> None:
        """The multiplier of a bound of zero is the slack of the constraint; other bounds get variables."""
        column, slack_sign = self._columns[id(variable)], 0.0
        for suffix, bound, side in (("_lower", variable.lower, 1), ("_upper", variable.upper, -1)):
            if (bound := self._read_bound(bound)) is None:
                continue
            if not slack_sign and is_constant(bound) and bound == 0:
                slack_sign = side * self._sign
                continue
            multiplier = self._create_multiplier(variable, suffix)
            multiplier.domain = self._get_domain(is_lower=side > 0)
            column.terms.append(multiplier)
            self._objective_terms.append(bound * multiplier)
        body, cost = LinearExpression(column.terms), column.cost
        self._add_row(
            variable,
            "",
            (None, body, cost) if slack_sign > 0 else (cost, body, None) if slack_sign else (body, cost),
        )

    def _get_domain(self, *, is_lower: bool) -> pyo.Set:
        return pyo.NonNegativeReals if is_lower == (self._sign > 0) else pyo.NonPositiveReals

    def _read_terms(self, expression: NumericValue) -> tuple[list[tuple[VarData, Coefficient]], Coefficient]:
        terms = generate_standard_repn(expression, compute_values=False, quadratic=False)
        if not terms.is_linear():  # A product of variables whose coefficient is zero at the present values.
            terms = generate_standard_repn(expression, quadratic=False)
        coefficients = map(self._copy_coefficient, terms.linear_coefs)
        return list(zip(terms.linear_vars, coefficients, strict=True)), self._copy_coefficient(terms.constant)

    def _read_bound(self, bound: Coefficient | None) -> Coefficient | None:
        return (
            None
            if bound is None or abs(pyo.value(bound)) >= INFINITE_BOUND
            else self._copy_coefficient(bound)
        )

    def _copy_coefficient(self, coefficient: Coefficient) -> Coefficient:
        """Rewrite an expression of the primal's parameters in the dual's copies of them."""
        if is_constant(coefficient) or not (parameters := list(identify_mutable_parameters(coefficient))):
            return pyo.value(coefficient)
        for parameter in parameters:
            if id(parameter) not in self._substitutions:
                self._copy_parameter(parameter.parent_component())
        fixed = {id(variable): variable.value for variable in identify_variables(coefficient)}
        return replace_expressions(coefficient, self._substitutions | fixed if fixed else self._substitutions)

    def _copy_parameter(self, parameter: pyo.Param) -> None:
        values = {index: entry(exception=False) for index, entry in parameter.items()}
        values = {index: value for index, value in values.items() if value is not None}
        copy = self._get_copy(
            parameter, "", lambda *sets: pyo.Param(*sets, initialize=values, mutable=True, doc=parameter.doc)
        )
        self._substitutions |= {id(parameter[index]): copy[index] for index in values}

    def _create_multiplier(self, source: ComponentData, suffix: str) -> VarData:
        component = source.parent_component()
        doc = f"Multiplier of {component.local_name}{suffix.replace('_', ', ') + ' bound' * bool(suffix)}"
        doc += f": {component.doc}" if component.doc and not suffix else ""
        return self._get_copy(component, suffix, lambda *sets: pyo.Var(*sets, dense=not sets, doc=doc))[
            source.index()
        ]

    def _add_row(self, source: ComponentData, suffix: str, relation: object) -> None:
        component = source.parent_component()
        doc = (
            f"Sign of {component.local_name}'s lower part" if suffix else f"Column of {component.local_name}"
        )
        self._get_copy(component, suffix, lambda *sets: pyo.Constraint(*sets, doc=doc))[source.index()] = (
            relation
        )

    def _get_copy(self, component: Component, suffix: str, create: Callable[..., Component]) -> Component:
        """Return the dual's counterpart of a primal component, in the counterpart of its block."""
        if (id(component), suffix) not in self._copies:
            block, name = self._get_block(component.parent_block()), component.local_name + suffix
            if suffix:
                name = unique_component_name(component.parent_block(), name)
            copy = (
                create(pyo.Set(initialize=list(component), dimen=None))
                if component.is_indexed()
                else create()
            )
            block.add_component(unique_component_name(block, name), copy)
            self._copies[id(component), suffix] = copy
        return self._copies[id(component), suffix]

    def _get_block(self, block: BlockData | None) -> BlockData:
        if block is None or block is self._model or block.parent_block() is None:
            return self.dual
        return self._get_copy(block.parent_component(), "", pyo.Block)[block.index()]

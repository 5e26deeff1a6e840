"""The shared variables of two models, and each model as a system over them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Real

import numpy as np
from pyomo.core import Var, value
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import Component, ComponentData
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import NumericValue
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dro_lp.analysis.backend import StandardForm, compile_linear_model, get_internal_variable_ids
from dro_lp.analysis.equivalence.system import LinearSystem
from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels

type Term = NumericValue | IndexedComponent | str | float
type SharedVariables = str | Iterable[Term | tuple[Term, Term]] | None

ROLES = ("reference", "candidate")
_INTEGER_BOUND_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class SharedPair:
    """A scalar expression of the reference, and the expression of the candidate that should equal it."""

    name: str
    expressions: tuple[NumericValue, NumericValue]


def get_variables_by_name(model: BlockData) -> dict[str, VarData]:
    """Return the variables of the active blocks, by their names relative to `model`."""
    root = model if model.parent_block() is not None else None
    return {
        variable.getname(fully_qualified=True, relative_to=root): variable
        for variable in model.component_data_objects(Var, active=True)
    }


def pair_by_name(reference: BlockData, candidate: BlockData) -> list[SharedPair]:
    """Pair variables of the same name. Those that a worst-case block created are auxiliary."""
    internal = get_internal_variable_ids(reference) | get_internal_variable_ids(candidate)
    others = get_variables_by_name(candidate)
    return [
        SharedPair(name, (variable, others[name]))
        for name, variable in get_variables_by_name(reference).items()
        if name in others and not {id(variable), id(others[name])} & internal
    ]


def pair_variables(
    reference: BlockData, candidate: BlockData, variables: SharedVariables
) -> list[SharedPair]:
    """Expand the `variables` argument of `check_equivalence` into scalar pairs."""
    if variables is None:
        pairs = pair_by_name(reference, candidate)
    else:
        pairs = [
            pair for terms in split_terms(variables) for pair in expand_pair(reference, candidate, *terms)
        ]
    if not pairs:
        names = [
            format_labels(list(get_variables_by_name(model)), 3) or "none" for model in (reference, candidate)
        ]
        raise InputError(
            f"The models have no shared variables: the reference has {names[0]}, and the candidate "
            f"has {names[1]}. "
            "Give corresponding variables the same name, or pass variables=[(reference.x, candidate.y)]."
        )
    return pairs


def split_terms(variables: Iterable[Term | tuple[Term, Term]]) -> Iterator[tuple[Term, Term]]:
    """Yield the two terms of each item. A single name or component stands for its name in both models."""
    is_single = isinstance(variables, str | Component | ComponentData) or not isinstance(variables, Iterable)
    for item in [variables] if is_single else variables.items() if isinstance(variables, dict) else variables:
        if isinstance(item, str | Component | ComponentData):
            name = item if isinstance(item, str) else item.name
            yield name, name
        elif isinstance(item, tuple | list) and len(item) == 2:
            yield item[0], item[1]
        else:
            raise InputError(f"Expected a name or a pair of expressions in variables, got {item!r}.")


def resolve_term(model: BlockData, term: Term, role: str) -> Term:
    if not isinstance(term, str):
        return term
    component = model.component(term)
    if component is None:
        with suppress(Exception):  # Pyomo's parser raises many types for a name that is not in its syntax.
            component = model.find_component(term)
    if component is None:
        raise InputError(f"variables names {term!r}, which the {role} does not have. Check the spelling.")
    return component


def expand_pair(reference: BlockData, candidate: BlockData, first: Term, second: Term) -> list[SharedPair]:
    """Pair two scalar terms, or the entries of two indexed components by index."""
    terms = resolve_term(reference, first, ROLES[0]), resolve_term(candidate, second, ROLES[1])
    left, right = (
        dict(term.items()) if isinstance(term, IndexedComponent) else {None: term} for term in terms
    )
    if left.keys() != right.keys():
        unmatched = [index for index in (*left, *right) if (index in left) != (index in right)]
        raise InputError(
            f"Expected {terms[0]} and {terms[1]} to have the same indices, but only one has "
            f"{format_labels(unmatched)}. "
            "Pair their entries one by one in variables."
        )
    return [SharedPair(str(entry), (entry, right[index])) for index, entry in left.items()]


class PairedModel:
    """A model as a `LinearSystem` over the shared expressions, t, and its other variables.

    `columns[j]` is the column of `variables[j]`. The objective of the system is that of the model in
    minimisation form, minus `offset`.
    """

    def __init__(
        self, model: BlockData, form: StandardForm, expressions: Sequence[NumericValue], role: str
    ) -> None:
        self.model, self.form, self.expressions, self.role = model, form, expressions, role
        self.variables = form.variables
        self._indices = {id(variable): index for index, variable in enumerate(self.variables)}
        self.shared_count = len(expressions) + 1
        self.columns: Ints = np.full(len(self.variables), -1)
        self.defined_columns: list[int] = []
        for column, expression in enumerate(expressions):
            index = self._indices.get(id(expression), -1)
            if index >= 0 and self.columns[index] < 0:
                self.columns[index] = column
            else:
                self.defined_columns.append(column)
        is_auxiliary = self.columns < 0
        self.columns[is_auxiliary] = self.shared_count + np.arange(is_auxiliary.sum())
        self.column_count = self.shared_count + int(is_auxiliary.sum())

    def get_auxiliary_names(self) -> list[str]:
        return [self.variables[index].name for index in np.flatnonzero(self.columns >= self.shared_count)]

    def build_system(self, sign: float, offset: float) -> LinearSystem:
        form, count = self.form, self.column_count
        lower, upper, integer = np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count, bool)
        lower[self.columns] = np.where(
            form.integer, np.ceil(form.lower - _INTEGER_BOUND_TOLERANCE), form.lower
        )
        upper[self.columns] = np.where(
            form.integer, np.floor(form.upper + _INTEGER_BOUND_TOLERANCE), form.upper
        )
        integer[self.columns] = form.integer
        definitions, constants = self._build_definitions(integer)
        objective = np.zeros((1, count))
        objective[0, self.columns], objective[0, self.shared_count - 1] = sign * form.cost, -1
        rows = sparse.csr_array(
            (form.matrix.data, self.columns[form.matrix.indices], form.matrix.indptr),
            (len(form.constraints), count),
        )
        matrix = sparse.vstack([definitions, rows, sparse.csr_array(objective)], format="csr")
        return LinearSystem(
            matrix,
            np.concatenate((-constants, form.row_lower, [-np.inf])),
            np.concatenate((-constants, form.row_upper, [offset - sign * form.constant])),
            lower,
            upper,
            integer,
            self.shared_count,
            len(constants),
            np.ones(count),
            np.ones(matrix.shape[0]),
        )

    def _build_definitions(self, integer: Bools) -> tuple[sparse.csr_array, Floats]:
        """Return the rows `expression − shared column`, and mark the columns that these make integer."""
        entries, constants = [], []
        for row, column in enumerate(self.defined_columns):
            columns, coefficients, constant = self._read_expression(self.expressions[column])
            integer[column] = (
                integer[columns].all()
                and all(number.is_integer() for number in (*coefficients, constant))
                and bool(columns)
            )
            entries += [
                (row, *entry) for entry in zip([*columns, column], [*coefficients, -1.0], strict=True)
            ]
            constants.append(constant)
        table = np.array(entries).reshape(-1, 3)
        shape = len(constants), self.column_count
        matrix = sparse.csr_array((table[:, 2], tuple(table[:, :2].T.astype(int))), shape)
        matrix.eliminate_zeros()
        return matrix, np.array(constants)

    def _read_expression(self, expression: NumericValue) -> tuple[list[int], list[float], float]:
        if not isinstance(expression, NumericValue | Real):
            raise InputError(
                f"Expected a variable or an expression of the {self.role} in variables, got {expression}."
            )
        terms = generate_standard_repn(expression, quadratic=False)
        if not terms.is_linear():
            raise InputError(f"Expected linear expressions in variables, got {expression}.")
        for variable in terms.linear_vars:
            if id(variable) not in self._indices:
                raise InputError(
                    f"variables uses {variable.name}, which is not a variable of the {self.role}. "
                    "Write each pair as (reference expression, candidate expression)."
                )
        columns = [int(self.columns[self._indices[id(variable)]]) for variable in terms.linear_vars]
        return columns, [float(coefficient) for coefficient in terms.linear_coefs], float(terms.constant)

    def get_row_names(self) -> list[str]:
        """Name the rows of the system, and then the bounds of its columns."""
        definitions = [f"the pairing of {self.expressions[column]}" for column in self.defined_columns]
        bounds = [f"the domain of {name}" for name in (*self.expressions, "t", *self.get_auxiliary_names())]
        objective = "the objective" if self.form.objective is None else self.form.objective.name
        return [*definitions, *(constraint.name for constraint in self.form.constraints), objective, *bounds]

    def evaluate_expressions(self, values: Floats) -> tuple[Floats, Floats, float]:
        """Evaluate the user's own expressions, not the compiled arrays, at the `values` of the columns.

        Returns the error of each definition, each constraint's violation, and the objective.
        """
        with self._load_values(values):
            errors = [
                abs(value(self.expressions[column]) - values[column]) for column in self.defined_columns
            ]
            violations = [
                -min(constraint.lslack(), constraint.uslack()) for constraint in self.form.constraints
            ]
            objective = 0.0 if self.form.objective is None else float(value(self.form.objective))
        return np.array(errors, float), np.array(violations, float), objective

    @contextmanager
    def _load_values(self, values: Floats) -> Iterator[None]:
        saved = [(variable, variable.value, variable.stale) for variable in self.variables]
        try:
            for variable, number in zip(self.variables, values[self.columns].tolist(), strict=True):
                variable.set_value(number, skip_validation=True)
            yield
        finally:
            for variable, number, is_stale in saved:
                variable.set_value(number, skip_validation=True)
                variable.stale = is_stale


def compile_pair(reference: BlockData, candidate: BlockData) -> tuple[StandardForm, StandardForm]:
    """Compile both models, and reject objectives of opposite senses."""
    forms = compile_linear_model(reference, "the reference"), compile_linear_model(candidate, "the candidate")
    if all(form.objective is not None for form in forms) and forms[0].sign != forms[1].sign:
        senses = ["minimises" if form.sign > 0 else "maximises" for form in forms]
        raise InputError(
            f"The objectives have opposite senses: the reference {senses[0]} and the candidate {senses[1]}. "
            "Negate one objective and its sense, or use check_duality if one model is the dual of the other."
        )
    return forms

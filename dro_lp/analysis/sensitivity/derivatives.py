"""The one-sided derivatives of an LP's optimum with respect to its mutable parameters.

With primes for the derivatives of the data, the right derivative is (Mills, 1956)

    min over optimal x,  max over optimal duals y and reduced costs d,  of  c′·x − y·A′x + d·bound′.

At a nondegenerate vertex both optima are unique. Otherwise the inner maximum is dualised, into one LP.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from pyomo.core.base.param import ParamData
from pyomo.core.expr import identify_mutable_parameters
from pyomo.core.expr.calculus.derivatives import differentiate
from pyomo.core.expr.calculus.diff_with_pyomo import DifferentiationException
from pyomo.core.expr.numvalue import NumericValue, is_constant
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dro_lp.analysis.backend import ArrayModel, StandardForm, create_array_model
from dro_lp.analysis.sensitivity.ranging import Vertex
from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import TerminationStatus

_INFINITE_RATES = {TerminationStatus.INFEASIBLE: np.inf, TerminationStatus.UNBOUNDED: -np.inf}


@dataclass
class DataDerivative:
    """The nonzero derivatives of an LP's data in one parameter. Bounds are indexed like `Vertex.values`."""

    constant: float = 0.0
    cost: dict[int, float] = field(default_factory=dict)
    lower: dict[int, float] = field(default_factory=dict)
    upper: dict[int, float] = field(default_factory=dict)
    matrix: dict[tuple[int, int], float] = field(default_factory=dict)


def differentiate_data(form: StandardForm) -> defaultdict[int, DataDerivative]:
    """Return the derivatives of the data in minimisation form, by the id of the parameter."""
    derivatives: defaultdict[int, DataDerivative] = defaultdict(DataDerivative)
    columns = {id(variable): column for column, variable in enumerate(form.variables)}

    def visit(expression: NumericValue | float | None) -> Iterator[tuple[DataDerivative, float]]:
        if isinstance(expression, ParamData):
            yield derivatives[id(expression)], 1.0
        elif expression is not None and not is_constant(expression):
            parameters = list(identify_mutable_parameters(expression))
            try:
                rates = differentiate(expression, wrt_list=parameters)
            except ArithmeticError, RuntimeError, ValueError, DifferentiationException:
                rates = [np.nan] * len(parameters)
            yield from (
                (derivatives[id(parameter)], rate) for parameter, rate in zip(parameters, rates, strict=True)
            )

    def visit_bounds(
        index: int, lower: NumericValue | None, upper: NumericValue | None, constant: NumericValue | float
    ) -> None:
        for derivative, rate in visit(None if lower is None else lower - constant):
            derivative.lower[index] = rate
        for derivative, rate in visit(None if upper is None else upper - constant):
            derivative.upper[index] = rate

    def read_terms(
        expression: NumericValue,
    ) -> tuple[list[tuple[int, DataDerivative, float]], NumericValue | float]:
        terms = generate_standard_repn(expression, compute_values=False, quadratic=False)
        rates = [
            (columns[id(variable)], *entry)
            for variable, coefficient in zip(terms.linear_vars, terms.linear_coefs, strict=True)
            for entry in visit(coefficient)
        ]
        return rates, terms.constant

    for column, variable in enumerate(form.variables):
        if not variable.fixed:
            visit_bounds(column, variable.lower, variable.upper, 0)
    if form.objective is not None:
        rates, constant = read_terms(form.objective.expr)
        for column, derivative, rate in rates:
            derivative.cost[column] = form.sign * rate
        for derivative, rate in visit(constant):
            derivative.constant = form.sign * rate
    for row, constraint in enumerate(form.constraints):
        lower, body, upper = constraint.to_bounded_expression()
        rates, constant = read_terms(body)
        for column, derivative, rate in rates:
            derivative.matrix[row, column] = rate
        visit_bounds(len(columns) + row, lower, upper, constant)
    return derivatives


class DirectionalDerivatives:
    """Computes the left and right derivatives of the minimum."""

    def __init__(self, vertex: Vertex, deadline: Deadline) -> None:
        self._vertex, self._deadline, self._is_degenerate = vertex, deadline, vertex.is_degenerate
        self._is_at_lower, self._is_at_upper, self._is_tied = (
            vertex.is_at_lower,
            vertex.is_at_upper,
            vertex.is_tied,
        )
        # A step has an entry for each variable and each active row.
        is_variable = np.arange(len(vertex.values)) < len(vertex.values) - vertex.matrix.shape[0]
        self._steps = is_variable | self._is_at_lower | self._is_at_upper
        self._warm_model: ArrayModel | None = None

    def compute(self, derivative: DataDerivative) -> tuple[float, float]:
        """Return NaN where the data has no derivative. An infinite value means that the optimum jumps."""
        vertex, constant = self._vertex, derivative.constant
        parts = derivative.cost, derivative.lower, derivative.upper, derivative.matrix
        if np.isnan(sum(sum(part.values()) for part in parts)):
            return np.nan, np.nan
        columns = [*derivative.cost, *(column for _, column in derivative.matrix)]
        if self._is_degenerate or self._is_tied[columns].any():
            return constant - self._solve_direction(derivative, -1), constant + self._solve_direction(
                derivative, 1
            )
        values, reduced_costs = vertex.values, vertex.reduced_costs
        duals = reduced_costs[len(values) - vertex.matrix.shape[0] :]
        rate = (
            constant
            + sum(rate * values[column] for column, rate in derivative.cost.items())
            - sum(rate * duals[row] * values[column] for (row, column), rate in derivative.matrix.items())
            + sum(rate * max(reduced_costs[index], 0) for index, rate in derivative.lower.items())
            + sum(rate * min(reduced_costs[index], 0) for index, rate in derivative.upper.items())
        )
        # Bounds that are equal must not cross.
        crossing = [
            derivative.lower.get(index, 0) - derivative.upper.get(index, 0)
            for index in derivative.lower | derivative.upper
            if self._is_at_lower[index] and self._is_at_upper[index]
        ]
        return -np.inf if min(crossing, default=0) < 0 else rate, np.inf if max(
            crossing, default=0
        ) > 0 else rate

    def _solve_direction(self, derivative: DataDerivative, sign: int) -> float:
        """Minimise c′·x + c·w over optimal x and steps w within the active bounds, with M w + A′x = 0."""
        vertex, steps = self._vertex, self._steps
        row_count, size = vertex.matrix.shape
        column_count = size - row_count

        def densify(rates: dict[int, float]) -> Floats:
            vector = np.zeros(size)
            vector[list(rates)] = list(rates.values())
            return sign * vector

        lower = np.where(self._is_at_lower, densify(derivative.lower), -np.inf)[steps]
        upper = np.where(self._is_at_upper, densify(derivative.upper), np.inf)[steps]
        if (lower > upper).any():
            return np.inf
        cost = densify(derivative.cost)[:column_count]
        if derivative.matrix:
            entries = list(derivative.matrix.values()), tuple(np.array(list(derivative.matrix)).T)
            matrix_derivative = sign * sparse.csr_array(entries, (row_count, column_count), float)
            model = self._build_model(matrix_derivative)
            cost -= vertex.reduced_costs[column_count:] @ matrix_derivative
        else:
            model = self._warm_model = self._warm_model or self._build_model(
                sparse.csr_array((row_count, column_count))
            )
        model.set_column_bounds(column_count + np.arange(len(lower)), lower, upper)
        # c·w = d·w − y·A′x for the reduced costs d, which have exact signs.
        cost = np.concatenate((cost, vertex.reduced_costs[steps]))
        scale = np.median(abs(cost[cost != 0])) if cost.any() else 1
        model.set_cost(cost / scale)
        solution = model.solve(self._deadline)
        return (
            scale * solution.objective
            if solution.is_optimal
            else _INFINITE_RATES.get(solution.status, np.nan)
        )

    def _build_model(self, matrix_derivative: sparse.csr_array) -> ArrayModel:
        vertex, column_count = self._vertex, matrix_derivative.shape[1]
        is_active = self._steps[column_count:]
        blocks = [
            [vertex.matrix[:, :column_count], None],
            [matrix_derivative[is_active], vertex.matrix[is_active][:, self._steps]],
        ]
        # The optimal face fixes what has a nonzero reduced cost.
        face = [
            np.where(vertex.reduced_costs != 0, vertex.values, bound)
            for bound in (vertex.lower, vertex.upper)
        ]
        row_lower, row_upper = (np.append(bound[column_count:], np.zeros(is_active.sum())) for bound in face)
        lower, upper = (np.append(bound[:column_count], np.zeros(self._steps.sum())) for bound in face)
        return create_array_model(
            sparse.block_array(blocks, format="csr"), row_lower, row_upper, lower, upper
        )

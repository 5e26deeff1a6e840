"""The point of an uncertainty set at which each inequality is largest."""

from dataclasses import dataclass

import numpy as np

from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.core.errors import SolveError
from dro_lp.core.report import Report
from dro_lp.core.verification import TOLERANCE
from dro_lp.modeling.constraints.closed_form.evaluation import evaluate_at_points, evaluate_rule
from dro_lp.modeling.constraints.relations import RawRule
from dro_lp.modeling.constraints.uncertainty_sets import BudgetSet, Ellipsoid, UncertaintySet
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.program import LinearProgram


@dataclass(frozen=True, eq=False, repr=False)
class WorstPoint(Report):
    """The point of an uncertainty set at which a robust constraint has the least slack.

    Attributes
    ----------
    point : float or array of shape (d,)
        The point, as the rule receives it. It is not finite where the violation is unbounded.
    slack : float
        The larger side minus the smaller side of the inequality there. It is negative for a violation.
    index : int
        The position of that inequality in the list that the rule returns.

    Examples
    --------
    >>> dro.RobustConstraint(dro.Box(2, 5), lambda xi: xi <= 7).compute_worst_point()
    Inequality 0 has the least slack, 2, at xi = 5.0.
    """

    point: Floats | float
    slack: float
    index: int

    def sections(self) -> list[str]:
        return [f"Inequality {self.index} has the least slack, {self.slack:.8g}, at xi = {self.point}."]


@dataclass(frozen=True, eq=False)
class RowMaxima:
    """Affine piece `p` of relation `relation_index[p]` attains its maximum `values[p]` at `points[p]`."""

    relation_index: Ints
    points: Floats
    values: Floats
    tolerances: Floats


def maximize_rows(rule: RawRule, uncertainty_set: UncertaintySet) -> RowMaxima:
    """Maximise each affine piece of `rule` over the set, at the current decisions."""
    if isinstance(uncertainty_set, np.ndarray):
        values, tolerances, indices = evaluate_at_points(rule, uncertainty_set)
        worst = values.argmax(axis=0), np.arange(values.shape[1])
        return RowMaxima(indices[worst], uncertainty_set[worst[0]], values[worst], tolerances[worst])
    rows = evaluate_rule(rule)
    match uncertainty_set:
        case Box(lower=lower, upper=upper):
            center = np.clip(0.0, lower, upper)
            points = np.where(rows.slopes > 0, upper, np.where(rows.slopes < 0, lower, center))
            deviations = np.minimum(upper - lower, abs(points))
        case BudgetSet():
            deviations = _maximize_on_budget_set(rows.slopes, uncertainty_set)
            points = uncertainty_set.nominal + deviations
        case Ellipsoid(center=center, matrix=matrix):
            gradients = rows.slopes @ matrix
            lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
            deviations = divide_or_zero(gradients, lengths) @ matrix.T
            points = center + deviations
        case Polyhedron():
            points = _maximize_on_polyhedron(rows.slopes, rows.slope_errors, uncertainty_set)
            # The range of a row costs another LP, and matters only where it decides the verdict.
            deviations = abs(points)
            values = (rows.slopes * points).sum(axis=1) + rows.intercepts
            near = abs(values) <= TOLERANCE * abs(rows.slopes * points).sum(axis=1)
            near &= abs(values) > 2 * (rows.slope_errors * deviations).sum(axis=1) + rows.intercept_errors
            lowest = _maximize_on_polyhedron(-rows.slopes[near], rows.slope_errors[near], uncertainty_set)
            ranges: Floats = abs(points[near] - lowest)
            deviations[near] = np.fmin(ranges, deviations[near])
    is_bounded = np.isfinite(points).all(axis=1)
    finite_points, deviations = (np.where(is_bounded[:, None], array, 0.0) for array in (points, deviations))
    values = np.where(is_bounded, (rows.slopes * finite_points).sum(axis=1) + rows.intercepts, np.inf)
    errors = (rows.slope_errors * abs(finite_points)).sum(axis=1) + rows.intercept_errors
    spreads = abs(rows.slopes * deviations).sum(axis=1)
    return RowMaxima(rows.relation_index, points, values, errors + TOLERANCE * spreads)


def _maximize_on_budget_set(slopes: Floats, budget_set: BudgetSet) -> Floats:
    """Return the deviations from the nominal point: the budget goes to the largest gains."""
    rank = np.argsort(np.argsort(-abs(slopes) * budget_set.deviation, axis=1, kind="stable"), axis=1)
    return np.sign(slopes) * budget_set.deviation * np.clip(budget_set.budget - rank, 0, 1)


def _maximize_on_polyhedron(all_slopes: Floats, all_errors: Floats, polyhedron: Polyhedron) -> Floats:
    """Solve the primal LP of each row, over ξ = ξ⁺ − ξ⁻.

    Each slope is reduced by its error bound, so that rounding along a recession direction is not read as an
    unbounded violation.
    """
    matrix = np.hstack((polyhedron.C, -polyhedron.C))
    points = np.full(all_slopes.shape, np.nan)
    for p, (slopes, errors) in enumerate(zip(all_slopes, all_errors, strict=True)):
        cost = np.concatenate((errors - slopes, errors + slopes))
        program = LinearProgram.from_matrix(cost, matrix, -np.inf, polyhedron.d, lower=0)
        try:
            points[p] = np.subtract(*solve_linear_program(program).values.reshape(2, -1))
        except SolveError as error:
            if "unbounded" not in error.status:
                raise
    return points

"""Primal and dual residuals, recomputed from the program and never taken from the solver."""

from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Bools, Floats
from dro_lp.solvers.program import (
    LinearProgram,
    PrimalDualSolution,
    compute_lower_quartile,
    compute_max_norm,
    max_by_group,
    min_by_group,
)
from dro_lp.solvers.summation import compute_exact_dot, sum_products_by_group

# Relative errors: the rounding of one sum, the target of refinement, and the most that is ever reported.
ROUNDING = 2.0**-50
PRECISION = 2e-13
NEARLY_PRECISE = 1e-9
ACCEPTED_ERROR = 1e-7
# A sum whose own terms vanish still carries rounding from the rest of the solution.
_SHARED_ROUNDING = 1e-2
TINY = 1e-150


@dataclass(frozen=True, eq=False)
class Slacks:
    """The terms of the optimality conditions. Each array has the variables first and then the rows.

    A variable's activity is its value, and its multiplier is its reduced cost. A size is the sum of the
    magnitudes of the terms.
    """

    lower_slack: Floats
    upper_slack: Floats
    activity_size: Floats
    multiplier: Floats
    multiplier_size: Floats

    @property
    def violation(self) -> Floats:
        return np.maximum(-np.minimum(self.lower_slack, self.upper_slack), 0)

    @property
    def complementary_slack(self) -> Floats:
        """The slack of the bound that the multiplier's sign selects, which is zero at an optimum."""
        return np.maximum(np.where(self.multiplier > 0, self.lower_slack, self.upper_slack), 0)


@dataclass(frozen=True, eq=False)
class Residuals:
    """A solution with its `error` set, and the relative error of each variable and row."""

    solution: PrimalDualSolution
    slacks: Slacks
    primal_error: Floats
    dual_error: Floats


def compute_slacks(program: LinearProgram, values: Floats, duals: Floats, *, compensated: bool) -> Slacks:
    (row_count, column_count), row, column = program.shape, program.row, program.column
    activity, row_size = program.compute_row_sums(values)
    column_sum, column_size = program.compute_column_sums(duals)
    activity_low, column_sum_low = np.zeros(row_count), np.zeros(column_count)
    if compensated:
        activity, activity_low = sum_products_by_group(row, program.coefficient, values[column], row_count)
        column_sum, column_sum_low = sum_products_by_group(
            column, program.coefficient, duals[row], column_count
        )
    return Slacks(
        np.concatenate((values - program.lower, activity - program.row_lower + activity_low)),
        np.concatenate((program.upper - values, program.row_upper - activity - activity_low)),
        np.concatenate((abs(values), row_size)),
        np.concatenate((program.cost - column_sum - column_sum_low, duals)),
        np.concatenate((column_size + abs(program.cost), abs(duals))),
    )


def compute_residuals(
    program: LinearProgram, solution: PrimalDualSolution, precision: float = PRECISION
) -> Residuals:
    """Compute each error relative to the terms of its own sum, which no choice of units changes.

    An error in a sum of negligible terms is excused only if it is small beside the rest of the solution
    and cannot move the objective either. A material violation of a bound is never excused.
    """
    row_count, column_count = program.shape
    values = program.clip_values(solution.values)
    duals = np.zeros(row_count) if solution.duals is None else program.clip_duals(solution.duals)
    duals = duals * program.cost.any()
    slacks = compute_slacks(program, values, duals, compensated=precision < PRECISION)
    size, multiplier_size = slacks.activity_size + TINY, slacks.multiplier_size + TINY
    violation, slack, multiplier = slacks.violation, slacks.complementary_slack, abs(slacks.multiplier)
    if solution.duals is None:
        slack[:] = 0
    primal_error = violation / size
    dual_error = multiplier / multiplier_size * np.minimum(slack / size, 1)
    componentwise_error = compute_max_norm(np.maximum(primal_error, dual_error))
    if componentwise_error > precision:
        objective_size = abs(values) @ multiplier_size[:column_count] + TINY
        row_index, magnitude = column_count + program.row, abs(program.coefficient)
        max_dual = max_by_group(row_index, multiplier_size[program.column] / magnitude, len(size))
        max_step = max_by_group(program.column, size[row_index] / magnitude, len(size)) + size
        shared_size = _compute_shared_size(values, np.concatenate(program.bounds))
        violated_bound = abs(np.where(slacks.lower_slack < 0, *program.bounds))
        is_material = (primal_error > ACCEPTED_ERROR) & (violated_bound > NEARLY_PRECISE * shared_size)
        size = size + np.where(is_material, 0, shared_size)
        multiplier_size = multiplier_size + _compute_shared_size(duals, program.cost)
        primal_loss: Floats = violation * max_dual / objective_size
        dual_loss: Floats = multiplier * np.minimum(slack, max_step) / objective_size
        relative_slack: Floats = np.minimum(slack / size, 1)
        primal_loss, dual_loss = np.minimum(primal_error, primal_loss), np.minimum(dual_error, dual_loss)
        primal_error = np.maximum(violation / size, primal_loss)
        dual_error = np.maximum(multiplier / multiplier_size * relative_slack, dual_loss)
    error = float(np.maximum(primal_error, dual_error).max(initial=0))
    checked = PrimalDualSolution(
        values,
        None if solution.duals is None else duals,
        solution.basis,
        np.inf if np.isnan(error) else error,
        0.0,
        componentwise_error,
    )
    return Residuals(checked, slacks, primal_error, dual_error)


def _compute_shared_size(solution: Floats, data: Floats) -> float:
    """Return the size whose rounding any sum may carry. The median of `data` limits it."""
    magnitudes = abs(data[(data != 0) & np.isfinite(data)])
    median = float(np.median(magnitudes)) if len(magnitudes) else np.inf
    return min(_SHARED_ROUNDING * compute_max_norm(solution), median)


def estimate_repair_cost(
    program: LinearProgram, slacks: Slacks, prices: Floats, is_movable: Bools | bool = True
) -> float:
    """Return the cost of removing the violations of the rows, where a unit of each variable has its price.

    A row costs its dual. It costs at least its cheapest priced variable, unless one variable can remove the
    violation without reaching a bound or violating another row.
    """
    (row_count, count), row, column = program.shape, program.row, program.column
    violation, row_price = slacks.violation[count:], abs(slacks.multiplier[count:])
    if not violation.any():
        return 0.0
    magnitude, slack = abs(program.coefficient), np.minimum(slacks.lower_slack, slacks.upper_slack)
    is_violated, max_step = violation[row] > 0, np.where(is_movable, slack[:count], 0)
    np.minimum.at(max_step, column[~is_violated], (slack[count + row] / magnitude)[~is_violated])
    max_step[np.bincount(column[is_violated], minlength=count) > 1] = 0
    min_price = min_by_group(row, prices[column] / magnitude, row_count)
    min_price[row[violation[row] < magnitude * max_step[column]]] = 0
    return float(np.maximum(row_price, min_price) @ violation)


def estimate_duality_gap(program: LinearProgram, values: Floats, duals: Floats) -> tuple[float, float]:
    """Return how far the objective may be from the optimum, and the size that this is relative to.

    The gap is the sum of the complementarity products, by compensated sums, plus the cost of repairing
    each violated row and each reduced cost of the wrong sign. The size is that of the objective itself.
    Neither outliers nor large terms that cancel enlarge it. `program` must be scaled, and `values`
    within their bounds.
    """
    slacks, count = compute_slacks(program, values, duals, compensated=True), program.shape[1]
    row_index, magnitude, size = count + program.row, abs(program.coefficient), slacks.activity_size
    # The distance that each variable can move.
    step = np.maximum(min_by_group(program.column, size[row_index] / magnitude, len(size)), size)
    step[count:] = np.inf
    slack = np.where(slacks.multiplier == 0, 0, np.minimum(slacks.complementary_slack, step))
    gap = abs(slacks.multiplier) @ slack + estimate_repair_cost(program, slacks, slacks.multiplier_size)

    lower, upper = (np.where(np.isfinite(bound), abs(bound), 0) for bound in program.bounds)
    primal_terms = abs(program.cost) @ abs(values)
    active_bounds = np.where(slacks.multiplier > 0, lower, upper) * (slacks.multiplier != 0)
    dual_terms = abs(slacks.multiplier) @ active_bounds
    # An objective of zero is judged by the rounding of its terms, and by the smaller costs and bounds in use.
    rounding = 8 * ROUNDING / ACCEPTED_ERROR * min(primal_terms, dual_terms)
    small_cost = compute_lower_quartile(program.cost[values != 0]) or compute_lower_quartile(program.cost)
    small_bound = compute_lower_quartile(active_bounds) or compute_lower_quartile(np.append(lower, upper))
    small_term = small_cost * (small_bound or 1)
    objective = compute_exact_dot(program.cost, values, program.offset)
    return float(gap), float(abs(objective) + rounding + _SHARED_ROUNDING * small_term + TINY)

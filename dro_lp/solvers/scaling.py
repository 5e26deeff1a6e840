"""Scaling by powers of two, which changes no digit.

Solvers' tolerances are absolute, so they suit only numbers near one. Models are in the user's units,
where a loss can be 1e-9 or 1e12.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.solvers.program import (
    MAX_EXPONENT_SPREAD,
    LinearProgram,
    PrimalDualSolution,
    compute_lower_quartile,
    get_exponents,
    max_by_group,
    min_by_group,
)

# A scaled number with a larger exponent is an outlier of the least-squares fit.
_MAX_FITTED_EXPONENT = 10
# Costs, right-hand sides and bounds only determine what the coefficients leave open.
_BOUND_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class Scaling:
    """Row i is multiplied by 2^row[i] and the cost by 2^objective; x[j] is measured in 2^column[j]."""

    row: Ints
    column: Ints
    objective: int

    def apply(self, program: LinearProgram) -> LinearProgram:
        return replace(
            program,
            cost=np.ldexp(program.cost, self.column + self.objective),
            lower=np.ldexp(program.lower, -self.column),
            upper=np.ldexp(program.upper, -self.column),
            row_lower=np.ldexp(program.row_lower, self.row),
            row_upper=np.ldexp(program.row_upper, self.row),
            coefficient=np.ldexp(program.coefficient, self.row[program.row] + self.column[program.column]),
            offset=math.ldexp(program.offset, self.objective),
            objective_scale=math.ldexp(program.objective_scale, self.objective),
        )

    def unscale_solution(self, solution: PrimalDualSolution) -> PrimalDualSolution:
        duals = None if solution.duals is None else np.ldexp(solution.duals, self.row - self.objective)
        values, gap = np.ldexp(solution.values, self.column), math.ldexp(solution.gap, -self.objective)
        return replace(solution, values=values, duals=duals, gap=gap)

    def invert(self) -> Scaling:
        return Scaling(-self.row, -self.column, -self.objective)

    def scale_up(self, program: LinearProgram, value_exponent: int, dual_exponent: int) -> Scaling:
        """Multiply the continuous values by 2^value_exponent, and the duals by 2^dual_exponent."""
        column = np.where(program.integer, 0, self.column - value_exponent)
        return Scaling(self.row + value_exponent, column, self.objective + value_exponent + dual_exponent)


def generate_scalings(program: LinearProgram) -> Iterator[Scaling]:
    """Yield the scalings to try, the most promising first."""
    methods = [_compute_ruiz_scaling, compute_curtis_reid_scaling]
    if program.is_well_scaled:
        methods = [_compute_uniform_scaling, *methods]
    elif program.integer.any():
        methods = [*reversed(methods), _compute_uniform_scaling]
    else:
        methods += [_compute_magnitude_scaling, _compute_uniform_scaling]
    return (method(program) for method in methods)


def _compute_uniform_scaling(program: LinearProgram) -> Scaling:
    return _normalize_bounds_and_costs(program, *(np.zeros(count, np.int32) for count in program.shape))


def compute_row_sizes(program: LinearProgram, values: Floats) -> tuple[Floats, Floats]:
    """Return the magnitude of each row's nearest bound, and the sum of that and of its terms."""
    activity, size = program.compute_row_sums(values)
    is_lower = activity - program.row_lower < program.row_upper - activity
    bound = abs(np.where(is_lower, program.row_lower, program.row_upper))
    bound[np.isinf(bound)] = 0
    return bound, bound + size


def estimate_magnitudes(program: LinearProgram, values: Floats, default: Floats) -> Floats:
    """Return for each variable the least value at which one of its terms would equal the size of its row.

    A row without a constant can vanish, so it takes its size from the variables that have a magnitude.
    Each step takes a minimum, which no huge number in the data can enlarge.
    """
    (row_count, column_count), row, column = program.shape, program.row, program.column
    coefficient, (bound, size) = abs(program.coefficient), compute_row_sizes(program, values)
    limits = np.minimum(
        *(np.where(limit != 0, abs(limit), np.inf) for limit in (program.lower, program.upper))
    )
    limits = np.maximum(limits, abs(values))
    row_size, known_count = size * (bound > 0), -1
    while True:
        magnitudes = min_by_group(column, row_size[row] / coefficient, column_count)
        magnitudes = np.minimum(np.where(magnitudes > 0, magnitudes, np.inf), limits)
        magnitudes[np.isinf(magnitudes)] = 0
        previous_count, known_count = known_count, int(np.count_nonzero(magnitudes))
        if known_count == previous_count:
            return np.where(magnitudes > 0, magnitudes, np.maximum(default, abs(values)))
        smallest_term = min_by_group(row, coefficient * magnitudes[column], row_count)
        row_size = np.where(row_size > 0, row_size, (size + smallest_term) * (smallest_term > 0))


def scale_to_magnitudes(program: LinearProgram, magnitudes: Floats, objective_size: float) -> Scaling:
    row = -np.frexp(compute_row_sizes(program, magnitudes)[1])[1]
    return Scaling(row, np.frexp(magnitudes)[1], -math.frexp(objective_size)[1])


def _compute_magnitude_scaling(program: LinearProgram) -> Scaling:
    """A variable with a huge coefficient gets a tiny unit, so that the rest of its row stays near one."""
    magnitudes = estimate_magnitudes(program, np.zeros(program.shape[1]), np.ones(program.shape[1]))
    return scale_to_magnitudes(program, magnitudes, compute_lower_quartile(program.cost * magnitudes))


def _compute_ruiz_scaling(program: LinearProgram) -> Scaling:
    """The largest coefficient of each row and column becomes one. Negligible ones stay negligible."""
    row_count, column_count = program.shape
    row, column = np.zeros(row_count, np.int32), np.zeros(column_count, np.int32)
    for _ in range(8):
        scaled = np.ldexp(abs(program.coefficient), row[program.row] + column[program.column])
        row_step = np.frexp(max_by_group(program.row, scaled, row_count))[1]
        column_step = np.frexp(max_by_group(program.column, scaled, column_count))[1] * ~program.integer
        if max(abs(row_step).max(initial=0), abs(column_step).max(initial=0)) <= 2:
            break
        row, column = row - row_step // 2, column - column_step // 2
    return _normalize_bounds_and_costs(program, row, column)


def _normalize_bounds_and_costs(program: LinearProgram, row: Ints, column: Ints) -> Scaling:
    """Add one factor for all variables, and one for the objective."""
    bounds = get_exponents(np.ldexp([program.row_lower, program.row_upper], row).ravel())
    if not len(bounds):  # variable bounds come second, since a huge one often stands for none
        bounds = get_exponents(np.ldexp([program.lower, program.upper], -column).ravel())
    value_exponent = 0 if program.integer.any() else -_choose_typical_exponent(bounds)
    cost_exponent = -_choose_typical_exponent(get_exponents(np.ldexp(program.cost, column)))
    return Scaling(row, column, 0).scale_up(program, value_exponent, cost_exponent)


def _find_finite_nonzeros(numbers: Floats) -> Ints:
    return np.flatnonzero((numbers != 0) & np.isfinite(numbers))


def _choose_typical_exponent(exponents: Ints) -> int:
    """Return the upper quartile, raised until a solver treats the largest number as finite."""
    if not len(exponents):
        return 0
    index = 3 * len(exponents) // 4
    return int(max(np.partition(exponents, index)[index] - 1, exponents.max() - MAX_EXPONENT_SPREAD))


def compute_curtis_reid_scaling(program: LinearProgram) -> Scaling:
    """Fit the logarithms by least squares. The scaled program does not depend on the original units.

    The cost is one more row. The right-hand sides are one more column, which integer columns share,
    since neither may be rescaled. Refits give less weight to outliers, such as a stray 1e-17.
    """
    row_count, column_count = program.shape
    column_index = np.where(program.integer, column_count, np.arange(column_count))
    used = _find_finite_nonzeros(program.cost)
    triplets = [
        (program.row, column_index[program.column], program.coefficient),
        (np.full(len(used), row_count), column_index[used], program.cost[used]),
    ]
    for rhs in (program.row_lower, program.row_upper):
        used = _find_finite_nonzeros(rhs)
        triplets.append((used, np.full(len(used), column_count), rhs[used]))
    total_row_count = row_count + 1
    for bound in (program.lower, program.upper):
        used = _find_finite_nonzeros(bound)
        bound_rows = total_row_count + np.arange(len(used))
        total_row_count += len(used)
        triplets += [
            (bound_rows, column_index[used], np.ones(len(used))),
            (bound_rows, np.full(len(used), column_count), bound[used]),
        ]
    row, column, numbers = map(np.concatenate, zip(*triplets, strict=True))
    logarithm = np.log2(abs(numbers))
    in_matrix = np.arange(len(logarithm)) < len(program.row)
    base_weight = weight = np.where(in_matrix, 1.0, _BOUND_WEIGHT)
    column_shift: Floats = np.zeros(column_count + 1)
    for _ in range(4):
        row_shift, column_shift = _fit_shifts(row, column, logarithm, weight, total_row_count, column_shift)
        residual = logarithm + row_shift[row] + column_shift[column]
        if abs(residual).max(initial=0) <= _MAX_FITTED_EXPONENT:
            break
        # A tiny coefficient is harmless and a huge one is not, so only the tiny ones are outliers.
        weight = base_weight / (1 + (np.where(in_matrix, np.minimum(residual, 0), residual) / 4) ** 2)
    row_exponent = np.rint(row_shift[: row_count + 1] + column_shift[column_count]).astype(np.int32)
    column_exponent = np.rint(column_shift[column_index] - column_shift[column_count]).astype(np.int32)
    return Scaling(row_exponent[:row_count], column_exponent, int(row_exponent[row_count]))


def _fit_shifts(
    row: Ints, column: Ints, logarithm: Floats, weight: Floats, row_count: int, start: Floats
) -> tuple[Floats, Floats]:
    """Minimise Σ weight (logarithm + r[row] + c[column])² by conjugate gradients on c, with r eliminated."""
    column_count = len(start)
    row_weight = np.maximum(sum_by_group(row, weight, row_count), 1e-300)
    column_weight = np.maximum(sum_by_group(column, weight, column_count), 1e-300)

    def compute_row_means(entries: Floats) -> Floats:
        return sum_by_group(row, weight * entries, row_count) / row_weight

    def compute_gradient(entries: Floats) -> Floats:
        return sum_by_group(column, weight * (entries - compute_row_means(entries)[row]), column_count)

    shift = start.copy()
    residual = -compute_gradient(logarithm + shift[column])
    direction, previous_norm = np.zeros(column_count), 1.0
    for _ in range(40):
        preconditioned = residual / column_weight
        if abs(preconditioned).max() < 0.05:
            break
        norm = float((residual * preconditioned).sum())
        direction = preconditioned + norm / previous_norm * direction
        curvature = compute_gradient(direction[column])
        step_length = norm / (direction * curvature).sum()
        shift += step_length * direction
        residual -= step_length * curvature
        previous_norm = norm
    return -compute_row_means(logarithm + shift[column]), shift

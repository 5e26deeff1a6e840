"""The rows of a chance constraint at each sample, and the big-M coefficients that bounds imply for them.

Let `g_i` be one row's value at sample `i`. In a feasible solution, the samples with `g_k + t > 0` have a mass
of at most ε, where `t ≥ 0` is the required margin. Among any samples of greater mass, one therefore has
`g_k + t ≤ 0`, so that

    g_i + t ≤ excess_i = the ε-quantile over k of  max_x (g_i − g_k).

Terms that do not change with ξ cancel in `g_i − g_k`, so only the decisions that multiply ξ need bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from pyomo.core.base.var import VarData
from pyomo.repn import generate_standard_repn
from scipy.spatial.distance import cdist

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.modeling.constraints.reformulations.rows import AffineRow, Term, add_terms
from dro_lp.modeling.constraints.relations import Expression
from dro_lp.modeling.constraints.staleness import get_range
from dro_lp.solvers.time_limit import get_deadline

# 1 − 0.9 is below 0.1 in floating point, and must still admit 10 of 100 samples.
MASS_ROUNDING = 1e-12
# Samples², and samples² × decisions, for a row in which decisions multiply ξ.
MAX_SAMPLE_PAIRS = 25_000_000
MAX_BIG_M_COMPARISONS = 2_000_000_000
# Stands for an infinite bound while a multiplier is chosen. The bound that results uses the true one.
_LARGE_BOUND = 1e9
_SIZE_HINT = 'Use fewer samples with weights=, or method="cvar".'


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The vector `constants + matrix @ variables`, at the current values of Params and fixed variables."""

    constants: Floats
    matrix: Floats
    variables: list[VarData]

    @classmethod
    def from_expressions(cls, expressions: Sequence[Expression]) -> LinearMap:
        forms = [generate_standard_repn(expression, quadratic=False) for expression in expressions]
        variables = {id(variable): variable for form in forms for variable in form.linear_vars}
        check_size(len(forms) * len(variables))
        column_of = {key: column for column, key in enumerate(variables)}
        matrix = np.zeros((len(forms), len(variables)))
        for row, form in zip(matrix, forms, strict=True):
            row[[column_of[id(variable)] for variable in form.linear_vars]] = form.linear_coefs
        return cls(np.array([form.constant for form in forms], float), matrix, list(variables.values()))

    def premultiply(self, left: Floats) -> LinearMap:
        check_size(len(left) * len(self.variables))
        return LinearMap(left @ self.constants, left @ self.matrix, self.variables)

    def scale(self, factors: Floats | float) -> LinearMap:
        return replace(self, constants=self.constants * factors, matrix=(self.matrix.T * factors).T)

    def build_terms(self, index: int) -> list[Term]:
        terms = zip(self.matrix[index].tolist(), self.variables, strict=True)
        return [(1.0, float(self.constants[index])), *terms]

    def build_entries(self) -> list[Expression]:
        return [add_terms(self.build_terms(index)) for index in range(len(self.matrix))]

    def add_scalar(self, scalar: LinearMap) -> LinearMap:
        """Add a map with one entry to every entry."""
        variables = {id(variable): variable for variable in (*self.variables, *scalar.variables)}
        column_of = {key: column for column, key in enumerate(variables)}
        check_size(len(self.matrix) * len(variables))
        matrix = np.pad(self.matrix, ((0, 0), (0, len(variables) - len(self.variables))))
        matrix[:, [column_of[id(variable)] for variable in scalar.variables]] += scalar.matrix
        return LinearMap(self.constants + scalar.constants, matrix, list(variables.values()))

    @cached_property
    def bounds(self) -> Floats:
        """The lower and the upper bounds of the variables, with shape (2, variables)."""
        return np.array([get_range(variable) for variable in self.variables], float).reshape(-1, 2).T

    def compute_maxima(self, constants: Floats, matrix: Floats) -> Floats:
        """Return the greatest values of a map of the same variables, within their bounds."""
        extremes = np.where(matrix > 0, self.bounds[1], np.where(matrix < 0, self.bounds[0], 0.0))
        return constants + np.vecdot(matrix, extremes)

    @cached_property
    def ranges(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each entry."""
        negated = self.compute_maxima(-self.constants, -self.matrix)
        return -negated, self.compute_maxima(self.constants, self.matrix)


@dataclass(frozen=True, eq=False)
class SampledRow:
    """One inequality at each sample: `g_i = intercept + samples[i] ≤ 0`."""

    intercept: Expression
    samples: LinearMap

    @classmethod
    def from_samples(cls, intercept: Expression, samples: LinearMap) -> SampledRow:
        """Move the terms that are equal at all samples into the intercept."""
        is_varying = np.ptp(samples.matrix, axis=0) > 0
        common = compress(samples.build_terms(0)[1:], ~is_varying)
        variables = list(compress(samples.variables, is_varying))
        varying = LinearMap(samples.constants, samples.matrix[:, is_varying], variables)
        return cls(add_terms([(1.0, intercept), *common]), varying)

    @classmethod
    def from_row(cls, row: AffineRow, points: Floats) -> SampledRow:
        slopes = LinearMap.from_expressions(list(row.slopes.values()))
        return cls.from_samples(row.intercept, slopes.premultiply(points[:, list(row.slopes)]))

    @property
    def has_constant_slopes(self) -> bool:
        return not self.samples.variables


def sample_rows_by_point(rows_by_point: Sequence[Sequence[AffineRow]]) -> list[SampledRow]:
    """Pair the rows of different points by position. A point with fewer rows repeats its last."""
    columns = (
        [rows[min(p, len(rows) - 1)].intercept if rows else 0.0 for rows in rows_by_point]
        for p in range(max(map(len, rows_by_point)))
    )
    return [SampledRow.from_samples(0.0, LinearMap.from_expressions(column)) for column in columns]


def check_size(count: int) -> None:
    check_limit("The coefficients of this chance constraint", count, MAX_LP_COEFFICIENTS, _SIZE_HINT)


def compute_quantile(values: Floats, weights: Floats, max_mass: float) -> Floats:
    """Return the least of `values`, along the last axis, that a mass of at most `max_mass` exceeds."""
    if np.ptp(weights) == 0:
        rank = len(weights) - 1 - int(np.clip((max_mass + MASS_ROUNDING) / weights[0], 0, len(weights) - 1))
        return np.partition(values, rank, axis=-1)[..., rank]
    order = np.argsort(-values, axis=-1)
    counts = (np.cumsum(weights[order], axis=-1)[..., :-1] <= max_mass + MASS_ROUNDING).sum(-1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, counts, -1), -1)[..., 0]


def compute_excess(row: SampledRow, weights: Floats, max_mass: float) -> Floats:
    """Return an upper bound on `g_i + t` for each sample. It is infinite if a decision lacks a bound."""
    samples = row.samples
    if row.has_constant_slopes:
        return samples.constants - compute_quantile(samples.constants, weights, max_mass)
    check_limit("The pairs of samples for the big M", len(weights) ** 2, MAX_SAMPLE_PAIRS, _SIZE_HINT)
    comparison_count = samples.matrix.size * len(weights)
    check_limit("The comparisons for the big M", comparison_count, MAX_BIG_M_COMPARISONS, _SIZE_HINT)
    lower, upper = samples.bounds
    if not np.isfinite(upper - lower).all():
        return np.full(len(weights), np.inf)
    midpoints = samples.constants + samples.matrix @ (upper + lower) / 2
    deviations = samples.matrix * (upper - lower) / 2
    differences = midpoints[:, None] - midpoints + cdist(deviations, deviations, "cityblock")
    return -compute_quantile(-differences, weights, max_mass)


def compute_big_m(row: SampledRow, weights: Floats, max_mass: float, excess: Floats) -> Floats:
    """Return an upper bound on `max(g_i, 0)` for each sample, for a row in which decisions multiply ξ.

    It is the ε-quantile over k of the continuous knapsack `max {g_i : g_k ≤ 0}` (Song, Luedtke and
    Küçükyavuz).
    """
    values = row.samples.add_scalar(LinearMap.from_expressions([row.intercept]))
    bounds = np.array([_maximize_where_satisfied(values, k) for k in range(len(weights))]).T
    big_m = np.min([-compute_quantile(-bounds, weights, max_mass), excess, values.ranges[1]], axis=0)
    if np.isposinf(big_m).any():
        raise make_unbounded_error(row.samples)
    return big_m.clip(0)


def _maximize_where_satisfied(values: LinearMap, k: int) -> Floats:
    """Return `max_x (g_i − μ_i g_k)` for each `i`. Any `μ_i ≥ 0` is valid, and a weighted median is best."""
    get_deadline().get_remaining_seconds()
    lower, upper = np.clip(values.bounds, -_LARGE_BOUND, _LARGE_BOUND)
    used = np.flatnonzero(values.matrix[k])
    if not len(used):
        return values.ranges[1]
    rates = values.matrix[k, used]
    breakpoints = values.matrix[:, used] / rates
    order = np.argsort(breakpoints, axis=1)
    # The derivative in μ starts at −max g_k, and each breakpoint adds one variable's range in g_k.
    largest = values.constants[k] + np.maximum(rates * lower[used], rates * upper[used]).sum()
    counts = (np.cumsum((abs(rates) * (upper - lower)[used])[order], axis=1)[:, :-1] < largest).sum(axis=1)
    samples = np.arange(len(order))
    multipliers = breakpoints[samples, order[samples, counts]].clip(0)
    constants = values.constants - multipliers * values.constants[k]
    return values.compute_maxima(constants, values.matrix - np.outer(multipliers, values.matrix[k]))


def make_unbounded_error(linear_map: LinearMap) -> InputError:
    variable = next(variable for variable in linear_map.variables if np.isinf(get_range(variable)).any())
    return InputError(
        f"Expected finite bounds on {variable.name}, got {variable.bounds}. It multiplies xi, so the "
        "big M of an exact chance constraint is derived from its bounds. Set them before creating the "
        'constraint, or pass method="cvar", which needs none.'
    )


def compute_min_threshold(values: Floats, weights: Floats, tail_mass: float, budget: float) -> float:
    """Return the least `y` with `Σ_i m_i max(y − values_i, 0) ≥ budget`, for a positive `budget`.

    `m` is the weights, truncated to the largest values with a total mass of `tail_mass`.
    """
    order = np.argsort(-values)
    masses = np.diff(np.minimum(np.cumsum(weights[order]), tail_mass), prepend=0)
    tail, masses = values[order][masses > 0][::-1], masses[masses > 0][::-1]
    return float(tail[0] + ((budget + np.cumsum(masses * (tail - tail[0]))) / np.cumsum(masses)).min())

"""A linear or mixed-integer program as arrays, its solution, and the protocol of its solvers."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core.arrays import Bools, Floats, Ints, sum_by_group

if TYPE_CHECKING:
    from highspy import Highs
    from scipy.sparse import csr_array, sparray

# Numbers whose binary exponents differ by at most this can share a unit.
MAX_EXPONENT_SPREAD = 20


@dataclass(frozen=True, eq=False)
class LinearProgram:
    """min cost · x + offset  subject to  row_lower ≤ A x ≤ row_upper,  lower ≤ x ≤ upper.

    A has `coefficient` at (`row`, `column`), sorted by row, with no zero and no duplicate position.
    The objective is `objective_scale` times the user's, which is negative for a maximisation.
    A MILP solver may try `start` first. Only its integer variables count, which no scaling changes.
    """

    cost: Floats
    lower: Floats
    upper: Floats
    integer: Bools
    row_lower: Floats
    row_upper: Floats
    row: Ints
    column: Ints
    coefficient: Floats
    offset: float = 0.0
    objective_scale: float = 1.0
    start: Floats | None = None

    @classmethod
    def from_matrix(
        cls,
        cost: ArrayLike,
        matrix: ArrayLike | sparray,
        row_lower: ArrayLike,
        row_upper: ArrayLike,
        *,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        integer: ArrayLike = False,
    ) -> LinearProgram:
        """Build a program from a dense or sparse matrix. The other arguments are broadcast."""
        from scipy.sparse import csr_array

        rows = csr_array(matrix, dtype=float, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        row_count, column_count = rows.shape
        return cls(
            cost=np.full(column_count, cost, float),
            lower=np.full(column_count, lower, float),
            upper=np.full(column_count, upper, float),
            integer=np.full(column_count, integer, bool),
            row_lower=np.full(row_count, row_lower, float),
            row_upper=np.full(row_count, row_upper, float),
            row=np.repeat(np.arange(row_count), np.diff(rows.indptr)),
            column=rows.indices.astype(np.intp),
            coefficient=rows.data,
        )

    def to_matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        return csr_array((self.coefficient, self.column, self.row_offsets), self.shape, copy=True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_lower), len(self.cost)

    @property
    def is_large(self) -> bool:
        """Whether a second solve is expensive."""
        return len(self.row) > 5_000

    @property
    def row_offsets(self) -> Ints:
        return np.searchsorted(self.row, np.arange(self.shape[0] + 1))

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lower and the upper bounds of the variables, followed by those of the rows."""
        return np.concatenate((self.lower, self.row_lower)), np.concatenate((self.upper, self.row_upper))

    @property
    def is_well_scaled(self) -> bool:
        """Whether the coefficients, the bounds and the costs can each share one unit."""
        bounds = np.concatenate((*self.bounds, [float(self.integer.any())]))
        exponents = map(get_exponents, (np.append(self.coefficient, 1.0), bounds, self.cost))
        return all(not len(part) or part.max() - part.min() <= MAX_EXPONENT_SPREAD for part in exponents)

    def with_bounds(self, lower: Floats, upper: Floats) -> LinearProgram:
        """Return the program with new `bounds`."""
        count = self.shape[1]
        return replace(
            self, lower=lower[:count], upper=upper[:count], row_lower=lower[count:], row_upper=upper[count:]
        )

    def append_rows(self, matrix: sparray, row_lower: ArrayLike, row_upper: ArrayLike) -> LinearProgram:
        added = LinearProgram.from_matrix(0, matrix, row_lower, row_upper)
        return replace(
            self,
            row_lower=np.append(self.row_lower, added.row_lower),
            row_upper=np.append(self.row_upper, added.row_upper),
            row=np.append(self.row, added.row + self.shape[0]),
            column=np.append(self.column, added.column),
            coefficient=np.append(self.coefficient, added.coefficient),
        )

    def append_columns(self, cost: Floats, lower: float, upper: float) -> LinearProgram:
        """Return the program with new continuous variables that are in no row."""
        return replace(
            self,
            cost=np.append(self.cost, cost),
            lower=np.append(self.lower, np.full(len(cost), lower)),
            upper=np.append(self.upper, np.full(len(cost), upper)),
            integer=np.append(self.integer, np.zeros(len(cost), bool)),
        )

    def select_entries(self, mask: Bools) -> LinearProgram:
        return replace(self, row=self.row[mask], column=self.column[mask], coefficient=self.coefficient[mask])

    def relax_integers(self) -> LinearProgram:
        return replace(self, integer=np.zeros_like(self.integer))

    def fix_integers(self, values: Floats) -> LinearProgram:
        """Return the LP with each integer variable fixed at the integer nearest to its entry of `values`."""
        lower, upper = (np.where(self.integer, np.rint(values), bound) for bound in (self.lower, self.upper))
        return replace(self.relax_integers(), lower=lower, upper=upper)

    def build_recession_cone(self) -> LinearProgram:
        """Return the program whose points are the directions of this one's feasible set."""
        return self.with_bounds(*(np.where(np.isfinite(bound), 0, bound) for bound in self.bounds))

    def drop_objective(self) -> LinearProgram:
        return replace(self, cost=np.zeros_like(self.cost), offset=0.0)

    def clip_values(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.lower), self.upper) + 0.0

    def clip_duals(self, duals: Floats) -> Floats:
        """Set each dual that belongs to an infinite bound to zero."""
        return np.where(np.isinf(np.where(duals > 0, self.row_lower, self.row_upper)), 0.0, duals)

    def compute_row_sums(self, values: Floats) -> tuple[Floats, Floats]:
        """Return A x, and |A| |x|, to which its rounding errors are relative."""
        terms, count = self.coefficient * values[self.column], self.shape[0]
        return sum_by_group(self.row, terms, count), sum_by_group(self.row, abs(terms), count)

    def compute_column_sums(self, duals: Floats) -> tuple[Floats, Floats]:
        """Return Aᵀy and |A|ᵀ|y|."""
        terms, count = self.coefficient * duals[self.row], self.shape[1]
        return sum_by_group(self.column, terms, count), sum_by_group(self.column, abs(terms), count)


class Basis(NamedTuple):
    """A HiGHS instance at an optimal basis, and the program in it, if known. A warm start consumes it."""

    highs: Highs
    program: LinearProgram | None


@dataclass(frozen=True, eq=False)
class PrimalDualSolution:
    """A solver's answer. A dual is the derivative of the objective in the row's active bound.

    `basis` warm-starts HiGHS, `error` is the relative residual after the check, and `gap` is how far the
    solver's bound lies below the objective of a MILP. `componentwise_error` is the residual with each sum
    relative to its own terms only, which no scaling changes.
    """

    values: Floats
    duals: Floats | None
    basis: Basis | None = None
    error: float = 0.0
    gap: float = 0.0
    componentwise_error: float = np.inf


class SolverBackend(Protocol):
    """A solver of linear programs, whose answers are not yet checked."""

    name: str

    def solve(
        self, program: LinearProgram, timeout: float | None, basis: Basis | None = None, strict: bool = False
    ) -> PrimalDualSolution:
        """Raise `ProgramError` unless the solver reports an optimum. `strict` tightens integrality."""
        ...


def get_exponents(numbers: Floats) -> Ints:
    """Return the binary exponents of the finite nonzero numbers."""
    return np.frexp(numbers[(numbers != 0) & np.isfinite(numbers)])[1]


def compute_max_norm(numbers: Floats) -> float:
    return float(abs(numbers).max(initial=0))


def max_by_group(group: Ints, magnitudes: Floats, group_count: int) -> Floats:
    """Return the largest magnitude in each group, and 0 for an empty group."""
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, group, magnitudes)
    return maxima


def min_by_group(group: Ints, magnitudes: Floats, group_count: int) -> Floats:
    """Return the smallest nonzero magnitude in each group, and 0 for a group that has none."""
    minima = np.full(group_count, np.inf)
    np.minimum.at(minima, group, np.where(magnitudes > 0, magnitudes, np.inf))
    return np.where(minima < np.inf, minima, 0.0)


def compute_lower_quartile(numbers: Floats) -> float:
    """Return the lower quartile of the finite nonzero magnitudes, and 0 if there are none."""
    magnitudes = abs(numbers[(numbers != 0) & np.isfinite(numbers)])
    index = len(magnitudes) // 4
    return float(np.partition(magnitudes, index)[index]) if len(magnitudes) else 0.0

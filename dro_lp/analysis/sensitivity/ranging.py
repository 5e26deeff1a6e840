"""The ranges of costs and bounds over which a basis stays optimal.

The LP is in the form  min c·v  subject to  [A, −I] v = 0,  lower ≤ v ≤ upper,  where v holds the
variables and then the row activities.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.deadline import Deadline

_BATCH_ENTRIES = 2_000_000
# A sum is zero if it is this small relative to its terms.
_CANCELLATION = 1e-11
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Vertex:
    """An optimal basic solution. `reduced_costs` ends with the duals of the rows."""

    matrix: sparse.csr_array
    cost: Floats
    lower: Floats
    upper: Floats
    values: Floats
    reduced_costs: Floats
    is_basic: Bools

    @classmethod
    def from_solution(
        cls,
        matrix: sparse.csr_array,
        cost: Floats,
        bounds: tuple[Floats, Floats],
        values: Floats,
        duals: Floats,
        is_basic: Bools,
    ) -> Vertex:
        """Build the vertex from the arrays of A, c and x, and round values to their active bounds."""
        extended = sparse.hstack([matrix, -sparse.eye_array(len(duals), format="csr")], format="csr")
        cost, sizes = np.append(cost, 0 * duals), np.append(abs(values), abs(matrix) @ abs(values))
        values, noise = np.append(values, matrix @ values), _ROUNDING * abs(values).max(initial=0)
        nearest = np.where(values - bounds[0] <= bounds[1] - values, *bounds)
        is_active = np.isfinite(nearest) & (
            ~is_basic | (abs(values - nearest) <= _CANCELLATION * sizes + noise)
        )
        reduced_costs = cost - duals @ extended
        limit = _CANCELLATION * (abs(cost) + abs(duals) @ abs(extended)) + _ROUNDING * abs(duals).max(
            initial=0
        )
        reduced_costs[is_basic | (abs(reduced_costs) <= limit)] = 0
        return cls(extended, cost, *bounds, np.where(is_active, nearest, values), reduced_costs, is_basic)

    @property
    def is_at_lower(self) -> Bools:
        return self.values == self.lower

    @property
    def is_at_upper(self) -> Bools:
        return self.values == self.upper

    @property
    def is_tied(self) -> Bools:
        """Which nonbasic entries can move at no cost."""
        return ~self.is_basic & (self.reduced_costs == 0) & (self.lower < self.upper)

    @property
    def is_degenerate(self) -> bool:
        """Whether the primal or the dual solution may not be unique, apart from variables in no row."""
        is_used = np.bincount(self.matrix.indices, minlength=len(self.values)) > 0
        return bool(
            ((self.is_basic & (self.is_at_lower | self.is_at_upper)) | (self.is_tied & is_used)).any()
        )

    @cached_property
    def _factorization(self) -> SuperLU:
        return splu(self.matrix[:, self.is_basic].tocsc())

    def _solve_unit_vectors(
        self, indices: Ints, transpose: str, deadline: Deadline
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield batches of columns of the inverse basis, or of its transpose."""
        row_count, batch_size = self.matrix.shape[0], max(1, _BATCH_ENTRIES // len(self.values))
        for start in range(0, len(indices), batch_size):
            deadline.get_remaining_seconds()
            batch = slice(start, start + batch_size)
            columns = self._factorization.solve(
                1.0 * (np.arange(row_count)[:, None] == indices[batch]), transpose
            )
            columns[abs(columns) <= _ROUNDING * abs(columns).max(axis=0)] = 0
            yield batch, columns

    def compute_rhs_ranges(self, deadline: Deadline) -> tuple[Floats, Floats, Floats]:
        """Return each row's right-hand side, which is its nearer bound, and the ends of its range."""
        rows = slice(len(self.values) - self.matrix.shape[0], None)
        lower, upper, activity = self.lower[rows], self.upper[rows], self.values[rows]
        is_upper, is_equation = upper - activity <= activity - lower, lower == upper
        rhs = np.where(is_upper, upper, lower)
        # An inactive bound can move as far as the activity.
        low = np.where(is_upper | is_equation, activity, -np.inf)
        high = np.where(is_upper & ~is_equation, np.inf, activity)
        active = np.flatnonzero(~self.is_basic[rows] & np.isfinite(rhs))
        room = [(bound - self.values)[self.is_basic] for bound in (self.lower, self.upper)]
        for batch, rates in self._solve_unit_vectors(active, "N", deadline):
            low[active[batch]], high[active[batch]] = rhs[active[batch]] + _compute_step_range(rates, *room)
        low = np.where(is_upper & ~is_equation, np.maximum(low, lower), low)
        return rhs, low, np.where(~is_upper & ~is_equation, np.minimum(high, upper), high)

    def compute_cost_ranges(self, deadline: Deadline) -> tuple[Floats, Floats]:
        """Return the ends of the range of each variable's cost."""
        column_count, is_nonbasic = len(self.values) - self.matrix.shape[0], ~self.is_basic
        # How far each nonbasic reduced cost can move before it has the wrong sign.
        down = np.where(self.is_at_upper, -np.inf, -self.reduced_costs.clip(0))
        up = np.where(self.is_at_lower, np.inf, -self.reduced_costs.clip(max=0))
        low, high = self.cost + down, self.cost + up
        basic, transpose = np.flatnonzero(self.is_basic[:column_count]), self.matrix[:, is_nonbasic].T
        for batch, rows in self._solve_unit_vectors(np.arange(len(basic)), "T", deadline):
            rates = -(transpose @ rows)
            rates[abs(rates) <= _CANCELLATION * (abs(transpose) @ abs(rows))] = 0
            steps = _compute_step_range(rates, down[is_nonbasic], up[is_nonbasic])
            low[basic[batch]], high[basic[batch]] = self.cost[basic[batch]] + steps
        return low[:column_count], high[:column_count]


def _compute_step_range(rates: Floats, down: Floats, up: Floats) -> Floats:
    """Return the least and the greatest δ with `down ≤ δ · rates[:, k] ≤ up`, for each column k."""
    rows, columns = np.nonzero(rates)
    ends = np.array([down[rows].clip(max=0), up[rows].clip(0)]) / rates[rows, columns]
    steps = np.repeat([[-np.inf], [np.inf]], rates.shape[1], axis=1)
    np.maximum.at(steps[0], columns, ends.min(axis=0))
    np.minimum.at(steps[1], columns, ends.max(axis=0))
    return steps

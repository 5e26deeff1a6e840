"""A program with a convex quadratic objective and second-order cones, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, compute_offsets, divide_or_zero, sum_by_group
from dro_lp.solvers.program import LinearProgram, PrimalDualSolution, compute_lower_quartile
from dro_lp.solvers.summation import compute_exact_dot


@dataclass(frozen=True, eq=False)
class ConicProgram:
    """`linear`, with xᵀ hessian x / 2 = ‖factor x‖² added to its objective, and with rotated cones.

    `cone_matrix x + cone_constant` is cut into pieces (u, v, w) of `cone_sizes` entries, and each piece
    satisfies ‖w‖² ≤ u v and u, v ≥ 0. An ordinary second-order cone has u = v.
    """

    linear: LinearProgram
    hessian: sparse.csr_array
    factor: sparse.csr_array
    cone_matrix: sparse.csr_array
    cone_constant: Floats
    cone_sizes: Ints

    @cached_property
    def cone_starts(self) -> Ints:
        """The row of each cone's u. That of its v is the next."""
        return compute_offsets(self.cone_sizes)[:-1]

    @cached_property
    def cone_index(self) -> Ints:
        """The cone of each row."""
        return np.repeat(np.arange(len(self.cone_sizes)), self.cone_sizes)

    @cached_property
    def tail_rows(self) -> Ints:
        """The rows of all the w."""
        return np.flatnonzero(np.arange(len(self.cone_index)) > self.cone_starts[self.cone_index] + 1)

    @cached_property
    def cone_rows(self) -> LinearProgram:
        """`linear`, with the rows `cone_matrix x = −cone_constant` in place of its own."""
        matrix, rhs = self.cone_matrix, -self.cone_constant
        row = np.repeat(np.arange(len(rhs)), np.diff(matrix.indptr))
        return replace(
            self.linear, row_lower=rhs, row_upper=rhs, row=row, column=matrix.indices, coefficient=matrix.data
        )

    @cached_property
    def surrogate(self) -> LinearProgram:
        """An LP that has only the same units: `linear`, a row for each cone, and a row for the Hessian."""
        linear, cones, starts = self.linear, self.cone_rows, self.cone_starts
        # u and v have the unit of w only in an ordinary cone, where they are equal at any point.
        u, v, _ = self.split_cones(self.compute_cone_points(np.sqrt(np.arange(2.0, linear.shape[1] + 2))))
        is_merged = np.ones(len(self.cone_index), bool)
        is_merged[starts], is_merged[starts + 1] = u == v, False
        entries = is_merged[cones.row] & (cones.coefficient != 0)
        # |c_j| / √H_jj is the size of √H_jj x_j at the unconstrained minimum in x_j.
        squared = np.flatnonzero(roots := np.sqrt(self.hessian.diagonal()))
        rhs = sum_by_group(self.cone_index, abs(self.cone_constant) * is_merged, len(starts))
        rhs = np.append(rhs, compute_lower_quartile(divide_or_zero(linear.cost, roots)))
        row = np.append(self.cone_index[cones.row[entries]], np.full(len(squared), len(starts)))
        return replace(
            linear,
            row_lower=np.append(linear.row_lower, rhs),
            row_upper=np.append(linear.row_upper, rhs),
            row=np.append(linear.row, linear.shape[0] + row),
            column=np.concatenate((linear.column, cones.column[entries], squared)),
            coefficient=np.concatenate((linear.coefficient, cones.coefficient[entries], roots[squared])),
        )

    @cached_property
    def rotation(self) -> tuple[Floats, Floats, Ints]:
        """The symmetric matrix of `rotate`: each row's diagonal entry, other entry and other column."""
        other, starts = np.arange(len(self.cone_index)), self.cone_starts
        other[starts], other[starts + 1] = starts + 1, starts
        direction = other - np.arange(len(other))
        return np.where(direction, direction / 2, 1), abs(direction) / 2, other

    def rotate(self, points: Floats) -> Floats:
        """Return ((u + v) / 2, (u − v) / 2, w), which lies in an ordinary cone."""
        weight, other_weight, other = self.rotation
        return weight * points + other_weight * points[other]

    def drop_objective(self) -> ConicProgram:
        zero = sparse.csr_array(self.hessian.shape)
        return replace(self, linear=self.linear.drop_objective(), hessian=zero, factor=zero[:0])

    def compute_objective(self, values: Floats) -> float:
        return compute_exact_dot(self.linear.cost + self.hessian @ values / 2, values, self.linear.offset)

    def compute_cone_points(self, values: Floats) -> Floats:
        return self.cone_matrix @ values + self.cone_constant

    def compute_cone_sizes(self, magnitudes: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sizes of the terms of u, v and w where the variables have these `magnitudes`."""
        return self.split_cones(self.cone_rows.compute_row_sums(magnitudes)[1] + abs(self.cone_constant))

    def split_cones(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return u, v and ‖w‖ for each cone."""
        tails = self.tail_rows
        squares = sum_by_group(self.cone_index[tails], points[tails] ** 2, len(self.cone_sizes))
        return points[self.cone_starts], points[self.cone_starts + 1], np.sqrt(squares)


@dataclass(frozen=True, eq=False)
class ConicOptimum:
    """The solution, and for each row of the cones a dual z, with z · (u, v, w) ≥ 0 on the cone."""

    solution: PrimalDualSolution
    cone_duals: Floats
    solver: str

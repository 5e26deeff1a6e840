"""A second stage with fixed recourse, as arrays.

    Q(x, ξ) = min q·y + r_0(x, ξ)   s.t.   W_i y + r_i(x, ξ) ≥ 0, ≤ 0 or = 0  (i ≥ 1),   lower ≤ y ≤ upper

The shift r is affine in the decisions x and affine in ξ. Points are homogeneous: (1, ξ) is the point ξ, and
(0, v) is the recession direction v, whose LP has every finite bound of y at 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.solvers.program import LinearProgram, max_by_group


@dataclass(frozen=True, eq=False)
class SecondStage:
    """`r[row[t]]` has the term `coefficient[t] · (1, x)[decision[t]] · (1, ξ)[coordinate[t]]`.

    Row 0 of `program` is free and empty, and stands for the part of the cost that does not depend on y.
    """

    program: LinearProgram
    row: Ints
    decision: Ints
    coordinate: Ints
    coefficient: Floats
    decision_count: int
    dimension: int

    def compute_shift_matrix(self, decisions: Floats) -> Floats:
        """Return the matrix M with `r(x, ξ) = M · (1, ξ)`."""
        shape = self.program.shape[0], 1 + self.dimension
        terms = self.coefficient * np.append(1, decisions)[self.decision]
        return sum_by_group(self.row * shape[1] + self.coordinate, terms, shape[0] * shape[1]).reshape(shape)

    def compute_plane(self, gradients: Floats, points: Floats) -> Floats:
        """Return the coefficients of (1, x) in `Σ_k gradients[k] · r(x, points[k])`."""
        terms = self.coefficient * (gradients.T @ points)[self.row, self.coordinate]
        plane = sum_by_group(self.decision, terms, 1 + self.decision_count)
        # A coefficient that is only cancellation error would spoil the scaling of the cut.
        return plane * (np.abs(plane) > 1e-13 * sum_by_group(self.decision, np.abs(terms), len(plane)))

    def has_same_data(self, other: SecondStage) -> bool:
        first, second = (
            [one.row, one.decision, one.coordinate, one.coefficient, *vars(one.program).values()]
            for one in (self, other)
        )
        return all(map(np.array_equal, first, second, strict=True))

    def build_program(self, is_recession: bool, is_phase_one: bool) -> LinearProgram:
        """Phase one minimises the sum of the row violations, relative to the largest coefficients."""
        program = self.program
        if is_recession:
            program = program.with_bounds(*(np.where(np.isinf(side), side, 0) for side in program.bounds))
        if not is_phase_one:
            return program
        row_norms = max_by_group(program.row, np.abs(program.coefficient), program.shape[0])
        slacks = sparse.diags_array(np.where(row_norms > 0, row_norms, 1))
        zeros = np.zeros(2 * len(row_norms))
        matrix = sparse.hstack((program.to_matrix(), slacks, -slacks))
        cost = np.append(0 * program.cost, zeros + 1)
        lower, upper = np.append(program.lower, zeros), np.append(program.upper, zeros + np.inf)
        row_bounds = program.row_lower, program.row_upper
        return LinearProgram.from_matrix(cost, matrix, *row_bounds, lower=lower, upper=upper)


def to_homogeneous(points: Floats) -> Floats:
    return np.column_stack((np.ones(len(points)), points))

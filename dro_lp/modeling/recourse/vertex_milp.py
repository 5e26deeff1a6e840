"""The separation problem of a second stage on a box, under the 1-norm.

For a sample ξ̂, it maximises `Q(ξ) − λ ‖ξ − ξ̂‖₁` over the box. Q is convex, so each coordinate of a
maximiser is at a bound or at ξ̂. With the dual solution g of the second stage, its slopes a = Mᵀg, and a
binary z_t for each move t (a coordinate j and a sign s) of length `room_t`:

    max  dual objective at ξ̂ − σ · level + Σ_t room_t gain_t
    s.t. g dual feasible for the cost σ q,   gain_t ≤ U_t z_t,   gain_t ≤ s a_j − σ λ scale_j + L_t (1 − z_t)

U and L come from the exact range of each slope, and σ = 1. Where a range is unbounded, because the second
stage is not feasible for every right-hand side, σ ranges over [0, 1]. The problem is then homogeneous in (g,
σ), so any positive U and L preserve the sign of its optimum, and σ = 0 finds the points with no feasible
recourse.
"""

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.modeling.recourse.subproblems import ScenarioSolver
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.time_limit import limit_time


class SeparationProblem:
    """The data that all samples share. Moves t and t + d are the two directions of a coordinate.

    Move t is along `directions[t]`. A unit costs `penalties[t]`, and raises Q by at most `max_slopes[t]`.
    """

    def __init__(
        self, solver: ScenarioSolver, directions: Floats, penalties: Floats, max_slopes: Floats
    ) -> None:
        self._program, self._shift_matrix = solver.stage.program, solver.shift_matrix
        self._time_limit = solver.deadline.get_remaining_seconds()
        self._net_slopes = directions @ solver.shift_matrix.T
        self._net_slopes[:, 0] -= penalties
        # U and L of each move.
        opposite_slopes: Floats = np.roll(max_slopes, len(max_slopes) // 2)
        ranges: Floats = np.array([max_slopes - penalties, (opposite_slopes + penalties).clip(0)])
        self._is_bounded: Bools = np.isfinite(ranges[0]) & np.isfinite(ranges[1])
        default = 10 * max(np.abs(solver.pieces[:, 1:]).max(), penalties.max()) or 1.0
        self._ranges = np.where(np.isfinite(ranges), ranges, default)

    def find_moves(self, sample: tuple[Floats, Floats, Ints, float]) -> Ints:
        """Return the optimal subset of `moves`, given (homogeneous sample, room, moves, level)."""
        point, room, moves, level = sample
        program, (max_gains, max_losses) = self._program, self._ranges[:, moves]
        # The columns are g (whose entry 0 is σ), the duals of the finite bounds of y, the gains, and z.
        has_lower, has_upper = np.isfinite(program.lower), np.isfinite(program.upper)
        identity = sparse.eye_array(len(program.cost), format="csc")
        move_identity, net_slopes = sparse.eye_array(len(moves)), self._net_slopes[moves]
        stationarity = sparse.hstack((program.cost[:, None], program.to_matrix().T.tocsc()[:, 1:]))
        bound_duals = sparse.hstack((-identity[:, has_lower], identity[:, has_upper]))
        matrix = sparse.block_array(
            [
                [stationarity, bound_duals, None, None],
                [None, None, move_identity, -sparse.diags_array(max_gains)],
                [sparse.csr_array(-net_slopes), None, move_identity, sparse.diags_array(max_losses)],
            ]
        )
        bound_terms = np.append(program.lower[has_lower], -program.upper[has_upper])
        objective = np.concatenate((self._shift_matrix @ point, bound_terms, room[moves], 0 * moves))
        objective[0] -= level
        is_binary = np.arange(len(objective)) >= len(objective) - len(moves)
        lower, upper = np.zeros(len(objective)), np.where(is_binary, 1, np.inf)
        lower[: program.shape[0]] = np.where(np.isfinite(program.row_lower), -np.inf, 0)
        upper[: program.shape[0]] = np.where(np.isfinite(program.row_upper), np.inf, 0)
        lower[0], upper[0] = self._is_bounded[moves].all(), 1
        row_lower = np.append(np.zeros(len(program.cost)), np.full(2 * len(moves), -np.inf))
        rows = matrix, row_lower, np.append(np.zeros(len(program.cost) + len(moves)), max_losses)
        milp = LinearProgram.from_matrix(-objective, *rows, lower=lower, upper=upper, integer=is_binary)
        with limit_time(self._time_limit) as deadline:
            return moves[solve_linear_program(milp, deadline=deadline).values[is_binary] > 0.5]

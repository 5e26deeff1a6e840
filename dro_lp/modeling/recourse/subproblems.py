"""The scenario LPs of a decomposition, and the pool of their dual solutions.

With fixed recourse, every dual solution gives a minorant of Q that is valid for all x and ξ. The maximum of
the pooled minorants approximates Q from below, and is exact at each (x, ξ) whose LP was solved.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.deadline import NO_DEADLINE
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.core.parallel import parallel_map
from dro_lp.modeling.recourse.second_stage import SecondStage
from dro_lp.solvers.parametric import ParametricProgram, ParametricSolutions
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.time_limit import limit_time

# More scenarios than this are split into joblib tasks of at most this size.
_SCENARIOS_PER_TASK = 512
# Evaluating this many minorants at a point takes a few percent of the time of its LP.
_MAX_POOL_SIZE = 4096
_BLOCK_ENTRIES = 2**17
# A dual solution enters the pool if it raises the minorant by this fraction of the terms.
_IMPROVEMENT_TOLERANCE = 1e-10


class InfeasibleScenarioError(SolveError):
    """The LP at `point` is infeasible. Feasibility at (h, ξ) needs `intercept · h + ray · r(x, ξ) ≤ 0`."""

    def __init__(self, point: Floats, intercept: float, ray: Floats) -> None:
        super().__init__("A second stage is infeasible.", TerminationStatus.INFEASIBLE)
        self.point, self.intercept, self.ray = point, intercept, ray

    def __reduce__(self) -> tuple[type, tuple[Floats, float, Floats]]:  # type: ignore[override]
        return type(self), (self.point, self.intercept, self.ray)


class Atoms(NamedTuple):
    """A worst-case distribution of `max(Q, floor)`, under the pooled minorants.

    `points` are homogeneous, so the mass of a recession direction is a distance. `sources` index the support
    points, or the samples on a box. `pieces` index the pool, and `losses` are those minorants' values.
    """

    points: Floats
    masses: Floats
    losses: Floats
    pieces: Ints
    sources: Ints
    multiplier: float


class ScenarioSolver:
    """Solves scenario LPs at the decisions of the last call to `set_decisions`.

    A row of `duals` is an intercept and a gradient by r. The same row of `pieces` is that minorant at the
    current decisions, as the coefficients of (1, ξ).
    """

    def __init__(self, stage: SecondStage) -> None:
        self.stage, self.deadline = stage, NO_DEADLINE
        self.duals, self._last_use = np.empty((0, 1 + stage.program.shape[0])), np.empty(0, int)
        self._warm_programs: dict[tuple[bool, bool], ParametricProgram] = {}
        self._call_count, self._key_matrix = 0, np.array(np.nan)
        self.set_decisions(np.zeros(stage.decision_count))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_warm_programs": {}, "deadline": NO_DEADLINE}

    def set_decisions(self, decisions: Floats) -> None:
        """Beyond rounding, a change renews `decision_key` and evicts the least recently used minorants."""
        self.shift_matrix = matrix = self.stage.compute_shift_matrix(decisions)
        if not (abs(matrix - self._key_matrix) <= 1e-13 * abs(matrix)).all():
            self._key_matrix, self.decision_key, self._exact_points = matrix, object(), set[bytes]()
            self._call_count += 1
            if len(self.duals) > _MAX_POOL_SIZE:
                kept = np.argsort(self._last_use, kind="stable")[-_MAX_POOL_SIZE:]
                self.duals, self._last_use = self.duals[kept], self._last_use[kept]
        self.pieces = self.compute_pieces(self.duals[:, 0], self.duals[:, 1:])

    def compute_pieces(self, intercepts: Floats, gradients: Floats) -> Floats:
        pieces = gradients @ self.shift_matrix
        pieces[:, 0] += intercepts
        return pieces

    def evaluate_pool(self, points: Floats) -> tuple[Floats, Ints]:
        """Return the value and the index of the highest minorant at each point."""
        size = 1 + _BLOCK_ENTRIES // len(self.pieces)
        blocks = (points[start : start + size] @ self.pieces.T for start in range(0, len(points), size))
        indices = np.concatenate([block.argmax(axis=1) for block in blocks])
        self._last_use[indices] = self._call_count
        return np.vecdot(points, self.pieces[indices]), indices

    def refine_pool(self, points: Floats) -> int:
        """Make the pool exact at `points`, and return the number of new minorants.

        Raises if an LP has no optimum.
        """
        keys = enumerate(map(np.ndarray.tobytes, points))
        pending = {key: k for k, key in keys if key not in self._exact_points}
        if not len(points := points[list(pending.values())]):
            return 0
        if len(self.pieces):
            # Points with the same best minorant tend to share an optimal basis, which saves pivots.
            points = points[np.argsort(self.evaluate_pool(points)[1], kind="stable")]
        objectives, new_count = self.solve_and_pool(points)
        if (is_infeasible := objectives == np.inf).any():
            raise self._make_infeasibility_error(points[is_infeasible])
        if (objectives == -np.inf).any():
            raise SolveError(
                "The second stage is unbounded wherever it is feasible. Bound its variables, or check sense.",
                TerminationStatus.UNBOUNDED,
            )
        self._exact_points.update(pending)
        return new_count

    def solve_and_pool(self, points: Floats) -> tuple[Floats, int]:
        """Return the optima, and the number of dual solutions that raised the pool and so entered it."""
        objectives, intercepts, gradients = self.solve_points(points)
        pieces, is_new = self.compute_pieces(intercepts, gradients), np.isfinite(objectives)
        if len(self.pieces):
            pooled = self.pieces[self.evaluate_pool(points)[1]]
            magnitudes = np.vecdot(abs(points), abs(pieces) + abs(pooled))
            is_new &= np.vecdot(points, pieces - pooled) > _IMPROVEMENT_TOLERANCE * magnitudes
        # Many scenarios share a dual solution, up to rounding.
        mantissas, exponents = np.frexp(pieces[is_new])
        keys = map(np.ndarray.tobytes, np.ldexp(np.rint(mantissas * 2**40), exponents) + 0.0)
        if new := list(dict(zip(keys, np.flatnonzero(is_new), strict=True)).values()):
            self.duals = np.vstack((self.duals, np.column_stack((intercepts[new], gradients[new]))))
            self.pieces = np.vstack((self.pieces, pieces[new]))
            self._last_use = np.append(self._last_use, [self._call_count] * len(new))
        return objectives, len(new)

    def solve_points(self, points: Floats, *, is_phase_one: bool = False) -> ParametricSolutions:
        """Solve the LPs of `points`, which are all finite or all recession directions."""
        shifts, key = points @ self.shift_matrix.T, (not points[0, 0], is_phase_one)
        shifts[abs(shifts) <= 1e-13 * abs(points) @ abs(self.shift_matrix.T)] = 0  # Only cancellation error.
        if len(points) > _SCENARIOS_PER_TASK:
            program, time_limit = self.stage.build_program(*key), self.deadline.get_remaining_seconds()
            tasks = np.array_split(shifts, -(-len(points) // _SCENARIOS_PER_TASK))
            results = parallel_map(partial(_solve_task, program, time_limit), tasks, None, "Second stages")
            solutions = ParametricSolutions(*map(np.concatenate, zip(*results, strict=True)))
        else:
            if key not in self._warm_programs:
                self._warm_programs[key] = ParametricProgram(self.stage.build_program(*key), shifts)
            solutions = self._warm_programs[key].solve(shifts, self.deadline)
        if not is_phase_one:
            solutions.gradients[:, 0] = 1
            solutions.objectives[:] += shifts[:, 0]
        if key[0]:
            # The recession LP has the same dual feasible set, but its intercepts lack the bounds of y.
            program = self.stage.build_program(False, is_phase_one)
            reduced_costs = program.cost + solutions.gradients @ program.to_matrix()
            bounds = np.where(reduced_costs > 0, program.lower, program.upper)
            solutions.intercepts[:] = np.vecdot(reduced_costs, np.where(np.isfinite(bounds), bounds, 0))
        return solutions

    def _make_infeasibility_error(self, points: Floats) -> SolveError:
        violations, intercepts, rays = self.solve_points(points, is_phase_one=True)
        if 0 < violations[k := violations.argmax()] < np.inf:
            return InfeasibleScenarioError(points[k], intercepts[k], rays[k])
        return SolveError(
            "A second stage is reported infeasible, but no certificate confirms it. Check the bounds and the "
            "units of its variables."
        )


def _solve_task(program: LinearProgram, time_limit: float | None, shifts: Floats) -> ParametricSolutions:
    with limit_time(time_limit) as deadline:
        return ParametricProgram(program, shifts).solve(shifts, deadline)

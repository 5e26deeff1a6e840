"""The worst-case distribution of a second stage on a box, under the 1-norm and order 1.

    max E Q = min over λ ≥ κ of   λ θ + Σ_i w_i max_ξ (Q(ξ) − λ ‖ξ − ξ_i‖₁)

κ is the steepest recession slope of Q towards an open side. Each coordinate of an inner maximiser is at a
bound or at the sample's value. These vertices are generated: in closed form for the pooled minorants, then by
local search, and last by a MILP or by enumeration, which proves that none is missing.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dro_lp.ambiguity.supports import Box
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.errors import SolveError
from dro_lp.core.parallel import parallel_map
from dro_lp.modeling.recourse.second_stage import to_homogeneous
from dro_lp.modeling.recourse.subproblems import Atoms, ScenarioSolver
from dro_lp.modeling.recourse.transport_plan import MAX_SEARCH_ROUNDS, Assignment, PlanSearch
from dro_lp.modeling.recourse.vertex_milp import SeparationProblem

# Up to this many moves of a sample, solving the LPs of all their subsets is faster than one MILP.
_MAX_ENUMERATED_MOVES = 7


class BoxSearch:
    """Move t sends coordinate t to its upper bound, and move d + t sends it to its lower bound.

    A vertex is a sample and a mask of moves. The methods are as for `FiniteSearch`.
    """

    def __init__(self, ball: WassersteinBall, *, needs_multiplier: bool = False) -> None:
        assert isinstance(ball.support, Box) and ball.samples is not None and ball.scale is not None
        self._radius, self._can_move = ball.radius, ball.radius > 0 or needs_multiplier
        self._sources = np.flatnonzero(ball.weights)
        self._samples = self.trial_points = to_homogeneous(ball.samples[self._sources])
        axes = np.eye(1 + len(ball.scale))[1:]
        self._directions, self._scale = np.vstack((axes, -axes)), np.tile(ball.scale, 2)
        self._bounds = np.concatenate((ball.support.upper, ball.support.lower))
        self._is_open = np.isinf(self._bounds) & self._can_move
        room = np.abs(self._bounds - np.tile(self._samples[:, 1:], 2))
        self._room = np.where(np.isfinite(room) & self._can_move, room, 0)
        self._plans = PlanSearch(ball.weights[self._sources], ball.radius, np.zeros(room.shape, bool))
        # The solver's `decision_key`, the floor and the multiplier at which no vertex was missing.
        self._proof: tuple[object, Floats] = None, np.zeros(2)

    def approximate(self, solver: ScenarioSolver, floor: float) -> Atoms:
        slopes, sample_values = solver.pieces @ self._directions.T, self._samples @ solver.pieces.T
        recession_slopes = np.where(self._is_open, slopes / self._scale, 0)

        def assign(multiplier: float) -> Bools:
            net_slopes = np.maximum(slopes - multiplier * self._scale, 0)
            gains = sample_values + self._room @ net_slopes.T
            is_above_floor = gains.max(axis=1, keepdims=True) > floor
            return (net_slopes[gains.argmax(axis=1)] > 0) & (self._room > 0) & is_above_floor

        min_multiplier = float(recession_slopes.max())
        evaluate = partial(self._evaluate, solver, floor)
        self._plan = plan = self._plans.maximize(evaluate, assign, min_multiplier)
        self.trial_points = points = self._get_points(plan.sources, plan.destinations)
        masses, (losses, pieces) = plan.masses, solver.evaluate_pool(points)
        sources = self._sources[plan.sources]
        if plan.multiplier == min_multiplier > 0 and plan.unused_budget > 1e-14 * self._radius:
            piece, move = np.unravel_index(recession_slopes.argmax(), slopes.shape)
            points, sources = np.vstack((points, self._directions[move])), np.append(sources, -1)
            masses = np.append(masses, plan.unused_budget / self._scale[move])
            losses, pieces = np.append(losses, slopes[piece, move]), np.append(pieces, piece)
        return Atoms(points, masses, losses, pieces, sources, plan.multiplier)

    def iterate_refinements(self, solver: ScenarioSolver, floor: float) -> Iterator[Atoms]:
        solver.refine_pool(self._samples)
        if self._is_open.any():
            solver.refine_pool(self._directions[self._is_open])
        max_slopes = None
        for _ in range(MAX_SEARCH_ROUNDS):
            yield (atoms := self.approximate(solver, floor))
            state = np.array([floor, atoms.multiplier])
            if not self._can_move or (
                self._proof[0] is solver.decision_key and np.allclose(state, self._proof[1], 1e-12, 0)
            ):
                return
            if solver.refine_pool(self.trial_points):
                continue
            if max_slopes is None:
                max_slopes = solver.solve_and_pool(self._directions)[0]
                continue
            candidates = self._iterate_candidates(solver, floor, max_slopes)
            if not any(map(solver.refine_pool, candidates)):
                self._proof = solver.decision_key, state
                return
        raise SolveError(
            f"The search for worst-case vertices did not converge in {MAX_SEARCH_ROUNDS:,} rounds."
        )

    def find_maximizer(self, piece: Floats) -> Floats:
        if not self._can_move:
            return self._samples[(self._samples @ piece).argmax()]
        slopes = self._directions @ piece
        is_rising = slopes > 1e-12 * np.abs(slopes).max()
        if (is_rising & self._is_open).any():
            return self._directions[np.where(self._is_open, slopes, 0).argmax()]
        return self._get_points(np.zeros(1, np.intp), is_rising[None])[0]

    def _evaluate(self, solver: ScenarioSolver, floor: float, moves: Bools) -> Assignment[np.bool]:
        losses = solver.evaluate_pool(self._get_points(np.arange(len(moves)), moves))[0]
        return Assignment(moves, np.maximum(losses, floor), (self._room * moves) @ self._scale)

    def _get_points(self, owners: Ints, moves: Bools) -> Floats:
        points, dimension = self._samples[owners], len(self._bounds) // 2
        for half in slice(dimension), slice(dimension, None):
            np.copyto(points[:, 1:], self._bounds[half], where=moves[:, half])
        return points

    def _iterate_candidates(
        self, solver: ScenarioSolver, floor: float, max_slopes: Floats
    ) -> Iterator[Floats]:
        """Yield batches of points, the cheapest first. If the pool is exact at all of them, it is optimal."""
        plan, penalties = self._plan, self._plan.multiplier * self._scale
        # A move is useless if its maximum slope is below its penalty, and forced if its minimum is above.
        is_useful = (self._room > 0) & (max_slopes > (1 + 1e-12) * penalties)
        is_forced = is_useful & (-np.roll(max_slopes, len(max_slopes) // 2) >= penalties)
        is_free = is_useful & ~is_forced
        is_large = is_free.sum(axis=1) > _MAX_ENUMERATED_MOVES

        rows, flipped = np.nonzero((is_free & is_large[:, None])[plan.sources])
        neighbours = plan.destinations[rows]
        neighbours[np.arange(len(rows)), flipped] ^= True
        yield self._get_points(plan.sources[rows], neighbours)

        vertices = [self._samples[:0]]
        for i in np.flatnonzero(~is_large):
            count = is_free[i].sum()
            moves = np.tile(is_forced[i], (2**count, 1))
            moves[:, is_free[i]] = np.arange(2**count)[:, None] >> np.arange(count) & 1
            vertices.append(self._get_points(np.full(len(moves), i), moves))
        yield np.vstack(vertices)

        if len(owners := np.flatnonzero(is_large)):
            moves = np.empty_like(is_forced)
            moves[plan.sources] = plan.destinations
            _, values, distances = self._evaluate(solver, floor, moves)
            levels = values - plan.multiplier * distances + (self._room * is_forced) @ penalties
            starts, moves = self._get_points(np.arange(len(moves)), is_forced), is_forced[owners]
            tasks = [(starts[i], self._room[i], np.flatnonzero(is_free[i]), levels[i]) for i in owners]
            problem = SeparationProblem(solver, self._directions, penalties, max_slopes)
            for row, subset in enumerate(
                parallel_map(problem.find_moves, tasks, None, "Worst-case vertices")
            ):
                moves[row, subset] = True
            yield self._get_points(owners, moves)

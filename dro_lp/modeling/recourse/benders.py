"""Benders cuts for the worst-case expectation of a second stage.

    bound ≥ Σ_k p_k (α_k + g_k · r(x, ξ_k))     for a distribution p in the set, and dual solutions (α_k, g_k)
        0 ≥ α + g · r(x, ξ)                     for a reachable point ξ, and a dual ray (α, g)

For a CVaR, each term becomes t + (term − t) / (1 − level) or the threshold t. Most cuts come from the pool of
dual solutions and a few sampled LPs. All scenarios are solved only where those cuts do not separate.
"""

from collections.abc import Iterator

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData, ScalarBlock
from pyomo.core.base.var import VarData

from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError, SolveError
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.recourse.box_search import BoxSearch
from dro_lp.modeling.recourse.finite_search import FiniteSearch
from dro_lp.modeling.recourse.subproblems import Atoms, InfeasibleScenarioError, ScenarioSolver
from dro_lp.modeling.recourse.template import NotDecomposableError, compile_template
from dro_lp.modeling.specification import get_current_set
from dro_lp.solvers.cut_generator import CutContext, CutGenerator
from dro_lp.solvers.cutting_plane import CuttingPlane
from dro_lp.solvers.editing import set_active
from dro_lp.solvers.expressions import dot, get_values
from dro_lp.solvers.time_limit import get_deadline

# Cut generation stops when the violation is this fraction of the costs' mean absolute deviation.
_ACCURACY = 1e-9
_RELAXATION_ACCURACY = 1e-3
_INTEGRALITY_TOLERANCE = 1e-6
# The LPs that one approximate cut solves. The interval between such cuts doubles while they do not improve
# the pool.
_SAMPLED_SCENARIOS = 32
# A feasibility cut can recur while the master is solved without refinement.
_MAX_REPEATED_CUTS = 3


class BendersGenerator(CutGenerator):
    """The cut generator of a decomposed block, and its `SubgradientOracle`."""

    # The cuts are discarded when the radius changes, so they have no term in it.
    radius = 0.0

    def __init__(
        self, block: BlockData, decisions: list[VarData], ambiguity: Ambiguity, level: float | None
    ) -> None:
        stage, self.row_names = compile_template(block.mean_stage, decisions)
        self.decisions, self._level = decisions, level
        self.variables = decisions if level is None else [*decisions, block.threshold]
        self.bound, self.constraints = block.bound, block.cuts.optimality
        self._feasibility_cuts, self._planes = block.cuts.feasibility, list[CuttingPlane]()
        self.solver, self._ambiguity = ScenarioSolver(stage), ambiguity
        self.search, self._random = _create_search(ambiguity), np.random.default_rng(0)
        self._sampling_interval = self._cuts_until_sampling = 1
        self._is_stale, self._integers = False, np.empty(0)
        # The scenario behind the latest feasibility cut.
        self.last_infeasibility: InfeasibleScenarioError | None = None

    def synchronize(self, block: BlockData) -> None:
        """Read the current radius and the current values of the Params in the second stage."""
        try:
            with set_active([block.mean_stage], True):
                stage, self.row_names = compile_template(block.mean_stage, self.decisions)
        except NotDecomposableError as error:
            raise InputError(
                f"The second stage of {block.name} has changed: {error}. Build the block again."
            ) from None
        ambiguity, is_same_stage = get_current_set(block), stage.has_same_data(self.solver.stage)
        if not is_same_stage:
            self.solver = ScenarioSolver(stage)
        if not is_same_stage or ambiguity.radius != self._ambiguity.radius:
            self._ambiguity, self.search, self._is_stale = ambiguity, _create_search(ambiguity), True
        self.solver.deadline = get_deadline()

    def prepare(self, block: BlockData) -> None:
        self.synchronize(block)
        if self._is_stale:
            self.clear_cuts()

    def clear_cuts(self) -> None:
        for cuts in self.constraints, self._feasibility_cuts:
            for index in list(cuts):
                del cuts[index]
        self._planes, self._is_stale, self.last_infeasibility = [], False, None

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        self.solver.deadline, values = context.deadline, np.append(1, get_values(self.variables))
        # An inaccurate solver may leave `bound` below the existing cuts, which a new one would not correct.
        heights = [plane.fixed @ values for plane in self._planes if not plane.is_feasibility_cut]
        height = max([self.bound.value, *heights])
        try:
            planes = self._iterate_planes(values)
            plane = next((plane for plane in planes if plane.fixed @ values - height > plane.tolerance), None)
        except InfeasibleScenarioError as error:
            plane = self._compute_feasibility_cut(error, values)
            if sum(np.array_equal(plane.fixed, other.fixed) for other in self._planes) > _MAX_REPEATED_CUTS:
                raise SolveError(
                    f"The solver keeps violating a feasibility cut of {block.name}, by "
                    f"{plane.fixed @ values:.1e}. Add a penalised slack to the recourse, or change solver."
                ) from None
        if plane is not None:
            self.add_plane(plane)
        return int(plane is not None)

    def compute_plane(self, values: Floats) -> CuttingPlane:
        is_integer = np.array([False, *(variable.is_integer() for variable in self.variables)])
        # A plane is valid wherever it is taken, and the LPs at a nearly integer point are badly scaled.
        is_rounded = is_integer & (abs(values - np.rint(values)) <= _INTEGRALITY_TOLERANCE)
        values = np.where(is_rounded, np.rint(values), values)
        is_relaxation = (is_rounded != is_integer).any()
        integers = values[is_integer]
        if not is_relaxation and not np.array_equal(integers, self._integers):
            self._integers, self._cuts_until_sampling = integers, 0  # The pool may be far off at a new one.
        try:
            plane = next(self._iterate_planes(values))
        except InfeasibleScenarioError as error:
            return self._compute_feasibility_cut(error, values)
        # The relaxation of an integer master only has to yield good cuts, not an accurate optimum.
        tolerance = is_relaxation * _RELAXATION_ACCURACY * abs(plane.fixed @ values)
        return plane._replace(tolerance=max(plane.tolerance, tolerance))

    def add_plane(self, plane: CuttingPlane) -> None:
        self._planes.append(plane)
        height = dot(plane.fixed[1:], self.variables) + float(plane.fixed[0])
        if plane.is_feasibility_cut:
            # The zero term keeps a variable in a cut that no decision can satisfy.
            self._feasibility_cuts.add(height + dot([0], [self.bound]) <= 0)
        else:
            self.constraints.add(height <= self.bound)

    def _iterate_planes(self, values: Floats) -> Iterator[CuttingPlane]:
        """Yield planes of increasing height at `values`. The first is cheap, and the last is supporting."""
        self.solver.set_decisions(values[1 : 1 + len(self.decisions)])
        floor, points = -np.inf if self._level is None else values[-1], self.search.trial_points
        self._cuts_until_sampling -= 1
        if self._cuts_until_sampling <= 0 or not len(self.solver.pieces):
            sample = points[self._random.permutation(len(points))[:_SAMPLED_SCENARIOS]]
            has_improved = self.solver.refine_pool(sample) > len(sample) / 4
            self._sampling_interval = 1 if has_improved else 2 * self._sampling_interval
            self._cuts_until_sampling = self._sampling_interval
        yield self._compute_optimality_cut(self.search.approximate(self.solver, floor), floor, values)
        for atoms in self.search.iterate_refinements(self.solver, floor):
            yield self._compute_optimality_cut(atoms, floor, values)

    def _compute_optimality_cut(self, atoms: Atoms, floor: float, values: Floats) -> CuttingPlane:
        probabilities = atoms.masses * atoms.points[:, 0]
        used = (atoms.losses > floor) | (atoms.points[:, 0] == 0)
        weighted_points = atoms.masses[used, None] * atoms.points[used]
        duals = self.solver.duals[atoms.pieces[used]]
        plane = self.solver.stage.compute_plane(duals[:, 1:], weighted_points)
        plane[0] += weighted_points[:, 0] @ duals[:, 0]
        if self._level is not None:
            threshold_slope = 1 - self._level - probabilities[used].sum()
            plane = np.append(plane, threshold_slope * (abs(threshold_slope) > 1e-14)) / (1 - self._level)
        deviation = probabilities @ np.abs(atoms.losses - probabilities @ atoms.losses)
        tolerance = _ACCURACY * deviation + 1e-12 * np.abs(plane) @ np.abs(values)
        return CuttingPlane(plane, 0 * plane, float(tolerance))

    def _compute_feasibility_cut(self, error: InfeasibleScenarioError, values: Floats) -> CuttingPlane:
        """The ray is valid at every point, so the cut uses the point that violates it most."""
        piece = self.solver.compute_pieces(np.array([error.intercept]), error.ray[None])[0]
        error.point = self.search.find_maximizer(piece)
        plane, self.last_infeasibility = np.zeros(len(values)), error.with_traceback(None)
        plane[: 1 + len(self.decisions)] = self.solver.stage.compute_plane(error.ray[None], error.point[None])
        plane[0] += error.point[0] * error.intercept
        tolerance = float(1e-9 * np.abs(plane) @ np.abs(values))
        return CuttingPlane(plane, 0 * plane, tolerance, is_feasibility_cut=True)


def _create_search(ambiguity: Ambiguity) -> BoxSearch | FiniteSearch:
    if isinstance(ambiguity, WassersteinBall) and ambiguity.size is None:
        return BoxSearch(ambiguity)
    return FiniteSearch(ambiguity)


class CutBlock(ScalarBlock):
    """Active only while `exact` is not. A plain solver must not see cuts that may be stale."""

    @property
    def active(self) -> bool:
        return super().active and not self.parent_block().exact.active


def add_master_components(block: BlockData, level: float | None) -> None:
    """Add `bound` and its initial rows. By Jensen's inequality, the cost at a mean is a lower bound."""
    block.bound = pyo.Var(doc="An upper bound on the worst case")
    block.cuts = CutBlock(doc="The Benders cuts")
    block.cuts.optimality = pyo.ConstraintList(doc="bound ≥ Σ_k p_k (α_k + g_k · r(x, ξ_k))")
    block.cuts.feasibility = pyo.ConstraintList(doc="0 ≥ α + g · r(x, ξ)")
    block.covers_mean_stage = pyo.ConstraintList(doc="The worst case is at least the cost at the mean")
    cost = block.mean_stage.cost
    if level is not None:
        block.covers_mean_stage.add(block.threshold <= block.bound)
        cost = block.threshold + (cost - block.threshold) / (1 - level)
    block.covers_mean_stage.add(cost <= block.bound)

"""The extensive form: one Pyomo block for each support point, and the set's dual over their costs."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.core.errors import InputError, SolveError
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.finite import add_finite_dual, maximize_on_points
from dro_lp.modeling.losses import explain_symbolic_errors, format_point, get_support_points
from dro_lp.modeling.recourse import requirements
from dro_lp.modeling.recourse.stage import (
    HARD_REQUIREMENT_HINT,
    Recourse,
    fill_stage,
    find_decisions,
    find_support_index,
    make_stage_error,
    solve_stages,
)
from dro_lp.modeling.specification import (
    BlockRequest,
    BlockSpecification,
    get_assigned_decisions,
    get_current_set,
)
from dro_lp.modeling.worst_case_solution import WorstCaseSolution
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.editing import fix_variables, get_objectives, restore_values, set_active
from dro_lp.solvers.expressions import get_values


def iterate_stages(
    block: BlockData, request: BlockRequest, analyzer: ConvexityAnalyzer
) -> Iterator[Coefficient]:
    """Fill `block.stage` one point at a time, and yield each cost."""
    ambiguity = request.ambiguity
    block.stage_cost = pyo.Var(range(ambiguity.size or 0), doc="Q_k: the signed cost of the stage at point k")
    block.stage = pyo.Block(block.stage_cost.index_set(), doc="The second stage at point k")
    for k, point in enumerate(get_support_points(ambiguity)):
        try:
            with explain_symbolic_errors("recourse", ()):
                cost = fill_stage(block.stage[k], block.stage_cost[k], request.function, point, analyzer)
        except InputError as error:
            raise InputError(f"At {format_point(ambiguity, k)}: {error}") from error.__cause__
        yield cost


def complete_extensive_form(
    block: BlockData, request: BlockRequest, analyzer: ConvexityAnalyzer, expressions: list[Coefficient]
) -> Coefficient:
    """Add the set's dual over the stages that `iterate_stages` filled, whose costs are `expressions`."""
    ambiguity = request.ambiguity
    block.specification = ExtensiveFormSpecification(
        ambiguity, request.sign, request.level, expressions, analyzer.assumptions
    )
    bound = add_finite_dual(block, ambiguity, list(block.stage_cost.values()), request.level, request.form)
    if not isinstance(ambiguity, MomentSet):
        requirements.guard_radius(block, ambiguity, block.radius)
    return bound


@dataclass(frozen=True, eq=False)
class ExtensiveFormSpecification(BlockSpecification):
    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        ambiguity = get_current_set(block)
        indices = np.flatnonzero(requirements.find_reachable_points(ambiguity))
        costs = [block.stage_cost[k] for k in indices.tolist()]
        with fix_variables(get_assigned_decisions(block)), restore_values(block):
            try:
                solve_stages([block.stage[k] for k in indices.tolist()], pyo.quicksum(costs), solver)
            except SolveError:
                for k in indices.tolist():
                    self._solve_stage(block, k, solver)
            losses = requirements.expand_losses(get_values(costs), indices, len(block.stage))
        return maximize_on_points(ambiguity, losses, self.level, solver)

    def get_decisions(self, block: BlockData) -> list[VarData]:
        return find_decisions(block, list(block.stage.values()))

    def solve_recourse(self, block: BlockData, point: object, solver: SolverLike) -> Recourse:
        k = find_support_index(self.ambiguity, point)
        with fix_variables(get_assigned_decisions(block)), restore_values(block):
            self._solve_stage(block, k, solver)
            return Recourse(self.sign * block.stage_cost[k].value, block.stage[k].recourse.clone())

    @contextmanager
    def prepare_solve(self, block: BlockData) -> Iterator[None]:
        with super().prepare_solve(block), requirements.match_stages_to_radius(block, get_current_set(block)):
            yield

    def diagnose_infeasibility(
        self, block: BlockData, model: BlockData, is_feasible: Callable[[], bool]
    ) -> str | None:
        """Name the first stage that is infeasible together with those before it."""
        stages = [stage for stage in block.stage.values() if stage.active]

        def is_infeasible_with(stage_count: int) -> bool:
            with set_active([*get_objectives(model), *stages[stage_count:]], False):
                return not is_feasible()

        stage_count = bisect_left(range(len(stages) + 1), True, key=is_infeasible_with)
        if not 0 < stage_count <= len(stages):
            return None
        return (
            f"No decision gives {block.name} a feasible second stage at "
            f"{format_point(self.ambiguity, stages[stage_count - 1].index())} and at the points before "
            f"it. {HARD_REQUIREMENT_HINT}"
        )

    def _solve_stage(self, block: BlockData, k: int, solver: SolverLike) -> None:
        try:
            solve_stages([block.stage[k]], block.stage_cost[k], solver)
        except SolveError as error:
            raise make_stage_error(format_point(self.ambiguity, k), error, error.status) from None

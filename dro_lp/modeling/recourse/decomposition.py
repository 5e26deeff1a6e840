"""A block that holds one second stage, at the nominal mean, and is solved by Benders decomposition."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr.visitor import replace_expressions

from dro_lp.ambiguity.components import add_radius
from dro_lp.ambiguity.deferred import add_deferred_original, suspend_building
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.divergence.formulation import add_exact_dual
from dro_lp.ambiguity.expectation import WorstCaseExpectation, add_dual
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.labels import format_labels
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import validate_array
from dro_lp.modeling.certificate.bounds import Certificate
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.finite import maximize_on_points
from dro_lp.modeling.losses import Ambiguity, format_point
from dro_lp.modeling.recourse import box_solution
from dro_lp.modeling.recourse.benders import BendersGenerator, add_master_components
from dro_lp.modeling.recourse.finite_search import FiniteSearch
from dro_lp.modeling.recourse.requirements import guard_radius, match_stages_to_radius
from dro_lp.modeling.recourse.stage import (
    HARD_REQUIREMENT_HINT,
    Recourse,
    find_decisions,
    find_support_index,
    make_stage_error,
)
from dro_lp.modeling.recourse.stage_view import StageCostView, StageView
from dro_lp.modeling.recourse.subproblems import InfeasibleScenarioError
from dro_lp.modeling.recourse.template import (
    NotDecomposableError,
    compile_template,
    set_scenario,
    trace_template,
)
from dro_lp.modeling.reformulations.tail import add_tail_losses
from dro_lp.modeling.specification import (
    BlockRequest,
    BlockSpecification,
    get_assigned_decisions,
    get_current_set,
)
from dro_lp.modeling.worst_case_solution import WorstCaseSolution
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.cut_generator import declare_cuts
from dro_lp.solvers.editing import (
    build_minimization,
    fix_variables,
    get_objectives,
    restore_values,
    set_active,
)
from dro_lp.solvers.expressions import get_values
from dro_lp.solvers.session import Session


def build_decomposition(block: BlockData, request: BlockRequest) -> Coefficient:
    """Raises `NotDecomposableError`, and then leaves components on `block` that the caller must remove."""
    ambiguity, analyzer = request.ambiguity, ConvexityAnalyzer(request.sign)
    assert ambiguity.layout is not None
    block.mean_stage = pyo.Block(doc="The second stage at the nominal mean, and the template of the others")
    expression = trace_template(block.mean_stage, request.function, ambiguity.layout, analyzer)
    decisions = find_decisions(block, [block.mean_stage])
    add_master_components(block, request.level)
    generator = BendersGenerator(block, decisions, ambiguity, request.level)
    _check_repeatable(block, request, generator)
    set_scenario(block.mean_stage, _compute_nominal_mean(ambiguity))
    if ambiguity.radius is not None:
        add_radius(block, ambiguity.radius)
    if ambiguity.size is not None:
        block.stage = StageView(block.mean_stage)
        block.stage_cost = StageCostView(block.mean_stage)
    block.specification = DecompositionSpecification(
        ambiguity, request.sign, request.level, [expression], analyzer.assumptions, generator
    )
    builder = _write_extensive_form if _can_write_extensive_form(ambiguity, generator) else None
    original = add_deferred_original(block, block.bound, builder)
    declare_cuts(block, generator, original=original, oracle=generator)
    return block.bound


def _check_repeatable(block: BlockData, request: BlockRequest, generator: BendersGenerator) -> None:
    """One template stands for every point, so a function that keeps state between calls would be misread."""
    assert request.ambiguity.layout is not None
    block.second_trace = pyo.Block()
    try:
        trace_template(
            block.second_trace, request.function, request.ambiguity.layout, ConvexityAnalyzer(request.sign)
        )
        stage, _ = compile_template(block.second_trace, generator.decisions)
        is_same = stage.has_same_data(generator.solver.stage)
    except NotDecomposableError:
        is_same = False
    block.del_component(block.second_trace)
    if not is_same:
        raise InputError(
            "Expected recourse to depend only on xi and the model, but two calls built different stages. "
            'Put the data that vary into the points, or pass form="textbook" on a finite support.'
        )


def _compute_nominal_mean(ambiguity: Ambiguity) -> Floats:
    """Return the mean of a distribution that is in the set at every radius."""
    if isinstance(ambiguity, DivergenceBall):
        return ambiguity.weights @ ambiguity.samples
    if isinstance(ambiguity, WassersteinBall):
        assert ambiguity.samples is not None and ambiguity.scale is not None
        is_norm = ambiguity.metric in ("cityblock", "euclidean", "chebyshev") and ambiguity.scale.all()
        if is_norm and not ambiguity.min_radius:
            return ambiguity.weights @ ambiguity.samples
        ambiguity = ambiguity.with_radius(ambiguity.min_radius)
    assert ambiguity.points is not None
    member = WorstCaseExpectation(np.zeros(len(ambiguity.points)), ambiguity).solve().distribution
    return member @ ambiguity.points


@dataclass(frozen=True, eq=False)
class DecompositionSpecification(BlockSpecification):
    """The scenario LPs use HiGHS. `solver` applies to the master and to stages solved as Pyomo blocks."""

    generator: BendersGenerator

    def get_decisions(self, block: BlockData) -> list[VarData]:
        return self.generator.decisions

    @contextmanager
    def prepare_solve(self, block: BlockData) -> Iterator[None]:
        _check_stage_copies(block)
        with super().prepare_solve(block), match_stages_to_radius(block.exact, get_current_set(block)):
            yield

    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        generator, ambiguity = self.generator, get_current_set(block)
        _check_stage_copies(block)
        generator.synchronize(block)
        generator.solver.set_decisions(get_values(get_assigned_decisions(block)))
        try:
            if isinstance(generator.search, FiniteSearch):
                losses = generator.search.compute_losses(generator.solver)
                return maximize_on_points(ambiguity, losses, self.level, solver)
            assert isinstance(ambiguity, WassersteinBall)
            return box_solution.maximize_on_box(ambiguity, generator.search, generator.solver, self.level)
        except InfeasibleScenarioError as error:
            location = self._format_location(error.point)
            raise make_stage_error(location, self._format_conflict(error), error.status) from None

    def certify_worst_case(self, block: BlockData, solution: WorstCaseSolution) -> Certificate:
        ball = get_current_set(block)
        if not isinstance(ball, WassersteinBall) or ball.size is not None:
            return super().certify_worst_case(block, solution)
        return box_solution.certify_on_box(ball, self.generator.solver, solution, self.level)

    def evaluate_losses(self, block: BlockData, solution: WorstCaseSolution, solver: SolverLike) -> Floats:
        losses = solution.losses.copy()
        with self._open_template(block, solver) as solve_at:
            for k in np.flatnonzero(solution.weights):
                losses[k] = solve_at(solution.points[k])
        return losses

    def solve_recourse(self, block: BlockData, point: object, solver: SolverLike) -> Recourse:
        layout, points = self.ambiguity.layout, self.ambiguity.points
        assert layout is not None
        with self._open_template(block, solver) as solve_at:
            if points is None:
                value = solve_at(validate_array("point", layout.align_vector("point", point)))
            else:
                value = solve_at(points[find_support_index(self.ambiguity, point)])
            # The whole stage is copied, so that its constraints keep this value of xi.
            return Recourse(self.sign * value, block.mean_stage.clone().recourse)

    @contextmanager
    def _open_template(self, block: BlockData, solver: SolverLike) -> Iterator[Callable[[Floats], float]]:
        """Yield a function that solves the template at a point, as an ordinary Pyomo model."""
        template = block.mean_stage
        mean = np.array([coordinate.value for coordinate in template.xi.values()])
        session = Session(build_minimization(template.cost, [template]), solver)

        def solve_at(point: Floats) -> float:
            set_scenario(template, point)
            try:
                return session.solve().objective
            except SolveError as error:
                location = self._format_location(np.append(1, point))
                raise make_stage_error(location, error, error.status) from None

        with suspend_building(), fix_variables(get_assigned_decisions(block)), restore_values(template):
            try:
                yield solve_at
            finally:
                set_scenario(template, mean)

    def diagnose_infeasibility(
        self, block: BlockData, model: BlockData, is_feasible: Callable[[], bool]
    ) -> str | None:
        """Generate the feasibility cuts anew, without the mean stage, and name the last cut's scenario."""
        self.generator.clear_cuts()
        with set_active([*get_objectives(model), block.mean_stage], False):
            is_model_feasible, error = is_feasible(), self.generator.last_infeasibility
        other_cut_count = len(block.cuts.feasibility) - 1
        self.generator.clear_cuts()
        if is_model_feasible or error is None:
            return None
        location = self._format_location(error.point)
        location += " and at the other points of the support" if other_cut_count > 0 else ""
        return (
            f"No decision gives {block.name} a feasible second stage at {location}. "
            f"{self._format_conflict(error)} {HARD_REQUIREMENT_HINT}"
        )

    def _format_location(self, point: Floats) -> str:
        """`point` is homogeneous."""
        if (points := self.ambiguity.points) is not None:
            return format_point(self.ambiguity, int(np.abs(points - point[1:]).sum(axis=1).argmin()))
        if point[0]:
            return f"xi = {format_labels(point[1:].tolist(), 10)}"
        j, columns = int(np.abs(point[1:]).argmax()), self.ambiguity.layout and self.ambiguity.layout.columns
        return f"the open side xi[{columns[j] if columns else j!r}] → {'+' if point[1 + j] > 0 else '−'}∞"

    def _format_conflict(self, error: InfeasibleScenarioError) -> str:
        names = [self.generator.row_names[row] for row in np.flatnonzero(error.ray)]
        return f"These constraints conflict there: {format_labels(list(dict.fromkeys(names)))}."


def _check_stage_copies(block: BlockData) -> None:
    if block.specification.ambiguity.size is not None:
        with suspend_building(), set_active([block.mean_stage], True):
            block.stage.check_unmodified()


def _can_write_extensive_form(ambiguity: Ambiguity, generator: BendersGenerator) -> bool:
    if ambiguity.size is None or (isinstance(ambiguity, MomentSet) and not ambiguity.is_exact):
        return False
    coefficients_per_point = len(generator.solver.stage.program.row) + len(generator.solver.stage.row)
    if isinstance(ambiguity, WassersteinBall):
        if ambiguity.order == math.inf:
            return False
        coefficients_per_point += 3 * len(ambiguity.weights)
    return ambiguity.size * coefficients_per_point <= MAX_LP_COEFFICIENTS / 2


def _write_extensive_form(exact: BlockData, block: BlockData) -> None:
    """Add a copy of the template for each point, and the set's dual, for a plain solver or a writer."""
    _check_stage_copies(block)
    ambiguity, level = get_current_set(block), block.specification.level
    assert ambiguity.points is not None
    exact.stage = pyo.Block(range(len(ambiguity.points)), doc="The second stage at point k")
    for stage, point in zip(exact.stage.values(), ambiguity.points, strict=True):
        stage.transfer_attributes_from(block.mean_stage.clone())
        set_scenario(stage, point)
    losses = [stage.cost for stage in exact.stage.values()]
    if level is not None:
        losses = add_tail_losses(exact, losses, block.threshold, level)
    if isinstance(ambiguity, DivergenceBall) and ambiguity.is_smooth:
        dual_objective = add_exact_dual(exact, ambiguity, losses)
    else:
        dual_objective = add_dual(exact, ambiguity, losses)
    if not isinstance(ambiguity, MomentSet):
        dual_objective = replace_expressions(dual_objective, {id(exact.radius): block.radius})
        guard_radius(exact, ambiguity, block.radius)
    exact.covers_dual = pyo.Constraint(expr=dual_objective <= block.bound, doc="bound ≥ the dual objective")

"""A block on a finite support: one loss for each point, and the dual of the ambiguity set over them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr.visitor import replace_expressions

from dro_lp.ambiguity.components import add_losses
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.divergence.formulation import add_exact_dual
from dro_lp.ambiguity.expectation import WorstCaseExpectation, add_dual
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.modeling.certificate.numeric_loss import evaluate_loss
from dro_lp.modeling.certificate.parser import parse_loss
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.cut_oracles import DivergenceOracle, IdentityLoss, build_sampled_loss, count_decisions
from dro_lp.modeling.geometry import compute_origin
from dro_lp.modeling.losses import Ambiguity, get_support_points, trace_at_point, trace_loss
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.chi_squared import add_chi_squared_dual
from dro_lp.modeling.reformulations.epigraph import Epigraph, add_epigraphs
from dro_lp.modeling.reformulations.line import add_line_dual
from dro_lp.modeling.reformulations.tail import add_tail_losses
from dro_lp.modeling.specification import (
    BlockRequest,
    BlockSpecification,
    Form,
    add_radius_and_multiplier,
    evaluate_expression,
    get_current_set,
)
from dro_lp.modeling.worst_case_solution import Tail, WorstCaseSolution, apply_tail, maximize_risk
from dro_lp.solvers.config import SolverLike
from dro_lp.transport.cost import PointCost

# Beyond this many samples × points, `dro.solve` generates the constraints.
_MIN_GENERATED_PAIRS = 1_000
# Up to this many samples, one cone is faster than planes for any number of decisions.
_MAX_CONE_SAMPLES = 200
# Calls to the user's function, each of which builds Pyomo expressions.
MAX_POINTS = 1_000_000
_SIZE_HINT = "Use a Box or a coarser grid."


@dataclass(frozen=True, eq=False)
class FiniteSpecification(BlockSpecification):
    """`expressions` has one entry in `block.xi` if `is_symbolic`, and otherwise one for each point."""

    is_symbolic: bool

    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        if self.is_symbolic and self.ambiguity.points is not None:
            loss = parse_loss(self.expressions[0], block.xi, self.sign)
            losses, magnitudes = evaluate_loss(loss, self.ambiguity.points)
        else:
            constants = [parse_loss(expression, {}, self.sign) for expression in self.expressions]
            losses, magnitudes = np.array([(loss.constant, loss.size) for loss in constants]).T
        solution = maximize_on_points(get_current_set(block), losses, self.level, solver)
        return replace(solution, magnitudes=magnitudes)

    def evaluate_losses(self, block: BlockData, solution: WorstCaseSolution, solver: SolverLike) -> Floats:
        losses, indices = np.zeros(len(solution.points)), np.flatnonzero(solution.weights)
        if self.is_symbolic:
            losses[indices] = evaluate_expression(block, self.expressions[0], solution.points[indices])
        else:
            losses[indices] = [pyo.value(self.expressions[k]) for k in indices.tolist()]
        return self.sign * losses


def maximize_on_points(
    ambiguity: Ambiguity, losses: Floats, level: float | None, solver: SolverLike
) -> WorstCaseSolution:
    """Return the worst risk of `losses`, one for each support point. The set certifies each expectation."""
    points = np.arange(float(len(losses)))[:, None] if ambiguity.points is None else ambiguity.points

    def maximize(tail: Tail) -> WorstCaseSolution:
        result = WorstCaseExpectation(apply_tail(losses, tail), ambiguity).solve(solver=solver)
        return WorstCaseSolution(result.value, result.multiplier, points, result.distribution, losses)

    return maximize_risk(maximize, level)


def prepare_finite_set(ambiguity: Ambiguity) -> Ambiguity:
    """Check the size of the support, and return the set in a form that pickles."""
    check_limit("The support points of a block", ambiguity.size or 0, MAX_POINTS, _SIZE_HINT)
    if isinstance(ambiguity, WassersteinBall) and callable(ambiguity.metric):
        ambiguity = copy.copy(ambiguity)
        ambiguity.metric = None  # Its costs are tabulated, and a lambda does not pickle.
    return ambiguity


def build_finite_block(block: BlockData, request: BlockRequest) -> Coefficient:
    """Add the constraints, and return their upper bound on the signed worst case."""
    request = request._replace(ambiguity=prepare_finite_set(request.ambiguity))
    ambiguity, function, sign, level, form = request
    analyzer = ConvexityAnalyzer(sign)
    if traced := _trace_once(block, request):
        expressions, bound = [traced[0]], _add_symbolic_dual(block, request, traced[1])
    else:
        calls = enumerate(partial(function, point) for point in get_support_points(ambiguity))
        traces = [trace_at_point("loss", call, ambiguity, k, analyzer) for k, call in calls]
        block.pieces = pyo.Block(doc="The maxima in the loss, at each support point")
        losses = add_epigraphs(block.pieces, [loss for _, loss in traces])
        expressions = [expression for expression, _ in traces]
        bound = add_finite_dual(block, ambiguity, losses, level, form)
    block.specification = FiniteSpecification(
        ambiguity, sign, level, expressions, analyzer.assumptions, traced is not None
    )
    return bound


def _trace_once(block: BlockData, request: BlockRequest) -> tuple[Coefficient, PiecewiseLinear] | None:
    """Call the loss once in place of once a point, if it is piecewise linear in ξ without assumptions."""
    if request.ambiguity.layout is None:
        return None
    analyzer = ConvexityAnalyzer(request.sign)
    try:
        traced = trace_loss(block, request.function, request.ambiguity.layout, analyzer)
    except Exception:
        # The function may do anything with numbers. A real error recurs when it is called on them.
        traced = None
    if traced is None or analyzer.assumptions.weights or analyzer.assumptions.inlined:
        block.del_component("xi")
        return None
    return traced


def _add_symbolic_dual(block: BlockData, request: BlockRequest, loss: PiecewiseLinear) -> Coefficient:
    ambiguity, level, form = request.ambiguity, request.level, request.form
    assert ambiguity.points is not None
    origin = compute_origin(ambiguity.points)
    loss, points = loss.shift_origin(origin), ambiguity.points - origin
    size = len(points) * (len(loss.find_maxima()) + len(loss.coordinates) + min(loss.part_count, MAX_POINTS))
    if form is Form.TEXTBOOK or not _suits_planes(ambiguity, count_decisions(loss)):
        check_limit("The coefficients of this block", size, MAX_LP_COEFFICIENTS, _SIZE_HINT)
        return add_finite_dual(block, ambiguity, _bound_at_points(block, loss, points), level, form)
    assert isinstance(ambiguity, DivergenceBall)
    add_radius_and_multiplier(block, ambiguity.radius)
    loss = loss if level is None else loss.build_tail(block.threshold, level)
    add_original = partial(_add_original_at_points, ambiguity, loss, points)
    original = add_original if size <= MAX_LP_COEFFICIENTS else None
    variables, sampled_loss = build_sampled_loss(block, loss, points[ambiguity.support_indices])
    return DivergenceOracle(block, ambiguity, variables, sampled_loss, original).bound


def _bound_at_points(block: BlockData, function: PiecewiseLinear, points: Floats) -> list[Coefficient]:
    block.pieces = pyo.Block(doc="The maxima in the loss, at each support point")
    epigraph = Epigraph(block.pieces, points)
    losses = epigraph.build_rows(epigraph.add_function(function), np.arange(len(points)))
    epigraph.declare_constraints()
    return losses


def _add_original(
    ball: DivergenceBall, losses: Sequence[Coefficient], block: BlockData, owner: BlockData
) -> Coefficient:
    """Add the set's own dual to `block`, and return its objective at the radius of `owner`."""
    objective = add_exact_dual(block, ball, losses)
    return replace_expressions(objective, {id(block.radius): owner.radius})


def _add_original_at_points(
    ball: DivergenceBall, function: PiecewiseLinear, points: Floats, block: BlockData, owner: BlockData
) -> Coefficient:
    return _add_original(ball, _bound_at_points(block, function, points), block, owner)


def _suits_planes(ambiguity: Ambiguity, decision_count: float) -> bool:
    """Planes need about as many rounds as the square of the decision count. For χ², one cone competes."""
    if not (isinstance(ambiguity, DivergenceBall) and ambiguity.is_smooth) or decision_count == np.inf:
        return False
    return ambiguity.divergence == "kl" or ambiguity.size > 4 * decision_count**2 + _MAX_CONE_SAMPLES


def add_finite_dual(
    block: BlockData, ambiguity: Ambiguity, losses: Sequence[Coefficient], level: float | None, form: Form
) -> Coefficient:
    """Add the dual for a linear loss at each point, and return its upper bound on the worst risk."""
    if level is not None:
        losses = add_tail_losses(block, losses, block.threshold, level)
    has_decisions = not all(isinstance(loss, Real) for loss in losses)
    if isinstance(ambiguity, DivergenceBall) and form is Form.AUTO and has_decisions:
        if ambiguity.divergence == "chi2":
            return add_chi_squared_dual(block, ambiguity, losses)
        if ambiguity.divergence == "kl":
            add_radius_and_multiplier(block, ambiguity.radius)
            add_losses(block, losses, ambiguity.support_indices.tolist())
            covers = [block.loss[k] if weight else 0.0 for k, weight in enumerate(ambiguity.weights)]
            variables, original = list(block.loss.values()), partial(_add_original, ambiguity, covers)
            return DivergenceOracle(block, ambiguity, variables, IdentityLoss(), original).bound
    if not isinstance(ambiguity, WassersteinBall) or form is Form.TEXTBOOK or ambiguity.order == np.inf:
        return add_dual(block, ambiguity, losses)
    cost = ambiguity.cost
    assert cost is not None
    if isinstance(cost, PointCost) and cost.norm and cost.power == 1 and cost.origin_points.shape[1] == 1:
        add_radius_and_multiplier(block, ambiguity.radius)
        samples, points = cost.origin_points[:, 0], cost.destination_points[:, 0]
        return add_line_dual(block, samples, ambiguity.weights, points, losses)
    return add_dual(block, ambiguity, losses, lazy=cost.shape[0] * cost.shape[1] > _MIN_GENERATED_PAIRS)

"""A block over a Wasserstein ball on a box, a polyhedron or the whole space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.components import add_radius
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.modeling.certificate.bounds import Certificate
from dro_lp.modeling.certificate.parser import parse_loss
from dro_lp.modeling.certificate.wasserstein import WassersteinCertifier
from dro_lp.modeling.closed_form.box import BallProblem
from dro_lp.modeling.closed_form.displacements import has_closed_form
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.cut_oracles import WassersteinOracle, count_decisions
from dro_lp.modeling.expansion import MAX_PIECES, expand_pieces, split_deterministic
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.losses import trace_loss
from dro_lp.modeling.piece_generator import PieceGenerator
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.polyhedral import maximize_on_polyhedron
from dro_lp.modeling.reformulations.cutting_planes import DeferredDual, add_bound
from dro_lp.modeling.reformulations.epigraph import CANCELLATION_RATIO, add_epigraphs
from dro_lp.modeling.reformulations.relaxation import Relaxation
from dro_lp.modeling.reformulations.wasserstein import Reformulation, add_wasserstein_dual
from dro_lp.modeling.specification import (
    BlockRequest,
    BlockSpecification,
    Form,
    add_radius_and_multiplier,
    evaluate_expression,
    get_current_set,
)
from dro_lp.modeling.worst_case_solution import WorstCaseSolution
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.cut_generator import declare_cuts
from dro_lp.solvers.options import Algorithm

# The entries of the array that is scanned for violated constraints.
MAX_SAMPLE_PIECE_PAIRS = 50_000_000
# Constraints are generated for a dual with more nonzeros than this. Defining the shared coefficients
# costs as much as the constraints of this many samples.
_MIN_GENERATED_SIZE, _DEFINITION_COST = 3_000, 20
# A dual with more nonzeros takes seconds to build, so it is built within the time limit of a solve.
_MAX_IMMEDIATE_SIZE = 300_000
# The worst case is expected to stay inside a support whose boundary is this many times further
# than the tail moves. Planes then need this many times more samples to be faster.
_INTERIOR_RATIO, _INTERIOR_PLANE_COST = 3, 20


@dataclass(frozen=True, eq=False)
class ContinuousSpecification(BlockSpecification):
    """`expressions` and the canonical, signed `losses` have one entry for each combination of categories."""

    geometry: SupportGeometry
    losses: Sequence[PiecewiseLinear]

    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        geometry, radius, solution = self.geometry, float(block.radius.value), None
        losses = [loss.evaluate_coefficients() for loss in self.losses]
        problem = BallProblem(losses, geometry, radius, 1 - (self.level or 0))
        if radius == 0 and (geometry.order != 1 or not geometry.is_box):
            solution = problem.build_solution(math.nan, np.zeros(0, int), geometry.samples[:0], np.zeros(0))
        elif radius and geometry.order == len(losses) == 1:
            solution = problem.maximize_in_interior()
        if solution is None and has_closed_form(geometry):
            solution = problem.maximize_on_box()
        solution = solution or maximize_on_polyhedron(problem)
        sources = np.array(geometry.sample_indices)[solution.sources]
        return replace(solution, points=solution.points + geometry.origin, sources=sources)

    def certify_worst_case(self, block: BlockData, solution: WorstCaseSolution) -> Certificate:
        ball = get_current_set(block)
        assert isinstance(ball, WassersteinBall)
        losses = [parse_loss(expression, block.xi, self.sign) for expression in self.expressions]
        return WassersteinCertifier(ball, losses, self.level).certify(solution)

    def evaluate_losses(self, block: BlockData, solution: WorstCaseSolution, solver: SolverLike) -> Floats:
        losses = np.zeros(len(solution.points))
        combinations = self.geometry.find_combinations(solution.points)
        for c, expression in enumerate(self.expressions):
            rows = (combinations == c) & (solution.weights > 0)
            losses[rows] = self.sign * evaluate_expression(block, expression, solution.points[rows])
        return losses

    def choose_algorithm(self, block: BlockData) -> Algorithm:
        """The interior-point method suits a sum of dense maxima, whose constraints are not generated."""
        maxima, geometry = self.losses[0].maxima, self.geometry
        is_dense = len(maxima) > 1 and any(len(maximum.coordinates) >= 4 for maximum in maxima)
        is_large = (geometry.is_separable or geometry.is_whole_space) and len(geometry.samples) >= 1000
        return Algorithm.INTERIOR if is_dense and is_large else Algorithm.AUTO


def build_continuous_block(block: BlockData, request: BlockRequest) -> Coefficient:
    """Add the constraints, and return their upper bound on the signed worst case."""
    ball, analyzer = request.ambiguity, ConvexityAnalyzer(request.sign)
    assert isinstance(ball, WassersteinBall) and ball.layout is not None
    geometry, is_auto = SupportGeometry.from_ball(ball), request.form is Form.AUTO
    reformulation = Reformulation.select_smallest(geometry) if is_auto else Reformulation.POLYHEDRON
    expressions, losses = [], []
    for combination in geometry.combinations.tolist():
        categories = dict(zip(geometry.categorical_coordinates, combination, strict=True))
        expression, loss = trace_loss(block, request.function, ball.layout, analyzer, categories)
        expressions.append(expression)
        losses.append(reformulation.canonicalize(loss.shift_origin(geometry.origin), geometry))
    (add_radius if geometry.order == math.inf else add_radius_and_multiplier)(block, ball.radius)
    integrands = [
        loss
        if request.level is None
        else reformulation.canonicalize(loss.build_tail(block.threshold, request.level), geometry)
        for loss in bound_deterministic_maxima(block, losses)
    ]
    row_width = sum(reformulation.estimate_row_width(integrand, geometry) for integrand in integrands)
    size = len(geometry.samples) * row_width
    add_dual = partial(add_wasserstein_dual, reformulation, integrands, geometry)
    original = add_dual if size <= MAX_LP_COEFFICIENTS else None
    loss, allows_cuts = integrands[0], is_auto and geometry.order == len(integrands) == 1
    # Generation needs the affine pieces, so expanding the loss must not enlarge it.
    is_expandable = bool(loss.coordinates) and loss.count_pieces() <= min(loss.part_count, MAX_PIECES)
    if allows_cuts and _suits_planes(loss, geometry, ball.radius, request.level):
        bound = WassersteinOracle(block, geometry, loss, original).bound
    elif allows_cuts and size + _DEFINITION_COST * row_width > _MIN_GENERATED_SIZE and is_expandable:
        _check_size(size if reformulation is Reformulation.POLYHEDRON else 0)
        pairs = len(geometry.samples) * loss.count_pieces()
        check_limit("The samples times the pieces of the loss", pairs, MAX_SAMPLE_PIECE_PAIRS, _SIZE_HINT)
        bound, exact = add_bound(block, original)
        generator = PieceGenerator(block, Relaxation(block, expand_pieces(loss), geometry), request.level)
        declare_cuts(block, generator, original=exact)
    else:
        _check_size(size)
        is_deferred = is_auto and size > _MAX_IMMEDIATE_SIZE
        bound = DeferredDual(block, add_dual).bound if is_deferred else add_dual(block, block)
    block.specification = ContinuousSpecification(
        ball, request.sign, request.level, expressions, analyzer.assumptions, geometry, losses
    )
    return bound


def bound_deterministic_maxima(block: BlockData, losses: Sequence[PiecewiseLinear]) -> list[PiecewiseLinear]:
    """Replace the maxima that do not depend on ξ by their epigraphs, so that they are never expanded."""
    deterministic, uncertain = zip(*map(split_deterministic, losses), strict=True)
    if not any(part.maxima for part in deterministic):
        return list(losses)
    block.pieces = pyo.Block(doc="The maxima that do not depend on ξ")
    bounds = add_epigraphs(block.pieces, deterministic)
    return [loss + PiecewiseLinear(bound) for loss, bound in zip(uncertain, bounds, strict=True)]


def _suits_planes(
    loss: PiecewiseLinear, geometry: SupportGeometry, radius: float, level: float | None
) -> bool:
    """Planes need about as many rounds as the square of the decision count, whatever the sample count.

    Far from the boundary, the alternative is one norm for each piece; near it, one for each moving sample.
    """
    if not geometry.is_box or geometry.norm == 1 or len(geometry.samples) <= 10:
        return False
    tail_mass, extent = 1 - (level or 0), np.ptp(geometry.samples, axis=0) + radius / geometry.scale
    widths = np.array((geometry.upper - geometry.samples[0], geometry.samples[0] - geometry.lower))
    if (np.isfinite(widths) & (widths > CANCELLATION_RATIO * extent)).any():
        return False  # A plane at such a distant bound has no digits left for the loss at the samples.
    if np.median(geometry.compute_boundary_distances()) > _INTERIOR_RATIO * radius / min(tail_mass, 0.1):
        row_count = len(geometry.samples) / _INTERIOR_PLANE_COST if geometry.norm == 2 else 0
    else:
        row_count = len(geometry.samples) * min(2 * tail_mass, 1)
    return count_decisions(loss) <= math.sqrt(row_count)


_SIZE_HINT = "A Box with metric='cityblock' takes far fewer; otherwise use fewer samples, with weights=."


def _check_size(size: float) -> None:
    check_limit("The coefficients of this block", size, MAX_LP_COEFFICIENTS, _SIZE_HINT)

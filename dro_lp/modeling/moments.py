"""A block over a moment set on a box: supporting planes from a semidefinite program."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.core.arrays import Floats
from dro_lp.core.validation import check_limit
from dro_lp.modeling.certificate.bounds import Certificate
from dro_lp.modeling.certificate.moments import certify_moment_solution
from dro_lp.modeling.certificate.parser import parse_loss
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.continuous import bound_deterministic_maxima
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.cut_oracles import PlaneOracle, build_sampled_loss
from dro_lp.modeling.losses import trace_loss
from dro_lp.modeling.moment_program import MomentProgram
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.polyhedral import compute_distinct_pieces
from dro_lp.modeling.specification import BlockRequest, BlockSpecification, evaluate_expression
from dro_lp.modeling.worst_case_solution import Tail, WorstCaseSolution, maximize_risk
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.cutting_plane import CuttingPlane

# The semidefinite block has a row for each piece.
MAX_MOMENT_PIECES = 256
# Planes stop at this fraction of the loss's change over one standard deviation.
_ACCURACY = 2e-8


@dataclass(frozen=True, eq=False)
class MomentSpecification(BlockSpecification):
    """`loss` is the signed function of `ξ − mean`."""

    ambiguity: MomentSet
    program: MomentProgram
    loss: PiecewiseLinear

    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        loss, program = self.loss.evaluate_coefficients(), self.program

        def maximize(tail: Tail) -> WorstCaseSolution:
            integrand = loss if tail is None else loss.build_tail(*tail)
            atoms, weights, duals = program.maximize(*compute_distinct_pieces(integrand, len(program.factor)))
            atoms, weights, attained = program.match_covariance(atoms, weights)
            value, sources = math.fsum(weights * integrand.evaluate(atoms)), np.zeros(len(atoms), np.intp)
            losses = loss.evaluate(atoms)
            return WorstCaseSolution(value, None, atoms, weights, losses, sources, attained, duals=duals)

        solution = maximize_risk(maximize, self.level, precision=_ACCURACY)
        return replace(solution, points=solution.points + self.ambiguity.mean)

    def certify_worst_case(self, block: BlockData, solution: WorstCaseSolution) -> Certificate:
        loss = parse_loss(self.expressions[0], block.xi, self.sign)
        return certify_moment_solution(self.ambiguity, loss, self.level, solution)

    def evaluate_losses(self, block: BlockData, solution: WorstCaseSolution, solver: SolverLike) -> Floats:
        return self.sign * evaluate_expression(block, self.expressions[0], solution.points)


class MomentOracle(PlaneOracle):
    """Each plane is the expected active piece under the worst distribution at some decisions."""

    def __init__(self, block: BlockData, program: MomentProgram, loss: PiecewiseLinear) -> None:
        variables, self._loss = build_sampled_loss(block, loss, np.zeros((1, len(program.factor))))
        self._program = program
        # By Jensen's inequality, any piece at the mean is a lower bound.
        super().__init__(block, variables, self._loss.compute_initial_subgradients(np.ones(1)), None)

    def compute_plane(self, values: Floats) -> CuttingPlane:
        factor = self._program.factor
        slopes, intercepts = compute_distinct_pieces(self._loss.build_function(values), len(factor))
        atoms, weights, _ = self._program.maximize(slopes, intercepts)
        subgradient = self._loss.evaluate(values, atoms)[1](weights)
        tolerance = _ACCURACY * abs(slopes @ factor).max() + 1e-13 * (abs(subgradient) @ abs(values))
        return CuttingPlane(subgradient, self._multiplier, float(tolerance))


def build_moment_block(block: BlockData, request: BlockRequest) -> Coefficient:
    """Add the planes, and return their upper bound on the signed worst case."""
    moments, analyzer = request.ambiguity, ConvexityAnalyzer(request.sign)
    assert isinstance(moments, MomentSet)
    program = MomentProgram.from_set(moments)
    expression, loss = trace_loss(block, request.function, moments.layout, analyzer)
    loss = loss.shift_origin(moments.mean)
    (integrand,) = bound_deterministic_maxima(block, [loss])
    subject, hint = "The affine pieces of a loss over a MomentSet on a Box", "Use a finite support."
    check_limit(subject, integrand.count_pieces(), MAX_MOMENT_PIECES, hint)
    if request.level is not None:
        integrand = integrand.build_tail(block.threshold, request.level)
    block.specification = MomentSpecification(
        moments, request.sign, request.level, [expression], analyzer.assumptions, program, loss
    )
    return MomentOracle(block, program, integrand).bound

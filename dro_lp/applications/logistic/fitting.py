"""The fit: Newton's method proposes coefficients, and an LP of cutting planes closes any optimality gap."""

from dataclasses import dataclass

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.applications.logistic import newton
from dro_lp.applications.logistic.ball import LabelledBall
from dro_lp.applications.logistic.formulation import AggregatedRelaxation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.solvers.config import SolverConfig
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.expressions import get_values

# In units of log-loss, whose optimum is at most log 2.
_GAP_TOLERANCE = 1e-7
_MAX_ROUNDS = 500


@dataclass(frozen=True, eq=False)
class LogisticFit:
    """Coefficients with their worst log-loss, and the dual point (p, q) that proves `lower_bound`."""

    beta: Floats
    value: float
    lower_bound: float
    dual_point: tuple[Floats, Floats]


def fit_coefficients(ball: LabelledBall, config: SolverConfig, *, requires_lp: bool) -> LogisticFit:
    """Solve the LP only if it is required, or if Newton's own dual point leaves a gap."""
    proposal = newton.fit_by_newton(ball, config.deadline)
    value, dual_point = newton.compute_worst_case(ball, proposal.beta), (proposal.errors, proposal.flips)
    if not requires_lp and (gap := newton.estimate_gap(ball, proposal, value)) <= _GAP_TOLERANCE:
        return LogisticFit(proposal.beta, value, value - gap, dual_point)
    return _close_gap(ball, proposal, config)


def _close_gap(ball: LabelledBall, proposal: newton.NewtonFit, config: SolverConfig) -> LogisticFit:
    """The cuts around Newton's solution usually close the gap in the first round."""
    relaxation = AggregatedRelaxation(ball)
    for beta in (proposal.beta, *newton.compute_probe_points(ball, proposal.beta, 100 * _GAP_TOLERANCE)):
        relaxation.add_loss_cut(beta)
    relaxation.add_flip_cut(proposal.flips)
    relaxation.add_norm_cut(proposal.beta)
    model, generator = relaxation.model, _GapCuts(ball, relaxation, proposal.beta)
    declare_cuts(model, generator)
    solution = config.solve_with_duals(model)
    dual_point = relaxation.decode_dual_point(
        solution.get_duals(model.tangent), solution.get_duals(model.flip_is_priced)
    )
    return LogisticFit(generator.best_beta, generator.best_value, solution.objective, dual_point)


class _GapCuts(CutGenerator):
    """Generates cuts at the LP's solution until its bound meets the best coefficients found."""

    def __init__(self, ball: LabelledBall, relaxation: AggregatedRelaxation, beta: Floats) -> None:
        self._ball, self._relaxation, self._round_count = ball, relaxation, 0
        self.best_beta, self.best_value = beta, newton.compute_worst_case(ball, beta)

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        ball, relaxation, gap = self._ball, self._relaxation, self.best_value - context.objective
        if gap <= _GAP_TOLERANCE:
            return 0
        self._round_count += 1
        if self._round_count > _MAX_ROUNDS:
            raise SolveError(
                f"The optimality gap is still {gap:.1e} after {_MAX_ROUNDS} rounds of cuts. "
                "Standardise the features, drop collinear ones, or raise the radius."
            )
        lp_beta = get_values(relaxation.beta)
        relaxation.add_flip_cut(
            ball.signed_features @ lp_beta > block.multiplier.value * (ball.flip_cost or 0)
        )
        trials = self.best_beta + np.outer([1, 0.1], lp_beta - self.best_beta)
        for beta in trials:
            relaxation.add_loss_cut(beta)
            relaxation.add_norm_cut(beta)
            if (value := newton.compute_worst_case(ball, beta)) < self.best_value:
                self.best_beta, self.best_value = beta, value
        return len(trials)

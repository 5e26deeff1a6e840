"""The methods for a divergence ball."""

import copy
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.ambiguity.divergence import closed_form
from dro_lp.ambiguity.divergence.phi import DivergenceData
from dro_lp.ambiguity.methods import ProbabilityMethods, SolutionReader
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.solvers.config import SolverConfig
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import Block, ConcreteModel, NumericValue

# Up to this many samples, verify() solves the LPs.
_MAX_VERIFIED_SMOOTH_SAMPLES, _MAX_VERIFIED_SAMPLES = 2_000, 5_000
_COEFFICIENTS_PER_SAMPLE = 10


class DivergenceMethods(ProbabilityMethods):
    """The closed form places the initial tangents of the LPs. A wrong placement only costs more rounds."""

    def __init__(self, ball: DivergenceData) -> None:
        self.ball = ball

    @property
    def support_indices(self) -> Ints:
        return self.ball.support_indices

    @property
    def is_lp_fast(self) -> bool:
        return len(self.ball.weights) <= (
            _MAX_VERIFIED_SMOOTH_SAMPLES if self.ball.is_smooth else _MAX_VERIFIED_SAMPLES
        )

    def solve_closed_form(self, loss: Floats) -> Optimum:
        return closed_form.maximize_expectation(self.ball, loss)

    def get_reader(self) -> SolutionReader:
        from dro_lp.ambiguity.divergence import formulation, total_variation

        return formulation if self.ball.is_smooth else total_variation

    def build_primal(self, loss: Floats, sense: Sense) -> ConcreteModel:
        from dro_lp.ambiguity.divergence import formulation, total_variation

        self._check_lp_size()
        if not self.ball.is_smooth:
            return total_variation.build_primal(self.ball, loss, sense)
        guess = self.solve_closed_form(loss if sense == "max" else -loss).distribution
        return formulation.build_primal(self.ball, loss, sense, guess)

    def add_dual(self, block: Block, losses: Losses, lazy: bool) -> NumericValue:
        from dro_lp.ambiguity.divergence import formulation, total_variation

        self._check_lp_size()
        if not self.ball.is_smooth:
            return total_variation.add_dual(block, self.ball, losses)
        is_numeric = all(isinstance(loss, Real) for loss in losses)
        guess = self.solve_closed_form(np.array(losses, float)).distribution if is_numeric else None
        return formulation.add_dual(block, self.ball, losses, guess)

    def solve_primal(self, loss: Floats, config: SolverConfig) -> Optimum:
        return ProbabilityMethods.solve_primal(self._cap_radius(), loss, config)

    def solve_dual(self, loss: Floats, config: SolverConfig) -> Optimum:
        return ProbabilityMethods.solve_dual(self._cap_radius(), loss, config)

    def _check_lp_size(self) -> None:
        size, hint = len(self.ball.weights), 'Use method="closed_form", or fewer samples with weights=.'
        check_limit(
            "The number of LP coefficients", _COEFFICIENTS_PER_SAMPLE * size, MAX_LP_COEFFICIENTS, hint
        )

    def _cap_radius(self) -> DivergenceMethods:
        """No divergence reaches 2 / (minimum positive weight), and a larger radius scales the LP badly."""
        ball = copy.copy(self.ball)
        ball.radius = min(ball.radius, 2 / ball.weights[ball.weights > 0].min())
        return DivergenceMethods(ball)

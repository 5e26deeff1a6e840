"""The methods for a moment set. Their multipliers are in the coordinates of the raw inputs."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.ambiguity.methods import ProbabilityMethods, SolutionReader
from dro_lp.ambiguity.moments import closed_form
from dro_lp.ambiguity.moments.standardization import StandardMoments, make_empty_set_error
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.solvers.config import SolverConfig
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import Block, ConcreteModel, NumericValue

# Up to these sizes, verify() solves the LPs. The rounds of eigenvector cuts grow fast with the dimension.
_MAX_VERIFIED_COEFFICIENTS, _MAX_VERIFIED_CUT_DIMENSION = 100_000, 4


class MomentMethods(ProbabilityMethods):
    can_stall = True

    def __init__(self, moments: StandardMoments) -> None:
        self.moments = moments

    @property
    def support_indices(self) -> slice:
        return slice(None)

    @property
    def is_lp_fast(self) -> bool:
        needs_few_cuts = self.moments.is_exact or self.moments.dimension <= _MAX_VERIFIED_CUT_DIMENSION
        return needs_few_cuts and self.moments.features.size <= _MAX_VERIFIED_COEFFICIENTS

    def get_reader(self) -> SolutionReader:
        from dro_lp.ambiguity.moments import formulation

        return formulation

    def build_primal(self, loss: Floats, sense: Sense) -> ConcreteModel:
        from dro_lp.ambiguity.moments import formulation

        return formulation.build_primal(self.moments, loss, sense)

    def add_dual(self, block: Block, losses: Losses, lazy: bool) -> NumericValue:
        from dro_lp.ambiguity.moments import formulation

        return formulation.add_dual(block, self.moments, losses, self._find_member())

    def solve_closed_form(self, loss: Floats) -> Optimum:
        return self._convert_multipliers(closed_form.maximize_expectation(self.moments, loss))

    def solve_primal(self, loss: Floats, config: SolverConfig) -> Optimum:
        try:
            return self._convert_multipliers(super().solve_primal(loss, config))
        except SolveError as error:
            # The probabilities are bounded, so "infeasible or unbounded" means infeasible.
            if error.status.startswith("infeasible"):
                raise make_empty_set_error() from None
            raise

    def solve_dual(self, loss: Floats, config: SolverConfig) -> Optimum:
        return self._convert_multipliers(super().solve_dual(loss, config))

    def _convert_multipliers(self, optimum: Optimum) -> Optimum:
        return replace(optimum, multipliers=self.moments.convert_multipliers(optimum.multipliers))

    def _find_member(self) -> Floats:
        """Return a distribution in the set. Raises `InputError` if the set is empty."""
        try:
            return self.solve_closed_form(np.zeros(self.moments.size)).distribution
        except SolveError:
            return self.solve_primal(np.zeros(self.moments.size), SolverConfig()).distribution

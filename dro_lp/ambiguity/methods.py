"""LP methods for the sets whose primal variables are the probabilities of the support points."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dro_lp.ambiguity.protocol import ExpectationMethods, Sense
from dro_lp.core.arrays import Floats
from dro_lp.solvers.config import SolverConfig
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

    from dro_lp.solvers.solution import Solution


class SolutionReader(Protocol):
    """The functions of a formulation module that read a solved model."""

    def read_multipliers_from_primal(self, model: ConcreteModel, solution: Solution) -> Floats: ...

    def read_multipliers_from_dual(self, model: ConcreteModel, solution: Solution) -> Floats: ...

    def read_distribution_from_dual(self, model: ConcreteModel, solution: Solution) -> Floats: ...


def build_dual(methods: ExpectationMethods, loss: Floats, sense: Sense) -> ConcreteModel:
    """Build the complete dual LP of a set."""
    from dro_lp.ambiguity.components import add_dual_objective, create_dual_model

    model = create_dual_model(sense)
    add_dual_objective(
        model, methods.add_dual(model, (loss if sense == "max" else -loss).tolist(), False), sense
    )
    return model


class ProbabilityMethods(ExpectationMethods):
    """Reads the other side of the certificate from an LP's duals, or solves that side if there are none."""

    @abstractmethod
    def get_reader(self) -> SolutionReader: ...

    def solve_primal(self, loss: Floats, config: SolverConfig) -> Optimum:
        model = self.build_primal(loss, "max")
        solution = config.solve(model)
        if solution.has_duals:
            multipliers = self.get_reader().read_multipliers_from_primal(model, solution)
        else:
            dual = build_dual(self, loss, "max")
            multipliers = self.get_reader().read_multipliers_from_dual(dual, config.solve(dual))
        return Optimum(solution.objective, self._read_distribution(model, loss), multipliers)

    def solve_dual(self, loss: Floats, config: SolverConfig) -> Optimum:
        model = build_dual(self, loss, "max")
        solution = config.solve(model)
        if solution.has_duals:
            distribution = np.zeros(len(loss))
            distribution[self.support_indices] = (
                self.get_reader().read_distribution_from_dual(model, solution).clip(0)
            )
        else:
            distribution = self.solve_primal(loss, config).distribution
        return Optimum(
            solution.objective, distribution, self.get_reader().read_multipliers_from_dual(model, solution)
        )

    def _read_distribution(self, model: ConcreteModel, loss: Floats) -> Floats:
        distribution = np.zeros(len(loss))
        distribution[self.support_indices] = [max(p.value, 0) for p in model.probability.values()]
        return distribution

"""The methods for a Wasserstein ball.

The LP methods solve a reduced LP, on the pairs that a search over the multiplier selects. The certificate
then checks the solution against all pairs.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.ambiguity.protocol import ExpectationMethods, Losses, Sense
from dro_lp.ambiguity.wasserstein import closed_form
from dro_lp.ambiguity.wasserstein.transport_data import TransportData
from dro_lp.core.arrays import Floats, Ints
from dro_lp.solvers.config import SolverConfig
from dro_lp.transport.multiplier_search import find_optimal_segments
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import Block, ConcreteModel, NumericValue

# Up to these sizes, verify() solves the LPs.
_MAX_VERIFIED_PAIRS, _MAX_VERIFIED_SAMPLES = 25_000_000, 20_000


class WassersteinMethods(ExpectationMethods):
    def __init__(self, data: TransportData) -> None:
        self.data = data

    @property
    def support_indices(self) -> slice:
        return slice(None)

    @property
    def is_lp_fast(self) -> bool:
        return (
            math.prod(self.data.cost.shape) <= _MAX_VERIFIED_PAIRS
            and len(self.data.weights) <= _MAX_VERIFIED_SAMPLES
        )

    def solve_closed_form(self, loss: Floats) -> Optimum:
        return closed_form.maximize_expectation(self.data.cost, self.data.weights, self.data.budget, loss)

    def build_primal(self, loss: Floats, sense: Sense) -> ConcreteModel:
        from dro_lp.ambiguity.wasserstein import formulation

        return formulation.build_primal(self.data, loss, sense, formulation.enumerate_pairs(self.data.cost))

    def add_dual(self, block: Block, losses: Losses, lazy: bool) -> NumericValue:
        from dro_lp.ambiguity.wasserstein import formulation

        data = self.data
        # For order infinity the costs depend on the mutable radius, so generated rows would become stale.
        if not lazy or data.order == math.inf:
            return formulation.add_dual(block, data, losses, formulation.enumerate_pairs(data.cost))
        nearest, _ = data.cost.find_best_destinations(np.zeros(len(losses)), 1)
        bound = formulation.add_dual(block, data, losses, (np.arange(len(nearest)), nearest))
        formulation.declare_row_generation(block, data.cost)
        return bound

    def solve_primal(self, loss: Floats, config: SolverConfig) -> Optimum:
        from dro_lp.ambiguity.wasserstein import formulation

        data, pairs, multiplier = self._reduce_problem(loss)
        model = formulation.build_primal(data, loss, "max", pairs)
        value = config.solve(model).objective
        plan = formulation.read_plan(model, np.array([mass.value for mass in model.plan.values()]))
        return Optimum(value, plan.sum(axis=0), np.array([multiplier]), plan)

    def solve_dual(self, loss: Floats, config: SolverConfig) -> Optimum:
        from dro_lp.ambiguity.components import add_dual_objective, create_dual_model
        from dro_lp.ambiguity.deferred import suspend_building
        from dro_lp.ambiguity.wasserstein import formulation

        data, pairs, _ = self._reduce_problem(loss)
        model = create_dual_model("max")
        add_dual_objective(model, formulation.add_dual(model, data, loss.tolist(), pairs), "max")
        formulation.declare_row_generation(model, data.cost)
        with suspend_building():
            solution = config.solve(model)
        if solution.has_duals:
            plan = formulation.read_plan(model, solution.get_duals(model.covers_every_move))
        else:
            plan = self.solve_primal(loss, config).plan  # type: ignore[assignment]
        return Optimum(solution.objective, plan.sum(axis=0), np.array([model.multiplier.value or 0.0]), plan)

    def _reduce_problem(self, loss: Floats) -> tuple[TransportData, tuple[Ints, Ints], float]:
        """Return the data with a slack radius capped, an optimal plan's pairs, and the multiplier."""
        data, samples = self.data, np.arange(len(self.data.weights))
        segments, multiplier = find_optimal_segments(data.cost, samples, data.weights, data.budget, loss)
        if multiplier == 0 and data.order < math.inf:
            data = replace(data, radius=min(data.radius, 2 * segments.cost.max() ** (1 / data.order) or 1.0))
        return data, (np.repeat(samples, segments.sizes), segments.destination_index), multiplier

"""Solve the value LP by constraint generation, with the Bellman operator as the separation routine."""

from dataclasses import replace

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.bellman.kernel import Kernel
from dro_lp.ope.bellman.operator import BellmanOperator
from dro_lp.ope.formulations.kernel_lp import KernelLP
from dro_lp.ope.robust_mdp import SIGN, RobustMDP
from dro_lp.ope.time_expansion import expand_horizon
from dro_lp.solvers.config import SolverConfig
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts

# The basis factors of this LP fill in, so its time grows with the cube of the number of states.
MAX_GENERATED_STATES = 20_000


class KernelCutGenerator(CutGenerator):
    """Adds v(s) ≥ r + γ P v for the worst-case kernel at the current values."""

    def __init__(self, lp: KernelLP, operator: BellmanOperator, bound_type: str, budget: Floats) -> None:
        self._lp, self._operator, self._bound_type, self._budget = lp, operator, bound_type, budget
        self._added: list[tuple[Kernel, Bools]] = []

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        return self.add_worst_case(self._lp.get_values())

    def add_worst_case(self, values: Floats) -> int:
        """A row must be tighter than the existing ones, or a solver's rounding would add it repeatedly."""
        sign = SIGN[self._bound_type]
        kernel = self._operator.compute_kernel(self._bound_type, values, self._budget)
        tightest = np.where(kernel.mdp.terminal, np.inf, -np.inf)
        for earlier, has_row in self._added:
            tightest = np.where(has_row, np.maximum(tightest, sign * earlier.apply(values)), tightest)
        matrix = kernel.build_matrix()
        rounding = 1e-12 * kernel.compute_magnitude(values, matrix)
        is_new = sign * (kernel.reward + matrix @ values) > tightest + rounding
        self._added.append((kernel.release_memory(), is_new))
        if is_new.any():
            self._lp.add_kernel(kernel.reward, matrix.subtract_from_identity(), np.flatnonzero(is_new))
        return int(is_new.sum())


def _check_generated_form(mdp: RobustMDP) -> None:
    if mdp.joint or mdp.is_undiscounted:
        raise InputError(
            'form="generated" needs every kernel to have a finite value, which the joint ball and discount=1 '
            'do not guarantee. Pass form="full".'
        )
    hint, step_count = 'Use method="fixed_point".', mdp.horizon or 1
    state_count = mdp.state_count * step_count
    check_limit("The number of states of the generated LP", state_count, MAX_GENERATED_STATES, hint)
    check_limit("The number of LP coefficients", len(mdp.atoms.pair) * step_count, MAX_LP_COEFFICIENTS, hint)


def solve_generated_lp(point: FixedPoint, config: SolverConfig) -> float:
    """Return the centered value. Without a horizon the first rows come from `point`, and often suffice."""
    _check_generated_form(point.mdp)
    bound_type, operator, values = point.bound_type, point.kernels[0].operator, point.values
    mdp = expand_horizon(replace(point.mdp, budget=point.budget))
    if point.mdp.horizon:
        operator, values = BellmanOperator(mdp), np.zeros(mdp.state_count)
    # The least solution is least in every state, so positive weights on all states determine every value.
    weights = np.full(mdp.state_count, (1 - mdp.discount or 1) / mdp.state_count)
    lp = KernelLP(mdp.states, ~mdp.terminal, SIGN[bound_type], weights)
    generator = KernelCutGenerator(lp, operator, bound_type, mdp.budget)
    generator.add_worst_case(values)
    declare_cuts(lp.model, generator)
    config.solve(lp.model)
    return mdp.scale * float(mdp.initial @ lp.get_values())

"""The value LP over given transition kernels, whose only variables are the values.

With one kernel it is the ordinary policy-evaluation LP. With a worst-case kernel added in each round, it
generates the constraints of the value LP. It is stated for the upper bound, which the lower bound mirrors.
"""

from itertools import compress

import numpy as np
import pyomo.core as pyo
from scipy.sparse import csr_array

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.labels import Labels
from dro_lp.ope.formulations.network import add_labels, to_keys
from dro_lp.solvers.expressions import dot, get_values, pause_garbage_collection


class KernelLP:
    """The variables are the values of the `is_active` states. `weights` are the objective's coefficients."""

    def __init__(self, states: Labels, is_active: Bools, sign: float, weights: Floats) -> None:
        self.states, self._keys, self._sign = np.flatnonzero(is_active), to_keys(states), sign
        self.model = model = pyo.ConcreteModel(name="policy evaluation LP", doc="v under given kernels")
        add_labels(model, "states", compress(self._keys, is_active), "s: the non-terminal states")
        add_labels(model, "rows", [], "(kernel, state)")
        model.value = pyo.Var(model.states, doc="v: the discounted return")
        self._variables, self._kernel_count = list(model.value.values()), 0
        objective = dot(weights[self.states], self._variables)
        sense = pyo.minimize if sign > 0 else pyo.maximize
        model.policy_value = pyo.Objective(expr=objective, sense=sense, doc="min scale · Σ_s d0(s) v(s)")
        model.bellman = pyo.Constraint(model.rows, doc="v(s) − γ Σ_x P(x|s) v(x) ≥ r(s)")

    @pause_garbage_collection()
    def add_kernel(self, reward: Floats, system: csr_array, states: Ints) -> None:
        """Add the rows `states` of (I − γP) v ≥ r, where `system` is I − γP."""
        rows = system[states][:, self.states]
        rows.eliminate_zeros()
        for row, (state, bound) in enumerate(zip(states.tolist(), reward[states].tolist(), strict=True)):
            terms, key = slice(*rows.indptr[row : row + 2]), (self._kernel_count, *self._keys[state])
            body = dot(rows.data[terms], [self._variables[x] for x in rows.indices[terms].tolist()])
            self.model.rows.add(key)
            self.model.bellman[key] = body >= bound if self._sign > 0 else body <= bound
        self._kernel_count += 1

    def get_values(self) -> Floats:
        values = np.zeros(len(self._keys))
        values[self.states] = get_values(self._variables)
        return values

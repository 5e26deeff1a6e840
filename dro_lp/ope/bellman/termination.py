"""Discount 1: policy iteration over the kernels under which every episode terminates.

It starts from the shortest episodes, and breaks ties by a negligible penalty per step. An improvement then
leaves the terminating kernels only if some cycle gains more than that penalty, so that the bound is infinite.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.errors import SolveError
from dro_lp.core.labels import format_labels
from dro_lp.ope.bellman.linear_system import LinearSolver, TransitionMatrix, solve_accurately
from dro_lp.ope.bellman.operator import BellmanOperator, WorstCaseKernel
from dro_lp.ope.robust_mdp import SIGN, RobustMDP

# The penalties per step, relative to the answer, that are tried in turn.
_STEP_PENALTIES = (1e-13, 1e-12, 1e-11, 1e-10, 1e-9, 1e-7, 1e-5)


class TerminatingKernels:
    """Keeps the current terminating kernel and its expected episode lengths."""

    def __init__(self, operator: BellmanOperator, bound_type: str, solver: LinearSolver) -> None:
        mdp, self._operator, self._bound_type, self._solver = operator.mdp, operator, bound_type, solver
        distance = _compute_distances_to_termination(mdp)
        if len(state := np.flatnonzero(np.isinf(distance))):
            raise SolveError(
                "discount=1 needs episodes that terminate, but by the log the policy can never terminate "
                f"from the states {format_labels(mdp.states.take(state), 20)}. Name absorbing states with "
                "terminal=, or use a discount below 1 or a horizon.",
                "unbounded",
            )
        rewards = *mdp.pairs.reward.values(), mdp.support_sets.next_state_reward
        step_cost, zeros = 4 * sum(np.abs(reward).max() for reward in rewards) or 1, np.zeros(mdp.state_count)
        self._kernel = operator.compute_kernel(bound_type, -SIGN[bound_type] * step_cost * distance, zeros)
        self._steps = solve_accurately(self._kernel.build_matrix(), 1 + zeros, solver)
        self.initial_values = self._refine_values(zeros)

    def _refine_values(self, values: Floats) -> Floats:
        matrix = self._kernel.build_matrix()
        return values + solve_accurately(matrix, self._kernel.reward + matrix @ values - values, self._solver)

    def compute_kernel(
        self, values: Floats, budget: Floats
    ) -> tuple[WorstCaseKernel, TransitionMatrix, Floats]:
        """Return a terminating worst-case kernel, its matrix and its expected episode lengths."""
        operator, bound_type = self._operator, self._bound_type
        answer = max(abs(float(operator.mdp.initial @ values)), 1e-3 * operator.mdp.smallest_reward)
        unit = SIGN[bound_type] * answer * self._steps
        for penalty in _STEP_PENALTIES:
            kernel = operator.compute_kernel(bound_type, values - penalty * unit, budget, self._kernel)
            matrix = kernel.build_matrix()
            if not _find_closed_classes(matrix, operator.mdp.terminal).any():
                previous_steps, self._kernel = self._steps, kernel
                self._steps = solve_accurately(matrix, np.ones(len(values)), self._solver)
                if previous_steps.max() > 100 * self._steps.max():
                    # The penalty was proportional to far longer episodes, so it was not negligible.
                    return self.compute_kernel(values, budget)
                return kernel, matrix, self._steps
            values = self._refine_values(values)
        raise SolveError(
            f"The {bound_type} bound is unbounded: the balls contain a cycle that accumulates reward and "
            "never terminates. Use a discount below 1 or a horizon, or exclude the cycle with possible=.",
            "unbounded",
        )


def _compute_distances_to_termination(mdp: RobustMDP) -> Floats:
    """Return each state's distance to a terminal state, along the transitions possible at radius 0."""
    pairs, atoms, sets, size = mdp.pairs, mdp.atoms, mdp.support_sets, mdp.state_count
    observed, free = slice(atoms.observed_count), atoms.pair[atoms.observed_count :]
    free = free[sets.discount[pairs.support_set[free]] > 0]
    # An atom without a source leads to a node for its support set, and that node to each destination.
    tail = np.concatenate((pairs.state[atoms.pair[observed]], pairs.state[free], size + sets.set_index))
    head = np.concatenate((atoms.source[observed], size + pairs.support_set[free], sets.state))
    reversed_graph = csr_array((np.ones(len(tail)), (head, tail)), shape=(size + len(sets.sizes),) * 2)
    if not len(terminal := np.flatnonzero(mdp.terminal)):
        return np.full(size, np.inf)
    return dijkstra(reversed_graph, indices=terminal, unweighted=True, min_only=True)[:size]


def _find_closed_classes(matrix: TransitionMatrix, terminal: Bools) -> Bools:
    """Mark the non-terminal states in the strongly connected components that no transition leaves."""
    graph = matrix.subtract_from_identity().tocoo()
    graph.eliminate_zeros()
    count, component = connected_components(graph, connection="strong")
    is_left = np.zeros(count, bool)
    is_left[component[graph.row[component[graph.row] != component[graph.col]]]] = True
    return ~is_left[component] & ~terminal

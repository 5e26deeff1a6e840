"""The plug-in solution: the values when each cell's mean is its sample mean."""

from functools import cached_property

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.ope.bellman.linear_system import DENSE_SIZE, LinearSolver, TransitionMatrix, solve_accurately
from dro_lp.ope.intervals.finite_sample.model import RowTypes, ValueModel

# Up to this many entries, the effect of each cell's error on each sampled atom is held as a dense matrix.
_DENSE_THRESHOLD = 10_000_000


def build_transition_matrix(model: ValueModel, kernel: sparse.csr_array) -> TransitionMatrix:
    """Return the discounted transitions between nodes."""
    matrix = model.selection @ kernel
    return TransitionMatrix((matrix.toarray() if len(model.objective) <= DENSE_SIZE else matrix,))


class PlugIn:
    """The plug-in solution for the rows `rows`. A cell without a row has the mean `default`."""

    def __init__(self, model: ValueModel, rows: RowTypes, default: Floats) -> None:
        self.model, self._rows, self._solver = model, rows, LinearSolver()
        atoms = model.atoms
        self.counts = model.sum_by_cell(rows.counts[atoms.row_type])
        self.probability = divide_or_zero(rows.counts[atoms.row_type], self.counts[atoms.cell])
        self.sampled_atoms: Ints = np.flatnonzero(self.probability)
        node_count, cell_count = model.selection.shape
        entry_count = max(len(self.sampled_atoms), node_count) * max(cell_count, node_count)
        self.is_small = entry_count <= _DENSE_THRESHOLD
        self.atom_reward = atoms.reward + atoms.has_logged_reward * rows.mean[atoms.row_type]
        self.kernel = model.build_kernel(self.probability)
        self.transition = build_transition_matrix(model, self.kernel)
        self.reward = np.where(
            self.counts > 0, model.sum_by_cell(self.probability * self.atom_reward), default
        )

    def propagate(self, cell_values: Floats) -> Floats:
        """Return M · cell_values: the node values that result from these rewards in the cells."""
        return solve_accurately(self.transition, self.model.selection @ cell_values, self._solver)

    def compute_node_occupancy(self, node_weights: Floats) -> Floats:
        """Return the discounted visits to each node, from the initial weights `node_weights`."""
        return solve_accurately(self.transition, node_weights, self._solver, transpose=True)

    def compute_shift_gains(self, atom: Ints) -> Floats:
        """Return the matrix from e to discount · (V* − V̂) at these atoms, less its mean in their cells."""
        cell, node = self.model.atoms.cell[atom], self.model.atoms.node[atom]
        return self.model.cells.discount[cell, None] * self.response[node] - self.kernel[cell] @ self.response

    @cached_property
    def sampled_shift_gains(self) -> Floats:
        return self.compute_shift_gains(self.sampled_atoms)

    @cached_property
    def response(self) -> Floats:
        """M, the matrix from e to V* − V̂. It is dense, so it suits only a small model."""
        selection = self.model.selection
        return np.linalg.solve(np.eye(selection.shape[0]) - selection @ self.kernel, selection.toarray())

    @cached_property
    def centered_response(self) -> Floats:
        """M, less its occupancy-weighted mean row within each copy."""
        by_copy = self.response.reshape(self.model.copy_count, -1, len(self.counts))
        weights: Floats = abs(self.node_occupancy).reshape(self.model.copy_count, 1, -1)
        mean: Floats = divide_or_zero(weights, weights.sum(axis=2, keepdims=True)) @ by_copy
        return (by_copy - mean).reshape(self.response.shape)

    @cached_property
    def values(self) -> Floats:
        return self.propagate(self.reward)

    @cached_property
    def means(self) -> Floats:
        return self.reward + self.kernel @ self.values

    @cached_property
    def node_occupancy(self) -> Floats:
        return self.compute_node_occupancy(self.model.objective)

    @cached_property
    def occupancy(self) -> Floats:
        """The objective's derivative in each cell's mean."""
        return self.node_occupancy @ self.model.selection

    @cached_property
    def residuals(self) -> Floats:
        """Each atom's mean temporal-difference residual."""
        atoms, discount = self.model.atoms, self.model.cells.discount
        return self.atom_reward + discount[atoms.cell] * self.values[atoms.node] - self.means[atoms.cell]

    @cached_property
    def reward_variance(self) -> Floats:
        """The sample variance of the reward within each atom."""
        variance, atoms = divide_or_zero(self._rows.squares, self._rows.counts), self.model.atoms
        return atoms.has_logged_reward * variance[atoms.row_type]

"""One member of every state's ball, as the affine map v → reward + P v."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.ope.bellman.linear_system import DENSE_SIZE, TransitionMatrix
from dro_lp.ope.robust_mdp import NO_ACTION, RobustMDP


class Flows(NamedTuple):
    """Transported mass. `remaining` is the fraction of the atom that all its flows leave at its source."""

    atom: Ints
    pair: Ints
    destination: Ints
    next_state_reward: Floats
    mass: Floats
    remaining: Floats

    @classmethod
    def concatenate(cls, parts: Sequence[Flows]) -> Flows:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


_NO_INDICES: Ints = np.empty(0, np.intp)
_NO_NUMBERS: Floats = np.empty(0)
NO_FLOWS = Flows(_NO_INDICES, _NO_INDICES, _NO_INDICES, _NO_NUMBERS, _NO_NUMBERS, _NO_NUMBERS)


@dataclass(frozen=True, eq=False)
class Kernel:
    """The observed atoms after `flows`. P includes the discount.

    Moved mass is removed from its source and never subtracted in a product, because a source whose value is
    many orders of magnitude above the others would otherwise leave its rounding error behind.
    """

    mdp: RobustMDP
    bound_type: str
    flows: Flows

    def compute_remaining_mass(self) -> Floats:
        """Return the mass that each observed atom keeps at its source."""
        remaining = self.mdp.atoms.mass.copy()
        remaining[self.flows.atom] *= self.flows.remaining
        return remaining[: self.mdp.atoms.observed_count]

    def _compute_pair_rewards(self, transform: np.ufunc) -> Floats:
        """Return each pair's weighted reward. `transform` is applied to each term."""
        mdp, flows, pairs, atoms = self.mdp, self.flows, self.mdp.pairs, self.mdp.atoms
        total = transform(mdp.observed_pair_reward)
        if mdp.has_fixed_rewards:
            return total
        reward = (flows.atom >= atoms.observed_count) * transform(pairs.reward[self.bound_type][flows.pair])
        if mdp.has_next_state_rewards:
            reward += transform(flows.next_state_reward)
            at_source = transform(atoms.next_state_reward[: atoms.observed_count])
            total += pairs.weight * mdp.sum_by_pair(self.compute_remaining_mass() * at_source)
        reward *= flows.mass * pairs.weight[flows.pair]
        return total + sum_by_group(atoms.pair[flows.atom], reward, len(total))

    @cached_property
    def reward(self) -> Floats:
        if self.mdp.has_fixed_rewards:
            return self.mdp.observed_state_reward
        return self.mdp.fixed_reward + self.mdp.sum_by_state(self._compute_pair_rewards(np.positive))

    def compute_magnitude(self, values: Floats, matrix: TransitionMatrix | None = None) -> Floats:
        """Return the sum of the absolute terms of `apply(values)`, which bounds its rounding error."""
        reward = np.abs(self.mdp.fixed_reward) + self.mdp.sum_by_state(self._compute_pair_rewards(np.abs))
        return reward + (matrix or self.build_matrix()) @ np.abs(values)

    def build_matrix(self) -> TransitionMatrix:
        """Build P. It is as large as the log, so the kernel does not keep it."""
        return MatrixBuilder(self.mdp).build(self.flows)

    def apply(self, values: Floats) -> Floats:
        return self.reward + self.build_matrix() @ values

    def apply_by_pair(self, values: Floats, transform: np.ufunc = np.positive) -> Floats:
        """Split `apply` into an array [state, action], without fixed rewards and the estimated start."""
        mdp, flows, values = self.mdp, self.flows, transform(values)
        source, offsets = mdp.atoms.source[: mdp.atoms.observed_count], mdp.pair_offsets
        shape = len(mdp.pairs.state), mdp.state_count
        at_source = csr_array((self.compute_remaining_mass(), source, offsets), shape)
        total = self._compute_pair_rewards(transform) + mdp.discounted_weight * (at_source @ values)
        moved = flows.mass * mdp.discounted_weight[flows.pair] * values[flows.destination]
        total += sum_by_group(mdp.atoms.pair[flows.atom], moved, len(total))
        total[mdp.pairs.action == NO_ACTION] = 0
        return sum_by_group(mdp.pair_index, total, len(values) * len(mdp.actions)).reshape(len(values), -1)


class MatrixBuilder:
    """Builds the matrices of successive kernels in one buffer. Each call invalidates the previous matrix."""

    def __init__(self, mdp: RobustMDP) -> None:
        atoms, size, offsets = mdp.atoms, mdp.state_count, mdp.state_offsets
        self._mdp, self._changed, self._previous = mdp, _NO_INDICES, _NO_NUMBERS
        sizes = np.diff(mdp.pair_offsets, append=len(atoms.mass))
        self._entries = np.repeat(np.append(mdp.discounted_weight, 0), sizes)
        self._entries *= atoms.mass
        self._at_source, self._source = self._entries[: offsets[-1]], atoms.source[: offsets[-1]]
        if size <= DENSE_SIZE:
            self._row = np.repeat(np.arange(size), np.diff(offsets))

    def build(self, flows: Flows) -> TransitionMatrix:
        mdp, size = self._mdp, self._mdp.state_count
        self._entries[self._changed] = self._previous
        self._changed, self._previous = flows.atom, self._entries.take(flows.atom)
        self._entries[flows.atom] = self._previous * flows.remaining
        row, moved = mdp.pairs.state.take(flows.pair), flows.mass * mdp.discounted_weight.take(flows.pair)
        if size <= DENSE_SIZE:
            row, column = np.concatenate((self._row, row)), np.concatenate((self._source, flows.destination))
            return TransitionMatrix.from_entries(row, column, np.concatenate((self._at_source, moved)), size)
        at_source = csr_array((self._at_source, self._source, mdp.state_offsets), shape=(size, size))
        at_destination = TransitionMatrix.from_entries(row, flows.destination, moved, size)
        return TransitionMatrix((at_source, *at_destination.terms) if len(row) else (at_source,))

"""Compile problem data and a policy into a `RobustMDP`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets, divide_or_zero, expand_ranges
from dro_lp.core.errors import InputError
from dro_lp.core.labels import START, Labels, format_labels
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.rewards import get_reward_keys
from dro_lp.ope.robust_mdp import (
    NO_ACTION,
    NO_SOURCE,
    AlternativeArcs,
    Atoms,
    PairKind,
    RobustMDP,
    StateActionPairs,
    SupportSets,
)


class _TableBuilder:
    """Named columns that grow by blocks of rows. A scalar is broadcast over its block."""

    def __init__(self, **dtypes: DTypeLike) -> None:
        self.row_count, self._dtypes = 0, dtypes
        self._blocks: dict[str, list[NDArray[Any]]] = {name: [] for name in dtypes}

    def add_rows(self, *columns: ArrayLike) -> int:
        """Append a block, and return the index of its first row."""
        if size := np.size(columns[0]):
            for (name, dtype), column in zip(self._dtypes.items(), columns, strict=True):
                array = np.asarray(column, dtype)
                self._blocks[name].append(array if array.ndim else np.broadcast_to(array, size))
        self.row_count += size
        return self.row_count - size

    def build_columns(self) -> list[NDArray[Any]]:
        """A single block is not copied, so it may share the log's arrays."""
        return [
            parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, self._dtypes[name]), *parts])
            for name, parts in self._blocks.items()
        ]


class _Compiler:
    """Adds each kind of atom, the observed ones first. `pairs` arguments hold state-action indices."""

    def __init__(self, data: EvaluationData) -> None:
        self.data, self.statistics, self.space = data, data.statistics, data.space
        self.action_count = len(data.space.actions)
        self.sets = _TableBuilder(size=int, discount=float)
        self.entries = _TableBuilder(state=int, next_state_reward=float)
        self.pairs = _TableBuilder(
            state=int, action=int, kind=np.int8, weight=float, support_set=int, lower=float, upper=float
        )
        self.atoms = _TableBuilder(pair=np.int32, mass=float, source=np.int32, next_state_reward=float)
        self.alternative_arcs = _TableBuilder(atom=int, pair=int, lower=float, upper=float)

    def add_support_sets(self, pairs: Ints, allowed_states: Bools) -> Ints:
        """Add the support sets of `pairs`, restricted to `allowed_states`, and return their indices."""
        sets, set_index = self.data.rewards.support_sets.sets, self.data.rewards.support_sets.set_index[pairs]
        is_used = np.bincount(set_index, minlength=len(sets.sizes)) > 0
        is_kept = is_used[sets.set_index] & allowed_states[sets.state]
        sizes = np.bincount(sets.set_index[is_kept], minlength=len(sets.sizes))
        if not sizes[is_used].all():
            pair = self.space.format_pair(int(pairs[sizes[set_index].argmin()]))
            raise InputError(
                f"The log contradicts possible=: episodes continue from {pair}, which allows only terminal "
                "next states. Allow a non-terminal next state, or correct the log."
            )
        self.entries.add_rows(sets.state[is_kept], sets.next_state_reward[is_kept])
        first_index = self.sets.add_rows(sizes[is_used], self.data.arguments.discount)
        return (first_index + is_used.cumsum() - 1)[set_index]

    def add_pairs(
        self, pairs: Ints, kind: PairKind, weight: ArrayLike, support_set: ArrayLike, *rewards: ArrayLike
    ) -> Ints:
        """`rewards` are those of the lower and the upper bound."""
        state, action = np.divmod(pairs, self.action_count)
        return self.pairs.add_rows(state, action, kind, weight, support_set, *rewards) + np.arange(len(pairs))

    def add_atoms_without_source(self, pair_rows: Ints, mass: ArrayLike) -> Ints:
        return self.atoms.add_rows(pair_rows, mass, NO_SOURCE, 0) + np.arange(len(pair_rows))

    def compute_mass(self, pairs: Ints, counts: Floats) -> Floats:
        return counts[pairs] / self.statistics.state_counts[pairs // self.action_count]

    def add_observed(self, pairs: Ints, weight: Floats, reward: Floats) -> Ints:
        """Return the row of each state-action index in the pair table, or −1."""
        statistics, pair_row = self.statistics, np.full(len(weight), -1, np.int32)
        support_set, reward = self.add_support_sets(pairs, ~self.space.is_unobserved), reward[pairs]
        pair_row[pairs] = self.add_pairs(pairs, PairKind.OBSERVED, weight[pairs], support_set, reward, reward)
        atom_pair, mass = statistics.pair, statistics.weight
        source, next_state_reward = statistics.observed.next_state, self.data.next_state_reward
        # If every pair is in use, its row is its index, and the log's arrays are shared.
        if len(pairs) < len(weight) or mass.min(initial=1) == 0:
            kept = np.flatnonzero((pair_row >= 0).take(atom_pair) & (mass > 0))
            atom_pair, mass, source = pair_row.take(atom_pair.take(kept)), mass.take(kept), source.take(kept)
            next_state_reward = next_state_reward[kept]
        total = statistics.state_counts[pairs // self.action_count][atom_pair]
        self.atoms.add_rows(atom_pair, np.divide(mass, total, out=total), source, next_state_reward)
        return pair_row

    def add_start(self) -> None:
        counts = self.data.initial_weights
        source = np.flatnonzero(counts)
        destinations = np.flatnonzero(~(self.space.terminal | self.space.is_unobserved) | (counts > 0))
        self.entries.add_rows(destinations, 0)
        support_set = self.sets.add_rows([len(destinations)], 1)
        pair_row = self.pairs.add_rows([len(counts)], NO_ACTION, PairKind.START, 1, support_set, 0, 0)
        self.atoms.add_rows(np.full(len(source), pair_row), counts[source] / counts.sum(), source, 0)

    def add_censored(self, pairs: Ints, pair_row: Ints, weight: Floats, reward: Floats) -> Ints:
        """Add rows without a next state. If they are known not to terminate, that costs one diameter."""
        is_nonterminal, reward = self.statistics.censored_is_nonterminal, reward[pairs]
        support_set = self.add_support_sets(pairs, ~(self.space.terminal & is_nonterminal))
        rows = self.add_pairs(pairs, PairKind.CENSORED, weight[pairs], support_set, reward, reward)
        mass = self.compute_mass(pairs, self.statistics.fully_censored_counts)
        atoms = self.add_atoms_without_source(rows, mass)
        if is_nonterminal:
            diameter = self.data.distances.diameter
            self.alternative_arcs.add_rows(atoms, pair_row[pairs], diameter, diameter)
        return atoms

    def add_reward_shifts(self, pairs: Ints, weight: Floats, bounds: tuple[float, float]) -> None:
        """Let each logged reward shift to either bound. A shift by the whole range costs one diameter."""
        self.entries.add_rows([0], 0)
        zero_discount_set = self.sets.add_rows([1], 0)
        shifts = [bound - self.data.rewards.base[pairs] for bound in bounds]
        unshifted = self.add_pairs(pairs, PairKind.REWARD_SHIFT, weight[pairs], zero_discount_set, 0, 0)
        shifted = self.add_pairs(pairs, PairKind.REWARD_SHIFT, weight[pairs], zero_discount_set, *shifts)
        atoms = self.add_atoms_without_source(unshifted, self.compute_mass(pairs, self.statistics.counts))
        unit_cost = self.data.distances.diameter / (bounds[1] - bounds[0])
        self.alternative_arcs.add_rows(atoms, shifted, *(unit_cost * np.abs(shift) for shift in shifts))

    def add_unobserved_pairs(self, pairs: Ints) -> Ints:
        rewards = self.data.rewards
        support_set = self.add_support_sets(pairs, np.ones(len(self.space.states), bool))
        bounds = rewards.bounds or [rewards.base[pairs]] * 2
        return self.add_pairs(pairs, PairKind.UNOBSERVED, 1, support_set, *bounds)

    def add_action_changes(self, atoms: Ints, atom_rows: Ints, pair_rows: Ints, cost: float) -> None:
        """Give each atom, whose own pair is in `atom_rows`, an arc to its state's other `pair_rows`."""
        state, action, *_ = self.pairs.build_columns()
        sizes = np.bincount(state[pair_rows], minlength=len(self.space.states))
        index, other = expand_ranges(compute_offsets(sizes)[state[atom_rows]], sizes[state[atom_rows]])
        changed = np.flatnonzero(action[pair_rows[other]] != action[atom_rows[index]])
        self.alternative_arcs.add_rows(atoms[index[changed]], pair_rows[other[changed]], cost, cost)

    def build_mdp(self, observed_count: int, fixed_reward: Floats) -> RobustMDP:
        data, space, offset = self.data, self.space, self.data.rewards.offset
        state_count, (sizes, discount) = len(space.states) + data.estimates_start, self.sets.build_columns()
        state, action, kind, weight, support_set, lower, upper = self.pairs.build_columns()
        pair, mass, source, reward = self.atoms.build_columns()
        entry_state, entry_reward = self.entries.build_columns()
        arc_atom, arc_pair, lower_cost, upper_cost = self.alternative_arcs.build_columns()
        return RobustMDP(
            states=Labels((*space.states, START)) if data.estimates_start else space.states,
            actions=space.actions,
            # This includes the unobserved state if no transition can reach it.
            terminal=np.bincount(state, minlength=state_count) == 0,
            support_sets=SupportSets(compute_offsets(sizes), entry_state, entry_reward, discount),
            pairs=StateActionPairs(
                state, action, kind, weight, support_set, {"lower": lower, "upper": upper}
            ),
            atoms=Atoms(pair, mass, source, reward, observed_count),
            alternative_arcs=AlternativeArcs(arc_atom, arc_pair, {"lower": lower_cost, "upper": upper_cost}),
            fixed_reward=np.append(fixed_reward, [0.0] * data.estimates_start),
            budget=np.zeros(state_count),
            cost=data.distances.cost,
            cost_separates=data.distances.separates,
            initial=np.append(np.zeros(state_count - 1), 1) if data.estimates_start else data.initial_weights,
            discount=data.arguments.discount,
            horizon=data.arguments.horizon,
            scale=data.scale,
            reward_offset=offset,
            value_offset=offset and offset * data.scale * data.total_weight,
            joint=data.arguments.joint,
        )


def compile_robust_mdp(data: EvaluationData, policy: Floats) -> RobustMDP:
    """Compile `policy[state, action]` with zero budgets. A non-terminal row of zeros allows any action."""
    compiler, statistics, rewards = _Compiler(data), data.statistics, data.rewards
    state_count, action_count = data.space.shape
    probability, has_data, action_cost = policy.ravel(), statistics.counts > 0, data.arguments.action_cost
    pairs: Ints
    if action_cost is None:
        pairs = np.flatnonzero((probability > 0) & has_data)
        state_counts = np.repeat(statistics.state_counts, action_count)
        weight = divide_or_zero(probability * state_counts, statistics.counts)
        reward, fixed_reward = rewards.base, np.zeros(state_count)
    else:
        _check_joint_ball(data)
        pairs, reward = np.flatnonzero(data.policies["behavior"]), np.zeros(len(probability))
        weight = compute_importance_weights(data, probability)
        fixed_reward = np.where(policy > 0, policy * rewards.base.reshape(policy.shape), 0).sum(axis=1)

    pair_row = compiler.add_observed(pairs, weight, reward)
    transition_count = compiler.atoms.row_count
    if data.estimates_start:
        compiler.add_start()
    observed_count = compiler.atoms.row_count
    censored = pairs[statistics.fully_censored_counts[pairs] > 0]
    censored_atoms = compiler.add_censored(censored, pair_row, weight, reward) if len(censored) else censored
    if action_cost is not None:
        atoms = np.append(np.arange(transition_count), censored_atoms)
        own_rows = compiler.atoms.build_columns()[0][atoms]
        compiler.add_action_changes(atoms, own_rows, pair_row[pairs], action_cost)
        return compiler.build_mdp(observed_count, fixed_reward)

    if rewards.bounds and rewards.bounds[0] < rewards.bounds[1] and len(pairs):
        compiler.add_reward_shifts(pairs, weight, rewards.bounds)
    has_action = np.repeat(policy @ np.ones(action_count) > 0, action_count)
    unspecified = np.flatnonzero(data.required_pair_mask & ~has_action)
    if len(unspecified):
        rows = compiler.add_unobserved_pairs(unspecified)
        first_rows = rows[np.unique(unspecified // action_count, return_index=True)[1]]
        compiler.add_action_changes(compiler.add_atoms_without_source(first_rows, 1), first_rows, rows, 0)
    # The unobserved state gets atoms only if a required pair can reach it, and then under every policy.
    unknown = np.flatnonzero(data.required_pair_mask & (~has_data | (statistics.fully_censored_counts > 0)))
    if not data.space.is_unobserved[unknown // action_count].all():
        unobserved = np.flatnonzero((probability > 0) & ~has_data)
        compiler.add_atoms_without_source(compiler.add_unobserved_pairs(unobserved), probability[unobserved])
    return compiler.build_mdp(observed_count, fixed_reward)


def _check_joint_ball(data: EvaluationData) -> None:
    space, name = data.space, data.arguments.rewards_name
    if "behavior" not in data.policies:
        raise InputError("The joint ball needs the logging policy. Pass behavior=.")
    if data.arguments.is_undiscounted:
        raise InputError("The joint ball needs discount < 1 or a horizon, got discount=1.")
    if "next_state" in get_reward_keys(name, data.arguments.rewards):
        raise InputError(
            f"The joint ball needs {name} by state and action, but they depend on the next state."
        )
    unobserved = np.flatnonzero((data.statistics.state_counts == 0) & ~space.terminal)
    if len(unobserved):
        raise InputError(
            "The joint ball needs data in every state, but the log has no rows for "
            f'{format_labels(space.states.take(unobserved))}. Use ambiguity="conditional".'
        )


def compute_importance_weights(data: EvaluationData, probability: Floats) -> Floats:
    """Return β = π / π_b by state-action index, given the target's `probability` of each."""
    behavior = data.policies["behavior"].ravel()
    for name, is_taken in ("target", probability > 0), ("the log", data.statistics.row_counts > 0):
        if len(invalid := np.flatnonzero(is_taken & (behavior == 0))):
            pair = data.space.format_pair(int(invalid[0]))
            raise InputError(
                f"behavior gives probability 0 to {pair}, which {name} takes. It must be positive."
            )
    return divide_or_zero(probability, behavior)

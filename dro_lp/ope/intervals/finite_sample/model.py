"""The true values as the solution of linear equations in unknown means.

A *cell* is one unknown mean, Q_k = E[reward + discount_k · V(next node)], that the log samples. A *node*
has the value V = selection · Q. The cells are:

- each state-action pair that a policy uses;
- the initial state, if it is estimated;
- in a log with censored rows, each pair's next value given that the episode continues, which only the
  uncensored rows sample. The pair's own cell then leads to a continuation node.

There is one *copy* of all cells and nodes for each policy and for each step of a horizon. A *row type* is a
distinct logged transition or initial state. It is an *atom* of every cell that it samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets, expand_ranges, sum_by_group
from dro_lp.mdp.transition_counts import NO_SUCCESSOR
from dro_lp.ope.inputs.evaluation_data import EvaluationData

# Some rows of a table, by column.
type _Part = Sequence[ArrayLike]


class RowTypes(NamedTuple):
    """Each row type's count, and the statistics of its logged reward, which are 0 for a given reward."""

    counts: Floats
    mean: Floats
    squares: Floats
    low: Floats
    high: Floats


class Cells(NamedTuple):
    """A cell's outcome is a reward in [reward_low, reward_high] plus one entry of its support set.

    The cells of a `group` are sampled by the same rows. The next nodes of a cell that `advances` are in the
    horizon's next step.
    """

    group: Ints
    support: Ints
    discount: Floats
    advances: Bools
    reward_low: Floats
    reward_high: Floats


class Atoms(NamedTuple):
    """An atom's reward is `reward`, plus its row's logged reward if `has_logged_reward`."""

    cell: Ints
    node: Ints
    row_type: Ints
    reward: Floats
    has_logged_reward: Bools


class Supports(NamedTuple):
    """The entries of all support sets, sorted by `support`."""

    support: Ints
    node: Ints
    reward: Floats


@dataclass(frozen=True, eq=False)
class ValueModel:
    """The quantity to bound is `objective · V`.

    `amplification` bounds the discounted number of nodes on a path. `row_keys` holds the sorted key of each
    row type, from `compute_row_keys`.
    """

    cells: Cells
    atoms: Atoms
    supports: Supports
    selection: sparse.csr_array
    objective: Floats
    rows: RowTypes
    row_keys: Ints
    copy_count: int
    amplification: float

    def sum_by_cell(self, atom_values: Floats) -> Floats:
        return sum_by_group(self.atoms.cell, atom_values, len(self.cells.group))

    def build_kernel(self, probability: Floats) -> sparse.csr_array:
        """Return the discounted transition matrix from cells to nodes, for the atoms' probabilities."""
        cell = self.atoms.cell
        entries = probability * self.cells.discount[cell], (cell, self.atoms.node)
        return sparse.csr_array(entries, shape=self.selection.shape[::-1])

    def find_extreme_outcomes(self, sign: int, values: Floats) -> tuple[Floats, Ints]:
        """Return each cell's maximum of sign · (reward + discount · values), and the node that attains it."""
        supports, cells = self.supports, self.cells
        outcome = sign * (supports.reward + self._entry_discount * values[supports.node])
        maximum = np.maximum.reduceat(outcome, self._support_offsets)
        is_maximum = outcome == maximum[supports.support]
        node = np.maximum.reduceat(np.where(is_maximum, supports.node, 0), self._support_offsets)
        reward = cells.reward_high if sign > 0 else -cells.reward_low
        return reward + maximum[cells.support], node[cells.support]

    @cached_property
    def _support_offsets(self) -> Ints:
        return compute_offsets(np.bincount(self.supports.support))[:-1]

    @cached_property
    def _entry_discount(self) -> Floats:
        discount = np.zeros(len(self._support_offsets))
        discount[self.cells.support] = self.cells.discount
        return discount[self.supports.support]


def compute_row_keys(state_count: int, pair: Ints | int, next_state: Ints) -> Ints:
    """Return one integer for each distinct row. An initial state has the pair −1."""
    return (np.int64(1) + pair) * (state_count + 1) + (next_state - NO_SUCCESSOR)


def build_value_model(data: EvaluationData, policies: Sequence[tuple[int, Floats]]) -> ValueModel:
    """Model the sum of the policies' values, each with its sign."""
    builder = _Builder(data, np.flatnonzero(sum(policy for _, policy in policies)))
    cells, atoms = Cells(*_concatenate(builder.cells)), Atoms(*_concatenate(builder.atoms))
    supports = Supports(*_concatenate(builder.supports))
    step_count, cell_count, node_count = data.arguments.horizon or 1, len(cells.group), builder.node_count
    support_count, copy_count = int(supports.support[-1]) + 1, len(policies) * step_count

    copy = np.arange(copy_count)[:, None]
    is_last_step = (copy % step_count == step_count - 1) & (data.arguments.horizon is not None)
    target_copy = copy + (cells.advances & ~is_last_step & (data.arguments.horizon is not None))
    support_copy = np.zeros((copy_count, support_count), np.intp)
    support_copy[:, cells.support] = target_copy

    cell_support = cells.support + copy * support_count
    cell_discount = cells.discount * ~(cells.advances & is_last_step)
    atom_node = atoms.node + target_copy[:, atoms.cell] * node_count
    entry_node = supports.node + support_copy[:, supports.support] * node_count

    objective = np.zeros((copy_count, node_count))
    objective[::step_count] = np.outer([sign for sign, _ in policies], builder.objective)
    selections = [builder.build_selection(policy) for _, policy in policies]
    return ValueModel(
        Cells(*_flatten(copy_count, cells._replace(support=cell_support, discount=cell_discount))),
        Atoms(*_flatten(copy_count, atoms._replace(cell=atoms.cell + copy * cell_count, node=atom_node))),
        Supports(
            *_flatten(copy_count, (supports.support + copy * support_count, entry_node, supports.reward))
        ),
        sparse.block_diag([sparse.kron(sparse.eye_array(step_count), part) for part in selections], "csr"),
        objective.ravel(),
        builder.rows,
        builder.row_keys,
        copy_count,
        1 + data.total_weight * (1 + builder.is_censored),
    )


def _flatten(copy_count: int, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Lay the copies end to end. A column without a copy axis is the same in each."""
    return [np.broadcast_to(column, (copy_count, column.shape[-1])).ravel() for column in columns]


def _concatenate(parts: Sequence[_Part]) -> list[np.ndarray]:
    """Join the parts' columns. A scalar stands for a whole column."""
    tables = [np.broadcast_arrays(*part) for part in parts]
    return [np.concatenate(column) for column in zip(*tables, strict=True)]


class _Builder:
    """Builds one copy. The first cells are `pairs`, and the first nodes are the states."""

    def __init__(self, data: EvaluationData, pairs: Ints) -> None:
        self.cells, self.atoms, self.supports = list[_Part](), list[_Part](), list[_Part]()
        self._data, self._pairs, self._cell_count, self._support_count = data, pairs, 0, 0
        self._auxiliary_cells: list[Ints] = [np.empty(0, np.intp)]
        self.node_count = len(data.space.states)
        self.is_censored = len(data.statistics.censored) > 0
        self._add_pairs(*self._collect_row_types())
        self._add_unspecified_states()
        self.objective = self._add_start()

    def build_selection(self, policy: Floats) -> sparse.csr_array:
        space, auxiliary_cells = self._data.space, np.concatenate(self._auxiliary_cells)
        unspecified = np.flatnonzero(~policy.any(axis=1) & ~space.terminal)
        auxiliary_nodes = np.arange(len(space.states), self.node_count)
        nodes = np.concatenate((self._pairs // len(space.actions), unspecified, auxiliary_nodes))
        cells = np.concatenate(
            (np.arange(len(self._pairs)), np.full(len(unspecified), self._unspecified_cell), auxiliary_cells)
        )
        weights = np.append(policy.ravel()[self._pairs], np.ones(len(nodes) - len(self._pairs)))
        return sparse.csr_array((weights, (nodes, cells)), shape=(self.node_count, self._cell_count))

    def _collect_row_types(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Set `rows`, and return each transition's row type, cell, next state and next-state reward."""
        data, statistics = self._data, self._data.statistics
        starts = np.flatnonzero(data.initial_weights * data.estimates_start)
        parts = statistics.observed, statistics.censored
        pair = np.concatenate((np.full(len(starts), -1), statistics.pair, statistics.censored_pair))
        next_state = np.concatenate((starts, *(part.next_state for part in parts)))
        columns = np.zeros((5, len(pair)))
        columns[0] = np.concatenate((data.initial_weights[starts], *(part.count for part in parts)))
        if data.rewards.bounds:
            offset = data.rewards.offset
            logged: list[_Part] = [
                (r.mean - offset, r.squares, r.low - offset, r.high - offset)
                for part in parts
                if (r := part.rewards)
            ]
            columns[1:, len(starts) :] = _concatenate(logged)
        reward = np.zeros(len(pair))
        reward[len(starts) : len(starts) + len(statistics.pair)] = data.next_state_reward
        keys = compute_row_keys(len(data.space.states), pair, next_state)
        order = np.flatnonzero((pair < 0) | np.isin(pair, self._pairs))
        order = order[np.argsort(keys[order])]
        self.rows, self.row_keys = RowTypes(*columns[:, order]), keys[order]
        row_type, order = np.arange(len(starts), len(order)), order[len(starts) :]
        return row_type, self._pairs.searchsorted(pair[order]), next_state[order], reward[order]

    def _add_pairs(self, row_type: Ints, cell: Ints, next_state: Ints, next_state_reward: Floats) -> None:
        data, rewards, index = self._data, self._data.rewards, np.arange(len(self._pairs))
        is_logged, discount = rewards.bounds is not None, data.arguments.discount
        base = np.zeros(len(index)) if is_logged else rewards.base[self._pairs]
        low, high = (base + bound for bound in rewards.bounds or (0, 0))
        sets = rewards.support_sets.sets
        used_sets, support = np.unique(rewards.support_sets.set_index[self._pairs], return_inverse=True)
        owner, entry = expand_ranges(sets.offsets[used_sets], sets.sizes[used_sets])
        is_possible = ~data.space.is_unobserved[sets.state[entry]]
        owner, entry = owner[is_possible], entry[is_possible]
        state, entry_reward = sets.state[entry], sets.next_state_reward[entry]
        self._add_supports(owner, state, entry_reward)
        if not self.is_censored:
            self._add_cells(index, support, discount, True, low, high)
            self.atoms.append((cell, next_state, row_type, base[cell] + next_state_reward, is_logged))
            return

        # A censored row shows whether the episode terminated only in a log that can terminate.
        is_terminal = data.space.terminal & data.statistics.censored_is_nonterminal
        continuation = self._add_nodes(len(index) + index)
        lowest, highest = np.full(len(used_sets), np.inf), np.full(len(used_sets), -np.inf)
        terminal_owner, terminal_reward = owner[is_terminal[state]], entry_reward[is_terminal[state]]
        np.minimum.at(lowest, terminal_owner, terminal_reward)
        np.maximum.at(highest, terminal_owner, terminal_reward)
        can_end, terminal_node = np.isfinite(lowest)[support], int(is_terminal.argmax())
        entries: list[_Part] = [
            (index[can_end], terminal_node, r[support[can_end]]) for r in (lowest, highest)
        ]
        first_support = self._add_supports(*_concatenate([(index, continuation, 0.0), *entries]))
        self._add_cells(index, first_support + index, 1.0, False, low, high)
        self._add_cells(index, support, discount, True, 0.0, 0.0)
        is_observed = next_state != NO_SUCCESSOR
        ends = is_observed & is_terminal[next_state]
        node = np.where(ends, next_state, continuation[cell])
        self.atoms.append((cell, node, row_type, base[cell] + ends * next_state_reward, is_logged))
        continuing = len(index) + cell, next_state, row_type, next_state_reward
        self.atoms.append((*(column[is_observed & ~ends] for column in continuing), False))

    def _add_unspecified_states(self) -> None:
        """Add one cell without data for the states where a policy has no action."""
        data, states = self._data, np.flatnonzero(~self._data.space.is_unobserved)
        self._unspecified_cell = self._cell_count
        support = self._add_supports(np.zeros_like(states), states, np.zeros(len(states)))
        reward_range = data.rewards.compute_range(data.required_pair_mask)
        self._add_cells(np.array([len(self._pairs)]), support, data.arguments.discount, True, *reward_range)

    def _add_start(self) -> Floats:
        """Return the objective's weight on each node."""
        data, weights = self._data, self._data.initial_weights
        if not data.estimates_start:
            return np.pad(weights, (0, self.node_count - len(weights)))
        starts = np.flatnonzero(weights)
        states = np.flatnonzero((weights > 0) | ~(data.space.terminal | data.space.is_unobserved))
        self.atoms.append((self._cell_count, starts, np.arange(len(starts)), 0.0, False))
        self._add_nodes(np.array([self._cell_count]))
        support = self._add_supports(np.zeros_like(states), states, np.zeros(len(states)))
        self._add_cells(np.array([len(self._pairs) + 1]), support, 1.0, False, 0.0, 0.0)
        return np.eye(1, self.node_count, self.node_count - 1)[0]

    def _add_cells(self, group: Ints, *columns: Floats | Ints | float) -> None:
        self.cells.append((group, *columns))
        self._cell_count += len(group)

    def _add_nodes(self, cells: Ints) -> Ints:
        """Add a node whose value is each cell's mean."""
        self._auxiliary_cells.append(cells)
        self.node_count += len(cells)
        return np.arange(self.node_count - len(cells), self.node_count)

    def _add_supports(self, owner: Ints, node: Ints, reward: Floats) -> int:
        """Add the support sets 0 … max(owner), and return the index of the first."""
        first, order = self._support_count, np.argsort(owner, kind="stable")
        self.supports.append(Supports(first + owner[order], node[order], reward[order]))
        self._support_count += int(owner.max()) + 1
        return first

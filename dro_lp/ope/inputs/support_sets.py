"""The `possible` argument as support sets of next states, shared between state-action pairs."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets, expand_ranges
from dro_lp.core.errors import InputError
from dro_lp.io.lookup_table import LookupTable
from dro_lp.ope.inputs.coercion import (
    Function,
    TabularInput,
    check_call_count,
    format_source,
    map_labels_to_floats,
)
from dro_lp.ope.inputs.state_space import NO_BASE_STATE, StateSpace
from dro_lp.ope.inputs.statistics import TransitionStatistics
from dro_lp.ope.robust_mdp import SupportSets

NO_SUPPORT_SET = -1


@dataclass(frozen=True, eq=False)
class PairSupports:
    """`sets`, each sorted by state, and the `set_index` of each flat pair, or `NO_SUPPORT_SET`."""

    sets: SupportSets
    set_index: Ints

    def find_entries(self, pair: Ints, state: Ints) -> Ints:
        """Return the entry of each `state` in the support set of its `pair`, or −1."""
        keys = self.sets.set_index * len(self.set_index) + self.sets.state
        return find_sorted(keys, self.set_index[pair] * len(self.set_index) + state)

    def copy_for_pairs(self, pairs: Ints) -> PairSupports:
        """Give each of `pairs` its own copy of its set, and the other pairs none."""
        sizes = self.sets.sizes[self.set_index[pairs]]
        _, entry = expand_ranges(self.sets.offsets[self.set_index[pairs]], sizes)
        set_index = np.full(len(self.set_index), NO_SUPPORT_SET)
        set_index[pairs] = np.arange(len(pairs))
        return PairSupports(_build_sets(sizes, self.sets.state[entry], self.sets.discount[0]), set_index)

    def with_next_state_reward(self, reward: Floats) -> PairSupports:
        return replace(self, sets=replace(self.sets, next_state_reward=reward))

    def deduplicate(self) -> PairSupports:
        """Merge equal sets. The size of the compact LP depends on the number of distinct sets."""
        sets = self.sets
        first_index: dict[bytes, int] = {}
        entries = np.column_stack((sets.state, sets.next_state_reward)).tobytes()
        offsets = (16 * sets.offsets).tolist()
        first = [first_index.setdefault(entries[i:j], k) for k, (i, j) in enumerate(pairwise(offsets))]
        kept, new_index = np.unique(first, return_inverse=True)
        _, entry = expand_ranges(sets.offsets[kept], sets.sizes[kept])
        distinct = _build_sets(sets.sizes[kept], sets.state[entry], sets.discount[0])
        distinct = replace(distinct, next_state_reward=sets.next_state_reward[entry])
        return PairSupports(distinct, np.append(new_index, NO_SUPPORT_SET)[self.set_index])


def find_sorted(keys: Ints, queries: Ints) -> Ints:
    """Return the index of each query in the sorted `keys`, or −1."""
    index = keys.searchsorted(queries)
    return np.where(np.append(keys, -1)[index] == queries, index, -1)


def _build_sets(sizes: Ints, state: Ints, discount: float) -> SupportSets:
    return SupportSets(compute_offsets(sizes), state, np.zeros(len(state)), np.full(len(sizes), discount))


def build_support_sets(
    possible: TabularInput | None,
    space: StateSpace,
    statistics: TransitionStatistics,
    required_pair_mask: Bools,
    discount: float,
) -> PairSupports:
    """An absorbing copy is possible where its base state is. END and ELSEWHERE are always possible."""
    state_count, action_count = space.shape
    pair_count, is_logged = state_count * action_count, statistics.row_counts > 0
    if possible is None:
        sets = _build_sets(np.array([state_count]), np.arange(state_count), discount)
        return PairSupports(sets, np.zeros(pair_count, np.intp))
    if callable(possible):
        group_index, group, next_state = _call_predicate(possible, space, required_pair_mask | is_logged)
    else:
        assert isinstance(possible, LookupTable)
        group_index, group, next_state = _index_table(possible, space)

    named_count, base_state = len(space.named), space.base_state_index
    copies = named_count + np.flatnonzero(base_state[named_count:] != NO_BASE_STATE)
    copy_index = np.full(named_count, -1)
    copy_index[base_state[copies]] = copies
    has_copy = copy_index[next_state] >= 0
    keys = [group * state_count + next_state, (group * state_count + copy_index[next_state])[has_copy]]
    used_groups = np.union1d(group, group_index[is_logged])
    keys += [used_groups * state_count + state for state in np.flatnonzero(base_state == NO_BASE_STATE)]
    if space.is_unobserved.any():
        group_index[-action_count:] = pair_count
        keys.append(pair_count * state_count + np.arange(state_count))
    group, state = np.divmod(np.unique(np.concatenate(keys)), state_count)
    groups, sizes = np.unique(group, return_counts=True)
    supports = PairSupports(_build_sets(sizes, state, discount), find_sorted(groups, group_index))

    observed = statistics.observed
    excluded = np.flatnonzero(supports.find_entries(statistics.pair, observed.next_state) < 0)
    if len(excluded):
        first = excluded[0]
        raise InputError(
            f"The log contradicts {format_source('possible', possible)}: "
            f"{space.format_pair(int(statistics.pair[first]))} leads to "
            f"{space.states[observed.next_state[first]]!r} in {observed.count[first]:g} row(s), and "
            f"{len(excluded):,} logged transition(s) are excluded in total. Allow them, or correct the log."
        )
    return supports.deduplicate() if len(sizes) else supports


def _call_predicate(possible: Function, space: StateSpace, pair_mask: Bools) -> tuple[Ints, Ints, Ints]:
    """Return the same arrays as `_index_table`, with one group for each pair."""
    named, action_count = space.named, len(space.actions)
    pairs = np.flatnonzero(pair_mask[: len(named) * action_count])
    check_call_count("possible", len(pairs) * len(named))
    pair, next_state = np.repeat(pairs, len(named)), np.tile(np.arange(len(named)), len(pairs))
    labels = named.take(pair // action_count), space.actions.take(pair % action_count), named.take(next_state)
    is_possible = map_labels_to_floats("possible", possible, *labels) != 0
    return np.arange(len(pair_mask)), pair[is_possible], next_state[is_possible]


def _index_table(possible: LookupTable, space: StateSpace) -> tuple[Ints, Ints, Ints]:
    """Return the group of each flat pair, and the group and next state of each possible transition."""
    if "next_state" not in possible.keys:
        raise InputError("possible must give the next states: {state: {action: [next states]}}.")
    state_count, action_count = space.shape
    next_state = space.named.find_indices(possible.keys["next_state"])
    group, group_index = np.zeros_like(next_state), np.zeros(space.shape, np.intp)
    is_kept = (possible.values != 0) & (next_state >= 0)
    if "state" in possible.keys:
        state = space.named.find_indices(possible.keys["state"])
        is_kept &= state >= 0
        group += state * action_count
        group_index += np.arange(state_count)[:, None] * action_count
    if "action" in possible.keys:
        group += space.actions.find_indices(possible.keys["action"])
        group_index += np.arange(action_count)
    return group_index.ravel(), group[is_kept], next_state[is_kept]

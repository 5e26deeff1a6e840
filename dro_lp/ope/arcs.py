"""The transport arcs of a robust MDP: every (atom, pair, destination) with its cost."""

from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, expand_ranges
from dro_lp.ope.robust_mdp import NO_SOURCE, RobustMDP

BEST = -1


@dataclass(frozen=True, eq=False)
class TransportArcs:
    """Parallel arrays, sorted by atom and then by cost.

    The destination `BEST`, with next-state reward 0, denotes the best state in the pair's support set.
    """

    atom: Ints
    pair: Ints
    destination: Ints
    next_state_reward: Floats
    cost: Floats

    def take(self, index: Ints) -> TransportArcs:
        return TransportArcs(*(column[index] for column in vars(self).values()))


def _list_atom_pairs(mdp: RobustMDP, bound_type: str, atom_mask: Bools | None) -> tuple[Ints, Ints, Floats]:
    """Return (atom, pair, fixed cost) for each selected atom's own pair and its alternative arcs."""
    atoms, alternatives = mdp.atoms, mdp.alternative_arcs
    atom = np.arange(len(atoms.pair)) if atom_mask is None else np.flatnonzero(atom_mask)
    selected = slice(None) if atom_mask is None else atom_mask[alternatives.atom]
    return (
        np.concatenate((atom, alternatives.atom[selected])),
        np.concatenate((atoms.pair[atom], alternatives.pair[selected])),
        np.concatenate((np.zeros(len(atom)), alternatives.fixed_cost[bound_type][selected])),
    )


def _has_uniform_cost(mdp: RobustMDP, atom: Ints) -> Bools:
    return (mdp.atoms.source[atom] == NO_SOURCE) | (mdp.cost is None)


def count_arcs(mdp: RobustMDP, compact: bool, atom_mask: Bools | None = None) -> int:
    """Return an upper bound on the length of `list_arcs`, without allocating the arcs."""
    atom, pair, _ = _list_atom_pairs(mdp, "upper", atom_mask)
    sizes = mdp.support_sets.sizes[mdp.pairs.support_set[pair]]
    return int(np.where(compact & _has_uniform_cost(mdp, atom), np.minimum(sizes, 2), sizes).sum())


def list_arcs(
    mdp: RobustMDP, bound_type: str, compact: bool, atom_mask: Bools | None = None
) -> TransportArcs:
    """List the arcs of the atoms in `atom_mask`, or of all atoms.

    If every destination except the source has the same cost, only the best one can be optimal. With
    `compact`, such an atom has one arc to its source and one to `BEST`.
    """
    atoms, sets = mdp.atoms, mdp.support_sets
    atom, pair, fixed_cost = _list_atom_pairs(mdp, bound_type, atom_mask)
    support_set, source = mdp.pairs.support_set[pair], atoms.source[atom]
    is_compact = compact & _has_uniform_cost(mdp, atom) & (sets.sizes[support_set] > 1)

    expanded = np.flatnonzero(~is_compact)
    group_index, entry = expand_ranges(sets.offsets[support_set[expanded]], sets.sizes[support_set[expanded]])
    expanded = expanded[group_index]
    distance = np.zeros(len(expanded))
    observed = np.flatnonzero(source[expanded] != NO_SOURCE)
    tail, head = source[expanded[observed]], sets.state[entry[observed]]
    distance[observed] = tail != head if mdp.cost is None else mdp.cost.compute_pairs(tail, head)

    to_best = np.flatnonzero(is_compact)
    to_source = to_best[source[to_best] != NO_SOURCE]
    is_alternative = pair[to_source] != atoms.pair[atom[to_source]]
    if is_alternative.any():
        # The support set of another action may exclude the source.
        keys = sets.set_index * mdp.state_count + sets.state
        is_allowed = np.isin(support_set[to_source] * mdp.state_count + source[to_source], keys)
        to_source = to_source[~is_alternative | is_allowed]

    row = np.concatenate((to_source, expanded, to_best))
    destination = np.concatenate((source[to_source], sets.state[entry], np.full(len(to_best), BEST)))
    rewards = atoms.next_state_reward[atom[to_source]], sets.next_state_reward[entry], np.zeros(len(to_best))
    distance = np.concatenate((np.zeros(len(to_source)), distance, source[to_best] != NO_SOURCE))
    arcs = TransportArcs(
        atom[row], pair[row], destination, np.concatenate(rewards), fixed_cost[row] + distance
    )
    return arcs.take(np.lexsort((arcs.cost, arcs.atom)))


def count_lp_rows(mdp: RobustMDP, compact: bool) -> int:
    """Return the approximate number of rows of the value LP."""
    return (count_arcs(mdp, compact) + compact * len(mdp.support_sets.state)) * (mdp.horizon or 1)

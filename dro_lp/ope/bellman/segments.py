"""Compute the upper concave envelope of (transport cost, weighted target) for each atom.

Segment slopes decrease along an envelope, so the inner problem of the robust Bellman operator is a fractional
knapsack over the segments. Each class finds them for one kind of atom. Targets are signed, so that both
bounds maximise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dro_lp.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    expand_ranges,
    find_run_starts,
    sum_by_group,
)
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.validation import check_limit
from dro_lp.ope.arcs import BEST, count_arcs, list_arcs
from dro_lp.ope.bellman.kernel import Flows
from dro_lp.ope.robust_mdp import SIGN, RobustMDP, SupportSets
from dro_lp.transport.concave_envelope import compute_envelopes, compute_upper_hulls
from dro_lp.transport.cost import Cost
from dro_lp.transport.knapsack import Knapsacks
from dro_lp.transport.pareto_frontier import ParetoFrontier

MAX_ARCS = MAX_ARRAY_ENTRIES // 4
# If a budget ends exactly on a breakpoint, the next segment determines the multiplier. Pruning must keep it.
_BUDGET_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Segments:
    """Knapsack items, each with its atom's pair. `build_flows(item, fraction)` applies a selection."""

    pair: Ints
    cost: Floats
    compute_slopes: Callable[[Ints], Floats]
    build_flows: Callable[[Ints, Floats], Flows]


def concatenate_segments(parts: Sequence[Segments]) -> Segments:
    """The slopes of the first part are still computed on demand."""
    if len(parts) == 1:
        return parts[0]
    offsets = compute_offsets(np.array([len(part.cost) for part in parts])).tolist()
    slope = np.concatenate([[0], *(part.compute_slopes(np.arange(len(part.cost))) for part in parts[1:])])

    def compute_slopes(item: Ints) -> Floats:
        listed = slope.take(item - (offsets[1] - 1), mode="clip")
        is_first = item < offsets[1]
        return np.where(is_first, parts[0].compute_slopes(item * is_first), listed) if offsets[1] else listed

    def build_flows(item: Ints, fraction: Floats) -> Flows:
        masks = [(item >= offsets[k]) & (item < offsets[k + 1]) for k in range(len(parts))]
        flows = [parts[k].build_flows(item[x] - offsets[k], fraction[x]) for k, x in enumerate(masks)]
        return Flows.concatenate(flows)

    pair, cost = np.concatenate([x.pair for x in parts]), np.concatenate([x.cost for x in parts])
    return Segments(pair, cost, compute_slopes, build_flows)


class SignedTargets:
    """The signed `next_state_reward + discount · v` of every support-set entry, and each set's maximum."""

    def __init__(self, sets: SupportSets, values: Floats, sign: float) -> None:
        self.sets, self.sign, self.values = sets, sign, sign * values
        self.by_entry = sign * sets.next_state_reward + sets.entry_discount * self.values.take(sets.state)
        self.best = np.maximum.reduceat(self.by_entry, sets.offsets[:-1])

    @cached_property
    def best_entry(self) -> Ints:
        ties = np.flatnonzero(self.by_entry == self.best.take(self.sets.set_index))
        return ties[self.sets.set_index[ties].searchsorted(np.arange(len(self.best)))]


@dataclass(frozen=True)
class DiscreteSegments:
    """Observed atoms under the 0/1 metric. Each has one segment: to the best destination, at cost 1."""

    mdp: RobustMDP

    def compute_segments(self, targets: SignedTargets, budget: Floats) -> Segments:
        mdp, atoms, sets = self.mdp, self.mdp.atoms, self.mdp.support_sets

        def get_support_sets(pair: Ints) -> Ints | int:
            return mdp.pairs.support_set.take(pair) if len(sets.sizes) > 1 else 0

        def compute_slopes(atom: Ints) -> Floats:
            pair, source = atoms.pair.take(atom, mode="clip"), atoms.source.take(atom, mode="clip")
            slope = targets.values.take(source)
            support_set = get_support_sets(pair)
            slope *= -sets.discount.take(support_set)
            if mdp.has_next_state_rewards:
                slope -= targets.sign * atoms.next_state_reward[atom]
            slope += targets.best.take(support_set)
            slope *= mdp.pairs.weight.take(pair)
            return slope

        def build_flows(atom: Ints, fraction: Floats) -> Flows:
            pair, mass = atoms.pair.take(atom), fraction * atoms.mass.take(atom)
            entry = targets.best_entry.take(get_support_sets(pair))
            destination: Ints = np.full(len(atom), sets.state[entry], np.int32)
            reward: Floats = np.broadcast_to(sets.next_state_reward[entry], len(atom))
            return Flows(atom, pair, destination, reward, mass, 1 - fraction)

        observed = slice(atoms.observed_count)
        return Segments(atoms.pair[observed], atoms.mass[observed], compute_slopes, build_flows)


class EnumeratedSegments:
    """Atoms with few arcs, which are listed once. An arc below the envelope gets slope 0."""

    def __init__(self, mdp: RobustMDP, bound_type: str, atom_mask: Bools) -> None:
        _check_arc_count(count_arcs(mdp, True, atom_mask))
        self.mdp, self.arcs = mdp, list_arcs(mdp, bound_type, True, atom_mask)
        arcs, first = self.arcs, find_run_starts(self.arcs.atom)
        self.rank = expand_ranges(np.zeros_like(first), np.diff(first, append=len(arcs.atom)))[1]
        self.support_set, self.weight = mdp.pairs.support_set[arcs.pair], mdp.pairs.weight[arcs.pair]
        self.reward = SIGN[bound_type] * (mdp.pairs.reward[bound_type][arcs.pair] + arcs.next_state_reward)
        self.discount, self.is_best = mdp.support_sets.discount[self.support_set], arcs.destination == BEST
        self.own_pair, self.mass = mdp.atoms.pair[arcs.atom], mdp.atoms.mass[arcs.atom]
        self.depends_on_values = bool(self.discount[self.rank > 0].any())
        self._envelopes: tuple[Ints, Bools, Floats, Floats] | None = None

    def compute_segments(self, targets: SignedTargets, budget: Floats) -> Segments:
        arcs, sets = self.arcs, self.mdp.support_sets
        if self._envelopes is None or self.depends_on_values:
            self._envelopes = self._compute_envelopes(targets)
        vertex_arc, is_first, slope, cost = self._envelopes

        def build_flows(item: Ints, fraction: Floats) -> Flows:
            vertex, vertex_fraction = _distribute_mass(is_first, vertex_arc.searchsorted(item), fraction)
            arc = vertex_arc[vertex]
            is_best, entry = self.is_best[arc], targets.best_entry[self.support_set[arc]]
            destination = np.where(is_best, sets.state[entry], arcs.destination[arc])
            reward = np.where(is_best, sets.next_state_reward[entry], arcs.next_state_reward[arc])
            mass = vertex_fraction * self.mass[arc]
            return Flows(arcs.atom[arc], arcs.pair[arc], destination, reward, mass, np.zeros(len(arc)))

        return Segments(self.own_pair, cost, slope.take, build_flows)

    def _compute_envelopes(self, targets: SignedTargets) -> tuple[Ints, Bools, Floats, Floats]:
        """Return the vertex arcs, which of them start an envelope, and every arc's slope and cost."""
        next_value = self.discount * targets.values[self.arcs.destination]
        next_value = np.where(self.is_best, targets.best[self.support_set], next_value)
        target = self.weight * (self.reward + next_value)
        running_max, stride, max_rank = target.copy(), 1, self.rank.max()
        while stride < max_rank:
            earlier = np.where(self.rank[stride:] >= stride, running_max[:-stride], -np.inf)
            running_max[stride:] = np.maximum(running_max[stride:], earlier)
            stride *= 2
        is_undominated = self.rank == 0
        is_undominated[1:] |= target[1:] > running_max[:-1]
        arc: Ints = np.flatnonzero(is_undominated)
        atom, cost = self.arcs.atom[arc], self.arcs.cost[arc]
        arc = arc[np.append((atom[1:] != atom[:-1]) | (cost[1:] > cost[:-1]), True)]
        first = find_run_starts(self.arcs.atom[arc])
        frontier = ParetoFrontier(first, np.append(first, len(arc)), arc, self.arcs.cost[arc])
        hull = compute_upper_hulls(frontier, target)
        arc, (slope, cost) = hull.destination_index, np.zeros((2, len(target)))
        is_first, slope[arc], cost[arc] = _compute_segments(hull.slope, hull.cost)
        return arc, is_first, slope, cost * self.mass


class SharedEnvelopeSegments:
    """Observed atoms of one large support set under a metric. Atoms with one source share an envelope.

    With `by_pair`, the segments include all that one pair could select with its state's whole budget.
    """

    def __init__(self, mdp: RobustMDP, cost: Cost, atom: Ints, by_pair: bool) -> None:
        self.mdp, self.cost, self.atom = mdp, cost, atom
        self.pair, self.mass, source = mdp.atoms.pair[atom], mdp.atoms.mass[atom], mdp.atoms.source[atom]
        self.weight, self.state = mdp.pairs.weight[self.pair], mdp.pairs.state[self.pair]
        support_set = mdp.pairs.support_set[self.pair[0]]
        self.entries = slice(*mdp.support_sets.offsets[support_set : support_set + 2])
        is_source = np.bincount(source) > 0
        self.sources, self.source_index = np.flatnonzero(is_source), (is_source.cumsum() - 1)[source]
        first = find_run_starts(self.pair if by_pair else self.state)
        self.group_state, self.knapsacks = self.state[first], Knapsacks(np.append(first, len(atom)))

    def compute_segments(self, targets: SignedTargets, budget: Floats) -> Segments:
        sets, source_index, budget = self.mdp.support_sets, self.source_index, _BUDGET_SLACK * budget
        destinations, next_state_reward = sets.state[self.entries], sets.next_state_reward[self.entries]
        max_cost, source_max_cost = budget[self.state] / self.mass, np.zeros(len(self.sources))
        np.maximum.at(source_max_cost, source_index, max_cost)
        values = targets.by_entry[self.entries]
        hull = compute_envelopes(self.cost, self.sources, destinations, values, source_max_cost)
        is_first, slope, cost = _compute_segments(hull.slope, hull.cost)

        # Later segments only add competition, so an atom that loses among the first segments never moves.
        second = hull.offsets[:-1] + (hull.sizes > 1)
        first_slope = slope[second].take(source_index) * self.weight
        first_cost = cost[second].take(source_index) * self.mass
        may_move = (destinations[hull.destination_index[is_first]] != self.sources).take(source_index)
        selection = self.knapsacks.solve(first_slope.take, first_cost, budget[self.group_state])
        may_move[selection.item] = True
        candidate = np.flatnonzero(may_move)

        # Truncate each atom's envelope at the first vertex that its state's whole budget cannot reach.
        span, source = 2 * hull.cost.max() or 1.0, source_index[candidate]
        sort_key = np.repeat(np.arange(len(self.sources)), hull.sizes) + hull.cost / span
        stop = sort_key.searchsorted(source + np.minimum(max_cost[candidate] / span, 0.75), side="right")
        sizes = np.minimum(stop + 1, hull.offsets[source + 1]) - hull.offsets[source]
        _check_arc_count(sizes.sum())
        group_index, vertex = expand_ranges(hull.offsets[source], sizes)
        item_atom = candidate[group_index]

        def build_flows(item: Ints, fraction: Floats) -> Flows:
            reached, reached_fraction = _distribute_mass(is_first[vertex], item, fraction)
            atom, entry = item_atom[reached], hull.destination_index[vertex[reached]]
            is_moved = destinations[entry] != self.sources[source_index[atom]]
            remaining = sum_by_group(group_index[reached], reached_fraction * ~is_moved, len(sizes))
            atom, entry = atom[is_moved], entry[is_moved]
            remaining = remaining[group_index[reached[is_moved]]]
            mass, reward = reached_fraction[is_moved] * self.mass[atom], next_state_reward[entry]
            return Flows(self.atom[atom], self.pair[atom], destinations[entry], reward, mass, remaining)

        slopes, costs = slope[vertex] * self.weight[item_atom], cost[vertex] * self.mass[item_atom]
        return Segments(self.pair[item_atom], costs, slopes.take, build_flows)


def _check_arc_count(arc_count: int) -> None:
    hint = 'Use metric="discrete" or a smaller radius, or exclude transitions with possible=.'
    check_limit("The number of transport arcs", arc_count, MAX_ARCS, hint)


def _compute_segments(slope: Floats, cost: Floats) -> tuple[Bools, Floats, Floats]:
    """Return, by vertex: whether it starts an envelope, and the slope and cost of the segment to it."""
    is_first = np.isinf(slope)
    index = np.arange(len(slope))
    rank = index - np.maximum.accumulate(index * is_first)
    # Slopes must still decrease strictly after weighting, or segments could be selected out of order.
    slope = np.where(is_first, 0, slope) * (1 - 1e-15 * rank)
    return is_first, slope, np.where(is_first, 0, cost - cost[index - 1])


def _distribute_mass(is_first: Bools, selected: Ints, fraction: Floats) -> tuple[Ints, Floats]:
    """Return the vertices that hold mass after selecting these segments, and the fraction at each."""
    at_vertex = is_first.astype(float)
    at_vertex[selected] = fraction
    at_vertex[selected - 1] -= fraction
    reached = np.flatnonzero(at_vertex > 0)
    return reached, at_vertex[reached]

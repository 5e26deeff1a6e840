"""The inner maximum of the dual: max over a support set of weight · target(x) − λ · d(source, x)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.ope.certificate.box_tree import FAN_OUT
from dro_lp.ope.certificate.metric import Metric

_BLOCK_COMPARISONS = 2**16
# A bound on a box costs about as much as this many comparisons in a dense block.
_BOX_COST = 8
_MAX_TREE_DIMENSION = 4
_TREE_QUERIES = 2048


class Queries(NamedTuple):
    """`incumbent` is a value that is known to be attained, so only larger ones need to be found."""

    support_set: Ints
    source: Ints
    weight: Floats
    multiplier: Floats
    incumbent: Floats


class Destinations:
    """The entries of all support sets. Set k has the entries `offsets[k]:offsets[k + 1]`, sorted by state."""

    def __init__(self, offsets: Ints, state: Ints, state_count: int) -> None:
        self.offsets, self.state, self._state_count = offsets, state, state_count
        self.sizes = np.diff(offsets)
        self.support_set = np.repeat(np.arange(len(self.sizes)), self.sizes)

    def find_entries(self, support_set: Ints, state: Ints) -> Ints:
        """Return the entry of each state in its set, or −1. A set of consecutive states needs no search."""
        first = self.offsets[:-1]
        entry = ((first - self.state[first]).take(support_set) + state).clip(0, len(self.state) - 1)
        is_found = (self.state.take(entry) == state) & (self.support_set.take(entry) == support_set)
        if len(missed := np.flatnonzero(~is_found)):
            keys = self.support_set * self._state_count + self.state
            expected = support_set[missed] * self._state_count + state[missed]
            index = keys.searchsorted(expected).clip(max=len(keys) - 1)
            entry[missed] = np.where(keys[index] == expected, index, -1)
        return entry

    def compute_maxima(self, targets: Floats) -> Floats:
        return np.maximum.reduceat(targets[: len(self.state)], self.offsets[:-1])


class Search:
    """Answers queries exactly until `comparisons_left` runs out. It then has answered a random sample."""

    def __init__(self, metric: Metric, destinations: Destinations, comparison_limit: float) -> None:
        self._metric, self._destinations = metric, destinations
        self.comparisons_left, self.query_count, self.skipped_count = comparison_limit, 0, 0

    def maximize(self, targets: Floats, queries: Queries, reserve: float = 0) -> Floats:
        """`targets` is indexed by entry. `reserve` comparisons are left for a later call."""
        bound = queries.weight * self._destinations.compute_maxima(targets)[queries.support_set]
        if self._metric.is_discrete:
            entry = self._destinations.find_entries(queries.support_set, queries.source)
            at_source = np.where(entry < 0, -np.inf, queries.weight * targets[entry])
            return np.maximum.reduce((queries.incumbent, at_source, bound - queries.multiplier))
        maxima = queries.incumbent.copy()
        index: Ints = np.flatnonzero(bound > queries.incumbent)
        self.query_count += len(maxima)
        tasks = list(self._split_queries(targets, queries, np.random.default_rng(0).permutation(index)))
        for task_index in np.random.default_rng(0).permutation(len(tasks)):
            solve, index = tasks[task_index]
            if self.comparisons_left > reserve:
                with np.errstate(over="ignore"):
                    found: Floats = solve(Queries._make(x[index] for x in queries))
                maxima[index] = np.maximum(maxima[index], found)
            else:
                self.skipped_count += len(index)
        return maxima

    def _split_queries(
        self, targets: Floats, queries: Queries, index: Ints
    ) -> Iterator[tuple[Callable[[Queries], Floats], Ints]]:
        """Yield batches of queries, each with the algorithm that suits its support sets."""
        sizes, support_set, metric = self._destinations.sizes, queries.support_set[index], self._metric
        work = np.bincount(support_set, minlength=len(sizes)) * sizes
        is_dense = work[support_set] > _BLOCK_COMPARISONS // 16
        sparse = index[~is_dense]
        batch = np.cumsum(sizes[support_set[~is_dense]]) // _BLOCK_COMPARISONS
        for part in np.split(sparse, np.flatnonzero(np.diff(batch)) + 1) if len(sparse) else []:
            yield partial(self._search_entries, targets), part

        dense = index[is_dense][np.argsort(support_set[is_dense], kind="stable")]
        set_indices, starts = np.unique(queries.support_set[dense], return_index=True)
        for set_index, group in zip(set_indices, np.split(dense, starts)[1:], strict=True):
            entries = slice(*self._destinations.offsets[set_index : set_index + 2])
            states, dimension = self._destinations.state[entries], metric.points.shape[1]
            solve: Callable[[Queries], Floats] = partial(self._search_block, states, targets[entries])
            size = max(8, _BLOCK_COMPARISONS // len(states))
            is_large = min(len(states), len(group)) > 200 * dimension
            if metric.norm and dimension <= _MAX_TREE_DIMENSION and is_large:
                maxima = metric.tree.compute_maxima(metric.base_index[states], targets[entries])
                solve, size = partial(self._search_tree, states, targets[entries], maxima), _TREE_QUERIES
            yield from ((solve, group[start : start + size]) for start in range(0, len(group), size))

    def _search_entries(self, targets: Floats, queries: Queries) -> Floats:
        sizes = self._destinations.sizes[queries.support_set]
        starts, query = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        entry = np.arange(len(query)) + (self._destinations.offsets[queries.support_set] - starts)[query]
        distance = self._metric.compute_pairs(queries.source[query], self._destinations.state[entry])
        self.comparisons_left -= len(entry)
        scores = queries.weight[query] * targets[entry] - queries.multiplier[query] * distance
        return np.maximum.reduceat(scores, starts)

    def _search_block(self, states: Ints, targets: Floats, queries: Queries) -> Floats:
        scores = self._metric.compute_block(queries.source, states)
        scores *= -queries.multiplier[:, None]
        scores += queries.weight[:, None] * targets
        self.comparisons_left -= scores.size
        return scores.max(axis=1)

    def _search_tree(
        self, states: Ints, targets: Floats, node_maxima: list[Floats], queries: Queries
    ) -> Floats:
        """Branch and bound: a box's largest target, less its priced distance, bounds all of its points."""
        metric, tree, maxima = self._metric, self._metric.tree, queries.incumbent.copy()
        if len(entry := np.flatnonzero(metric.base_index[states] < 0)):
            maxima = np.maximum(maxima, self._search_block(states[entry], targets[entry], queries))
        base_index = metric.base_index[queries.source]
        if len(query := np.flatnonzero(base_index < 0)):
            score = queries.weight[query] * targets.max() - queries.multiplier[query] * metric.diameter
            maxima[query] = np.maximum(maxima[query], score)
        points, query = metric.points[base_index].T, np.flatnonzero(base_index >= 0)
        stack = [(0, query, np.zeros(len(query), np.intp))]
        while stack:
            level, query, parent = stack.pop()
            point = points.take(query, axis=1)[:, None]
            low, high = tree.low[level].take(parent, axis=2), tree.high[level].take(parent, axis=2)
            gaps = np.maximum(low - point, point - high)
            bound = queries.weight[query] * node_maxima[level].take(parent, axis=1)
            bound -= queries.multiplier[query] * metric.measure(gaps.clip(0, None, out=gaps))
            self.comparisons_left -= _BOX_COST * bound.size
            if level == len(node_maxima) - 1:
                np.maximum.at(maxima, query, bound.max(axis=0))
                continue
            child, row = np.nonzero(bound > maxima[query])
            query, node = query[row], parent[row] * FAN_OUT + child
            step = _BLOCK_COMPARISONS // _BOX_COST
            stack += [(level + 1, query[i : i + step], node[i : i + step]) for i in range(0, len(node), step)]
        return maxima

"""A sparse graph whose paths are at most twice as long as the 1-norm distances."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints

STRETCH = 2


def build_greedy_spanner(points: Floats) -> Ints:
    """Visit the pairs by increasing distance, and add an edge where the shortest path exceeds the stretch."""
    from scipy.spatial.distance import pdist

    length = pdist(points, "cityblock")
    order = np.argsort(length, kind="stable")
    first, second = np.triu_indices(len(points), 1)
    path = np.full((len(points), len(points)), np.inf)
    np.fill_diagonal(path, 0)
    edges = []
    for start in range(0, len(order), len(points)):
        pairs = order[start : start + len(points)]
        for pair in pairs[path[first[pairs], second[pairs]] > STRETCH * length[pairs]].tolist():
            a, b, step = first[pair], second[pair], length[pair]
            if path[a, b] > STRETCH * step:
                edges.append((a, b))
                _add_edge(path, a, b, step)
    return np.array(edges, np.intp).reshape(-1, 2)


def _add_edge(path: Floats, a: int, b: int, length: float) -> None:
    """Update the shortest paths. Only one from a's side to b's side can get shorter."""
    from_a: Floats = path[a]
    from_b: Floats = path[b]
    near_a, near_b = np.flatnonzero(from_a + length < from_b), np.flatnonzero(from_b + length < from_a)
    block = np.ix_(near_a, near_b)
    current: Floats = path[block]
    via_edge: Floats = from_a[near_a, None] + length + from_b[near_b]
    shortest: Floats = np.minimum(current, via_edge)
    path[block] = path.T[block] = shortest

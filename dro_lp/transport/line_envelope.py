"""Concave envelopes on a line, in time nearly linear in their total size.

The increasing upper hull of the destinations to the right of a given one is a chain: that destination, then
the hull of its successor. One monotone-stack pass finds every successor, and likewise to the left. Gift
wrapping then merges an origin's two chains, taking the steeper of the two tangents at each step.
"""

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets


class LineHulls:
    """Chains over K sorted coordinates. From coordinate k, node k leads right and node 2K − 1 − k left."""

    def __init__(self, coordinates: Floats, values: Floats, value_order: Ints) -> None:
        self.coordinates, unique_indices = np.unique(coordinates[value_order], return_index=True)
        self.destination_index = np.concatenate(
            (value_order[unique_indices], value_order[unique_indices[::-1]])
        )
        self.signed_coordinates = np.concatenate((self.coordinates, -self.coordinates[::-1]))
        self.value = values[self.destination_index]
        x, y, count = self.signed_coordinates.tolist(), self.value.tolist(), len(unique_indices)
        successor, slope = list(range(2 * count)), [0.0] * (2 * count)
        for node in (*range(count - 2, -1, -1), *range(2 * count - 2, count - 1, -1)):
            candidate = node + 1
            while (
                (segment_slope := (y[candidate] - y[node]) / (x[candidate] - x[node])) <= slope[candidate] > 0
            ):
                candidate = successor[candidate]
            if segment_slope > 0:
                successor[node], slope[node] = candidate, segment_slope
        self.slope = np.array(slope)
        # Binary lifting: jump_table[j] advances 2^j nodes along a chain, and stops at its last node.
        self.jump_table = [np.array(successor)]
        while ((jumps := self.jump_table[-1][self.jump_table[-1]]) != self.jump_table[-1]).any():
            self.jump_table.append(jumps)

    def estimate_max_vertex_count(self, origins: Floats, max_cost: Floats) -> int:
        """Estimate the maximum number of vertices of an envelope."""
        counts = np.searchsorted(self.coordinates, origins + max_cost) - np.searchsorted(
            self.coordinates, origins - max_cost
        )
        return min(2 ** len(self.jump_table), int(counts.max()) + 2)

    def compute_envelopes(self, origins: Floats, max_cost: Floats) -> tuple[Ints, Ints, Floats]:
        """Return the offsets, destination indices and costs of the origins' envelopes."""
        count = len(self.coordinates)
        right = np.searchsorted(self.coordinates, origins)
        # An origin outside the range of the coordinates has one chain, which is used twice.
        node: Ints = np.array(
            [np.where(right < count, right, count), np.where(right > 0, 2 * count - right, 0)]
        )
        start = np.where(node < count, origins, -origins)
        costs, values = self.signed_coordinates[node] - start, self.value[node]
        left = (costs[1] < costs[0]) | ((costs[1] == costs[0]) & (values[1] > values[0]))
        active = np.arange(len(origins))
        steps, sizes = [], np.empty(len(origins), np.intp)
        while len(active):
            vertex, cost, value = (np.where(left, pair[1], pair[0]) for pair in (node, costs, values))
            steps.append((active, vertex, cost))
            node = self._find_tangents(node, start, cost, value)
            costs, values = self.signed_coordinates[node] - start, self.value[node]
            slopes = np.divide(values - value, costs - cost, out=np.zeros(node.shape), where=costs > cost)
            left = slopes[1] > slopes[0]
            continues = (np.maximum(*slopes) > 0) & (cost <= max_cost)
            if not continues.all():
                sizes[active[~continues]] = len(steps)
                active, max_cost, left = active[continues], max_cost[continues], left[continues]
                node = node.compress(continues, axis=-1)
                start, costs, values = (pair.compress(continues, axis=-1) for pair in (start, costs, values))
        offsets = compute_offsets(sizes)
        vertices, vertex_costs = np.empty(offsets[-1], np.intp), np.empty(offsets[-1])
        for step, (active, vertex, cost) in enumerate(steps):
            index = offsets[active] + step
            vertices[index], vertex_costs[index] = vertex, cost
        return offsets, self.destination_index[vertices], vertex_costs

    def _precedes_tangent(self, node: Ints, start: Floats, cost: Floats, value: Floats) -> Bools:
        """Return whether the tangent from (cost, value) touches the chain after `node`."""
        cost_increment, slope = self.signed_coordinates[node] - start - cost, self.slope[node]
        return (slope > 0) & ((cost_increment <= 0) | (self.value[node] - value <= slope * cost_increment))

    def _find_tangents(self, node: Ints, start: Floats, cost: Floats, value: Floats) -> Ints:
        moved = np.flatnonzero(self._precedes_tangent(node, start, cost, value))
        origin = np.where(moved < len(cost), moved, moved - len(cost))
        query, last = [start.take(moved), cost[origin], value[origin]], self.jump_table[0][node.take(moved)]
        node.put(moved, last)
        pending = np.flatnonzero(self._precedes_tangent(last, *query))
        if len(pending):
            query, last, level = [part[pending] for part in query], last[pending], 0
            while self._precedes_tangent(self.jump_table[level][last], *query).any():
                level += 1
            for jumps in reversed(self.jump_table[:level]):
                candidate = jumps[last]
                last = np.where(self._precedes_tangent(candidate, *query), candidate, last)
            node.put(moved[pending], self.jump_table[0][last])
        return node

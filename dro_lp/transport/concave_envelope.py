"""Upper concave envelopes of the points (cost from an origin, value), over all destinations.

For every multiplier λ ≥ 0, a vertex of the increasing part of the envelope maximises `value − λ · cost`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets, expand_ranges
from dro_lp.transport.cost import Cost
from dro_lp.transport.pareto_frontier import ParetoFrontier, iterate_frontiers


@dataclass(frozen=True)
class ConcaveEnvelopes:
    """Origin `i` has the vertices `offsets[i]:offsets[i + 1]`, of strictly increasing cost and value.

    `slope` belongs to the segment that ends at a vertex, and is infinite at an origin's first vertex. It is
    strictly decreasing, which a floating-point difference quotient need not be.
    """

    offsets: Ints
    destination_index: Ints
    cost: Floats
    slope: Floats

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def select_vertices(self, mask: Bools) -> ConcaveEnvelopes:
        vertices = np.flatnonzero(mask)
        offsets = np.searchsorted(vertices, self.offsets)
        return ConcaveEnvelopes(
            offsets, self.destination_index[vertices], self.cost[vertices], self.slope[vertices]
        )


def compute_envelopes(
    cost: Cost, origins: Ints, destinations: Ints, values: Floats, max_cost: Floats | None = None
) -> ConcaveEnvelopes:
    """Return the envelope of each origin, where `values[k]` is the value of `destinations[k]`.

    The first vertex has minimum cost, with ties broken by value. With `max_cost`, the envelope of origin `i`
    ends at its first vertex that costs more than `max_cost[i]`.
    """
    return concatenate_envelopes(iterate_envelopes(cost, origins, destinations, values, max_cost))


def iterate_envelopes(
    cost: Cost, origins: Ints, destinations: Ints, values: Floats, max_cost: Floats | None = None
) -> Iterator[tuple[Ints, ConcaveEnvelopes]]:
    """Yield the result of `compute_envelopes` in batches, each with its indices into `origins`."""
    limits = np.full(len(origins), np.inf) if max_cost is None else np.broadcast_to(max_cost, len(origins))
    for frontier in iterate_frontiers(cost, origins, destinations, values, limits):
        batch = compute_upper_hulls(frontier, values)
        if max_cost is not None:
            mask = np.roll(batch.cost <= np.repeat(limits[frontier.rows], batch.sizes), 1)
            mask[batch.offsets[:-1]] = True
            batch = batch.select_vertices(mask)
        yield frontier.rows, batch


def concatenate_envelopes(batches: Iterable[tuple[Ints, ConcaveEnvelopes]]) -> ConcaveEnvelopes:
    """Merge the batches of `iterate_envelopes`, in the order of the origins."""
    empty = np.empty(0, np.intp)
    fields: list[tuple[Ints, Ints, Ints, Floats, Floats]] = [(empty, empty, empty, np.empty(0), np.empty(0))]
    fields += [
        (rows, batch.sizes, batch.destination_index, batch.cost, batch.slope) for rows, batch in batches
    ]
    rows, sizes, destination_index, cost, slope = map(np.concatenate, zip(*fields, strict=True))
    if (rows[1:] > rows[:-1]).all():
        return ConcaveEnvelopes(compute_offsets(sizes), destination_index, cost, slope)
    order = np.argsort(rows)
    _, vertices = expand_ranges(compute_offsets(sizes)[order], sizes[order])
    return ConcaveEnvelopes(
        compute_offsets(sizes[order]), destination_index[vertices], cost[vertices], slope[vertices]
    )


def compute_upper_hulls(frontier: ParetoFrontier, values: Floats) -> ConcaveEnvelopes:
    """Return the upper concave hull of each origin's Pareto frontier.

    A hull's slopes are the decreasing isotonic regression of the slopes between neighbours, weighted by the
    cost increments. A NaN is never pooled, so one at the start of each origin lets one call process them all.
    """
    starts = frontier.offsets[:-1]
    cost_increments = np.diff(frontier.cost, prepend=0)
    cost_increments[starts] = 1
    negated_slopes = np.diff(values[frontier.destination_index], prepend=0) / -cost_increments
    negated_slopes[starts] = np.nan
    fit = isotonic_regression(negated_slopes, weights=cost_increments)
    vertices = fit.blocks[1:] - 1
    offsets = np.searchsorted(vertices, frontier.offsets)
    slope = -fit.x[vertices]
    slope[offsets[:-1]] = np.inf
    return ConcaveEnvelopes(offsets, frontier.destination_index[vertices], frontier.cost[vertices], slope)

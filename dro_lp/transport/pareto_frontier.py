"""The Pareto frontier of each origin: the destinations that are not dominated in (cost, value).

With the destinations sorted by decreasing value, these are the running minima of the cost. Under a norm,
three methods avoid enumerating all pairs: nearby origins share a pruned list of candidates, a regular grid is
processed by dilation, and on a line only the vertices of two hulls are candidates.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints, find_run_starts
from dro_lp.transport.cost import BLOCK_ENTRIES, Cost, PointCost
from dro_lp.transport.line_envelope import LineHulls

# The maximum of a grid's cell count times its number of dilations.
_MAX_DILATION_ENTRIES = 50_000_000
# Up to this many pairs, enumerating all of them is fastest.
_MAX_BRUTE_FORCE_PAIRS = 4 * BLOCK_ENTRIES
_LINE_BATCH_SIZE = 4096


class ParetoFrontier(NamedTuple):
    """For the origins at `rows`, destinations of strictly rising cost and value that include the envelope."""

    rows: Ints
    offsets: Ints
    destination_index: Ints
    cost: Floats


def iterate_frontiers(
    cost: Cost, origins: Ints, destinations: Ints, values: Floats, max_cost: Floats
) -> Iterator[ParetoFrontier]:
    """Yield the frontiers of all origins in batches."""
    value_order = np.argsort(-values, kind="stable")
    rows = np.arange(len(origins))
    groups: Iterable[tuple[Ints, Ints]] = [(rows, value_order)]
    if (
        isinstance(cost, PointCost)
        and cost.norm is not None
        and len(rows) * len(values) > _MAX_BRUTE_FORCE_PAIRS
    ):
        origin_points, targets = cost.origin_points[origins], cost.destination_points[destinations]
        if origin_points.shape[1] == 1 and cost.power == 1:
            line = LineHulls(targets[:, 0], values, value_order)
            # Gift wrapping takes one pass a vertex, so it suits envelopes with few vertices.
            if 8 * line.estimate_max_vertex_count(origin_points[:, 0], max_cost) <= len(values):
                for batch in np.array_split(rows, 1 + len(rows) // _LINE_BATCH_SIZE):
                    yield ParetoFrontier(
                        batch, *line.compute_envelopes(origin_points[batch, 0], max_cost[batch])
                    )
                return
        if cost.norm != 2 and (
            grid := _detect_grid(np.concatenate((origin_points, targets[value_order])), len(rows), cost.norm)
        ):
            yield from _iterate_grid_frontiers(grid, len(rows), value_order, values, cost.power)
            return
        groups = _iterate_neighbourhoods(cost, origin_points.T.copy(), destinations, rows, value_order)
    # The calls of the later stages cost as much as a small block, so several blocks share them.
    parts, entry_count = [], 0
    for group, candidates in groups:
        for batch_rows, block in cost.iterate_blocks(origins[group], destinations[candidates]):
            parts.append(_find_running_minima(group[batch_rows], block, candidates))
            if (entry_count := entry_count + len(parts[-1][0])) > BLOCK_ENTRIES // 4:
                yield _merge_minima(parts, values)
                parts, entry_count = [], 0
    if parts:
        yield _merge_minima(parts, values)


def _find_running_minima(rows: Ints, block: Floats, candidates: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the row, candidate and cost of each strict running minimum, by rising cost within a row."""
    minima = np.minimum.accumulate(block, axis=1)
    is_new_minimum = np.ones(block.shape, bool)
    np.less(minima[:, 1:], minima[:, :-1], out=is_new_minimum[:, 1:])
    entry = np.flatnonzero(is_new_minimum)[::-1]
    row = entry // block.shape[1]
    return rows[row], candidates[entry - row * block.shape[1]], block.take(entry)


def _merge_minima(parts: list[tuple[Ints, Ints, Floats]], values: Floats) -> ParetoFrontier:
    row, destination_index, cost = map(np.concatenate, zip(*parts, strict=True))
    value = values[destination_index]
    kept = np.flatnonzero(np.append(True, (value[1:] > value[:-1]) | (row[1:] != row[:-1])))
    starts = find_run_starts(row[kept])
    return ParetoFrontier(
        row[kept[starts]], np.append(starts, len(kept)), destination_index[kept], cost[kept]
    )


def _iterate_neighbourhoods(
    cost: PointCost, points: Floats, destinations: Ints, rows: Ints, candidates: Ints
) -> Iterator[tuple[Ints, Ints]]:
    """Yield groups of nearby origins, each with the candidates for its frontiers.

    `points` has the shape (dimension, origin). A destination is pruned if one of higher value is nearer to
    the group's centre by more than its diameter.
    """
    stack = [(rows, candidates)]
    while stack:
        rows, candidates = stack.pop()
        group_points = points.take(rows, axis=1)
        low, high = group_points.min(axis=1), group_points.max(axis=1)
        centre = (low + high) / 2
        diameter = 2 * np.linalg.norm(group_points - centre[:, None], cost.norm, axis=0).max()
        distance = cost.compute_distances(centre[None], destinations[candidates])[0]
        candidates = candidates[distance <= (np.minimum.accumulate(distance) + diameter) * (1 + 1e-12)]
        if len(rows) <= 64 or len(rows) * len(candidates) <= BLOCK_ENTRIES // 2:
            yield rows, candidates
            continue
        middle = len(rows) // 2
        rows = rows[group_points[(high - low).argmax()].argpartition(middle)]
        stack += (rows[middle:], candidates), (rows[:middle], candidates)


class _Grid(NamedTuple):
    cell: Ints
    shape: tuple[int, ...]
    step: float
    steps: int
    diagonal_moves: bool


def _detect_grid(points: Floats, origin_count: int, norm: float) -> _Grid | None:
    """Return the regular grid that contains `points`, if dilation is faster than enumerating all pairs."""
    points = np.asfortranarray(points)  # NumPy reduces a contiguous axis far faster
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    gaps = np.diff(np.sort(points, axis=0), axis=0)
    if not gaps.any():
        return None
    min_gap = gaps[gaps > 0].min()
    if extent.max() > min_gap * len(points):
        return None
    step = extent.max() / np.rint(extent.max() / min_gap)
    index = np.rint((points - low) / step)
    # The tolerance covers only the rounding error of coordinates such as 0.1 · k.
    if np.abs(index * step - (points - low)).max() > 1e-14 * extent.max():
        return None
    max_index = index.max(axis=0)
    steps = np.linalg.norm(max_index, norm)
    pairs = origin_count * (len(points) - origin_count)
    if np.log(max_index + 1).sum() + np.log(steps) > np.log(min(_MAX_DILATION_ENTRIES, pairs / 4)):
        return None
    shape = tuple(int(side) + 1 for side in max_index)
    cell = np.ravel_multi_index(tuple(index.astype(np.intp).T), shape)
    return _Grid(cell, shape, step, int(steps), norm != 1)


def _iterate_grid_frontiers(
    grid: _Grid, origin_count: int, value_order: Ints, values: Floats, power: float
) -> Iterator[ParetoFrontier]:
    """The best destination within t steps of a cell is the best within t − 1 of it or of a neighbour."""
    sentinel = len(value_order)
    rank = np.full(grid.shape, sentinel, np.min_scalar_type(sentinel))
    np.minimum.at(rank.ravel(), grid.cell[origin_count:], np.arange(sentinel, dtype=rank.dtype))
    dilations = [np.full_like(rank, sentinel), rank]
    while dilations[-1].any():
        rank = dilations[-1].copy()
        for axis in range(rank.ndim):
            source = (rank.copy() if grid.diagonal_moves else dilations[-1]).swapaxes(0, axis)
            target = rank.swapaxes(0, axis)
            np.minimum(target[1:], source[:-1], out=target[1:])
            np.minimum(target[:-1], source[1:], out=target[:-1])
        dilations.append(rank)
    table = np.reshape(dilations, (len(dilations), -1))
    # Equal values share a rank, so that only a strict increase counts.
    value_rank = np.append(np.searchsorted(-values[value_order], -values[value_order]), sentinel).astype(
        rank.dtype
    )
    has_ties = (value_rank[1:] == value_rank[:-1]).any()
    costs = (grid.step * np.arange(len(dilations) - 1)) ** power
    row_count = max(1, BLOCK_ENTRIES // len(costs))
    for start in range(0, origin_count, row_count):
        rows = np.arange(start, min(start + row_count, origin_count))
        best = table.T[grid.cell[rows]]
        value_ranks = value_rank.take(best) if has_ties else best
        is_increase = value_ranks[:, 1:] < value_ranks[:, :-1]
        row, step = np.divmod(np.flatnonzero(is_increase), len(costs))
        offsets = row.searchsorted(np.arange(len(rows) + 1))
        yield ParetoFrontier(rows, offsets, value_order.take(best[row, step + 1]), costs[step])

"""A batch of fractional knapsack problems: each group takes items in decreasing order of value / weight."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints, compute_offsets

# Groups of similar size are the rows of a dense block, which fits the processor's cache.
_BLOCK_ITEMS = 2**17
# Below this many items, a NumPy call costs more than its arithmetic.
_SMALL_BLOCK = 2**12
# Sorting a row costs more than this many searches for its maximum.
_MAX_SEARCHES = 12
_NO_ITEM = -1


class KnapsackSolution(NamedTuple):
    """The selected items with their groups and fractions. A group's items appear by decreasing ratio.

    By group: `critical_item` exhausts the capacity, and its ratio is the `multiplier`. The selection remains
    optimal until a difference of two ratios changes by `margin`.
    """

    group: Ints
    item: Ints
    fraction: Floats
    critical_item: Ints
    multiplier: Floats
    margin: Floats


@dataclass(frozen=True)
class Knapsacks:
    """Group k has the items `order[offsets[k]:offsets[k + 1]]`. `order=None` is the identity."""

    offsets: Ints
    order: Ints | None = None

    @classmethod
    def from_groups(cls, group: Ints, group_count: int) -> Knapsacks:
        return cls(compute_offsets(np.bincount(group, minlength=group_count)), group.argsort(kind="stable"))

    def solve(
        self,
        compute_ratios: Callable[[Ints], Floats],
        weight: Floats,
        capacity: Floats,
        previous: KnapsackSolution | None = None,
    ) -> KnapsackSolution:
        """Solve every group, except those where `previous` has a positive margin.

        `compute_ratios` returns value / weight for an array of items, as `ratios.take` does.
        """
        if previous is not None and previous.margin.min() > 0:
            return previous._replace(multiplier=_compute_multipliers(compute_ratios, previous.critical_item))
        sizes = self.offsets[1:] - self.offsets[:-1]
        if previous is None:
            critical_item, margin = np.full(len(sizes), _NO_ITEM), np.full(len(sizes), np.inf)
            parts: list[tuple[Ints, Ints, Floats]] = [(critical_item[:0], critical_item[:0], margin[:0])]
        else:
            critical_item, margin = previous.critical_item.copy(), previous.margin.copy()
            sizes[margin > 0], kept = 0, (margin > 0).take(previous.group)
            parts = [(previous.group[kept], previous.item[kept], previous.fraction[kept])]
        for groups in _batch_groups(sizes):
            size = sizes[groups]
            column, padded = np.arange(size.max() + 1), slice(size.min(), None)
            item: Ints = np.add(self.offsets[groups, None], column)
            is_item = column[padded] < size[:, None]
            item[:, padded] *= is_item
            item = item if self.order is None else self.order.take(item)
            ratio = compute_ratios(item)
            np.copyto(ratio[:, padded], 0, where=~is_item)
            solution = _solve_block(groups, item, ratio, weight, capacity[groups])
            selected, critical_item[groups], margin[groups] = solution
            parts.append(selected)
        multiplier = _compute_multipliers(compute_ratios, critical_item)
        group, item, fraction = map(np.concatenate, zip(*parts, strict=True))
        return KnapsackSolution(group, item, fraction, critical_item, multiplier, margin)


def _compute_multipliers(compute_ratios: Callable[[Ints], Floats], critical_item: Ints) -> Floats:
    multiplier, has_item = np.zeros(len(critical_item)), critical_item != _NO_ITEM
    multiplier[has_item] = compute_ratios(critical_item[has_item])
    return multiplier


def solve_knapsack(ratio: Floats, weight: Floats, capacity: float) -> KnapsackSolution:
    """Solve a single fractional knapsack."""
    return Knapsacks(np.array([0, len(ratio)])).solve(ratio.take, weight, np.array([capacity], float))


def _solve_block(
    groups: Ints, item: Ints, ratio: Floats, weight: Floats, capacity: Floats
) -> tuple[tuple[Ints, Ints, Floats], Ints, Floats]:
    """Return the selected (group, item, fraction), and each row's critical item and margin.

    Every row of `ratio` ends in a zero. `ratio` and `capacity` are overwritten.
    """
    rows, width, flat_ratio = np.arange(len(groups)), item.shape[1], ratio.reshape(-1)
    row_start, last_ratio = rows * width, np.full(len(rows), np.inf)
    critical, selected = np.empty_like(rows), list[Ints]()
    # Most capacities are exhausted within a few items, which are then found faster without sorting.
    while len(rows) * width > _SMALL_BLOCK and len(selected) < _MAX_SEARCHES:
        open_ratio: Floats = ratio.take(rows, axis=0) if selected else ratio
        cell: Ints = row_start[rows] + open_ratio.argmax(axis=1)
        critical[rows] = cell
        best, remaining = flat_ratio[cell], capacity[rows] - weight.take(item.take(cell))
        fits = np.flatnonzero((remaining >= 0) & (best > 0))
        rows, cell = rows[fits], cell[fits]
        capacity[rows], last_ratio[rows], flat_ratio[cell] = remaining[fits], best[fits], 0
        selected.append(cell)
    if len(rows):
        cell = ratio[rows].argsort(axis=1)[:, ::-1] + row_start[rows, None]
        spent = weight.take(item.take(cell)).cumsum(axis=1)
        is_selected = (spent <= capacity[rows, None]) & (flat_ratio[cell] > 0)
        count: Ints = is_selected.argmin(axis=1)
        critical[rows] = cell[np.arange(len(rows)), count]
        index = np.flatnonzero(count)
        last_cell: Ints = cell[index, count[index] - 1]
        capacity[rows[index]] -= spent[index, count[index] - 1]
        last_ratio[rows[index]] = flat_ratio[last_cell]
        selected.append(cell[is_selected])
        flat_ratio[selected[-1]] = 0

    critical_ratio, critical_item, flat_ratio[critical] = flat_ratio[critical], item.take(critical), 0
    next_ratio = flat_ratio[row_start + ratio.argmax(axis=1)]
    margin = np.minimum(last_ratio - critical_ratio, critical_ratio - next_ratio)
    split = np.flatnonzero((critical_ratio > 0) & (capacity > 0))
    cell = np.concatenate([*selected, critical[split]])
    fraction = np.ones(len(cell))
    fraction[len(cell) - len(split) :] = np.minimum(capacity[split] / weight.take(critical_item[split]), 1)
    critical_item[~(critical_ratio > 0)] = _NO_ITEM
    return (groups[cell // width], item.take(cell), fraction), critical_item, margin


def _batch_groups(sizes: Ints) -> Iterator[Ints]:
    """Yield the non-empty groups in blocks. In a large block, the sizes differ by less than a factor √2."""
    groups = np.flatnonzero(sizes)
    if len(groups) * int(sizes.max()) <= 2 * _SMALL_BLOCK:
        yield from [groups] if len(groups) else []
        return
    size_class = np.frexp(np.square(sizes[groups], dtype=float))[1]
    for value in np.flatnonzero(np.bincount(size_class)):
        members = groups[size_class == value]
        row_count = max(1, _BLOCK_ITEMS // int(sizes[members].max()))
        yield from (members[start : start + row_count] for start in range(0, len(members), row_count))

"""Expanding sums of maxima: into affine pieces, or only as far as makes the function separable."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from dro_lp.core.validation import check_limit
from dro_lp.modeling.coefficients import Coefficient, compute_key
from dro_lp.modeling.piecewise import Maximum, PiecewiseLinear

MAX_PIECES = 20_000

type Maxima = dict[Maximum, Coefficient]


def distribute_maximum(function: PiecewiseLinear, maximum: Maximum) -> list[PiecewiseLinear]:
    """Apply `g + w · max(b_1, b_2, …) = max(g + w b_1, g + w b_2, …)`, and return the new branches."""
    others = {other: weight for other, weight in function.maxima.items() if other is not maximum}
    remainder = PiecewiseLinear(function.intercept, function.slopes, others)
    return [remainder + branch.scale(function.maxima[maximum]) for branch in maximum.branches]


def expand_pieces(function: PiecewiseLinear) -> list[PiecewiseLinear]:
    """Return the affine functions whose maximum is `function`.

    The outermost maximum is distributed first, so all uses of a shared one have merged before its turn.
    """
    _check_piece_count(function.count_pieces())
    pieces, stack = [], [function]
    while stack:
        if (partial_sum := stack.pop()).maxima:
            outermost = max(partial_sum.maxima, key=lambda maximum: maximum.depth)
            stack += reversed(distribute_maximum(partial_sum, outermost))
        else:
            pieces.append(partial_sum)
    return _merge_equal_pieces(pieces) if len(function.maxima) > 1 else pieces


def _merge_equal_pieces(pieces: list[PiecewiseLinear]) -> list[PiecewiseLinear]:
    def get_key(coefficient: Coefficient) -> Hashable:
        return coefficient if isinstance(coefficient, float) else compute_key(coefficient)

    distinct = {
        (get_key(piece.intercept), frozenset((j, get_key(slope)) for j, slope in piece.slopes.items())): piece
        for piece in pieces
    }
    return list(distinct.values())


def split_deterministic(function: PiecewiseLinear) -> tuple[PiecewiseLinear, PiecewiseLinear]:
    """Return the maxima that do not depend on ξ, and the rest of the function."""
    deterministic = {maximum: w for maximum, w in function.maxima.items() if not maximum.coordinates}
    uncertain = {maximum: w for maximum, w in function.maxima.items() if maximum.coordinates}
    return PiecewiseLinear(maxima=deterministic), replace(function, maxima=uncertain)


def flatten_function(function: PiecewiseLinear) -> PiecewiseLinear:
    """Return one maximum of affine pieces, plus the maxima that do not depend on ξ."""
    deterministic, uncertain = split_deterministic(function)
    return PiecewiseLinear(maxima={Maximum(tuple(expand_pieces(uncertain))): 1.0}) + deterministic


def fold_weights(function: PiecewiseLinear) -> PiecewiseLinear:
    """Return the same function as a tree in which every maximum has weight 1."""
    maxima = (
        Maximum(tuple(fold_weights(branch.scale(weight)) for branch in maximum.branches))
        for maximum, weight in function.maxima.items()
    )
    return replace(function, maxima=dict.fromkeys(maxima, 1.0))


def separate_function(
    function: PiecewiseLinear, count_corners: Callable[[Iterable[int]], float] = lambda _: math.inf
) -> PiecewiseLinear:
    """Return the same function, in which the terms of every sum have disjoint coordinates.

    Overlapping maxima are expanded, or kept as one coupled part if that is smaller. A coupled part takes
    `count_corners(coordinates)` copies. Every maximum outside a coupled part has weight 1.
    """
    if not function.maxima:
        return function
    slopes, maxima = dict(function.slopes), []
    for coordinates, group in _find_connected_groups(function.maxima):
        part = PiecewiseLinear(0.0, {j: slopes.pop(j) for j in sorted(coordinates) if j in slopes}, group)
        maxima.append(Maximum(tuple(_separate_group(part, count_corners))))
    return PiecewiseLinear(function.intercept, slopes, dict.fromkeys(maxima, 1.0))


def _separate_group(
    part: PiecewiseLinear, count_corners: Callable[[Iterable[int]], float]
) -> Iterable[PiecewiseLinear]:
    """Yield separable or coupled functions whose maximum is `part`."""
    node_count = sum(len(maximum.branches) for maximum in part.find_maxima())
    coupled_size, piece_count = count_corners(part.coordinates) * node_count, part.count_pieces()
    if len(part.maxima) > 1 or min(coupled_size, piece_count, MAX_PIECES) < part.part_count > node_count:
        _check_piece_count(min(coupled_size, piece_count))
        yield from [replace(part, is_coupled=True)] if coupled_size <= piece_count else expand_pieces(part)
        return
    for branch in distribute_maximum(part, *part.maxima):
        separable = separate_function(branch, count_corners)
        inner = [maximum for maximum in separable.maxima if maximum.depth == 1]
        if len(inner) == len(separable.maxima) == 1 and not separable.slopes:
            yield from distribute_maximum(separable, inner[0])
        else:
            yield separable


def _find_connected_groups(maxima: Mapping[Maximum, Coefficient]) -> Iterable[tuple[frozenset[int], Maxima]]:
    """Return the groups of maxima that are connected by shared coordinates, each with its coordinates."""
    groups: dict[int, tuple[frozenset[int], Maxima]] = {}
    group_by_coordinate: dict[int, int] = {}
    for index, (maximum, weight) in enumerate(maxima.items()):
        overlapping = {group_by_coordinate[j] for j in maximum.coordinates if j in group_by_coordinate}
        merged = [groups.pop(other) for other in sorted(overlapping)]
        coordinates = maximum.coordinates.union(*(shared for shared, _ in merged))
        members = {member: w for _, group in merged for member, w in group.items()}
        groups[index] = coordinates, members | {maximum: weight}
        group_by_coordinate.update(dict.fromkeys(coordinates, index))
    return groups.values()


def _check_piece_count(count: float) -> None:
    check_limit(
        "The affine pieces of this sum of maxima, after expansion,",
        count,
        MAX_PIECES,
        "Use a finite support; or dro.Box() with metric='cityblock'; or that metric with any Box, "
        "and maxima that share no coordinates.",
    )

"""A convex, piecewise-linear function of the uncertain point, as a graph whose maxima may be shared."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.modeling.coefficients import Coefficient, evaluate_coefficient

type AffinePart = tuple[Coefficient, Mapping[int, Coefficient]]

# Piece counts saturate here.
_MAX_COUNT = 1e30


class AffineBatch(NamedTuple):
    """The numeric functions `slopes[p] · ξ[coordinates] + intercepts[p]`."""

    coordinates: list[int]
    slopes: Floats
    intercepts: Floats

    @classmethod
    def from_functions(cls, functions: Sequence[PiecewiseLinear]) -> AffineBatch:
        coordinates = sorted({j for function in functions for j in function.slopes})
        slopes = [[function.slopes.get(j, 0.0) for j in coordinates] for function in functions]
        intercepts = np.array([function.intercept for function in functions], float)
        return cls(coordinates, np.array(slopes, float).reshape(len(functions), len(coordinates)), intercepts)

    def select_columns(self, points: Floats) -> Floats:
        """Return `points[:, coordinates]`, without a copy if that is all of them."""
        return points if len(self.coordinates) == points.shape[1] else points[:, self.coordinates]

    def evaluate(self, points: Floats) -> Floats:
        """Return the values, with shape (points, functions)."""
        return (self.slopes @ self.select_columns(points).T + self.intercepts[:, None]).T


@dataclass(frozen=True, eq=False)
class Maximum:
    """The pointwise maximum of `branches`."""

    branches: tuple[PiecewiseLinear, ...]

    @cached_property
    def coordinates(self) -> frozenset[int]:
        return frozenset[int]().union(*(branch.coordinates for branch in self.branches))

    @cached_property
    def depth(self) -> int:
        return 1 + max((inner.depth for branch in self.branches for inner in branch.maxima), default=0)

    @cached_property
    def nested_branches(self) -> list[PiecewiseLinear]:
        return [branch for branch in self.branches if branch.maxima]

    @cached_property
    def affine_branches(self) -> AffineBatch:
        """The other branches. The coefficients must be numeric."""
        return AffineBatch.from_functions([branch for branch in self.branches if not branch.maxima])


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """The function `intercept + Σ_j slopes[j] · ξ_j + Σ_m maxima[m] · m(ξ)`.

    The weights in `maxima` are nonnegative and hold no decision. `is_coupled` marks a part whose maxima
    share coordinates, within a function that is otherwise separable.
    """

    intercept: Coefficient = 0.0
    slopes: Mapping[int, Coefficient] = field(default_factory=dict)
    maxima: Mapping[Maximum, Coefficient] = field(default_factory=dict)
    is_coupled: bool = False

    def __add__(self, other: PiecewiseLinear) -> PiecewiseLinear:
        slopes, maxima = add_mappings(self.slopes, other.slopes), add_mappings(self.maxima, other.maxima)
        return PiecewiseLinear(self.intercept + other.intercept, slopes, maxima)

    def scale(self, weight: Coefficient) -> PiecewiseLinear:
        if isinstance(weight, float) and weight == 1:
            return self
        slopes = {j: weight * slope for j, slope in self.slopes.items()}
        maxima = {maximum: weight * inner_weight for maximum, inner_weight in self.maxima.items()}
        return PiecewiseLinear(weight * self.intercept, slopes, maxima, self.is_coupled)

    @cached_property
    def coordinates(self) -> frozenset[int]:
        return frozenset(self.slopes).union(*(maximum.coordinates for maximum in self.maxima))

    @cached_property
    def part_count(self) -> int:
        """The number of affine leaves, counting a shared maximum once for each use."""
        return sum(branch.part_count for maximum in self.maxima for branch in maximum.branches) or 1

    @cached_property
    def _tree_piece_count(self) -> float:
        counts = (sum(branch._tree_piece_count for branch in maximum.branches) for maximum in self.maxima)
        return min(math.prod(counts, start=1.0), _MAX_COUNT)

    def count_pieces(self) -> float:
        """Return an upper bound on the number of affine pieces after expansion."""
        branch_counts = (len(maximum.branches) for maximum in self.find_maxima())
        return min(self._tree_piece_count, math.prod(branch_counts, start=1.0))

    def find_maxima(self) -> list[Maximum]:
        """Return each distinct maximum, at any depth."""
        maxima, visited = list(self.maxima), set(self.maxima)
        for maximum in maxima:
            for branch in maximum.nested_branches:
                maxima += [inner for inner in branch.maxima if inner not in visited]
                visited.update(branch.maxima)
        return maxima

    def iterate_parts(self) -> Iterator[PiecewiseLinear]:
        """Yield this function and each branch, without descending into coupled parts."""
        yield self
        for maximum in () if self.is_coupled else self.maxima:
            for branch in maximum.branches:
                yield from branch.iterate_parts()

    def map_parts(
        self,
        map_part: Callable[[PiecewiseLinear], AffinePart],
        map_weight: Callable[[Coefficient], Coefficient] = lambda weight: weight,
    ) -> PiecewiseLinear:
        """Replace the intercept and the slopes of each affine part. Shared maxima remain shared."""
        mapped: dict[Maximum, Maximum] = {}

        def map_function(function: PiecewiseLinear) -> PiecewiseLinear:
            for maximum in function.maxima:
                if maximum not in mapped:
                    mapped[maximum] = Maximum(tuple(map(map_function, maximum.branches)))
            maxima = {mapped[maximum]: map_weight(weight) for maximum, weight in function.maxima.items()}
            return PiecewiseLinear(*map_part(function), maxima, function.is_coupled)

        return map_function(self)

    def evaluate_coefficients(self) -> PiecewiseLinear:
        """Return the numeric function at the current values of the decisions and the Params."""

        def evaluate_part(part: PiecewiseLinear) -> AffinePart:
            slopes = {j: evaluate_coefficient(slope) for j, slope in part.slopes.items()}
            return evaluate_coefficient(part.intercept), slopes

        return self.map_parts(evaluate_part, evaluate_coefficient)

    def shift_origin(self, origin: Floats) -> PiecewiseLinear:
        """Return this function in terms of `ξ − origin`."""
        offsets = {j: offset for j, offset in enumerate(origin.tolist()) if offset}
        return self.map_parts(lambda part: (part._add_offsets(offsets), part.slopes)) if offsets else self

    def fix_coordinates(self, values: Mapping[int, float]) -> PiecewiseLinear:
        def fix_part(part: PiecewiseLinear) -> AffinePart:
            return part._add_offsets(values), {j: a for j, a in part.slopes.items() if j not in values}

        return self.map_parts(fix_part)

    def compute_recession_slope(self, j: int, side: int) -> PiecewiseLinear:
        """Return the limit of the slope along `side · ξ_j`, as a function of no coordinate."""
        return self.map_parts(lambda part: (side * part.slopes.get(j, 0.0), {}))

    def _add_offsets(self, values: Mapping[int, float]) -> Coefficient:
        return sum((values[j] * slope for j, slope in self.slopes.items() if values.get(j)), self.intercept)

    def build_tail(self, threshold: Coefficient, level: float) -> PiecewiseLinear:
        """Return `threshold + max(0, f − threshold) / (1 − level)`, whose least expectation is the CVaR."""
        excess = Maximum((PiecewiseLinear(), replace(self, intercept=self.intercept - threshold)))
        return PiecewiseLinear(threshold, maxima={excess: 1 / (1 - level)})

    @cached_property
    def affine_part(self) -> AffineBatch:
        """The intercept and the slopes, which must be numeric."""
        return AffineBatch.from_functions([self])

    def evaluate(self, points: Floats, cache: dict[Maximum, Floats] | None = None) -> Floats:
        """Return the value at each row of `points`. The coefficients must be numeric."""
        cache = {} if cache is None else cache
        values = self.affine_part.evaluate(points)[:, 0]
        for maximum, weight in self.maxima.items():
            if maximum not in cache:
                largest = maximum.affine_branches.evaluate(points).max(axis=1, initial=-np.inf)
                for branch in maximum.nested_branches:
                    largest = np.maximum(largest, branch.evaluate(points, cache))
                cache[maximum] = largest
            values += weight * cache[maximum]
        return values


def add_mappings[K](first: Mapping[K, Coefficient], second: Mapping[K, Coefficient]) -> dict[K, Coefficient]:
    total = dict(first)
    for key, coefficient in second.items():
        total[key] = total[key] + coefficient if key in total else coefficient
    return total

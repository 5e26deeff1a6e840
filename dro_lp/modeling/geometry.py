"""The continuous support and the transport cost of a Wasserstein ball, as arrays."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, Ints, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.validation import check_limit

NORMS = {"cityblock": 1.0, "euclidean": 2.0, "minkowski": 2.0, "chebyshev": math.inf}
DUAL_NORM = {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}
# The loss is traced once for each combination of categories.
MAX_CATEGORY_COMBINATIONS = 1_000
# Solvers read a bound of this size as infinite.
_INFINITE_BOUND = 1e20


def compute_origin(points: Floats) -> Floats:
    """Return an origin for the coordinates whose offset dominates their spread, and 0 for the others."""
    return np.where(abs(points[0]) > 100 * np.ptp(points, axis=0), points[0], 0.0)


@dataclass(frozen=True, eq=False)
class SupportGeometry:
    """The support `lower ≤ ξ ≤ upper`, or else `normals · ξ ≤ offsets`, measured from `origin`.

    A displacement costs `‖scale · displacement‖_norm ** order`, plus `scale[j]` for each of the
    `categorical_coordinates` that changes. `combinations` has a row for each joint value of those.
    `samples` are the rows `sample_indices` of the ball, which have positive weight.
    """

    origin: Floats
    sample_indices: list[int]
    samples: Floats
    weights: Floats
    lower: Floats
    upper: Floats
    normals: Floats
    offsets: Floats
    scale: Floats
    norm: float
    order: float
    categorical_coordinates: list[int]
    combinations: Floats

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @classmethod
    def from_ball(cls, ball: WassersteinBall) -> SupportGeometry:
        assert ball.samples is not None and ball.scale is not None
        assert isinstance(ball.support, Box | Polyhedron)
        categories = ball.support.categories if isinstance(ball.support, Box) else {}
        norm = _validate_cost(ball, bool(categories))
        indices, categorical = np.flatnonzero(ball.weights), sorted(categories)
        origin = compute_origin(ball.samples[indices])
        lower, upper, normals, offsets = _split_support(ball.support)
        origin[categorical], lower[categorical], upper[categorical] = 0, -np.inf, np.inf
        samples = ball.samples[indices] - origin
        combination_count = math.prod(len(codes) for codes in categories.values())
        hint = "Merge categories, or use a finite support."
        check_limit("The combinations of categories", combination_count, MAX_CATEGORY_COMBINATIONS, hint)
        return cls(
            origin,
            indices.tolist(),
            samples,
            ball.weights[indices],
            # Dividing by a face's coefficient can leave a sample on that face just outside the bound.
            np.minimum(lower - origin, samples.min(axis=0)),
            np.maximum(upper - origin, samples.max(axis=0)),
            normals,
            offsets - normals @ origin,
            ball.scale,
            # In one dimension all norms agree, and the one that equals the order is separable.
            norm if len(origin) - len(categorical) > 1 else ball.order,
            ball.order,
            categorical,
            np.array(list(product(*(categories[j] for j in categorical))), float),
        )

    @cached_property
    def is_box(self) -> bool:
        return len(self.offsets) == 0

    @cached_property
    def is_whole_space(self) -> bool:
        return self.is_box and not (np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @cached_property
    def is_separable(self) -> bool:
        """Whether a sample's best displacement is found coordinate by coordinate."""
        return self.is_box and self.norm == self.order

    def contains(self, points: Floats) -> bool:
        is_in_box = ((self.lower <= points) & (points <= self.upper)).all()
        return bool(is_in_box and (points @ self.normals.T <= self.offsets).all())

    def get_bound(self, j: int, side: int) -> float:
        return float(self.upper[j] if side > 0 else self.lower[j])

    def compute_costs(self, displacements: Floats) -> Floats:
        """Return the transport cost of each row. At order ∞ that is its length."""
        scaled, changes = displacements * self.scale, 0.0
        if categorical := self.categorical_coordinates:
            changes = (scaled[:, categorical] != 0) @ self.scale[categorical]
            scaled[:, categorical] = 0
        if self.norm == 1:  # A product is several times faster than a sum over short rows.
            return abs(scaled) @ np.ones(len(self.scale)) + changes
        return np.linalg.norm(scaled, self.norm, axis=1) ** (2 if self.order == 2 else 1) + changes

    def compute_category_costs(self, points: Floats) -> Floats:
        """Return the cost from each point to each combination, with shape (points, combinations)."""
        categorical = self.categorical_coordinates
        return (points[:, None, categorical] != self.combinations) @ self.scale[categorical]

    def find_combinations(self, points: Floats) -> Ints:
        """Return the index of the combination nearest to each point."""
        distances: Floats = abs(points[:, None, self.categorical_coordinates] - self.combinations).sum(axis=2)
        return distances.argmin(axis=1)

    def compute_faces(self) -> tuple[Floats, Floats]:
        """Return the normal of each face, and the slack of each sample at each face."""
        normals, offsets = self.normals, self.offsets
        if self.is_box:
            offsets = np.concatenate((self.upper, -self.lower))
            faces, axes = np.isfinite(offsets), np.eye(len(self.origin))
            normals = np.vstack((axes, -axes))[faces]
            offsets = offsets[faces]
        return normals, np.maximum(offsets - self.samples @ normals.T, 0)

    def compute_boundary_distances(self) -> Floats:
        """Return the length of the shortest displacement from each sample to a face."""
        if self.is_box:
            return (np.minimum(self.upper - self.samples, self.samples - self.lower) * self.scale).min(axis=1)
        normals, slack = self.compute_faces()
        lengths = np.linalg.norm(normals / self.scale, DUAL_NORM[self.norm], axis=1)
        return (slack[:, lengths > 0] / lengths[lengths > 0]).min(axis=1, initial=np.inf)

    def _list_moves(self, j: int) -> list[dict[int, float]]:
        bounds = self.get_bound(j, 1), self.get_bound(j, -1)
        return [{}, *({j: bound} for bound in bounds if math.isfinite(bound))]

    def count_corners(self, coordinates: Iterable[int]) -> float:
        """Return the number of corners; infinity unless the best displacement is always to one of them."""
        if self.order != 1 or not self.is_separable:
            return math.inf
        return math.prod((len(self._list_moves(j)) for j in coordinates), start=1.0)

    def iterate_corners(self, coordinates: Iterable[int]) -> Iterator[dict[int, float]]:
        """Yield every way to set some of `coordinates` to a bound and leave the others unchanged."""
        for moves in product(*map(self._list_moves, sorted(coordinates))):
            yield {j: bound for move in moves for j, bound in move.items()}


def _validate_cost(ball: WassersteinBall, has_categories: bool) -> float:
    """Return the norm of the ball's metric."""
    hint = "A finite support takes any metric, order and scale."
    if not isinstance(ball.metric, str) or ball.metric not in NORMS:
        raise InputError(
            f"Expected metric cityblock, chebyshev or euclidean on a continuous support, got "
            f"{ball.metric!r}. {hint}"
        )
    if ball.order not in ((1,) if has_categories else (1, 2, math.inf)):
        expected = "1 with categories" if has_categories else "1, 2 or math.inf on a continuous support"
        raise InputError(f"Expected order {expected}, got order={ball.order:g}. {hint}")
    if ball.scale is not None and not ball.scale.all():
        raise InputError(f"Expected a positive scale on a continuous support, got a scale of 0. {hint}")
    return NORMS[ball.metric]


def _split_support(support: Box | Polyhedron) -> tuple[Floats, Floats, Floats, Floats]:
    """Return bounds and faces. A polyhedron keeps its faces unless each of them is a bound."""
    if isinstance(support, Box):
        lower, upper = support.lower, support.upper
    elif (np.count_nonzero(support.C, axis=1) > 1).any():
        infinity = np.full(support.C.shape[1], np.inf)
        return -infinity, infinity, support.C, support.d
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            intercepts = support.d[:, None] / support.C
        lower = intercepts.max(axis=0, where=support.C < 0, initial=-np.inf)
        upper = intercepts.min(axis=0, where=support.C > 0, initial=np.inf)
    lower = np.where(lower > -_INFINITE_BOUND, lower, -np.inf)
    upper = np.where(upper < _INFINITE_BOUND, upper, np.inf)
    return lower, upper, np.empty((0, len(lower))), np.empty(0)

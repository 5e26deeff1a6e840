"""The ground metric between states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.validation import check_limit, validate_array
from dro_lp.mdp.bins import Bin
from dro_lp.ope.inputs.coercion import TabularInput, format_source, map_labels, to_dense_array
from dro_lp.ope.inputs.state_space import NO_BASE_STATE, StateSpace
from dro_lp.transport.cost import METRICS, Cost, MatrixCost, PointCost
from dro_lp.transport.reindexed_cost import ReindexedCost

# In more dimensions, or without a norm, each iteration compares every state with every other.
_MAX_PRUNED_DIMENSION = 3
MAX_COMPARED_STATES = 100_000


@dataclass(frozen=True, eq=False)
class Distances:
    """`cost` is None for the 0/1 metric. It `separates` states if no two are at distance 0.

    `points` are the coordinates of the named states under a named metric. `matrix` holds the distances
    between them if the metric is a table or a function.
    """

    cost: Cost | None = None
    diameter: float = 1.0
    separates: bool = True
    points: Floats | None = None
    matrix: Floats | None = None


def build_distances(
    metric: str | TabularInput, coordinates: TabularInput | None, space: StateSpace
) -> Distances:
    """END is one diameter from every other state. An absorbing copy has its base state's coordinates."""
    if isinstance(metric, str) and metric == "discrete":
        return Distances()
    cost: Cost
    points = matrix = None
    if isinstance(metric, str):
        if metric not in METRICS:
            raise InputError(
                f"metric is {metric!r}. Pass a matrix, or one of: discrete, {', '.join(METRICS)}."
            )
        points = _read_points(coordinates, space.named)
        cost = PointCost(points, points, metric)
        if cost.norm is None or points.shape[1] > _MAX_PRUNED_DIMENSION:
            hint = f'Use metric="discrete", or a norm on at most {_MAX_PRUNED_DIMENSION} coordinates.'
            check_limit("The states under this metric", len(points), MAX_COMPARED_STATES, hint)
        indices = np.arange(len(points))
        if cost.norm is None:
            _check_diagonal("metric", cost.compute_pairs(indices, indices) > 1e-12, space.named)
        separates = cost.norm is not None and len(np.unique(points, axis=0)) == len(points)
    else:
        matrix = _read_matrix(metric, coordinates, space.named)
        cost = MatrixCost(matrix, "metric")
        separates = np.count_nonzero(matrix) == matrix.size - len(matrix)
    diameter, added = cost.compute_maximum() or 1.0, slice(len(space.named), None)
    if space.terminal[added].any():
        cost = ReindexedCost(cost, space.base_state_index, diameter)
    separates = bool(separates and (space.base_state_index[added] == NO_BASE_STATE).all())
    return Distances(cost, diameter, separates, points, matrix)


def _read_matrix(metric: TabularInput, coordinates: TabularInput | None, states: Labels) -> Floats:
    hint = "Pass coordinates= with the name of a metric."
    check_limit("The entries of the metric", len(states) ** 2, MAX_ARRAY_ENTRIES, hint)
    source = format_source("metric", metric)
    if callable(metric):
        points, indices = _read_points(coordinates, states), np.arange(len(states))
        function = cast("Callable[..., float]", metric)
        matrix = np.array(PointCost(points, points, function).compute_block(indices, indices))
        matrix[indices, indices] *= matrix.diagonal() > 1e-12
    else:
        matrix = to_dense_array(metric, {"state": states, "next_state": states})
        np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
        matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    if np.isnan(matrix).any():
        first, second = states.take(np.argwhere(np.isnan(matrix))[0])
        raise InputError(f"{source} has no distance from state {first!r} to state {second!r}. Add it.")
    _check_diagonal(source, matrix.diagonal(), states)
    return matrix


def _check_diagonal(source: str, diagonal: np.ndarray, states: Labels) -> None:
    if diagonal.any():
        state = states[int(np.flatnonzero(diagonal)[0])]
        raise InputError(f"{source} must put every state at distance 0 from itself, but not state {state!r}.")


def _read_points(coordinates: TabularInput | None, states: Labels) -> Floats:
    """Return coordinates of shape (state_count, dimension). By default they are derived from the labels."""
    points: Floats
    if coordinates is None:
        points = np.array(range(len(states)) if states.is_range else [*map(_to_point, states)], float)
    elif callable(coordinates):
        points = validate_array("coordinates", map_labels("coordinates", coordinates, states))
    else:
        points = to_dense_array(coordinates, {"state": states})
    points = points.reshape(len(states), -1)
    missing = np.flatnonzero(np.isnan(points).any(axis=1))
    if len(missing):
        raise InputError(f"coordinates has no entry for the state(s) {format_labels(states.take(missing))}.")
    return points


def _to_point(state: Label) -> list[float]:
    point = [x.mid if isinstance(x, Bin) else x for x in (state if isinstance(state, tuple) else [state])]
    if not all(isinstance(x, int | float) for x in point):
        raise InputError(
            f"This metric requires coordinates=, since state {state!r} is not a number or a bin."
        )
    return point

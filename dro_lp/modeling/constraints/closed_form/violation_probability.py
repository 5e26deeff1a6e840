"""The largest probability, over an ambiguity set, that any inequality of a rule is violated.

In a Wasserstein ball, the worst distribution moves the samples that are nearest to the unsafe set onto it,
until the transport budget is spent.
"""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from dro_lp.ambiguity.expectation import WorstCaseExpectation
from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.modeling.constraints.closed_form.evaluation import evaluate_at_points, evaluate_rule
from dro_lp.modeling.constraints.relations import RawRule
from dro_lp.modeling.constraints.uncertainty_sets import AmbiguitySet
from dro_lp.modeling.geometry import DUAL_NORM, NORMS
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.program import LinearProgram


def compute_violation_probability(rule: RawRule, ambiguity: AmbiguitySet, relaxation: int = 0) -> float:
    """Return the worst-case probability at the current decisions.

    Every inequality is loosened by `relaxation` times its tolerance. At 0, the tolerance only decides that a
    point on the boundary is safe.
    """
    if ambiguity.size is not None:
        values, tolerances, _ = evaluate_at_points(rule, get_points(ambiguity))
        is_violated = (values > (relaxation or 1) * tolerances).any(axis=1)
        return float(np.clip(WorstCaseExpectation(is_violated.astype(float), ambiguity).solve().value, 0, 1))
    assert isinstance(ambiguity, WassersteinBall)
    return _spend_budget(_iterate_distances(rule, ambiguity, relaxation), ambiguity)


def get_points(ambiguity: AmbiguitySet) -> Floats:
    """Return the points of a finite support, and otherwise the samples that have weight."""
    if ambiguity.size is not None:
        return np.empty((ambiguity.size, 0)) if ambiguity.points is None else ambiguity.points
    assert isinstance(ambiguity, WassersteinBall) and ambiguity.samples is not None
    return ambiguity.samples[ambiguity.weights > 0]


def _spend_budget(distances: Iterator[tuple[float, float]], ball: WassersteinBall) -> float:
    """Move mass in order of distance. A distance of −∞ marks a sample that is already unsafe."""
    moved, budget = [], 1.0
    for distance, weight in distances:
        if distance >= 0:
            if ball.radius == 0 or distance == math.inf:
                break
            # As a share of the budget. At order ∞ it is 0 within the radius and infinite beyond it.
            with np.errstate(over="ignore"):
                cost = weight * float(np.float64(distance / ball.radius) ** ball.order)
            if cost > budget or (distance >= ball.radius and ball.order == math.inf):
                moved.append(0.0 if ball.order == math.inf else weight * budget / cost)
                break
            budget -= cost
        moved.append(weight)
    return min(math.fsum(moved), 1.0)


def _iterate_distances(
    rule: RawRule, ball: WassersteinBall, relaxation: int
) -> Iterator[tuple[float, float]]:
    """Yield each sample's distance to the unsafe set and its weight, the nearest first."""
    assert ball.scale is not None
    samples, weights = get_points(ball), ball.weights[ball.weights > 0]
    rows, norm = evaluate_rule(rule), NORMS[str(ball.metric)]
    values, tolerances = rows.compute_values(samples)
    # A sample is unsafe once the row gains more than `thresholds`, and pays for a gain of `gaps`.
    thresholds = (relaxation or 1) * tolerances - values
    gaps = thresholds if ball.order == math.inf else np.maximum(relaxation * tolerances - values, 0)
    # In the coordinates `scale * ξ`, a move costs its plain norm.
    slopes, support = rows.slopes / ball.scale, ball.support
    distances = np.full(values.shape, np.inf)
    for p, row in enumerate(slopes):
        moving = np.flatnonzero(row)
        room = np.full((1, len(moving)), np.inf)
        if isinstance(support, Box):
            bounds = np.where(row > 0, support.upper, support.lower)[moving]
            room = abs(bounds - samples[:, moving]) * ball.scale[moving]
        is_reachable = room @ abs(row[moving]) > thresholds[:, p]
        if len(moving):
            lengths = _compute_distances_in_box(abs(row[moving]), room, gaps[:, p], norm)
            distances[is_reachable, p] = lengths[is_reachable]
    distances[thresholds < 0] = -np.inf
    if not isinstance(support, Polyhedron):
        nearest = distances.min(axis=1, initial=np.inf)
        order = np.argsort(nearest)
        yield from zip(nearest[order].tolist(), weights[order].tolist(), strict=True)
        return
    # The distances so far ignore the faces. They are lower bounds, refined only when they are the smallest.
    queue = [(float(distances[i, p]), False, i, p) for i, p in np.argwhere(distances < np.inf).tolist()]
    heapq.heapify(queue)
    normals, yielded = support.C / ball.scale, set()
    while queue:
        distance, is_exact, i, p = heapq.heappop(queue)
        if i in yielded:
            continue
        if is_exact or distance < 0 or ball.radius == 0:
            yielded.add(i)
            yield distance, float(weights[i])
        else:
            room = np.maximum(support.d - support.C @ samples[i], 0)
            if _can_gain(slopes[p], normals, room, float(thresholds[i, p])):
                distance = _compute_distance_in_polyhedron(slopes[p], normals, room, float(gaps[i, p]), norm)
                heapq.heappush(queue, (distance, True, i, p))


def _compute_distances_in_box(rates: Floats, room: Floats, gaps: Floats, norm: float) -> Floats:
    """For each sample, minimise `‖move‖` subject to `rates @ move ≥ gap` and `0 ≤ move ≤ room`."""
    if np.isinf(room).all():
        return gaps / np.linalg.norm(rates, DUAL_NORM[norm])
    if norm == 1:
        order = np.argsort(-rates)
        gains = np.cumsum(room[:, order] * rates[order], axis=1)
        earlier_gains = np.hstack((np.zeros((len(room), 1)), gains[:, :-1]))
        return np.clip((gaps[:, None] - earlier_gains) / rates[order], 0, room[:, order]).sum(axis=1)
    # The move is `min(step * direction, room)`. Its gain is concave in `step`, so Newton's method rises to
    # the root, and saturates at least one coordinate in each iteration but the last.
    direction, steps = rates if norm == 2 else np.ones_like(rates), np.zeros(len(gaps))
    is_saturated = room <= 0
    while True:
        growth = ~is_saturated @ (rates * direction)
        np.divide(gaps - np.where(is_saturated, room, 0) @ rates, growth, out=steps, where=growth > 0)
        is_saturated, previous = is_saturated | (steps[:, None] * direction >= room), is_saturated
        if (is_saturated == previous).all():
            return np.linalg.norm(np.minimum(steps[:, None] * direction, room), norm, axis=1)


def _can_gain(slopes: Floats, normals: Floats, room: Floats, threshold: float) -> bool:
    """Return whether some move with `normals @ move ≤ room` has `slopes @ move > threshold`."""
    program = LinearProgram.from_matrix(-slopes, normals, -np.inf, room)
    try:
        return float(slopes @ solve_linear_program(program).values) > threshold
    except SolveError as error:
        if "unbounded" not in error.status:
            raise
        return True


def _compute_distance_in_polyhedron(
    slopes: Floats, normals: Floats, room: Floats, gap: float, norm: float
) -> float:
    """Minimise `‖move‖` subject to `slopes @ move ≥ gap` and `normals @ move ≤ room`."""
    if gap <= 0:
        return 0.0
    matrix, upper, dimension = np.vstack((normals, -slopes)), np.append(room, -gap), len(slopes)
    if norm == 2:
        from scipy.optimize import nnls

        # Least-distance programming, as nonnegative least squares on rows of unit length.
        unit = gap / float(np.linalg.norm(slopes))
        system = -np.column_stack((matrix, upper / unit)).T
        system, target = system / np.linalg.norm(system, axis=0).clip(1e-300), np.eye(dimension + 1)[-1]
        residual = system @ nnls(system, target)[0] - target
        return unit * float(np.linalg.norm(residual[:-1]) / -residual[-1])
    # The columns are the positive and the negative part of the move, and its length.
    lengths = np.ones((1, dimension)) if norm == 1 else np.eye(dimension)
    matrix = np.block(
        [[matrix, -matrix, np.zeros((len(matrix), 1))], [lengths, lengths, -np.ones((len(lengths), 1))]]
    )
    upper, cost = np.append(upper, np.zeros(len(lengths))), np.eye(2 * dimension + 1)[-1]
    program = LinearProgram.from_matrix(cost, matrix, -np.inf, upper, lower=0)
    return float(solve_linear_program(program).values[-1])

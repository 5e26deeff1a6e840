"""Worst cases by enumeration and by SciPy's LP solver. Nothing here uses dro_lp."""

import itertools

import numpy as np
from scipy.optimize import linprog

DUAL_NORMS = {"cityblock": np.inf, "euclidean": 2, "chebyshev": 1}


def compute_distances(samples, slopes, intercepts, metric="cityblock", box=(-np.inf, np.inf)):
    """The distance from each sample to `{ξ: slopes @ ξ + intercepts > 0 in some row}`; −1 inside it.

    A bounded box is supported for rows with one coordinate.
    """
    distances = np.full(len(samples), np.inf)
    for row, intercept in zip(slopes, intercepts, strict=True):
        values = samples @ row + intercept
        supremum = sum(slope * box[int(slope > 0)] for slope in row if slope) + intercept
        if supremum > 1e-9:
            norm = np.linalg.norm(row, DUAL_NORMS[metric]) or 1
            distances = np.minimum(distances, np.where(values > 1e-9, -1, np.maximum(-values, 0) / norm))
    return distances


def compute_moved_mass(distances, weights, radius, order=1):
    """The most mass that reaches the unsafe set, by the primal LP."""
    if radius == 0 or order == np.inf:
        return weights[distances < radius - 1e-9 * (radius > 0)].sum()
    is_reachable = np.isfinite(distances)
    if not is_reachable.any():
        return 0.0
    costs = (np.maximum(distances[is_reachable], 0) / radius) ** order
    bounds = [(0, weight) for weight in weights[is_reachable]]
    return -linprog(-np.ones(len(costs)), [costs], [1], bounds=bounds).fun


def compute_event_probability(is_in_event, costs, weights, radius):
    """The largest probability of an event in a Wasserstein ball on points, by the transport LP."""
    sample_count, point_count = costs.shape
    marginals = np.kron(np.eye(sample_count), np.ones(point_count))
    objective = -np.tile(is_in_event, sample_count).astype(float)
    return -linprog(objective, [costs.ravel()], [radius], marginals, weights).fun


def minimize_over_violated_sets(cost, bounds, values, weights, risk, radius, norm_terms, certain_rows):
    """The optimum of a chance constraint on the whole space: one LP for each set of violated samples.

    Row `p` at sample `i` is `values[i, p] @ (1, x)`, and the dual norm of each row's slopes is
    `max(norm_terms @ (1, x))`. `certain_rows @ (1, x) ≤ 0` must always hold.
    The columns are x, the threshold t, and one shortfall a sample.
    """
    size, sample_count, best = len(cost), len(weights), np.inf
    for is_violated in itertools.product([False, True], repeat=sample_count):
        if weights @ is_violated > risk + 1e-12:
            continue
        rows = [[*(radius * term), -risk, *weights] for term in norm_terms]
        rows += [[*row, 0, *0 * weights] for row in certain_rows]
        for i, shortfall in enumerate(-np.eye(sample_count)):
            rows += [
                [*value, 1, *shortfall]
                for value in (np.zeros((1, size + 1)) if is_violated[i] else values[i])
            ]
        matrix = np.array(rows)
        extra_bounds = [(0, None if radius else 0)] * (sample_count + 1)
        objective = np.append(cost, np.zeros(sample_count + 1))
        result = linprog(objective, matrix[:, 1:], -matrix[:, 0], bounds=[*bounds, *extra_bounds])
        best = min(best, result.fun) if result.status == 0 else best
    return best


def list_budget_vertices(nominal, deviation, budget):
    """Points of a budget set that include all its vertices."""
    fraction = budget % 1
    steps = itertools.product({-1, -fraction, 0, fraction, 1}, repeat=len(nominal))
    return np.array([nominal + deviation * np.array(z) for z in steps if np.abs(z).sum() <= budget + 1e-12])


def list_polyhedron_vertices(normals, levels):
    dimension, vertices = normals.shape[1], []
    for faces in map(list, itertools.combinations(range(len(levels)), dimension)):
        if np.linalg.matrix_rank(normals[faces]) == dimension:
            point = np.linalg.solve(normals[faces], levels[faces])
            vertices += [point] * bool((normals @ point <= levels + 1e-9).all())
    return np.array(vertices)

"""Each method for concave envelopes, against the definition on all pairs."""

import numpy as np
import pytest

from dro_lp.transport.concave_envelope import compute_envelopes
from dro_lp.transport.cost import MatrixCost, PointCost


def build_grid(*sides):
    return np.indices(sides).reshape(len(sides), -1).T.astype(float)


def build_layouts():
    rng = np.random.default_rng(0)
    line, square, holes = build_grid(900), build_grid(30, 30), build_grid(40, 30)[rng.random(1200) < 0.7]
    return {
        "line": (line, line, "cityblock", 1),
        "line, origins off it": (
            rng.uniform(-99, 999, (700, 1)),
            rng.integers(0, 900, (900, 1)),
            "euclidean",
            1,
        ),
        "line, squared": (line, line, "euclidean", 2),
        "grid": (square, square, "cityblock", 1),
        "grid of tenths, squared": (square / 10 + 3, square / 10 + 3, "cityblock", 2),
        "grid with holes": (square, holes, "chebyshev", 1),
        "cube": (build_grid(10, 9, 9), build_grid(10, 9, 9), "chebyshev", 1),
        "euclidean grid": (square, square, "euclidean", 1),
        "nearly a grid": (square + 1e-7 * rng.random((900, 2)), square, "cityblock", 1),
        "cloud": (rng.normal(size=(700, 3)), rng.normal(size=(900, 3)), "cityblock", 1.5),
        "not a norm": (rng.random((50, 3)), rng.random((90, 3)), "cosine", 1),
    }


VALUES = {
    "noise": lambda z, rng: rng.random(len(z)),
    "ties": lambda z, rng: rng.integers(0, 4, len(z)) + np.round(5 * z.sum(1)),
    "constant": lambda z, rng: np.ones(len(z)),
    "linear": lambda z, rng: z.sum(1),
    "concave": lambda z, rng: -((z - 0.6) ** 2).sum(1),
    "convex": lambda z, rng: ((z - 0.4) ** 2).sum(1),
    "concave, then a spike": lambda z, rng: (
        -((z - 0.6) ** 2).sum(1) + 0.3 * (np.arange(len(z)) == len(z) - 1)
    ),
}


@pytest.mark.parametrize("shape", VALUES)
@pytest.mark.parametrize("layout", build_layouts())
def test_envelopes_contain_maximiser_for_every_multiplier(layout, shape):
    rng = np.random.default_rng(1)
    origin_points, destination_points, metric, order = build_layouts()[layout]
    cost = PointCost(origin_points, destination_points, metric, order)
    origins, destinations = rng.permutation(len(origin_points)), rng.permutation(len(destination_points))[5:]
    values = VALUES[shape](destination_points[destinations] / destination_points.max(), rng)
    matrix = cost.compute_block(origins, destinations)
    assert cost.compute_maximum() == pytest.approx(
        cost.compute_block(origins, np.arange(len(destination_points))).max(), rel=1e-14
    )
    for max_cost in None, rng.random(len(origins)) * matrix.max() / 25:
        envelopes = compute_envelopes(cost, origins, destinations, values, max_cost)
        for i in range(0, len(origins), 23):
            vertices = slice(*envelopes.offsets[i : i + 2])
            costs, gains, slopes = (
                envelopes.cost[vertices],
                values[envelopes.destination_index[vertices]],
                envelopes.slope[vertices],
            )
            assert np.allclose(costs, matrix[i, envelopes.destination_index[vertices]], rtol=1e-12, atol=0)
            assert costs[0] == pytest.approx(matrix[i].min())
            assert (np.diff(costs) > 0).all() and (np.diff(gains) > 0).all() and (np.diff(slopes) < 0).all()
            assert np.allclose(slopes[1:] * np.diff(costs), np.diff(gains), atol=1e-12)
            multipliers = (
                slopes[1:] if max_cost is not None and costs[-1] > max_cost[i] else np.append(slopes[1:], 0)
            )
            multipliers = multipliers[multipliers < 1e6, None]
            assert np.allclose(
                (gains - multipliers * costs).max(1), (values - multipliers * matrix[i]).max(1), 0, 1e-9
            )


def test_explicit_hull():
    cost = MatrixCost([[0, 0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0, 0]])
    envelopes = compute_envelopes(cost, np.arange(2), np.arange(7), np.array([0, 1, 5, 5.5, 7, 7.5, 7.5]))
    assert envelopes.offsets.tolist() == [0, 4, 5]
    assert envelopes.destination_index[:4].tolist() == [1, 2, 4, 5]
    assert envelopes.slope.tolist() == [np.inf, 4, 1, 0.5, np.inf]

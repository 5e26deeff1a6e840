import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import dro_lp as dro

RNG = np.random.default_rng(0)
SAMPLES, SUPPORT, LOSS = RNG.random((40, 3)) * [1, 5, 9], RNG.random((3000, 3)) * [1, 5, 9], RNG.random(3000)


def compute_worst_case(ball, loss=LOSS):
    return dro.WorstCaseExpectation(loss, ball).solve().value


@pytest.mark.parametrize(
    "metric", ["cityblock", "euclidean", "chebyshev", "sqeuclidean", "seuclidean", "mahalanobis", "cosine"]
)
@pytest.mark.parametrize("order", [1, 2])
def test_named_metric_matches_scipy(metric, order):
    cost = cdist(SAMPLES, SUPPORT, metric) ** order
    radius = (1.5 * cost.min(axis=1).mean()) ** (1 / order)
    ball = dro.WassersteinBall(SAMPLES, radius, SUPPORT, metric=metric, order=order)
    assert compute_worst_case(ball) == pytest.approx(
        compute_worst_case(dro.WassersteinBall.from_cost(cost, radius**order)), rel=1e-9
    )


def test_scale_matches_callable_metric():
    scaled = dro.WassersteinBall(SAMPLES, 4, SUPPORT[:50], scale=[2, 1, 0])
    explicit = dro.WassersteinBall(
        SAMPLES, 4, SUPPORT[:50], metric=lambda a, b: abs(a - b) @ [2, 1, 0] / 4, scale=4
    )
    assert compute_worst_case(scaled, np.arange(50) ** 3) == pytest.approx(
        compute_worst_case(explicit, np.arange(50) ** 3)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_aligned_by_name(frame):
    samples = frame({"a": [0, 1], "b": [10.0, 20.0]})
    ball = dro.WassersteinBall(samples, 1, frame({"b": [10, 20, 20], "a": [0, 1, 3]}), scale={"b": 1, "a": 2})
    assert compute_worst_case(ball, lambda point: point["a"] ** 2) == pytest.approx(0.5 + 8 / 4)
    box = dro.WassersteinBall(samples, 1, dro.Box({"b": 10, "a": 0}, [None, 30])).support
    assert box.lower.tolist() == [0, 10] and box.upper.tolist() == [np.inf, 30]
    polyhedron = dro.Polyhedron(frame({"b": [0], "a": [1]}), [1])
    assert dro.WassersteinBall(samples, 1, polyhedron).support.C.tolist() == [[1, 0]]


def test_integer_column_labels_are_not_positions():
    frame = pd.DataFrame({1: [5.0], 2: [7.0]})
    ball = dro.WassersteinBall(frame, 0, frame)
    assert compute_worst_case(ball, lambda point: point[1]) == 5
    assert compute_worst_case(ball, sum) == 12
    with pytest.raises(dro.InputError, match="no column 0"):
        compute_worst_case(ball, lambda point: point[0])


def test_ball_copies_its_input():
    samples = np.array([0.0, 1, 2])
    ball = dro.WassersteinBall(samples, 0, samples, weights=[0.5, 0.25, 0.25])
    samples[:] = 9
    assert compute_worst_case(ball.with_radius(0.5), [0, 1, 2]) == 1.25
    assert compute_worst_case(ball.with_samples([1, 2]), [0, 1, 2]) == 1.5
    assert compute_worst_case(pickle.loads(pickle.dumps(ball)), [0, 1, 2]) == 0.75


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"support": None}, "support is missing"),
        ({"samples": [0, np.nan]}, r"samples\[1\] is nan"),
        ({"samples": pl.DataFrame({"a": [1, None]})}, r"samples\['a'\]\[1\] is nan"),
        ({"samples": pd.DataFrame({"day": ["Mon"]})}, r"samples\['day'\]"),
        ({"samples": []}, "samples is empty"),
        ({"samples": [[0, 1]]}, "support has 1 coordinate"),
        ({"samples": pd.DataFrame({"a": [0]}), "support": pd.DataFrame({"b": [0]})}, "same columns"),
        ({"radius": -1}, "radius is -1"),
        ({"radius": 1e200, "order": 2}, "overflows"),
        ({"support": [5, 6]}, "ball is empty.*takes 4.5"),
        ({"weights": [0.5, 0.6]}, "weights sums to 1.1"),
        ({"order": 0.5}, "order is 0.5"),
        ({"metric": "taxi"}, "metric is 'taxi'"),
        ({"metric": "cosine"}, "undefined"),
        ({"metric": lambda a, b: a - b}, "at least 0"),
        ({"samples": [1], "support": [1], "metric": "seuclidean"}, "singular"),
        ({"scale": {"a": 1}}, "scale has the columns 'a'"),
        ({"scale": [1, 2]}, "scale has shape"),
        ({"support": dro.Box(0.5, 2)}, "Sample 0 is outside"),
        ({"support": dro.Box(2, 0)}, "Box is empty"),
        ({"support": dro.Box(np.nan)}, "lower"),
        ({"support": dro.Polyhedron([[2]], [1])}, "Sample 1 is outside.*row 0"),
    ],
)
def test_invalid_input_raises_input_error(change, message):
    with pytest.raises(dro.InputError, match=message):
        dro.WassersteinBall(**{"samples": [0, 1], "radius": 1, "support": [0, 1, 2], **change})


def test_categorical_columns_are_validated_and_indexed():
    samples = pd.DataFrame({"price": [1.5, 2.5], "region": [7, 3]})
    box = dro.WassersteinBall(samples, 1, dro.Box(0, 4, categories={"region": [7, 3, 5]})).support
    assert box.categories[1].tolist() == [3, 5, 7] and box.upper.tolist() == [4, 7]
    with pytest.raises(dro.InputError, match=r"Sample 0 .*'region' is 7, not one of the categories"):
        dro.WassersteinBall(samples, 1, dro.Box(categories={"region": [3, 5]}))
    with pytest.raises(dro.InputError, match="got 'area'"):
        dro.WassersteinBall(samples, 1, dro.Box(categories={"area": [3, 7]}))


def test_moment_set_on_box_takes_layout_from_mean():
    moments = dro.MomentSet(dro.Box(0, {"b": 9, "a": 5}), {"a": 1, "b": 2})
    assert moments.support.upper.tolist() == [5, 9] and moments.size is None
    with pytest.raises(dro.InputError, match="mean is outside the support"):
        dro.MomentSet(dro.Box(0, 1), 2)
    with pytest.raises(dro.InputError, match=r"dro\.worst_case"):
        dro.WorstCaseExpectation(sum, moments)

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import dro_lp as dro
from tests.answers import PUBLISHED

X, Y = (np.random.default_rng(seed).standard_normal((100, 2)) for seed in (0, 1))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_published_value_in_any_unit(unit):
    distance = dro.wasserstein_distance(X * unit, Y * unit)
    assert distance.value / unit == pytest.approx(PUBLISHED["distance"]["cases"][0]["value"], rel=1e-9)


@given(
    st.integers(0, 10**6),
    st.integers(1, 2),
    st.sampled_from([1, 2.5]),
    st.sampled_from(["chebyshev", "canberra"]),
)
def test_plan_potentials_and_lps_agree_with_ties_and_zero_weights(seed, dimension, order, metric):
    rng = np.random.default_rng(seed)
    x, y = (rng.integers(0, 4, (rng.integers(1, 7), dimension)) for _ in range(2))
    a, b = (rng.multinomial(5, np.full(len(points), 1 / len(points))) / 5 for points in (x, y))
    distance = dro.wasserstein_distance(x, y, metric, x_weights=a, y_weights=b, order=order)
    report = distance.verify()
    assert report.ok and len(report.methods) == 3


def test_line_matches_scipy_and_translation():
    x, y = X.ravel(), Y[:, 0]
    assert dro.wasserstein_distance(x, y).value == pytest.approx(stats.wasserstein_distance(x, y))
    assert float(dro.wasserstein_distance(X, X + np.array([3, 4]), "euclidean", order=2)) == pytest.approx(5)
    assert dro.wasserstein_distance(X, X[::-1], order=2).value == 0


def test_worst_case_lies_on_boundary_of_ball():
    worst = dro.WorstCaseExpectation(Y[:, 0], dro.WassersteinBall(X, 0.9, Y, order=2)).solve()
    assert dro.wasserstein_distance(X, Y, y_weights=worst.distribution, order=2).value == pytest.approx(0.9)


def test_verify_rejects_modified_model_plan_or_potentials():
    distance = dro.wasserstein_distance(X[:9], Y[:7])
    model = distance.primal_model()
    model.mass_arrives.deactivate()
    u, v = distance.potentials
    assert not distance.verify(model).ok
    assert not replace(distance, potentials=(np.roll(u, 1), v)).verify().ok
    assert not replace(distance, plan=dro.wasserstein_distance(X[:9], -Y[:7]).plan).verify().ok


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("outlier", [999_999, -1e9, 1e15])
def test_shared_outlier_does_not_reduce_accuracy(outlier, dimension):
    x, y = np.random.default_rng(0).random((2, 300, dimension))
    x[-1, -1] = y[-1, -1] = outlier
    cost = cdist(x[:-1], y[:-1]) ** 2
    expected = (cost[linear_sum_assignment(cost)].sum() + ((x[-1] - y[-1]) ** 2).sum()) / 300
    # Repeating y makes the cumulative weights of the two sides round differently.
    for targets in y, np.repeat(y, 3, axis=0):
        distance = dro.wasserstein_distance(x, targets, "euclidean", order=2)
        u, v = distance.potentials
        assert distance.value**2 == pytest.approx(expected, rel=1e-8) == u.mean() + v.mean()


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize(("weight", "outlier"), [(1e-6, 1e6), (1e-12, 1e12), (1e-20, -1e20), (0, 1e20)])
def test_distant_point_of_tiny_weight_contributes_its_cost(weight, outlier, dimension):
    x, y = X[:, :dimension], Y[:, :dimension]
    weights = np.append(np.full(100, (1 - weight) / 100), weight)
    distance = dro.wasserstein_distance(np.vstack((x, outlier * np.eye(dimension)[0])), y, x_weights=weights)
    expected = dro.wasserstein_distance(x, y).value + weight * abs(outlier)
    assert distance.value == pytest.approx(expected, abs=1e-7 + 10 * weight)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("noise", [2e-16, 1e-14, 1e-12, 1e-9])
def test_nearly_equal_weights_are_certified(noise, dimension):
    points, weights = X[:, :dimension], np.exp(Y[:, 0]) / np.exp(Y[:, 0]).sum()
    perturbed = weights * (1 + noise * Y[:, 1])
    distance = dro.wasserstein_distance(points, points, x_weights=weights, y_weights=perturbed)
    assert distance.value <= np.abs(weights - perturbed).sum() * np.ptp(points) + 1e-15


def test_small_perturbation_has_relative_accuracy():
    y = X + 1e-9 * Y
    expected = np.sqrt(((X - y) ** 2).sum(axis=1).mean())
    assert dro.wasserstein_distance(X, y[::-1], "euclidean", order=2).value == pytest.approx(
        expected, rel=1e-8, abs=0
    )


def test_invalid_input_raises_input_error():
    with pytest.raises(dro.InputError, match="y has 1 coordinate"):
        dro.wasserstein_distance(X, Y[:, 0])
    with pytest.raises(dro.InputError, match="y_weights has 1 entries"):
        dro.wasserstein_distance(X, Y, y_weights=[1])
    with pytest.raises(dro.InputError, match="past the limit"):
        dro.wasserstein_distance(np.zeros((20_000, 2)), np.zeros((20_000, 2)))

"""Every array argument is aligned by its pandas index, and masked entries are rejected."""

import numpy as np
import pandas as pd
import pytest

import dro_lp as dro

SAMPLES = pd.Series({"a": 1.0, "b": 3.0})
WEIGHTS = pd.Series({"b": 0.2, "a": 0.8})
FRAME = pd.DataFrame({"x": [0.0, 4, 0, 4, 1], "y": [0.0, 0, 2, 2, 1]}, index=list("pqrst"))
MASKED = np.ma.masked_equal([1.0, -999], -999)


def solve(loss, ambiguity):
    return dro.WorstCaseExpectation(loss, ambiguity).solve().value


@pytest.mark.parametrize(
    "create_ball",
    [
        lambda weights: dro.WassersteinBall(SAMPLES, 0, SAMPLES, weights=weights),
        lambda weights: dro.DivergenceBall(SAMPLES, 0, weights=weights),
        lambda weights: dro.WassersteinBall.from_cost(
            pd.DataFrame([[0, 1], [1, 0]], ["a", "b"], ["a", "b"]), 0, weights=weights
        ),
    ],
)
def test_weights_losses_and_masks_align_by_index(create_ball):
    ball = create_ball(WEIGHTS)
    assert solve([1, 3], ball) == pytest.approx(1.4) == solve(SAMPLES[::-1], ball)
    subset = ball.with_samples(pd.Series({"b": True, "a": False}))
    assert solve(SAMPLES[::-1].iloc[: subset.size], subset) == 3
    with pytest.raises(dro.InputError, match="weights to have the index"):
        create_ball(WEIGHTS.rename({"a": "c"}))
    with pytest.raises(dro.InputError, match="loss to have the index"):
        solve(SAMPLES.reset_index(drop=True), ball)


def test_distance_weights_align_by_index():
    assert dro.wasserstein_distance(SAMPLES, [0], x_weights=WEIGHTS).value == pytest.approx(1.4)
    assert dro.wasserstein_distance([0], SAMPLES, y_weights=WEIGHTS).value == pytest.approx(1.4)


def test_covariance_aligns_by_index_and_columns():
    mean, covariance, loss = FRAME.mean(), FRAME.cov(ddof=0), FRAME.x**3 * FRAME.y
    expected = solve(loss.to_numpy(), dro.MomentSet(FRAME.to_numpy(), mean.to_numpy(), covariance.to_numpy()))
    for permuted in covariance[::-1], covariance[["y", "x"]], covariance.loc[["y", "x"], ["y", "x"]]:
        assert solve(loss[::-1], dro.MomentSet(FRAME, mean[::-1], permuted)) == pytest.approx(expected)
        assert solve(loss, dro.MomentSet(FRAME.to_numpy(), mean, permuted)) == pytest.approx(expected)


def test_support_bounds_align_by_index():
    polyhedron = dro.Polyhedron(pd.DataFrame([[1], [-1]], ["up", "down"]), pd.Series({"down": 0, "up": 5}))
    assert polyhedron.d.tolist() == [5, 0]
    box = dro.Box(pd.Series({"x": 0, "y": 1}), pd.Series({"y": 9, "x": 5}))
    assert dro.WassersteinBall([[1, 2]], 0, box).support.upper.tolist() == [5, 9]


@pytest.mark.parametrize(
    "call",
    [
        lambda: dro.WassersteinBall(MASKED, 0, dro.Box()),
        lambda: dro.WassersteinBall([1], 0, MASKED),
        lambda: dro.WassersteinBall([1, 1], 0, [1], weights=MASKED),
        lambda: dro.WassersteinBall([[1, 1]], 0, dro.Box(), scale=abs(MASKED)),
        lambda: dro.WassersteinBall.from_cost([MASKED], 1),
        lambda: dro.WassersteinBall([1, 2], 0, [1, 2]).with_samples(MASKED.astype(int)),
        lambda: dro.DivergenceBall(MASKED, 0),
        lambda: dro.MomentSet(FRAME, MASKED),
        lambda: dro.MomentSet(FRAME, 1, np.ma.masked_equal(np.eye(2), 0)),
        lambda: dro.Box(MASKED),
        lambda: dro.Box(0, MASKED),
        lambda: dro.Polyhedron([MASKED], [1]),
        lambda: dro.Polyhedron([[1], [2]], MASKED),
        lambda: dro.WorstCaseExpectation(MASKED, dro.DivergenceBall([0, 1], 0)),
        lambda: dro.WorstCaseExpectation(lambda z: MASKED[int(z)], dro.DivergenceBall([0, 1], 0)),
        lambda: dro.wasserstein_distance(MASKED, [0]),
        lambda: dro.wasserstein_distance([0], MASKED),
    ],
)
def test_masked_entries_are_rejected(call):
    with pytest.raises(dro.InputError, match="masked"):
        call()

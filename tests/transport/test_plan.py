import pickle

import numpy as np
import pytest

import dro_lp as dro


def test_plan_behaves_as_dense_array():
    plan = dro.wasserstein_distance([0, 1], [0, 1, 2], y_weights=[0.25, 0.5, 0.25]).plan
    array = np.array([[0.25, 0.25, 0], [0, 0.25, 0.25]])
    operations = [
        np.asarray,
        np.sum,
        len,
        list,
        lambda p: p.sum(axis=0),
        lambda p: np.sum(p, axis=-1),
        lambda p: p.sum(1, keepdims=True),
        lambda p: p * array - 1,
        lambda p: array @ p.T,
        lambda p: p > 0,
        lambda p: p.max(),
        lambda p: p[1],
        lambda p: p[1, 2],
        lambda p: p[:, 1:],
        lambda p: p[array > 0],
        lambda p: pickle.loads(pickle.dumps(p)),
    ]
    for operation in operations:
        assert np.array_equal(operation(plan), operation(array))


def test_large_plan_stays_sparse():
    points = np.arange(100_000)
    plan = dro.wasserstein_distance(points, points + 1).plan
    assert plan.sum(axis=0) == pytest.approx(np.full(100_000, 1e-5))
    assert plan[7, 7] == pytest.approx(1e-5) and plan.sparse.nnz == 100_000
    with pytest.raises(dro.InputError, match=r"plan\.sparse"):
        np.asarray(plan)

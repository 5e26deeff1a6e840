import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dro_lp as dro
from dro_lp.applications.logistic import estimator
from dro_lp.applications.logistic.newton import NewtonFit
from models import logistic_regression
from tests.answers import PUBLISHED
from tests.solvers.lps import every_solver, solvers

Classifier = dro.WassersteinLogisticRegression
DUAL = {"cityblock": "inf", "euclidean": 2, "chebyshev": 1}


def generate_data(count=200, features=5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, features))
    return X, np.sign(X @ np.arange(1, features + 1) + 2 * rng.standard_normal(count))


def solve_with_cvxpy(X, y, radius, flip_cost, metric):
    w, b, price = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable()
    margin = cp.multiply(y, X @ w + b)
    loss = cp.logistic(-margin)
    if flip_cost is not None:
        loss = cp.maximum(loss, cp.logistic(margin) - price * flip_cost)
    return cp.Problem(cp.Minimize(radius * price + cp.mean(loss)), [cp.norm(w, DUAL[metric]) <= price]).solve(
        "CLARABEL"
    )


@every_solver
@pytest.mark.parametrize("case", PUBLISHED["logistic"]["cases"])
def test_published_values(case, solver):
    fit = Classifier(case["radius"], case["label_flip_cost"], fit_intercept=False, solver=solver).fit(
        *generate_data()
    )
    assert fit.value_ == pytest.approx(case["value"], abs=1e-6)
    assert 0 <= fit.gap_ <= 1e-7 and fit.intercept_ == 0


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("metric", DUAL)
@pytest.mark.parametrize("flip_cost", [None, 0.2, 2])
@pytest.mark.parametrize("radius", [0, 0.03, 2])
def test_fit_and_model_agree_with_cvxpy(radius, flip_cost, metric):
    X, y = generate_data(40, 3)
    X += 1
    fit, expected = (
        Classifier(radius, flip_cost, metric).fit(X, y),
        solve_with_cvxpy(X, y, radius, flip_cost, metric),
    )
    assert fit.value_ == pytest.approx(expected, abs=1e-6)
    assert dro.solve(fit.model(X, y)).objective == pytest.approx(expected, abs=1e-6)
    assert fit.verify(X, y).ok


@pytest.mark.parametrize("metric", DUAL)
def test_cuts_correct_a_bad_newton_solution(metric, monkeypatch):
    X, y = generate_data(60, 2)
    bad = NewtonFit(np.array([0.1, -0.1, 0.0]), np.full(60, 0.5), np.zeros(60))
    monkeypatch.setattr("dro_lp.applications.logistic.newton.fit_by_newton", lambda *_: bad)
    assert Classifier(0.05, 1, metric).fit(X, y).value_ == pytest.approx(
        solve_with_cvxpy(X, y, 0.05, 1, metric), abs=1e-6
    )


@pytest.mark.parametrize("metric", DUAL)
def test_requested_lp_agrees_with_the_default_bound(metric):
    X, y = generate_data(60, 2)
    default, by_lp = (Classifier(0.05, 1, metric, options=x).fit(X, y) for x in (None, {"presolve": "off"}))
    assert default.value_ - default.gap_ == pytest.approx(by_lp.value_ - by_lp.gap_, abs=1e-7)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e7)])
def test_units_and_offsets_change_nothing(unit, offset):
    X, y = generate_data()
    transformed = X * unit + offset
    reference, fit = Classifier(0.05, 1).fit(X, y), Classifier(0.05 * unit, unit).fit(transformed, y)
    assert fit.value_ == pytest.approx(reference.value_, abs=1e-7)
    assert fit.predict_proba(transformed) == pytest.approx(reference.predict_proba(X), abs=1e-5)
    assert fit.verify(transformed, y).ok


@pytest.mark.parametrize("radius", [0, 0.01])
def test_repeated_constant_and_separating_features(radius):
    X, y = generate_data(80, 2)
    for extra in np.c_[X[:, 0], np.zeros(80), np.ones(80)], np.c_[(y > 0) & (X[:, 0] > 0)], np.c_[y]:
        wide = np.c_[X, extra]
        fit = Classifier(radius).fit(wide, y)
        assert fit.value_ == pytest.approx(solve_with_cvxpy(wide, y, radius, None, "cityblock"), abs=1e-6)


def test_weights_are_repeated_rows():
    X, y = generate_data(50, 2)
    repeat_counts = np.arange(50) % 3
    repeated = Classifier(0.05, 1).fit(np.repeat(X, repeat_counts, axis=0), np.repeat(y, repeat_counts))
    assert Classifier(0.05, 1).fit(X, y, repeat_counts).value_ == pytest.approx(repeated.value_, abs=1e-8)


def test_verify_fails_for_wrong_coefficients_and_a_wrong_model():
    X, y = generate_data(40, 2)
    fit = Classifier(0.05, 1).fit(X, y)
    model = fit.model(X, y)
    assert fit.verify(X, y, model=model).ok
    model.flip_is_priced.deactivate()
    assert not fit.verify(X, y, model=model).ok
    fit.coef_ = fit.coef_ * 1.05
    assert not fit.verify(X, y).ok


@solvers("scip_direct")
def test_the_model_is_exact_for_a_nonlinear_solver(solver):
    X, y = generate_data(8, 1)
    model = Classifier(0.1).model(X, y)
    model.coefficient.setub(20), model.intercept.setub(20), model.intercept.setlb(-20)
    pyo.SolverFactory(solver).solve(model)
    assert model.worst_log_loss() == pytest.approx(Classifier(0.1).fit(X, y).value_, abs=1e-4)


def test_a_user_constrains_the_model():
    X, y = generate_data(40, 2)
    frame = pd.DataFrame(X, columns=["age", "dose"])
    model = Classifier(0.05).model(frame, y).clone()
    model.coefficient["age"].fix(0)
    assert dro.solve(model).objective == pytest.approx(Classifier(0.05).fit(X[:, 1:], y).value_, abs=1e-6)
    assert len(dro.describe(model).binding) > 40


def test_frames_and_text_labels():
    X, y = generate_data(60, 2)
    frame, labels = pd.DataFrame(X, columns=["age", "dose"]), pd.Series(np.where(y > 0, "well", "ill"))
    fit = pickle.loads(pickle.dumps(Classifier(0.01).fit(frame, labels)))
    assert list(fit.classes_) == ["ill", "well"]
    assert (
        fit.predict(frame[["dose", "age"]]) == np.where(X @ fit.coef_[0] + fit.intercept_ > 0, "well", "ill")
    ).all()
    assert fit.score(frame, labels) == pytest.approx(np.mean(fit.predict(frame) == labels))
    assert fit.predict_proba(frame * 1e6).sum(axis=1) == pytest.approx(1)


@parametrize_with_checks([Classifier(0.01)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda ball: replace(ball, radius=ball.radius / 2),
        lambda ball: replace(ball, radius=ball.radius * 1.01),
        lambda ball: replace(ball, flip_cost=None),
        lambda ball: replace(ball, weights=np.linspace(0, 1 / 30, 60)),
        lambda ball: replace(ball, signed_features=ball.signed_features * [1, 1, 0]),
    ],
)
def test_certificate_rejects_a_fault_in_the_data_that_both_methods_share(inject_fault, monkeypatch):
    build_ball = estimator._build_ball
    monkeypatch.setattr(estimator, "_build_ball", lambda problem: inject_fault(build_ball(problem)))
    with pytest.raises(dro.SolveError, match="certificate"):
        Classifier(0.05, 0.5).fit(*generate_data(60, 2))


def test_certificate_rejects_the_wrong_dual_norm(monkeypatch):
    monkeypatch.setattr(estimator, "NORMS", dict.fromkeys(DUAL, 2))
    with pytest.raises(dro.SolveError, match="certificate"):
        Classifier(0.05).fit(*generate_data(60, 2))


def test_reordered_series_and_masks_are_rejected():
    X, y = generate_data(20, 2)
    with pytest.raises(dro.InputError, match="another order"):
        Classifier(0.1).fit(pd.DataFrame(X), pd.Series(y)[::-1])
    with pytest.raises(dro.InputError, match="masked"):
        Classifier(0.1).fit(np.ma.masked_greater(X, 1), y)


def test_pipelines_searches_and_multiclass_wrappers():
    X, y = generate_data()
    classifier = clone(Classifier(0.01, metric="euclidean")).set_params(radius=0.02)
    assert is_classifier(classifier) and classifier.get_params()["radius"] == 0.02
    assert cross_val_score(make_pipeline(StandardScaler(), classifier), X, y, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(classifier, {"radius": [0.01, 10]}, scoring="neg_log_loss", cv=3).fit(X, y)
    assert search.best_params_ == {"radius": 0.01}
    flowers = load_iris(return_X_y=True)
    assert OneVsRestClassifier(classifier).fit(*flowers).score(*flowers) > 0.9


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({"radius": -1}, [0, 1], [0, 1], "radius"),
        ({"label_flip_cost": 0}, [0, 1], [0, 1], "label_flip_cost"),
        ({"metric": "cosine"}, [0, 1], [0, 1], "metric"),
        ({"fit_intercept": "no"}, [0, 1], [0, 1], "fit_intercept"),
        ({}, [0, np.nan], [0, 1], "NaN"),
        ({}, [0, 1], [1, 1], "1 class"),
        ({}, [0, 1], [1, np.nan], "NaN"),
        ({}, [0, 1], ["a", None], "missing"),
        ({}, [0, 1, 2], [0, 1], "inconsistent numbers of samples"),
        ({}, np.eye(2, 1001), [0, 1], "limit"),
    ],
)
def test_bad_input_is_named(settings, X, y, message):
    with pytest.raises(dro.InputError, match=message):
        Classifier(0.1).set_params(**settings).fit(np.reshape(X, (len(X), -1)), y)


def test_predicting_needs_a_fit():
    with pytest.raises(dro.InputError, match="not fitted"):
        Classifier(0.1).predict([[0]])


def test_the_worked_model_equals_the_penalised_fit_and_resists_noise():
    value, penalised, accuracy = logistic_regression.main()
    assert value == pytest.approx(penalised, abs=1e-6)
    assert accuracy["robust"][0] > 0.9
    assert accuracy["robust"][3] > accuracy["plain"][3] + 0.3

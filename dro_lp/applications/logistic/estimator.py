"""The scikit-learn classifier."""

from dataclasses import replace
from typing import Self

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from dro_lp.applications.logistic import certificate, formulation, inputs
from dro_lp.applications.logistic.ball import LabelledBall
from dro_lp.applications.logistic.certificate import TrainingProblem
from dro_lp.applications.logistic.fitting import LogisticFit, fit_coefficients
from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_ARRAY_ENTRIES, MAX_LP_COEFFICIENTS
from dro_lp.core.points import PointLayout, get_column_labels
from dro_lp.core.progress import report_progress
from dro_lp.core.verification import TOLERANCE, Check, Verification, compare_methods, require_checks
from dro_lp.modeling.geometry import DUAL_NORM, NORMS
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions

# The Newton steps and the LP of cuts are dense in the features.
MAX_FEATURES = 1_000
# Up to this many entries of X, verify() also solves the model with constraints for each sample.
_SAMPLE_MODEL_THRESHOLD = 10_000


class WassersteinLogisticRegression(ClassifierMixin, BaseEstimator):
    """The binary classifier with the least worst-case mean log-loss over a Wasserstein ball of the data.

    Parameters
    ----------
    radius : float
        The mean transport cost of a sample, in the features' units. 0 gives the unregularised fit.
    label_flip_cost : float, optional
        The cost of changing a sample's label. By default no label changes.
    metric : {"cityblock", "euclidean", "chebyshev"}
        The cost of moving a sample's features.
    fit_intercept : bool
        Whether the model has an intercept, which is never penalised.
    solver, time_limit, options
        As in `solve`. With `solver` or `options`, an LP of cutting planes always bounds the optimum.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    classes_ : ndarray of shape (2,)
    value_ : float
        The worst-case mean log-loss of the coefficients.
    gap_ : float
        An upper bound on `value_` minus the optimum; at most 1e-7.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], ["no", "no", "yes", "yes"]
    >>> dro.WassersteinLogisticRegression(radius=0.1).fit(X, y).predict([[2.5]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        radius: float,
        label_flip_cost: float | None = None,
        metric: str = "cityblock",
        fit_intercept: bool = True,
        *,
        solver: SolverLike = "highs",
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> None:
        self.radius, self.label_flip_cost, self.metric = radius, label_flip_cost, metric
        self.fit_intercept = fit_intercept
        self.solver, self.time_limit, self.options = solver, time_limit, options

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the coefficients, and certify their optimality from the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Labels of exactly two classes.
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        WassersteinLogisticRegression
            This classifier.

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> classifier = dro.WassersteinLogisticRegression(radius=0.1).fit(X, y)
        >>> round(classifier.value_, 4)
        0.6564
        """
        self.__dict__.pop("coef_", None)  # A failed refit must not leave the old coefficients.
        problem = self._read_problem(X, y, sample_weight, reset=True)
        (ball, center), config = _build_centered_ball(problem), self._build_config()
        with report_progress("Fitting"):
            fit = fit_coefficients(ball, config, requires_lp=config.requests_lp)
        coefficients = fit.beta[: ball.feature_count]
        intercept = float(fit.beta[ball.feature_count :].sum() - coefficients @ center)
        require_checks(_certify(problem, coefficients, intercept, fit.value, fit))
        self.coef_, self.intercept_ = coefficients[None], np.array([intercept])
        self.value_, self.gap_ = fit.value, max(fit.value - fit.lower_bound, 0.0)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the log-odds of `classes_[1]`, of shape (n_samples,), for X as in `fit`.

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> classifier = dro.WassersteinLogisticRegression(radius=0.1).fit(X, y)
        >>> classifier.decision_function([[0], [3]]).round(2)
        array([-0.75,  0.75])
        """
        self._check_fitted()
        inputs.check_row_order(X)
        with inputs.convert_value_errors():
            features = validate_data(self, self._align_columns(X), dtype=float, reset=False)
        return features @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probabilities of `classes_`, of shape (n_samples, 2), for X as in `fit`.

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> classifier = dro.WassersteinLogisticRegression(radius=0.1).fit(X, y)
        >>> classifier.predict_proba([[3]]).round(2)
        array([[0.32, 0.68]])
        """
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> NDArray[np.generic]:
        """Return the more probable class, of shape (n_samples,), for X as in `fit`.

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> classifier = dro.WassersteinLogisticRegression(radius=0.1).fit(X, y)
        >>> classifier.predict([[0], [3]])
        array([0, 1])
        """
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def model(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> pyo.ConcreteModel:
        """Build the problem as a Pyomo model with constraints for each sample.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`, which need not have been called.

        Returns
        -------
        pyomo.core.ConcreteModel
            A model that `solve` solves by cutting planes.

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> round(dro.solve(dro.WassersteinLogisticRegression(radius=0.1).model(X, y)).objective, 4)
        0.6564
        """
        problem = clone(self)._read_problem(X, y, sample_weight, reset=True)
        sample_count, feature_count = problem.features.shape
        size, hint = sample_count * (feature_count + 30), "Use fit, which needs no such model."
        validation.check_limit("The model's coefficients", size, MAX_LP_COEFFICIENTS, hint)
        return formulation.build_sample_model(
            _build_ball(problem), get_column_labels(X) or range(feature_count)
        )

    def verify(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        model: pyo.ConcreteModel | None = None,
    ) -> Verification:
        """Certify the current coefficients, and compare `value_` with the optimum of each LP.

        Parameters
        ----------
        X, y, sample_weight
            The training data, which the classifier does not keep.
        model : pyomo.core.ConcreteModel, optional
            A model of your own, whose optimum should equal `value_`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
        >>> classifier = dro.WassersteinLogisticRegression(radius=0.1).fit(X, y)
        >>> classifier.verify(X, y).ok
        True
        """
        self._check_fitted()
        problem = self._read_problem(self._align_columns(X), y, sample_weight, reset=False)
        ball, config, notes = _build_centered_ball(problem)[0], self._build_config(), list[str]()
        fit = fit_coefficients(ball, config, requires_lp=True)
        values = {"fit": self.value_, "aggregated LP": fit.lower_bound}
        if problem.features.size <= _SAMPLE_MODEL_THRESHOLD:
            sample_model = formulation.build_sample_model(ball, range(ball.feature_count))
            for shift in (-1e-2, 0, 1e-2):  # Any tangents are valid, and these save rounds.
                margins = ball.signed_features @ fit.beta + shift
                formulation.add_sample_tangents(sample_model, margins, sample_model.samples)
            values["LP with cuts for each sample"] = config.solve_user_model(sample_model, notes)
        else:
            notes.append(f"X has over {_SAMPLE_MODEL_THRESHOLD:,} entries, so model() was not solved.")
        if model is not None:
            values["your model"] = config.solve_user_model(model, notes)
        checks = _certify(problem, self.coef_[0], self.intercept_[0], self.value_, fit)
        return Verification(compare_methods(values, TOLERANCE), checks, notes)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise inputs.NotFittedError("This classifier is not fitted. Call fit(X, y) first.")

    def _build_config(self) -> SolverConfig:
        return SolverConfig(self.solver, self.time_limit, self.options)

    def _align_columns(self, X: ArrayLike) -> ArrayLike:
        """Reorder a frame's columns to those of the training frame."""
        columns, expected = get_column_labels(X), self._column_labels
        if columns is None or expected is None or columns == expected:
            return X
        PointLayout(len(expected), expected).find_column_order("X", columns)
        return X[list(expected)]  # type: ignore[index, call-overload]

    def _read_problem(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool
    ) -> TrainingProblem:
        radius, flip_cost = validation.validate_number("radius", self.radius, low=0), self.label_flip_cost
        if flip_cost is not None and validation.validate_number("label_flip_cost", flip_cost, low=0) == 0:
            raise InputError("Expected label_flip_cost > 0, got 0. Pass a positive cost, or None.")
        metric = validation.validate_choice("metric", self.metric, NORMS)
        has_intercept = validation.validate_flag("fit_intercept", self.fit_intercept)
        inputs.check_row_order(X, y=y, sample_weight=sample_weight)
        with inputs.convert_value_errors():
            features, labels = validate_data(self, X, y, dtype=float, reset=reset)
            if reset:
                self.classes_, self._column_labels = inputs.find_classes(labels), get_column_labels(X)
        validation.check_limit(
            "The number of features", features.shape[1], MAX_FEATURES, "Select or project them."
        )
        validation.check_limit("The entries of X", features.size, MAX_ARRAY_ENTRIES, "Fit a random subset.")
        signs = inputs.encode_signs(labels, self.classes_)
        weights = inputs.normalize_weights(sample_weight, len(labels))
        flip_cost = None if flip_cost is None else float(flip_cost)
        return TrainingProblem(features, signs, weights, radius, flip_cost, metric, has_intercept)


def _build_ball(problem: TrainingProblem) -> LabelledBall:
    sample_count, feature_count = problem.features.shape
    design = np.column_stack((problem.features, np.ones((sample_count, int(problem.has_intercept)))))
    design *= problem.signs[:, None]
    dual_norm = DUAL_NORM[NORMS[problem.metric]]
    return LabelledBall(design, problem.weights, feature_count, problem.radius, problem.flip_cost, dual_norm)


def _build_centered_ball(problem: TrainingProblem) -> tuple[LabelledBall, Floats]:
    """The intercept absorbs the features' offsets, which would otherwise cause cancellation."""
    center = np.median(problem.features[:1001], axis=0) * problem.has_intercept
    flip_cost = problem.flip_cost if problem.radius else None
    return _build_ball(replace(problem, features=problem.features - center, flip_cost=flip_cost)), center


def _certify(
    problem: TrainingProblem, coefficients: Floats, intercept: float, value: float, fit: LogisticFit
) -> list[Check]:
    return [
        certificate.certify_value(problem, coefficients, intercept, value),
        *certificate.certify_optimality(problem, *fit.dual_point, value),
    ]

"""Validation of the classifier's data, with scikit-learn's checks and this package's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import exceptions
from sklearn.utils.multiclass import check_classification_targets

from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels


class NotFittedError(InputError, exceptions.NotFittedError):
    """A method that needs coefficients was called before `fit`."""


@contextmanager
def convert_value_errors() -> Iterator[None]:
    """Raise scikit-learn's validation errors as `InputError`."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from None


def check_row_order(X: ArrayLike, **arguments: ArrayLike | None) -> None:
    """Reject masks, and a Series that is X's rows in another order: scikit-learn matches by position."""
    validation.check_unmasked("X", X)
    expected = validation.get_row_index(X)
    for name, value in arguments.items():
        validation.check_unmasked(name, value)
        actual = validation.get_row_index(value)
        if expected is None or actual is None:
            continue
        if set(actual) == set(expected) and list(actual) != list(expected):
            raise InputError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to match by label, "
                f"or {name}.to_numpy() to match by position."
            )


def find_classes(y: NDArray[np.generic]) -> NDArray[np.generic]:
    try:
        classes = np.unique(y)
    except TypeError:
        raise InputError(
            "y has missing labels, or labels of mixed types. Correct or drop those rows."
        ) from None
    if len(classes) != 2:
        check_classification_targets(y)
        raise InputError(
            f"Only binary classification is supported. y has {len(classes):,} class(es): "
            f"{format_labels(classes.tolist())}. For more, use scikit-learn's OneVsRestClassifier."
        )
    return classes


def encode_signs(y: NDArray[np.generic], classes: NDArray[np.generic]) -> Floats:
    if not np.isin(y, classes).all():
        raise InputError(
            f"y has labels other than {format_labels(classes.tolist())}. Pass the training data."
        )
    return np.where(y == classes[1], 1.0, -1.0)


def normalize_weights(sample_weight: ArrayLike | None, sample_count: int) -> Floats:
    if sample_weight is None:
        return np.full(sample_count, 1 / sample_count)
    weights = validation.validate_array("sample_weight", np.asanyarray(sample_weight), ndim=[1], low=0)
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give at least one sample a positive weight.")
    return validation.validate_probabilities("sample_weight", weights / weights.sum(), sample_count)

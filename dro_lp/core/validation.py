"""Validation of the numbers that users pass. Arrays are returned as copies, so the user's stay unchanged."""

import math
import numbers
from collections.abc import Collection, Hashable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Protocol, runtime_checkable

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels

# Probabilities saved with six decimals pass, and are then rescaled to sum to exactly 1.
SUM_TOLERANCE = 1e-5


@runtime_checkable
class PandasObject(Protocol):
    """A pandas Series or DataFrame, recognised without importing pandas."""

    @property
    def index(self) -> Sequence[Hashable]: ...

    def reindex(self, index: Sequence[Hashable]) -> PandasObject: ...


def validate_number(name: str, value: object, *, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float in [low, high]."""
    if isinstance(value, np.ndarray) and value.ndim == 0 and not np.ma.is_masked(value):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} is {value!r}, not a finite number. Pass a number.")
    if not low <= float(value) <= high:
        expected = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} is {float(value):g}. It must be {expected}.")
    return float(value)


def validate_fraction(name: str, value: object) -> float:
    """Return `value` as a float strictly between 0 and 1."""
    fraction = validate_number(name, value)
    if not 0 < fraction < 1:
        raise InputError(f"{name} is {fraction:g}. It must be above 0 and below 1, such as 0.95.")
    return fraction


def validate_integer(name: str, value: object, *, low: int = 0) -> int:
    """Return `value` as an integer that is at least `low`."""
    number = validate_number(name, value, low=low)
    if not number.is_integer():
        raise InputError(f"{name} is {value!r}. It must be an integer.")
    return int(value) if isinstance(value, numbers.Integral) else int(number)


def validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"Expected {name} to be True or False, got {value!r}.")
    return bool(value)


def validate_choice(name: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} is {value!r}. Choose one of: {', '.join(allowed)}.")
    return value


def check_unmasked(name: str, value: object) -> None:
    """Reject masked entries, whose fill values `np.array` would read as data."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise InputError(
            f"{name} has masked entries, which have no value. Remove them with .compressed() or "
            "np.ma.compress_rows, or replace them with .filled(value)."
        )


def validate_array(
    name: str, value: object, *, ndim: Collection[int] | None = None, low: float = -math.inf
) -> Floats:
    """Return a float copy of `value`, whose entries are all finite, unmasked and at least `low`."""
    check_unmasked(name, value)
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers ({error}).") from None
    if ndim is not None and array.ndim not in ndim:
        expected = " or ".join(map(str, ndim))
        raise InputError(f"{name} has shape {array.shape}. It must have {expected} dimension(s).")
    is_invalid = ~np.isfinite(array) | (array < low)
    if is_invalid.any():
        index = np.unravel_index(is_invalid.argmax(), array.shape)
        entry = f"{name}[{', '.join(map(str, index))}]" if index else name
        expected = "a finite number" if low == -math.inf else f"a finite number, at least {low:g}"
        raise InputError(f"{entry} is {array[index]:g}. It must be {expected}.")
    return array


def get_row_index(value: object) -> Sequence[Hashable] | None:
    """Return the index of a pandas Series or DataFrame, and None for any other value."""
    return value.index if isinstance(value, PandasObject) else None


def align_rows[T](name: str, value: T, index: Sequence[Hashable] | None) -> T | PandasObject:
    """Reorder a pandas Series or DataFrame to match `index`. Any other value is positional."""
    if index is None or not isinstance(value, PandasObject):
        return value
    actual, expected = list(value.index), list(index)
    if actual == expected:
        return value
    if len(actual) != len(expected) or len(set(actual)) < len(actual) or set(actual) != set(expected):
        raise InputError(
            f"Expected {name} to have the index {format_labels(expected)}, each label once, got "
            f"{format_labels(actual)}. Use the same index, or pass {name}.to_numpy() to match by position."
        )
    return value.reindex(index)


def validate_probabilities(
    name: str, value: object, size: int, index: Sequence[Hashable] | None = None
) -> Floats:
    """Return `size` probabilities that sum to 1; uniform ones for None. A Series is aligned to `index`."""
    if value is None:
        return np.full(size, 1 / size)
    array = validate_array(name, align_rows(name, value, index), ndim=[1], low=0)
    if len(array) != size:
        raise InputError(f"{name} has {len(array):,} entries. It must have {size:,}.")
    if abs(array.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f"{name} sums to {array.sum():.8g}, not 1. Divide it by its sum.")
    return array / array.sum()


def check_limit(subject: str, size: float, limit: float, hint: str) -> None:
    """Reject a size above `limit`. Call this before allocating any memory for it."""
    if size > limit:
        raise InputError(f"{subject} would be {size:,.0f}, past the limit of {limit:,.0f}. {hint}")


def import_optional(name: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras installs."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {error.name}. In the dro-lp directory, run: pip install ".[{extra}]"'
        ) from None

"""Continuous supports of the uncertain point."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.points import PointLayout, read_points
from dro_lp.core.validation import align_rows, check_limit, check_unmasked, get_row_index, validate_array

type Bound = ArrayLike | Mapping[Hashable, float | None] | None

# A sample on a face may violate it by this fraction of the magnitude of the face's terms.
_ROUNDING = 1e-12


class Box:
    """The points with `lower ≤ ξ ≤ upper`. `Box()` is the whole space.

    Parameters
    ----------
    lower, upper : float, array-like of shape (d,), or dict by column name, optional
        None and infinity mean no bound.
    categories : dict, optional
        The numeric codes that each categorical coordinate can take, by column name or index. The bounds do
        not apply to these coordinates, and a change of category costs that coordinate's `scale`.

    Examples
    --------
    >>> dro.WassersteinBall([[1, 0], [2, 1]], 0.5, dro.Box(0, [10, None])).support.upper
    array([10., inf])
    """

    def __init__(
        self, lower: Bound = None, upper: Bound = None, *, categories: Mapping[Any, ArrayLike] | None = None
    ) -> None:
        check_unmasked("lower", lower)
        check_unmasked("upper", upper)
        if not isinstance(categories, Mapping | None):
            raise InputError(f"Expected categories to be a dict of codes by column, got {categories!r}.")
        # After `bind`, the bounds are float arrays and the keys of `categories` are column indices.
        self.lower: Any = copy.copy(lower)
        self.upper: Any = copy.copy(upper)
        self.categories = {
            column: np.unique(validate_array(f"categories[{column!r}]", codes, ndim=[1]))
            for column, codes in (categories or {}).items()
        }

    def bind(self, samples: Floats, layout: PointLayout, name: str = "Sample {}") -> Box:
        """Return this box with arrays in the order of `layout`, after checking that it contains `samples`."""
        columns = list(layout.columns or range(layout.dimension))
        lower = _read_bound("lower", self.lower, -np.inf, layout)
        upper = _read_bound(
            "upper", align_rows("upper", self.upper, get_row_index(self.lower)), np.inf, layout
        )
        categories = {_find_column(column, columns): codes for column, codes in self.categories.items()}
        for j, codes in categories.items():
            for i in np.flatnonzero(~np.isin(samples[:, j], codes))[:1].tolist():
                raise InputError(
                    f"{name.format(i)} is outside the support: its coordinate {columns[j]!r} is "
                    f"{samples[i, j]:.15g}, not one of the categories {format_labels(codes.tolist())}."
                )
            lower[j], upper[j] = codes.min(initial=np.inf), codes.max(initial=-np.inf)
        for j in np.flatnonzero(lower > upper)[:1].tolist():
            raise InputError(
                f"The Box is empty: expected lower ≤ upper, got lower={lower[j]:g}, upper={upper[j]:g}."
            )
        for i, j in np.argwhere((samples < lower) | (samples > upper))[:1].tolist():
            raise InputError(
                f"{name.format(i)} is outside the support: its coordinate {columns[j]!r} is "
                f"{samples[i, j]:.15g}, not in [{lower[j]:.15g}, {upper[j]:.15g}]. "
                "Widen the Box, or correct the data."
            )
        box = Box(lower, upper, categories=categories)
        freeze_arrays(box)
        return box

    def __repr__(self) -> str:
        categories = {column: codes.tolist() for column, codes in self.categories.items()}
        return f"Box({self.lower}, {self.upper}{f', categories={categories}' if categories else ''})"


def _read_bound(name: str, value: object, default: float, layout: PointLayout) -> Floats:
    entries = [
        default if entry is None else entry for entry in layout.align_vector(f"The Box's {name}", value)
    ]
    validate_array(f"The Box's {name}", [0 if entry in (-np.inf, np.inf) else entry for entry in entries])
    return np.array(entries, dtype=float)


def _find_column(column: Hashable, columns: list[Hashable]) -> int:
    """Return the index of a column name. An integer is a position unless the columns have integer names."""
    if column in columns:
        return columns.index(column)
    if (
        isinstance(column, int)
        and 0 <= column < len(columns)
        and not any(isinstance(c, int) for c in columns)
    ):
        return column
    raise InputError(
        f"Expected each key of categories to be one of {format_labels(columns)}, got {column!r}."
    )


class Polyhedron:
    """The points with `C ξ ≤ d`.

    Parameters
    ----------
    C : array-like or data frame, shape (n_faces, d)
        The columns of a data frame are matched to those of the samples by name.
    d : array-like, shape (n_faces,)
        A pandas Series is aligned to the index of `C`.

    Examples
    --------
    >>> dro.WassersteinBall([[0.2, 0.3]], 0.1, dro.Polyhedron([[1, 1]], [1])).support
    Polyhedron(1 faces)
    """

    def __init__(self, C: ArrayLike, d: ArrayLike) -> None:
        matrix = validate_array("C", C, ndim=[2])
        has_names = matrix.size and read_points("C", C)[1].columns is not None
        # After `bind`, `C` is a float array.
        self.C: Any = copy.copy(C) if has_names else matrix
        self.d = validate_array("d", align_rows("d", d, get_row_index(C)), ndim=[1])
        if len(self.d) != len(matrix):
            raise InputError(
                f"Expected d to have one entry for each of the {len(matrix)} rows of C, got {len(self.d)}."
            )
        freeze_arrays(self)

    def bind(self, samples: Floats, layout: PointLayout) -> Polyhedron:
        """Return this polyhedron in the order of `layout`, after checking that it contains `samples`."""
        C = layout.align("C", self.C)
        hint = "Drop redundant faces, or use fewer samples with weights=."
        check_limit("The number of samples × faces", len(samples) * len(C), MAX_LP_COEFFICIENTS, hint)
        violation = samples @ C.T - self.d
        is_outside = violation > _ROUNDING * (np.abs(samples) @ np.abs(C.T) + np.abs(self.d))
        for i, row in np.argwhere(is_outside)[:1].tolist():
            raise InputError(
                f"Sample {i} is outside the support: it violates row {row} of C ξ ≤ d by "
                f"{violation[i, row]:g}. Widen the Polyhedron, or correct the sample."
            )
        return Polyhedron(C, self.d)

    def __repr__(self) -> str:
        return f"Polyhedron({len(self.d)} faces)"

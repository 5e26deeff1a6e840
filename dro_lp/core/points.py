"""Points as users pass them: an array with a row a point, a 1-D array of numbers, or a data frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, format_labels, to_python_label
from dro_lp.core.validation import check_unmasked, validate_array


@runtime_checkable
class DataFrame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Sequence[Label]: ...

    def __len__(self) -> int: ...


class NamedPoint(np.ndarray):
    """One row of a data frame: an array whose coordinates can also be indexed by column name."""

    columns: Sequence[Label] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str | int | np.integer | tuple) and key in self.columns:
            key = self.columns.index(key)
        elif isinstance(key, str) or (isinstance(key, int | np.integer) and self._numbers_are_names()):
            raise InputError(f"There is no column {key!r}. The columns are {format_labels(self.columns)}.")
        return np.asarray(self)[key]

    def _numbers_are_names(self) -> bool:
        return any(isinstance(name, int) and name != index for index, name in enumerate(self.columns))

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@dataclass(frozen=True)
class PointLayout:
    """What one point looks like. `scalar` means that the points came as a 1-D array of numbers."""

    dimension: int
    columns: tuple[Label, ...] | None = None
    scalar: bool = False

    def iterate_points(self, points: Floats) -> Iterator[Any]:
        """The points as a user's function expects them."""
        for row in points:
            if self.scalar:
                yield float(row[0])
            elif self.columns is None:
                yield row.copy()
            else:
                point = row.copy().view(NamedPoint)
                point.columns = self.columns
                yield point

    def find_column_order(self, name: str, names: Sequence[Label]) -> list[int] | slice:
        """Return the index in `names` of each column. A layout without column labels keeps the order."""
        if self.columns is None:
            return slice(None)
        if set(names) != set(self.columns):
            raise InputError(
                f"{name} has the columns {format_labels(names)}, but the points that it goes with have "
                f"{format_labels(self.columns)}. Use the same columns."
            )
        return [names.index(column) for column in self.columns]

    def align(self, name: str, value: Any) -> Floats:
        """More points of this layout. A frame's columns are matched by name."""
        points, other = read_points(name, value)
        if other.columns is not None:
            points = np.ascontiguousarray(points[:, self.find_column_order(name, other.columns)])
        if other.dimension != self.dimension:
            raise InputError(
                f"{name} has {other.dimension} coordinate(s) a point, but the points that it goes with have "
                f"{self.dimension}. Pass one row a point and one column a coordinate."
            )
        return points

    def align_vector(self, name: str, value: Any) -> Any:
        """One entry a coordinate, from a number or a sequence; or by name, from a dict, Series or row."""
        check_unmasked(name, value)
        if isinstance(value, DataFrame) and len(value) == 1:
            value = self.align(name, value)[0]
        elif isinstance(value, Mapping) and self.columns is None:
            value = replace(self, columns=tuple(range(self.dimension))).align_vector(name, value)
        elif hasattr(value, "keys") and not isinstance(value, DataFrame):
            names = [to_python_label(key) for key in value.keys()]  # noqa: SIM118 (a Series iterates over values)
            value = np.array([value[key] for key in names])[self.find_column_order(name, names)]
        if np.shape(value) not in ((), (self.dimension,)):
            raise InputError(
                f"{name} has shape {np.shape(value)}. Pass one number, or one for each of the "
                f"{self.dimension} coordinate(s)."
            )
        return np.broadcast_to(value, self.dimension)


def get_column_labels(value: object) -> tuple[Label, ...] | None:
    """Return a data frame's column labels, and None for any other value."""
    return tuple(map(to_python_label, value.columns)) if isinstance(value, DataFrame) else None


def read_points(name: str, value: Any) -> tuple[Floats, PointLayout]:
    """A copy with one row a point, and its layout."""
    if (columns := get_column_labels(value)) is not None:
        if len(set(columns)) < len(columns):
            raise InputError(f"{name} has two columns of one name. Rename one.")
        parts = [validate_array(f"{name}[{column!r}]", value[column].to_numpy()) for column in columns]
        array = np.column_stack(parts) if parts else np.empty((0, 0))
    else:
        array = validate_array(name, value, ndim=[1, 2])
    if array.size == 0:
        raise InputError(f"{name} is empty. Pass at least one point.")
    points = np.ascontiguousarray(array.reshape(len(array), -1))
    return points, PointLayout(points.shape[1], columns, array.ndim == 1)

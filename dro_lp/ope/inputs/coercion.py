"""Conversion of an argument to one of three representations: an array, a lookup table or a function."""

import inspect
import numbers
import os
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from dro_lp import io
from dro_lp.core import validation
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels, to_python_label
from dro_lp.core.limits import MAX_CALLS
from dro_lp.io.lookup_table import LookupTable
from dro_lp.mdp.log import Log

KEYS = ("state", "action", "next_state")
_MAX_DEPTH = {"policy": 2, "rewards": 3, "possible": 3, "metric": 2}


@runtime_checkable
class Keyed(Protocol):
    """A dict, or a pandas Series, whose index then supplies the keys."""

    def items(self) -> Iterable[tuple[Label, object]]: ...


type Function = Callable[..., object]
# What users pass. A data frame is an ArrayLike, and a sparse array is an Iterable.
type TabularLike = ArrayLike | Keyed | Function | Iterable[object] | os.PathLike[str]
type TabularInput = np.ndarray | LookupTable | Function


def coerce_tabular_input(
    name: str, value: TabularLike, kind: str, log: Log, ndim: Sequence[int]
) -> TabularInput:
    """Return a validated copy of the argument `name`. `kind` selects the schema of a table."""
    if io.is_table(value):
        return io.read_lookup_table(value, kind, argument=name, log=log)
    if isinstance(value, Keyed):
        return build_lookup_table(name, value, kind, log)
    if isinstance(value, list | tuple) and any(isinstance(row, Keyed) for row in value[:1]):
        return build_lookup_table(name, dict(enumerate(value)), kind, log)
    return value if callable(value) else validation.validate_array(name, value, ndim=ndim)


def build_lookup_table(name: str, nested: Keyed, kind: str, log: Log) -> LookupTable:
    """Flatten a nested dict, or one whose keys are (state, action) or (state, action, next_state)."""
    rows = list(_flatten(name, nested, kind, log))
    depths, max_depth = {len(key) for key, _ in rows}, _MAX_DEPTH.get(kind, 1)
    if len(depths) != 1 or max(depths) > max_depth:
        raise InputError(
            f"Expected {name} to be nested to one depth of at most {max_depth}, got depths {sorted(depths)}."
        )
    keys = KEYS[::2] if kind == "metric" else KEYS[: max(depths)]
    values = [value for _, value in rows]
    if kind != "coordinates":
        values = [_validate_entry(name + "".join(f"[{x!r}]" for x in key), value) for key, value in rows]
    columns = dict(zip(keys, zip(*(key for key, _ in rows), strict=True), strict=False))
    return LookupTable(name, columns, validation.validate_array(name, values))


def _validate_entry(name: str, value: object) -> float:
    return validation.validate_number(name, float(value) if isinstance(value, bool | np.bool_) else value)


def _flatten(
    name: str, nested: Keyed, kind: str, log: Log, prefix: tuple[Label, ...] = ()
) -> Iterator[tuple[tuple[Label, ...], object]]:
    seen: set[Label] = set()
    for label, value in nested.items():
        label = to_python_label(label)
        if label in seen:
            raise InputError(f"The index of {name} has the label {label!r} twice. Keep one entry.")
        seen.add(label)
        validation.check_unmasked(f"{name}[{label!r}]", value)
        is_full_key = not prefix and isinstance(label, tuple) and kind in _MAX_DEPTH
        if is_full_key and isinstance(log.states[0], tuple):
            is_full_key = isinstance(label[0], tuple)
        key = label if is_full_key else (*prefix, label)
        if kind == "policy" and len(key) == 1:
            choices = _read_action_distribution(f"{name}[{label!r}]", value, log.actions)
            yield from _flatten(name, choices, kind, log, key)
        elif isinstance(value, Keyed):
            yield from _flatten(name, value, kind, log, key)
        elif kind == "coordinates" or not isinstance(value, list | tuple | set | np.ndarray):
            yield key, value
        elif kind == "possible":
            yield from (((*key, to_python_label(next_state)), 1.0) for next_state in value)
        else:
            yield from _flatten(name, dict(enumerate(value)), kind, log, key)


def _read_action_distribution(name: str, value: object, actions: Labels) -> Keyed:
    """Convert a policy's entry for one state (an action or probabilities) to probabilities by action."""
    if isinstance(value, Keyed):
        return value if any(True for _ in value.items()) else {actions[0]: 0.0}
    if not isinstance(value, str | numbers.Number | list | tuple) and np.ndim(value) > 0:  # type: ignore[arg-type]
        value = np.asarray(value)
    if isinstance(value, np.ndarray):
        # predict() and predict_proba() return a batch of one.
        value = (value[0] if value.ndim == 2 and len(value) == 1 else value).tolist()
    if not isinstance(value, list | tuple) or to_python_label(value) in actions:
        return {to_python_label(value): 1.0}
    if len(value) == 1 and (len(actions) > 1 or to_python_label(value[0]) in actions):
        return {to_python_label(value[0]): 1.0}
    check_axis_covers(name, "action", actions, len(value))
    return dict(enumerate(value))


def check_axis_covers(name: str, key: str, logged: Labels, length: int) -> None:
    """Reject an array axis that is not indexed by the `logged` labels.

    Trailing states may be omitted, since terminal ones need no entry, unless the axis has exactly one entry
    for each logged state. It was then probably meant to be positional.
    """
    if logged.is_range and length >= len(logged):
        return
    if invalid := [label for label in logged if not isinstance(label, int) or label < 0]:
        raise InputError(
            f"{name} is an array, which requires the {key}s to be 0, 1, 2, …, but the log has "
            f"{format_labels(invalid)}. Pass a dict or a table."
        )
    omitted = [label for label in logged if label >= length]
    if omitted and (key == "action" or length == len(logged)):
        raise InputError(
            f"{name} has entries for the {key}s 0 to {length - 1}, and none for the logged {key}(s) "
            f"{format_labels(omitted)}. An array is indexed by label; pass a dict or a table, or extend it."
        )


def iterate_named_labels(
    table: TabularInput | None, axes: Sequence[str]
) -> Iterator[tuple[str, Sequence[Label]]]:
    """Yield each key of `table` with the labels that it names. `axes` are the keys of an array."""
    if isinstance(table, LookupTable):
        yield from table.keys.items()
    elif isinstance(table, np.ndarray):
        yield from ((key, Labels(range(size))) for key, size in zip(axes, table.shape, strict=False))


def format_source(name: str, table: TabularInput | None) -> str:
    """Return an argument's name, with its file or shape, for an error message."""
    if isinstance(table, np.ndarray):
        return f"{name} (an array of shape {table.shape})"
    return f"{name} ({table.source})" if isinstance(table, LookupTable) and table.source != name else name


def find_axis_indices(labels: Labels, length: int) -> Ints:
    """Return each label's index into an array axis of that `length`, or −1."""
    return Labels(range(length)).find_indices(labels)


def to_dense_array(
    table: np.ndarray | LookupTable, axes: Mapping[str, Labels], fill: float = np.nan
) -> Floats:
    """Return the values on `axes`, with `fill` for missing entries. An omitted key is broadcast."""
    if isinstance(table, np.ndarray):
        keys, array = list(axes)[: table.ndim], table
        for axis, labels in enumerate(axes[key] for key in keys):
            if not (labels.is_range and len(labels) == array.shape[axis]):
                index = find_axis_indices(labels, array.shape[axis])
                array = array.take(index, axis)
                array[(slice(None),) * axis + (index < 0,)] = fill
    else:
        keys = [key for key in axes if key in table.keys]
        indices = [axes[key].find_indices(table.keys[key]) for key in keys]
        is_known = np.logical_and.reduce([index >= 0 for index in indices])
        array = np.full((*(len(axes[key]) for key in keys), *table.values.shape[1:]), fill)
        array[tuple(index[is_known] for index in indices)] = table.values[is_known]
    omitted = [axis for axis, key in enumerate(axes) if key not in keys]
    shape = *map(len, axes.values()), *array.shape[len(keys) :]
    return np.broadcast_to(np.expand_dims(array, omitted), shape).copy()


def count_parameters(name: str, function: Function) -> int:
    """Return how many of (state, action, next_state) the function requires."""
    # The annotations may name types that were imported only for a type checker.
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    if not 1 <= count <= len(KEYS):
        raise InputError(
            f"Expected {name} to be a function of (state), (state, action) or (state, action, next_state), "
            f"got one with {count} required parameters."
        )
    return count


def check_call_count(name: str, count: int) -> None:
    validation.check_limit(f"The calls to the function {name}", count, MAX_CALLS, "Pass a table instead.")


def map_labels(name: str, function: Function, *columns: Sequence[Label]) -> list[object]:
    """Call `function` on each row of labels. An exception is reported with its row."""
    results: list[object] = []
    try:
        for row in zip(*columns, strict=True):
            results.append(function(*row))
    except Exception as error:
        raise InputError(f"{_format_call(name, columns, len(results))} failed: {error!r}") from error
    return results


def map_labels_to_floats(name: str, function: Function, *columns: Sequence[Label]) -> Floats:
    """Call `function` on each row of labels, and require finite numbers."""
    results = map_labels(name, function, *columns)
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in set(map(type, results))):
        array = np.array(results, float)
        if np.isfinite(array).all():
            return array
    return np.array([_validate_entry(_format_call(name, columns, i), x) for i, x in enumerate(results)])


def _format_call(name: str, columns: Sequence[Sequence[Label]], row: int) -> str:
    return f"{name}({', '.join(repr(column[row]) for column in columns)})"

"""Dicts of arrays, lists of episodes and lists of steps, as columns of one length."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.io.cells import format_label
from dro_lp.io.column_names import DONE_NAMES, ROLE_NAMES
from dro_lp.io.table import normalize_name
from dro_lp.mdp.roles import Role

_STATE_NAMES = {*map(normalize_name, ROLE_NAMES[Role.STATE])}
_VALUE_NAMES = {*map(normalize_name, ROLE_NAMES[Role.REWARD] + ROLE_NAMES[Role.COST])}
_FLAG_NAMES = {*map(normalize_name, ROLE_NAMES[Role.TERMINATED] + ROLE_NAMES[Role.TRUNCATED] + DONE_NAMES)}
_KNOWN_NAMES = {normalize_name(name) for names in ROLE_NAMES.values() for name in names} | _FLAG_NAMES

type Columns = dict[str, np.ndarray]


def collect_columns(source: object, name: str, action_names: Collection[str]) -> Columns:
    """`action_names` are normalised. The actions determine the row count, and what a list's items are."""
    if isinstance(source, Mapping):
        return _align_arrays(source, name, action_names)
    items = cast(Sequence[object], source)
    if not _is_list(items[0]):
        fields = _get_fields(items[0], name)
        actions = (value for key, value in fields.items() if normalize_name(str(key)) in action_names)
        if not any(_make_array(value).ndim for value in actions):
            return _transpose_steps(items, name)
    episodes = [_read_episode(item, f"episode {i} of {name}", action_names) for i, item in enumerate(items)]
    return _concatenate_episodes([episode for episode in episodes if any(map(len, episode.values()))], name)


def _flatten_mapping(mapping: Mapping[object, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{format_label(key)}.")
        else:
            yield f"{prefix}{format_label(key)}", value


def _make_array(value: object) -> np.ndarray:
    """Lists of scalars keep their Python values, so that [1, "a"] does not become text."""
    if not isinstance(value, list | tuple):
        return np.asanyarray(value)
    if value and all(isinstance(cell, list | np.ndarray) for cell in value) and len({*map(len, value)}) == 1:
        return np.ma.stack(value) if any(map(np.ma.is_masked, value)) else np.array(value)
    if len(types := set(map(type, value))) == 1 and issubclass(types.pop(), float | np.generic):
        return np.array(value)
    return np.fromiter((None if cell is np.ma.masked else cell for cell in value), object, len(value))


def _align_arrays(mapping: Mapping[object, object], name: str, action_names: Collection[str]) -> Columns:
    """Return columns of one length. States with one more entry than the actions also give the next states."""
    values = dict(_flatten_mapping(mapping))
    index = next((each for each in map(validation.get_row_index, values.values()) if each is not None), None)
    arrays = {key: _make_array(validation.align_rows(key, value, index)) for key, value in values.items()}
    lengths = {key: len(array) for key, array in arrays.items() if array.ndim}
    if not lengths:
        raise InputError(f"{name} has no arrays. Pass a dict with one array for each column.")
    action_lengths = [length for key, length in lengths.items() if normalize_name(key) in action_names]
    row_count = Counter(action_lengths or sorted(lengths.values())).most_common(1)[0][0]
    columns = {}
    for key, array in arrays.items():
        if not array.ndim:
            # A scalar flag describes how the episode ended, so it applies to the last row only.
            is_flag = normalize_name(key) in _FLAG_NAMES
            columns[key] = np.full(row_count, array)
            if is_flag and array.dtype.kind in "biuf":
                columns[key][:-1] = 0
        elif len(array) == row_count:
            columns[key] = array
        elif len(array) == row_count + 1 and normalize_name(key.partition(".")[0]) in _STATE_NAMES:
            columns[key] = array[:-1]
            columns.setdefault(f"next_{key}", array[1:])
        elif normalize_name(key) in _KNOWN_NAMES:
            raise InputError(f"Expected {row_count:,} entries in {key!r} of {name}, got {len(array):,}.")
    return columns


def _get_fields(item: object, name: str) -> Mapping[object, object]:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return item._asdict()
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if hasattr(item, "__dict__"):
        return {key: value for key, value in vars(item).items() if not key.startswith("_")}
    raise InputError(f"Expected dicts, named tuples or objects in {name}, got {type(item).__name__}.")


def _is_list(item: object) -> bool:
    return isinstance(item, list | tuple) and not hasattr(item, "_asdict")


def _transpose_steps(items: Sequence[object], name: str) -> Columns:
    steps = [dict(_flatten_mapping(_get_fields(step, name))) for step in items]
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: _make_array([step.get(key) for step in steps]) for key in keys}


def _read_episode(item: object, name: str, action_names: Collection[str]) -> Columns:
    """`item` is a list of steps, or has one array for each column."""
    if _is_list(item):
        return _transpose_steps(cast(Sequence[object], item), name)
    fields = _get_fields(item, name)
    for key, value in fields.items():
        if normalize_name(str(key)) in _VALUE_NAMES and np.isscalar(value):
            raise InputError(f"Expected one {key!r} for each action in {name}, got only {value!r}.")
    return _align_arrays(fields, name, action_names)


def _concatenate_episodes(episodes: Sequence[Columns], name: str) -> Columns:
    columns = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode):
        parts = [episode[key] for episode in episodes if key in episode]
        if len(parts) == len(episodes) and len({part.shape[1:] for part in parts}) == 1:
            if len({part.dtype.kind in "biuf" for part in parts}) > 1:
                parts = [part.astype(object) for part in parts]
            columns[key] = (np.ma if any(map(np.ma.is_masked, parts)) else np).concatenate(parts)
        elif normalize_name(key) in _KNOWN_NAMES:
            raise InputError(f"Expected {key!r} in every episode of {name}, with one shape for each row.")
    lengths = [len(next(iter(episode.values()))) for episode in episodes]
    return columns | {"episode": np.repeat(np.arange(len(episodes)), lengths)}

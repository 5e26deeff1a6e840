"""The sets of states and actions: those of the log, and those that the other arguments name."""

from collections.abc import Iterable, Sequence

import numpy as np

from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels, get_sort_key
from dro_lp.mdp.log import Log
from dro_lp.ope.inputs.arguments import KeyedArgument
from dro_lp.ope.inputs.coercion import TabularInput, check_axis_covers, format_source, iterate_named_labels


def collect_states(
    log: Log, listed: Labels | None, terminal: Labels, arguments: Iterable[KeyedArgument]
) -> Labels:
    """Return all named states. If `listed` or the log names every state, `arguments` add none."""
    if listed is not None:
        _check_subset("states= must list every state, and lacks the log's", log.states, listed)
    states = log.states if listed is None else _merge_labels(log.states, listed, "states")
    is_complete = listed is not None or log.names_all_states
    if is_complete:
        _check_subset("terminal= names states that are not among the states:", terminal, states)
    for name, table, axes in arguments:
        for key, labels in iterate_named_labels(table, axes):
            if key != "action":
                is_exact = log.names_all_states and not listed
                _check_array_axis(name, table, "state", log.states, len(labels), is_exact)
                states = states if is_complete else _merge_labels(states, labels, format_source(name, table))
    return _merge_labels(states, terminal, "terminal")


def collect_actions(log: Log, arguments: Iterable[KeyedArgument]) -> Labels:
    """Return the actions of the log and of `arguments`."""
    actions = log.actions
    for name, table, axes in arguments:
        for key, labels in iterate_named_labels(table, axes):
            if key == "action":
                _check_array_axis(name, table, "action", log.actions, len(labels), log.names_all_states)
                actions = _merge_labels(actions, labels, format_source(name, table))
    return actions


def _check_subset(message: str, subset: Labels, superset: Labels) -> None:
    missing = np.flatnonzero(superset.find_indices(subset) < 0)
    if len(missing):
        raise InputError(f"{message} {format_labels(subset.take(missing))}.")


def _check_array_axis(
    name: str, table: TabularInput | None, key: str, logged: Labels, length: int, is_exact: bool
) -> None:
    if isinstance(table, np.ndarray):
        if is_exact and length != len(logged):
            raise InputError(f"{name} has shape {table.shape}, but the log has {len(logged):,} {key}s.")
        check_axis_covers(name, key, logged, length)


def _merge_labels(known: Labels, labels: Sequence[Label], source: str) -> Labels:
    """Return the sorted union. A new label that is a near duplicate of a known one is rejected."""
    union = known.union(labels)
    if union is known:
        return known
    named = set(labels)
    unmatched = {str(label).strip().casefold(): label for label in known if label not in named}
    for label in union[len(known) :]:
        if (duplicate := unmatched.get(str(label).strip().casefold())) is not None:
            raise InputError(
                f"{source} has the label {label!r} where the log has {duplicate!r}. Use the same spelling."
            )
    return Labels(sorted(union, key=get_sort_key))

"""Conversion of a policy argument to probabilities of shape (state_count, action_count)."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, format_labels
from dro_lp.core.validation import SUM_TOLERANCE, check_unmasked
from dro_lp.io.lookup_table import LookupTable
from dro_lp.mdp.log import Log
from dro_lp.mdp.policy import Policy
from dro_lp.ope.inputs.coercion import (
    Keyed,
    TabularInput,
    TabularLike,
    build_lookup_table,
    check_axis_covers,
    coerce_tabular_input,
    format_source,
    map_labels,
    to_dense_array,
)
from dro_lp.ope.inputs.state_space import StateSpace


class PolicySource(Enum):
    """A policy that the log itself defines."""

    LOGGED = "the logging policy"
    COLUMN = "the log's target_probability column"


type PolicyInput = TabularInput | PolicySource


def read_policy_argument(name: str, value: TabularLike, log: Log) -> PolicyInput:
    """Like `read_policy`, but also accept "logged"."""
    is_logged = isinstance(value, str) and value == "logged"
    return PolicySource.LOGGED if is_logged else read_policy(name, value, log)


def read_policy(name: str, value: TabularLike, log: Log) -> TabularInput:
    """Validate and copy a policy. A flat list gives one action for each of the states 0, 1, 2, …"""
    check_unmasked(name, value)
    if isinstance(value, Policy):
        state, action = np.nonzero(value.probabilities)
        keys = {"state": value.states.take(state), "action": value.actions.take(action)}
        return LookupTable(name, keys, value.probabilities[state, action])
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    entries: list[Label] = list(value) if is_sequence else []  # type: ignore[arg-type]
    if entries and np.ndim(entries[0]) == 0 and not isinstance(entries[0], Keyed):
        if any(isinstance(action, float | np.floating) and action % 1 != 0 for action in entries):
            raise InputError(
                f"{name} has shape {(len(entries),)} and fractional entries. Expected probabilities of shape "
                "(state_count, action_count), or one action for each state."
            )
        check_axis_covers(name, "state", log.states, len(entries))
        value = dict(enumerate(entries))
    return coerce_tabular_input(name, value, "policy", log, [2])


def tabulate_policy(
    name: str, policy: TabularInput, states: Sequence[Label], log: Log
) -> np.ndarray | LookupTable:
    """Replace a function by the table of its results on `states`."""
    if not callable(policy):
        return policy
    results = dict(zip(states, map_labels(name, policy, states), strict=True))
    return build_lookup_table(name, results, "policy", log)


def build_policy_array(name: str, table: np.ndarray | LookupTable, space: StateSpace) -> Floats:
    """Terminal states get no action. In the unobserved state the first action represents all of them."""
    probabilities = to_dense_array(table, {"state": space.named, "action": space.actions})
    is_nonterminal, source = ~space.terminal[: len(space.named)], format_source(name, table)
    missing = np.flatnonzero(is_nonterminal & np.isnan(probabilities).all(axis=1))
    if len(missing):
        raise InputError(
            f"{source} does not cover the state(s) {format_labels(space.named.take(missing))}. "
            "Give each an action, or name it in terminal= if it ends the episode."
        )
    probabilities = np.nan_to_num(probabilities, copy=False) * is_nonterminal[:, None]
    if (probabilities < 0).any():
        pair = space.format_pair(int(probabilities.argmin()))
        raise InputError(f"{source} has the negative probability {probabilities.min():g} for {pair}.")
    total = probabilities.sum(axis=1)
    invalid = np.flatnonzero(is_nonterminal & (np.abs(total - 1) > SUM_TOLERANCE))
    if len(invalid):
        raise InputError(
            f"The probabilities of {source} sum to {total[invalid[0]]:.8g}, not 1, in state "
            f"{space.named[int(invalid[0])]!r}. Correct them, or divide them by their sum."
        )
    policy = np.zeros(space.shape)
    policy[: len(space.named)] = probabilities / np.where(is_nonterminal, total, 1)[:, None]
    policy[space.is_unobserved, 0] = 1
    return policy

"""The log's rows in the indices of a state space."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Ints
from dro_lp.mdp.log import Log
from dro_lp.mdp.row_batch import RowBatch
from dro_lp.mdp.transition_counts import NO_SUCCESSOR
from dro_lp.ope.inputs.state_space import StateSpace


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """A `batch`, with each row's `state`, flat `pair` and `next_state` as indices into a state space.

    A terminated row leads to a terminal state, and a censored row to `NO_SUCCESSOR`. Rows that start in a
    terminal state are included, although the statistics omit them.
    """

    batch: RowBatch
    state: Ints
    pair: Ints
    next_state: Ints


def iterate_rows(log: Log, space: StateSpace) -> Iterator[IndexedRows]:
    state_index = np.append(space.named.find_indices(log.states), NO_SUCCESSOR)
    action_index = space.actions.find_indices(log.actions)
    for batch in log.iterate_batches():
        state, action, next_state = batch.state, batch.action, batch.next_state
        if space.named is not log.states:
            state, next_state = state_index[state], state_index[next_state]
        if space.actions is not log.actions:
            action = action_index[action]
        if log.can_terminate:
            next_state = np.where(batch.terminated, space.terminal_successor[next_state], next_state)
        yield IndexedRows(batch, state, state * len(space.actions) + action, next_state)

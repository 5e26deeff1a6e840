"""The state space: the named states, the added terminal states, and one state for all unobserved ones."""

from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Bools, Ints
from dro_lp.core.labels import ELSEWHERE, END, AbsorbingCopy, Labels
from dro_lp.mdp.transition_counts import NO_SUCCESSOR, TransitionCounts

NO_BASE_STATE = -1


@dataclass(frozen=True, eq=False)
class StateSpace:
    """`states` begins with `named`. A flat pair index is `state * action_count + action`.

    `base_state_index` is the named state whose coordinates each state has, or `NO_BASE_STATE`.
    `terminal_successor[x]` is the state that a row enters if it terminates in the named state `x`. Its last
    entry is for `NO_SUCCESSOR`.
    """

    named: Labels
    actions: Labels
    states: Labels
    terminal: Bools
    base_state_index: Ints
    terminal_successor: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    @property
    def is_unobserved(self) -> Bools:
        return (self.base_state_index == NO_BASE_STATE) & ~self.terminal

    def format_pair(self, pair: int) -> str:
        state, action = divmod(pair, len(self.actions))
        return f"state {self.states[state]!r}, action {self.actions[action]!r}"


def build_state_space(
    counts: TransitionCounts,
    named: Labels,
    actions: Labels,
    named_terminal: Labels,
    *,
    can_terminate: bool,
    add_unobserved: bool,
    requires_base_states: bool,
) -> tuple[StateSpace, TransitionCounts]:
    """Return the space, and `counts` with every terminated row leading to a terminal state.

    A state is terminal if it is in `named_terminal`, or if the log enters it only by terminating and never
    leaves it. A row that terminates in any other state leads to an absorbing copy of that state, or to END
    if it has no next state. `requires_base_states` excludes END, for rewards that depend on the next state.
    """
    terminal = np.zeros(len(named), bool)
    terminal[named.find_indices(named_terminal)] = True
    copied: Ints = np.empty(0, np.intp)
    add_end = False
    if can_terminate:
        next_state, terminated = counts.next_state, counts.terminated
        has_successor = next_state != NO_SUCCESSOR
        continues = np.zeros(len(named), bool)
        continues[counts.state] = continues[next_state[has_successor & ~terminated]] = True
        final_states = np.unique(next_state[has_successor & terminated])
        terminal[final_states[~continues[final_states]]] = True
        copied = final_states[~terminal[final_states]]
        add_end = bool((terminated & ~has_successor & ~terminal[counts.state]).any())
        if not (add_end or terminal.any() or len(copied)):
            # No logged episode terminates, but one can.
            copied, add_end = (np.arange(len(named)), False) if requires_base_states else (copied, True)
    terminal_successor = np.append(np.arange(len(named)), len(named) + len(copied))
    terminal_successor[copied] = len(named) + np.arange(len(copied))
    if can_terminate:
        next_state = np.where(terminated, terminal_successor[next_state], next_state)
        counts = replace(counts, next_state=next_state, terminated=np.zeros_like(terminated))
    if terminal.any():
        counts = counts.take(~terminal[counts.state])
    added = [*map(AbsorbingCopy, named.take(copied)), *[END] * add_end, *[ELSEWHERE] * add_unobserved]
    space = StateSpace(
        named,
        actions,
        Labels((*named, *added)) if added else named,
        np.concatenate((terminal, np.array([label is not ELSEWHERE for label in added], bool))),
        np.concatenate((np.arange(len(named)), copied, np.full(add_end + add_unobserved, NO_BASE_STATE))),
        terminal_successor,
    )
    return space, counts.aggregate() if can_terminate else counts

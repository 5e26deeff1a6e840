"""Episodes sampled from a known model, as rows and as a `Log`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Floats, Ints, compute_offsets, expand_ranges, freeze_arrays
from dro_lp.core.labels import Label, Labels, get_sort_key
from dro_lp.core.progress import track_progress
from dro_lp.core.report import Records, Report
from dro_lp.mdp.log import Log
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_store import RowChunk, Rows, RowStore, count_initial_states, count_rows
from dro_lp.mdp.transition_counts import NO_SUCCESSOR, TransitionCounts

if TYPE_CHECKING:
    import pandas as pd

MAX_SIMULATED_ROWS = 50_000_000

type Seed = int | np.random.SeedSequence | np.random.Generator


class Dynamics(Protocol):
    """The attributes of an `MDP` that simulation reads."""

    states: Labels
    actions: Labels
    initial: Floats
    outcomes: TransitionCounts
    rewards: Floats
    noise: float


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedRows(Report):
    """The result of `MDP.sample`: one entry for each row, in episode then step order.

    Attributes
    ----------
    episode, step : ndarray of int, shape (row_count,)
    outcome : ndarray of int, shape (row_count,)
        An index into `mdp.outcomes`.
    reward : ndarray of float, shape (row_count,)

    Examples
    --------
    >>> rows = dro.MDP([[[1.0]]], rewards=[2]).sample([0], episodes=2, steps=2)
    >>> rows.step.tolist(), rows.reward.tolist()
    ([0, 1, 0, 1], [2.0, 2.0, 2.0, 2.0])
    """

    mdp: Dynamics
    episode: Ints
    step: Ints
    outcome: Ints
    reward: Floats
    has_next_state: bool

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.outcome)

    def to_frame(self) -> pd.DataFrame:
        """Return the rows as a pandas data frame, with the column names that `read_log` expects.

        Examples
        --------
        >>> list(dro.MDP([[[1.0]]], rewards=[2]).sample([0], episodes=1, steps=1).to_frame())
        ['episode', 'step', 'state', 'action', 'reward', 'next_state']
        """
        return validation.import_optional("pandas", "frames").DataFrame(self._get_columns(slice(None)))

    def to_log(self) -> Log:
        """Return the log that `read_log` would make of the rows. It has only the labels that occur.

        Examples
        --------
        >>> dro.MDP([[[1.0]]], rewards=[2]).sample([0], episodes=2, steps=3).to_log()
        Log: 6 rows in 2 episodes; 1 state, 1 action.
        """
        is_boundary, outcomes = np.append(self.step == 0, True), self.mdp.outcomes
        offsets, is_censored = np.flatnonzero(is_boundary), is_boundary[1:] & (not self.has_next_state)
        columns: Rows = {
            Role.STATE: outcomes.state[self.outcome],
            Role.ACTION: outcomes.action[self.outcome],
            Role.NEXT_STATE: np.where(is_censored, NO_SUCCESSOR, outcomes.next_state[self.outcome]),
            Role.TERMINATED: outcomes.terminated[self.outcome],
            Role.REWARD: self.reward,
        }
        chunk = RowChunk(columns, offsets, np.arange(len(offsets) - 1), range(len(self)))
        states, state_indices = _select_labels(self.mdp.states, columns[Role.STATE], columns[Role.NEXT_STATE])
        actions, action_indices = _select_labels(self.mdp.actions, columns[Role.ACTION])
        order_knots = np.array([0.0, len(self)]), np.array([0.0, 1.0])
        stores = (RowStore([chunk], state_indices, action_indices, order_knots),)
        return Log(
            states,
            actions,
            count_rows(stores, len(states) * len(actions)),
            count_initial_states(stores, len(states)),
            roles=frozenset(map(Role, self._get_columns(slice(0)))),
            row_stores=stores,
        )

    def sections(self) -> Sequence[str | Records]:
        first_rows = Records.from_columns(**self._get_columns(slice(10)))
        return [f"{len(self):,} simulated rows, which begin:", first_rows]

    def _get_columns(self, rows: slice) -> dict[str, Ints | Floats | Bools | list[Label]]:
        mdp, transitions = self.mdp, self.mdp.outcomes.take(self.outcome[rows])
        columns: dict[str, Ints | Floats | Bools | list[Label]] = {
            "episode": self.episode[rows],
            "step": self.step[rows],
            "state": mdp.states.take(transitions.state),
            "action": mdp.actions.take(transitions.action),
            "reward": self.reward[rows],
        }
        if self.has_next_state:
            columns["next_state"] = mdp.states.take(transitions.next_state)
        if mdp.outcomes.terminated.any():
            columns["terminated"] = transitions.terminated
        return columns


def _select_labels(labels: Labels, *columns: Ints) -> tuple[Labels, Ints]:
    """Return the sorted labels that `columns` index, and the index of each of `labels` among them."""
    is_used = np.zeros(len(labels) + 1, bool)  # NO_SUCCESSOR indexes the last entry.
    for indices in columns:
        is_used[indices] = True
    used = np.flatnonzero(is_used[:-1])
    selected = Labels(sorted(labels.take(used), key=None if labels.is_range else get_sort_key))
    return selected, selected.find_indices(labels)


def sample_rows(
    mdp: Dynamics, probabilities: Floats, episodes: int, steps: int, seed: Seed, has_next_state: bool
) -> SimulatedRows:
    """Step all episodes together. `probabilities` has the probability of each outcome given its state."""
    episodes = validation.validate_integer("episodes", episodes, low=1)
    steps = validation.validate_integer("steps", steps, low=1)
    outcomes = mdp.outcomes
    _check_row_count(episodes * (1 if outcomes.terminated.any() else steps))
    if not isinstance(seed, np.random.SeedSequence | np.random.Generator):
        seed = validation.validate_integer("seed", seed)
    rng = np.random.default_rng(seed)
    # One cumulative sum holds every state's distribution, so one search samples for all episodes.
    support = np.flatnonzero(probabilities)
    cumulative = np.concatenate(([0], probabilities[support].cumsum()))
    offsets = compute_offsets(np.bincount(outcomes.state[support], minlength=len(mdp.states)))
    base, last_index = cumulative[offsets[:-1]], offsets[1:] - 1

    state: Ints = rng.choice(len(mdp.states), episodes, p=mdp.initial)
    episode: Ints = np.arange(episodes)
    samples, row_count = [], 0
    for _ in track_progress(range(steps), "Simulating", steps):
        index = cumulative.searchsorted(base[state] + rng.random(len(state)), "right") - 1
        last: Ints = last_index[state]
        outcome: Ints = support.take(np.minimum(index, last))
        samples.append((episode, outcome))
        row_count += len(outcome)
        _check_row_count(row_count)
        continues = ~outcomes.terminated[outcome]
        episode, state = episode[continues], outcomes.next_state[outcome[continues]]
        if not len(state):
            break
    lengths = np.bincount(np.concatenate([episode for episode, _ in samples]))
    first_rows, outcome = compute_offsets(lengths), np.empty(row_count, np.intp)
    for step, (episode, sampled) in enumerate(samples):
        outcome[first_rows[episode] + step] = sampled
    reward = mdp.rewards[outcome] + (mdp.noise and rng.uniform(-mdp.noise, mdp.noise, row_count))
    episode, step_index = expand_ranges(np.zeros(episodes, np.intp), lengths)
    return SimulatedRows(mdp, episode, step_index, outcome, reward, has_next_state)


def _check_row_count(row_count: int) -> None:
    remedy = "Simulate several logs with different seeds, and add them with +."
    validation.check_limit("The number of rows", row_count, MAX_SIMULATED_ROWS, remedy)

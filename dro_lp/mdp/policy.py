"""A policy under the user's labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.labels import Label, Labels
from dro_lp.core.report import Records, Report
from dro_lp.mdp.bins import StateColumns


@dataclass(frozen=True, eq=False, repr=False)
class Policy(Report, Mapping[Label, dict[Label, float]]):
    """A randomised policy, as `PolicyOptimization` and `MDP.policy` return it.

    `policy[state]` gives the positive probabilities by action, and `np.asarray(policy)` gives all of them.

    Attributes
    ----------
    states, actions : sequence of labels
    probabilities : ndarray of shape (state_count, action_count)
        A terminal state has no action, so its row is zero.
    state_columns : mapping of str to tuple or None
        The log's state columns, which a saved policy uses as its keys.

    Examples
    --------
    >>> mdp = dro.MDP([[[1.0], [1.0]]], rewards=[0], actions=["wait", "treat"])
    >>> mdp.policy([[0.25, 0.75]])[0]
    {'wait': 0.25, 'treat': 0.75}
    """

    states: Labels
    actions: Labels
    probabilities: Floats
    state_columns: StateColumns = field(default_factory=lambda: {"state": None})

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __getitem__(self, state: Label) -> dict[Label, float]:
        row = zip(self.actions, self.probabilities[self.states.get_index(state)].tolist(), strict=True)
        return {action: probability for action, probability in row if probability > 0}

    def __iter__(self) -> Iterator[Label]:
        return iter(self.states)

    def __len__(self) -> int:
        return len(self.states)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.probabilities, dtype=dtype, copy=copy)

    def records(self) -> Records:
        """List the state-action pairs that have a positive probability.

        Returns
        -------
        Records
            The columns are state, action and probability.

        Examples
        --------
        >>> list(dro.MDP([[[1.0], [1.0]]], rewards=[0]).policy([1]).records())
        [{'state': 0, 'action': 1, 'probability': 1.0}]
        """
        state, action = np.nonzero(self.probabilities)
        return Records.from_columns(
            state=self.states.take(state),
            action=self.actions.take(action),
            probability=self.probabilities[state, action],
        )

    def sections(self) -> list[str | Records]:
        return self.records().truncate(30)

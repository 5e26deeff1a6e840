"""One bound in the user's labels: its values, occupancy, radii and transitions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from dro_lp.core.arrays import Floats, divide_or_zero, sum_by_group
from dro_lp.core.labels import START, Label, Labels, SpecialLabel
from dro_lp.core.report import Records, Report
from dro_lp.core.validation import validate_integer, validate_number
from dro_lp.ope.bellman.kernel import Kernel
from dro_lp.ope.methods import BoundProblem, BoundSolution
from dro_lp.ope.robust_mdp import PairKind, sum_discounts


@dataclass(frozen=True, eq=False, repr=False)
class ByState(Report, Mapping[Label, float]):
    """A read-only mapping from each state to a number.

    Attributes
    ----------
    states : sequence
        The state labels.
    numbers : ndarray of shape (state_count,)
        The numbers in the order of `states`. `np.asarray` of the mapping returns a copy of them.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
    >>> dict(problem.solve_side("lower").radius)
    {0: 0.1, 1: 0.1}
    """

    states: Labels
    numbers: Floats

    def __getitem__(self, state: Label) -> float:
        return float(self.numbers[self.states.get_index(state)])

    def __iter__(self) -> Iterator[Label]:
        return iter(self.states)

    def __len__(self) -> int:
        return len(self.states)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.numbers, dtype=dtype)

    def sections(self) -> list[str | Records]:
        return Records.from_columns(state=self.states, value=self.numbers).truncate(30)


class WorstCase(Report):
    """One bound of the interval, with the worst case that attains it.

    The values, occupancy and transitions come from the fixed point, whichever method computed `value`.

    Attributes
    ----------
    side : {"lower", "upper"}
        The bound type.
    value : float
        The bound.
    method : str
        The method that computed `value`.
    certificate : Certificate
        The primal-dual check of `value` against the transition counts.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
    >>> worst_case = problem.solve_side("lower")
    >>> round(worst_case.value, 4), round(worst_case.values[0], 4)
    (0.875, 1.75)
    """

    def __init__(self, problem: BoundProblem, solution: BoundSolution) -> None:
        self.side, self.value, self.method = problem.bound_type, solution.value, solution.method
        self.certificate = solution.certificate
        self._problem, self._mdp, data = problem, problem.evaluator.mdp, problem.evaluator.data
        self._states, self._statistics = data.space.named, data.statistics

    def _label_states(self, numbers: Floats) -> ByState:
        return ByState(self._states, numbers[: len(self._states)])

    @property
    def error_bound(self) -> float:
        """The certified distance between `value` and the exact bound.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> problem.solve_side("lower").error_bound < 1e-9
        True
        """
        return self.certificate.error_bound

    @property
    def values(self) -> ByState:
        """The discounted return from each state.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> round(problem.solve_side("lower").values[0], 4)
        1.75
        """
        point, mdp = self._problem.solve_fixed_point(), self._mdp
        values = point.next_values[0] if mdp.horizon and mdp.estimates_start else point.values
        return self._label_states(values + mdp.state_value_offset)

    @property
    def occupancy(self) -> ByState:
        """Each state's share of the discounted steps.

        The shares sum to less than 1 if episodes terminate. With discount 1 they are shares of an episode.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> round(problem.solve_side("lower").occupancy[0], 4)
        0.875
        """
        mdp = self._mdp
        visits = ~mdp.terminal * self._problem.solve_fixed_point().occupancy / mdp.scale
        episode_length = visits[: mdp.state_count - mdp.estimates_start].sum()
        total = episode_length if mdp.is_undiscounted else sum_discounts(mdp.discount, mdp.horizon)
        return self._label_states(visits / (total or 1))

    @property
    def radius(self) -> ByState:
        """The radius of each state's ball.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> problem.solve_side("lower").radius[1]
        0.1
        """
        return self._label_states(self._problem.budget)

    @cached_property
    def share_without_data(self) -> float:
        """The share of the occupancy that is on unobserved state-action pairs.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> problem.solve_side("lower").share_without_data
        0.0
        """
        occupancy = self._problem.evaluator.compute_pair_occupancy(self._problem.solve_fixed_point())
        return float(occupancy[self._statistics.counts == 0].sum())

    def transitions(self, step: int = 0) -> Records:
        """List the worst-case probabilities beside the logged ones, for the pairs that the policy takes.

        Parameters
        ----------
        step : int, default 0
            The time step. The worst case depends on it only with a horizon.

        Returns
        -------
        Records
            Rows of state, action, next_state, probability, logged, and the pair's number of rows. Under the
            joint ball the probabilities are μ(action, next state | state).

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> [round(row["probability"], 2) for row in problem.solve_side("lower").transitions()]
        [0.8, 0.2, 0.4, 0.6]
        """
        mdp, kernels = self._mdp, self._problem.solve_fixed_point().kernels
        validate_number("step", validate_integer("step", step), high=(mdp.horizon or 1) - 1)
        kernel = kernels[step + (mdp.estimates_start and mdp.horizon is not None)]
        return _list_transitions(kernel, self._statistics.row_counts)

    def sections(self) -> list[str | Records]:
        columns = {"value": self.values, "occupancy": self.occupancy, "radius": self.radius}
        table = Records.from_columns(state=self._states, **{name: x.numbers for name, x in columns.items()})
        summary = f"The {self.side} bound is {self.value:.8g}, by {self.method}. {self.certificate.summary}\n"
        summary += f"{self.share_without_data:.1%} of its occupancy is on pairs without data."
        return [summary, *table.truncate(20)]


def _list_transitions(kernel: Kernel, row_counts: Floats) -> Records:
    mdp, flows, remaining = kernel.mdp, kernel.flows, kernel.compute_remaining_mass()
    pairs, atoms, action_count, state_count = mdp.pairs, mdp.atoms, len(mdp.actions), mdp.state_count
    moved = np.flatnonzero(pairs.kind[flows.pair] < PairKind.REWARD_SHIFT)
    observed = np.flatnonzero(pairs.kind[atoms.pair[: atoms.observed_count]] == PairKind.OBSERVED)
    pair_index = mdp.pair_index[np.append(atoms.pair[observed], flows.pair[moved])]
    next_state = np.append(atoms.source[observed], flows.destination[moved])
    keys, row = np.unique(pair_index * state_count + next_state, return_inverse=True)
    pair, destination = np.divmod(keys, state_count)
    worst = sum_by_group(row, np.append(remaining[observed], flows.mass[moved]), len(keys))
    logged = sum_by_group(row[: len(observed)], atoms.mass[observed], len(keys))
    total = np.ones(len(keys)) if mdp.joint else sum_by_group(pair, worst, state_count * action_count)[pair]
    states = mdp.states.take(pair // action_count)
    return Records.from_columns(
        state=states,
        action=[
            SpecialLabel.ANY if state in (START, SpecialLabel.ELSEWHERE) else action
            for state, action in zip(states, mdp.actions.take(pair % action_count), strict=True)
        ],
        next_state=mdp.states.take(destination),
        probability=divide_or_zero(worst, total),
        logged=divide_or_zero(logged, total),
        rows=row_counts[pair],
    )

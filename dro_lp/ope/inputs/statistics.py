"""The log's sufficient statistics for each state-action pair."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero, find_run_starts, sum_by_group
from dro_lp.mdp.transition_counts import NO_SUCCESSOR, TransitionCounts
from dro_lp.ope.inputs.state_space import StateSpace


@dataclass(frozen=True, eq=False)
class TransitionStatistics:
    """Arrays by pair are flat, and `pair` and `censored_pair` are sorted.

    `observed` are the transitions with a next state, and `censored` the rows without one, one entry for each
    pair. A censored row is imputed from its pair's transitions in `imputation_mask`: the nonterminal ones if
    `censored_is_nonterminal`, and otherwise all. `weight` is each observed transition's count after that
    imputation. `fully_censored_counts` are the censored rows of the pairs with no transition to impute from.
    """

    shape: tuple[int, int]
    observed: TransitionCounts
    pair: Ints
    weight: Floats
    imputation_mask: Bools
    censored: TransitionCounts
    censored_pair: Ints
    fully_censored_counts: Floats
    censored_is_nonterminal: bool

    @cached_property
    def _pair_starts(self) -> Ints:
        return find_run_starts(self.pair)

    def sum_by_pair(self, observed: Floats, censored: Floats | None = None) -> Floats:
        """Sum values that are given for each observed transition and each censored entry."""
        total = np.zeros(len(self.fully_censored_counts))
        total[self.pair[self._pair_starts]] = np.add.reduceat(observed, self._pair_starts)
        if censored is not None:
            total[self.censored_pair] += censored
        return total

    @cached_property
    def row_counts(self) -> Floats:
        """All rows of each pair."""
        if not len(self.censored):
            return self.counts
        return self.sum_by_pair(self.observed.count, self.censored.count)

    @cached_property
    def counts(self) -> Floats:
        """n(s, a): the rows that count as transitions."""
        return self.sum_by_pair(self.weight) + self.fully_censored_counts

    @cached_property
    def state_counts(self) -> Floats:
        return self.counts.reshape(self.shape).sum(axis=1)

    @cached_property
    def imputation_counts(self) -> Floats:
        return self.sum_by_pair(self.observed.count * self.imputation_mask)

    @cached_property
    def censored_counts(self) -> Floats:
        return sum_by_group(self.censored_pair, self.censored.count, len(self.fully_censored_counts))


def compute_statistics(
    counts: TransitionCounts, space: StateSpace, *, can_terminate: bool, is_one_step: bool, uses_rewards: bool
) -> TransitionStatistics:
    """Censored rows count as transitions if episodes `can_terminate`, or if the problem `is_one_step`.

    Otherwise they do not, except in a pair that has no other rows and whose logged rewards are used.
    """
    is_censored = counts.next_state == NO_SUCCESSOR
    censored = counts.take(np.flatnonzero(is_censored))
    observed = counts.take(~is_censored) if len(censored) else counts
    state_count, action_count = space.shape
    pair, censored_pair = (
        x.state.astype(np.int32) * action_count + x.action.astype(np.int32) for x in (observed, censored)
    )
    mask = ~space.terminal[observed.next_state] if can_terminate else np.broadcast_to(True, len(observed))
    weight, fully_censored = observed.count, np.zeros(state_count * action_count)
    if len(censored):
        donor_counts = sum_by_group(pair, observed.count * mask, len(fully_censored))
        censored_counts = sum_by_group(censored_pair, censored.count, len(fully_censored))
        if can_terminate or is_one_step:
            weight = weight + weight * mask * divide_or_zero(censored_counts, donor_counts)[pair]
        if can_terminate or is_one_step or uses_rewards:
            fully_censored = censored_counts * (donor_counts == 0)
    return TransitionStatistics(
        space.shape, observed, pair, weight, mask, censored, censored_pair, fully_censored, can_terminate
    )

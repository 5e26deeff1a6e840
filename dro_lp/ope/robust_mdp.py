"""The robust MDP that the LPs and the Bellman operator both read.

The nominal distribution of each state is a list of atoms. A unit of an atom that is transported to the
destination x has the weighted target

    weight · (reward + next_state_reward(x) + discount · v(x)).

The weight and the reward belong to the atom's state-action pair. The destinations, their rewards and the
discount belong to that pair's support set. Transport costs the distance from the atom's source, and the atoms
of a state share its budget. An atom without a source reaches its whole support set at zero cost. An
alternative arc lets an atom use another pair's weight, reward and support set for a fixed cost.

    observed transition   has a source
    unobserved pair       no source; mass π(a|s) and weight 1
    censored rows         no source; non-terminal destinations, and an alternative arc to the terminal ones
    reward shift          no source, discount 0; an alternative arc collects the shift
    estimated start       observed atoms of one additional state, with discount 1
    joint ball            an alternative arc to each other action
    horizon               see time_expansion.py
"""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dro_lp.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    find_run_starts,
    freeze_arrays,
    sum_by_group,
)
from dro_lp.core.labels import START, Labels
from dro_lp.transport.cost import Cost

SIGN = {"lower": -1.0, "upper": 1.0}
NO_SOURCE = -1
NO_ACTION = -1


class PairKind(enum.IntEnum):
    """What the atoms of a pair represent. The kinds below `REWARD_SHIFT` are transitions of the MDP."""

    OBSERVED = 0
    CENSORED = 1
    UNOBSERVED = 2
    REWARD_SHIFT = 3
    START = 4


class _Frozen:
    def __post_init__(self) -> None:
        freeze_arrays(self)


@dataclass(frozen=True, eq=False)
class SupportSets(_Frozen):
    """Non-empty sets of destinations. Set k has the entries `offsets[k]:offsets[k + 1]`."""

    offsets: Ints
    state: Ints
    next_state_reward: Floats
    discount: Floats

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @cached_property
    def set_index(self) -> Ints:
        """The set of each entry."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def entry_discount(self) -> Floats:
        return np.repeat(self.discount, self.sizes)


@dataclass(frozen=True, eq=False)
class StateActionPairs(_Frozen):
    """Importance weight, support-set index and reward of each state-action pair.

    `reward` is keyed by bound type. For an unobserved pair it holds the two endpoints of `reward_range`.
    """

    state: Ints
    action: Ints
    kind: Ints
    weight: Floats
    support_set: Ints
    reward: Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Atoms(_Frozen):
    """The first `observed_count` atoms have a source, and are sorted by pair and by state."""

    pair: Ints
    mass: Floats
    source: Ints
    next_state_reward: Floats
    observed_count: int


@dataclass(frozen=True, eq=False)
class AlternativeArcs(_Frozen):
    """Each `atom` may use `pair` instead of its own, for a fixed cost that is keyed by bound type."""

    atom: Ints
    pair: Ints
    fixed_cost: Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class RobustMDP(_Frozen):
    """The reported bound is `scale · initial·v + value_offset`, with v = 0 where `terminal`.

    `cost` is None for the 0/1 metric, and `cost_separates` says that no two states are at distance 0.
    `fixed_reward` is the reward that does not depend on the transport. Only the LPs read `budget`.
    `reward_offset` was subtracted from every reward to preserve precision, and `value_offset` restores it.
    """

    states: Labels
    actions: Labels
    terminal: Bools
    support_sets: SupportSets
    pairs: StateActionPairs
    atoms: Atoms
    alternative_arcs: AlternativeArcs
    fixed_reward: Floats
    budget: Floats
    cost: Cost | None
    cost_separates: bool
    initial: Floats
    discount: float
    horizon: int | None
    scale: float
    reward_offset: float
    value_offset: float
    joint: bool

    @property
    def state_count(self) -> int:
        return len(self.terminal)

    @property
    def estimates_start(self) -> bool:
        return self.states[-1] is START

    @property
    def is_undiscounted(self) -> bool:
        return self.discount == 1 and self.horizon is None

    @property
    def step_count(self) -> int:
        """The number of operator applications. With a horizon, an estimated start adds one."""
        return 1 if self.horizon is None else self.horizon + self.estimates_start

    @property
    def state_value_offset(self) -> float:
        """The contribution of `reward_offset` to the discounted return of every state."""
        return self.reward_offset and self.reward_offset * sum_discounts(self.discount, self.horizon)

    @cached_property
    def pair_offsets(self) -> Ints:
        """Pair k has the observed atoms `pair_offsets[k]:pair_offsets[k + 1]`."""
        observed = self.atoms.pair[: self.atoms.observed_count]
        starts, sizes = find_run_starts(observed), np.zeros(len(self.pairs.state), np.intp)
        sizes[observed[starts]] = np.diff(starts, append=len(observed))
        return compute_offsets(sizes).astype(np.int32)

    @cached_property
    def state_offsets(self) -> Ints:
        """State s has the observed atoms `state_offsets[s]:state_offsets[s + 1]`."""
        return compute_offsets(self.sum_by_state(np.diff(self.pair_offsets)).astype(int)).astype(np.int32)

    @cached_property
    def pair_index(self) -> Ints:
        """The state-action index of each pair. An estimated start counts as action 0."""
        return self.pairs.state * len(self.actions) + np.maximum(self.pairs.action, 0)

    def sum_by_state(self, by_pair: Floats | Ints) -> Floats:
        return sum_by_group(self.pairs.state, np.asarray(by_pair, float), self.state_count)

    def sum_by_pair(self, by_observed_atom: Floats) -> Floats:
        total, nonempty = np.zeros(len(self.pairs.state)), np.diff(self.pair_offsets) > 0
        total[nonempty] = np.add.reduceat(by_observed_atom, self.pair_offsets[:-1][nonempty])
        return total

    @cached_property
    def observed_pair_reward(self) -> Floats:
        """An observed atom changes its pair only in the joint ball, where all pair rewards are 0."""
        mass = self.sum_by_pair(self.atoms.mass[: self.atoms.observed_count])
        return mass * self.pairs.weight * self.pairs.reward["upper"]

    @cached_property
    def observed_state_reward(self) -> Floats:
        return self.fixed_reward + self.sum_by_state(self.observed_pair_reward)

    @property
    def has_fixed_rewards(self) -> bool:
        """Whether every kernel has the reward `observed_state_reward`."""
        return not self.has_next_state_rewards and self.atoms.observed_count == len(self.atoms.pair)

    @cached_property
    def smallest_reward(self) -> float:
        """The smallest nonzero absolute reward, or 1. Errors far below it cannot matter to any answer."""
        arrays = *self.pairs.reward.values(), self.support_sets.next_state_reward, self.fixed_reward
        smallest = min(np.where(array, np.abs(array), np.inf).min() for array in arrays)
        return float(smallest) if smallest < np.inf else 1.0

    @cached_property
    def discounted_weight(self) -> Floats:
        """The importance weight times the discount, by pair."""
        return self.pairs.weight * self.support_sets.discount[self.pairs.support_set]

    @cached_property
    def has_next_state_rewards(self) -> bool:
        return bool(self.support_sets.next_state_reward.any())

    def restore_reward_offset(self) -> RobustMDP:
        """Return the same problem with the rewards as the user gave them."""
        added = self.reward_offset * (self.pairs.kind < PairKind.REWARD_SHIFT)
        pairs = replace(self.pairs, reward={key: reward + added for key, reward in self.pairs.reward.items()})
        value_offset = self.value_offset - self.scale * self.state_value_offset
        return replace(self, pairs=pairs, value_offset=value_offset, reward_offset=0.0)

    def remove_rewards(self) -> RobustMDP:
        """Return the same transitions with every reward set to 0."""
        sets, atoms = self.support_sets, self.atoms
        return replace(
            self,
            support_sets=replace(sets, next_state_reward=np.zeros(len(sets.state))),
            pairs=replace(self.pairs, reward=dict.fromkeys(SIGN, np.zeros(len(self.pairs.state)))),
            atoms=replace(atoms, next_state_reward=np.broadcast_to(0.0, len(atoms.pair))),
            fixed_reward=np.zeros(self.state_count),
        )


def sum_discounts(discount: float, horizon: int | None) -> float:
    """Return Σ γ^t over the steps, which converts a value per step into a discounted return."""
    if horizon is None:
        return 1 / (1 - discount) if discount < 1 else math.inf
    if discount in (0, 1):
        return float(horizon if discount else 1)
    return float(-np.expm1(horizon * np.log(discount)) / (1 - discount))

"""What a method claims. The certificate trusts none of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints


class Moves(NamedTuple):
    """Mass of the state-action index `pair` that goes to `destination` under the index `new_pair`.

    For logged transitions, `rank` is the index of the source among the pair's logged next states. An
    estimated start is action 0 of one additional state.
    """

    pair: Ints
    rank: Ints
    new_pair: Ints
    destination: Ints
    mass: Floats


_NO_INDICES = np.empty(0, np.intp)
NO_MOVES = Moves(_NO_INDICES, _NO_INDICES, _NO_INDICES, _NO_INDICES, np.empty(0))


class TransportPlan(NamedTuple):
    """The moves of each kind of mass. Logged transitions and rewards keep the mass that is not listed."""

    observed: Moves
    censored: Moves
    unobserved: Moves
    reward_shifts: Moves


class Witness(NamedTuple):
    """The claim that the bound is `value`, with the values, plan and multipliers of each step.

    Without a horizon there is one step. `expected_steps` is a positive z with z ≥ ½ + P z, for a kernel P
    that the discount alone does not make a contraction.
    """

    value: float
    values: Sequence[Floats]
    plans: Iterable[TransportPlan]
    multipliers: Sequence[Floats]
    expected_steps: Floats | None


def stack_plans(plans: Sequence[TransportPlan], state_count: int, pair_count: int) -> TransportPlan:
    """Combine the plans into one plan for as many independent copies of the problem."""

    def stack_moves(*parts: Moves) -> Moves:
        if not any(sizes := [len(part.mass) for part in parts]):
            return NO_MOVES
        pair, rank, new_pair, destination, mass = map(np.concatenate, zip(*parts, strict=True))
        copy = np.repeat(np.arange(len(parts)), sizes)
        pair, new_pair = pair + copy * pair_count, new_pair + copy * pair_count
        return Moves(pair, rank, new_pair, destination + copy * state_count, mass)

    return plans[0] if len(plans) == 1 else TransportPlan(*map(stack_moves, *plans, strict=True))

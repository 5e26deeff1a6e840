"""A finite horizon as a time-expanded MDP, so that the LPs need no notion of time."""

from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Bools, Ints, compute_offsets
from dro_lp.core.labels import START, Labels
from dro_lp.ope.robust_mdp import (
    NO_SOURCE,
    AlternativeArcs,
    Atoms,
    PairKind,
    RobustMDP,
    StateActionPairs,
    SupportSets,
)
from dro_lp.transport.reindexed_cost import ReindexedCost

_START_STEP = -1


@dataclass(frozen=True)
class _Copies:
    """The original row and the step of each row of a time-expanded table."""

    row: Ints
    step: Ints

    @classmethod
    def create(cls, is_start: Bools, horizon: int) -> _Copies:
        """Copy each row to every step. The rows of an estimated start appear once, at the end."""
        rows, start_rows = np.flatnonzero(~is_start), np.flatnonzero(is_start)
        return cls(
            np.append(np.tile(rows, horizon), start_rows),
            np.append(np.repeat(np.arange(horizon), len(rows)), np.full(len(start_rows), _START_STEP)),
        )

    def find_indices(self, step: Ints, row: Ints) -> Ints:
        indices = np.zeros((self.step.max() + 2, self.row.max() + 1), np.intp)
        indices[self.step, self.row] = np.arange(len(self.row))
        return indices[step, row]


def expand_horizon(mdp: RobustMDP) -> RobustMDP:
    """Return an equivalent MDP without a horizon. Its states are (step, state), terminal at the last step."""
    if mdp.horizon is None:
        return mdp
    horizon, width = mdp.horizon, mdp.state_count - mdp.estimates_start
    pairs, atoms, alternatives, sets = mdp.pairs, mdp.atoms, mdp.alternative_arcs, mdp.support_sets

    is_start_pair = pairs.kind == PairKind.START
    is_start_set = np.isin(np.arange(len(sets.sizes)), pairs.support_set[is_start_pair])
    support_set = _Copies.create(is_start_set, horizon)
    entry = _Copies.create(is_start_set[sets.set_index], horizon)
    pair = _Copies.create(is_start_pair, horizon)
    atom = _Copies.create(is_start_pair[atoms.pair], horizon)
    observed_first = np.argsort(atom.row >= atoms.observed_count, kind="stable")
    atom = _Copies(atom.row[observed_first], atom.step[observed_first])
    arc = _Copies.create(np.zeros(len(alternatives.pair), bool), horizon)
    state = _Copies.create(np.arange(mdp.state_count) >= width, horizon + 1)

    source = atoms.source[atom.row]
    return replace(
        mdp,
        states=Labels(
            START if step == _START_STEP else (step, label)
            for step, label in zip(state.step.tolist(), mdp.states.take(state.row), strict=True)
        ),
        terminal=mdp.terminal[state.row] | (state.step == horizon),
        support_sets=SupportSets(
            compute_offsets(sets.sizes[support_set.row]),
            sets.state[entry.row] + (entry.step + 1) * width,
            sets.next_state_reward[entry.row],
            sets.discount[support_set.row],
        ),
        pairs=StateActionPairs(
            state.find_indices(pair.step, pairs.state[pair.row]),
            pairs.action[pair.row],
            pairs.kind[pair.row],
            pairs.weight[pair.row],
            support_set.find_indices(pair.step, pairs.support_set[pair.row]),
            {key: reward[pair.row] for key, reward in pairs.reward.items()},
        ),
        atoms=Atoms(
            pair.find_indices(atom.step, atoms.pair[atom.row]),
            atoms.mass[atom.row],
            np.where(source == NO_SOURCE, NO_SOURCE, source + (atom.step + 1) * width),
            atoms.next_state_reward[atom.row],
            int((atom.row < atoms.observed_count).sum()),
        ),
        alternative_arcs=AlternativeArcs(
            atom.find_indices(arc.step, alternatives.atom[arc.row]),
            pair.find_indices(arc.step, alternatives.pair[arc.row]),
            {key: fixed_cost[arc.row] for key, fixed_cost in alternatives.fixed_cost.items()},
        ),
        fixed_reward=mdp.fixed_reward[state.row] * (state.step < horizon),
        budget=mdp.budget[state.row],
        cost=mdp.cost and ReindexedCost(mdp.cost, state.row, 0.0),
        initial=mdp.initial[state.row] * (state.step <= 0),
        horizon=None,
    )

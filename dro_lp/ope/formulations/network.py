"""The transport network of a robust MDP under the user's labels: the data of the LPs.

The nodes are the states and, in the compact form, one transshipment node for each support set. Each arc
leads from an atom to a node.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.indexed_component import normalize_index

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.core.labels import SpecialLabel
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit, validate_choice
from dro_lp.ope.arcs import BEST, TransportArcs, count_lp_rows, list_arcs
from dro_lp.ope.robust_mdp import NO_ACTION, SIGN, PairKind, RobustMDP, SupportSets
from dro_lp.ope.time_expansion import expand_horizon

FORMS = ("full", "compact")
_SOURCE_KEYS: dict[int, Key] = {
    PairKind.CENSORED: (SpecialLabel.NO_SUCCESSOR,),
    PairKind.UNOBSERVED: (SpecialLabel.NO_DATA,),
    PairKind.REWARD_SHIFT: (SpecialLabel.REWARD,),
}
_ARC_SETS = {
    "moves": "arcs (state, action, logged next state, destination)",
    "free_moves": "arcs (state, action, kind of atom, destination) of atoms without a source",
    "reward_shifts": "arcs (state, action, (reward), as logged or shifted)",
    "detours": "arcs (state, action, source, other action, destination)",
}

type Key = tuple[Hashable, ...]
type Arc = tuple[Key, Key, Key | int, float, float, float, float]


def add_labels(model: pyo.ConcreteModel, name: str, keys: Iterable[Key], doc: str) -> None:
    """Add a Set. Pyomo flattens tuples, so keys that contain tuple labels may differ in length."""
    model.add_component(name, pyo.Set(initialize=list(keys), dimen=None, doc=doc))


def create_data(index: pyo.Set, keys: Iterable[Key], values: Floats, doc: str) -> pyo.Param:
    """Return an immutable Param. Pyomo looks defaults up on demand, but would validate each initial value."""
    return pyo.Param(index, default=dict(zip(keys, values.tolist(), strict=True)), within=pyo.Any, doc=doc)


def remove_empty_components(model: pyo.ConcreteModel) -> pyo.ConcreteModel:
    for component in list(model.component_objects((pyo.Var, pyo.Constraint))):
        if len(component) == 0:
            model.del_component(component)
    return model


def to_keys(labels: Iterable[Hashable]) -> list[Key]:
    """Flatten each label as Pyomo does, so that keys concatenate."""
    keys = (normalize_index(label) if isinstance(label, tuple) else label for label in labels)
    return [key if isinstance(key, tuple) else (key,) for key in keys]


class KeyBuilder:
    """Builds the keys of atoms and arcs from the labels."""

    def __init__(self, mdp: RobustMDP) -> None:
        self._mdp, self.states, self._actions = mdp, to_keys(mdp.states), to_keys(mdp.actions)

    def build_actions(self, pairs: Ints) -> list[Key]:
        mdp = self._mdp
        states, actions = mdp.states.take(mdp.pairs.state[pairs]), mdp.pairs.action[pairs].tolist()
        return [
            (SpecialLabel.ANY,)
            if action == NO_ACTION or state is SpecialLabel.ELSEWHERE
            else self._actions[action]
            for state, action in zip(states, actions, strict=True)
        ]

    def build_atoms(self, atoms: Ints) -> list[Key]:
        mdp, pairs = self._mdp, self._mdp.atoms.pair[atoms]
        columns = np.array([mdp.pairs.state[pairs], mdp.pairs.kind[pairs], mdp.atoms.source[atoms]]).tolist()
        return [
            self.states[state] + action + (_SOURCE_KEYS.get(kind) or self.states[source])
            for state, kind, source, action in zip(*columns, self.build_actions(pairs), strict=True)
        ]

    def build_arcs(self, arcs: TransportArcs, atom_keys: Mapping[int, Key] | Sequence[Key]) -> list[Key]:
        mdp, destinations = self._mdp, [*self.states, (SpecialLabel.BEST,)]
        suffixes = [destinations[destination] for destination in arcs.destination.tolist()]
        own_pair = mdp.atoms.pair[arcs.atom]
        is_alternative = arcs.pair != own_pair
        alternatives = np.flatnonzero(is_alternative)
        for index, action in zip(
            alternatives.tolist(), self.build_actions(arcs.pair[alternatives]), strict=True
        ):
            suffixes[index] = action + suffixes[index]
        for index in np.flatnonzero(mdp.pairs.kind[own_pair] == PairKind.REWARD_SHIFT).tolist():
            suffixes[index] = (SpecialLabel.SHIFTED if is_alternative[index] else SpecialLabel.AS_LOGGED,)
        return [atom_keys[atom] + suffix for atom, suffix in zip(arcs.atom.tolist(), suffixes, strict=True)]


def _check_form(mdp: RobustMDP, form: str) -> None:
    is_compact = validate_choice("form", form, FORMS) == "compact"
    if is_compact and mdp.cost is not None:
        raise InputError('form="compact" needs metric="discrete". Pass form="full".')
    hint = "solve() and verify() do not need this model."
    if not is_compact and mdp.cost is None:
        hint = f'Pass form="compact". {hint}'
    coefficient_count = 3 * count_lp_rows(mdp, is_compact)
    check_limit(f"The number of coefficients of the {form} LP", coefficient_count, MAX_LP_COEFFICIENTS, hint)


class Network:
    """`model` has the Sets and Params that the value LP and the occupancy LP share.

    The rules read the same data from dictionaries, which is several times as fast:

        arcs[key]      (s, j, x, β, r, γ, d): state, atom, head, weight, reward, discount and distance
        entries[key]   (k, x, r, γ): support set, destination, its reward and the discount
        atoms_of[s]    (j, μ) for each atom of the state

    The head of an arc is the key of a state, or the integer k for the transshipment node of support set k.
    """

    def __init__(self, mdp: RobustMDP, bound_type: str, form: str, name: str, doc: str) -> None:
        _check_form(mdp, form)
        mdp = expand_horizon(mdp)
        keys, arcs = KeyBuilder(mdp), list_arcs(mdp, bound_type, form == "compact")
        self.model = pyo.ConcreteModel(name=f"{name}, {bound_type} bound", doc=doc)
        self.sign, self.scale, self.constant = SIGN[bound_type], mdp.scale, mdp.value_offset
        self.nodes, self.atoms = keys.states, keys.build_atoms(np.arange(len(mdp.atoms.pair)))
        self._add_states(mdp)
        self._add_arcs(mdp, bound_type, arcs, keys.build_arcs(arcs, self.atoms))
        self._add_entries(mdp.support_sets, mdp.pairs.support_set[arcs.pair[arcs.destination == BEST]])

    def _add_states(self, mdp: RobustMDP) -> None:
        m, active = self.model, np.flatnonzero(~mdp.terminal)
        self.states = _take(self.nodes, active)
        add_labels(m, "states", self.states, "s: the non-terminal states; with a horizon, (step, state)")
        add_labels(m, "atoms", self.atoms, "j = (state, action, logged next state or kind of atom)")
        m.mass = create_data(m.atoms, self.atoms, mdp.atoms.mass, "μ: the nominal probability")
        m.initial = create_data(m.states, m.states, mdp.initial[active], "d0: the initial distribution")
        m.radius = pyo.Param(m.states, mutable=True, within=pyo.NonNegativeReals, doc="θ: the radius")
        m.radius.store_values(dict(zip(m.states, mdp.budget[active].tolist(), strict=True)))
        self.state_reward = dict(zip(self.nodes, mdp.fixed_reward.tolist(), strict=True))
        self.atoms_of: dict[Key, list[tuple[Key, float]]] = {s: [] for s in self.states}
        atom_states = _take(self.nodes, mdp.pairs.state[mdp.atoms.pair])
        for s, j, mass in zip(atom_states, self.atoms, mdp.atoms.mass.tolist(), strict=True):
            self.atoms_of[s].append((j, mass))

    def _add_arcs(self, mdp: RobustMDP, bound_type: str, arcs: TransportArcs, keys: list[Key]) -> None:
        m, pairs, sets = self.model, mdp.pairs, mdp.support_sets
        is_shift = pairs.kind[arcs.pair] == PairKind.REWARD_SHIFT
        is_detour = (arcs.pair != mdp.atoms.pair[arcs.atom]) & ~is_shift
        is_move = (arcs.atom < mdp.atoms.observed_count) & ~is_detour
        masks = is_move, ~(is_move | is_shift | is_detour), is_shift, is_detour
        for (name, doc), mask in zip(_ARC_SETS.items(), masks, strict=True):
            add_labels(m, name, _take(keys, np.flatnonzero(mask)), doc)
        m.arcs = m.moves | m.free_moves | m.reward_shifts | m.detours
        m.arcs.doc = "all four kinds of arc"

        support_set, to_best = pairs.support_set[arcs.pair], arcs.destination == BEST
        weight, reward = pairs.weight[arcs.pair], pairs.reward[bound_type][arcs.pair] + arcs.next_state_reward
        discount = np.where(to_best, 1, sets.discount[support_set])
        m.weight = create_data(m.arcs, keys, weight, "β: the importance weight")
        m.reward = create_data(m.arcs, keys, reward, "r: the reward")
        m.discount = create_data(m.arcs, keys, discount, "γ; 1 into a transshipment node")
        m.distance = create_data(m.arcs, keys, arcs.cost, "d: the transport cost")
        head = np.where(to_best, mdp.state_count + support_set, arcs.destination)
        heads = _take([*self.nodes, *range(len(sets.sizes))], head)
        endpoints = _take(self.nodes, pairs.state[arcs.pair]), _take(self.atoms, arcs.atom), heads
        rows = zip(*endpoints, *(x.tolist() for x in (weight, reward, discount, arcs.cost)), strict=True)
        self.arcs: dict[Key, Arc] = dict(zip(keys, rows, strict=True))

    def _add_entries(self, sets: SupportSets, used_sets: Ints) -> None:
        m, entries = self.model, np.flatnonzero(np.isin(sets.set_index, used_sets))
        set_index, destinations = sets.set_index[entries].tolist(), _take(self.nodes, sets.state[entries])
        rewards, discounts = sets.next_state_reward[entries].tolist(), sets.entry_discount[entries].tolist()
        rows = zip(set_index, destinations, rewards, discounts, strict=True)
        self.entries: dict[Key, tuple[int, Key, float, float]] = {(row[0], *row[1]): row for row in rows}
        m.support_sets = pyo.Set(initialize=sorted({*set_index}), doc="k: the sets with a transshipment node")
        add_labels(m, "support_entries", self.entries, "(k, x): the destinations in each support set")


def _take[T](items: Sequence[T], indices: Ints) -> list[T]:
    return [items[index] for index in indices.tolist()]

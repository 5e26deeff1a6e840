"""One state's Bellman update at given values v, stated for the upper bound. The lower bound mirrors it.

To evaluate a policy, β contains its probabilities, and the model has no `actions`. To optimise one, the MDP
gives every action probability 1 and π is a variable. The LP stays linear because β is linear in π.
"""

import operator
from collections.abc import Hashable

import numpy as np
import pyomo.core as pyo

from dro_lp.core.arrays import Bools, Floats, find_run_starts
from dro_lp.ope.arcs import BEST, TransportArcs, list_arcs
from dro_lp.ope.formulations.network import KeyBuilder, add_labels, create_data, remove_empty_components
from dro_lp.ope.robust_mdp import SIGN, RobustMDP
from dro_lp.solvers.expressions import declare_constraint, dot


def build_state_model(
    mdp: RobustMDP, bound_type: str, state: int, values: Floats, *, optimize_policy: bool = False
) -> pyo.ConcreteModel:
    """With `optimize_policy`, the policy maximises the lower bound, or minimises the upper bound."""
    atom_mask, keys, sign = (mdp.pairs.state == state)[mdp.atoms.pair], KeyBuilder(mdp), SIGN[bound_type]
    atoms = np.flatnonzero(atom_mask)
    (arcs, targets) = _list_undominated_arcs(mdp, bound_type, values, atom_mask)
    atom_keys = dict(zip(atoms.tolist(), keys.build_atoms(atoms), strict=True))
    arc_keys, actions = keys.build_arcs(arcs, atom_keys), keys.build_actions(arcs.pair)
    origin = {key: (a, atom_keys[j]) for key, a, j in zip(arc_keys, actions, arcs.atom.tolist(), strict=True)}
    sense, at_least = (pyo.minimize, operator.ge) if sign > 0 else (pyo.maximize, operator.le)

    name = f"state LP of {mdp.states[state]}, {bound_type} bound"
    model = pyo.ConcreteModel(name=name, doc="the Bellman operator in one state")
    add_labels(model, "actions", dict.fromkeys(actions * optimize_policy), "a: the actions to choose from")
    add_labels(model, "atoms", atom_keys.values(), "j = (state, action, logged next state or kind of atom)")
    add_labels(model, "moves", arc_keys, "arcs (atom, destination) that no cheaper arc dominates")
    model.radius = pyo.Param(mutable=True, within=pyo.NonNegativeReals, doc="θ: the radius")
    model.radius.set_value(float(mdp.budget[state]))
    model.target = create_data(model.moves, arc_keys, targets, "β (r + γ v(x)): the weighted target")
    model.distance = create_data(model.moves, arc_keys, arcs.cost, "d: the transport cost")

    model.price = pyo.Var(within=pyo.NonNegativeReals, doc="λ: the multiplier of the radius")
    model.worth = pyo.Var(model.atoms, doc="u: the dual variable of an atom's mass")
    model.probability = pyo.Var(model.actions, within=pyo.NonNegativeReals, doc="π: the policy in this state")

    expectation = dot(mdp.atoms.mass[atoms], model.worth.values())
    objective = float(mdp.fixed_reward[state]) + sign * model.radius * model.price + expectation
    model.state_value = pyo.Objective(expr=objective, sense=sense, doc="min r + θ λ + Σ_j μ(j) u(j)")
    if optimize_policy:
        model.sums_to_one = pyo.Constraint(expr=sum(model.probability.values()) == 1, doc="Σ_a π(a) = 1")

    @declare_constraint(model, model.moves, doc="u(j) ≥ π(a) β (r + γ v(x)) − λ d(j, x)")
    def covers(m: pyo.ConcreteModel, *arc: Hashable) -> pyo.Expression:
        a, j = origin[arc]
        probability = m.probability[a] if optimize_policy else 1
        return at_least(m.worth[j] - m.target[arc] * probability + sign * m.distance[arc] * m.price, 0)

    return remove_empty_components(model)


def _list_undominated_arcs(
    mdp: RobustMDP, bound_type: str, values: Floats, atom_mask: Bools
) -> tuple[TransportArcs, Floats]:
    """Return the arcs whose weighted target beats every cheaper arc of their atom, and those targets."""
    sign, pairs, sets = SIGN[bound_type], mdp.pairs, mdp.support_sets
    arcs = list_arcs(mdp, bound_type, True, atom_mask)
    support_set = pairs.support_set[arcs.pair]
    by_entry = sets.next_state_reward + sets.entry_discount * values[sets.state]
    best = sign * np.maximum.reduceat(sign * by_entry, sets.offsets[:-1])
    next_value = arcs.next_state_reward + sets.discount[support_set] * values[arcs.destination]
    next_value = np.where(arcs.destination == BEST, best[support_set], next_value)
    targets = pairs.weight[arcs.pair] * (pairs.reward[bound_type][arcs.pair] + next_value)
    running_maxima = map(np.maximum.accumulate, np.split(sign * targets, find_run_starts(arcs.atom))[1:])
    kept = np.flatnonzero(np.concatenate([np.diff(maxima, prepend=-np.inf) > 0 for maxima in running_maxima]))
    return arcs.take(kept), targets[kept]

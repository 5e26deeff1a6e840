"""The value LP, stated for the upper bound. The lower bound maximises, reverses the rows and negates λ.

The talk minimises (1 − γ) Σ_s d0(s) v(s) subject to

    v(s) ≥ Σ_a π(a|s) r(s, a) + γ V(s),
    V(s) = min_{λ ≥ 0} { λ θ(s) + Σ_j μ(j) max_{a, x} [β(s, a) v(x) − λ d((a, x), j)] },

where the atoms j are the distinct logged (action, next state) of s, with frequencies μ. The variable `worth`
is the inner maximum, with γ multiplied in. The minimum over λ = `price` becomes part of the LP's own.
The talk's ball is the joint one, in which `state_reward` is Σ_a π r and an arc's `reward` is 0. In the
conditional ball an atom keeps its action, and the rewards are on the arcs.

An arc's rule has its variables on one side, which Pyomo compiles fastest.
The optimum determines `value` only in the states that the worst case visits.
"""

import operator
from collections.abc import Hashable

import pyomo.core as pyo

from dro_lp.ope.formulations.network import Key, Network, remove_empty_components
from dro_lp.ope.robust_mdp import RobustMDP
from dro_lp.solvers.expressions import declare_constraint, pause_garbage_collection


@pause_garbage_collection()
def build_value_model(mdp: RobustMDP, bound_type: str, form: str) -> pyo.ConcreteModel:
    network = Network(mdp, bound_type, form, "value LP", "the tightest values that the balls cannot exceed")
    model, arcs, sign = network.model, network.arcs, network.sign
    sense, at_least = (pyo.minimize, operator.ge) if sign > 0 else (pyo.maximize, operator.le)

    model.value = pyo.Var(model.states, doc="v: the discounted return")
    model.price = pyo.Var(model.states, within=pyo.NonNegativeReals, doc="λ: the multiplier of the radius")
    model.worth = pyo.Var(model.atoms, doc="u: the dual variable of an atom's mass")
    model.best = pyo.Var(model.support_sets, doc="b: the value of the best destination in a support set")
    price = dict(zip(network.states, model.price.values(), strict=True))
    worth = dict(zip(network.atoms, model.worth.values(), strict=True))
    # v(x) is 0 at a terminal state, and b(k) at the transshipment node of support set k.
    value: dict[Key | int, pyo.Var | float] = dict.fromkeys(network.nodes, 0)
    value |= [*zip(network.states, model.value.values(), strict=True), *model.best.items()]

    objective = network.constant + sum(network.scale * model.initial[s] * value[s] for s in network.states)
    model.policy_value = pyo.Objective(expr=objective, sense=sense, doc="min scale · Σ_s d0(s) v(s)")

    @declare_constraint(model, model.states, doc="v(s) ≥ r(s) + θ(s) λ(s) + Σ_j μ(j) u(j)")
    def bellman(m: pyo.ConcreteModel, *s: Hashable) -> pyo.Expression:
        expectation = sum(mass * worth[j] for j, mass in network.atoms_of[s])
        return at_least(value[s], network.state_reward[s] + sign * m.radius[s] * price[s] + expectation)

    def covers_arc(m: pyo.ConcreteModel, *arc: Hashable) -> pyo.Expression:
        s, j, x, beta, reward, gamma, distance = arcs[arc]
        return at_least(worth[j] + sign * distance * price[s] - beta * gamma * value[x], beta * reward)

    # The same inequality holds on each of the four kinds of arc.
    for name, index, doc in (
        ("covers_move", model.moves, "u(j) + λ(s) d(j, x) − β γ v(x) ≥ β r"),
        ("covers_detour", model.detours, "u(j) + λ(s) d − β(b) γ v(x) ≥ β(b) r, under the action b"),
        ("covers_free_move", model.free_moves, "u(j) − β γ v(x) ≥ β r"),
        ("covers_reward_shift", model.reward_shifts, "u(j) + λ(s) d ≥ β shift"),
    ):
        declare_constraint(model, index, doc=doc, name=name)(covers_arc)

    # Compact form: under the 0/1 metric, all the arcs of an atom with d = 1 collapse into one arc to b(k).
    @declare_constraint(model, model.support_entries, doc="b(k) ≥ r(x) + γ v(x) for each x in support set k")
    def covers_best(m: pyo.ConcreteModel, *entry: Hashable) -> pyo.Expression:
        k, x, reward, gamma = network.entries[entry]
        return at_least(m.best[k] - gamma * value[x], reward)

    return remove_empty_components(model)

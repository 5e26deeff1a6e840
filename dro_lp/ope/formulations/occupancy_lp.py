"""The occupancy LP, which is the dual of the value LP, stated for the upper bound. The lower bound minimises.

The talk maximises Σ_s κ(s) Σ_a π(a|s) r(s, a) over the occupancy κ and a member μ of the balls, subject to

    κ(x) = (1 − γ) d0(x) + γ Σ_s κ(s) Σ_a μ(a, x|s) β(s, a).

That is bilinear. It becomes linear in `flow`, which is κ(s) times the transport plan from the logged
frequencies to μ(·|s).
"""

from collections import defaultdict
from collections.abc import Hashable

import pyomo.core as pyo
from pyomo.core.expr import LinearExpression as Sum
from pyomo.core.expr import MonomialTermExpression as Term

from dro_lp.ope.formulations.network import Network, remove_empty_components
from dro_lp.ope.robust_mdp import RobustMDP
from dro_lp.solvers.expressions import declare_constraint, pause_garbage_collection


@pause_garbage_collection()
def build_occupancy_model(mdp: RobustMDP, bound_type: str, form: str) -> pyo.ConcreteModel:
    network = Network(mdp, bound_type, form, "occupancy LP", "the extreme flow that the balls allow")
    model, nonnegative = network.model, pyo.NonNegativeReals

    model.occupancy = pyo.Var(model.states, doc="κ: the discounted visits")
    model.flow = pyo.Var(model.moves, within=nonnegative, doc="f: κ times the transported mass")
    model.free_flow = pyo.Var(model.free_moves, within=nonnegative, doc="f of an atom without a source")
    model.reward_flow = pyo.Var(model.reward_shifts, within=nonnegative, doc="f of a logged reward")
    model.detour_flow = pyo.Var(model.detours, within=nonnegative, doc="f under another action")
    model.best_flow = pyo.Var(model.support_entries, within=nonnegative, doc="g: out of a transshipment node")

    # Each flow's terms: in the objective, into its head (negated), out of its tail, and in the budget.
    rewards = [reward * model.occupancy[s] for s, reward in network.state_reward.items() if reward]
    inflows, outflows, costs = (defaultdict[Hashable, list[pyo.Expression]](list) for _ in range(3))
    for variable in model.flow, model.free_flow, model.reward_flow, model.detour_flow:
        for arc, flow in variable.items():
            s, j, x, beta, reward, gamma, distance = network.arcs[arc]
            rewards.append(Term((beta * reward, flow)))
            inflows[x].append(Term((-gamma * beta, flow)))
            outflows[j].append(flow)
            costs[s].append(Term((distance, flow)))
    for entry, flow in model.best_flow.items():
        k, x, reward, gamma = network.entries[entry]
        rewards.append(reward * flow)
        inflows[x].append(-gamma * flow)
        outflows[k].append(flow)
    nominal_flow = {
        j: mass * model.occupancy[s] for s, atoms in network.atoms_of.items() for j, mass in atoms
    }

    model.policy_value = pyo.Objective(
        expr=Sum([*rewards, network.constant]),
        sense=pyo.maximize if network.sign > 0 else pyo.minimize,
        doc="max Σ_s r(s) κ(s) + Σ_arcs β r f + Σ_entries r(x) g",
    )

    @declare_constraint(model, model.states, doc="κ(x) = scale · d0(x) + γ Σ_{into x} β f + γ Σ_{into x} g")
    def balance(m: pyo.ConcreteModel, *x: Hashable) -> pyo.Expression:
        return Sum([m.occupancy[x], *inflows[x]]) == network.scale * m.initial[x]

    @declare_constraint(model, model.atoms, doc="Σ_{arcs from j} f = μ(j) κ(s)")
    def mass_is_conserved(m: pyo.ConcreteModel, *j: Hashable) -> pyo.Expression:
        return Sum([*outflows[j], -nominal_flow[j]]) == 0

    @declare_constraint(model, model.states, doc="Σ_{arcs from s} d f ≤ θ(s) κ(s)")
    def transport_budget(m: pyo.ConcreteModel, *s: Hashable) -> pyo.Expression:
        return Sum([*costs[s], -m.radius[s] * m.occupancy[s]]) <= 0

    # Compact form: mass that leaves its source passes through the transshipment node of its support set.
    @declare_constraint(model, model.support_sets, doc="Σ_{entries of k} g = Σ_{arcs into k} β f")
    def hub_balance(m: pyo.ConcreteModel, k: int) -> pyo.Expression:
        return Sum(outflows[k] + inflows[k]) == 0

    return remove_empty_components(model)

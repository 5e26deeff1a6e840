"""Pairs of equivalent formulations from the literature, and equivalent copies of any LP."""

from itertools import combinations, permutations, product

import numpy as np
import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn


def draw_integers(seed, low, high, shape):
    return np.random.default_rng(seed).integers(low, high, shape).tolist()


def build_norm_ball(size, is_compact, seed=0):
    """The 1-norm ball, as 2^size rows or with one auxiliary variable for each coordinate."""
    model, indices, cost = pyo.ConcreteModel(), range(size), draw_integers(seed, -3, 4, size)
    model.x = pyo.Var(indices)
    model.cost = pyo.Objective(expr=sum(cost[j] * model.x[j] for j in indices))
    if is_compact:
        model.magnitude = pyo.Var(indices)
        model.covers = pyo.Constraint(indices, [-1, 1], rule=lambda m, j, s: m.magnitude[j] >= s * m.x[j])
        model.ball = pyo.Constraint(expr=sum(model.magnitude.values()) <= 2)
    else:
        signs = list(product([-1, 1], repeat=size))
        model.ball = pyo.Constraint(signs, rule=lambda m, *s: sum(s[j] * m.x[j] for j in indices) <= 2)
    return model


def build_budget_knapsack(size, is_compact, seed=0, budget=2):
    """A knapsack in which `budget` weights may deviate: Bertsimas and Sim's dual, or every scenario."""
    model, items = pyo.ConcreteModel(), range(size)
    weight, deviation, profit = draw_integers(seed, 1, 8, (3, size))
    model.x = pyo.Var(items, bounds=(0, 1))
    model.profit = pyo.Objective(expr=sum(profit[j] * model.x[j] for j in items), sense=pyo.maximize)
    slack = sum(weight) - sum(weight[j] * model.x[j] for j in items)
    if is_compact:
        model.price, model.excess = pyo.Var(bounds=(0, None)), pyo.Var(items, bounds=(0, None))
        model.covers = pyo.Constraint(items, rule=lambda m, j: m.price + m.excess[j] >= deviation[j] * m.x[j])
        model.capacity = pyo.Constraint(expr=budget * model.price + sum(model.excess.values()) <= slack)
    else:
        model.capacity = pyo.ConstraintList()
        for subset in combinations(items, budget):
            model.capacity.add(sum(deviation[j] * model.x[j] for j in subset) <= slack)
    return model


def build_cvar_portfolio(size, is_compact, seed=0, tail=2, asset_count=3):
    """The mean of the `tail` worst of `size` losses: by Rockafellar and Uryasev, or by subsets."""
    model, scenarios, loss = pyo.ConcreteModel(), range(size), draw_integers(seed, -5, 6, (size, asset_count))
    model.x = pyo.Var(range(asset_count), bounds=(0, None))
    model.invested = pyo.Constraint(expr=sum(model.x.values()) == 1)
    losses = [sum(a * x for a, x in zip(row, model.x.values(), strict=True)) for row in loss]
    if is_compact:
        model.threshold, model.excess = pyo.Var(), pyo.Var(scenarios, bounds=(0, None))
        model.covers = pyo.Constraint(scenarios, rule=lambda m, i: m.excess[i] >= losses[i] - m.threshold)
        model.risk = pyo.Objective(expr=model.threshold + sum(model.excess.values()) / tail)
    else:
        model.worst, model.covers = pyo.Var(), pyo.ConstraintList()
        for subset in combinations(losses, tail):
            model.covers.add(tail * model.worst >= sum(subset))
        model.risk = pyo.Objective(expr=model.worst)
    return model


def build_facility_location(size, is_compact, seed=0, site_count=2):
    """Uncapacitated facility location, with one linking row for each site or for each pair."""
    model, sites, clients = pyo.ConcreteModel(), range(site_count), range(size)
    cost = draw_integers(seed, 1, 9, (site_count, size + 1))
    model.open, model.serve = pyo.Var(sites, within=pyo.Binary), pyo.Var(sites, clients, bounds=(0, 1))
    model.served = pyo.Constraint(clients, rule=lambda m, j: sum(m.serve[:, j]) == 1)
    if is_compact:
        model.link = pyo.Constraint(sites, rule=lambda m, i: sum(m.serve[i, :]) <= size * m.open[i])
    else:
        model.link = pyo.Constraint(sites, clients, rule=lambda m, i, j: m.serve[i, j] <= m.open[i])
    transport = sum(cost[i][j] * model.serve[i, j] for i, j in model.serve)
    model.cost = pyo.Objective(expr=transport + sum(cost[i][-1] * model.open[i] for i in sites))
    return model


def build_tour(size, is_compact, seed=0, order_domain=pyo.Reals):
    """The asymmetric travelling salesman: Miller, Tucker and Zemlin's rows, or subtour elimination."""
    model, cities, distance = pyo.ConcreteModel(), range(size), draw_integers(seed, 1, 30, (size, size))
    arcs = list(permutations(cities, 2))
    model.x = pyo.Var(arcs, within=pyo.Binary)
    model.leaves = pyo.Constraint(cities, rule=lambda m, i: sum(m.x[i, :]) == 1)
    model.enters = pyo.Constraint(cities, rule=lambda m, j: sum(m.x[:, j]) == 1)
    model.length = pyo.Objective(expr=sum(distance[i][j] * model.x[i, j] for i, j in arcs))
    model.no_subtour = pyo.ConstraintList()
    if is_compact:
        model.order = pyo.Var(cities[1:], within=order_domain, bounds=(1, size - 1))
        for i, j in permutations(cities[1:], 2):
            model.no_subtour.add(model.order[i] - model.order[j] + (size - 1) * model.x[i, j] <= size - 2)
    else:
        for subset in (subset for count in range(2, size) for subset in combinations(cities, count)):
            model.no_subtour.add(sum(model.x[arc] for arc in permutations(subset, 2)) <= len(subset) - 1)
    return model


def build_two_boxes(size, is_compact, seed=0):
    """The union of two boxes, by big M or by its convex hull. The binary variables are auxiliary."""
    model, indices = pyo.ConcreteModel(), range(size)
    low, width, cost = (
        draw_integers(seed, 0, 4, (2, size)),
        draw_integers(seed + 1, 1, 4, (2, size)),
        range(1, size + 1),
    )
    model.x = pyo.Var(indices, bounds=(0, 8))
    model.cost, model.rows = (
        pyo.Objective(expr=sum(cost[j] * model.x[j] for j in indices)),
        pyo.ConstraintList(),
    )
    if is_compact:
        model.second = pyo.Var(within=pyo.Binary)
        for (box, relaxed), j in product(enumerate((model.second, 1 - model.second)), indices):
            model.rows.add(model.x[j] >= low[box][j] - 8 * relaxed)
            model.rows.add(model.x[j] <= low[box][j] + width[box][j] + 8 * relaxed)
    else:
        model.chosen, model.part = pyo.Var([0, 1], within=pyo.Binary), pyo.Var([0, 1], indices)
        model.rows.add(sum(model.chosen.values()) == 1)
        for j in indices:
            model.rows.add(model.x[j] == sum(model.part[:, j]))
            for box in 0, 1:
                model.rows.add(model.part[box, j] >= low[box][j] * model.chosen[box])
                model.rows.add(model.part[box, j] <= (low[box][j] + width[box][j]) * model.chosen[box])
    return model


def build_transport_dual(size, is_compact, seed=0):
    """The dual of a worst-case expectation on a line, with the same names or with renamed potentials."""
    model, points, loss = pyo.ConcreteModel(), range(size + 1), draw_integers(seed, 0, 9, size + 1)
    model.multiplier, gain = pyo.Var(bounds=(0, None)), pyo.Var(range(size))
    model.add_component("potential" if is_compact else "best_gain", gain)
    model.covers = pyo.Constraint(
        range(size), points, rule=lambda m, i, k: gain[i] >= loss[k] - abs(i - k) * m.multiplier
    )
    model.bound = pyo.Objective(expr=model.multiplier + sum(gain.values()) / 2)
    return model


def copy_model(model, kind, seed=0):
    """Return an equivalent copy of an LP, and the `variables` argument that pairs it with `model`.

    `kind` is "renamed", "rescaled", "slack form" or "redundant rows". Rows are always shuffled.
    """
    generator, copy = np.random.default_rng(seed), pyo.ConcreteModel()
    originals = list(model.component_data_objects(pyo.Var))
    order, columns = (
        generator.permutation(len(originals)).tolist(),
        {id(x): j for j, x in enumerate(originals)},
    )

    def draw_scale():
        return float(10 ** generator.uniform(-2, 2)) if kind == "rescaled" else 1

    def scale_bounds(bounds, factor):
        return [None if bound is None else bound * factor for bound in bounds]

    def translate(expression, factor=1):
        terms = generate_standard_repn(expression)
        pairs = ((a, columns[id(x)]) for a, x in zip(terms.linear_coefs, terms.linear_vars, strict=True))
        return (
            pyo.quicksum(factor * a * units[j] * copy.y[order[j]] for a, j in pairs) + factor * terms.constant
        )

    units, copy.y, copy.slack = (
        [draw_scale() for _ in originals],
        pyo.Var(range(len(originals))),
        pyo.VarList(),
    )
    for j, variable in enumerate(originals):
        copy.y[order[j]].bounds = scale_bounds(variable.bounds, 1 / units[j])
    objective = next(model.component_data_objects(pyo.Objective))
    copy.goal, copy.rows = (
        pyo.Objective(expr=translate(objective.expr), sense=objective.sense),
        pyo.ConstraintList(),
    )
    rows = [row for row in model.component_data_objects(pyo.Constraint) if row.has_lb() or row.has_ub()]
    rows = [row for row in rows if generate_standard_repn(row.body).linear_vars]
    for index in generator.permutation(len(rows)):
        row, factor = rows[index], draw_scale()
        body, (lower, upper) = translate(row.body, factor), scale_bounds((row.lb, row.ub), factor)
        if kind == "slack form" and lower != upper:
            slack = copy.slack.add()
            slack.bounds = 0, None if None in (lower, upper) else upper - lower
            copy.rows.add(body - slack == lower if upper is None else body + slack == upper)
        else:
            copy.rows.add((lower, body, upper))
    for _ in range(max(2, len(rows) // 10) * (kind == "redundant rows")):
        chosen = [(rows[index], generator.uniform(0.5, 2)) for index in generator.choice(len(rows), 3)]
        sides = [(row.body, row.ub, w) if row.ub is not None else (row.body, row.lb, -w) for row, w in chosen]
        body = translate(sum(w * body for body, _, w in sides))
        if not isinstance(body, float | int):
            copy.rows.add(body <= sum(w * bound for _, bound, w in sides))
    return copy, [(variable, units[j] * copy.y[order[j]]) for j, variable in enumerate(originals)]

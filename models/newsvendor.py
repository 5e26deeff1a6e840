"""A newsvendor with three products and one shelf.

A shop stocks up before it sees the day's demand. It has 40 days of records, and demand may drift from them.

    x_j        the order of product j: x ≥ 0, Σ x ≤ 180
    ξ_j        its demand, between 0 and 100
    h_j, b_j   the cost of a unit left over, and of a unit short

    min over x of the worst  E Σ_j max(h_j (x_j − ξ_j), b_j (ξ_j − x_j))

The products share the transport budget but no coordinate, so the block has one
constraint for each day and product.
"""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

HOLDING_COST, SHORTAGE_COST, CAPACITY = (1, 2, 1), (3, 3, 6), 180
DEMAND = np.random.default_rng(0).uniform(0, 100, (40, 3))
RADIUS = 40


def build_model(ball):
    m = pyo.ConcreteModel("newsvendor")
    m.products = pyo.RangeSet(0, 2)
    m.order = pyo.Var(m.products, domain=pyo.NonNegativeReals)
    m.capacity = pyo.Constraint(expr=sum(m.order.values()) <= CAPACITY)
    m.cost = dro.worst_case(
        ball,
        lambda xi: sum(
            dro.maximum(HOLDING_COST[j] * (m.order[j] - xi[j]), SHORTAGE_COST[j] * (xi[j] - m.order[j]))
            for j in m.products
        ),
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def compute_cost(m, radius):
    m.cost.radius = radius
    return m.cost.value()


def main():
    m, costs = build_model(dro.WassersteinBall(DEMAND, 0, dro.Box(0, 100))), {}
    print(f"{'':16}{'orders':>20}{'in sample':>16}{'worst case':>15}")
    for name, radius in (("sample average", 0), ("robust", RADIUS)):
        m.cost.radius = radius
        dro.solve(m)
        costs[name] = compute_cost(m, 0), compute_cost(m, RADIUS)
        orders = ", ".join(f"{order.value:.1f}" for order in m.order.values())
        print(f"{name:16}{orders:>20}{costs[name][0]:16.2f}{costs[name][1]:15.2f}")
    print(f"\n{dro.verify(m)}")
    return costs


if __name__ == "__main__":
    main()

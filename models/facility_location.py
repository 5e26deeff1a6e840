"""Which depots to open, when demand may come in patterns that the records do not show.

Twelve weeks of demand are on record. Each could also come as a surge, 50% higher everywhere.

    y_f        1 if depot f opens, at a fixed cost
    ξ_c        the demand of town c
    Q(y, ξ)    min Σ distance_fc ship_fc + penalty Σ unmet_c
               with  Σ_f ship_fc + unmet_c ≥ ξ_c  and  Σ_c ship_fc ≤ capacity · y_f

    min over binary y of  Σ_f fixed_f y_f + the worst E Q(y, ξ)

The block is linear, so the whole is a mixed-integer LP. It has no duals; the worst distribution and the price
of the radius are recomputed at the optimal decisions.
"""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

_rng = np.random.default_rng(3)
DISTANCE = np.linalg.norm(_rng.uniform(0, 10, (5, 1, 2)) - _rng.uniform(0, 10, (6, 2)), axis=2)
FIXED = _rng.uniform(250, 350, 5)
WEEKS = _rng.uniform(15, 35, (12, 6))
SUPPORT = np.vstack((WEEKS, 1.5 * WEEKS))
CAPACITY, PENALTY, RADIUS = 90, 40, 20


def build_model(ball, distance=DISTANCE, fixed=FIXED, capacity=CAPACITY, penalty=PENALTY, form="auto"):
    m = pyo.ConcreteModel("facility location")
    depots, towns = map(range, distance.shape)
    m.open = pyo.Var(depots, domain=pyo.Binary)

    def add_deliveries(block, xi):
        block.ship = pyo.Var(depots, towns, domain=pyo.NonNegativeReals)
        block.unmet = pyo.Var(towns, domain=pyo.NonNegativeReals)

        @block.Constraint(towns)
        def demand_is_met(block, c):
            return sum(block.ship[f, c] for f in depots) + block.unmet[c] >= xi[c]

        @block.Constraint(depots)
        def within_capacity(block, f):
            return sum(block.ship[f, c] for c in towns) <= capacity * m.open[f]

        shipping = sum(distance[pair] * ship for pair, ship in block.ship.items())
        return shipping + penalty * sum(block.unmet.values())

    m.operations = dro.worst_case(ball, recourse=add_deliveries, form=form)
    m.opening = pyo.Expression(expr=sum(fixed[f] * m.open[f] for f in depots))
    m.cost = pyo.Objective(expr=m.opening + m.operations.expectation)
    return m


def compute_cost(m, radius):
    m.operations.radius = radius
    return pyo.value(m.opening) + m.operations.value()


def main():
    m, costs = build_model(dro.WassersteinBall(WEEKS, 0, SUPPORT)), {}
    print(f"{'':16}{'depots':>12}{'on the records':>16}{'worst case':>12}{'price of the radius':>21}")
    for name, radius in (("sample average", 0), ("robust", RADIUS)):
        m.operations.radius = radius
        dro.solve(m)
        costs[name] = compute_cost(m, 0), compute_cost(m, RADIUS)
        depots = ", ".join(str(f) for f in m.open if m.open[f].value > 0.5)
        print(
            f"{name:16}{depots:>12}{costs[name][0]:16,.0f}{costs[name][1]:12,.0f}{m.operations.price():21.1f}"
        )
    return costs


if __name__ == "__main__":
    main()

"""Multi-stage production and inventory with affine decision rules.

Three factories supply one warehouse over a season (Ben-Tal, Goryashko, Guslitzer and Nemirovski, 2004). The
output of period t may depend on the demands before t.

    ξ_t        the demand, within 20% of a seasonal forecast
    p_it(ξ)    the output of factory i:  0 ≤ p_it ≤ 567, and at most 13,600 over 24 periods
    v_t(ξ)     the stock:  500 + Σ_{s ≤ t} (Σ_i p_is − ξ_s), between 500 and 2,000

    min the worst  E Σ_it cost_it p_it(ξ)

The sample average imposes the limits at 30 past seasons, and has enough slopes to overfit them. The robust
plan imposes them on the whole box. Both are tested on 10,000 new seasons. Affine rules restrict the plans, so
each optimum is an upper bound on that of the unrestricted multi-stage problem. The demands are synthetic.
"""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

PERIOD_COUNT = 24
SEASON = 1 + 0.5 * np.sin(np.pi * np.arange(PERIOD_COUNT) / 12)
FORECAST, COST = 1000 * SEASON, np.outer([1, 1.5, 2], SEASON)
DEMAND_BOX = dro.Box(0.8 * FORECAST, 1.2 * FORECAST)
MAX_OUTPUT, MAX_TOTAL_OUTPUT = 567, 13_600
INITIAL_STOCK, MIN_STOCK, MAX_STOCK = 500, 500, 2000
RADIUS = 200


def draw_demands(count, seed):
    return FORECAST * np.random.default_rng(seed).uniform(0.8, 1.2, (count, PERIOD_COUNT))


def build_plan(uncertainty_set):
    """The decision rules and their limits, without an objective."""
    m = pyo.ConcreteModel("inventory")
    m.factories, m.periods = pyo.RangeSet(0, len(COST) - 1), pyo.RangeSet(0, PERIOD_COUNT - 1)
    m.output = dro.DecisionRule(
        m.factories, m.periods, dimension=PERIOD_COUNT, depends_on=lambda i, t: range(t)
    )

    def list_limits(demand):
        output = np.array(m.output(demand))
        stock = INITIAL_STOCK + np.cumsum(output.sum(axis=0) - demand)
        return [
            [(0, amount, MAX_OUTPUT) for amount in output.flat],
            [total <= MAX_TOTAL_OUTPUT for total in output.sum(axis=1)],
            [(MIN_STOCK, level, MAX_STOCK) for level in stock],
        ]

    m.limits = dro.RobustConstraint(uncertainty_set, list_limits)
    return m


def compute_cost(m, demand):
    return (COST * m.output(demand)).sum()


def build_model(uncertainty_set, ball):
    m = build_plan(uncertainty_set)
    m.cost = dro.worst_case(ball, lambda demand: compute_cost(m, demand))
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def simulate_plan(m, demands):
    """The mean cost, and the share of the seasons in which every limit holds."""
    output, slack = m.output.evaluate(demands), 1e-6
    stock = INITIAL_STOCK + np.cumsum(output.sum(axis=1) - demands, axis=1)
    is_feasible = (
        ((output >= -slack) & (output <= MAX_OUTPUT + slack)).all(axis=(1, 2))
        & (output.sum(axis=2) <= MAX_TOTAL_OUTPUT + slack).all(axis=1)
        & ((stock >= MIN_STOCK - slack) & (stock <= MAX_STOCK + slack)).all(axis=1)
    )
    return float((COST * output).sum(axis=(1, 2)).mean()), float(is_feasible.mean())


def main():
    history, future, results = draw_demands(30, seed=0), draw_demands(10_000, seed=1), {}
    print(f"{'':16}{'in-sample cost':>16}{'out of sample':>15}{'feasible seasons':>18}")
    for name, uncertainty_set, radius in (("sample average", history, 0), ("robust", DEMAND_BOX, RADIUS)):
        m = build_model(uncertainty_set, dro.WassersteinBall(history, radius, DEMAND_BOX))
        results[name] = dro.solve(m).objective, *simulate_plan(m, future)
        print(f"{name:16}{results[name][0]:16,.0f}{results[name][1]:15,.0f}{results[name][2]:18.1%}")
    print(f"\n{dro.verify(m)}")
    return results


if __name__ == "__main__":
    main()

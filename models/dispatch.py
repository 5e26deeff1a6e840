"""Economic dispatch with reserves on a five-bus DC network, under a joint chance constraint.

Two wind farms miss their forecasts by ξ. Each generator offsets a share of the total error, within the
reserve that was bought from it, and the line flows follow.

    p_g, r⁺_g, r⁻_g   the scheduled output and the reserves of generator g:  r⁻ ≤ p,  p + r⁺ ≤ capacity
    α_g               its share of the error:  Σ α = 1

    min Σ_g cost_g p_g + reserve_cost_g (r⁺_g + r⁻_g)
    with probability 0.95:   −r⁻_g ≤ −α_g Σξ ≤ r⁺_g  for every generator, and
                             |flow_l(p, α, ξ)| ≤ limit_l  for every line

With shares in proportion to capacity, ξ has constant coefficients and the constraint is exact. With shares as
decisions it has no exact form, and takes `method="cvar"`. The schedules are fitted to 60 forecast errors and
tested on 100,000 others. The network and the errors are synthetic.
"""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

LINES = [(0, 1), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4)]
LINE_LIMIT = np.array([260, 220, 240, 150, 150, 180])
DEMAND = np.array([0, 300, 300, 350, 0])
GENERATOR_BUS, CAPACITY, COST = [0, 2, 3, 4], np.array([250, 400, 200, 500]), np.array([15, 30, 40, 10])
RESERVE_COST = np.array([6, 3, 2, 8])
WIND_BUS, WIND_FORECAST = [1, 4], np.array([90, 110])
PROBABILITY, RADIUS = 0.95, 0.4


def compute_transfer_factors():
    """The flow on each line for a unit injected at each bus and withdrawn at bus 0, at equal reactances."""
    incidence = np.array([np.eye(len(DEMAND))[tail] - np.eye(len(DEMAND))[head] for tail, head in LINES])[
        :, 1:
    ]
    return np.column_stack((np.zeros(len(LINES)), incidence @ np.linalg.inv(incidence.T @ incidence)))


TRANSFER = compute_transfer_factors()


def draw_errors(count, seed):
    return np.random.default_rng(seed).multivariate_normal([0, 0], [[400, 200], [200, 625]], count)


def compute_violations(output, reserve_up, reserve_down, share, error):
    """The amount by which each limit is exceeded, for numbers or for Pyomo variables."""
    response = -share * error.sum()
    flow = TRANSFER[:, GENERATOR_BUS] @ (output + response) + TRANSFER[:, WIND_BUS] @ (WIND_FORECAST + error)
    flow = flow - TRANSFER @ DEMAND
    return [
        *(response - reserve_up),
        *(-response - reserve_down),
        *(flow - LINE_LIMIT),
        *(-flow - LINE_LIMIT),
    ]


def build_model(ball, method):
    m = pyo.ConcreteModel("dispatch")
    m.generators = pyo.RangeSet(0, len(CAPACITY) - 1)
    for name in "output", "reserve_up", "reserve_down", "share":
        m.add_component(name, pyo.Var(m.generators, domain=pyo.NonNegativeReals))
    if method == "exact":
        for g in m.generators:
            m.share[g].fix(CAPACITY[g] / CAPACITY.sum())
    else:
        m.shares_add_up = pyo.Constraint(expr=sum(m.share.values()) == 1)
    m.balance = pyo.Constraint(expr=sum(m.output.values()) == DEMAND.sum() - WIND_FORECAST.sum())
    m.headroom = pyo.Constraint(m.generators, rule=lambda m, g: m.output[g] + m.reserve_up[g] <= CAPACITY[g])
    m.footroom = pyo.Constraint(m.generators, rule=lambda m, g: m.reserve_down[g] <= m.output[g])
    decisions = get_decisions(m)
    m.security = dro.ChanceConstraint(
        ball,
        lambda xi: [excess <= 0 for excess in compute_violations(*decisions, xi)],
        PROBABILITY,
        method=method,
    )
    m.cost = pyo.Objective(expr=COST @ decisions[0] + RESERVE_COST @ (decisions[1] + decisions[2]))
    return m


def get_decisions(m):
    return np.array(
        [list(variable.values()) for variable in (m.output, m.reserve_up, m.reserve_down, m.share)]
    )


def compute_reliability(m, errors):
    """The share of `errors` at which every limit holds. The violations are affine in the error."""
    values = np.vectorize(pyo.value, otypes=[float])(get_decisions(m))
    at_zero, *at_units = (np.array(compute_violations(*values, error)) for error in np.eye(3, 2, -1))
    return float((at_zero + errors @ (at_units - at_zero) <= 1e-6).all(axis=1).mean())


def main():
    history, future, results = draw_errors(60, seed=0), draw_errors(100_000, seed=1), {}
    print(f"{'':28}{'cost':>10}{'secure in sample':>18}{'out of sample':>15}")
    for name, radius, method in (
        ("sample average", 0, "exact"),
        ("Wasserstein, exact", RADIUS, "exact"),
        ("Wasserstein, CVaR, free α", RADIUS, "cvar"),
    ):
        m = build_model(dro.WassersteinBall(history, radius, dro.Box()), method)
        cost = dro.solve(m).objective
        results[name] = cost, compute_reliability(m, history), compute_reliability(m, future)
        print(f"{name:28}{cost:10,.0f}{results[name][1]:18.1%}{results[name][2]:15.1%}")
    print(f"\n{dro.verify(m)}")
    return results


if __name__ == "__main__":
    main()

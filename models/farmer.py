"""The farmer of Birge and Louveaux, unsure how likely each harvest is.

A farmer plants 500 acres, sees the yields, and then buys and sells. Cattle need 200 t of wheat and 240 t of
corn, and beet sells at a lower price past a quota. Three past years gave 80%, 100% and 120% of the usual
yield; anything from 60% to 120% can happen.

    x_c        acres of crop c, planted before the harvest: Σ x ≤ 500
    ξ          the yield, as a share of the usual one
    Q(x, ξ)    the best sales less purchases, with  usual_c · ξ · x_c + bought_c − sold_c ≥ feed_c

    max over x of the worst  E Q(x, ξ) − Σ_c planting_c x_c

At radius 0 this is the textbook's stochastic program, with its profit of 108,390.
"""

import pyomo.environ as pyo

import dro_lp as dro

PLANTING = {"wheat": 150, "corn": 230, "beet": 260}
USUAL_YIELD = {"wheat": 2.5, "corn": 3, "beet": 20}
FEED = {"wheat": 200, "corn": 240, "beet": 0}
SELLING = {"wheat": 170, "corn": 150, "beet": 36}
BUYING = {"wheat": 238, "corn": 210}
QUOTA, PRICE_PAST_QUOTA = 6000, 10
SAMPLES, SUPPORT = [0.8, 1.0, 1.2], [0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2]
RADIUS = 0.2


def build_model(ball):
    m = pyo.ConcreteModel("farmer")
    m.crops = pyo.Set(initialize=list(PLANTING))
    m.acres = pyo.Var(m.crops, domain=pyo.NonNegativeReals)
    m.fits_the_land = pyo.Constraint(expr=sum(m.acres.values()) <= 500)

    def add_trades(block, xi):
        block.sold = pyo.Var(m.crops, domain=pyo.NonNegativeReals)
        block.bought = pyo.Var(list(BUYING), domain=pyo.NonNegativeReals)

        @block.Constraint(m.crops)
        def cattle_are_fed(block, crop):
            bought = block.bought[crop] if crop in BUYING else 0
            return USUAL_YIELD[crop] * xi * m.acres[crop] + bought - block.sold[crop] >= FEED[crop]

        sales = sum(SELLING[crop] * block.sold[crop] for crop in m.crops)
        markdown = (SELLING["beet"] - PRICE_PAST_QUOTA) * dro.maximum(block.sold["beet"] - QUOTA, 0)
        return sales - markdown - sum(price * block.bought[crop] for crop, price in BUYING.items())

    m.income = dro.worst_case(ball, recourse=add_trades, sense="min")
    m.planting = pyo.Expression(expr=sum(PLANTING[crop] * m.acres[crop] for crop in m.crops))
    m.profit = pyo.Objective(expr=m.income.expectation - m.planting, sense=pyo.maximize)
    return m


def compute_profit(m, radius):
    m.income.radius = radius
    return m.income.value() - pyo.value(m.planting)


def main():
    m, profits = build_model(dro.WassersteinBall(SAMPLES, 0, SUPPORT)), {}
    print(f"{'':16}{'wheat, corn, beet':>20}{'past years':>12}{'worst case':>12}")
    for name, radius in (("sample average", 0), ("robust", RADIUS)):
        m.income.radius = radius
        dro.solve(m)
        profits[name] = compute_profit(m, 0), compute_profit(m, RADIUS)
        acres = ", ".join(f"{acres.value:.0f}" for acres in m.acres.values())
        print(f"{name:16}{acres:>20}{profits[name][0]:12,.0f}{profits[name][1]:12,.0f}")
    print(f"\n{m.income.distribution()}\n\nAfter the worst harvest:\n{m.income.recourse(0.6)}")
    return profits


if __name__ == "__main__":
    main()

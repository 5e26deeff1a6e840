"""The optimiser's curse, and what a radius of order 1/√n does about it.

A newsvendor sells five products at 10 and buys them at 4. Each demand is uniform on [0, 100], but the vendor
knows only n days.

    x_j, ξ_j   the order and the demand of product j
    h(x, ξ)    the profit, Σ_j 10 min(x_j, ξ_j) − 4 x_j
    R(x)       its true mean, Σ_j 6 x_j − x_j² / 20, which is largest at x* = 60, where it is 900

The sample average of h is unbiased at each x, yet its maximum is not: E max ≥ max E. So the in-sample optimum
exceeds the best possible profit, while the true profit of its decision is below it.

The robust order maximises the worst mean over a Wasserstein ball of radius k / √n. As n grows,

    1. the order tends to x*;
    2. its objective is a lower bound with high probability, so the mean disappointment (in sample − true)₊ is
       small;
    3. the LP has as many rows for each sample as the sample average's.

The radius shrinks as fast as the noise does. So the probability that the bound fails is set by k, and
does not fall with n. Here the radius hardly moves the order: what it corrects is the objective. In
portfolio.py it also improves the decision.
"""

import sys

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

PRODUCTS, PRICE, COST, MAX_DEMAND = 5, 10, 4, 100
BEST_ORDER = MAX_DEMAND * (1 - COST / PRICE)
SIZES, K = (5, 20, 80, 320), 100


def compute_true_profit(orders):
    return np.sum((PRICE - COST) * orders - PRICE * orders**2 / (2 * MAX_DEMAND), axis=-1)


def build_model(ball):
    m = pyo.ConcreteModel("newsvendor")
    m.order = pyo.Var(range(PRODUCTS), bounds=(0, MAX_DEMAND))
    m.profit = dro.worst_case(
        ball,
        lambda xi: sum(PRICE * dro.minimum(x, xi[j]) - COST * x for j, x in m.order.items()),
        sense="min",
    )
    m.objective = pyo.Objective(expr=m.profit.expectation, sense=pyo.maximize)
    return m


def run_experiment(size, rng):
    """Return the in-sample profit, the true profit and the distance to x*, by history and radius."""
    in_sample, orders = [], []
    for _ in range(max(20, 1000 // size)):
        ball = dro.WassersteinBall(rng.uniform(0, MAX_DEMAND, (size, PRODUCTS)), 0, dro.Box(0, MAX_DEMAND))
        sweep = dro.sweep_radius(build_model(ball), [0, K / size**0.5])
        in_sample.append(sweep.promised)
        orders.append([list(decisions.values()) for decisions in sweep.decisions])
    return (
        np.array(in_sample),
        compute_true_profit(np.array(orders)),
        abs(np.array(orders) - BEST_ORDER).mean(axis=-1),
    )


def plot_profits(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for k, name in enumerate(("sample average", "robust")):
        for part, label, style in ((0, "in sample", "o--"), (1, "out of sample", "s-")):
            means = [results[size][part][:, k].mean() for size in SIZES]
            axes.plot(SIZES, means, style, color=f"C{k}", label=f"{name}, {label}")
    axes.axhline(compute_true_profit(np.full(PRODUCTS, BEST_ORDER)), color="grey", label="best possible")
    axes.set(xscale="log", xlabel="samples", ylabel="profit")
    axes.legend()
    figure.savefig(path, dpi=110)


def main(figure_path=None):
    rng = np.random.default_rng(0)
    results = {size: run_experiment(size, rng) for size in SIZES}
    print(f"The best possible profit is {compute_true_profit(np.full(PRODUCTS, BEST_ORDER)):.0f}.")
    print(f"{'':16}{'n':>5}{'in sample':>10}{'true':>11}{'holds':>7}{'disappointment':>16}{'|x − x*|':>10}")
    for k, name in enumerate(("sample average", "robust")):
        for size in SIZES:
            in_sample, out_of_sample, distance = (part[:, k] for part in results[size])
            print(
                f"{name:16}{size:5}{in_sample.mean():10.0f}{out_of_sample.mean():11.0f}"
                f"{np.mean(out_of_sample >= in_sample):7.0%}"
                f"{np.maximum(in_sample - out_of_sample, 0).mean():16.1f}"
                f"{distance.mean():10.1f}"
            )
    if figure_path:
        plot_profits(results, figure_path)
    return results


if __name__ == "__main__":
    main(*sys.argv[1:2])

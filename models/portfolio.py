"""A mean-CVaR portfolio: in-sample and out-of-sample risk.

An investor splits a unit of capital over ten assets, knowing only 30 past returns. The portfolio that is
optimal on those 30 underestimates its risk. The robust one has a higher in-sample risk and a lower true
risk. The market is that of Mohajerin Esfahani and Kuhn (2018).

    x_j    the share in asset j: x ≥ 0, Σ x = 1
    ξ_j    its return: a common N(0, 2%) plus its own N(3% · j, 2.5% · j), and at least −1
    t      the value at risk

    min over x, t of the worst  E[−ξ·x + 10 (t + max(−ξ·x − t, 0) / 0.2)]

That is the mean loss plus ten times the mean of its worst 20%.
"""

import sys

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

ASSETS, AVERSION, TAIL = 10, 10, 0.2
RADII = np.array([0, *np.geomspace(1e-4, 0.1, 10)])


def draw_returns(rng, count):
    rank = np.arange(1, ASSETS + 1)
    return np.maximum(
        rng.normal(0, 0.02, (count, 1)) + rng.normal(0.03 * rank, 0.025 * rank, (count, ASSETS)), -1
    )


def build_model(ball):
    m = pyo.ConcreteModel("portfolio")
    m.share = pyo.Var(range(ASSETS), domain=pyo.NonNegativeReals)
    m.value_at_risk = pyo.Var()
    m.fully_invested = pyo.Constraint(expr=sum(m.share.values()) == 1)

    def compute_loss(xi):
        portfolio_loss = -(xi @ m.share)
        return portfolio_loss + AVERSION * (
            m.value_at_risk + dro.maximum(portfolio_loss - m.value_at_risk, 0) / TAIL
        )

    m.risk = dro.worst_case(ball, compute_loss)
    m.objective = pyo.Objective(expr=m.risk.expectation)
    return m


def compute_true_risk(m, market):
    portfolio_loss = np.sort(-market @ [share.value for share in m.share.values()])
    return portfolio_loss.mean() + AVERSION * portfolio_loss[round((1 - TAIL) * len(portfolio_loss)) :].mean()


def run_experiment(history_count=40, length=30):
    """Return the in-sample and the out-of-sample risk, by history and radius."""
    rng = np.random.default_rng(1)
    market = draw_returns(rng, 20_000)
    balls = [
        dro.WassersteinBall(draw_returns(rng, length), 0, dro.Box(lower=-1)) for _ in range(history_count)
    ]
    sweeps = [
        dro.sweep_radius(build_model(ball), RADII, score=lambda m: compute_true_risk(m, market))
        for ball in balls
    ]
    return np.array([sweep.promised for sweep in sweeps]), np.array([sweep.delivered for sweep in sweeps])


def plot_risks(in_sample, out_of_sample, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for risks, label in ((in_sample, "in sample"), (out_of_sample, "out of sample")):
        axes.plot(RADII, risks.mean(axis=0), "o-", label=label)
        axes.fill_between(RADII, *np.quantile(risks, [0.2, 0.8], axis=0), alpha=0.2)
    axes.set_xscale("symlog", linthresh=RADII[1])
    axes.set(xlabel="radius (0 is the sample average)", ylabel="mean loss + 10 CVaR, lower is better")
    axes.legend()
    figure.savefig(path, dpi=110)


def main(figure_path=None):
    in_sample, out_of_sample = run_experiment()
    best = out_of_sample.mean(axis=0).argmin()
    print(f"{'':16}{'radius':>8}{'in sample':>10}{'true':>11}{'reliability':>14}")
    for name, k in (("sample average", 0), ("robust", best)):
        reliability = np.mean(out_of_sample[:, k] <= in_sample[:, k])
        print(
            f"{name:16}{RADII[k]:8.4f}{in_sample[:, k].mean():10.3f}"
            f"{out_of_sample[:, k].mean():11.3f}{reliability:14.0%}"
        )
    print(
        "That radius was picked with hindsight. dro.cross_validate_radius picks one from the history alone."
    )
    if figure_path:
        plot_risks(in_sample, out_of_sample, figure_path)
    return in_sample, out_of_sample


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""Worst cases inside a model."""

from functools import partial

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed import block, block_models


def build_cvar_portfolio(rng, assets, samples):
    """In half the draws, the worst case reaches the boundary of the support."""
    metric, lower = rng.choice(["cityblock", "euclidean", "chebyshev"]).item(), rng.choice([-1, -0.12]).item()
    case = block_models.create_returns(assets, samples, rng.integers(1000)).clip(lower), metric, lower
    return {
        "default": partial(block_models.solve_cvar_portfolio, *case),
        "textbook form": partial(block_models.solve_cvar_portfolio, *case, form="textbook"),
        "CVXPY with Clarabel": partial(block_models.solve_cvar_portfolio_with_cvxpy, *case),
    }


def build_divergence_portfolio(rng, assets, samples):
    case = block.draw_returns(samples, assets), rng.choice(["kl", "chi2"]).item(), 0.1
    return {
        "default": partial(block.solve_with_set, *case),
        "CVXPY with Clarabel": partial(block.solve_with_cvxpy, *case),
    }


def build_dispatch(rng, units, samples):
    data = block_models.create_dispatch(2, samples, units, units, rng.integers(1000))
    # The wind errors grow with the system, so that every size is feasible.
    data = data._replace(wind_errors=data.wind_errors * min(units / 32, 1))
    return {
        "default": lambda: dro.solve(block_models.build_dispatch(data)).objective,
        "lazy rows in highspy": partial(block_models.solve_dispatch_with_highspy, data),
    }


def build_newsvendor(rng, products, samples):
    market = block.draw_market(samples, products)
    return {
        "default": partial(block.solve_newsvendor, *market),
        "RSOME": partial(block.solve_rsome_newsvendor, *market),
    }


FEATURES = [
    Feature("block, CVaR portfolio", {"assets": (2, 150), "samples": (10, 1000)}, build_cvar_portfolio, 1e-5),
    Feature(
        "block, KL or χ² portfolio",
        {"assets": (2, 50), "samples": (20, 2000)},
        build_divergence_portfolio,
        1e-5,
    ),
    Feature("block, dispatch", {"units": (4, 100), "samples": (10, 1000)}, build_dispatch),
    Feature("block, newsvendor", {"products": (1, 50), "samples": (5, 500)}, build_newsvendor),
]

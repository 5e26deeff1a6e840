"""Worst cases inside a model.

From the samples to the optimal objective, building included. The portfolio minimises the worst mean plus
CVaR of the loss, with returns of at least −1 and the 1-norm. On the smallest size the peers are skfolio
with Clarabel and with HiGHS, and RSOME in its event-wise and its robust-counterpart form; the table names the
fastest. The larger size runs only skfolio with HiGHS, which is the fastest there too.
CVXPY gets the dual in vector form, with HiGHS for the LP and otherwise Clarabel.
"""

from functools import partial

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from benchmarks.speed.block_models import solve_with_rsome
from benchmarks.timing import Row, agree, at_most, best_time, faster, seconds

RADIUS, LEVEL = 0.01, 0.95


def draw_returns(samples, assets):
    rng, rank = np.random.default_rng(samples + assets), np.arange(1, assets + 1) / assets
    own = rng.normal(0.03 * rank, 0.08 * rank, (samples, assets))
    return np.maximum(rng.normal(0, 0.02, (samples, 1)) + own, -1)


def build_portfolio(ball):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(ball.layout.dimension), domain=pyo.NonNegativeReals)
    m.t = pyo.Var()
    m.invested = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.cost = dro.worst_case(ball, lambda xi: m.t - xi @ m.x + dro.maximum(-xi @ m.x - m.t, 0) / (1 - LEVEL))
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def create_ball(data, radius=RADIUS):
    return dro.WassersteinBall(data, radius, dro.Box(lower=-1))


def solve_portfolio(data, radius=RADIUS):
    return dro.solve(build_portfolio(create_ball(data, radius))).objective


def solve_with_skfolio(data, solver="CLARABEL"):
    from skfolio.optimization import DistributionallyRobustCVaR

    model = DistributionallyRobustCVaR(wasserstein_ball_radius=RADIUS, cvar_beta=LEVEL, solver=solver)
    return model.fit(data).problem_values_["objective"]


def solve_rsome_portfolio(data):
    import rsome
    from rsome import dro as rsome_dro

    count, assets = data.shape
    model = rsome_dro.Model(count)
    xi, distance = model.rvar(assets), model.rvar()
    ball = model.ambiguity()
    for i in range(count):
        ball[i].suppset(rsome.norm(xi - data[i], 1) <= distance, xi >= -1)
    ball.exptset(rsome.E(distance) <= RADIUS)
    ball.probset(model.p == 1 / count)
    x, t, tail_factor = model.dvar(assets), model.dvar(), 1 / (1 - LEVEL)
    model.minsup(rsome.E(rsome.maxof(t - xi @ x, (1 - tail_factor) * t - (1 + tail_factor) * (xi @ x))), ball)
    model.st(x >= 0, x.sum() == 1)
    return solve_with_rsome(model)


def solve_rsome_counterpart(data):
    import rsome
    from rsome import ro

    count, assets = data.shape
    model, tail_factor = ro.Model(), 1 / (1 - LEVEL)
    x, t, multiplier, u = model.dvar(assets), model.dvar(), model.dvar(), model.dvar(count)
    xi, distance = model.rvar(assets), model.rvar()
    model.min(RADIUS * multiplier + u.sum() * (1 / count))
    slopes, intercepts = np.array([1, 1 + tail_factor]), np.array([1, 1 - tail_factor])
    for i in range(count):
        moves = rsome.norm(xi - data[i], 1) <= distance, xi >= -1
        model.st((intercepts * t - slopes * (xi @ x) - multiplier * distance <= u[i]).forall(moves))
    model.st(x >= 0, x.sum() == 1, multiplier >= 0)
    return solve_with_rsome(model)


def draw_market(samples, products):
    rng = np.random.default_rng(samples)
    return rng.uniform(0, 100, (samples, products)), rng.uniform(1, 2, products), rng.uniform(3, 6, products)


def build_newsvendor(ball, holding_cost, shortage_cost):
    m = pyo.ConcreteModel()
    m.order = pyo.Var(range(len(holding_cost)), domain=pyo.NonNegativeReals)
    m.capacity = pyo.Constraint(expr=sum(m.order.values()) <= 60 * len(holding_cost))
    m.cost = dro.worst_case(
        ball, lambda xi: sum(dro.maximum(holding_cost * (m.order - xi), shortage_cost * (xi - m.order)))
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


def solve_newsvendor(demand, holding_cost, shortage_cost):
    return dro.solve(
        build_newsvendor(dro.WassersteinBall(demand, 2, dro.Box(0, 100)), holding_cost, shortage_cost)
    ).objective


def solve_rsome_newsvendor(demand, holding_cost, shortage_cost):
    """One distance for each product, and a cost that is affine in it and the demand: exact here."""
    import rsome
    from rsome import dro as rsome_dro

    count, products = demand.shape
    model = rsome_dro.Model(count)
    xi, distance = model.rvar(products), model.rvar(products)
    ball = model.ambiguity()
    for i in range(count):
        ball[i].suppset(abs(xi - demand[i]) <= distance, xi >= 0, xi <= 100)
    ball.exptset(rsome.E(distance).sum() <= 2)
    ball.probset(model.p == 1 / count)
    order, cost = model.dvar(products), model.dvar(products)
    for j in range(products):
        cost[j].adapt(distance[j])
    for i in range(count):
        cost.adapt(i)
    model.minsup(rsome.E(cost.sum()), ball)
    model.st(cost >= holding_cost * (order - xi), cost >= shortage_cost * (xi - order))
    model.st(order >= 0, order.sum() <= 60 * products)
    return solve_with_rsome(model)


def solve_with_cvxpy(data, kind, radius):
    import cvxpy as cp
    from scipy.spatial.distance import cdist

    count, assets = data.shape
    x, t, multiplier = cp.Variable(assets, nonneg=True), cp.Variable(), cp.Variable(nonneg=True)
    loss, u = cp.Variable(count), cp.Variable(count)
    rows = [cp.sum(x) == 1, loss >= t - data @ x + cp.pos(-data @ x - t) / (1 - LEVEL)]
    if kind == "kl":
        level = cp.Variable()
        rows.append(cp.ExpCone(loss - level, multiplier * np.ones(count), u + multiplier - level))
    elif kind == "chi2":
        rows.append(u == loss)
        rows.append(cp.norm(loss - cp.Variable()) <= multiplier * (radius * count) ** 0.5)
    elif kind == "points":
        rows.append(u[:, None] >= loss[None, :] - multiplier * cdist(data, data, "cityblock"))
    elif kind == "box":
        rows, tail_factor = rows[:1], 1 / (1 - LEVEL)
        for slope, intercept in (1, 1), (1 + tail_factor, 1 - tail_factor):
            face = cp.Variable(data.shape, nonneg=True)
            rows += [u >= intercept * t - slope * (data @ x) + cp.sum(cp.multiply(face, data + 1), axis=1)]
            rows += [cp.norm(slope * x[None, :] - face, axis=1) <= multiplier]
    else:
        rows += [u >= loss, cp.norm(x) * (1 + 1 / (1 - LEVEL)) <= multiplier]
    problem = cp.Problem(cp.Minimize(radius * multiplier + cp.sum(u) / count), rows)
    # With a cone for each sample, Clarabel's defaults leave an error of 1e-5.
    settings = dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-10) if kind == "box" else {}
    with np.errstate(invalid="ignore"):
        return problem.solve(solver="HIGHS" if kind == "points" else "CLARABEL", **settings)


def solve_with_set(data, kind, radius):
    if kind in ("kl", "chi2"):
        ball = dro.DivergenceBall(data, radius, kind)
    elif kind == "points":
        ball = dro.WassersteinBall(data, radius, data)
    else:
        ball = dro.WassersteinBall(data, radius, dro.Box(-1 if kind == "box" else None), metric="euclidean")
    return dro.solve(build_portfolio(ball)).objective


def compare_with_peers(job, solve, peers):
    elapsed, answer = best_time(solve, budget=1)
    peer_times = {}
    for name, peer in peers.items():
        peer_times[name], expected = best_time(peer, repeats=3, budget=0.5)
        agree(answer, expected)
    fastest = min(peer_times, key=peer_times.get)
    return faster(job, elapsed, fastest, peer_times[fastest])


def measure_growth(job, prepare, size):
    small, large = (best_time(prepare(count), repeats=3, budget=0.5)[0] for count in (size, 10 * size))
    return at_most(f"{job}, {10 * size:,} samples", large, f"{size:,} samples", small)


def prepare_value(count):
    m = build_portfolio(create_ball(draw_returns(count, 10)))
    m.x.set_values(dict.fromkeys(m.x, 0.1))
    m.t = 0.1
    return lambda: m.cost.value()


def prepare_solve(kind, radius, count):
    return partial(solve_with_set, draw_returns(count, 10), kind, radius)


def run():
    from cvxpy import SolverError

    for warm_up in (solve_portfolio, solve_with_skfolio, solve_rsome_portfolio):
        warm_up(draw_returns(10, 2))  # so that no time includes an import
    for sample_count in (300, 1500):
        data = draw_returns(sample_count, 10)
        peers = {"skfolio with HiGHS": partial(solve_with_skfolio, data, "HIGHS")}
        if sample_count == 300:
            peers["skfolio with Clarabel"] = partial(solve_with_skfolio, data)
            peers["RSOME, event-wise"] = partial(solve_rsome_portfolio, data)
            peers["RSOME"] = partial(solve_rsome_counterpart, data)
        yield compare_with_peers(
            f"portfolio, 10 assets × {sample_count:,} samples", partial(solve_portfolio, data), peers
        )
    market = draw_market(200, 10)
    peers = {"RSOME": partial(solve_rsome_newsvendor, *market)}
    yield compare_with_peers(
        "newsvendor, 10 products × 200 samples", partial(solve_newsvendor, *market), peers
    )
    for name, kind, sample_count, radius in (
        ("a finite support", "points", 300, 0.02),
        ("the 2-norm", "cone", 1000, 0.01),
        ("the 2-norm", "cone", 10_000, 0.01),
        ("the 2-norm in a box", "box", 1000, 0.01),
        *(
            (name, kind, count, 0.1)
            for name, kind in (("a KL ball", "kl"), ("a χ² ball", "chi2"))
            for count in (100, 1000, 5000)
        ),
    ):
        case = draw_returns(sample_count, 10), kind, radius
        job, solve = f"portfolio with {name}, 10 × {sample_count:,}", partial(solve_with_set, *case)
        try:
            yield compare_with_peers(job, solve, {"CVXPY": partial(solve_with_cvxpy, *case)})
        except SolverError:
            yield Row(job, seconds(best_time(solve, budget=1)[0]), "CVXPY", "its solver fails")

    data, radii = draw_returns(1000, 10), np.geomspace(1e-4, 0.1, 20)
    warm, sweep = best_time(lambda: dro.sweep_radius(build_portfolio(create_ball(data)), radii), budget=1)
    cold, objectives = best_time(lambda: [solve_portfolio(data, radius) for radius in radii], repeats=1)
    for objective, expected in zip(sweep.promised, objectives, strict=True):
        agree(objective, expected)
    yield faster("a sweep of 20 radii, 10 × 1,000", warm, "20 cold solves", cold)

    yield measure_growth("value()", prepare_value, 5_000)
    yield measure_growth(
        "solving the portfolio", lambda n: partial(solve_portfolio, draw_returns(n, 10)), 1_000
    )
    for name, kind, radius in ("the 2-norm", "cone", 0.01), ("a KL ball", "kl", 0.1):
        yield measure_growth(f"solving with {name}", partial(prepare_solve, kind, radius), 5_000)

"""Models for the block benchmarks, each beside a peer that is written from the same mathematics."""

import contextlib
import io
from itertools import product
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
from scipy import sparse

import dro_lp as dro
from models import appointments

CVAR_LEVEL, DISPATCH_LEVEL, DISPATCH_RADIUS, APPOINTMENT_RADIUS = 0.9, 0.95, 0.1, 2


def solve_with_rsome(model):
    with contextlib.redirect_stdout(io.StringIO()):
        model.solve(display=False)
    return model.get()


def create_returns(asset_count, sample_count, seed=0):
    deviations = np.linspace(0.02, 0.08, asset_count)
    return np.random.default_rng(seed).normal(0.01, deviations, (sample_count, asset_count))


def build_cvar_portfolio(returns, metric, lower=-1, radius=0.01, max_assets=None, form="auto"):
    m = pyo.ConcreteModel()
    m.assets = pyo.RangeSet(0, returns.shape[1] - 1)
    m.weight = pyo.Var(m.assets, within=pyo.NonNegativeReals)
    m.budget = pyo.Constraint(expr=sum(m.weight.values()) == 1)
    if max_assets:
        m.is_held = pyo.Var(m.assets, within=pyo.Binary)
        m.cardinality = pyo.Constraint(expr=sum(m.is_held.values()) <= max_assets)
        m.holding = pyo.Constraint(m.assets, rule=lambda m, j: m.weight[j] <= m.is_held[j])
    ball = dro.WassersteinBall(returns, radius, dro.Box(lower), metric=metric)
    m.risk = dro.worst_case_cvar(ball, lambda xi: -(xi @ m.weight), level=CVAR_LEVEL, form=form)
    m.cost = pyo.Objective(expr=m.risk.expectation)
    return m


def solve_cvar_portfolio(*arguments, **options):
    return dro.solve(build_cvar_portfolio(*arguments, **options)).objective


def solve_cvar_portfolio_with_cvxpy(returns, metric, lower=-1, radius=0.01, max_assets=None, timeout=None):
    """Return the optimum of the published dual in vector form; None if SCIP reaches `timeout`."""
    import cvxpy as cp

    sample_count, asset_count = returns.shape
    x, threshold, multiplier = cp.Variable(asset_count, nonneg=True), cp.Variable(), cp.Variable()
    excess = cp.Variable(sample_count, nonneg=True)
    # Under the 1-norm, all samples share the duals of the bounds.
    face = cp.Variable((1 if metric == "cityblock" else sample_count, asset_count), nonneg=True)
    dual_norm = {"cityblock": "inf", "euclidean": 2, "chebyshev": 1}[metric]
    constraints = [
        cp.sum(x) == 1,
        excess >= cp.sum(cp.multiply(face, returns - lower), axis=1) - returns @ x - threshold,
        cp.norm(x[None, :] - face, dual_norm, axis=1) <= multiplier,
    ]
    objective = cp.Minimize(threshold + (radius * multiplier + cp.mean(excess)) / (1 - CVAR_LEVEL))
    if not max_assets:
        tolerances = dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-10)
        return cp.Problem(objective, constraints).solve("CLARABEL", **tolerances)
    is_held = cp.Variable(asset_count, boolean=True)
    problem = cp.Problem(objective, [*constraints, x <= is_held, cp.sum(is_held) <= max_assets])
    with contextlib.suppress(cp.SolverError):
        problem.solve("SCIP", scip_params={"limits/time": timeout or 1e9})
    return problem.value if problem.status == cp.OPTIMAL else None


def create_appointments(patient_count, sample_count, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.uniform(30, 60, patient_count)
    return (
        mean * rng.uniform(0.7, 1.3, (sample_count, patient_count)),
        0.6 * mean,
        1.4 * mean,
        mean.sum() + 10,
    )


def build_appointments(durations, lower, upper, session_length):
    ball = dro.WassersteinBall(durations, APPOINTMENT_RADIUS, dro.Box(lower, upper))
    return appointments.build_model(ball, session_length)


def solve_appointments(*data):
    return dro.solve(build_appointments(*data)).objective


def solve_appointments_with_rsome(durations, lower, upper, session_length, exact=True):
    """Without `exact`, the delays follow an affine decision rule, which gives an upper bound."""
    import rsome
    from rsome import dro as rsome_dro

    sample_count, patient_count = durations.shape
    model = rsome_dro.Model(sample_count)
    xi, distance, slot = model.rvar(patient_count), model.rvar(), model.dvar(patient_count)
    ball = model.ambiguity()
    for i, sample in enumerate(durations):
        ball[i].suppset(rsome.norm(xi - sample, 1) <= distance, xi >= lower, xi <= upper)
    ball.exptset(rsome.E(distance) <= APPOINTMENT_RADIUS)
    ball.probset(model.p == 1 / sample_count)
    costs = np.append(np.ones(patient_count - 1), appointments.OVERTIME_COST)
    if exact:
        pieces = []
        for is_delayed in product((0, 1), repeat=patient_count):
            slopes, slope = np.zeros(patient_count), 0
            for j in reversed(range(patient_count)):
                slopes[j] = slope = is_delayed[j] * (costs[j] + slope)
            pieces.append(slopes @ xi - slopes @ slot)
        model.minsup(rsome.E(rsome.maxof(*pieces)), ball)
    else:
        delay = model.dvar(patient_count)
        for event in (xi, distance, *range(sample_count)):
            delay.adapt(event)
        model.minsup(rsome.E(costs @ delay), ball)
        model.st(delay >= 0, delay[0] >= xi[0] - slot[0], delay[1:] >= delay[:-1] + xi[1:] - slot[1:])
    model.st(slot >= 0, slot.sum() <= session_length)
    return solve_with_rsome(model)


class DispatchData(NamedTuple):
    capacity: np.ndarray
    unit_cost: np.ndarray
    unit_ptdf: np.ndarray
    wind_ptdf: np.ndarray
    line_limit: np.ndarray
    demand: np.ndarray
    wind_errors: np.ndarray


def create_dispatch(hour_count=24, sample_count=100, unit_count=32, line_count=38, seed=0):
    rng = np.random.default_rng(seed)
    capacity, unit_cost = rng.uniform(50, 150, unit_count), rng.uniform(10, 60, unit_count)
    unit_ptdf, wind_ptdf = rng.normal(0, 0.1, (line_count, unit_count)), rng.normal(0, 0.1, (line_count, 4))
    line_limit = np.abs(unit_ptdf @ (0.6 * capacity)) + 60
    demand = capacity.sum() * (0.6 + 0.1 * np.sin(np.arange(hour_count) * np.pi / 12))
    wind_errors = rng.normal(0, 20, (hour_count, sample_count, 4))
    return DispatchData(capacity, unit_cost, unit_ptdf, wind_ptdf, line_limit, demand, wind_errors)


def build_dispatch(data):
    """DC dispatch with affine reserves. Each hour, one CVaR constraint covers all reserve and line limits."""
    m, capacity = pyo.ConcreteModel(), data.capacity
    hours, units, lines = (range(len(array)) for array in (data.demand, capacity, data.line_limit))
    m.output, m.participation, m.up, m.down = (
        pyo.Var(hours, units, within=pyo.NonNegativeReals) for _ in range(4)
    )
    m.flow, m.response, m.rows = pyo.Var(hours, lines), pyo.Var(hours, lines), pyo.ConstraintList()
    for t in hours:
        output, participation = ([variable[t, i] for i in units] for variable in (m.output, m.participation))
        m.rows.add(sum(output) == data.demand[t])
        m.rows.add(sum(participation) == 1)
        for i in units:
            m.rows.add(output[i] + m.up[t, i] <= capacity[i])
            m.rows.add(output[i] >= m.down[t, i])
            if t:
                m.rows.add((-0.3 * capacity[i], output[i] - m.output[t - 1, i], 0.3 * capacity[i]))
        for k, factors in enumerate(data.unit_ptdf.tolist()):
            m.rows.add(m.flow[t, k] == sum(a * x for a, x in zip(factors, output, strict=True)))
            m.rows.add(m.response[t, k] == sum(a * x for a, x in zip(factors, participation, strict=True)))

    def compute_violation(wind_error, t):
        total_error, violations = wind_error.sum(), []
        for i in units:
            response = m.participation[t, i] * total_error
            violations += [-response - m.up[t, i], response - m.down[t, i]]
        for k in lines:
            flow = m.flow[t, k] + data.wind_ptdf[k] @ wind_error - m.response[t, k] * total_error
            violations += [flow - data.line_limit[k], -flow - data.line_limit[k]]
        return dro.maximum(*violations)

    balls = {t: dro.WassersteinBall(data.wind_errors[t], DISPATCH_RADIUS, dro.Box()) for t in hours}
    m.violation = dro.worst_case_cvar(balls, compute_violation, level=DISPATCH_LEVEL, index=hours)
    m.security = pyo.Constraint(hours, rule=lambda m, t: m.violation[t].expectation <= 0)
    costs = (data.unit_cost[i] * (m.output[t, i] + 0.2 * (m.up[t, i] + m.down[t, i])) for t, i in m.output)
    m.cost = pyo.Objective(expr=sum(costs))
    return m


def solve_dispatch_with_highspy(data):
    """Each round adds the most violated row of each limit and of each sample near the tail."""
    import highspy

    hour_count, sample_count, _ = data.wind_errors.shape
    line_count, unit_count = data.unit_ptdf.shape
    sizes = [unit_count] * 4 + [line_count] * 2 + [1, 1, sample_count]
    columns = np.arange(hour_count * sum(sizes)).reshape(hour_count, -1)
    output, share, up, down, flow, response, threshold, multiplier, excess = np.split(
        columns, np.cumsum(sizes)[:-1], 1
    )
    lower, cost, highs = np.zeros(columns.size), np.zeros(columns.size), highspy.Highs()
    lower[np.hstack((flow, response, threshold))] = -np.inf
    cost[output], cost[up], cost[down] = data.unit_cost, 0.2 * data.unit_cost, 0.2 * data.unit_cost
    highs.silent()
    highs.addVars(columns.size, lower, np.full(columns.size, np.inf))
    highs.changeColsCost(columns.size, columns.ravel(), cost)

    def add_rows(row_lower, row_upper, *terms):
        """Each term is an array of factors and one of columns, with the shape of the rows."""
        arrays = np.broadcast_arrays(row_lower, row_upper, *(array for term in terms for array in term))
        factors, indices = (np.column_stack([a.ravel() for a in arrays[start::2]]) for start in (2, 3))
        starts = np.arange(len(factors) + 1) * len(terms)
        rows = sparse.csr_array(
            (factors.ravel() * 1.0, indices.ravel(), starts), (len(factors), columns.size)
        )
        highs.addRows(
            len(factors), arrays[0].ravel(), arrays[1].ravel(), rows.nnz, rows.indptr, rows.indices, rows.data
        )

    add_rows(data.demand, data.demand, *((1, column) for column in output.T))
    add_rows(1, 1, *((1, column) for column in share.T))
    add_rows(-np.inf, data.capacity, (1, output), (1, up))
    add_rows(0, np.inf, (1, output), (-1, down))
    add_rows(-0.3 * data.capacity, 0.3 * data.capacity, (1, output[1:]), (-1, output[:-1]))
    for total, parts in ((flow, output), (response, share)):
        add_rows(0, 0, (-1, total), *((data.unit_ptdf[:, i], parts[:, [i]]) for i in range(unit_count)))
    means = ((1 / sample_count, column[:, None]) for column in excess.T)
    add_rows(-np.inf, 0, (1 - DISPATCH_LEVEL, threshold), (DISPATCH_RADIUS, multiplier), *means)
    add_rows(0, np.inf, (1, multiplier), (-1, share))
    add_rows(data.wind_ptdf.max(axis=1), np.inf, (1, multiplier), (1, response))
    add_rows(-data.wind_ptdf.min(axis=1), np.inf, (1, multiplier), (-1, response))
    # Limit p is: sign · total error · x[slope] + factor · x[level] + constant ≤ threshold + excess.
    slope, level = np.hstack((share, share, response, response)), np.hstack((up, down, flow, flow))
    sign, factor = (np.repeat(signs, sizes[2:6]) for signs in ([-1, 1, -1, 1], [-1, -1, 1, -1]))
    wind_flow, totals = data.wind_errors @ data.wind_ptdf.T, data.wind_errors.sum(axis=2, keepdims=True)
    reserves = np.zeros((hour_count, sample_count, 2 * unit_count))
    constant = np.concatenate((reserves, wind_flow - data.line_limit, -wind_flow - data.line_limit), axis=2)
    # Each reserve limit starts with its extreme sample and with one of its own. A new row needs few pivots.
    reserve_limits, is_new = np.arange(2 * unit_count), np.zeros(constant.shape, bool)
    is_new[:, reserve_limits % sample_count, reserve_limits] = True
    response_by_sample = (sign * totals)[:, :, reserve_limits]
    is_new[:, :, reserve_limits] |= response_by_sample == response_by_sample.max(axis=1, keepdims=True)
    highs.setOptionValue("simplex_dual_edge_weight_strategy", 1)
    tie_breaks = 1e-9 * np.random.default_rng(0).random(constant.shape)
    while is_new.any():
        t, i, p = np.nonzero(is_new)
        terms = (sign[p] * totals[t, i, 0], slope[t, p]), (factor[p], level[t, p])
        add_rows(-np.inf, -constant[t, i, p], *terms, (-1, threshold[t, 0]), (-1, excess[t, i]))
        highs.run()
        x = np.array(highs.getSolution().col_value)
        violation = sign * totals * x[slope][:, None] + (factor * x[level])[:, None] + constant
        violation += tie_breaks - (x[threshold] + x[excess])[:, :, None]
        by_sample = violation.max(axis=2, keepdims=True)
        is_in_tail = by_sample >= np.quantile(by_sample, 2 * DISPATCH_LEVEL - 1, axis=1, keepdims=True)
        is_new = (violation == violation.max(axis=1, keepdims=True)) | (is_in_tail & (violation == by_sample))
        is_new &= violation > 2e-7
    return highs.getObjectiveValue()

"""Random chance constraints and robust constraints, against enumeration."""

import itertools
from functools import partial

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import dro_lp as dro
from tests.campaigns.draws import TIME_LIMIT, Case, choose, draw_points, draw_weights
from tests.modeling.constraints import reference

# Stands for an infeasible model, so that the methods must agree on that too.
INFEASIBLE = 1e3
BOUND = 4


def solve_model(cost, domain, create_constraint, solver):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(len(cost)), bounds=(-BOUND, BOUND), domain=domain)
    model.constraint = create_constraint(np.array([1, *model.x.values()]))
    model.cost = pyo.Objective(expr=cost @ np.array(list(model.x.values())))
    try:
        objective = dro.solve(model, solver, time_limit=TIME_LIMIT).objective
    except dro.SolveError as error:
        if "infeasible" not in error.status:
            raise
        return INFEASIBLE
    verification = dro.verify(model)
    assert verification.ok, verification
    return objective


def enumerate_integers(cost, is_feasible):
    candidates = sorted(itertools.product(range(-BOUND, BOUND + 1), repeat=len(cost)), key=cost.__matmul__)
    return next((cost @ x for x in candidates if is_feasible(np.array([1, *x]))), INFEASIBLE)


def draw_rows(random, row_count, dimension, has_products):
    """Row `p` is `(1, ξ) @ rows[p] @ (1, x) ≤ 0`, for two decisions."""
    rows = random.integers(-2, 3, (row_count, 1 + dimension, 3)).astype(float)
    rows[:, 1:, 1:] *= has_products
    rows[:, 0, 0] -= random.integers(0, 6, row_count)
    rows[:, 0, 1] += ~rows[:, 0, 1:].any(axis=1)
    return rows


def build_rule(random, rows, x, unit, offset):
    """The rows in terms of `ξ * unit + offset`, each in a unit of its own."""
    factors = 10.0 ** random.choice([-5, 0, 0, 0, 6], len(rows))

    def rule(xi):
        point = [1, *((coordinate - offset) / unit for coordinate in xi)]
        terms = (zip(point, row.tolist(), strict=True) for row in rows)
        return [
            float(factor) * sum(z * sum(c * y for c, y in zip(own, x, strict=True) if c) for z, own in row)
            <= 0
            for factor, row in zip(factors, terms, strict=True)
        ]

    return rule


def draw_chance_constraint(random: np.random.Generator) -> Case:
    count, dimension = choose(random, 1, 3, 5, 6, 10), random.integers(1, 4)
    samples, weight = (
        draw_points(random, count, dimension),
        choose(random, np.full(count, 1 / count), draw_weights(random, count)),
    )
    kind = choose(random, "right", "right", "left", "left", "box", "box", "infinity", "points", "divergence")
    metric, risk = choose(random, *reference.DUAL_NORMS), choose(random, 0.1, 0.2, 0.35, 0.5, 0.6)
    radius = choose(random, 0, 1e-4, 0.013, 0.037, 0.11, 0.31)
    has_products = kind == "left" or (kind in ("infinity", "points", "divergence") and random.random() < 0.5)
    rows = draw_rows(random, random.integers(1, 4), dimension, has_products)
    if kind == "left" and radius:
        rows[:, 1:] = [random.choice([-1, 1, 2]) * random.permutation(rows[0, 1:]) for _ in rows]
    if kind == "box":
        rows[:, 1:] *= np.eye(dimension)[random.integers(dimension, size=len(rows))][:, :, None]
    box, order = (0, 3) if kind == "box" else (-np.inf, np.inf), np.inf if kind == "infinity" else 1
    support, divergence = (
        np.vstack((samples, draw_points(random, 3, dimension))),
        choose(random, "kl", "total_variation"),
    )
    unit = 10.0 ** choose(random, -6, 0, 0, 0, 7)
    offset, cost, seed = unit * choose(random, 0, 0, 1e3), random.uniform(-1, 1, 2), random.integers(2**32)

    def create_constraint(x):
        if kind == "divergence":
            ball = dro.DivergenceBall(samples * unit + offset, radius, divergence, weights=weight)
        else:
            own = support * unit + offset if kind == "points" else dro.Box(*np.multiply(box, unit) + offset)
            ball = dro.WassersteinBall(
                samples * unit + offset, radius * unit, own, metric=metric, weights=weight, order=order
            )
        return dro.ChanceConstraint(
            ball, build_rule(np.random.default_rng(seed), rows, x, unit, offset), 1 - risk
        )

    def is_feasible(x):
        intercepts, slopes = (rows @ x)[:, 0], (rows @ x)[:, 1:]
        is_violated = (support @ slopes.T + intercepts > 1e-9).any(axis=1)
        if kind == "points":
            probability = reference.compute_event_probability(
                is_violated, cdist(samples, support, metric), weight, radius
            )
        elif kind == "divergence":
            probability = compute_worst_event_probability(is_violated[:count], weight, radius, divergence)
        else:
            distances = reference.compute_distances(samples, slopes, intercepts, metric, box)
            probability = reference.compute_moved_mass(distances, weight, radius, order)
        return probability <= risk + 1e-9

    is_linear = kind == "right" or (kind == "left" and metric != "euclidean")
    if is_linear and count <= 6 and random.random() < 0.7:
        domain, enumerate_optimum = (
            pyo.Reals,
            partial(enumerate_violated_sets, cost, rows, samples, weight, risk, radius, metric),
        )
    else:
        domain, enumerate_optimum = pyo.Integers, partial(enumerate_integers, cost, is_feasible)
    return Case(
        {"enumeration": enumerate_optimum},
        {"exact": partial(solve_model, cost, domain, create_constraint)},
        8,
        8,
    )


def compute_worst_event_probability(is_in_event, weight, radius, divergence):
    nominal = min(weight @ is_in_event, 1)
    if divergence == "total_variation" or radius == 0:
        return nominal + radius * is_in_event.any()
    low, high = nominal, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        is_inside = rel_entr([middle, 1 - middle], [nominal, 1 - nominal]).sum() <= radius
        low, high = (middle, high) if is_inside else (low, middle)
    return low


def enumerate_violated_sets(cost, rows, samples, weight, risk, radius, metric):
    if not rows[:, 1:, 1:].any():
        norms, norm_terms = (
            np.linalg.norm(rows[:, 1:, 0], reference.DUAL_NORMS[metric], axis=1),
            np.eye(3)[:1],
        )
    else:
        norms = np.abs(rows[:, 1:]).max(axis=(1, 2))
        slopes = rows[0, 1:] / (norms[0] or 1)
        signs = np.array(list(itertools.product([-1, 1], repeat=len(slopes))))
        norm_terms = np.vstack((slopes, -slopes)) if metric == "cityblock" else signs @ slopes
    is_certain, bounds = norms == 0, [(-BOUND, BOUND)] * len(cost)
    uncertain = rows[~is_certain] / norms[~is_certain, None, None]
    values = np.einsum("ij,pjk->ipk", np.column_stack((np.ones(len(samples)), samples)), uncertain)
    optimum = reference.minimize_over_violated_sets(
        cost, bounds, values, weight, risk, radius, norm_terms, rows[is_certain, 0]
    )
    return min(optimum, INFEASIBLE)


def draw_robust_constraint(random: np.random.Generator) -> Case:
    kind = choose(random, "box", "budget", "polyhedron", "ellipsoid", "points")
    dimension = random.integers(1, 4)
    center, deviation = draw_points(random, 2, dimension) / 2
    rows = draw_rows(random, random.integers(1, 4), dimension, random.random(2) < 0.7)
    rows = choose(
        random, rows, rows, np.concatenate((rows, -rows - 9 * np.eye(rows[0].size)[0].reshape(-1, 3)))
    )
    unit = 10.0 ** choose(random, -6, 0, 0, 0, 7)
    offset, cost, seed = unit * choose(random, 0, 0, 1e3), random.uniform(-1, 1, 2), random.integers(2**32)
    if kind == "box":
        vertices = np.array(
            list(itertools.product(*zip(center - deviation, center + deviation, strict=True)))
        )
        uncertainty_set = dro.Box((center - deviation) * unit + offset, (center + deviation) * unit + offset)
    elif kind == "budget":
        budget = choose(random, 0, 0.4, 1, 1.5, 9)
        vertices = reference.list_budget_vertices(center, deviation, budget)
        uncertainty_set = dro.BudgetSet(center * unit + offset, deviation * unit, budget)
    elif kind == "polyhedron":
        normals = np.vstack((np.eye(dimension), -np.eye(dimension), random.integers(-2, 3, (2, dimension))))
        levels = normals @ center + random.choice([0, 0.5, 1], len(normals))
        vertices = reference.list_polyhedron_vertices(normals, levels)
        uncertainty_set = dro.Polyhedron(normals, levels * unit + normals.sum(axis=1) * offset)
    elif kind == "points":
        vertices = draw_points(random, 5, dimension)
        uncertainty_set = vertices * unit + offset
    else:
        matrix = random.integers(-2, 3, (dimension, 2)) / 3
        uncertainty_set = dro.Ellipsoid(center * unit + offset, matrix * unit)

    def create_constraint(x):
        return dro.RobustConstraint(
            uncertainty_set, build_rule(np.random.default_rng(seed), rows, x, unit, offset)
        )

    if kind == "ellipsoid":
        # An inscribed polygon with 100,000 vertices is within 1e-9 of the ellipse.
        angles = np.linspace(0, 2 * np.pi, 100_000, endpoint=False)
        vertices = center + np.column_stack((np.cos(angles), np.sin(angles))) @ matrix.T

    def solve_at_vertices(vertices):
        """The LP with every row at every vertex. A row is added once it is the most violated."""
        values = np.column_stack((np.ones(len(vertices)), vertices)) @ rows
        active, options = values[:, 0], {"primal_feasibility_tolerance": 1e-10}
        while (
            result := linprog(cost, active[:, 1:], -active[:, 0], bounds=(-BOUND, BOUND), options=options)
        ).success:
            violations = values @ [1, *result.x]
            if violations.max() <= 1e-9:
                return result.fun
            active = np.vstack((active, values[range(len(rows)), violations.argmax(axis=1)]))
        return INFEASIBLE

    closed = {"enumeration": partial(solve_at_vertices, vertices)}
    return Case(closed, {"counterpart": partial(solve_model, cost, pyo.Reals, create_constraint)}, 8, 8)

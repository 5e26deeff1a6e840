"""Random blocks inside a model."""

import math
from functools import partial

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from tests.campaigns.draws import TIME_LIMIT, Case, choose, draw_points, draw_radius, draw_weights

NORMS = ("cityblock", "cityblock", "chebyshev", "euclidean")


def solve_block(create_block, ambiguity, compute_loss, domain, form, solver="highs"):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(-2, 2), domain=domain)
    m.cost = create_block(ambiguity, loss=lambda xi: compute_loss(m.x, xi), form=form)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    dro.solve(m, solver, time_limit=TIME_LIMIT)
    return m


def draw_loss(random, dimension, piece_count=3):
    coefficients = random.integers(-2, 3, (piece_count, dimension + 2))

    def compute_loss(x, xi):
        pieces = [xi @ row[2:] + row[0] * x + row[1] for row in coefficients]
        return dro.maximum(*pieces) + abs(xi[0] - x)

    return compute_loss


def compare_forms(solve, spread, magnitude):
    by_form = {
        form: lambda solver, form=form: solve(form, solver).objective() for form in ("auto", "textbook")
    }
    return Case({"closed form": lambda: solve("auto").cost.value()}, by_form, spread, magnitude)


def draw_block(random):
    """Every kind of ball, support and order, in a random unit and with a random offset."""
    count, dimension = choose(random, 1, 2, 3, 4, 12), random.integers(1, 3)
    samples = draw_points(random, count, dimension)
    finite = np.vstack((samples, draw_points(random, 4, dimension)))
    wedge = dro.Polyhedron(np.vstack((-np.eye(dimension), np.ones(dimension))), [0] * dimension + [6])
    whole_space, half_open = dro.Box(), dro.Box(0)
    support = choose(random, dro.Box(0, 3), whole_space, half_open, wedge, finite)
    kind = choose(random, *NORMS, *NORMS, "kl", "chi2", "total_variation")
    theta, weight = min(draw_radius(random), 1e3), draw_weights(random, count)
    if kind in NORMS:
        order = choose(random, 1, 1, 2, math.inf)
        ball = dro.WassersteinBall(samples, theta, support, metric=kind, weights=weight, order=order)
    else:
        ball, support = dro.DivergenceBall(samples, theta, kind, weights=weight), samples
    domain = choose(random, pyo.Reals, pyo.Reals, pyo.Integers)
    unit, offset = 10.0 ** choose(random, -9, -4, 0, 0, 5, 12), choose(random, 0, 0, 1e3)
    compute_loss, create_block = (
        draw_loss(random, dimension),
        choose(random, dro.worst_case, dro.worst_case_cvar),
    )
    solve = partial(
        solve_block, create_block, ball, lambda x, xi: unit * (offset + compute_loss(x, xi)), domain
    )
    spread = 20 * unit * (1 + theta * (support is whole_space or support is half_open))
    return compare_forms(solve, spread, unit * offset + spread)


def draw_generated_block(random):
    """Enough pieces and samples that constraints are generated, against the textbook form."""
    dimension = random.integers(2, 5)
    samples = draw_points(random, choose(random, 25, 40), dimension)
    wedge = dro.Polyhedron(
        np.vstack((-np.eye(dimension), np.ones(dimension))), [0] * dimension + [3.1 * dimension]
    )
    support = choose(random, dro.Box(0, 3), dro.Box(-9, 9), dro.Box(0), dro.Box(), wedge)
    metric, theta = choose(random, *NORMS), choose(random, 0, 0.01, 0.5, 2)
    is_compact = metric == "cityblock" and support is not wedge
    ball = dro.WassersteinBall(
        samples, theta, support, metric=metric, weights=draw_weights(random, len(samples))
    )
    coefficients = random.normal(size=(60 if is_compact else 8, 2, dimension + 1))

    def compute_loss(x, xi):
        return dro.maximum([(a[1:] @ xi + a[0]) * x + b[1:] @ xi + b[0] for a, b in coefficients])

    create_block = choose(random, dro.worst_case, partial(dro.worst_case_cvar, level=0.8))
    return compare_forms(partial(solve_block, create_block, ball, compute_loss, pyo.Reals), 10, 100)


def draw_mixed_magnitude_block(random):
    """A problem with numbers of very different sizes, against a moderate one with the same answer."""
    samples, theta = draw_points(random, choose(random, 4, 12), 2), choose(random, 0, 0.01, 0.5)
    metric, large = choose(random, *NORMS), 10.0 ** choose(random, 6, 9, 12)
    compute_loss, level = draw_loss(random, 2), choose(random, 0.5, 0.8)
    create_block = choose(random, dro.worst_case, partial(dro.worst_case_cvar, level=level))
    kind = choose(random, "bound", "coordinate", "piece", "sample", "divergence")

    def solve(is_mixed, form, solver="highs"):
        ball, loss, create = (
            dro.WassersteinBall(samples, theta, dro.Box(0, 3), metric=metric),
            compute_loss,
            create_block,
        )
        if kind == "bound":
            # A bound this far away changes the answer by about 1 / bound.
            support = dro.Box(0, 1e6 * large if is_mixed else None)
            ball = dro.WassersteinBall(samples, theta, support, metric=metric)
        elif kind == "coordinate" and is_mixed:
            units = np.array([large**-0.5, large**0.5])
            ball = dro.WassersteinBall(
                samples * units, theta, dro.Box(0, 3 * units), metric=metric, scale=1 / units
            )
            loss = lambda x, xi: compute_loss(x, xi / units)  # noqa: E731
        elif kind == "piece" and is_mixed:
            loss = lambda x, xi: dro.maximum(compute_loss(x, xi), xi[1] + x - large)  # noqa: E731
        elif kind in ("sample", "divergence"):
            # The outlier has a low loss, so it is outside the tail.
            outlier = np.vstack((samples, [-(large if is_mixed else 1e3)] * 2))
            ball = dro.WassersteinBall(outlier, theta, dro.Box(upper=3), metric=metric)
            ball = ball if kind == "sample" else dro.DivergenceBall(outlier, theta, "total_variation")
            create = partial(dro.worst_case_cvar, level=level)
            loss = lambda x, xi: dro.maximum(xi[0] - x, 2 * xi[1] + x, xi[0] + xi[1] - 1)  # noqa: E731
        return solve_block(create, ball, loss, pyo.Reals, form, solver)

    by_form = {
        form: lambda solver, form=form: solve(True, form, solver).objective() for form in ("auto", "textbook")
    }
    closed = {
        "moderate": lambda: solve(False, "auto").objective(),
        "closed form": lambda: solve(True, "auto").cost.value(),
    }
    return Case(closed, by_form, 10, 10)


def draw_categorical_block(random):
    """One categorical and one numeric coordinate, against the finite support of all candidate points."""
    count = choose(random, 1, 3, 6)
    samples = np.column_stack((random.integers(0, 3, count), draw_points(random, count, 1)))
    scale, theta = [choose(random, 0.2, 1, 5), 1], min(draw_radius(random), 1e3)
    losses = [draw_loss(random, 1) for _ in range(3)]
    create_block = choose(random, dro.worst_case, partial(dro.worst_case_cvar, level=0.6))

    def solve(ball, form, solver="highs"):
        return solve_block(
            create_block, ball, lambda x, xi: losses[int(xi[0])](x, xi[1:]), pyo.Reals, form, solver
        )

    candidates = [(code, value) for code in range(3) for value in (0, 3, *samples[:, 1])]
    finite = dro.WassersteinBall(
        samples, theta, candidates, metric=lambda a, b: scale[0] * (a[0] != b[0]) + abs(a[1] - b[1])
    )
    ball = dro.WassersteinBall(samples, theta, dro.Box(0, 3, categories={0: [0, 1, 2]}), scale=scale)
    case = compare_forms(partial(solve, ball), 20, 20)
    return Case(
        {"finite": lambda: solve(finite, "auto").objective(), **case.closed_forms}, case.lp_methods, 20, 20
    )


def draw_moment_block(random):
    """A moment set on a box. The objective must match the certified worst case at its decisions."""
    dimension, unit = random.integers(1, 4), 10.0 ** choose(random, -6, 0, 0, 6)
    factor = random.normal(0, 0.4, (dimension, dimension)) + 0.5 * np.eye(dimension)
    mean, covariance = random.uniform(1, 2, dimension), factor @ factor.T + 0.01 * np.eye(dimension)
    moments = choose(
        random,
        dro.MomentSet(dro.Box(0, 3), mean),
        dro.MomentSet(dro.Box(), mean, covariance),
        dro.MomentSet(
            choose(random, dro.Box(0, 3), dro.Box(0)),
            mean,
            covariance,
            gamma_1=choose(random, 0, 0.1),
            gamma_2=1.2,
        ),
    )
    compute_loss = draw_loss(random, dimension)
    create_block = choose(random, dro.worst_case, partial(dro.worst_case_cvar, level=0.8))
    solve = partial(
        solve_block, create_block, moments, lambda x, xi: unit * compute_loss(x, xi), pyo.Reals, "auto"
    )
    by_planes = {"planes": lambda solver: solve(solver).objective()}
    return Case({"semidefinite": lambda: solve().cost.value()}, by_planes, 20 * unit, 20 * unit)


def draw_recourse_block(random):
    """A second stage, against the loss that equals its optimal value."""
    support = np.unique(draw_points(random, 6, 1))
    samples, theta = random.choice(support, 3), min(draw_radius(random), 1e3)
    ball = choose(
        random,
        dro.WassersteinBall(samples, theta, support),
        dro.DivergenceBall(samples, theta, choose(random, "kl", "chi2")),
    )
    unit, create_block = (
        10.0 ** choose(random, -9, 0, 0, 12),
        choose(random, dro.worst_case, dro.worst_case_cvar),
    )
    domain = choose(random, pyo.Reals, pyo.Integers)

    def solve(uses_recourse, solver="highs"):
        m = pyo.ConcreteModel()
        m.order = pyo.Var(bounds=(0, 3), domain=domain)

        def add_second_stage(stage, xi):
            stage.purchase = pyo.Var(domain=pyo.NonNegativeReals)
            stage.demand = pyo.Constraint(expr=m.order + stage.purchase >= xi)
            return 2 * unit * stage.purchase

        m.cost = (
            create_block(ball, recourse=add_second_stage)
            if uses_recourse
            else create_block(ball, lambda xi: 2 * unit * dro.maximum(xi - m.order, 0))
        )
        m.objective = pyo.Objective(expr=unit * m.order + m.cost.expectation)
        dro.solve(m, solver, time_limit=TIME_LIMIT)
        return unit * m.order.value + m.cost.value()

    return Case({"loss": partial(solve, False)}, {"recourse": partial(solve, True)}, 9 * unit, 9 * unit)

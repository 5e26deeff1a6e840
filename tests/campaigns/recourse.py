"""Random second stages: Benders decomposition against the extensive form on the enumerated points."""

from functools import partial
from itertools import product

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from tests.campaigns.draws import TIME_LIMIT, Case, choose, draw_weights


def enumerate_vertices(samples, lower, upper):
    """Under the 1-norm, each coordinate of a worst point is at a bound or at a sample's value."""
    return np.unique(
        [point for sample in samples for point in product(*zip(lower, sample, upper, strict=True))], axis=0
    )


def draw_model_builder(random, dimension):
    """Stages have all row types, bounds in ξ, products of decisions and ξ, and often incomplete recourse."""
    row_count, column_count, sign = random.integers(1, 5), random.integers(1, 5), choose(random, 1, -1)
    draw_sparse = lambda *shape: random.normal(size=shape).round(1) * (random.random(shape) < 0.7)  # noqa: E731
    W, T, H = (
        draw_sparse(row_count, column_count),
        draw_sparse(row_count, 2),
        draw_sparse(row_count, dimension),
    )
    products, costs = choose(random, 0, 0.3) * draw_sparse(row_count), random.uniform(0, 3, column_count)
    is_equality, slack_limit = (
        random.random(row_count) < 0.3,
        choose(random, None, None, 3 * dimension, 2 * dimension),
    )
    unit, level = 10.0 ** choose(random, -6, 0, 0, 8), choose(random, None, None, 0.7)
    domain, first_costs = choose(random, pyo.Reals, pyo.Reals, pyo.Integers), random.normal(size=2)

    def build_model(ambiguity, form):
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(2), bounds=(-3, 3), domain=domain)

        def add_stage(stage, xi):
            stage.y = pyo.Var(range(column_count), bounds=lambda _, j: (-1, 2 + xi[0] if j else 4))
            stage.slack = pyo.Var(range(row_count), (1, -1), bounds=(0, slack_limit))

            @stage.Constraint(range(row_count))
            def balance(stage, i):
                activity = W[i] @ stage.y + T[i] @ model.x + products[i] * xi[-1] * model.x[0]
                activity += stage.slack[i, 1] - stage.slack[i, -1]
                return activity == H[i] @ xi if is_equality[i] else activity >= H[i] @ xi

            cost = costs @ stage.y + 5 * sum(stage.slack.values()) + dro.maximum(xi[0] - model.x[1], 0)
            return sign * unit * cost

        create_block = dro.worst_case if level is None else partial(dro.worst_case_cvar, level=level)
        model.cost = create_block(
            ambiguity, recourse=add_stage, sense="max" if sign > 0 else "min", form=form
        )
        model.total = pyo.Objective(expr=unit * (first_costs @ model.x) + sign * model.cost.expectation)
        return model

    return build_model, unit


def draw_decomposition(random):
    dimension, kind = (
        random.integers(1, 4),
        choose(random, "box", "box", "points", "kl", "total_variation", "mean"),
    )
    build_model, unit = draw_model_builder(random, dimension)
    samples = choose(random, np.round, np.array)(random.uniform(0, 3, (random.integers(1, 5), dimension)))
    support = np.vstack((samples, random.uniform(0, 3, (55, dimension))))
    radius, scale = choose(random, 0, 1e-4, 0.1, 0.5, 2, 100), random.uniform(0.5, 2, dimension)
    create_ball = partial(
        dro.WassersteinBall, samples, radius, weights=draw_weights(random, len(samples)), scale=scale
    )
    if kind == "box":
        ambiguity = create_ball(dro.Box(0, 3))
        reference = create_ball(enumerate_vertices(samples, [0] * dimension, [3] * dimension))
    elif kind == "points":
        ambiguity = reference = create_ball(support, metric="euclidean", order=choose(random, 1, 2, np.inf))
    elif kind == "mean":
        ambiguity = reference = dro.MomentSet(support, support.mean(axis=0))
    else:
        ambiguity = reference = dro.DivergenceBall(
            support, radius, kind, weights=draw_weights(random, len(support))
        )

    def solve(ambiguity, form, solver):
        """An infeasible model counts as a value that no feasible one has."""
        try:
            return dro.solve(build_model(ambiguity, form), solver, time_limit=TIME_LIMIT).objective
        except dro.SolveError as error:
            if error.status != "infeasible":
                raise
            return 1e9 * unit

    lps = {"extensive": partial(solve, reference, "textbook"), "benders": partial(solve, ambiguity, "auto")}
    return Case({}, lps, unit, unit)

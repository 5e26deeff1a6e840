"""Random problems about given samples: expectations, distances, discrepancies and classifiers."""

from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

import dro_lp as dro
from tests.campaigns import exact
from tests.campaigns.draws import (
    TIME_LIMIT,
    Case,
    choose,
    draw_points,
    draw_radius,
    draw_weights,
    rescale,
    solve_objective,
)


def _moment_set(
    random: np.random.Generator, support: np.ndarray, samples: np.ndarray, weight: np.ndarray
) -> Any:
    mean = weight @ samples
    covariance = (samples - mean).T * weight @ (samples - mean)
    if np.linalg.eigvalsh(covariance)[0] < 1e-3:
        return dro.MomentSet(support, mean)
    slack = {"gamma_1": choose(random, 0, 0.1, 1e6), "gamma_2": choose(random, 1, 1.5, 1e6)}
    return dro.MomentSet(support, mean, covariance, **choose(random, {}, slack))


def draw_expectation(random: np.random.Generator) -> Case:
    count, dimension = random.integers(1, 8), random.integers(1, 4)
    samples, weight = draw_points(random, count, dimension), draw_weights(random, count)
    support = np.vstack((samples, draw_points(random, random.integers(0, 8), dimension)))
    kind = choose(
        random, "points", "points", "points", "cost", "cost", "kl", "chi2", "total_variation", "moments"
    )
    if kind == "points":
        metric, order = choose(random, "cityblock", "euclidean", "chebyshev"), choose(random, 1, 1, 2)
        ball = dro.WassersteinBall(
            samples, draw_radius(random), support=support, metric=metric, order=order, weights=weight
        )
    elif kind == "cost":
        cost = draw_points(random, count, len(support))
        ball = dro.WassersteinBall.from_cost(
            cost, weight @ cost.min(axis=1) + draw_radius(random), weights=weight
        )
    elif kind == "moments":
        ball = _moment_set(random, support, samples, weight)
    else:
        ball = dro.DivergenceBall(
            support, draw_radius(random), kind, weights=draw_weights(random, len(support))
        )
    loss = rescale(random, draw_points(random, len(support), 1)[:, 0])
    problem = dro.WorstCaseExpectation(loss, ball, choose(random, "max", "min"))
    lps = {
        method: lambda solver, method=method: problem.solve(method, solver, time_limit=TIME_LIMIT).value
        for method in ("primal", "dual")
    }
    lps |= {name: partial(solve_objective, getattr(problem, name)) for name in ("primal_model", "dual_model")}
    return Case(
        {"closed_form": lambda: problem.solve().value},
        lps,
        np.ptp(loss) or np.abs(loss).max(),
        np.abs(loss).max(),
    )


def draw_distance(random: np.random.Generator) -> Case:
    dimension, unit = random.integers(1, 3), 10.0 ** choose(random, -9, 0, 0, 9)
    x, y = (unit * draw_points(random, random.integers(1, 7), dimension) for _ in range(2))
    found = dro.wasserstein_distance(
        x, y, x_weights=draw_weights(random, len(x)), y_weights=draw_weights(random, len(y))
    )
    lps = {name: partial(solve_objective, getattr(found, name)) for name in ("primal_model", "dual_model")}
    return Case({"network": lambda: found.value}, lps, 3 * unit, 3 * unit)


def _add_outliers(random: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Multiply one or two entries by factors between 1e-15 and 1e15."""
    values = values.copy()
    for _ in range(random.integers(1, 3)):
        values.flat[random.integers(values.size)] *= choose(random, 1, 1, -1) * 10.0 ** choose(
            random, -15, -8, 6, 9, 12, 15
        )
    return values


def _draw_counts(random: np.random.Generator, size: int, total: int) -> np.ndarray:
    return random.multinomial(total, np.full(size, 1 / size))


def draw_mixed_expectation(random: np.random.Generator) -> Case:
    """Outliers among the losses and the points of one problem, against exact arithmetic."""
    size, sign = random.integers(2, 9), choose(random, 1, -1)
    kind = choose(
        random, "wasserstein", "wasserstein", "wasserstein", "kl", "chi2", "total_variation", "mean"
    )
    support = draw_points(random, size, 1 if kind == "mean" else random.integers(1, 3))
    support = choose(random, support, _add_outliers(random, support))
    loss = _add_outliers(random, random.uniform(1, 3, size))
    # Dyadic weights sum to exactly 1.
    weight, theta = _draw_counts(random, size, 16) / 16, choose(random, 0, 1e-7, 0.01, 0.3, 2)
    if kind == "wasserstein":
        metric, order = choose(random, ("cityblock", 1), ("chebyshev", 2), ("euclidean", 2))
        ball = dro.WassersteinBall(support, theta, support, metric=metric, order=order, weights=weight)
        costs = exact.compute_costs(support, support, metric, order)
        expected = exact.solve_wasserstein(costs, weight, Fraction(theta) ** order, sign * loss)
    elif kind == "mean":
        ball = dro.MomentSet(support, np.median(support))
        expected = exact.solve_mean_constraint(support[:, 0], np.median(support), sign * loss)
    elif kind == "total_variation":
        ball = dro.DivergenceBall(support, theta, kind, weights=weight)
        expected = exact.solve_wasserstein(
            exact.to_fractions(1 - np.eye(size)), weight, Fraction(theta), sign * loss
        )
    else:
        ball = dro.DivergenceBall(support, theta, kind, weights=weight)
        expected = exact.solve_smooth_divergence(kind, weight, theta, sign * loss)
    problem = dro.WorstCaseExpectation(loss, ball, "max" if sign > 0 else "min")
    lps = {
        method: lambda solver, method=method: problem.solve(method, solver, time_limit=TIME_LIMIT).value
        for method in ("primal", "dual")
    }
    closed = {"exact": lambda: sign * float(expected), "closed_form": lambda: problem.solve().value}
    return Case(closed, lps, abs(float(expected)), 1)


def draw_mixed_distance(random: np.random.Generator) -> Case:
    """Outliers that the two sets of points share, or that only one has, against exact arithmetic."""
    dimension, total = random.integers(1, 3), choose(random, 6, 7, 9)
    x, y = (draw_points(random, random.integers(2, 7), dimension) for _ in range(2))
    x_counts, y_counts = _draw_counts(random, len(x), total - 1), _draw_counts(random, len(y), total - 1)
    x_counts[0] += 1
    y_counts[0] += 1
    outlier = choose(random, 1, -1) * 10.0 ** choose(random, 4, 6, 9, 12)
    if random.random() < 0.7:
        x, y = np.vstack((x, x[:1])), np.vstack((y, y[:1]))
        x[-1, 0] = y[-1, 0] = outlier
        x_counts, y_counts = np.append(x_counts, 1), np.append(y_counts, 1)
    else:
        x[-1, 0] = outlier
    metric, order = choose(random, ("cityblock", 1), ("chebyshev", 3), ("euclidean", 2))
    expected = float(exact.solve_transport(exact.compute_costs(x, y, metric, order), x_counts, y_counts))
    x_weights, y_weights = x_counts / x_counts.sum(), y_counts / y_counts.sum()
    solve = partial(
        dro.wasserstein_distance, x, y, metric, x_weights=x_weights, y_weights=y_weights, order=order
    )
    lps = {"primal_model": partial(solve_objective, lambda: solve().primal_model())}
    return Case({"exact": lambda: expected, "network": lambda: solve().value ** order}, lps, expected, 0)


def draw_stein(random: np.random.Generator) -> Case:
    count, unit = random.integers(1, 12), 10.0 ** choose(random, -3, 0, 0, 3)
    samples = unit * draw_points(random, count, random.integers(1, 3))
    support = choose(random, dro.Box(), dro.Box(0, 3 * unit))
    score = (1.5 * unit - samples) / unit**2
    problem = dro.SteinDiscrepancy(samples, score, support=support, weights=draw_weights(random, count))
    lps = {
        "lp": lambda solver: problem.solve("lp", solver, time_limit=TIME_LIMIT).value,
        "model": partial(solve_objective, problem.model),
    }
    size = 1 + np.abs(score).max()
    return Case({"interior_point": lambda: problem.solve("interior_point").value}, lps, size, size)


def draw_logistic(random: np.random.Generator) -> Case:
    """The fit's value, against that of the model which cuts alone solve."""
    count, unit = random.integers(2, 15), 10.0 ** choose(random, -3, 0, 0, 3)
    X, y = (
        unit * draw_points(random, count, random.integers(1, 4)),
        np.append([0, 1], random.integers(2, size=count - 2)),
    )
    flips, metric = (
        choose(random, None, 0.1 * unit, 10 * unit),
        choose(random, "cityblock", "euclidean", "chebyshev"),
    )
    classifier = dro.WassersteinLogisticRegression(
        unit * choose(random, 1e-3, 0.1, 2, 1e6), flips, metric=metric
    )
    lps = {"model": partial(solve_objective, partial(classifier.model, X, y))}
    return Case({"fit": lambda: classifier.fit(X, y).value_}, lps, 1, 1)

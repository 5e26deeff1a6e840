"""The worst case of a second stage on a box at fixed decisions, as a distribution, and its checks."""

from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from dro_lp.ambiguity.supports import Box
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.modeling.certificate.bounds import Certificate, certify_value
from dro_lp.modeling.recourse.box_search import BoxSearch
from dro_lp.modeling.recourse.second_stage import to_homogeneous
from dro_lp.modeling.recourse.subproblems import InfeasibleScenarioError, ScenarioSolver
from dro_lp.modeling.worst_case_solution import (
    LIMIT_TOLERANCE,
    Tail,
    WorstCaseSolution,
    apply_tail,
    maximize_risk,
)

_CHECKED_VERTEX_COUNT = 64


def maximize_on_box(
    ball: WassersteinBall, search: BoxSearch, solver: ScenarioSolver, level: float | None
) -> WorstCaseSolution:
    solver.refine_pool(search.trial_points)
    solution = _maximize_exactly(search, solver, level)
    if ball.radius > 0:
        return solution
    # At radius 0 only the samples are required, but the multiplier depends on the whole box.
    try:
        multiplier = _maximize_exactly(BoxSearch(ball, needs_multiplier=True), solver, level).multiplier
    except InfeasibleScenarioError:
        multiplier = np.inf
    return replace(solution, multiplier=multiplier)


def _maximize_exactly(search: BoxSearch, solver: ScenarioSolver, level: float | None) -> WorstCaseSolution:
    """Optimise over the pooled minorants, until the pool is proved exact at the resulting threshold."""
    while True:
        solution = maximize_risk(partial(_maximize_on_pool, search, solver), level)
        pool_size, floor = len(solver.pieces), -np.inf if solution.threshold is None else solution.threshold
        deque(search.iterate_refinements(solver, floor), maxlen=0)
        if len(solver.pieces) == pool_size:
            return solution


def _maximize_on_pool(search: BoxSearch, solver: ScenarioSolver, tail: Tail) -> WorstCaseSolution:
    floor, tail_mass = (-np.inf, 1.0) if tail is None else (tail[0], 1 - tail[1])
    points, masses, losses, _, sources, multiplier = search.approximate(solver, floor)
    is_attained = True
    if not points[-1, 0]:
        # The remaining budget goes to a recession direction. Moving a whole atom along it attains the
        # supremum if its cost already rises at the recession slope. Otherwise a small fraction moves very
        # far.
        displacement, gain = masses[-1] * points[-1], masses[-1] * losses[-1]
        points, masses, losses, sources = points[:-1], masses[:-1], losses[:-1], sources[:-1]
        slopes = solver.pieces @ displacement
        intercepts = (points @ solver.pieces[slopes >= gain * (1 - 1e-12)].T).max(axis=1)
        deficits = masses * (np.maximum(losses, floor) - intercepts)
        k = deficits.argmin()
        is_attained = bool(deficits[k] <= LIMIT_TOLERANCE * gain)
        moved_mass = masses[k] * (1 if is_attained else LIMIT_TOLERANCE * gain / deficits[k])
        points = np.vstack((points, points[k] + displacement / moved_mass))
        sources = np.append(sources, sources[k])
        masses, losses = np.append(masses, moved_mass), solver.evaluate_pool(points)[0]
        masses[k] -= moved_mass
    value, multiplier = float(masses @ apply_tail(losses, tail)), multiplier / tail_mass
    return WorstCaseSolution(value, multiplier, points[:, 1:], masses, losses, sources, is_attained)


def certify_on_box(
    ball: WassersteinBall, solver: ScenarioSolver, solution: WorstCaseSolution, level: float | None
) -> Certificate:
    """Check that the distribution is in the ball and attains the value, and sample the dual constraints."""
    assert isinstance(ball.support, Box) and ball.samples is not None and solution.sources is not None
    points, weights, losses, sources = solution.points, solution.weights, solution.losses, solution.sources
    lower, upper, samples = ball.support.lower, ball.support.upper, ball.samples
    scale, value = np.asarray(ball.scale), solution.value
    distances = abs(points - samples[sources]) @ scale
    outside = abs(points - points.clip(lower, upper)) @ scale
    tolerance = TOLERANCE * ball.radius + 1e-13 * float(weights @ abs(points) @ scale)
    marginal_error = abs(np.bincount(sources, weights, len(samples)) - ball.weights).sum()
    checks = [
        Check("marginal of the samples", float(marginal_error), TOLERANCE),
        Check("distance to the support", float(weights @ outside), tolerance),
        Check("transport budget", max(float(weights @ distances) - ball.radius, 0), tolerance),
    ]
    multiplier = (solution.multiplier or 0.0) if ball.radius else 0.0
    sizes, gain = abs(losses), ball.radius * multiplier
    certificate = certify_value(value, losses, sizes, weights, level, sensitivity=gain, membership=checks)
    if not ball.radius:
        return certificate
    tail = None if level is None or solution.threshold is None else (solution.threshold, level)
    levels, random = np.full(len(samples), -np.inf), np.random.default_rng(0)
    np.maximum.at(levels, sources, apply_tail(losses, tail) - multiplier * distances)
    # Random vertices, each evaluated by its own LP, must not raise the dual bound.
    owners = random.choice(sources, _CHECKED_VERTEX_COUNT)
    bounds = np.where(random.random(samples[owners].shape) < 0.5, lower, upper)
    is_moved = np.isfinite(bounds) & (random.random(bounds.shape) < random.random((len(bounds), 1)))
    vertices = np.where(is_moved, bounds, samples[owners])
    gains = apply_tail(solver.solve_points(to_homogeneous(vertices)).objectives, tail) - levels[owners]
    gains -= multiplier * (abs(vertices - samples[owners]) @ scale)
    violation = float((ball.weights[owners] * gains).max(initial=0))
    tolerance = certificate.tolerance + 1e-9 * certificate.term_size
    check = Check("dual feasibility at a random sample of vertices", violation, tolerance)
    return replace(certificate, checks=[*certificate.checks, check])

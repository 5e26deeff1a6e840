"""k-fold cross-validation of the radius: optimise on the training samples, and evaluate on the others."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.samples import normalize_subset_weights
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError, SolveError, TerminationStatus
from dro_lp.core.parallel import parallel_map
from dro_lp.core.validation import validate_integer, validate_number
from dro_lp.modeling.evaluation import compute_worst_case
from dro_lp.modeling.monotonicity import find_usages
from dro_lp.modeling.radius_tuning.results import Validation
from dro_lp.modeling.radius_tuning.sweep import (
    find_blocks_with_radius,
    get_model_variables,
    is_minimization,
    iterate_objectives,
    validate_radii,
)
from dro_lp.solvers.config import SolverLike, SolverOptions, SolverSettings
from dro_lp.solvers.editing import get_objectives

type Ball = WassersteinBall | DivergenceBall
type Score = Callable[[BlockData, Floats | Ints], float]


def cross_validate_radius(
    build: Callable[[Ball], BlockData],
    ball: Ball,
    radii: ArrayLike,
    *,
    folds: int = 5,
    time_ordered: bool = False,
    seed: int = 0,
    score: Score | None = None,
    workers: int | None = None,
    solver: SolverLike = "highs",
    time_limit: float | None = None,
    options: SolverOptions = None,
) -> Validation:
    """Compare the in-sample and the out-of-sample objective at each radius.

    Parameters
    ----------
    build : callable
        `build(ball)` returns a new model. It receives balls like `ball`, on subsets of the samples.
    ball : WassersteinBall or DivergenceBall
    radii : array of shape (n,)
    folds : int
    time_ordered : bool
        If True, each fold trains only on the samples before it.
    seed : int
        Seeds the assignment of samples to folds.
    score : callable, optional
        `score(solved_model, held_out_samples)` returns the out-of-sample objective. The default is the
        model's objective, with the held-out samples in place of the worst case.
    workers : int, optional
        The number of parallel jobs.
    solver, time_limit, options
        As for `solve`. `time_limit` applies to each fold and radius.

    Returns
    -------
    Validation

    Examples
    --------
    >>> def build(ball):
    ...     m = pyo.ConcreteModel()
    ...     m.x = pyo.Var()
    ...     m.cost = dro.worst_case(ball, lambda xi: dro.maximum(m.x - xi, 4 * (xi - m.x)))
    ...     m.objective = pyo.Objective(expr=m.cost.expectation)
    ...     return m
    >>> ball = dro.WassersteinBall([2, 3, 5, 9], 0, dro.Box(0, 10))
    >>> dro.cross_validate_radius(build, ball, [0, 1], folds=2).promised_by_fold.shape
    (2, 2)
    """
    if not callable(build) or isinstance(build, pyo.Block):
        raise InputError("build is not a function. Pass one that takes a ball and returns a new model.")
    if not isinstance(ball, WassersteinBall | DivergenceBall):
        raise InputError(f"ball is a {type(ball).__name__}. Pass a WassersteinBall or a DivergenceBall.")
    radii, fold_count = validate_radii(radii), validate_integer("folds", folds, low=2)
    splits = _split_samples(np.flatnonzero(ball.weights), fold_count, time_ordered, seed)
    settings = SolverSettings(solver=solver, time_limit=time_limit, options=options)
    evaluate_fold = partial(_evaluate_fold, build, ball, radii, score, settings)
    results = parallel_map(evaluate_fold, splits, workers, "Validating")
    in_sample, out_of_sample, minimizes = map(np.array, zip(*results, strict=True))
    weights = np.array([ball.weights[test].sum() for _, test in splits])
    weights /= weights.sum()
    means = weights @ in_sample, weights @ out_of_sample
    return Validation(radii, *means, bool(minimizes[0]), in_sample, out_of_sample)


def _split_samples(indices: Ints, fold_count: int, time_ordered: bool, seed: int) -> list[tuple[Ints, Ints]]:
    """Return the training and the test indices of each fold."""
    part_count = fold_count + 1 if time_ordered else fold_count
    if len(indices) < part_count:
        raise InputError(
            f"folds is {fold_count}, but only {len(indices)} sample(s) have weight. Use fewer folds."
        )
    if time_ordered:
        parts = np.array_split(indices, part_count)
        return [(np.concatenate(parts[:k]), parts[k]) for k in range(1, part_count)]
    shuffled = np.random.default_rng(validate_integer("seed", seed)).permutation(indices)
    return [(np.setdiff1d(indices, part), np.sort(part)) for part in np.array_split(shuffled, part_count)]


def _evaluate_fold(
    build: Callable[[Ball], BlockData],
    ball: Ball,
    radii: Floats,
    score: Score | None,
    settings: SolverSettings,
    split: tuple[Ints, Ints],
) -> tuple[list[float], list[float], bool]:
    training_ball, test = ball.with_samples(split[0], radii.max()), split[1]
    model = build(training_ball)
    minimizes, blocks = is_minimization(model), find_blocks_with_radius(model)
    blocks = [block for block in blocks if block.specification.ambiguity.weights is training_ball.weights]
    if not blocks:
        raise InputError("build made no block from the ball that it was given. Pass that ball to worst_case.")
    if score is None:
        test_model = build(_build_test_ball(ball, test))
        evaluate = _create_test_evaluator(model, blocks, test_model, settings["solver"])
    else:
        samples = test if ball.samples is None else ball.samples[test]
        evaluate = partial(score, model, samples.ravel() if ball.layout and ball.layout.scalar else samples)
    in_sample, out_of_sample = [], []
    for objective in iterate_objectives(model, blocks, radii, settings, score is not None):
        in_sample.append(objective)
        result = evaluate()
        out_of_sample.append(result if score is None else validate_number("The result of score", result))
    return in_sample, out_of_sample, minimizes


def _build_test_ball(ball: Ball, indices: Ints) -> Ball:
    """Return a ball that holds only the empirical distribution, even of samples off a finite support."""
    if not isinstance(ball, WassersteinBall) or not ball.min_radius:
        return ball.with_samples(indices, 0)
    if ball.samples is None:
        raise InputError(
            "The samples of this ball are not among its points, so they have no loss. Pass score=."
        )
    samples = ball.samples[indices]
    test_ball = WassersteinBall(samples, 0, samples, weights=normalize_subset_weights(ball.weights, indices))
    test_ball.layout = ball.layout
    return test_ball


@suspend_building()
def _create_test_evaluator(
    trained: BlockData, blocks: list[BlockData], test: BlockData, solver: SolverLike
) -> Callable[[], float]:
    """Return a function that evaluates the objective of `test` at the current decisions of `trained`."""
    objective_blocks = [usage.block for usage in find_usages(test) if usage.objective_weight]
    if not {block.name for block in blocks} & {block.name for block in objective_blocks}:
        raise InputError(
            "The block is not in the objective, so held-out samples would not change it. "
            "Pass score=lambda model, samples: ..., which returns the out-of-sample objective."
        )
    sources, targets = get_model_variables(trained), get_model_variables(test)
    if sources.keys() != targets.keys():
        raise InputError(
            "build makes variables that depend on the samples, so they cannot be copied. Pass score=."
        )

    def evaluate() -> float:
        objective = get_objectives(test)[0]
        for name, variable in targets.items():
            variable.set_value(sources[name].value, True)
        try:
            for block in objective_blocks:
                block.expectation.expr = block.specification.sign * compute_worst_case(block, solver).value
        except SolveError as error:
            if error.status != TerminationStatus.INFEASIBLE:
                raise
            return objective.sense * np.inf
        return float(pyo.value(objective))

    return evaluate
